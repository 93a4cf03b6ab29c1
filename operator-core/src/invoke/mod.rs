//! Calls one handler once, with its steps.

pub(crate) mod attempt;
pub(crate) mod call;
pub(crate) mod code;
pub(crate) mod proposal;
pub(crate) mod step;
