//! The objects that handlers make for their object.

pub(crate) mod cleanup;
pub(crate) mod converge;
pub(crate) mod deletion_warner;
pub(crate) mod drift;
pub(crate) mod ownership;
pub(crate) mod repair;
pub(crate) mod set;
pub(crate) mod unlabelled;
