//! The functions that a unit test can call, told apart by their signatures.

use crate::{
    error::{Error, Result, describe},
    extract::for_each_tuple,
};
use serde::Serialize;

/// A function that takes `&K` and the extractors `A`. `M` only keeps the implementations apart.
#[diagnostic::on_unimplemented(
    message = "this cannot be called as a handler of `{K}`",
    label = "expected a function that takes `&{K}` and then extractors",
    note = "it returns `()`, a value that is `Serialize`, or a `Result`; a closure must name its parameters' types"
)]
pub trait Callable<K, A, M> {
    /// What it returns when it succeeds.
    type Value;

    fn call(self, object: &K, extractors: A) -> impl Future<Output = Result<Self::Value>>;
}

/// What a handler returns. A `Result` that would fit both is a compile error, and never taken for a value.
pub trait Returned<M> {
    type Value;

    fn into_result(self) -> Result<Self::Value>;
}

pub struct Plain;
pub struct Fallible;
pub struct Boxed;
pub struct Async;

impl<V: Serialize> Returned<Plain> for V {
    type Value = V;

    fn into_result(self) -> Result<V> {
        Ok(self)
    }
}

impl<V, E: Into<Error>> Returned<Fallible> for Result<V, E> {
    type Value = V;

    fn into_result(self) -> Result<V> {
        self.map_err(Into::into)
    }
}

/// It is not `Send`, so `?` does not take it.
impl<V> Returned<Boxed> for Result<V, Box<dyn std::error::Error>> {
    type Value = V;

    fn into_result(self) -> Result<V> {
        self.map_err(|error| Error::retry(describe(&*error)))
    }
}

macro_rules! callable {
    ($($part:ident $value:ident),*) => {
        impl<K, M, Function, R: Returned<M>, $($part),*> Callable<K, ($($part,)*), (Async, M)> for Function
        where
            Function: AsyncFnOnce(&K, $($part),*) -> R,
        {
            type Value = R::Value;

            async fn call(self, object: &K, ($($value,)*): ($($part,)*)) -> Result<R::Value> {
                self(object, $($value),*).await.into_result()
            }
        }

        impl<K, M, Function, R: Returned<M>, $($part),*> Callable<K, ($($part,)*), (Plain, M)> for Function
        where
            Function: FnOnce(&K, $($part),*) -> R,
        {
            type Value = R::Value;

            async fn call(self, object: &K, ($($value,)*): ($($part,)*)) -> Result<R::Value> {
                self(object, $($value),*).into_result()
            }
        }
    };
}

for_each_tuple!(callable);
