//! One kind, ready to be handled: its rules, its functions and its stores.

use super::cluster::Cluster;
use crate::invoke::attempt::Attempt;
use crate::{
    cache::{store::Store, subscribers::Topic},
    children::ownership::parent_label,
    client::{events::Event, log_throttle::LogThrottle, objects::Objects},
    config::kind::KindConfig,
    error::Result,
    object::{
        cached::{Key, Object},
        kind::KindRef,
    },
};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};
use tracing::Span;

pub(crate) type Function = Arc<dyn Fn(Arc<Attempt>) -> BoxFuture<'static, Result<()>> + Send + Sync>;

/// A handler's code.
#[derive(Clone)]
pub(crate) struct Code {
    pub(crate) function: Function,
    /// By trigger.
    pub(crate) hooks: Vec<Option<Function>>,
}

pub(crate) struct KindContext {
    pub(crate) kind_config: Arc<KindConfig>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) store: Arc<Store>,
    pub(crate) code: Vec<Code>,
    pub(crate) child_stores: Vec<Arc<Store>>,
    /// The stores that must be full before a handler runs.
    pub(crate) needed: Vec<Arc<Store>>,
    pub(crate) heirs: tokio::sync::OnceCell<crate::children::unlabelled::UnlabelledChildren>,
    /// The UIDs of the parents for which a guest of the ledger is about to make a child that needs our finalizer.
    pub(crate) announced_children: Mutex<HashSet<Arc<str>>>,
    pub(crate) outage: Mutex<LogThrottle>,
    /// The advice that has been given.
    pub(crate) said: Mutex<HashMap<Advice, HashSet<String>>>,
}

/// What is said only once about each subject.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Advice {
    Blocking,
    Pruned,
    Skipped,
    StatusAlone,
}

/// Puts the object, and the handler if there is one, on each log line. At error level, so that no filter drops it.
pub(crate) fn handling_span(kind: &KindRef, key: &Key, handler: Option<&str>) -> Span {
    let kind = kind.name();
    // A target of its own, so that the filter which lets it pass does not silence this module's warnings.
    tracing::error_span!(target: "operator_core::handling", parent: None, "handling", kind, object = %key, handler)
}

impl KindContext {
    pub(crate) fn objects<'a>(&'a self, kind: &'a KindRef) -> Objects<'a> {
        Objects { connection: &self.cluster.connection, kind }
    }

    pub(crate) fn span(&self, key: &Key, handler: Option<usize>) -> Span {
        handling_span(
            &self.kind_config.kind,
            key,
            handler.map(|handler| self.kind_config.handlers[handler].id.as_str()),
        )
    }

    /// Posts a Warning Event of the SDK's own. An in-memory operator may have no right to.
    pub(crate) fn warn(&self, object: &Object, reason: &str, topic: &str, message: &str) {
        if !self.kind_config.in_memory {
            self.post(&Event { kind: &self.kind_config.kind, object, warning: true, reason, topic, message });
        }
    }

    /// The same, and a warning in the log.
    pub(crate) fn complain(&self, object: &Object, reason: &str, topic: &str, message: &str) {
        self.span(&object.key, None).in_scope(|| tracing::warn!("{message}"));
        self.warn(object, reason, topic, message);
    }

    pub(crate) fn post(&self, event: &Event<'_>) {
        if let Some(recorder) = self.cluster.recorder.as_ref().filter(|_| self.cluster.may_act()) {
            recorder.post(&self.kind_config.names.operator, event);
        }
    }

    pub(crate) fn is_first(&self, advice: Advice, subject: &str) -> bool {
        // Subjects come from users, so there could be any number of them.
        const MOST: usize = 1000;
        let mut said = self.said.lock();
        let subjects = said.entry(advice).or_default();
        subjects.len() < MOST && !subjects.contains(subject) && subjects.insert(subject.to_owned())
    }

    pub(crate) fn warn_of_pruning(&self, object: &Object, kind: &KindRef, fields: &[String]) {
        for field in fields.iter().filter(|field| self.is_first(Advice::Pruned, &format!("{} {field}", kind.id()))) {
            let message = format!(
                "the API server dropped {field}, which the schema of {} does not have. Add the field to its CRD and \
                 install that again, or send the result to an existing field with `result = status.…`",
                kind.id()
            );
            self.complain(object, "FieldPruned", field, &message);
        }
    }

    pub(crate) fn children_of(&self, parent: &Key) -> Vec<Arc<Object>> {
        if self.child_stores.is_empty() {
            return Vec::new();
        }
        let topic = Topic::Parent(parent_label(&self.kind_config.kind, parent));
        self.child_stores.iter().flat_map(|store| store.read(&topic)).collect()
    }
}
