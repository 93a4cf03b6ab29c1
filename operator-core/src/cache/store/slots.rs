//! A store in a replica with shards, which keeps only the objects of its own slots.

use super::Store;
use crate::object::{
    cached::{Key, ParentId},
    slot::Slots,
};

impl Store {
    /// Whether the object belongs to one of this replica's slots, or the store is whole.
    pub(crate) fn keeps(&self, key: &Key, parent: impl FnOnce() -> Option<ParentId>) -> bool {
        self.slot_filter.get().is_none_or(|filter| filter.passes(&self.slots.lock(), &self.kind, key, parent))
    }

    /// Whether to take in what the server reports. What is here already is kept up, even if it gets another parent.
    pub(crate) fn follows(&self, key: &Key, parent: impl FnOnce() -> Option<ParentId>) -> bool {
        self.keeps(key, parent) || self.get(key).is_some()
    }

    /// Has the kind be listed again, also in a whole store, which may lack the last owner's writes.
    pub(crate) fn gain_slots(&self, slots: &Slots) {
        self.health.send_modify(|parts| {
            self.slots.lock().extend(slots);
            parts.iter_mut().for_each(|part| part.gains = part.gains.wrapping_add(1));
        });
    }

    /// Whether it is usable, also for the newest slots.
    pub(crate) fn has_listed_slots(&self, namespace: Option<&str>) -> bool {
        self.parts(&self.health.borrow(), namespace).all(|part| part.is_current() && !part.lacks_slots())
    }

    /// Returns once it has been listed since the last gain, or must be before it is usable again.
    pub(crate) async fn until_slots_are_listed(&self) {
        self.until(None, |part| !part.lacks_slots() || !part.usable).await;
    }

    /// Drops their objects, and tells nobody: they are not gone.
    pub(crate) fn lose_slots(&self, slots: &Slots) {
        self.slots.lock().retain(|slot| !slots.contains(slot));
        if self.slot_filter.get().is_none() {
            return;
        }
        let mut inner = self.inner.lock();
        let objects = inner.objects.values().map(|entry| &entry.object);
        for object in Vec::from_iter(objects.filter(|object| !self.keeps(&object.key, || object.parent)).cloned()) {
            inner.take(&object.key);
            inner.alterations.remove(&object.uid);
            inner.deleting.remove(&object.uid);
        }
    }
}
