//! The way from a `Wake` to the controllers, which come and go with the leadership.

use super::entry::Entries;
use crate::object::{cached::Key, kind::KindRef};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

/// By the kind's id. The operator keeps it among its states.
#[derive(Default)]
pub(crate) struct Wakers(Mutex<HashMap<String, Weak<Entries>>>);

impl Wakers {
    pub(super) fn add(&self, kind: &KindRef, entries: &Arc<Entries>) {
        self.0.lock().insert(kind.id(), Arc::downgrade(entries));
    }

    /// Wakes one object, or all. Returns whether there was any.
    pub(crate) fn wake(&self, kind: &KindRef, key: Option<&Key>) -> bool {
        let entries = self.0.lock().get(&kind.id()).and_then(Weak::upgrade);
        entries.is_some_and(|entries| entries.wake(key))
    }
}
