//! Calls one handler once, with its steps.

pub(crate) mod attempt;
pub(crate) mod step;
