//! The objects that handlers make for their object.

mod alterations;
pub(crate) mod apply;
mod body;
pub(crate) mod cleanup;
mod conflicts;
pub(crate) mod converge;
pub(crate) mod decide;
pub(crate) mod deletion_warner;
pub(crate) mod drift;
mod leave;
mod managed_fields;
pub(crate) mod ownership;
mod preview;
mod prune;
pub(crate) mod removed;
mod repair;
pub(crate) mod returned;
pub(crate) mod rollout;
pub(crate) mod set;
mod takeover;
pub(crate) mod unlabelled;
