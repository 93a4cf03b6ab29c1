//! Questions about a returned type, and the compile errors for the wrong answers.

use crate::{error::Result, handler::object::Calling};
use std::marker::PhantomData;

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
