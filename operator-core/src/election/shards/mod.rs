//! Replicas that share the objects. Together they hold the Lease, and a table on it says who has which slot.

mod member;
pub(crate) mod membership;
pub(crate) mod permits;
#[cfg(test)]
mod simulation;
pub(crate) mod table;
