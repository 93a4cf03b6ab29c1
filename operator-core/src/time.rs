//! The time of day, and durations as people write them.

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use std::time::Duration;

#[cfg(feature = "testing")]
thread_local! {
    static ORIGIN: std::cell::Cell<Option<(Timestamp, tokio::time::Instant)>> = const { std::cell::Cell::new(None) };
}

/// Makes it `time` on this thread, and from then on only tokio's clock counts, so that a paused run repeats exactly.
#[cfg(feature = "testing")]
pub fn set_clock(time: Timestamp) {
    ORIGIN.set(Some((time, tokio::time::Instant::now())));
}

/// The wall clock in whole milliseconds. It follows tokio's clock when a test has paused that.
pub(crate) fn now() -> Timestamp {
    #[cfg(feature = "testing")]
    if let Some((time, instant)) = ORIGIN.get() {
        return later(time, instant.elapsed());
    }
    let (seen, real) = (tokio::time::Instant::now().into_std(), std::time::Instant::now());
    let ahead = later(Timestamp::now(), seen.saturating_duration_since(real));
    let time = ahead.saturating_sub(real.saturating_duration_since(seen)).unwrap_or(ahead);
    Timestamp::from_millisecond(time.as_millisecond()).unwrap_or(time)
}

pub(crate) fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

pub(crate) fn between(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}

/// When tokio's clock will show `time`. Never early, although `now` rounds down.
pub(crate) fn instant(time: Timestamp) -> tokio::time::Instant {
    const FAR: Duration = Duration::from_secs(10 * 365 * 86_400);
    tokio::time::Instant::now() + between(now(), time).min(FAR)
}

/// A time as Kubernetes writes it, in whole seconds.
pub(crate) fn rfc3339(time: Timestamp) -> String {
    format!("{time:.0}")
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a duration; write it like \"500ms\", \"30s\" or \"1h 30m\"")]
pub(crate) struct DurationError(String);

pub(crate) fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    let span = text.trim().parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    span.ok().and_then(|signed| signed.try_into().ok()).ok_or_else(|| DurationError(text.into()))
}

pub(crate) fn show(duration: Duration) -> String {
    format!("{:#}", SignedDuration::from_millis(duration.as_millis().try_into().unwrap_or(i64::MAX)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_parse_as_written() {
        for (text, millis) in [("500ms", 500), ("1h 30m", 5_400_000), ("1.5s", 1500), ("2d", 172_800_000)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["", "30", "-1s", "1 month", "soon"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn huge_delays_do_not_overflow() {
        assert_eq!(later(Timestamp::UNIX_EPOCH, Duration::MAX), Timestamp::MAX);
        assert!(instant(Timestamp::MAX) > tokio::time::Instant::now());
    }
}
