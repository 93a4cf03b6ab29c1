//! The options of a `#[child]` that are about the returned kind, which only the compiler can name.

use crate::{
    handler::{calling::ReturnedChildren, object::Calling, path::Path},
    object::kind::Kind,
};
use kube::core::DynamicObject;
use serde::Serialize;
use std::marker::PhantomData;

/// Stands for the kind that a `#[child]` returns.
pub struct ChildKind<T>(PhantomData<fn() -> T>);

impl<K, V> Calling<K, V> {
    pub fn child_kind<M>(&self) -> ChildKind<V::Child>
    where
        V: ReturnedChildren<M>,
    {
        ChildKind(PhantomData)
    }
}

impl<T: Kind + Serialize> ChildKind<T> {
    /// Gives a closure its parameter's type.
    pub fn test<F: Fn(&T) -> bool>(&self, test: F) -> F {
        test
    }

    pub fn path<V: Serialize + 'static>(&self, text: &str, read: fn(&T) -> Option<&V>) -> Path<T, V> {
        Path::new(text, read)
    }

    pub fn named(&self, text: &str) -> Path<T, serde_json::Value> {
        Path::named(text)
    }

    pub fn returns<'a>(&self, kind: &'a str) -> &'a str
    where
        T: Untyped,
    {
        kind
    }
}

#[diagnostic::on_unimplemented(
    message = "`returns` is only for a #[child] that returns `DynamicObject`s",
    label = "`{Self}` names its kind itself"
)]
pub trait Untyped {}

#[diagnostic::do_not_recommend]
impl Untyped for DynamicObject {}
