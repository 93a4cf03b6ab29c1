//! Decides when each object of a kind is reconciled, and reconciles it.

pub(crate) mod background;
pub(crate) mod entry;
pub(crate) mod finalizer;
pub(crate) mod hints;
pub(crate) mod kind;
pub(crate) mod memory;
pub(crate) mod on_event;
pub(crate) mod queue;
pub(crate) mod reconcile;
pub(crate) mod task;
pub(crate) mod wipes;
