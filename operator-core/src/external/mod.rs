//! Resources outside the cluster: keeping them as an `#[external]` function returns them.

pub(crate) mod converge;
mod ids;
mod inherit;
pub(crate) mod resource;
pub(crate) mod resync;
mod set;
