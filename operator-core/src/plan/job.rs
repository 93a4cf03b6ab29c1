//! One attempt of a handler: what to call, and how it ended.

use super::filters::Matches;
use crate::{config::handler::Cause, state::document::Purpose};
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
}

impl Job {
    /// A `#[child]` whose object has left its filters counts as returning nothing.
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
