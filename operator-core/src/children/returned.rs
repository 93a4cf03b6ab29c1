//! An object that a `#[child]` has returned, and the hash by which an unchanged one is known in the next run.

use super::ownership::Parent;
use crate::{
    error::Result,
    object::{bookkeeping::is_tracking_key, digest::to_value, json, kind::Kind},
};
use serde::Serialize;
use serde_json::Value;
use std::{
    hash::{BuildHasher, RandomState},
    num::NonZeroU64,
    sync::LazyLock,
};

/// Hides the type, so that the code which applies it is compiled once.
pub(crate) trait Returned: Send + Sync {
    fn value(&self) -> Result<Value>;

    fn write_json(&self, text: &mut Vec<u8>) -> serde_json::Result<()>;

    /// Its namespace and name, as far as it has them. `None` if the server is to make up a name.
    fn place(&self) -> Option<(Option<&str>, Option<&str>)>;
}

impl<T: Kind + Serialize> Returned for T {
    fn value(&self) -> Result<Value> {
        Ok(to_value(self)?)
    }

    fn write_json(&self, text: &mut Vec<u8>) -> serde_json::Result<()> {
        serde_json::to_writer(text, self)
    }

    fn place(&self) -> Option<(Option<&str>, Option<&str>)> {
        let metadata = self.meta();
        let is_generated = metadata.name.is_none() && metadata.generate_name.is_some();
        (!is_generated).then_some((metadata.namespace.as_deref(), metadata.name.as_deref()))
    }
}

/// Hashes all that decides whether a child needs a write, apart from the child's own version.
pub(super) struct WantedHasher {
    /// The handler, and what a child's body and verdict take from the parent.
    terms: u64,
    text: Vec<u8>,
}

/// Random, so that nobody can choose two bodies with one hash.
static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);

impl WantedHasher {
    pub(super) fn new(parent: &Parent<'_>, handler: &str, trigger: usize) -> Self {
        let metadata = &parent.object["metadata"];
        let whole = ["uid", "deletionTimestamp", "ownerReferences", "finalizers"].map(|field| &metadata[field]);
        let entries = ["labels", "annotations"]
            .map(|field| json::members(&metadata[field]).filter(|(key, _)| is_tracking_key(key)).collect::<Vec<_>>());
        Self { terms: KEYS.hash_one((handler, trigger, whole, entries)), text: Vec::new() }
    }

    /// `None` if it cannot be serialised.
    pub(super) fn hash(&mut self, child: &dyn Returned) -> Option<NonZeroU64> {
        self.text.clear();
        child.write_json(&mut self.text).ok()?;
        NonZeroU64::new(KEYS.hash_one((self.terms, &self.text)))
    }
}
