//! The spans that put the object and the handler on each log line, and those that make a trace.
//!
//! The former are at error level, so that no filter drops them. The latter are at debug level, so that they cost
//! nothing unless they are asked for. Each sort has a target of its own, so that its filter changes no module's level.

use crate::object::{cached::Key, kind::KindRef};
use std::sync::atomic::{AtomicBool, Ordering};
use tracing::{Span, field::Empty};

const LOG: &str = "operator_core::handling";
const TRACE: &str = "operator_core::trace";

static IS_TRACING: AtomicBool = AtomicBool::new(false);

pub(crate) fn object_span(kind: &KindRef, key: &Key) -> Span {
    tracing::error_span!(target: LOG, parent: None, "handling", kind = kind.name(), object = %key)
}

/// It repeats the object and has no parent, so that a JSON line has all three fields in one place.
pub(crate) fn handler_span(kind: &KindRef, key: &Key, handler: &str) -> Span {
    let kind = kind.name();
    tracing::error_span!(target: LOG, parent: None, "handling", kind, object = %key, handler)
}

/// Whether any reconcile has been traced. `span_enabled!` would make a layer with its own filter miss the next event.
pub(crate) fn is_tracing() -> bool {
    IS_TRACING.load(Ordering::Relaxed)
}

/// The root of a trace. Enter it inside the [`object_span`].
pub(crate) fn reconcile_span(kind: &KindRef, key: &Key, reason: &str) -> Span {
    let kind = kind.name();
    let span = tracing::debug_span!(
        target: TRACE, parent: None, "reconcile", otel.name = format!("reconcile {kind}"), kind, object = %key, reason,
    );
    if !span.is_disabled() {
        IS_TRACING.store(true, Ordering::Relaxed);
    }
    span
}

/// A [`handler_span`] for one attempt, which is also part of the current trace.
pub(crate) fn attempt_span(kind: &KindRef, key: &Key, handler: &str) -> Span {
    let root = is_tracing().then(Span::current);
    let root = root.filter(|span| span.metadata().is_some_and(|metadata| metadata.target() == TRACE));
    let (kind, name) = (kind.name(), root.as_ref().map(|_| handler));
    tracing::error_span!(
        target: LOG, parent: root.and_then(|root| root.id()), "handling", kind, object = %key, handler,
        otel.name = name, cause = Empty, outcome = Empty, otel.status_code = Empty,
    )
}

#[cfg(feature = "cli")]
pub(crate) fn is_in_trace(metadata: &tracing::Metadata<'_>) -> bool {
    metadata.target() == TRACE
}

/// Whether the span is only there for the lines of the log.
#[cfg(feature = "cli")]
pub(crate) fn is_log_context(metadata: &tracing::Metadata<'_>) -> bool {
    metadata.target() == LOG && metadata.fields().field("otel.name").is_none()
}
