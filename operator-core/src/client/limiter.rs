//! The line in which requests wait. HTTP/1 takes a connection per request, and each costs both ends a handshake.

use std::{pin::pin, time::Duration};
use tokio::{sync::Semaphore, time::timeout};

/// A request that takes longer lets another start beside it.
const QUICK: Duration = Duration::from_millis(50);

pub(super) struct RequestLimiter {
    /// Enough to keep a quick server busy. More requests would only wait there.
    quick: Semaphore,
    /// The limit when answers are slow, so that a few hanging requests hold up no others.
    all: Semaphore,
}

impl RequestLimiter {
    pub(super) fn new(concurrency: usize) -> Self {
        let workers = concurrency.min(512);
        Self { quick: Semaphore::new((workers / 4).max(8)), all: Semaphore::new(workers.max(8) * 2) }
    }

    pub(super) async fn run<T>(&self, exchange: impl Future<Output = T>) -> T {
        let (_place, quick_place) = (self.all.acquire().await, self.quick.acquire().await);
        let mut exchange = pin!(exchange);
        if let Ok(reply) = timeout(QUICK, &mut exchange).await {
            return reply;
        }
        drop(quick_place);
        exchange.await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::future::join_all;
    use tokio::time::{Instant, sleep};

    /// When each of `count` requests that take `duration` is sent.
    async fn send_times(count: usize, duration: Duration) -> Vec<Duration> {
        let (limiter, start) = (RequestLimiter::new(32), Instant::now());
        let request = |_| {
            limiter.run(async {
                let sent = start.elapsed();
                sleep(duration).await;
                sent
            })
        };
        join_all((0..count).map(request)).await
    }

    #[tokio::test(start_paused = true)]
    async fn quick_requests_share_few_connections() {
        let step = Duration::from_millis(10);
        assert_eq!(send_times(24, step).await, [[Duration::ZERO; 8], [step; 8], [step * 2; 8]].concat());
    }

    #[tokio::test(start_paused = true)]
    async fn slow_requests_are_overtaken_up_to_the_limit() {
        let slow = Duration::from_secs(30);
        let mut sent = send_times(65, slow).await;
        sent.sort();
        let expected: Vec<_> = (0..64).map(|number| QUICK * (number / 8)).chain([slow]).collect();
        assert_eq!(sent, expected);
    }
}
