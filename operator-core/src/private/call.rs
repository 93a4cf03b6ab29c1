//! The call of an annotated function.

use crate::{
    config::{needs::Needs, source::Source},
    error::{Result, catch_panic},
    extract::{Extract, Invocation, global::ExtractGlobal},
    handler::object::Handler,
};
use futures::future::BoxFuture;

/// The only mention of a parameter's type, so that a wrong one gives one error.
pub fn parameter<K, T: Extract<K>>(needs: &mut Needs) -> fn(&Invocation<K>) -> Result<T> {
    T::declare(needs);
    T::extract
}

#[track_caller]
pub fn located<K>(mut handler: Handler<K>) -> Handler<K> {
    handler.erased.config.source = Source::caller();
    handler
}

/// Runs a plain function that has no object.
pub async fn unblock<V: Send + 'static>(work: impl FnOnce() -> Result<V> + Send + 'static) -> Result<V> {
    let span = tracing::Span::current();
    tokio::task::spawn_blocking(move || span.in_scope(|| catch_panic(work))).await?
}

pub fn sendable<'a, W: Future + Send + 'a>(work: W) -> BoxFuture<'a, W::Output> {
    Box::pin(work)
}

/// Names a parameter that does not fit, where the builder's own bound could name only the tuple of all.
#[diagnostic::on_unimplemented(
    message = "a webhook cannot take `{Self}`",
    label = "expected `Admission`, `State`, `Index`, `Wake`, `Client`, `Api`, `Cache` or `Lookup`",
    note = "a webhook runs before its object is stored. Change the object through the `&mut` of a #[mutate], and warn \
            with `Admission::warn`"
)]
pub trait WebhookParameter {
    type Checked;
}

#[diagnostic::do_not_recommend]
impl<T: ExtractGlobal> WebhookParameter for T {
    type Checked = T;
}

/// The same for an index, and for a function without an object.
#[diagnostic::on_unimplemented(
    message = "an index or a function without an object cannot take `{Self}`",
    label = "expected `State`, `Index`, `Wake`, `Client` or `Api`"
)]
pub trait GlobalParameter {
    type Checked;
}

#[diagnostic::do_not_recommend]
impl<T: ExtractGlobal> GlobalParameter for T {
    type Checked = T;
}
