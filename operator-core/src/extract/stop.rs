//! `Stop`: the signal that a handler should end.

use super::{Extract, Invocation};
use crate::error::Result;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

/// Fires when a handler should wind up: its object is being deleted or has left a timer's or daemon's filters, or the
/// operator is stopping.
#[derive(Clone, Debug)]
pub struct Stop(CancellationToken);

impl Stop {
    /// Whether it has fired. For plain functions and loops.
    pub fn is_requested(&self) -> bool {
        self.0.is_cancelled()
    }

    /// Returns when it fires.
    pub async fn requested(&self) {
        self.0.cancelled().await;
    }

    /// Sleeps for `duration`. Returns false, early, if the signal fires.
    pub async fn sleep(&self, duration: Duration) -> bool {
        self.0.run_until_cancelled(tokio::time::sleep(duration)).await.is_some()
    }
}

#[diagnostic::do_not_recommend]
impl<K> Extract<K> for Stop {
    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        Ok(Self(invocation.attempt.stop.clone()))
    }
}
