//! Ending the work of one period of leadership, of one kind within it, or of one slot of that kind.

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
    parents_work: Vec<TaskTracker>,
}

/// A shutdown waits until this is dropped.
pub(crate) struct WorkGuard {
    /// For the period, the kind and the slot.
    _tokens: [Option<TaskTrackerToken>; 3],
}

impl Shutdown {
    /// One that begins when this does, or earlier by itself.
    pub(crate) fn child(&self) -> Self {
        let (stopping, aborting) = (self.stopping.child_token(), self.aborting.child_token());
        Self {
            stopping,
            aborting,
            work: TaskTracker::new(),
            parents_work: self.parents_work.iter().chain([&self.work]).cloned().collect(),
        }
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.is_cancelled()
    }

    pub(crate) fn track(&self) -> WorkGuard {
        let mut tokens = self.parents_work.iter().chain([&self.work]).map(TaskTracker::token);
        WorkGuard { _tokens: std::array::from_fn(|_| tokens.next()) }
    }

    /// Asks all work to stop, and waits until it has.
    pub(crate) async fn stop(&self) {
        self.stopping.cancel();
        self.work.close();
        self.work.wait().await;
    }
}
