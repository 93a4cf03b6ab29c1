//! One attempt of a handler: what to call, and how it ended.

use super::filters::Matches;
use crate::{
    config::handler::Cause,
    state::document::{Progress, Purpose, State},
};
use std::{collections::BTreeSet, hash::Hash};

/// An attempt to make.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Job {
    pub(crate) handler: usize,
    /// The trigger whose options hold.
    pub(crate) trigger: usize,
    pub(crate) cause: Cause,
    pub(crate) purpose: Purpose,
    pub(crate) matches: Matches,
    pub(crate) fired: BTreeSet<String>,
    /// Call the `on_failure` hook in place of the handler.
    pub(crate) is_hook: bool,
    /// All that its last attempt left undone is to delete outside resources.
    pub(crate) only_deletes: bool,
    /// What tells a run of a timer, daemon or event handler from its others. Its idempotency key is made from that.
    pub(crate) occasion: String,
}

impl Job {
    pub(crate) fn new(handler: usize, trigger: usize, cause: Cause, purpose: Purpose, matches: Matches) -> Self {
        Self {
            handler,
            trigger,
            cause,
            purpose,
            matches,
            fired: BTreeSet::new(),
            is_hook: false,
            only_deletes: false,
            occasion: String::new(),
        }
    }

    /// A `#[child]` or `#[external]` whose object has left its filters counts as returning nothing.
    pub(crate) fn prunes_all(&self) -> bool {
        self.purpose == Purpose::Reconcile && !self.matches.passes(self.trigger)
    }
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[cfg_attr(not(feature = "testing"), expect(unreachable_pub, reason = "only the test kit exports it"))]
pub enum Outcome {
    /// The handler returned without an error.
    Succeeded,
    /// It waits, and will run again.
    Waiting,
    /// It failed, and will run again.
    Retrying,
    /// It failed for good.
    Failed,
    /// A deletion or the operator's stop cut it short.
    Cancelled,
}

impl Outcome {
    /// `progress` is `None` after a success.
    pub(crate) fn of(progress: Option<&Progress>) -> Self {
        match progress.map(|progress| progress.state) {
            None => Self::Succeeded,
            Some(State::Waiting | State::Running) => Self::Waiting,
            Some(State::Retrying) => Self::Retrying,
            Some(State::Failed) => Self::Failed,
        }
    }
}
