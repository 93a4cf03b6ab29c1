//! The test kit. It needs the cargo feature `testing`.
//!
//! | To test | Use |
//! |---|---|
//! | One handler or step, with no server | [`Offline`] |
//! | The whole operator, on a real control plane | [`Harness`] |
//! | Anything else that needs an API server | [`ControlPlane`] |

mod harness;
mod must;
mod offline;
mod plane;
mod polling;

pub use crate::{context::report::Report, plan::job::Outcome};
pub use harness::Harness;
pub use offline::Offline;
pub use plane::ControlPlane;
