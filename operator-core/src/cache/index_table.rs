//! The map behind an index: values by key, each remembered with the object that it came from.

use super::subscribers::{Subscribers, Topic};
use crate::object::cached::{Key, Object};
use parking_lot::Mutex;
use std::{
    borrow::Borrow,
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, Hash, RandomState},
    sync::Arc,
};

pub(crate) struct Table<K, V> {
    rows: Mutex<Rows<K, V>>,
    hasher: RandomState,
    pub(crate) subscribers: Arc<Mutex<Subscribers>>,
}

struct Rows<K, V> {
    by_key: HashMap<K, BTreeMap<Key, Vec<V>>>,
    by_object: HashMap<Key, Vec<K>>,
}

impl<K: Clone + Eq + Hash, V: Clone + PartialEq> Table<K, V> {
    pub(crate) fn new() -> Self {
        let rows = Mutex::new(Rows { by_key: HashMap::new(), by_object: HashMap::new() });
        Self { rows, hasher: RandomState::new(), subscribers: Arc::default() }
    }

    pub(crate) fn topic(&self, key: &(impl Hash + ?Sized)) -> Topic {
        Topic::Hashed(self.hasher.hash_one(key))
    }

    /// In the order of the objects' namespaces and names.
    pub(crate) fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Vec<V>
    where
        K: Borrow<Q>,
    {
        self.rows.lock().by_key.get(key).into_iter().flat_map(BTreeMap::values).flatten().cloned().collect()
    }

    pub(crate) fn keys(&self) -> Vec<K> {
        self.rows.lock().by_key.keys().cloned().collect()
    }

    /// Replaces all that `object` contributes, and wakes the readers of the keys that this changes.
    pub(crate) fn put(&self, object: &Object, version: Option<u64>, entries: Vec<(K, V)>) {
        let mut new: HashMap<K, Vec<V>> = HashMap::new();
        for (key, value) in entries {
            new.entry(key).or_default().push(value);
        }
        let mut changed = Vec::new();
        let mut rows = self.rows.lock();
        for key in rows.by_object.remove(&object.key).into_iter().flatten().filter(|key| !new.contains_key(key)) {
            if rows.by_key.get_mut(&key).is_some_and(|row| row.remove(&object.key).is_some() && row.is_empty()) {
                rows.by_key.remove(&key);
            }
            changed.push(self.topic(&key));
        }
        if !new.is_empty() {
            rows.by_object.insert(object.key.clone(), new.keys().cloned().collect());
        }
        for (key, values) in new {
            let (topic, row) = (self.topic(&key), rows.by_key.entry(key).or_default());
            changed.extend((row.get(&object.key) != Some(&values)).then_some(topic));
            row.insert(object.key.clone(), values);
        }
        drop(rows);
        if !changed.is_empty() {
            self.subscribers.lock().raise(changed.into_iter().chain([Topic::All]), &(object.uid.clone(), version));
        }
    }
}
