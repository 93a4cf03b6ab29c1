//! From staged edits to the fewest requests that store them.

pub(crate) mod draft;
pub(crate) mod object_writer;
pub(crate) mod patch;
pub(crate) mod transaction;
