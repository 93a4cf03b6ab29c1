//! The steps of a run. The document is copied and written for each of them, so both have to be cheap.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};
use std::sync::Arc;

/// In the order of their ids.
#[derive(Clone, Debug)]
pub(crate) struct Steps<S>(Arc<Vec<Arc<Entry<S>>>>);

#[derive(Debug)]
struct Entry<S> {
    id: String,
    step: S,
    text: Box<RawValue>,
}

impl<S> Default for Steps<S> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<S: Serialize> Steps<S> {
    fn position(&self, id: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|entry| entry.id.as_str().cmp(id))
    }

    pub(crate) fn get(&self, id: &str) -> Option<&S> {
        self.position(id).ok().map(|at| &self.0[at].step)
    }

    pub(crate) fn insert(&mut self, id: String, step: S) {
        let (position, entries) = (self.position(&id), Arc::make_mut(&mut self.0));
        let entry = Arc::new(Entry { text: to_raw_value(&step).expect("a step has only string keys"), id, step });
        match position {
            Ok(at) => entries[at] = entry,
            Err(at) => entries.insert(at, entry),
        }
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&str, &S) -> bool) {
        Arc::make_mut(&mut self.0).retain(|entry| keep(&entry.id, &entry.step));
    }

    pub(crate) fn clear(&mut self) {
        *self = Self::default();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &S)> {
        self.0.iter().map(|entry| (&*entry.id, &entry.step))
    }

    /// The bytes that they take in the document, but for escapes in their ids.
    pub(crate) fn size(&self) -> usize {
        self.0.iter().map(|entry| entry.id.len() + entry.text.get().len() + r#""":,"#.len()).sum()
    }
}

impl<S: Serialize + PartialEq> PartialEq for Steps<S> {
    fn eq(&self, other: &Self) -> bool {
        self.0.len() == other.0.len() && (Arc::ptr_eq(&self.0, &other.0) || self.iter().eq(other.iter()))
    }
}

impl<S: Serialize> FromIterator<(String, S)> for Steps<S> {
    fn from_iter<I: IntoIterator<Item = (String, S)>>(entries: I) -> Self {
        let mut steps = Self::default();
        entries.into_iter().for_each(|(id, step)| steps.insert(id, step));
        steps
    }
}

impl<S> Serialize for Steps<S> {
    fn serialize<W: Serializer>(&self, serializer: W) -> Result<W::Ok, W::Error> {
        serializer.collect_map(self.0.iter().map(|entry| (&entry.id, &entry.text)))
    }
}

impl<'de, S: Serialize + Deserialize<'de>> Deserialize<'de> for Steps<S> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        std::collections::BTreeMap::deserialize(deserializer).map(Self::from_iter)
    }
}
