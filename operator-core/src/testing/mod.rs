//! Testing an operator on a real, local control plane. It needs the cargo feature `testing`.

pub(crate) mod apply;
mod harness;
mod log;
mod plane;
mod running;
#[cfg(feature = "webhooks")]
mod webhooks;

pub use crate::run::report::{Outcome, Report};
pub use harness::Harness;
pub use plane::ControlPlane;
