//! Which of a handler's triggers an object passes.

use super::{error::PlanError, view::View};
use crate::{
    config::{handler::HandlerConfig, values::Values},
    error::{Error, catch_panic},
};

/// A bit for each trigger.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Matches {
    /// The label and annotation selectors match.
    selected: u64,
    /// And so does `when`.
    passed: u64,
}

impl Matches {
    pub(crate) const MAX_TRIGGERS: usize = 64;

    pub(crate) fn passes(self, trigger: usize) -> bool {
        self.passed >> trigger & 1 == 1
    }

    pub(crate) fn any(self) -> bool {
        self.passed != 0
    }

    pub(crate) fn any_selected(self) -> bool {
        self.selected != 0
    }
}

/// Fails if the object does not decode, or a predicate panics. Objects that no selector matches are not decoded.
pub(crate) fn matches(view: &View, handler: &HandlerConfig, states: &Values) -> Result<Matches, PlanError> {
    let metadata = &view.object["metadata"];
    let mut matches = Matches::default();
    if !view.kind_config.select.matches(&metadata["labels"]) {
        return Ok(matches);
    }
    for (at, trigger) in handler.triggers.iter().enumerate() {
        let filter = &trigger.filter;
        if !filter.labels.matches(&metadata["labels"]) || !filter.annotations.matches(&metadata["annotations"]) {
            continue;
        }
        let typed = view.typed(&handler.decoder)?;
        let passes = filter.when.as_ref().map_or(Ok(true), |when| catch_panic(|| when(&*typed, states)));
        matches.selected |= 1 << at;
        let failed = |error: Error| PlanError::Filter {
            handler: handler.id.clone(),
            message: view.redact_and_shorten(error.to_string()),
        };
        matches.passed |= u64::from(passes.map_err(failed)?) << at;
    }
    Ok(matches)
}
