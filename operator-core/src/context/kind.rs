//! One kind at run time: its configuration, its stores, and how to report on its objects.

use super::{
    claims::Claims,
    cluster::Cluster,
    report::Report,
    rollout::Rollout,
    shutdown::Shutdown,
    spans::{handler_span, object_span},
    stores::Stores,
    warnings::{WarnOnce, Warnings},
};
use crate::{
    cache::{store::Store, subscribers::Topic, subscriptions::Subscriptions},
    client::events::Event,
    config::kind::KindConfig,
    error::Result,
    object::{
        cached::{Key, Object, ParentId},
        metadata::parent_label,
    },
    plan::job::{Job, Outcome},
};
use parking_lot::Mutex;
use std::{cell::LazyCell, collections::BTreeSet, sync::Arc, time::Duration};
use tracing::Span;

pub(crate) struct KindContext {
    pub(crate) config: Arc<KindConfig>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) store: Arc<Store>,
    /// The stores of the kinds that its handlers make.
    pub(crate) child_stores: Vec<Arc<Store>>,
    pub(crate) shutdown: Shutdown,
    /// One for each `#[child]` function with `rollout`.
    pub(crate) rollouts: Arc<[Rollout]>,
    pub(crate) claims: Arc<Claims>,
    pub(crate) warnings: Arc<Warnings>,
    /// The ids of the handlers that have set `Ready` on any object.
    pub(crate) ready_setters: Arc<Mutex<BTreeSet<String>>>,
}

impl KindContext {
    pub(crate) fn new(
        config: Arc<KindConfig>,
        cluster: Arc<Cluster>,
        store: Arc<Store>,
        shutdown: Shutdown,
    ) -> Arc<Self> {
        let mut child_stores: Vec<Arc<Store>> = Vec::new();
        let kinds = config.handlers.iter().flat_map(|handler| &handler.needs.children);
        for store in kinds.filter_map(|kind| Stores::find(&cluster.stores.children, kind)) {
            if !child_stores.iter().any(|known| Arc::ptr_eq(known, store)) {
                child_stores.push(store.clone());
            }
        }
        let (claims, warnings, ready_setters) = Default::default();
        let (handlers, sharded) = (config.handlers.iter().enumerate(), cluster.is_sharded.then(|| config.clone()));
        let rollouts = handlers
            .filter_map(|(at, handler)| Some(Rollout::new(at, &handler.id, handler.rollout()?, sharded.clone())))
            .collect();
        Arc::new(Self { config, cluster, store, child_stores, shutdown, rollouts, claims, warnings, ready_setters })
    }

    /// The same for the objects of one slot, whose work has its own write fence and can end by itself.
    pub(crate) fn for_slot(&self, cluster: Arc<Cluster>) -> Arc<Self> {
        Arc::new(Self {
            config: self.config.clone(),
            cluster,
            store: self.store.clone(),
            child_stores: self.child_stores.clone(),
            shutdown: self.shutdown.child(),
            rollouts: self.rollouts.clone(),
            claims: self.claims.clone(),
            warnings: self.warnings.clone(),
            ready_setters: self.ready_setters.clone(),
        })
    }

    /// A wait, if a store that the handler needs for this object does not work.
    pub(crate) fn check_stores(&self, handler: usize, key: &Key, subscriptions: &Subscriptions) -> Result<()> {
        let handler = &self.config.handlers[handler];
        // A `#[child]` waits for its kind only once it returns an object.
        let returned = handler.child_kind.as_ref().and_then(|kind| Stores::find(&self.cluster.stores.children, kind));
        let is_read = |store: &Store| handler.needs.caches.iter().any(|kind| kind.resource == store.kind.resource);
        let is_spared =
            |store| returned.is_some_and(|own| Arc::ptr_eq(own, store) && own.is_unserved() && !is_read(own));
        let needed = self.cluster.stores.needed_by(&handler.needs, key.namespace());
        needed
            .filter(|(store, _)| !is_spared(store))
            .try_for_each(|(store, namespace)| subscriptions.require(store, namespace))
    }

    pub(crate) fn span(&self, key: &Key) -> Span {
        object_span(&self.config.kind, key)
    }

    pub(crate) fn handler_span(&self, key: &Key, handler: usize) -> Span {
        handler_span(&self.config.kind, key, &self.config.handlers[handler].id)
    }

    /// Posts a Warning Event of the SDK's own. An in-memory operator may have no right to, so it posts none.
    pub(crate) fn post_warning(&self, object: &Object, reason: &str, topic: &str, message: &str) {
        if !self.config.in_memory {
            self.cluster.post(&Event { kind: &self.config.kind, object, warning: true, reason, topic, message });
        }
    }

    /// A warning in the log, and the same as an Event.
    pub(crate) fn warn(&self, object: &Object, reason: &str, topic: &str, message: &str) {
        self.span(&object.key).in_scope(|| tracing::warn!("{message}"));
        self.post_warning(object, reason, topic, message);
    }

    /// A line in the log, and the same as a Normal Event.
    pub(crate) fn report(&self, object: &Object, reason: &str, topic: &str, message: &str) {
        tracing::info!("{message}");
        if !self.config.in_memory {
            self.cluster.post(&Event { kind: &self.config.kind, object, warning: false, reason, topic, message });
        }
    }

    pub(crate) fn warn_of_pruning(&self, object: &Object, fields: &[String]) {
        for field in fields.iter().filter(|field| self.warnings.is_first(WarnOnce::Pruned, field)) {
            let message = format!(
                "the API server dropped {field}, which the schema of {} does not have. Add the field to its CRD and \
                 install that again, or send the result to an existing field with `result = status.…`",
                self.config.kind.id()
            );
            self.warn(object, "FieldPruned", field, &message);
        }
    }

    pub(crate) fn notify_observers(&self, object: &Object, job: &Job, outcome: Outcome, duration: Duration) {
        if self.cluster.observers.is_empty() || job.is_hook {
            return;
        }
        let report = Report {
            kind: self.config.kind.name().to_owned(),
            namespace: object.key.namespace().map(str::to_owned),
            name: object.key.name().to_owned(),
            handler: self.config.handlers[job.handler].id.clone(),
            cause: job.cause,
            outcome,
            duration,
        };
        self.cluster.observers.iter().for_each(|observer| observer.attempted(&report));
    }

    pub(crate) fn has_children(&self, parent: &Key) -> bool {
        let parent = LazyCell::new(|| ParentId::of(&parent_label(&self.config.kind, parent)));
        self.child_stores.iter().any(|store| store.has_children(*parent))
    }

    /// The cached objects with this parent's label.
    pub(crate) fn children_of(&self, parent: &Key) -> Vec<Arc<Object>> {
        if self.child_stores.is_empty() {
            return Vec::new();
        }
        let topic = Topic::children(&parent_label(&self.config.kind, parent));
        self.child_stores.iter().flat_map(|store| store.read(&topic)).collect()
    }
}
