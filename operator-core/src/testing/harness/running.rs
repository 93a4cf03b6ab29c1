//! An operator on a runtime of its own, so that a test can end it as a crash would.

use crate::{
    error::{OperatorError, fatal},
    manager::{self, definition::OperatorDefinition, monitor::Monitor},
};
use std::sync::Arc;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Dispatch;

/// Dropping it kills the operator.
pub(super) struct Running {
    pub(super) monitor: Arc<Monitor>,
    stop: CancellationToken,
    kill: Option<DropGuard>,
    ended: watch::Receiver<Option<Result<(), OperatorError>>>,
}

impl Running {
    pub(super) fn start(definition: OperatorDefinition, log: Dispatch) -> Self {
        let (monitor, stop, kill) = (Arc::<Monitor>::default(), CancellationToken::new(), CancellationToken::new());
        let (report, ended) = watch::channel(None);
        let running =
            Self { monitor: monitor.clone(), stop: stop.clone(), kill: Some(kill.clone().drop_guard()), ended };
        std::thread::spawn(move || {
            // For the life of each thread, the blocking pool's too.
            let use_log = move || std::mem::forget(tracing::dispatcher::set_default(&log));
            use_log();
            let ended = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .on_thread_start(use_log)
                .build()
                .map(|runtime| {
                    let ended =
                        runtime.block_on(kill.run_until_cancelled(manager::run(definition, monitor, stop.cancelled())));
                    runtime.shutdown_background();
                    ended.unwrap_or(Ok(()))
                });
            report.send_replace(Some(ended.unwrap_or_else(|error| Err(fatal!("cannot start a runtime: {error}")))));
        });
        running
    }

    /// The error that the operator has ended with by itself.
    pub(super) fn failure(&self) -> Option<OperatorError> {
        self.ended.borrow().clone()?.err()
    }

    pub(super) async fn end(mut self, gracefully: bool) -> Result<(), OperatorError> {
        if gracefully {
            self.stop.cancel();
        } else {
            self.kill = None;
        }
        let ended = self.ended.wait_for(Option::is_some).await.map(|ended| ended.clone());
        ended.ok().flatten().unwrap_or_else(|| Err(fatal!("the operator's thread panicked")))
    }
}
