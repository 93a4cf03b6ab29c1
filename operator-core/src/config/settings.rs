//! The limits and delays that an operator's author or administrator can set.

use std::time::Duration;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) concurrency: usize,
    pub(crate) request_timeout: Duration,
    /// How long a watch may be silent. The server sends a bookmark every minute.
    pub(crate) watch_timeout: Duration,
    pub(crate) shutdown_timeout: Duration,
    pub(crate) deletion_grace: Duration,
    pub(crate) backoff: Backoff,
    pub(crate) events: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            concurrency: 32,
            request_timeout: Duration::from_secs(30),
            watch_timeout: Duration::from_secs(70),
            // A pod gets 30 s, and the last writes need a few of them.
            shutdown_timeout: Duration::from_secs(25),
            deletion_grace: Duration::from_secs(10),
            backoff: Backoff::new(Duration::from_secs(1), Duration::from_secs(300)),
            events: true,
        }
    }
}

impl Settings {
    pub(crate) fn problem(&self) -> Option<String> {
        let spans = [
            ("request timeout", self.request_timeout),
            ("watch timeout", self.watch_timeout),
            ("first backoff", self.backoff.first),
        ];
        if !(1..=10_000).contains(&self.concurrency) {
            Some(format!("the concurrency is {}; choose from 1 to 10000", self.concurrency))
        } else if self.backoff.longest < self.backoff.first {
            Some("the longest backoff is shorter than the first; raise it".into())
        } else {
            spans.iter().find(|(_, span)| span.is_zero()).map(|(name, _)| format!("the {name} is zero; raise it"))
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
    /// Multiplies every delay, those that handlers choose too. Tests turn it down.
    pub(crate) scale: f64,
}

impl Backoff {
    /// For requests to the API server, which should be back in use soon after an outage.
    pub(crate) const REQUESTS: Self = Self::new(Duration::from_millis(250), Duration::from_secs(15));

    pub(crate) const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, scale: 1.0 }
    }

    /// The delay after the given number of failures. `chance`, from 0 to 1, takes off up to a fifth.
    pub(crate) fn delay(&self, failures: u32, chance: f64) -> Duration {
        let doubled = self.first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
        multiply(doubled.min(self.longest), self.scale * (1.0 - chance / 5.0))
    }

    /// The delay that [`scaled`](Self::scaled) turns into this one.
    pub(crate) fn unscaled(&self, delay: Duration) -> Duration {
        multiply(delay, self.scale.recip())
    }

    pub(crate) fn scaled(&self, delay: Duration) -> Duration {
        multiply(delay, self.scale)
    }
}

fn multiply(duration: Duration, factor: f64) -> Duration {
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(duration)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_from_a_second_to_five_minutes_with_jitter() {
        let backoff = Settings::default().backoff;
        assert_eq!(
            [1, 2, 3, 9, 10, u32::MAX].map(|failures| backoff.delay(failures, 0.0).as_secs()),
            [1, 2, 4, 256, 300, 300]
        );
        assert_eq!(backoff.delay(1, 1.0), Duration::from_millis(800));
    }
}
