//! Options that are fixed, or read from each object.

use crate::{config::policy, error::Result, object::kind::downcast};
use std::{marker::PhantomData, sync::Arc, time::Duration};

/// The value of an option that may differ between objects of kind `K`.
///
/// A `Duration` or a text converts into one that is the same for all.
pub struct PerObject<K, T>(policy::PerObject<T>, PhantomData<fn(&K)>);

impl<K: 'static, T> PerObject<K, T> {
    /// Reads the value from the object. An error, or a value that cannot be used, is that object's failure alone.
    pub fn new(read: impl Fn(&K) -> Result<T> + Send + Sync + 'static) -> Self {
        Self(policy::PerObject::Computed(Arc::new(move |object| read(downcast(object)?))), PhantomData)
    }

    pub(super) fn erase(value: impl Into<Self>) -> policy::PerObject<T> {
        value.into().0
    }
}

impl<K> From<Duration> for PerObject<K, Duration> {
    fn from(duration: Duration) -> Self {
        Self(policy::PerObject::Fixed(duration), PhantomData)
    }
}

impl<K> From<String> for PerObject<K, String> {
    fn from(text: String) -> Self {
        Self(policy::PerObject::Fixed(text), PhantomData)
    }
}

impl<K> From<&str> for PerObject<K, String> {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}
