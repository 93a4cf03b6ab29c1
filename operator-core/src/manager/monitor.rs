//! A look at a running operator from outside, for the health routes, `dev` and the test kit.

use super::workers::ControllerSet;
use crate::controller::kind::Controller;
use crate::{
    cache::{store::Store, subscribers::Topic},
    client::{connection::Connection, objects::Objects},
    object::{
        cached::{Key, Object},
        conditions::Health,
        kind::KindRef,
    },
};
use parking_lot::Mutex;
use std::sync::{Arc, Weak};

#[derive(Default)]
pub(crate) struct Monitor {
    pub(super) term: Mutex<Weak<ControllerSet>>,
}

impl Monitor {
    pub(super) fn stores(term: &ControllerSet) -> Vec<Arc<Store>> {
        let handled =
            term.controllers.lock().iter().map(|controller| controller.context.store.clone()).collect::<Vec<_>>();
        let mut stores = term.cluster.stores.all.clone();
        stores.extend(
            handled.into_iter().filter(|store| !term.cluster.stores.all.iter().any(|known| Arc::ptr_eq(known, store))),
        );
        stores
    }

    /// Whether the caches are full and the handlers at work.
    pub(crate) fn has_started(&self) -> bool {
        self.term.lock().upgrade().is_some_and(|term| term.has_started())
    }

    /// Whether the operator has seen all that the server has, and has nothing to do about it right now.
    pub(crate) async fn is_at_rest(&self, connection: &Connection) -> bool {
        let Some(term) = self.term.lock().upgrade().filter(|term| term.is_idle()) else { return false };
        let stores = Self::stores(&term);
        let versions = |objects: Vec<Arc<Object>>| {
            objects.iter().map(|object| (object.key.clone(), object.version)).collect::<Vec<_>>()
        };
        let snapshot = || stores.iter().map(|store| versions(store.read(&Topic::All))).collect::<Vec<_>>();
        let before = snapshot();
        for (store, cached) in stores.iter().zip(&before) {
            let kind = KindRef { metadata_only: true, ..store.kind.clone() };
            let mut listed = Vec::new();
            for namespace in &store.namespaces {
                let (objects, selector) = (Objects { connection, kind: &kind }, store.selector.to_string());
                if objects.list(namespace.as_deref(), &selector, |object| listed.push(object)).await.is_err() {
                    return false;
                }
            }
            listed.sort_by(|a, b| a.key.cmp(&b.key));
            if versions(listed) != *cached {
                return false;
            }
        }
        term.is_idle() && snapshot() == before
    }

    /// The objects whose handlers have not all succeeded.
    pub(crate) fn unwell(&self) -> Vec<(KindRef, Key, Health)> {
        let of_kind = |controller: &Arc<Controller>| {
            let kind = controller.context.kind_config.kind.clone();
            controller.unwell().into_iter().map(move |(key, health)| (kind.clone(), key, health))
        };
        self.controllers().iter().flat_map(of_kind).collect()
    }

    /// Whether an object that exists is in the operator's scope. `None` if its kind has no handlers.
    pub(crate) fn serves(&self, kind: &KindRef, key: &Key) -> Option<bool> {
        let of_kind =
            self.controllers().into_iter().filter(|controller| controller.context.kind_config.kind.id() == kind.id());
        of_kind.map(|controller| controller.is_in_scope(key) && controller.slots.lock().contains_key(key)).max()
    }

    fn controllers(&self) -> Vec<Arc<Controller>> {
        self.term.lock().upgrade().map(|term| term.controllers.lock().clone()).unwrap_or_default()
    }

    /// What is wrong with the watches.
    pub(crate) fn problems(&self) -> Vec<String> {
        let stores = self.term.lock().upgrade().map(|term| Self::stores(&term)).unwrap_or_default();
        stores.iter().flat_map(|store| store.health.borrow().clone()).filter_map(|part| part.problem).collect()
    }
}
