//! The objects of one kind that handlers have read by name. Each is kept while a subscription holds it.
//!
//! A watch of the kind's metadata says when one has changed, and then it is fetched again.

use super::{
    store::Store,
    subscribers::{Subscribers, Topic},
};
use crate::{
    client::{connection::Connection, error::ApiError, objects::Objects},
    object::{
        cached::{Key, Object},
        kind::KindRef,
    },
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
};
use tokio::sync::Notify;

const PARALLEL_FETCHES: usize = 8;

pub(crate) struct NamedObjects {
    pub(crate) kind: KindRef,
    /// It stays empty, and has the health of the watches and the subscribers.
    pub(crate) store: Arc<Store>,
    entries: Mutex<BTreeMap<Key, Weak<NamedEntry>>>,
    outdated: Mutex<BTreeSet<Key>>,
    has_outdated: Notify,
}

pub(crate) struct NamedEntry {
    all: Arc<NamedObjects>,
    key: Key,
    /// Lets one request serve all who ask at once.
    fetching: tokio::sync::Mutex<()>,
    state: Mutex<EntryState>,
}

#[derive(Default)]
struct EntryState {
    object: Option<Arc<Object>>,
    /// How often the object may have changed, and that count as it was before the last fetch.
    changes: u64,
    fetched: Option<u64>,
}

impl NamedObjects {
    pub(crate) fn new(kind: KindRef, namespaces: &[String]) -> Arc<Self> {
        let store = Store::new(KindRef { metadata_only: true, ..kind.clone() }, Default::default(), namespaces);
        let (entries, outdated, has_outdated) = Default::default();
        Arc::new(Self { kind, store, entries, outdated, has_outdated })
    }

    pub(crate) fn entry(self: &Arc<Self>, key: &Key) -> Arc<NamedEntry> {
        let mut entries = self.entries.lock();
        entries.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (fetching, state) = Default::default();
            let entry = Arc::new(NamedEntry { all: self.clone(), key: key.clone(), fetching, state });
            entries.insert(key.clone(), Arc::downgrade(&entry));
            entry
        })
    }

    fn existing(&self, key: &Key) -> Option<Arc<NamedEntry>> {
        self.entries.lock().get(key)?.upgrade()
    }

    /// `version` is the one that the object has now, if that is known.
    pub(crate) fn note_change(&self, key: &Key, version: Option<u64>) {
        let Some(entry) = self.existing(key) else { return };
        let mut state = entry.state.lock();
        let is_known = state.object.as_ref().is_some_and(|known| known.version != 0 && Some(known.version) == version);
        if !is_known {
            state.changes += 1;
            self.outdated.lock().insert(key.clone());
            self.has_outdated.notify_one();
        }
    }

    /// After a gap in the watch with this index.
    pub(super) fn note_gap(&self, part: usize) {
        let keys: Vec<_> = self.entries.lock().keys().cloned().collect();
        keys.iter().filter(|key| self.store.part_of(key) == Some(part)).for_each(|key| self.note_change(key, None));
    }

    /// Each key, with the version that its readers know.
    pub(crate) fn versions(&self) -> Vec<(Key, Option<u64>)> {
        let entries: Vec<_> = self.entries.lock().values().cloned().collect();
        let version =
            |entry: Arc<NamedEntry>| (entry.key.clone(), entry.state.lock().object.as_ref().map(|known| known.version));
        entries.iter().filter_map(Weak::upgrade).map(version).collect()
    }

    /// Fetches what has changed, which wakes its readers.
    pub(crate) async fn keep_current(self: Arc<Self>, connection: Arc<Connection>) {
        loop {
            self.has_outdated.notified().await;
            let keys = std::mem::take(&mut *self.outdated.lock());
            let (all, connection) = (&self, &connection);
            let refresh = |key: Key| async move {
                let Some(entry) = all.existing(&key) else { return };
                if entry.get(connection, || {}).await.is_err() {
                    // They ask again themselves, and so report the error and retry.
                    all.subscribers().raise([Topic::Object(key)].into_iter(), &Default::default());
                }
            };
            stream::iter(keys).for_each_concurrent(PARALLEL_FETCHES, refresh).await;
        }
    }

    fn subscribers(&self) -> parking_lot::MutexGuard<'_, Subscribers> {
        self.store.subscribers.lock()
    }
}

impl NamedEntry {
    #[cfg(feature = "cli")]
    pub(super) fn known(&self) -> Option<Arc<Object>> {
        self.state.lock().object.clone()
    }

    /// The object, with a request only if it may have changed. `subscribe` is called where no change can slip by.
    pub(crate) async fn get(
        &self,
        connection: &Connection,
        subscribe: impl FnOnce(),
    ) -> Result<Option<Arc<Object>>, ApiError> {
        let _fetching = self.fetching.lock().await;
        let (mut object, changes, fetched) = {
            let state = self.state.lock();
            (state.object.clone(), state.changes, state.fetched)
        };
        if fetched != Some(changes) {
            let new = Objects { connection, kind: &self.all.kind }.get(&self.key).await?;
            self.all.subscribers().notify(object.as_deref(), new.as_deref());
            let mut state = self.state.lock();
            (state.object, state.fetched, object) = (new.clone(), Some(changes), new);
        }
        subscribe();
        Ok(object)
    }
}

impl Drop for NamedEntry {
    fn drop(&mut self) {
        let mut entries = self.all.entries.lock();
        // A new entry may have taken the name meanwhile.
        if entries.get(&self.key).is_some_and(|entry| entry.strong_count() == 0) {
            entries.remove(&self.key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use k8s_openapi::api::core::v1::Secret;

    #[test]
    fn only_what_is_held_is_kept_and_followed() {
        let named = NamedObjects::new(KindRef::of::<Secret>(), &[]);
        let [read, other] = ["read", "other"].map(|name| Key::new(Some("ns"), name));
        let (first, second) = (named.entry(&read), named.entry(&read));
        [&read, &other].into_iter().for_each(|key| named.note_change(key, Some(7)));
        assert_eq!(*named.outdated.lock(), [read.clone()].into());
        drop(first);
        assert_eq!(named.versions(), [(read, None)]);
        drop(second);
        assert!(named.entries.lock().is_empty());
    }
}
