//! The test kit. It needs the cargo feature `testing`.
//!
//! | To test | Use |
//! |---|---|
//! | One handler or step, with no server | [`Offline`] |
//! | The whole operator, on a real control plane | [`Harness`] |
//! | Anything else that needs an API server | [`ControlPlane`] |

pub(crate) mod apply;
mod harness;
mod offline;
mod plane;
mod polling;

pub use crate::run::report::{Outcome, Report};
pub use harness::Harness;
pub use offline::Offline;
pub use plane::ControlPlane;

/// A test fails by a panic, so the kit's own failures are panics too.
#[track_caller]
fn must<T>(what: &str, result: Result<T, impl std::fmt::Display>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("cannot {what}: {error}"),
    }
}
