//! The line in which requests wait. HTTP/1 takes a connection per request, and each costs both ends a handshake.

use std::{
    pin::pin,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    time::Duration,
};
use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, timeout},
};

/// A request that takes longer lets another start beside it.
const QUICK: Duration = Duration::from_millis(50);
/// A server that never answers sooner is far away, and a few requests cannot keep it busy.
const NEAR: Duration = Duration::from_millis(8);

pub(super) struct RequestLimiter {
    /// Enough to keep a near server busy. More requests would only wait there.
    quick: Semaphore,
    /// The limit when answers are slow, so that a few hanging requests hold up no others.
    all: Semaphore,
    is_near: AtomicBool,
    /// How many wait for one of `quick`.
    waiting: AtomicUsize,
    line_is_empty: Notify,
}

/// Counts a request as waiting until it is dropped.
struct Waiting<'a>(&'a RequestLimiter);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.0.waiting.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.0.line_is_empty.notify_waiters();
        }
    }
}

impl RequestLimiter {
    pub(super) fn new(concurrency: usize) -> Self {
        let workers = concurrency.min(512);
        Self {
            quick: Semaphore::new((workers / 4).max(8)),
            all: Semaphore::new(workers.max(8) * 2),
            is_near: false.into(),
            waiting: 0.into(),
            line_is_empty: Notify::new(),
        }
    }

    pub(super) async fn run<T, E>(&self, exchange: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let place = self.all.acquire().await;
        if !self.is_near.load(Ordering::Relaxed) {
            let began = Instant::now();
            // A failure may be quick without having reached the server.
            return exchange.await.inspect(|_| {
                self.is_near.fetch_or(began.elapsed() < NEAR, Ordering::Relaxed);
            });
        }
        self.waiting.fetch_add(1, Ordering::SeqCst);
        let waiting = Waiting(self);
        let (quick_place, mut exchange) = (self.quick.acquire().await, pin!(exchange));
        drop(waiting);
        let quick_reply = timeout(QUICK, &mut exchange).await;
        drop(quick_place);
        let reply = match quick_reply {
            Ok(reply) => reply,
            Err(_) => exchange.await,
        };
        drop(place);
        self.until_line_is_empty().await;
        reply
    }

    /// While others wait to be sent, the next request would only join them. Replies that are instead dealt with
    /// together find the code in the processor's caches, which takes much less CPU. Returns whether it has waited.
    pub(super) async fn until_line_is_empty(&self) -> bool {
        let emptied = self.line_is_empty.notified();
        let has_line = self.waiting.load(Ordering::SeqCst) > 0;
        if has_line {
            let _ = timeout(QUICK, emptied).await;
        }
        has_line
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::future::join_all;
    use tokio::time::sleep;

    /// When each of `count` requests that take `duration` is sent, after a first one that took `round_trip`.
    async fn send_times(round_trip: Duration, count: usize, duration: Duration) -> Vec<Duration> {
        let limiter = RequestLimiter::new(32);
        let request = |start: Instant, duration| {
            limiter.run(async move {
                let sent = start.elapsed();
                sleep(duration).await;
                Ok::<_, ()>(sent)
            })
        };
        request(Instant::now(), round_trip).await.unwrap();
        let start = Instant::now();
        join_all((0..count).map(|_| request(start, duration))).await.into_iter().flatten().collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_distant_server_gets_them_all_at_once() {
        let round_trip = Duration::from_millis(40);
        assert_eq!(send_times(round_trip, 64, round_trip).await, [Duration::ZERO; 64]);
    }

    #[tokio::test(start_paused = true)]
    async fn quick_requests_share_few_connections() {
        let step = Duration::from_millis(10);
        assert_eq!(send_times(NEAR / 2, 24, step).await, [[Duration::ZERO; 8], [step; 8], [step * 2; 8]].concat());
    }

    #[tokio::test(start_paused = true)]
    async fn replies_wait_together_only_while_others_are_yet_to_be_sent() {
        let (limiter, start, step) = (RequestLimiter::new(32), Instant::now(), Duration::from_millis(10));
        limiter.run(async { Ok::<_, ()>(()) }).await.unwrap();
        let request = async |_| {
            limiter
                .run(async {
                    sleep(step).await;
                    Ok::<_, ()>(())
                })
                .await
                .unwrap();
            start.elapsed()
        };
        assert_eq!(join_all((0..24).map(request)).await, [&[step * 2; 16][..], &[step * 3; 8]].concat());
    }

    #[tokio::test(start_paused = true)]
    async fn slow_requests_are_overtaken_up_to_the_limit() {
        let slow = Duration::from_secs(30);
        let mut sent = send_times(NEAR / 2, 65, slow).await;
        sent.sort();
        let expected: Vec<_> = (0..64).map(|number| QUICK * (number / 8)).chain([slow]).collect();
        assert_eq!(sent, expected);
    }
}
