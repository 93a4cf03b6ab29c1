//! What the watches have seen, overlaid with our own writes.

mod continuity;
mod decoded;
pub(crate) mod index_table;
pub(crate) mod named;
pub(crate) mod slot_filter;
pub(crate) mod status;
pub(crate) mod store;
pub(crate) mod subscribers;
pub(crate) mod subscriptions;
mod watch_line;
pub(crate) mod watcher;
