//! Who reads other objects through `Cache` or `Lookup`: an attempt of a handler, or a webhook for one request.

use super::global::Global;
use crate::{
    cache::{store::Store, subscribers::Topic},
    context::cluster::Cluster,
    error::{Error, Next, Result},
    invoke::attempt::Attempt,
    object::{
        cached::{Key, Object},
        kind::{Kind, KindRef, decode},
    },
};
use serde_json::Value;
use std::sync::Arc;

#[derive(Clone)]
pub(super) struct Reader {
    pub(super) cluster: Arc<Cluster>,
    /// That of the object that is handled or admitted.
    namespace: Option<String>,
    pub(super) attempt: Option<Arc<Attempt>>,
}

impl Reader {
    pub(super) fn of_attempt(attempt: &Arc<Attempt>) -> Self {
        let (cluster, namespace) = (attempt.context().cluster.clone(), attempt.object.key.namespace().map(Into::into));
        Self { cluster, namespace, attempt: Some(attempt.clone()) }
    }

    pub(super) fn of_webhook(global: &Global) -> Result<Self> {
        let cluster = global
            .cluster
            .clone()
            .ok_or_else(|| Error::permanent("only handlers, validators and mutators can take `Cache` or `Lookup`"))?;
        Ok(Self { cluster, namespace: global.namespace.clone(), attempt: None })
    }

    /// Where a name without a namespace is looked for.
    pub(super) fn own_namespace(&self, kind: &KindRef) -> Result<&str> {
        match self.namespace.as_deref() {
            None if kind.namespaced => Err(Error::permanent("the handled object has no namespace; use `get_in`")),
            namespace => Ok(namespace.unwrap_or_default()),
        }
    }

    /// What is not watched would look absent, and a `#[child]` would prune on that.
    pub(super) fn key(&self, kind: &KindRef, namespace: &str, name: &str) -> Result<Key> {
        let key = Key::new(Some(namespace).filter(|_| kind.namespaced), name);
        if kind.namespaced && !self.cluster.scope.admits_name(namespace) {
            return Err(Error::permanent(format_args!(
                "this operator does not watch the namespace {namespace}; add it with `Operator::namespaces` or -n"
            )));
        }
        Ok(key)
    }

    pub(super) fn read(&self, store: &Arc<Store>, topic: &Topic) -> Vec<Arc<Object>> {
        self.attempt.as_ref().map_or_else(|| store.read(topic), |attempt| attempt.read(store, topic))
    }
}

pub(super) fn waiting_for(kind: &KindRef, key: &Key, what: &str) -> Error {
    Error::new(Next::Wait(None), format_args!("waiting for {} {key} {what}", kind.name()))
}

pub(super) fn typed<T: Kind>(cluster: &Cluster, kind: &KindRef, object: &Object) -> Result<T> {
    if let Some(decoded) = cluster.owned(kind).is_none().then(|| object.decode()).flatten() {
        return Ok(decoded);
    }
    let value =
        object.value().map_err(|error| Error::from(error).prefixed(format_args!("{} {}", kind.name(), object.key)))?;
    typed_value(cluster, kind, &object.key, &value)
}

pub(super) fn typed_value<T: Kind>(cluster: &Cluster, kind: &KindRef, key: &Key, value: &Value) -> Result<T> {
    let shown = cluster.owned(kind).and_then(|owned| owned.without_unwritten(value));
    decode(shown.as_ref().unwrap_or(value)).map_err(|error| {
        Error::retry(error.describe(cluster.is_sensitive(kind))).prefixed(format_args!("{} {key}", kind.name()))
    })
}
