//! From staged edits to the fewest requests that store them.

pub(crate) mod draft;
pub(crate) mod patch;
