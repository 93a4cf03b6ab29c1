//! What the handlers of one operator, and of one kind, share at run time.

pub(crate) mod claims;
pub(crate) mod cluster;
pub(crate) mod kind;
pub(crate) mod report;
pub(crate) mod rollout;
pub(crate) mod shutdown;
pub(crate) mod spans;
pub(crate) mod stores;
pub(crate) mod warnings;
