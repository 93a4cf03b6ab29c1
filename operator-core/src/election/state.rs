//! The rules of the election: what a candidate does about the Lease that it sees. No I/O, and no clock but the given.

use super::record::{Candidate, Claim, Holder, Record, Write};
use std::time::Duration;
use tokio::time::Instant;

pub(super) struct ElectionState {
    pub(super) me: Candidate,
    /// Each with when it last changed before our eyes.
    holder: Option<(Holder, Instant)>,
    claim: Option<(Claim, Instant)>,
    is_missing: bool,
}

impl ElectionState {
    pub(super) fn new(me: Candidate) -> Self {
        Self { me, holder: None, claim: None, is_missing: false }
    }

    /// `record` is `None` if there is no Lease.
    pub(super) fn observe(&mut self, record: Option<Record>, now: Instant) {
        fn dated<T: PartialEq>(known: Option<(T, Instant)>, seen: Option<T>, now: Instant) -> Option<(T, Instant)> {
            seen.map(|seen| known.filter(|(known, _)| *known == seen).unwrap_or((seen, now)))
        }
        let was_missing = std::mem::replace(&mut self.is_missing, record.is_none());
        match record {
            Some(record) => {
                self.holder = dated(self.holder.take(), record.holder, now);
                self.claim = dated(self.claim.take(), record.claim, now);
            }
            // Deleting the Lease does not stop its holder, who may have renewed it just before.
            None if !was_missing => self.holder.iter_mut().for_each(|(_, since)| *since = now),
            None => {}
        }
    }

    pub(super) fn holder(&self) -> Option<&str> {
        self.holder.as_ref().map(|(holder, _)| holder.identity.as_str())
    }

    fn is_mine(&self) -> bool {
        self.holder() == Some(&self.me.identity)
    }

    /// How much longer another's hold is good for, unless it is renewed.
    pub(super) fn held_for(&self, now: Instant) -> Option<Duration> {
        let (holder, since) = self.holder.as_ref().filter(|_| !self.is_mine())?;
        holder.duration.unwrap_or(self.me.duration).checked_sub(now - *since).filter(|left| !left.is_zero())
    }

    fn live_claim(&self, now: Instant) -> Option<(&Claim, Duration)> {
        self.claim.as_ref().map(|(claim, since)| (claim, now - *since)).filter(|(_, age)| *age < self.me.duration)
    }

    /// The claim to which this candidate must give way.
    pub(super) fn outranked_by(&self, now: Instant) -> Option<&Claim> {
        self.live_claim(now).map(|(claim, _)| claim).filter(|claim| claim.priority > self.me.priority)
    }

    pub(super) fn as_standby(&self, now: Instant) -> Option<Write> {
        if self.outranked_by(now).is_some() {
            return self.on_leaving();
        }
        if self.held_for(now).is_none() {
            return Some(Write::Take);
        }
        let outranks_holder = self.holder.as_ref().is_some_and(|(holder, _)| holder.priority < self.me.priority);
        // Each write of a claim may clash with a renewal, so they are as rare as is safe.
        let is_due = self.live_claim(now).is_none_or(|(claim, age)| {
            claim.priority < self.me.priority || claim.identity == self.me.identity && age >= self.me.duration / 3
        });
        (outranks_holder && is_due && !self.is_missing).then_some(Write::Claim)
    }

    /// `None` if the Lease has been taken away.
    pub(super) fn as_leader(&self) -> Option<Write> {
        self.is_mine().then_some(if self.is_missing { Write::Take } else { Write::Renew })
    }

    pub(super) fn on_leaving(&self) -> Option<Write> {
        let has_claim = self.claim.as_ref().is_some_and(|(claim, _)| claim.identity == self.me.identity);
        ((self.is_mine() || has_claim) && !self.is_missing).then_some(Write::Withdraw)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holder(identity: &str, renewed: u64) -> Option<Holder> {
        Some(Holder { identity: identity.into(), priority: 0, renewed: renewed.to_string(), duration: None })
    }

    fn claim(identity: &str, priority: i32, renewed: u64) -> Option<Claim> {
        Some(Claim { identity: identity.into(), priority, renewed: renewed.to_string() })
    }

    /// What a standby does first, and in which second, if it sees `lease(second)` once a second.
    fn first_move(priority: i32, lease: impl Fn(u64) -> Option<Record>) -> Option<(u64, Write)> {
        let mut state =
            ElectionState::new(Candidate { identity: "me".into(), priority, duration: Duration::from_secs(15) });
        let start = Instant::now();
        (0..100).find_map(|second| {
            let now = start + Duration::from_secs(second);
            state.observe(lease(second), now);
            Some((second, state.as_standby(now)?))
        })
    }

    #[test]
    fn a_hold_ends_a_whole_duration_after_its_last_change_was_seen() {
        let held = |holder| Some(Record { holder, claim: None });
        assert_eq!(first_move(0, |second| held(holder("a", second / 2))), None);
        assert_eq!(first_move(0, |second| held(holder("a", second.min(7)))), Some((22, Write::Take)));
        assert_eq!(first_move(0, |second| held(holder("a", 0).filter(|_| second < 3))), Some((3, Write::Take)));
        let slow = holder("a", 0).map(|holder| Holder { duration: Some(Duration::from_secs(60)), ..holder });
        assert_eq!(first_move(0, |_| held(slow.clone())), Some((60, Write::Take)));
    }

    #[test]
    fn a_deleted_lease_still_belongs_to_its_holder() {
        let lease = |second| (second < 5).then(|| Record { holder: holder("a", 0), claim: None });
        assert_eq!(first_move(0, lease), Some((20, Write::Take)));
        assert_eq!(first_move(0, |_| None), Some((0, Write::Take)));
    }

    #[test]
    fn a_free_lease_is_kept_for_a_higher_claimant_while_that_lives() {
        let lease = |second: u64| Some(Record { holder: None, claim: claim("b", 1, second.min(4)) });
        assert_eq!(first_move(0, lease), Some((19, Write::Take)));
        assert_eq!(first_move(1, lease), Some((0, Write::Take)));
    }

    #[test]
    fn only_the_highest_priority_claims_and_its_claims_do_not_prolong_the_hold() {
        let claimed =
            |by: &'static str| move |second| Some(Record { holder: holder("a", second), claim: claim(by, 1, 0) });
        assert_eq!(first_move(2, claimed("b")), Some((0, Write::Claim)));
        assert_eq!(first_move(1, claimed("b")), Some((15, Write::Claim)));
        assert_eq!(first_move(1, claimed("me")), Some((5, Write::Claim)));
        let dead_holder = |second| Some(Record { holder: holder("a", 0), claim: claim("me", 1, second) });
        assert_eq!(first_move(1, dead_holder), Some((15, Write::Take)));
    }
}
