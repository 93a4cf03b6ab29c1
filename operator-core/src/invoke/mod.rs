//! Calls one handler once, with its steps.

pub(crate) mod attempt;
pub(crate) mod call;
pub(crate) mod code;
pub(crate) mod step;
