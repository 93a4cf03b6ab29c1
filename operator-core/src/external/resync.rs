//! When an object's outside resources are read again.

use crate::{
    invoke::attempt::{Attempt, ObjectShared},
    object::digest::fingerprint,
    time,
};
use jiff::Timestamp;
use std::{collections::BTreeMap, sync::Arc, time::Duration};

/// One of an object's memos: by handler, when the next reads are due.
#[derive(Clone, Default)]
struct Due(BTreeMap<usize, Timestamp>);

fn with_due<T>(shared: &ObjectShared, act: impl FnOnce(&mut BTreeMap<usize, Timestamp>) -> T) -> Option<T> {
    let mut memos = shared.memos.as_ref()?.lock();
    let mut due = Arc::unwrap_or_clone(memos.get::<Due>().unwrap_or_default());
    let result = act(&mut due.0);
    memos.insert(Arc::new(due));
    Some(result)
}

/// Has the handler read its resources in its next attempt.
pub(crate) fn make_due(shared: &ObjectShared, handler: usize) {
    with_due(shared, |due| due.insert(handler, Timestamp::MIN));
}

/// The first of this object's times after `now`. They lie on a grid of the wall clock, shifted by `name`. So the objects
/// are spread over the period, and a restart neither gathers nor postpones their reads.
fn next_time(name: &[&str], period: Duration, now: Timestamp) -> Timestamp {
    let period = i128::try_from(period.as_millis()).unwrap_or(i128::MAX).max(1);
    let shift = i128::from_str_radix(&fingerprint(name)[..15], 16).unwrap_or_default();
    let left = period - (i128::from(now.as_millisecond()) + shift).rem_euclid(period);
    time::later(now, Duration::from_millis(left.try_into().unwrap_or(u64::MAX)))
}

fn next_time_of(attempt: &Attempt, period: Duration) -> Timestamp {
    next_time(&[&attempt.object.uid, &attempt.handler().id], period, time::now())
}

pub(super) fn is_due(attempt: &Attempt, period: Duration) -> bool {
    let due = with_due(&attempt.shared, |due| {
        *due.entry(attempt.job.handler).or_insert_with(|| next_time_of(attempt, period))
    });
    due.is_some_and(|due| due <= time::now())
}

/// Has the handler run again when its next reads are due.
pub(super) fn schedule(attempt: &Attempt, period: Duration, has_read: bool) {
    let next = next_time_of(attempt, period);
    let due = with_due(&attempt.shared, |due| {
        let due = due.entry(attempt.job.handler).or_insert(next);
        *due = if has_read { next } else { *due };
        *due
    });
    let backoff = attempt.context().cluster.settings.backoff;
    attempt.run_again_after(backoff.unscaled(time::between(time::now(), due.unwrap_or(next))));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_are_spread_over_the_period_and_keep_their_times_over_a_restart() {
        let (period, start) = (Duration::from_secs(600), Timestamp::from_second(1_800_000_000).unwrap());
        let mut by_minute = [0; 10];
        for uid in (0..2000).map(|number| number.to_string()) {
            let first = next_time(&[&uid], period, start);
            by_minute[time::between(start, first).as_secs().min(599) as usize / 60] += 1;
            let just_before = first.checked_sub(Duration::from_millis(1)).unwrap();
            assert_eq!(next_time(&[&uid], period, just_before), first);
            assert_eq!(next_time(&[&uid], period, first), time::later(first, period));
        }
        assert!(by_minute.iter().all(|count| (150..250).contains(count)), "{by_minute:?}");
    }
}
