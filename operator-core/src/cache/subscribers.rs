//! Who wants to hear of which change in a store.

use crate::object::{
    bookkeeping::differ_for_readers,
    cached::{Key, Object},
};
use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::Waker,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Topic {
    All,
    Namespace(String),
    Object(Key),
    /// The object with this UID, wherever it is.
    Uid(Arc<str>),
    /// The children with this parent label.
    Parent(String),
    /// A key of an index.
    Hashed(u64),
    /// One of the store's watches has begun to work.
    Usable,
}

/// One change: an object's UID with its new version, or with none when it went.
pub(crate) type ChangeId = (Arc<str>, Option<u64>);

/// Collects the changes that concern one handler of one object.
pub(crate) struct PendingChanges {
    /// Subscribers are woken in this order, so that a simulated history can be replayed.
    serial: u64,
    ids: Mutex<HashSet<ChangeId>>,
    waker: Waker,
}

impl PendingChanges {
    pub(crate) fn new(waker: Waker) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self { serial: NEXT.fetch_add(1, Ordering::Relaxed), ids: Mutex::default(), waker })
    }

    pub(crate) fn raise(&self, change: &ChangeId) {
        // Own writes are forgotten as they return, so this many marks cannot all be the handler's own.
        const ENOUGH: usize = 1024;
        let mut ids = self.ids.lock();
        if ids.len() < ENOUGH {
            ids.insert(change.clone());
        }
        drop(ids);
        self.waker.wake_by_ref();
    }

    /// Takes back a change that the handler made itself.
    pub(crate) fn forget(&self, change: &ChangeId) {
        self.ids.lock().remove(change);
    }

    pub(crate) fn clear(&self) {
        *self.ids.lock() = HashSet::new();
    }

    pub(crate) fn is_raised(&self) -> bool {
        !self.ids.lock().is_empty()
    }
}

#[derive(Default)]
pub(crate) struct Subscribers(HashMap<Topic, BTreeMap<u64, Arc<PendingChanges>>>);

impl Subscribers {
    /// Returns whether the subscription is new.
    pub(crate) fn add(&mut self, topic: Topic, changes: &Arc<PendingChanges>) -> bool {
        self.0.entry(topic).or_default().insert(changes.serial, changes.clone()).is_none()
    }

    pub(crate) fn remove(&mut self, topic: &Topic, changes: &Arc<PendingChanges>) {
        if let Some(readers) = self.0.get_mut(topic) {
            readers.remove(&changes.serial);
            if readers.is_empty() {
                self.0.remove(topic);
            }
        }
    }

    pub(crate) fn raise(&self, topics: impl Iterator<Item = Topic>, change: &ChangeId) {
        topics
            .filter_map(|topic| self.0.get(&topic))
            .flat_map(BTreeMap::values)
            .for_each(|changes| changes.raise(change));
    }

    pub(crate) fn notify(&self, old: Option<&Object>, new: Option<&Object>) {
        let Some(object) = new.or(old).filter(|_| !self.0.is_empty()) else { return };
        let parents =
            [old, new].into_iter().filter_map(|object| Some(Topic::Parent(object?.parent.as_deref()?.into())));
        let namespace = object.key.namespace().map(|namespace| Topic::Namespace(namespace.into()));
        let itself = [Topic::Object(object.key.clone()), Topic::Uid(object.uid.clone())];
        let topics = [Topic::All].into_iter().chain(itself).chain(namespace).chain(parents);
        let readers: Vec<_> = topics.filter_map(|topic| self.0.get(&topic)).flat_map(BTreeMap::values).collect();
        if readers.is_empty() {
            return;
        }
        // Failing handlers that read each other's objects would otherwise wake each other without end.
        if let Some((Ok(old), Ok(new))) = old.zip(new).map(|(old, new)| (old.value(), new.value()))
            && !differ_for_readers(&old, &new)
        {
            return;
        }
        let change = (object.uid.clone(), new.map(|new| new.version));
        readers.into_iter().for_each(|changes| changes.raise(&change));
    }
}
