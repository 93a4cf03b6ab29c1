//! Following a path through `Option`s and maps, and checking the type at its end.

use crate::{extract::change::Change, handler::path::Path};
use std::{
    collections::{BTreeMap, HashMap},
    hash::BuildHasher,
};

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

/// With a method, the path's type is settled before the `Change` is held against it, so the error is at the `Change`.
pub struct Typed<K, T>(pub Path<K, T>);

impl<K, T> Typed<K, T> {
    pub fn fits<C: ChangeOf<T>>(self) -> Path<K, T> {
        self.0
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
