//! The stores of one operator.

use crate::{
    cache::{named::NamedObjects, store::Store},
    config::needs::Needs,
    object::{cached::Object, kind::KindRef},
};
use std::{any::TypeId, sync::Arc};

#[derive(Clone, Default)]
pub(crate) struct Stores {
    pub(crate) all: Vec<Arc<Store>>,
    /// Which store serves `Cache<T>` and `Owner<T>`, and which `Children<T>`.
    pub(crate) caches: Vec<(KindRef, Arc<Store>)>,
    pub(crate) children: Vec<(KindRef, Arc<Store>)>,
    /// What serves `Lookup<T>`. Their stores are not among `all`, as they hold nothing.
    pub(crate) lookups: Vec<Arc<NamedObjects>>,
    /// The store behind each index.
    pub(crate) indexes: Vec<(TypeId, Arc<Store>)>,
    /// For a scope that goes by the namespaces' labels.
    pub(crate) namespaces: Option<Arc<Store>>,
}

impl Stores {
    pub(crate) fn find<'a>(list: &'a [(KindRef, Arc<Store>)], kind: &KindRef) -> Option<&'a Arc<Store>> {
        list.iter().find(|(known, _)| known == kind).map(|(_, store)| store)
    }

    pub(crate) fn lookup(&self, kind: &KindRef) -> Option<&Arc<NamedObjects>> {
        self.lookups.iter().find(|named| named.kind == *kind)
    }

    /// Every store that has watches.
    pub(crate) fn watched(&self) -> Vec<Arc<Store>> {
        self.all.iter().chain(self.lookups.iter().map(|named| &named.store)).cloned().collect()
    }

    /// The stores that a handler with `needs` reads for an object in `namespace`, each with the namespace that must be
    /// usable. A cache or an index can be read whole, so it needs all.
    pub(crate) fn needed_by<'a>(
        &'a self,
        needs: &'a Needs,
        namespace: Option<&'a str>,
    ) -> impl Iterator<Item = (&'a Arc<Store>, Option<&'a str>)> {
        let children = needs.children.iter().filter_map(|kind| Self::find(&self.children, kind));
        let lookups = needs.lookups.iter().filter_map(|kind| self.lookup(kind)).map(|named| &named.store);
        self.read_whole(needs)
            .map(|store| (store, None))
            .chain(children.chain(lookups).map(move |store| (store, namespace)))
    }

    /// The stores behind the caches and indexes among `needs`.
    pub(crate) fn read_whole<'a>(&'a self, needs: &'a Needs) -> impl Iterator<Item = &'a Arc<Store>> {
        let caches = needs.caches.iter().filter_map(|kind| Self::find(&self.caches, kind));
        let indexes = self.indexes.iter().filter(|(table, _)| needs.indexes.iter().any(|(read, _)| read == table));
        caches.chain(indexes.map(|(_, store)| store))
    }

    /// `store` and the others that hold its kind under another selector.
    pub(crate) fn beside<'a>(&'a self, store: &'a Arc<Store>) -> impl Iterator<Item = &'a Arc<Store>> {
        let is_twin = |other: &&Arc<Store>| other.kind == store.kind && !Arc::ptr_eq(other, store);
        std::iter::once(store).chain(self.all.iter().filter(is_twin))
    }

    /// Puts the reply to one of our requests in every store of its kind.
    pub(crate) fn written(&self, store: &Arc<Store>, object: &Arc<Object>) {
        self.beside(store).for_each(|store| store.written(object));
        let lookups = self.lookups.iter().filter(|named| named.kind.resource == store.resolved_kind().resource);
        lookups.for_each(|named| named.note_change(&object.key, Some(object.version)));
    }
}
