//! What a plan is made from.

use super::view::View;
use crate::config::{settings::Backoff, values::Values};
use jiff::Timestamp;

#[derive(Clone, Copy)]
pub(crate) struct PlanInput<'a> {
    pub(crate) view: &'a View,
    pub(crate) presence: Presence,
    pub(crate) has_children: bool,
    pub(crate) states: &'a Values,
    pub(crate) backoff: &'a Backoff,
    pub(crate) now: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    Here,
    /// The view is the last that was known of it.
    Gone,
}

impl PlanInput<'_> {
    pub(super) fn is_alive(&self) -> bool {
        self.presence == Presence::Here && !self.view.is_terminating()
    }
}
