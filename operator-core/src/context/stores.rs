//! The stores of one operator.

use crate::{
    cache::store::Store,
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
    /// The store behind each index.
    pub(crate) indexes: Vec<(TypeId, Arc<Store>)>,
    /// For a scope that goes by the namespaces' labels.
    pub(crate) namespaces: Option<Arc<Store>>,
}

impl Stores {
    pub(crate) fn find<'a>(list: &'a [(KindRef, Arc<Store>)], kind: &KindRef) -> Option<&'a Arc<Store>> {
        list.iter().find(|(known, _)| known == kind).map(|(_, store)| store)
    }

    /// The stores that a handler with `needs` reads for an object in `namespace`, each with the namespace that must be
    /// usable. A cache or an index can be read whole, so it needs all.
    pub(crate) fn needed_by<'a>(
        &'a self,
        needs: &'a Needs,
        namespace: Option<&'a str>,
    ) -> impl Iterator<Item = (&'a Arc<Store>, Option<&'a str>)> {
        let caches = needs.caches.iter().filter_map(|kind| Self::find(&self.caches, kind));
        let indexes = self.indexes.iter().filter(|(table, _)| needs.indexes.iter().any(|(read, _)| read == table));
        let children = needs.children.iter().filter_map(|kind| Self::find(&self.children, kind));
        let whole = caches.chain(indexes.map(|(_, store)| store)).map(|store| (store, None));
        whole.chain(children.map(move |store| (store, namespace)))
    }

    /// `store` and the others that hold its kind under another selector.
    pub(crate) fn beside<'a>(&'a self, store: &'a Arc<Store>) -> impl Iterator<Item = &'a Arc<Store>> {
        let is_twin = |other: &&Arc<Store>| other.kind == store.kind && !Arc::ptr_eq(other, store);
        std::iter::once(store).chain(self.all.iter().filter(is_twin))
    }

    /// Puts the reply to one of our requests in every store of its kind.
    pub(crate) fn written(&self, store: &Arc<Store>, object: &Arc<Object>) {
        self.beside(store).for_each(|store| store.written(object));
    }
}
