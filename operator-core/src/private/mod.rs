//! What the macros' expansions call. None of it is for users, and any of it may change.
//!
//! Several types here have an inherent method for a special case and a trait method of the same name for all others.
//! Inherent methods win, which is how stable Rust tells an `Option` or a `Result` from any other type.

mod call;
mod child;
mod options;
mod path;
mod probe;
mod returned;
mod webhooks;

#[cfg(feature = "testing")]
pub use crate::time::set_clock;
pub use crate::{
    crd::{Crd, OPERATOR_CORE_CRDS, RegisteredCrd},
    handler::{
        calling::on_blocking_pool,
        id::id_problem,
        object::Calling,
        registry::{Declared, OPERATOR_CORE_HANDLERS, Registered, declared},
    },
    object::{kind::returns_problem, selector::selector_problem},
};
pub use call::*;
pub use child::*;
pub use kube;
pub use linkme;
pub use operator_macros::__handler;
pub use options::*;
pub use path::*;
pub use probe::*;
pub use returned::*;
pub use serde_json;
