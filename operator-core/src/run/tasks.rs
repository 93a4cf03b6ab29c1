//! The pass's part in timers and daemons: starting and stopping them, and putting their failures on record.

use super::{
    background::{Task, Ties},
    life::Life,
    pass::Visit,
    session::Session,
};
use crate::{
    model::{
        retry::Retry,
        spec::{On, Spec},
    },
    plan::Plan,
};
use std::sync::Arc;

impl Life {
    pub(crate) fn has_tasks(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.tasks.iter().any(|task| !task.has_ended()))
    }

    pub(crate) fn stop_tasks(&self) {
        self.extras.iter().flat_map(|extras| &extras.tasks).for_each(Task::stop);
    }

    /// The lock that keeps a function with a timer and another trigger from running twice at once.
    pub(super) fn turn_for(&mut self, handler: usize, spec: &Spec) -> Option<Arc<tokio::sync::Mutex<()>>> {
        if spec.triggers.len() < 2 || !spec.has(On::is_background) {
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
    pub(super) fn hear_from_tasks(&mut self, session: &Session) {
        let Some(extras) = self.life.extras.as_mut().filter(|extras| !extras.tasks.is_empty()) else { return };
        let (rules, mut ledger) = (&self.served.rules, session.ledger.lock());
        extras.tasks.retain(|task| !task.has_ended());
        let base = ledger.draft.base.clone();
        let retry =
            Retry::on(&base, &rules.names).filter(|(_, text)| *text != ledger.document.retried).map(|(retry, _)| retry);
        for (handler, spec) in rules.handlers.iter().enumerate() {
            let tasks = || extras.tasks.iter().filter(|task| task.handler == handler);
            if retry.is_some_and(|retry| retry == Retry::All || retry == Retry::Handler(&spec.id)) {
                tasks().for_each(Task::rearm);
            }
            if let Some(trouble) = tasks().filter_map(Task::standing).max_by_key(Option::is_some) {
                ledger.document.record(&spec.id).background = trouble.map(Box::new);
            }
        }
    }

    pub(super) fn direct_tasks(&mut self, session: &Session, plan: &Plan, may_start: bool) {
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
            let spec = &self.served.rules.handlers[wanted.handler];
            let ties = Ties {
                waker: self.waker.clone(),
                memos: self.life.memos_for(spec),
                turn: self.life.turn_for(wanted.handler, spec),
            };
            let task = Task::spawn(self.served, &session.object(), wanted.handler, wanted.trigger, ties);
            let tasks = &mut self.life.extras().tasks;
            tasks.reserve_exact(1);
            tasks.push(task);
        }
    }
}
