//! From staged edits to the fewest requests that store them.

pub(crate) mod attempts;
mod contended;
mod draft;
pub(crate) mod error;
mod notices;
pub(crate) mod object_writer;
pub(crate) mod patch;
pub(crate) mod retry;
pub(crate) mod saved;
pub(crate) mod transaction;
