//! The operator's access to the cluster, and what else all of its handlers share.

use super::{report::Observer, stores::Stores};
use crate::{
    cache::store::Store,
    client::{
        connection::Connection,
        events::{Event, EventRecorder},
        objects::Objects,
    },
    config::{scope::Scope, settings::Settings, values::Values},
    object::{cached::Key, kind::KindRef},
};
use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll};

pub(crate) struct Cluster {
    /// It sends no write unless this replica leads.
    pub(crate) connection: Arc<Connection>,
    pub(crate) stores: Stores,
    /// `None` with `.events(false)`.
    pub(crate) recorder: Option<Arc<EventRecorder>>,
    pub(crate) settings: Settings,
    pub(crate) states: Values,
    pub(crate) scope: Scope,
    /// The ids of the kinds that `.sensitive::<K>()` names.
    pub(crate) sensitive: Vec<String>,
    pub(crate) observers: Vec<Arc<dyn Observer>>,
}

impl Cluster {
    pub(crate) fn objects<'a>(&'a self, kind: &'a KindRef) -> Objects<'a> {
        Objects { connection: &self.connection, kind }
    }

    /// False from the moment that the Lease may be another replica's.
    pub(crate) fn may_act(&self) -> bool {
        self.connection.may_act()
    }

    /// Stops polling `work` once this replica may not act. The end of its leadership then cancels it.
    pub(crate) async fn while_leading<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|task| if self.may_act() { work.as_mut().poll(task) } else { Poll::Pending }).await
    }

    /// Whether handlers may look for `key` in `store`.
    pub(crate) fn watches(&self, store: &Store, key: &Key) -> bool {
        store.watches(key) && self.scope.admits(key)
    }

    /// Whether the object's namespace has the labels that `--namespace-labels` asks for.
    pub(crate) fn is_in_scope(&self, key: &Key) -> bool {
        let Some((namespaces, name)) = self.stores.namespaces.as_ref().zip(key.namespace()) else { return true };
        let namespace = namespaces.get(&Key::new(None, name)).and_then(|namespace| namespace.value().ok());
        namespace.is_some_and(|namespace| self.scope.labels.matches(&namespace["metadata"]["labels"]))
    }

    pub(crate) fn is_sensitive(&self, kind: &KindRef) -> bool {
        kind.is_secret() || self.sensitive.contains(&kind.id())
    }

    pub(crate) fn post(&self, event: &Event<'_>) {
        if let Some(recorder) = self.recorder.as_ref().filter(|_| self.may_act()) {
            recorder.post(&self.connection.names.operator, event);
        }
    }
}
