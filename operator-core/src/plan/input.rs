//! What a plan is made from.

use super::view::View;
use crate::{
    config::{settings::Backoff, values::Values},
    object::{cached::ParseError, defaults::Defaults},
};
use jiff::Timestamp;

#[derive(Clone, Copy)]
pub(crate) struct PlanInput<'a> {
    pub(crate) view: &'a View,
    pub(crate) presence: Presence,
    /// Set if the view lacks parts of the object. Only its cleanup runs then.
    pub(crate) too_deep: Option<&'a ParseError>,
    pub(crate) has_children: bool,
    /// Those of the installed CRD, where they are known.
    pub(crate) installed_defaults: &'a Defaults,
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
