//! What all handlers of one operator share.

use super::report::Observer;
use crate::{
    cache::store::Store,
    client::{connection::Connection, events::EventRecorder},
    config::{scope::Scope, settings::Settings, values::Values},
    object::{
        cached::{Key, Object},
        kind::KindRef,
    },
};
use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

#[derive(Clone)]
pub(crate) struct Cluster {
    pub(crate) connection: Arc<Connection>,
    pub(crate) settings: Settings,
    pub(crate) states: Values,
    pub(crate) stores: Stores,
    pub(crate) scope: Scope,
    /// The ids of the kinds that `.sensitive::<K>()` names.
    pub(crate) sensitive: Vec<String>,
    /// `None` with `.events(false)`.
    pub(crate) recorder: Option<Arc<EventRecorder>>,
    pub(crate) observers: Vec<Arc<dyn Observer>>,
    /// No new attempt begins, and running ones are asked to stop.
    pub(crate) stopping: CancellationToken,
    /// Running attempts are cancelled.
    pub(crate) aborting: CancellationToken,
    /// Work that goes on beside the workers, blocking handlers among it.
    pub(crate) tasks: TaskTracker,
}

impl Cluster {
    /// False from the moment that the Lease may be another replica's. The connection then refuses writes.
    pub(crate) fn may_act(&self) -> bool {
        self.connection.may_act()
    }

    /// Holds `work` where it stands once this replica may not act, until the end of the term cancels it.
    pub(crate) async fn while_leading<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| if self.may_act() { work.as_mut().poll(context) } else { Poll::Pending }).await
    }

    /// Whether handlers may look for `key` in `store`.
    pub(crate) fn watches(&self, store: &Store, key: &Key) -> bool {
        store.watches(key) && self.scope.admits(key)
    }

    pub(crate) fn is_sensitive(&self, kind: &KindRef) -> bool {
        kind.is_secret() || self.sensitive.contains(&kind.id())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Stores {
    pub(crate) all: Vec<Arc<Store>>,
    /// Which store serves `Cache<T>` and `Owner<T>`, and which `Children<T>`.
    pub(crate) caches: Vec<(KindRef, Arc<Store>)>,
    pub(crate) children: Vec<(KindRef, Arc<Store>)>,
}

impl Stores {
    pub(crate) fn find<'a>(list: &'a [(KindRef, Arc<Store>)], kind: &KindRef) -> Option<&'a Arc<Store>> {
        list.iter().find(|(known, _)| known == kind).map(|(_, store)| store)
    }

    /// `store` and the others that hold its kind under another selector.
    pub(crate) fn beside<'a>(&'a self, store: &'a Arc<Store>) -> impl Iterator<Item = &'a Arc<Store>> {
        let is_twin = |other: &&Arc<Store>| other.kind == store.kind && !Arc::ptr_eq(other, store);
        std::iter::once(store).chain(self.all.iter().filter(is_twin))
    }

    pub(crate) fn written(&self, store: &Arc<Store>, object: &Arc<Object>) {
        self.beside(store).for_each(|store| store.written(object));
    }
}
