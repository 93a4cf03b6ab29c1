//! Which object each outside resource belongs to, so that a copy or an import never takes that of another.

use crate::{
    cache::{store::Store, subscribers::Topic},
    object::cached::{Key, Object},
};
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc};

/// By the fingerprint of a resource's type and id, the name and the UID of its object.
type Holders = HashMap<String, (Key, Arc<str>)>;

/// Empty until the first restore or import, which most operators never see.
#[derive(Default)]
pub(crate) struct Claims {
    holders: Mutex<Option<Holders>>,
    /// With shards: the version of each object that was read last, and its resources. It is locked after `holders`.
    read: Mutex<HashMap<Key, (u64, Vec<String>)>>,
}

impl Claims {
    /// Reads what the cached objects have. With `is_sharded` it catches up with other replicas, and otherwise once is enough.
    pub(crate) fn fill(&self, store: &Store, is_sharded: bool, resources_of: impl Fn(&Object) -> Vec<String>) {
        let mut holders = self.holders.lock();
        if holders.is_some() && !is_sharded {
            return;
        }
        let (holders, mut read) = (holders.get_or_insert_default(), self.read.lock());
        let mut earlier = std::mem::take(&mut *read);
        for object in store.read(&Topic::All) {
            let (version, mut resources) = earlier.remove(&object.key).unwrap_or_default();
            if version == 0 || version != object.version {
                for resource in std::mem::replace(&mut resources, resources_of(&object)) {
                    if holders.get(&resource).is_some_and(|(key, _)| *key == object.key) {
                        holders.remove(&resource);
                    }
                }
                holders.extend(
                    resources.iter().map(|resource| (resource.clone(), (object.key.clone(), object.uid.clone()))),
                );
            }
            read.extend(is_sharded.then(|| (object.key.clone(), (object.version, resources))));
        }
    }

    /// The other object that has the resource, if it still exists.
    pub(crate) fn other_holder(&self, store: &Store, resource: &str, object: &Object) -> Option<Key> {
        other_holder(self.holders.lock().as_ref()?, store, resource, object)
    }

    /// Gives `object` the resource, or returns the other object that has it.
    pub(crate) fn take(&self, store: &Store, resource: String, object: &Object) -> Result<(), Key> {
        if let Some(holders) = &mut *self.holders.lock() {
            other_holder(holders, store, &resource, object).map_or(Ok(()), Err)?;
            holders.insert(resource, (object.key.clone(), object.uid.clone()));
        }
        Ok(())
    }

    pub(crate) fn release(&self, resource: &str) {
        self.holders.lock().iter_mut().for_each(|holders| drop(holders.remove(resource)));
    }
}

fn other_holder(holders: &Holders, store: &Store, resource: &str, object: &Object) -> Option<Key> {
    let (key, uid) = holders.get(resource).filter(|(_, uid)| *uid != object.uid)?;
    store.get(key).filter(|holder| holder.uid == *uid).map(|_| key.clone())
}
