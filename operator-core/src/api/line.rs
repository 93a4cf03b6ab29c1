//! The line in which requests wait. HTTP/1 takes a connection per request, and each costs both ends a handshake.

use std::time::Duration;
use tokio::sync::{Semaphore, SemaphorePermit};

/// How long a request waits for one of the usual connections before it takes another.
const PATIENCE: Duration = Duration::from_millis(250);

pub(super) struct Line {
    /// Enough to keep a quick server busy. More requests would only wait there.
    usual: Semaphore,
    /// The limit when answers are slow, so that a few hanging requests hold up no others.
    most: Semaphore,
}

impl Line {
    pub(super) fn new(concurrency: usize) -> Self {
        let workers = concurrency.min(512);
        Self { usual: Semaphore::new((workers / 4).max(8)), most: Semaphore::new(workers.max(8) * 2) }
    }

    /// Hold the result until the reply has been read.
    pub(super) async fn enter(&self) -> [Option<SemaphorePermit<'_>>; 2] {
        let usual = tokio::time::timeout(PATIENCE, self.usual.acquire()).await;
        [usual.ok().and_then(Result::ok), self.most.acquire().await.ok()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::future::join_all;
    use tokio::time::{Instant, sleep};

    /// When each of `count` requests that take `duration` is sent.
    async fn departures(count: usize, duration: Duration) -> Vec<Duration> {
        let (line, start) = (Line::new(32), Instant::now());
        let request = async |_| {
            let (_place, sent) = (line.enter().await, start.elapsed());
            sleep(duration).await;
            sent
        };
        join_all((0..count).map(request)).await
    }

    #[tokio::test(start_paused = true)]
    async fn quick_requests_share_few_connections() {
        let step = Duration::from_millis(10);
        assert_eq!(departures(24, step).await, [[Duration::ZERO; 8], [step; 8], [step * 2; 8]].concat());
    }

    #[tokio::test(start_paused = true)]
    async fn slow_requests_are_overtaken_up_to_the_limit() {
        let slow = Duration::from_secs(30);
        let mut sent = departures(65, slow).await;
        sent.sort();
        assert_eq!(sent, [&[Duration::ZERO; 8][..], &[PATIENCE; 56], &[slow]].concat());
    }
}
