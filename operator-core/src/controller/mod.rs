//! Decides when each object of a kind is reconciled, and reconciles it.

mod background;
mod departure;
pub(crate) mod entry;
mod finalizer;
mod first_children;
pub(crate) mod handlers;
pub(crate) mod held_slot;
mod hints;
mod inbox;
pub(crate) mod kind;
mod loops;
mod memories;
pub(crate) mod memory;
mod on_event;
mod permits;
pub(crate) mod queue;
mod reconcile;
mod shares;
mod slots;
mod task;
pub(crate) mod wakers;
mod wipes;
