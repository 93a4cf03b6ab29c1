//! Paths into an object, and conditions on their values.

use crate::{
    config::handler::{Wanted, Watched},
    error::Error,
    object::{
        digest::to_value,
        json,
        kind::{Kind, downcast},
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use std::{
    any::{Any, TypeId},
    marker::PhantomData,
    sync::Arc,
};

/// The place of a `T` in a `K`, for update and field triggers.
#[must_use]
pub struct Path<K, T> {
    pub(crate) watched: Watched,
    pub(crate) problems: Vec<String>,
    types: PhantomData<fn(&K) -> T>,
}

impl<K: Kind, T: Serialize + 'static> Path<K, T> {
    /// The place that `read` finds. `text` is the key of its baseline in the stored state, so keep it as it is. It must
    /// start with the object's own field, as `spec.size` does.
    pub fn new(text: &str, read: fn(&K) -> Option<&T>) -> Self {
        Self::reading(text, Some(TypeId::of::<T>()), move |object| Ok(read(object).map(to_value).transpose()?))
    }

    fn reading(
        text: &str,
        value_type: Option<TypeId>,
        read: impl Fn(&K) -> Result<Option<Value>, Error> + Send + Sync + 'static,
    ) -> Self {
        let read = Arc::new(move |object: &dyn Any| read(downcast(object)?));
        let problems = Vec::from_iter(text.is_empty().then(|| "a path cannot be empty".to_owned()));
        Self {
            watched: Watched { path: text.to_owned(), read: Some(read), value_type, from: None, to: None },
            problems,
            types: PhantomData,
        }
    }

    /// Runs the handler only for a change from such a value.
    pub fn from(mut self, old: Is<T>) -> Self {
        self.watched.from = self.accept(old);
        self
    }

    /// Runs the handler only for a change to such a value.
    pub fn to(mut self, new: Is<T>) -> Self {
        self.watched.to = self.accept(new);
        self
    }

    fn accept(&mut self, condition: Is<T>) -> Option<Wanted> {
        condition.0.inspect_err(|problem| self.problems.push(problem.clone())).ok()
    }
}

impl<K: Kind + Serialize> Path<K, Value> {
    /// A path by its JSON names, like `spec.size` or `metadata.labels["app"]`. It is meant for `DynamicObject`.
    pub fn named(text: &str) -> Self {
        let keys = json::parse_path(text);
        let problem = keys
            .is_none()
            .then(|| format!("{text:?} is not a path; write it like spec.size or metadata.labels[\"app\"]"));
        let keys = keys.unwrap_or_default();
        let mut path = Self::reading(text, None, move |object| Ok(json::get(&to_value(object)?, &keys).cloned()));
        path.problems.extend(problem);
        path
    }
}

/// A condition for [`Path::from`] or [`Path::to`].
#[must_use]
pub struct Is<T>(Result<Wanted, String>, PhantomData<fn(T)>);

impl<T: 'static> Is<T> {
    /// There is no value.
    pub fn absent() -> Self {
        Self(Ok(Wanted::Absent), PhantomData)
    }

    /// There is any value.
    pub fn present() -> Self {
        Self(Ok(Wanted::Present), PhantomData)
    }

    /// The value is this one.
    pub fn equal(value: T) -> Self
    where
        T: Serialize,
    {
        Self(
            to_value(&value).map(Wanted::Equal).map_err(|error| format!("`from` or `to` is no JSON value: {error}")),
            PhantomData,
        )
    }

    /// There is a value, and it passes `test`.
    pub fn passing(test: fn(&T) -> bool) -> Self
    where
        T: DeserializeOwned,
    {
        // An old value of an earlier type passes, like one that was not kept.
        Self(
            Ok(Wanted::Passes(Arc::new(move |value| Ok(T::deserialize(value).map_or(true, |value| test(&value)))))),
            PhantomData,
        )
    }
}
