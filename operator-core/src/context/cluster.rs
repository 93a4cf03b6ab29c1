//! The operator's access to the cluster, and what else all of its handlers share.

use super::{report::Observer, stores::Stores, warnings::Warnings};
use crate::{
    cache::store::Store,
    client::{
        connection::Connection,
        events::{Event, EventRecorder},
        objects::Objects,
    },
    config::{scope::Scope, settings::Settings, values::Values},
    error::{Error, Next, Result},
    object::{
        bookkeeping::OwnedStatus,
        cached::Key,
        kind::KindRef,
        readiness::{self, Unready},
    },
};
use serde_json::Value;
use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll};

#[derive(Clone)]
pub(crate) struct Cluster {
    /// It sends no write unless this replica leads.
    pub(crate) connection: Arc<Connection>,
    pub(crate) stores: Stores,
    /// Whether other replicas work too, on other objects.
    pub(crate) is_sharded: bool,
    /// `None` with `.events(false)`.
    pub(crate) recorder: Option<Arc<EventRecorder>>,
    pub(crate) settings: Settings,
    pub(crate) states: Values,
    pub(crate) scope: Scope,
    /// The ids of the kinds that `.sensitive::<K>()` names.
    pub(crate) sensitive: Vec<String>,
    /// The `#[crd]` kinds.
    pub(crate) owned: Arc<[(KindRef, OwnedStatus)]>,
    pub(crate) observers: Vec<Arc<dyn Observer>>,
    /// For those that belong to no handled kind.
    pub(crate) warnings: Arc<Warnings>,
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

    pub(crate) fn owned(&self, kind: &KindRef) -> Option<&OwnedStatus> {
        OwnedStatus::find(&self.owned, kind)
    }

    /// A wait while the object is not ready, and a permanent error if it has failed.
    pub(crate) fn check_ready(&self, kind: &KindRef, key: &Key, object: &Value) -> Result<()> {
        // Its CRD may lack the default that says so.
        let is_unseen =
            self.owned(kind).is_some_and(|owned| owned.is_handled) && object["status"]["observedGeneration"].is_null();
        let verdict = if is_unseen { Err(Unready::unobserved()) } else { readiness::check(kind, object) };
        let (name, reason) =
            (kind.name(), |text: String| if self.is_sensitive(kind) { String::new() } else { format!(": {text}") });
        verdict.map_err(|unready| match unready {
            Unready::InProgress(why) => {
                Error::new(Next::Wait(None), format_args!("waiting for {name} {key} to be ready{}", reason(why)))
            }
            Unready::Failed(why) => Error::permanent(format_args!("{name} {key} has failed{}", reason(why))),
        })
    }

    pub(crate) fn post(&self, event: &Event<'_>) {
        if let Some(recorder) = self.recorder.as_ref().filter(|_| self.may_act()) {
            recorder.post(&self.connection.names.operator, event);
        }
    }
}
