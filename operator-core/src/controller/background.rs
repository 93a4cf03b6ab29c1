//! The pass's part in timers and daemons: starting and stopping them, and putting their failures on record.

use super::{
    memory::ObjectMemory,
    reconcile::Visit,
    task::{Task, Ties},
};
use crate::writer::object_writer::ObjectWriter;
use crate::{
    config::handler::{HandlerConfig, On},
    plan::Plan,
    state::retry::Retry,
};
use std::sync::Arc;

impl ObjectMemory {
    pub(crate) fn has_tasks(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.tasks.iter().any(|task| !task.has_ended()))
    }

    pub(crate) fn stop_tasks(&self) {
        self.extras.iter().flat_map(|extras| &extras.tasks).for_each(Task::stop);
    }

    /// The lock that keeps a function with a timer and another trigger from running twice at once.
    pub(crate) fn turn_for(&mut self, handler: usize, config: &HandlerConfig) -> Option<Arc<tokio::sync::Mutex<()>>> {
        if config.triggers.len() < 2 || !config.has(On::is_background) {
            return None;
        }
        let turns = &mut self.extras().turns;
        if turns.iter().all(|(known, _)| *known != handler) {
            turns.push((handler, Arc::default()));
        }
        turns.iter().find(|(known, _)| *known == handler).map(|(_, turn)| turn.clone())
    }
}

impl Visit<'_> {
    /// Call this before planning.
    pub(crate) fn hear_from_tasks(&mut self, writer: &ObjectWriter) {
        let Some(extras) = self.life.extras.as_mut().filter(|extras| !extras.tasks.is_empty()) else { return };
        let (kind_config, mut transaction) = (&self.context.kind_config, writer.transaction.lock());
        extras.tasks.retain(|task| !task.has_ended());
        let base = transaction.draft.base.clone();
        let retry = Retry::on(&base, &kind_config.names)
            .filter(|(_, text)| *text != transaction.document.retried)
            .map(|(retry, _)| retry);
        for (handler, config) in kind_config.handlers.iter().enumerate() {
            let tasks = || extras.tasks.iter().filter(|task| task.handler == handler);
            if retry.is_some_and(|retry| retry == Retry::All || retry == Retry::Handler(&config.id)) {
                tasks().for_each(Task::rearm);
            }
            if let Some(trouble) = tasks().filter_map(Task::standing).max_by_key(Option::is_some) {
                transaction.document.record(&config.id).background = trouble.map(Box::new);
            }
        }
    }

    pub(crate) fn direct_tasks(&mut self, writer: &ObjectWriter, plan: &Plan, may_start: bool) {
        for task in self.life.extras.iter().flat_map(|extras| &extras.tasks) {
            if plan.background.iter().all(|wanted| (wanted.handler, wanted.trigger) != (task.handler, task.trigger)) {
                task.stop();
            }
        }
        for wanted in plan.background.iter().filter(|wanted| wanted.may_start && may_start) {
            // One that is still winding up asks for a pass when it has ended.
            if self
                .life
                .extras()
                .tasks
                .iter()
                .any(|task| (task.handler, task.trigger) == (wanted.handler, wanted.trigger))
            {
                continue;
            }
            let config = &self.context.kind_config.handlers[wanted.handler];
            let ties = Ties {
                waker: self.waker.clone(),
                memos: self.life.memos_for(config),
                turn: self.life.turn_for(wanted.handler, config),
            };
            let task = Task::spawn(self.context, &writer.object(), wanted.handler, wanted.trigger, ties);
            let tasks = &mut self.life.extras().tasks;
            tasks.reserve_exact(1);
            tasks.push(task);
        }
    }
}
