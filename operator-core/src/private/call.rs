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
    needs.has_extractors = true;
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

/// Has the error for a parameter that does not fit point at it. The builder's own bound sees only the tuple of all.
pub trait GlobalParameter {
    type Checked;
}

#[diagnostic::do_not_recommend]
impl<T: ExtractGlobal> GlobalParameter for T {
    type Checked = T;
}
