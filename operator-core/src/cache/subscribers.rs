//! Who wants to hear of which change in a store.

use crate::object::{
    bookkeeping::{Ignored, differences_for_readers},
    cached::{Key, Object, ParentId},
};
use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, btree_map::Entry},
    hash::{BuildHasher, RandomState},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    task::Waker,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Topic {
    All,
    Namespace(Box<str>),
    Object(Key),
    /// The object with this UID, wherever it is.
    Uid(Arc<str>),
    /// The children with this parent label.
    Parent(ParentId),
    /// A key of an index.
    Hashed(u64),
    /// One of the store's watches has begun to work.
    Usable,
}

impl Topic {
    pub(crate) fn children(parent_label: &str) -> Self {
        Self::Parent(ParentId::of(parent_label))
    }

    pub(super) fn id(&self) -> TopicId {
        // Random, so that nobody can choose two names with one hash.
        static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        TopicId(KEYS.hash_one(self))
    }
}

/// Stands for a topic in a subscription, of which each object has several.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TopicId(u64);

/// One change: an object's UID with its new version, or with none when it went.
pub(crate) type ChangeId = (Arc<str>, Option<u64>);

/// Collects the changes that concern one handler of one object.
pub(crate) struct PendingChanges {
    /// Subscribers are woken in this order, so that a simulated history can be replayed.
    serial: u64,
    ids: Mutex<Vec<ChangeId>>,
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
        if ids.len() < ENOUGH && !ids.contains(change) {
            ids.push(change.clone());
        }
        drop(ids);
        self.waker.wake_by_ref();
    }

    /// Takes back a change that the handler made itself.
    pub(crate) fn forget(&self, change: &ChangeId) {
        let mut ids = self.ids.lock();
        ids.retain(|id| id != change);
        if ids.is_empty() {
            ids.shrink_to_fit();
        }
    }

    pub(crate) fn clear(&self) {
        *self.ids.lock() = Vec::new();
    }

    pub(crate) fn is_raised(&self) -> bool {
        !self.ids.lock().is_empty()
    }
}

struct Subscriber {
    changes: Arc<PendingChanges>,
    ignored: Option<Arc<Ignored>>,
}

#[derive(Default)]
pub(crate) struct Subscribers(BTreeMap<(TopicId, u64), Subscriber>);

impl Subscribers {
    /// Returns whether the subscription is new. If it is not, and ignores something else, it now ignores nothing.
    pub(super) fn add(
        &mut self,
        topic: TopicId,
        changes: &Arc<PendingChanges>,
        ignored: Option<&Arc<Ignored>>,
    ) -> bool {
        match self.0.entry((topic, changes.serial)) {
            Entry::Vacant(entry) => {
                entry.insert(Subscriber { changes: changes.clone(), ignored: ignored.cloned() });
                true
            }
            Entry::Occupied(mut entry) => {
                entry.get_mut().ignored.take_if(|known| ignored.is_none_or(|ignored| !Arc::ptr_eq(known, ignored)));
                false
            }
        }
    }

    pub(super) fn remove(&mut self, topic: TopicId, changes: &Arc<PendingChanges>) {
        self.0.remove(&(topic, changes.serial));
    }

    fn of(&self, topic: Topic) -> impl Iterator<Item = &Subscriber> {
        let id = topic.id();
        self.0.range((id, 0)..=(id, u64::MAX)).map(|(_, subscriber)| subscriber)
    }

    pub(crate) fn raise(&self, topics: impl Iterator<Item = Topic>, change: &ChangeId) {
        topics.flat_map(|topic| self.of(topic)).for_each(|subscriber| subscriber.changes.raise(change));
    }

    pub(crate) fn notify(&self, old: Option<&Object>, new: Option<&Object>) {
        let Some(object) = new.or(old).filter(|_| !self.0.is_empty()) else { return };
        let parents = [old, new].into_iter().filter_map(|object| Some(Topic::Parent(object?.parent?)));
        let namespace = object.key.namespace().map(|namespace| Topic::Namespace(namespace.into()));
        let itself = [Topic::Object(object.key.clone()), Topic::Uid(object.uid.clone())];
        let topics = [Topic::All].into_iter().chain(itself).chain(namespace).chain(parents);
        let readers: Vec<_> = topics.flat_map(|topic| self.of(topic)).collect();
        if readers.is_empty() {
            return;
        }
        // Failing handlers that read each other's objects would otherwise wake each other without end.
        let differences =
            old.zip(new).and_then(|(old, new)| Some(differences_for_readers(&old.value().ok()?, &new.value().ok()?)));
        let change = (object.uid.clone(), new.map(|new| new.version));
        for Subscriber { changes, ignored } in readers {
            let matters = |difference| ignored.as_ref().is_none_or(|ignored| !ignored.covers(difference));
            if differences.as_ref().is_none_or(|differences| differences.iter().any(matters)) {
                changes.raise(&change);
            }
        }
    }
}
