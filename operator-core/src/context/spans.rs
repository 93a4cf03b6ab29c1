//! The spans that put the object and the handler on each log line.
//!
//! They are at error level, so that no filter drops them. They have a target of their own, so that the filter which
//! lets them pass changes no module's level.

use crate::object::{cached::Key, kind::KindRef};
use tracing::Span;

pub(crate) fn object_span(kind: &KindRef, key: &Key) -> Span {
    tracing::error_span!(target: "operator_core::handling", parent: None, "handling", kind = kind.name(), object = %key)
}

/// It repeats the object and has no parent, so that a JSON line has all three fields in one place.
pub(crate) fn handler_span(kind: &KindRef, key: &Key, handler: &str) -> Span {
    let kind = kind.name();
    tracing::error_span!(target: "operator_core::handling", parent: None, "handling", kind, object = %key, handler)
}
