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
pub(crate) struct Claims(Mutex<Option<Holders>>);

impl Claims {
    /// Reads what the cached objects have, unless that has been done.
    pub(crate) fn fill(&self, store: &Store, resources_of: impl Fn(&Object) -> Vec<String>) {
        self.0.lock().get_or_insert_with(|| {
            let mut holders = Holders::new();
            for object in store.read(&Topic::All) {
                let holder = (object.key.clone(), object.uid.clone());
                holders.extend(resources_of(&object).into_iter().map(|resource| (resource, holder.clone())));
            }
            holders
        });
    }

    /// The other object that has the resource, if it still exists.
    pub(crate) fn other_holder(&self, store: &Store, resource: &str, object: &Object) -> Option<Key> {
        other_holder(self.0.lock().as_ref()?, store, resource, object)
    }

    /// Gives `object` the resource, or returns the other object that has it.
    pub(crate) fn take(&self, store: &Store, resource: String, object: &Object) -> Result<(), Key> {
        if let Some(holders) = &mut *self.0.lock() {
            other_holder(holders, store, &resource, object).map_or(Ok(()), Err)?;
            holders.insert(resource, (object.key.clone(), object.uid.clone()));
        }
        Ok(())
    }

    pub(crate) fn release(&self, resource: &str) {
        self.0.lock().iter_mut().for_each(|holders| drop(holders.remove(resource)));
    }
}

fn other_holder(holders: &Holders, store: &Store, resource: &str, object: &Object) -> Option<Key> {
    let (key, uid) = holders.get(resource).filter(|(_, uid)| *uid != object.uid)?;
    store.get(key).filter(|holder| holder.uid == *uid).map(|_| key.clone())
}
