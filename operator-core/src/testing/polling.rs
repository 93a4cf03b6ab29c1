//! Waiting for what nobody announces.

use std::time::{Duration, Instant};

/// Paces a polling loop, quickly at first, and ends it at a time limit.
pub(super) struct Polling {
    began: Instant,
    limit: Duration,
    pause: Duration,
}

impl Polling {
    pub(super) fn within(limit: Duration) -> Self {
        Self { began: Instant::now(), limit, pause: Duration::from_millis(5) }
    }

    /// Pauses before another try, or says that the time is up.
    pub(super) async fn again(&mut self) -> bool {
        if self.began.elapsed() > self.limit {
            return false;
        }
        tokio::time::sleep(self.pause).await;
        self.pause = (self.pause * 2).min(Duration::from_millis(50));
        true
    }
}
