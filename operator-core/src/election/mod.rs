//! Leader election on a Lease, by client-go's rules, with priorities, and with shards.

pub(crate) mod elector;
pub(crate) mod lease_client;
pub(crate) mod lease_ref;
mod record;
pub(crate) mod shards;
mod state;

use crate::{object::names::is_dns_label, time::show};
use std::time::Duration;

/// What the builder and the flags say about the election.
#[derive(Clone, Debug, Default)]
pub(crate) struct Election {
    /// Where the Lease is kept, apart from handlers that may block their runtime. Without it, beside them.
    pub(crate) runtime: Option<tokio::runtime::Handle>,
    pub(crate) standalone: bool,
    pub(crate) sharded: bool,
    pub(crate) name: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) priority: i32,
    pub(crate) timing: Timing,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    /// How long the others wait after the last renewal that they saw.
    pub(crate) duration: Duration,
    /// How long the leader acts after it began its last successful renewal.
    pub(crate) renew_deadline: Duration,
    pub(crate) retry: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        let [duration, renew_deadline, retry] = [15, 10, 2].map(Duration::from_secs);
        Self { duration, renew_deadline, retry }
    }
}

impl Timing {
    /// What a leader has for stopping its work. The rest of the gap is for ending the process if that fails.
    pub(crate) fn time_to_stop(&self) -> Duration {
        self.duration.saturating_sub(self.renew_deadline) * 4 / 5
    }
}

impl Election {
    pub(crate) fn problem(&self) -> Option<String> {
        let Timing { duration, renew_deadline, retry } = self.timing;
        if let Some(name) = self.name.as_ref().filter(|name| name.len() > 253 || !name.split('.').all(is_dns_label)) {
            Some(format!("{name:?} cannot be the Lease's name: use up to 253 lower-case letters, digits, '-' and '.'"))
        } else if let Some(name) = self.namespace.as_ref().filter(|name| !is_dns_label(name)) {
            Some(format!("{name:?} cannot be the Lease's namespace: use up to 63 lower-case letters, digits and '-'"))
        } else if retry.is_zero() || retry >= renew_deadline || renew_deadline >= duration || duration.as_secs() > 3600
        {
            Some(format!(
                "the Lease's duration, renew deadline and retry period are {}, {} and {}. Make each shorter than the \
                 one before, above zero and at most an hour",
                show(duration),
                show(renew_deadline),
                show(retry)
            ))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_names_and_unsafe_timings_are_refused() {
        let named = |name: &str| Election { name: Some(name.into()), ..Election::default() };
        let timed = |seconds: [u64; 3]| {
            let [duration, renew_deadline, retry] = seconds.map(Duration::from_secs);
            Election { timing: Timing { duration, renew_deadline, retry }, ..Election::default() }
        };
        assert_eq!([named("a-1.b"), timed([3, 2, 1])].map(|election| election.problem()), [None, None]);
        let dotted = Election { namespace: Some("a.b".into()), ..Election::default() };
        let timings = [[3, 3, 1], [3, 2, 2], [3, 2, 0], [u64::MAX, 2, 1]].map(timed);
        for election in ["", "A", "a/b", "a..b", "-a"].map(named).into_iter().chain(timings).chain([dotted]) {
            assert!(election.problem().is_some(), "{election:?}");
        }
    }
}
