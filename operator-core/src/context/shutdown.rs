//! Ending the work of one period of leadership, or of one kind within it.

use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

#[derive(Default)]
pub(crate) struct Shutdown {
    /// No new attempt begins, and running ones are asked to stop.
    pub(crate) stopping: CancellationToken,
    /// Running attempts are cancelled.
    pub(crate) aborting: CancellationToken,
    work: TaskTracker,
    parents_work: Option<TaskTracker>,
}

/// A shutdown waits until this is dropped.
pub(crate) struct WorkGuard {
    _tokens: (TaskTrackerToken, Option<TaskTrackerToken>),
}

impl Shutdown {
    /// One that begins when this does, or earlier by itself.
    pub(crate) fn child(&self) -> Self {
        let (stopping, aborting) = (self.stopping.child_token(), self.aborting.child_token());
        Self { stopping, aborting, work: TaskTracker::new(), parents_work: Some(self.work.clone()) }
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    pub(crate) fn track(&self) -> WorkGuard {
        WorkGuard { _tokens: (self.work.token(), self.parents_work.as_ref().map(TaskTracker::token)) }
    }

    /// Asks all work to stop, and waits until it has.
    pub(crate) async fn stop(&self) {
        self.stopping.cancel();
        self.work.close();
        self.work.wait().await;
    }
}
