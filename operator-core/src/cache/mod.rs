//! What the watches have seen, overlaid with our own writes.

pub(crate) mod reads;
pub(crate) mod store;
pub(crate) mod subscribers;
pub(crate) mod table;
