//! What a handler's function may return, and the call of one that blocks.

use crate::{
    error::{Error, Result, catch_panic},
    extract::Invocation,
    object::{digest::to_value, kind::Kind},
};
use serde::Serialize;

#[doc(hidden)]
pub async fn on_blocking_pool<K: Kind, V: Send + 'static>(
    invocation: Invocation<K>,
    work: impl FnOnce(&Invocation<K>) -> Result<V> + Send + 'static,
) -> Result<V> {
    let (span, guard) = (tracing::Span::current(), invocation.attempt.context().shutdown.track());
    let call = move || {
        let _guard = guard;
        span.in_scope(|| catch_panic(|| work(&invocation)))
    };
    tokio::task::spawn_blocking(call).await?
}

#[diagnostic::on_unimplemented(
    message = "a handler cannot return `{Self}`",
    label = "expected `()`, a value that is `Serialize`, or a `Result` of either"
)]
pub trait Storable {
    fn encode(&self) -> Result<serde_json::Value>;
}

#[diagnostic::do_not_recommend]
impl<V: Serialize> Storable for V {
    fn encode(&self) -> Result<serde_json::Value> {
        to_value(self).map_err(|error| Error::permanent(format_args!("its result cannot be stored: {error}")))
    }
}

/// What a `#[child]` may return: `T`, `Option<T>` or `Vec<T>`. `M` only keeps the implementations apart.
#[diagnostic::on_unimplemented(
    message = "a #[child] cannot return `{Self}`",
    label = "expected a resource `T`, `Option<T>` or `Vec<T>`, or a `Result` of one"
)]
pub trait ReturnedChildren<M> {
    type Child: Kind + Serialize;

    fn children(self) -> Vec<Self::Child>;
}

macro_rules! returned_children {
    ($($marker:ident $returned:ty, $children:expr;)*) => {$(
        #[derive(Debug)]
        pub struct $marker;

        #[diagnostic::do_not_recommend]
        impl<T: Kind + Serialize> ReturnedChildren<$marker> for $returned {
            type Child = T;

            fn children(self) -> Vec<T> {
                $children(self)
            }
        }
    )*};
}

returned_children! {
    One T, |child| vec![child];
    Optional Option<T>, Vec::from_iter;
    Many Vec<T>, std::convert::identity;
}
