//! What the macros' expansions call. None of it is for users, and any of it may change.

#[cfg(feature = "testing")]
pub use crate::model::clock::set_clock;
#[cfg(feature = "webhooks")]
pub use crate::webhook::expansion::verdict;
pub use crate::{
    crd::{Crd, OPERATOR_CORE_CRDS, RegisteredCrd},
    handler::{
        calling::{Calling, on_blocking_pool},
        index::Entries,
        registry::{Declared, OPERATOR_CORE_HANDLERS, Registered},
    },
    model::selector::selector_problem,
};
pub use kube;
pub use linkme;
pub use operator_macros::__handler;

use crate::{Change, Error, Extract, Invocation, Needs, Path, Result, model::clock};
use futures::future::BoxFuture;
use std::{
    collections::{BTreeMap, HashMap},
    hash::BuildHasher,
    marker::PhantomData,
    time::Duration,
};

// Several types here have an inherent method for a special case and a trait method of the same name for all others.
// Inherent methods win, which is how stable Rust tells an `Option` or a `Result` from any other type.

/// The only mention of a parameter's type, so that a wrong one gives one error.
pub fn parameter<K, T: Extract<K>>(needs: &mut Needs) -> fn(&Invocation<K>) -> Result<T> {
    T::declare(needs);
    T::extract
}

#[track_caller]
pub fn located<K>(mut handler: crate::Handler<K>) -> crate::Handler<K> {
    handler.erased.spec.location = std::panic::Location::caller();
    handler
}

/// Runs a plain function that has no object.
pub async fn unblock<V: Send + 'static>(work: impl FnOnce() -> Result<V> + Send + 'static) -> Result<V> {
    let span = tracing::Span::current();
    tokio::task::spawn_blocking(move || span.in_scope(|| crate::model::error::guarded(work))).await?
}

pub fn sendable<'a, W: Future + Send + 'a>(work: W) -> BoxFuture<'a, W::Output> {
    Box::pin(work)
}

/// One field of a path that is read.
pub struct Hop<'a, T>(pub Option<&'a T>);

impl<'a, T> Hop<'a, T> {
    pub fn field<U>(self, field: impl FnOnce(&'a T) -> &'a U) -> Hop<'a, U> {
        Hop(self.0.map(field))
    }

    pub fn key(self, key: &str) -> Hop<'a, T::Value>
    where
        T: Keyed,
    {
        Hop(self.0.and_then(|map| map.at(key)))
    }
}

impl<'a, T> Hop<'a, Option<T>> {
    pub fn open(self) -> Hop<'a, T> {
        Hop(self.0.and_then(Option::as_ref))
    }
}

/// One field of a path that is written.
pub struct HopMut<'a, T>(pub &'a mut T);

impl<'a, T> HopMut<'a, Option<T>> {
    pub fn open(self) -> HopMut<'a, T>
    where
        T: Default,
    {
        HopMut(self.0.get_or_insert_default())
    }
}

pub trait Open: Sized {
    fn open(self) -> Self {
        self
    }
}

impl<T> Open for Hop<'_, T> {}
impl<T> Open for HopMut<'_, T> {}

#[diagnostic::on_unimplemented(message = "`{Self}` is not a map with text keys")]
pub trait Keyed {
    type Value;

    fn at(&self, key: &str) -> Option<&Self::Value>;
}

impl<V> Keyed for BTreeMap<String, V> {
    type Value = V;

    fn at(&self, key: &str) -> Option<&V> {
        self.get(key)
    }
}

impl<V, S: BuildHasher> Keyed for HashMap<String, V, S> {
    type Value = V;

    fn at(&self, key: &str) -> Option<&V> {
        self.get(key)
    }
}

impl Keyed for serde_json::Value {
    type Value = Self;

    fn at(&self, key: &str) -> Option<&Self> {
        self.get(key)
    }
}

#[diagnostic::on_unimplemented(message = "the path holds `{T}`", label = "expected `Change<{T}>`")]
pub trait ChangeOf<T> {}

#[diagnostic::do_not_recommend]
impl<T> ChangeOf<T> for Change<T> {}

impl<K, T> Path<K, T> {
    #[doc(hidden)]
    pub fn __fits<C: ChangeOf<T>>(self) -> Self {
        self
    }
}

#[diagnostic::on_unimplemented(message = "the result `{Self}` does not fit a field of type `{Field}`")]
pub trait Fills<Field, M> {
    fn fill(self, field: &mut Field);
}

#[diagnostic::do_not_recommend]
impl<V> Fills<V, [(); 0]> for V {
    fn fill(self, field: &mut V) {
        *field = self;
    }
}

#[diagnostic::do_not_recommend]
impl<V> Fills<Option<V>, [(); 1]> for V {
    fn fill(self, field: &mut Option<V>) {
        *field = Some(self);
    }
}

#[diagnostic::do_not_recommend]
impl<V> Fills<V, [(); 2]> for Option<V> {
    fn fill(self, field: &mut V) {
        if let Some(value) = self {
            *field = value;
        }
    }
}

/// What a function returned.
pub struct Returned<T>(pub T);

// The bound is on the method, so that an unfit error type is a compile error and never passes for a value.
impl<V, E> Returned<Result<V, E>> {
    pub fn into_result<M>(self) -> Result<V>
    where
        E: IntoError<M>,
    {
        self.0.map_err(IntoError::into_error)
    }
}

pub trait Infallible<V> {
    fn into_result(self) -> Result<V>;
}

impl<V> Infallible<V> for Returned<V> {
    fn into_result(self) -> Result<V> {
        Ok(self.0)
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an error type",
    label = "implement `std::error::Error` for it"
)]
pub trait IntoError<M> {
    fn into_error(self) -> Error;
}

#[diagnostic::do_not_recommend]
impl<E: Into<Error>> IntoError<[(); 0]> for E {
    fn into_error(self) -> Error {
        self.into()
    }
}

#[diagnostic::do_not_recommend]
impl IntoError<[(); 1]> for Box<dyn std::error::Error> {
    fn into_error(self) -> Error {
        Error::retry(crate::model::error::describe(&*self))
    }
}

/// Asks questions about a type.
pub struct Probe<V>(PhantomData<fn() -> V>);

impl<V> Default for Probe<V> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<K, V> Calling<K, V> {
    pub fn probe(&self) -> Probe<V> {
        Probe::default()
    }
}

impl<V: schemars::JsonSchema> Probe<V> {
    pub fn schema(self) -> fn() -> schemars::Schema {
        || schemars::schema_for!(V)
    }
}

pub struct Fine;
pub struct InnerResult;
pub struct KubeResource;

macro_rules! special_cases {
    ($method:ident -> $answer:ident: $([$($generics:tt)*] $case:ty),*) => {$(
        impl<$($generics)*> Probe<$case> {
            pub fn $method(self) -> $answer {
                $answer
            }
        }
    )*};
}

special_cases!(nesting -> InnerResult: [V, E] Result<V, E>, [V, E] Option<Result<V, E>>, [V, E] Vec<Result<V, E>>);
special_cases!(bare -> KubeResource: [V: kube::Resource] V);
special_cases!(wrapped -> KubeResource: [V: kube::Resource] Option<V>, [V: kube::Resource] Vec<V>, [V: kube::Resource] Box<V>);

pub trait Ordinary: Sized {
    fn schema(self) -> fn() -> schemars::Schema {
        || true.into()
    }
    fn nesting(self) -> Fine {
        Fine
    }
    fn bare(self) -> Fine {
        Fine
    }
    fn wrapped(self) -> Fine {
        Fine
    }
}

impl<V> Ordinary for Probe<V> {}

#[diagnostic::on_unimplemented(
    message = "a `Result` inside the returned value would be stored as a success",
    label = "return a `Result` on the outside only"
)]
pub trait NoInnerResult {}

#[diagnostic::do_not_recommend]
impl NoInnerResult for Fine {}

pub fn no_inner_result(_: impl NoInnerResult) {}

#[diagnostic::on_unimplemented(
    message = "a step cannot return a Kubernetes object, which would be stale when it is replayed",
    label = "return its name instead"
)]
pub trait NoResource {}

#[diagnostic::do_not_recommend]
impl NoResource for (Fine, Fine) {}

pub fn no_resource(_: impl NoResource) {}

#[diagnostic::on_unimplemented(
    message = "a step cannot return `{Self}`",
    label = "expected `operator_core::Result<T>`"
)]
pub trait StepResult {
    type Value;
}

#[diagnostic::do_not_recommend]
impl<V> StepResult for Result<V> {
    type Value = V;
}

pub fn step_value<R: StepResult>() -> Probe<R::Value> {
    Probe::default()
}

/// Gives a closure over the object its parameter's type, and lets it return a borrow.
pub fn over<'a, K, R>(object: &'a K, closure: impl FnOnce(&'a K) -> R) -> R {
    closure(object)
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a duration",
    label = "expected a `Duration`, or text like \"30s\""
)]
pub trait AsDuration {
    fn as_duration(&self) -> Result<Duration>;
}

impl AsDuration for Duration {
    fn as_duration(&self) -> Result<Duration> {
        Ok(*self)
    }
}

impl AsDuration for str {
    fn as_duration(&self) -> Result<Duration> {
        clock::parse_duration(self).map_err(Error::permanent)
    }
}

impl AsDuration for String {
    fn as_duration(&self) -> Result<Duration> {
        self.as_str().as_duration()
    }
}

impl AsDuration for kube::core::Duration {
    fn as_duration(&self) -> Result<Duration> {
        if self.is_negative() { Err(Error::permanent(format_args!("{self} is negative"))) } else { Ok((*self).into()) }
    }
}

impl<T: AsDuration + ?Sized> AsDuration for &T {
    fn as_duration(&self) -> Result<Duration> {
        T::as_duration(self)
    }
}
