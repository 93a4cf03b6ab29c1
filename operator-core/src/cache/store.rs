//! The objects of one kind. A version is never replaced by an older one, whether it came by watch or by our write.

mod health;
mod slots;

use super::{
    decoded::Decoded,
    slot_filter::SlotFilter,
    status::{Alteration, WatchActivity, WatchStatus},
    subscribers::{Subscribers, Topic},
};
use crate::{
    config::handler::WatchEvent,
    object::{
        cached::{Key, Object, ParentId},
        compression::Compressor,
        kind::KindRef,
        metadata::Cascade,
        selector::Selector,
        slot::Slots,
    },
};
use parking_lot::{Mutex, MutexGuard};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, OnceLock, Weak},
};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

pub(crate) enum Update<'a> {
    /// `event` is `None` for our own write. `fresh` is false if the store already had this version or a later one.
    Present { object: &'a Arc<Object>, event: Option<WatchEvent>, fresh: bool },
    /// The object is gone, or has left the store's selector.
    Removed { object: &'a Arc<Object>, by_us: bool, orphaned: bool },
    /// The server has gone back in time. The next update brings an earlier version of `object`, or removes it.
    WentBack { object: &'a Arc<Object> },
    /// What [`Store::cascade`] says of the object has changed.
    Cascade { object: &'a Arc<Object> },
}

/// Called with the store locked, so that updates arrive in order. It must call neither the store nor a user's function.
pub(crate) trait Listener: Send + Sync {
    fn update(self: Arc<Self>, update: &Update<'_>);
}

/// An index over a store's objects.
pub(crate) trait StoreIndex: Send + Sync {
    /// Calls the user's function, so the store is not locked. The result is applied with the store locked.
    fn prepare(&self, object: &Arc<Object>) -> IndexUpdate;
    /// Called with the store locked.
    fn remove(&self, object: &Object);
}

pub(crate) type IndexUpdate = Box<dyn FnOnce()>;

pub(crate) struct Store {
    pub(crate) kind: KindRef,
    /// What discovery says of a kind that is known by its plural alone.
    pub(super) resolved: OnceLock<KindRef>,
    /// Applied by the server.
    pub(crate) selector: Selector,
    /// One watch for each; `None` is the whole cluster.
    pub(crate) namespaces: Vec<Option<String>>,
    pub(crate) health: watch::Sender<Vec<WatchStatus>>,
    /// One for each watch. Apart from `health`, as they change with every event.
    pub(crate) activity: Vec<Mutex<WatchActivity>>,
    /// Asks the watches to inspect the kind again.
    pub(crate) recheck: Notify,
    pub(crate) decoded: Decoded,
    /// Set before the store is filled, unless it stays whole.
    pub(crate) slot_filter: OnceLock<SlotFilter>,
    slots: Mutex<Slots>,
    /// Set before the store is filled, if it keeps a digest in the place of long data.
    pub(crate) without_data: OnceLock<Compressor>,
    pub(super) subscribers: Arc<Mutex<Subscribers>>,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    objects: BTreeMap<Key, Entry>,
    by_parent: BTreeSet<(ParentId, Key)>,
    /// Built at the first look-up by UID, which most stores never get.
    by_uid: Option<HashMap<Arc<str>, Key>>,
    parts: Vec<Part>,
    /// What we have asked to delete, and whether it is known to be gone. The watch's report ends an entry.
    deleting: HashMap<Arc<str>, (Key, bool)>,
    /// By UID.
    alterations: HashMap<Arc<str>, Alteration>,
    subscribers: Arc<Mutex<Subscribers>>,
    listeners: Vec<Weak<dyn Listener>>,
    indexes: Vec<Weak<dyn StoreIndex>>,
    #[cfg(test)]
    objects_read: usize,
}

struct Entry {
    object: Arc<Object>,
    /// The listing during or after which this came.
    listing: u32,
    cascade: Option<Cascade>,
}

#[derive(Clone, Default)]
struct Part {
    /// The watch has reported everything up to this version.
    watermark: u64,
    listing: u32,
    /// The server is known to have gone back in time since the last listing.
    has_gone_back: bool,
}

impl Store {
    pub(crate) fn new(kind: KindRef, selector: Selector, namespaces: &[String]) -> Arc<Self> {
        let namespaces = match namespaces {
            [_, ..] if kind.namespaced => namespaces.iter().cloned().map(Some).collect(),
            _ => vec![None],
        };
        let inner = Mutex::new(Inner { parts: vec![Part::default(); namespaces.len()], ..Inner::default() });
        let subscribers = inner.lock().subscribers.clone();
        let health = watch::Sender::new(vec![WatchStatus::default(); namespaces.len()]);
        let now = Instant::now();
        let activity = namespaces.iter().map(|_| Mutex::new(WatchActivity { active: now, heard: now })).collect();
        let (resolved, recheck, decoded, slot_filter, slots, without_data) = Default::default();
        Arc::new(Self {
            kind,
            resolved,
            selector,
            namespaces,
            health,
            activity,
            recheck,
            decoded,
            slot_filter,
            slots,
            without_data,
            subscribers,
            inner,
        })
    }

    pub(crate) fn resolved_kind(&self) -> &KindRef {
        self.resolved.get().unwrap_or(&self.kind)
    }

    pub(crate) fn part_of(&self, key: &Key) -> Option<usize> {
        self.namespaces.iter().position(|namespace| namespace.is_none() || namespace.as_deref() == key.namespace())
    }

    pub(crate) fn watches(&self, key: &Key) -> bool {
        self.part_of(key).is_some()
    }

    /// Whether a watch has reported all that a listing at `version` found, given as each object's version.
    pub(crate) fn has_reached(&self, part: usize, version: u64, listed: &HashMap<Key, u64>) -> bool {
        let inner = self.inner.lock();
        let is_here =
            |(key, version): (&Key, &u64)| inner.objects.get(key).is_some_and(|at| at.object.version >= *version);
        let has_gone = |(key, entry): (&Key, &Entry)| {
            entry.object.version <= version && self.part_of(key) == Some(part) && !listed.contains_key(key)
        };
        // Versions that are not numbers cannot be compared.
        version != 0
            && (inner.parts[part].watermark >= version
                || listed.iter().all(is_here) && !inner.objects.iter().any(has_gone))
    }

    pub(crate) fn get(&self, key: &Key) -> Option<Arc<Object>> {
        self.inner.lock().objects.get(key).map(|entry| entry.object.clone())
    }

    pub(crate) fn alteration(&self, object: &Object) -> Option<Alteration> {
        self.inner.lock().alterations.get(&object.uid).cloned()
    }

    /// It is kept for as long as the object is here.
    pub(crate) fn set_alteration(&self, object: &Object, alteration: Option<Alteration>) {
        let mut inner = self.inner.lock();
        match alteration.filter(|_| inner.objects.get(&object.key).is_some_and(|entry| entry.object.uid == object.uid))
        {
            Some(alteration) => inner.alterations.insert(object.uid.clone(), alteration),
            None => inner.alterations.remove(&object.uid),
        };
    }

    /// How `object` was deleted. `None` until the watch has reported the deletion: the garbage collector soon removes
    /// the sign of `--cascade=orphan`, so a version that was read in any other way proves nothing by lacking it.
    pub(crate) fn cascade(&self, object: &Object) -> Option<Cascade> {
        self.inner.lock().objects.get(&object.key).filter(|entry| entry.object.uid == object.uid)?.cascade
    }

    pub(crate) fn read(&self, topic: &Topic) -> Vec<Arc<Object>> {
        let inner = &mut *self.inner.lock();
        let entries: Vec<_> = match topic {
            Topic::Hashed(_) | Topic::Usable => Vec::new(),
            Topic::All => inner.objects.values().collect(),
            Topic::Object(key) => inner.objects.get(key).into_iter().collect(),
            Topic::Uid(uid) => {
                let all = inner.objects.iter().map(|(key, entry)| (entry.object.uid.clone(), key.clone()));
                let key = inner.by_uid.get_or_insert_with(|| all.collect()).get(uid);
                key.and_then(|key| inner.objects.get(key)).into_iter().collect()
            }
            Topic::Parent(parent) => inner.children(*parent).filter_map(|key| inner.objects.get(key)).collect(),
            Topic::Namespace(namespace) => {
                let from_first = inner.objects.range(Key::new(Some(namespace), "")..);
                from_first.take_while(|(key, _)| key.namespace() == Some(namespace)).map(|(_, entry)| entry).collect()
            }
        };
        #[cfg(test)]
        {
            inner.objects_read += entries.len();
        }
        entries.into_iter().map(|entry| entry.object.clone()).collect()
    }

    pub(crate) fn has_children(&self, parent: ParentId) -> bool {
        self.inner.lock().children(parent).next().is_some()
    }

    #[cfg(test)]
    pub(crate) fn objects_read(&self) -> usize {
        self.inner.lock().objects_read
    }

    pub(crate) fn selects(&self, object: &Object) -> bool {
        self.selector.is_empty() || object.labels().is_some_and(|labels| self.selector.matches(&labels))
    }

    /// Call this before the store is filled.
    pub(crate) fn add_index(&self, index: &Arc<impl StoreIndex + 'static>) {
        self.inner.lock().indexes.push(Arc::downgrade(index) as _);
    }

    fn as_kept(&self, object: Arc<Object>) -> Arc<Object> {
        let compressor = self.without_data.get().filter(|_| !object.lacks_data);
        compressor.and_then(|compressor| object.without_data(compressor)).map_or(object, Arc::new)
    }

    /// Locks the store. If `is_new` says that `object` goes in, its updates of the indexes come with the lock.
    fn lock_for(
        &self,
        object: &Arc<Object>,
        is_new: impl Fn(&Inner) -> bool,
    ) -> (MutexGuard<'_, Inner>, Option<Vec<IndexUpdate>>) {
        let mut inner = self.inner.lock();
        let mut updates = is_new(&inner).then(Vec::new);
        if updates.is_some() && !inner.indexes.is_empty() {
            let indexes: Vec<_> = inner.indexes.iter().filter_map(Weak::upgrade).collect();
            let prepared =
                MutexGuard::unlocked(&mut inner, || indexes.iter().map(|index| index.prepare(object)).collect());
            updates = is_new(&inner).then_some(prepared);
        }
        (inner, updates)
    }

    /// Calls `existing` for each object that is here, and tells `listener` of all that happens after.
    pub(crate) fn listen(&self, listener: &Arc<impl Listener + 'static>, mut existing: impl FnMut(&Arc<Object>)) {
        let mut inner = self.inner.lock();
        inner.objects.values().for_each(|entry| existing(&entry.object));
        inner.listeners.retain(|listener| listener.strong_count() > 0);
        inner.listeners.push(Arc::downgrade(listener) as _);
    }

    /// No update comes in while `visit` runs.
    pub(crate) fn with_objects(&self, visit: impl FnOnce(&mut dyn Iterator<Item = &Arc<Object>>)) {
        visit(&mut self.inner.lock().objects.values().map(|entry| &entry.object));
    }

    pub(crate) fn begin_listing(&self, part: usize) {
        self.inner.lock().parts[part].listing += 1;
    }

    /// A listing is the truth as of its start, even if a restored etcd has turned the versions back.
    pub(crate) fn listed(&self, part: usize, object: Arc<Object>) {
        let object = self.as_kept(object);
        let is_overtaken = |inner: &Inner, entry: &Entry| {
            entry.listing == inner.parts[part].listing && object.version < entry.object.version
        };
        let (mut inner, indexes) = self.lock_for(&object, |inner| {
            let known = inner.objects.get(&object.key);
            !inner.is_deleted_by_us(&object)
                && known.is_none_or(|entry| !is_overtaken(inner, entry) && !entry.object.has_same_text(&object))
        });
        let listing = inner.parts[part].listing;
        match (indexes, inner.objects.get_mut(&object.key)) {
            (Some(indexes), known) => {
                let known = known.map(|entry| entry.object.clone());
                let is_new = known.as_ref().is_none_or(|known| known.version != object.version);
                // After a restore, any object that differs may have been edited since, and so have a later version.
                let has_gone_back = inner.parts[part].has_gone_back && is_new;
                if let Some(known) = known.filter(|known| has_gone_back || object.is_older_than(known)) {
                    inner.note_going_back(part, &known);
                }
                inner.insert(part, object.clone(), indexes, is_new.then_some(WatchEvent::Listed));
            }
            (None, known) => known.into_iter().for_each(|entry| entry.listing = listing),
        }
        inner.note_cascade(&object);
    }

    /// Removes what the listing lacked: no event reports an object that went during a gap.
    pub(crate) fn end_listing(&self, part: usize, version: u64, was_listed: impl Fn(&Key) -> bool) {
        let mut inner = self.inner.lock();
        inner.parts[part].has_gone_back |= version != 0 && version < inner.parts[part].watermark;
        inner.parts[part].watermark = version;
        let listing = inner.parts[part].listing;
        let is_missing = |key: &Key| self.part_of(key) == Some(part) && !was_listed(key);
        let is_older = |entry: &Entry| entry.listing != listing || entry.object.version <= version;
        let gone: Vec<_> = inner
            .objects
            .iter()
            .filter(|(key, entry)| is_missing(key) && (is_older(entry) || !self.selects(&entry.object)))
            .map(|(_, entry)| entry.object.clone())
            .collect();
        for object in &gone {
            if inner.parts[part].has_gone_back {
                inner.note_going_back(part, object);
            }
            inner.remove(object);
        }
        inner.parts[part].has_gone_back = false;
        inner.deleting.retain(|_, (key, _)| !is_missing(key));
    }

    pub(crate) fn observed(&self, part: usize, object: Arc<Object>, event: WatchEvent) {
        let object = self.as_kept(object);
        let (mut inner, indexes) = self.lock_for(&object, |inner| {
            let known = inner.objects.get(&object.key);
            event != WatchEvent::Deleted
                && !inner.is_deleted_by_us(&object)
                && known.is_none_or(|known| object.is_newer_than(&known.object))
        });
        inner.parts[part].watermark = object.version;
        match indexes {
            Some(indexes) => inner.insert(part, object.clone(), indexes, Some(event)),
            None if event == WatchEvent::Deleted => {
                let known =
                    inner.objects.get(&object.key).map(|entry| &entry.object).filter(|known| known.uid == object.uid);
                // A later version may be from the reply to one of our requests, inside the selector or outside it.
                let is_back =
                    |known: &Object| known.version > object.version && !self.selector.is_empty() && self.selects(known);
                if known.is_some_and(|known| !is_back(known)) {
                    inner.remove(&object);
                }
                inner.deleting.remove(&object.uid);
            }
            None => inner.notify_listeners(&Update::Present { object: &object, event: Some(event), fresh: false }),
        }
        inner.note_cascade(&object);
    }

    /// Takes in the reply to one of our own requests, ahead of the watch.
    pub(crate) fn written(&self, object: &Arc<Object>) {
        let Some(part) = self.part_of(&object.key) else { return };
        let object = &self.as_kept(object.clone());
        let is_same = |known: &Object| known.uid == object.uid && known.version == object.version;
        let (mut inner, indexes) = self.lock_for(object, |inner| {
            !inner.is_deleted_by_us(object)
                && match inner.objects.get(&object.key) {
                    Some(entry) => !is_same(&entry.object) && object.is_newer_than(&entry.object),
                    // If the watch is past this version and the object is not here, it has gone since.
                    None => {
                        (object.version == 0 || object.version > inner.parts[part].watermark)
                            && self.selects(object)
                            && self.keeps(&object.key, || object.parent)
                    }
                }
        });
        match (indexes, inner.objects.get_mut(&object.key)) {
            (Some(indexes), _) => inner.insert(part, object.clone(), indexes, None),
            // The writer keeps the reply too, so this saves a second copy.
            (None, Some(entry)) if is_same(&entry.object) => entry.object = object.clone(),
            (None, _) => {}
        }
    }

    /// Takes in a version that the server gave although we had a later one, and has the kind listed again.
    pub(crate) fn went_back(&self, object: &Arc<Object>) {
        let Some(part) = self.part_of(&object.key) else { return };
        let object = &self.as_kept(object.clone());
        let later = |inner: &Inner| {
            Some(inner.objects.get(&object.key)?.object.clone()).filter(|known| object.is_older_than(known))
        };
        let (mut inner, indexes) = self.lock_for(object, |inner| later(inner).is_some());
        if let Some((indexes, known)) = indexes.zip(later(&inner)) {
            inner.note_going_back(part, &known);
            inner.insert(part, object.clone(), indexes, None);
            drop(inner);
            self.recheck.notify_waiters();
        }
    }

    pub(super) fn has_gone_back(&self, part: usize) -> bool {
        self.inner.lock().parts[part].has_gone_back
    }

    pub(super) fn set_gone_back(&self, part: usize) {
        self.inner.lock().parts[part].has_gone_back = true;
    }

    pub(crate) fn will_delete(&self, object: &Object) {
        let mut inner = self.inner.lock();
        if inner.objects.get(&object.key).is_some_and(|entry| entry.object.uid == object.uid) {
            inner.deleting.insert(object.uid.clone(), (object.key.clone(), false));
        }
    }

    /// Takes in our own deletion, and keeps late events from bringing the object back.
    pub(crate) fn deleted(&self, object: &Object) {
        let mut inner = self.inner.lock();
        if let Some(known) =
            inner.objects.get(&object.key).map(|entry| entry.object.clone()).filter(|known| known.uid == object.uid)
        {
            inner.deleting.insert(object.uid.clone(), (object.key.clone(), true));
            inner.remove(&known);
        }
    }
}

impl Inner {
    fn children(&self, parent: ParentId) -> impl Iterator<Item = &Key> {
        let from_first = self.by_parent.range((parent, Key::first())..);
        from_first.take_while(move |(other, _)| *other == parent).map(|(_, key)| key)
    }

    fn is_deleted_by_us(&self, object: &Object) -> bool {
        self.deleting.get(&object.uid).is_some_and(|(_, gone)| *gone)
    }

    fn insert(&mut self, part: usize, object: Arc<Object>, indexes: Vec<IndexUpdate>, event: Option<WatchEvent>) {
        let listing = self.parts[part].listing;
        if let Some(replaced) =
            self.objects.get(&object.key).map(|entry| entry.object.clone()).filter(|old| old.uid != object.uid)
        {
            self.remove(&replaced);
        }
        let (old, known) = self.take(&object.key).map(|old| (old.object, old.cascade)).unzip();
        let cascade = known.flatten().max(object.orphaning.then_some(Cascade::Orphan)).filter(|_| object.terminating);
        if let Some(by_uid) = &mut self.by_uid {
            by_uid.insert(object.uid.clone(), object.key.clone());
        }
        self.by_parent.extend(object.parent.map(|parent| (parent, object.key.clone())));
        self.objects.insert(object.key.clone(), Entry { object: object.clone(), listing, cascade });
        indexes.into_iter().for_each(|update| update());
        self.subscribers.lock().notify(old.as_deref(), Some(&object));
        self.notify_listeners(&Update::Present { object: &object, event, fresh: true });
    }

    fn note_going_back(&mut self, part: usize, known: &Arc<Object>) {
        self.parts[part].has_gone_back = true;
        self.notify_listeners(&Update::WentBack { object: known });
    }

    /// Call this for each version that a watch or a list reports.
    fn note_cascade(&mut self, reported: &Arc<Object>) {
        if !reported.terminating {
            return;
        }
        let cascade = Some(if reported.orphaning { Cascade::Orphan } else { Cascade::Delete });
        let entry = self.objects.get_mut(&reported.key).filter(|entry| entry.object.uid == reported.uid);
        if let Some(entry) = entry.filter(|entry| entry.cascade < cascade) {
            entry.cascade = cascade;
            self.notify_listeners(&Update::Cascade { object: reported });
        }
    }

    fn remove(&mut self, last: &Arc<Object>) {
        let old = self.take(&last.key);
        self.alterations.remove(&last.uid);
        let orphaned = last.orphaning || old.as_ref().is_some_and(|old| old.cascade == Some(Cascade::Orphan));
        self.indexes.iter().filter_map(Weak::upgrade).for_each(|index| index.remove(last));
        self.subscribers.lock().notify(old.as_ref().map(|old| &*old.object), None);
        self.notify_listeners(&Update::Removed {
            object: last,
            by_us: self.deleting.contains_key(&last.uid),
            orphaned,
        });
    }

    fn take(&mut self, key: &Key) -> Option<Entry> {
        let entry = self.objects.remove(key)?;
        if let Some(by_uid) = &mut self.by_uid {
            by_uid.remove(&entry.object.uid);
        }
        if let Some(parent) = entry.object.parent {
            self.by_parent.remove(&(parent, key.clone()));
        }
        Some(entry)
    }

    fn notify_listeners(&self, update: &Update<'_>) {
        self.listeners.iter().filter_map(Weak::upgrade).for_each(|listener| listener.update(update));
    }
}

#[cfg(test)]
mod tests;
