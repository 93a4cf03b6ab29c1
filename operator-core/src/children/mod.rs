//! The objects that handlers make for their object.

pub(crate) mod apply;
pub(crate) mod cleanup;
pub(crate) mod decide;
pub(crate) mod deletion_warner;
pub(crate) mod drift;
pub(crate) mod ownership;
pub(crate) mod prune;
mod repair;
pub(crate) mod set;
pub(crate) mod unlabelled;
