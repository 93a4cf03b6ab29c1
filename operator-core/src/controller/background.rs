//! The timers and daemons of one object, as its reconciles see them.

use super::task::{Task, TaskConfig};
use crate::{cache::subscriptions::WakeFlag, plan::Plan, state::document::Progress};
use jiff::Timestamp;
use std::{sync::Arc, task::Waker};

#[derive(Default)]
pub(super) struct BackgroundTasks {
    tasks: Vec<Task>,
    /// The [`counts`](Self::take_counts) of tasks that have ended, until a plan has them.
    ended: Vec<(usize, usize, u64)>,
    /// Raised when a task ends, or has a new result.
    finished: Option<Arc<WakeFlag>>,
}

impl BackgroundTasks {
    pub(super) fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub(super) fn has_unseen_changes(&self) -> bool {
        self.finished.as_ref().is_some_and(|finished| finished.is_raised())
    }

    /// Does nothing if the trigger has a task. One that is still stopping asks for a reconcile when it has ended.
    pub(super) fn start(
        &mut self,
        handler: usize,
        trigger: usize,
        waker: &Waker,
        config: impl FnOnce(Arc<WakeFlag>) -> TaskConfig,
    ) {
        if self.tasks.iter().all(|task| (task.handler, task.trigger) != (handler, trigger)) {
            let finished = self.finished.get_or_insert_with(|| WakeFlag::new(waker)).clone();
            self.tasks.reserve_exact(1);
            let mut config = config(finished);
            let earlier = self.ended.iter().filter(|ended| (ended.0, ended.1) == (handler, trigger));
            config.count = earlier.fold(config.count, |count, ended| count.max(ended.2));
            self.tasks.push(Task::spawn(config));
        }
    }

    pub(super) fn stop_all(&self) {
        self.tasks.iter().for_each(Task::stop);
    }

    /// Forgets the tasks that have ended.
    pub(super) fn reap(&mut self) {
        let ended = self.tasks.extract_if(.., |task| task.has_ended());
        self.ended.extend(ended.filter_map(|task| count(&task)));
    }

    /// For each handler that has run, how it failed, if any of its triggers did.
    pub(super) fn take_results(&mut self) -> Vec<(usize, Option<Progress>)> {
        self.finished.iter().for_each(|finished| _ = finished.take());
        self.reap();
        let mut results: Vec<_> =
            self.tasks.iter().filter_map(|task| Some((task.handler, task.last_result()?))).collect();
        // A later result of a handler replaces an earlier one.
        results.sort_by_key(|(_, failure)| failure.is_some());
        results
    }

    /// By handler, the time up to which a timer with `catch_up` has had its runs.
    pub(super) fn covered(&self) -> Vec<(usize, Timestamp)> {
        self.tasks.iter().filter_map(|task| Some((task.handler, task.covered()?))).collect()
    }

    /// By handler and trigger, how many runs have used their idempotency key.
    pub(super) fn take_counts(&mut self) -> Vec<(usize, usize, u64)> {
        std::mem::take(&mut self.ended).into_iter().chain(self.tasks.iter().filter_map(count)).collect()
    }

    pub(super) fn has_counts(&self) -> bool {
        !self.ended.is_empty() || self.tasks.iter().any(|task| task.count() > 0)
    }

    /// Gives the handler one run at once. Returns whether it has a task for that.
    pub(super) fn fire(&self, handler: usize) -> bool {
        self.tasks.iter().any(|task| task.handler == handler && task.fire())
    }

    /// Stops the tasks that `plan` lacks, and re-arms those that a `retry` request names.
    pub(super) fn follow(&self, plan: &Plan) {
        for task in &self.tasks {
            if plan.background.iter().all(|wanted| (wanted.handler, wanted.trigger) != (task.handler, task.trigger)) {
                task.stop();
            } else if plan.retried.named.contains(&task.handler) {
                task.make_due();
            }
        }
    }
}

fn count(task: &Task) -> Option<(usize, usize, u64)> {
    Some((task.handler, task.trigger, task.count())).filter(|(.., count)| *count > 0)
}
