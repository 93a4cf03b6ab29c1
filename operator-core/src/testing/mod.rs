//! The test kit. It needs the cargo feature `testing`.
//!
//! | To test | Use |
//! |---|---|
//! | One handler or step, with no server | [`Offline`] |
//! | The whole operator, on a real control plane | [`Harness`] |
//! | The whole operator under crashes, lost replies and edits | [`Check`] |
//! | Anything else that needs an API server | [`ControlPlane`] |

pub(crate) mod check;
mod harness;
mod must;
mod offline;
mod plane;
mod polling;
#[expect(dead_code, unreachable_pub, reason = "the project's own tests compile this file too, and use all of it")]
mod proxy;
mod request_path;
pub(crate) mod workloads;

pub use crate::{context::report::Report, plan::job::Outcome};
pub use check::Check;
pub use harness::Harness;
pub use offline::Offline;
pub use plane::ControlPlane;
