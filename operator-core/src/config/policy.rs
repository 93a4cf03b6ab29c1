//! The failure options, and what they make of an attempt's error.

use super::settings::Backoff;
use crate::{
    error::{Error, Next, Result, catch_panic},
    state::document::{Progress, State},
    text::{MESSAGE_LIMIT, shorten},
    time,
};
use jiff::Timestamp;
use std::{any::Any, sync::Arc, time::Duration};

/// What an error means that does not say so itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Errors {
    /// Try again after a delay.
    #[default]
    Retry,
    /// Fail for good at once.
    Permanent,
    /// Report the failure and count the run as done: at once, or when `retries` or `deadline` is used up.
    Ignore,
}

type Compute<T> = dyn Fn(&dyn Any) -> Result<T> + Send + Sync;

/// An option that is a literal, or a closure over the object.
#[derive(Clone)]
pub(crate) enum PerObject<T> {
    Fixed(T),
    Computed(Arc<Compute<T>>),
}

impl<T: Clone> PerObject<T> {
    pub(crate) fn resolve(option: &Option<Self>, name: &str, object: &dyn Any) -> Result<Option<T>> {
        match option {
            None => Ok(None),
            Some(Self::Fixed(value)) => Ok(Some(value.clone())),
            Some(Self::Computed(compute)) => match catch_panic(|| compute(object)) {
                Ok(value) => Ok(Some(value)),
                Err(error) => Err(Error::permanent(format_args!("bad `{name}`: {error}"))),
            },
        }
    }
}

/// The failure options. `D` is how durations are given.
#[derive(Clone)]
pub(crate) struct Policy<D = Duration> {
    pub(crate) retries: Option<u32>,
    pub(crate) backoff: Option<D>,
    pub(crate) timeout: Option<D>,
    pub(crate) deadline: Option<D>,
    pub(crate) errors: Errors,
}

impl<D> Default for Policy<D> {
    fn default() -> Self {
        Self { retries: None, backoff: None, timeout: None, deadline: None, errors: Errors::Retry }
    }
}

impl Policy<PerObject<Duration>> {
    pub(crate) fn resolve(&self, object: &dyn Any) -> Result<Policy> {
        Ok(Policy {
            retries: self.retries,
            backoff: PerObject::resolve(&self.backoff, "backoff", object)?,
            timeout: PerObject::resolve(&self.timeout, "timeout", object)?,
            deadline: PerObject::resolve(&self.deadline, "deadline", object)?,
            errors: self.errors,
        })
    }
}

impl Policy {
    /// Counts `error` in `progress`, and decides when the next attempt comes, if any does.
    pub(crate) fn record_failure(
        &self,
        progress: &mut Progress,
        error: &Error,
        backoff: &Backoff,
        now: Timestamp,
        chance: f64,
    ) {
        progress.message = shorten(&error.to_string(), MESSAGE_LIMIT);
        let end = self.deadline.map(|deadline| time::later(progress.started, deadline));
        let after = |delay: Duration| time::later(now, delay);
        if let Next::Wait(delay) = error.next
            && end.is_none_or(|end| now < end)
        {
            progress.state = State::Waiting;
            progress.next = delay.map(|delay| after(backoff.scaled(delay))).into_iter().chain(end).min();
            return;
        }
        progress.failures = progress.failures.saturating_add(1);
        let is_limited = self.retries.is_some() || self.deadline.is_some();
        let next = match (error.next, self.errors) {
            (Next::GiveUp, _) | (Next::Retry, Errors::Permanent) => None,
            (Next::Retry, Errors::Ignore) if !is_limited => None,
            (Next::RetryAfter(delay), _) => Some(after(backoff.scaled(delay))),
            _ => Some(after(
                self.backoff.map_or_else(|| backoff.delay(progress.failures, chance), |fixed| backoff.scaled(fixed)),
            )),
        };
        let too_late = next.zip(end).is_some_and(|(next, end)| next >= end);
        if let Some(deadline) = self.deadline.filter(|_| too_late) {
            progress.message +=
                &format!(" (the deadline of {} leaves no time for another attempt)", time::show(deadline));
        }
        progress.next = next.filter(|_| !too_late && self.retries.is_none_or(|most| progress.failures < most));
        progress.state = if progress.next.is_some() { State::Retrying } else { State::Failed };
    }

    /// Cancels `attempt` at its timeout.
    pub(crate) async fn limit<T>(&self, attempt: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(timeout) = self.timeout else { return attempt.await };
        let timed_out = |_| Err(Error::retry(format_args!("timed out after {}", time::show(timeout))));
        tokio::time::timeout(timeout, attempt).await.unwrap_or_else(timed_out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::settings::Settings;

    const SECOND: Duration = Duration::from_secs(1);

    /// The second of each next attempt, when every attempt ends at once with `error`.
    fn attempts(policy: Policy, error: Error) -> (Vec<i64>, Progress) {
        let mut progress = Progress::new(Timestamp::UNIX_EPOCH);
        let mut times = vec![];
        while times.len() < 4 && progress.state != State::Failed {
            let now = progress.next.unwrap_or(Timestamp::UNIX_EPOCH);
            policy.record_failure(&mut progress, &error, &Settings::default().backoff, now, 0.0);
            times.extend(progress.next.map(|next| next.as_second()));
        }
        (times, progress)
    }

    #[test]
    fn the_options_set_the_times_of_attempts() {
        let (plain, none) = (|| Error::retry("no"), Policy::default);
        assert_eq!(attempts(none(), plain()).0, [1, 3, 7, 15]);
        assert_eq!(attempts(Policy { retries: Some(3), ..none() }, plain()).0, [1, 3]);
        assert_eq!(attempts(Policy { backoff: Some(2 * SECOND), ..none() }, plain()).0, [2, 4, 6, 8]);
        assert_eq!(attempts(Policy { deadline: Some(5 * SECOND), ..none() }, plain()).0, [1, 3]);
        assert_eq!(attempts(Policy { errors: Errors::Ignore, retries: Some(2), ..none() }, plain()).0, [1]);
        assert_eq!(attempts(none(), Error::retry_after(5 * SECOND, "no")).0, [5, 10, 15, 20]);
        assert!(attempts(Policy { errors: Errors::Permanent, ..none() }, plain()).0.is_empty());
        assert!(attempts(none(), Error::permanent("no")).0.is_empty());
    }

    #[test]
    fn a_wait_uses_no_attempt_but_ends_at_the_deadline() {
        let wait = || Error::wait(2 * SECOND, "not yet");
        let (times, progress) = attempts(Policy { retries: Some(1), ..Policy::default() }, wait());
        assert_eq!((times, progress.failures), (vec![2, 4, 6, 8], 0));
        let (times, progress) = attempts(Policy { deadline: Some(3 * SECOND), ..Policy::default() }, wait());
        assert_eq!((times, progress.state), (vec![2, 3], State::Failed));
    }
}
