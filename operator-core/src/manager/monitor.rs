//! A look at a running operator from outside, for the health routes, `dev` and the test kit.

use super::controllers::ControllerSet;
use crate::{
    cache::{store::Store, subscribers::Topic},
    client::{connection::Connection, objects::Objects},
    controller::kind::Controller,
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
    /// Dangling while this replica does not lead.
    controllers: Mutex<Weak<ControllerSet>>,
}

impl Monitor {
    pub(super) fn follow(&self, controllers: &Arc<ControllerSet>) {
        *self.controllers.lock() = Arc::downgrade(controllers);
    }

    fn current(&self) -> Option<Arc<ControllerSet>> {
        self.controllers.lock().upgrade()
    }

    /// `None` while this replica does not lead. Discovered kinds have stores only while it does.
    pub(super) fn stores(&self) -> Option<Vec<Arc<Store>>> {
        let controllers = self.current()?;
        let mut stores = controllers.cluster.stores.watched();
        stores.retain(|store| !store.is_absent());
        for store in controllers.all().iter().map(|controller| &controller.context.store) {
            if !stores.iter().any(|known| Arc::ptr_eq(known, store)) {
                stores.push(store.clone());
            }
        }
        Some(stores)
    }

    /// Whether the caches are full and the handlers at work.
    pub(crate) fn has_started(&self) -> bool {
        self.current().is_some_and(|controllers| controllers.has_started())
    }

    /// Whether the operator has seen all that the server has, and has nothing to do about it right now.
    pub(crate) async fn is_at_rest(&self, connection: &Connection) -> bool {
        let is_idle = || self.current().is_some_and(|controllers| controllers.is_idle());
        let Some(mut stores) = self.stores().filter(|_| is_idle()) else { return false };
        for named in self.current().map(|controllers| controllers.cluster.stores.lookups.clone()).unwrap_or_default() {
            stores.retain(|store| !Arc::ptr_eq(store, &named.store));
            for (key, known) in named.versions() {
                let found = Objects { connection, kind: &named.store.kind }.get(&key).await;
                if !found.is_ok_and(|found| found.map(|found| found.version) == known) {
                    return false;
                }
            }
        }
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
            listed.retain(|object| store.follows(&object.key, || object.parent));
            if versions(listed) != *cached {
                return false;
            }
        }
        is_idle() && snapshot() == before
    }

    /// The objects whose handlers have not all succeeded.
    pub(crate) fn unhealthy(&self) -> Vec<(KindRef, Key, Health)> {
        let of_kind = |controller: &Arc<Controller>| {
            let kind = controller.context.config.kind.clone();
            controller.unhealthy().into_iter().map(move |(key, health)| (kind.clone(), key, health))
        };
        self.controllers().iter().flat_map(of_kind).collect()
    }

    /// Whether an object that exists is in the operator's scope. `None` if its kind has no handlers.
    pub(crate) fn serves(&self, kind: &KindRef, key: &Key) -> Option<bool> {
        let of_kind =
            self.controllers().into_iter().filter(|controller| controller.context.config.kind.id() == kind.id());
        of_kind.map(|controller| controller.serves(key)).max()
    }

    pub(super) fn controllers(&self) -> Vec<Arc<Controller>> {
        self.current().map(|controllers| controllers.all()).unwrap_or_default()
    }

    /// What is wrong with the watches.
    pub(crate) fn problems(&self) -> Vec<String> {
        let stores = self.stores().unwrap_or_default();
        stores.iter().flat_map(|store| store.health.borrow().clone()).filter_map(|part| part.problem).collect()
    }
}
