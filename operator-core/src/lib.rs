//! Kubernetes operators from annotated functions.
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use operator_core::prelude::*;
//!
//! #[on_field(data["colour"], labels = "app=paint")]
//! async fn paint(map: &ConfigMap, change: Change<String>, events: Events) {
//!     events.normal("Painted", format!("{} is now {:?}", map.name_any(), change.new));
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     Operator::new("paint.example.com").main()
//! }
//! ```
//!
//! The manual in the repository's `docs` folder explains the handlers, the extractors and what they promise.

#![warn(missing_docs)]
// Some internal items serve only the commands and the test kit. A full build checks them all.
#![cfg_attr(not(all(feature = "cli", feature = "testing")), allow(dead_code))]

// The layers, from the bottom. Each uses only those above it in this list.
mod text;

mod error;

mod time;

mod metrics;

mod object;

mod state;

mod config;

mod client;

mod election;

mod cache;

mod plan;

mod context;

mod writer;

mod invoke;

mod children;

mod external;

mod controller;

mod extract;

mod handler;

pub mod meta;

mod crd;

mod serve;

#[cfg(feature = "webhooks")]
mod webhook;

mod manager;

mod operator;

mod debug;

#[cfg(any(feature = "cli", feature = "testing"))]
mod explain;

#[cfg(any(feature = "cli", feature = "testing"))]
mod files;

#[cfg(feature = "cli")]
mod preview;

#[cfg(feature = "testing")]
pub mod testing;

#[cfg(feature = "cli")]
mod cli;

#[cfg(any(fuzzing, all(test, feature = "cli")))]
#[doc(hidden)]
pub mod fuzzing;

#[doc(hidden)]
#[path = "private/mod.rs"]
pub mod __private;

pub use config::{
    handler::{Cause, WatchEvent},
    needs::Needs,
};
pub use error::{Error, OperatorError, Result};
pub use external::resource::External;
pub use extract::{
    Extract, Invocation,
    cache::{Cache, Owner},
    change::{Change, Diff, DiffEntry, Old},
    children::Children,
    context::{Context, Creation},
    edit::Edit,
    events::Events,
    global::{ExtractGlobal, Global},
    hook::Failure,
    index::{Index, Indexer},
    latest::Latest,
    lookup::Lookup,
    state::{Memo, State},
    status::Status,
    stop::Stop,
    wake::Wake,
};
pub use handler::any::AnyHandler;
pub use object::kind::Kind;
pub use operator::Operator;
pub use operator_macros::{
    child, convert, crd, daemon, external, index, mutate, on_cleanup, on_create, on_delete, on_event, on_field,
    on_reconcile, on_resume, on_startup, on_update, probe, subhandler, timer, validate,
};
pub use state::kopf::Kopf;
#[cfg(feature = "webhooks")]
pub use webhook::admission::{Admission, Operation};

/// Describes handlers without macros, for those that are known only at run time. The attributes expand to this.
///
/// Start from [`Handler`](builder::Handler), and pass what you build to [`Operator::handler`].
pub mod builder {
    #[cfg(feature = "webhooks")]
    pub use crate::webhook::builder::{Conversion, Webhook};
    pub use crate::{
        config::{
            handler::{Existing, Restored},
            policy::Errors,
            resources::Resources,
        },
        extract::step::Step,
        handler::{
            external::ExternalHandler,
            global::GlobalHandler,
            index::IndexHandler,
            object::Handler,
            path::{Is, Path},
            per_object::PerObject,
            rbac::Rbac,
            trigger::Trigger,
        },
    };
}

/// What nearly every operator needs: the macros, the extractors, the derives, `ObjectMeta`, and the methods of
/// `Resource` and `ResourceExt`.
pub mod prelude {
    #[cfg(feature = "webhooks")]
    pub use crate::{Admission, Operation};
    pub use crate::{
        Cache, Cause, Change, Children, Context, Diff, Edit, Error, Events, External, Failure, Index, Latest, Lookup,
        Memo, Old, Operator, Owner, Result, State, Status, Stop, Wake, WatchEvent, handlers,
    };
    // `Resource` comes without its name, which a kind of the user's may have.
    pub use kube::{Api, Client, CustomResource, Resource as _, ResourceExt, core::ObjectMeta};
    pub use operator_macros::{
        child, convert, crd, daemon, external, index, mutate, on_cleanup, on_create, on_delete, on_event, on_field,
        on_reconcile, on_resume, on_startup, on_update, probe, subhandler, timer, validate,
    };
    pub use schemars::JsonSchema;
    pub use serde::{Deserialize, Serialize};
}
