//! One attempt's children of one kind: their names, and the requests that `apply` and `prune` are made of.

use super::{
    cleanup,
    decide::{Refusal, Verdict, decide_on_ownership},
    ownership::{NameError, Ownership, Parent},
};
use crate::{
    cache::{store::Store, subscribers::Topic},
    client::{
        error::ApiError,
        objects::{Endpoint, Objects},
    },
    config::handler::ChildOptions,
    context::cluster::Cluster,
    error::{Error, Next, Result},
    invoke::attempt::Attempt,
    object::cached::{Key, Object},
    state::document::Purpose,
    writer::error::WriteError,
};
use serde_json::Value;
use std::{sync::Arc, time::Duration};

pub(super) const MAX_TRIES: usize = 8;

#[derive(Clone)]
pub(crate) struct ChildSet {
    pub(crate) attempt: Arc<Attempt>,
    pub(crate) store: Arc<Store>,
    /// For children that name no namespace. Without it they go to the parent's.
    pub(crate) namespace: Option<String>,
    pub(crate) options: ChildOptions,
}

impl ChildSet {
    pub(crate) fn parent(&self) -> Parent<'_> {
        Parent::new(&self.attempt.context().config, &self.attempt.view.object)
    }

    fn cluster(&self) -> &Cluster {
        &self.attempt.context().cluster
    }

    pub(super) fn objects(&self) -> Objects<'_> {
        self.cluster().objects(&self.store.kind)
    }

    /// The child's kind and name, for messages.
    pub(crate) fn describe(&self, key: &Key) -> String {
        format!("{} {key}", self.store.kind.name())
    }

    pub(super) fn failure(&self, key: &Key, error: &ApiError) -> Error {
        let is_sensitive =
            self.cluster().is_sensitive(&self.store.kind) || self.attempt.context().config.is_sensitive();
        Error::retry(error.describe(is_sensitive)).prefixed(self.describe(key))
    }

    pub(super) fn refusal(&self, key: &Key, refusal: &Refusal) -> Error {
        Error::retry(format_args!("{} {refusal}", self.describe(key)))
    }

    pub(crate) fn wait_for(&self, key: &Key, what: &str) -> Error {
        Error::new(Next::Wait(None), format_args!("waiting for {} {what}", self.describe(key)))
    }

    pub(crate) fn key(&self, name: &str) -> Result<Key> {
        self.watched(self.parent().key(&self.store.kind, self.namespace.as_deref(), name))
    }

    /// `suffix` completes a `generateName`.
    pub(crate) fn key_for(&self, wanted: &Value, suffix: impl FnOnce(&str) -> Option<String>) -> Result<Key> {
        self.watched(self.parent().key_for(&self.store.kind, wanted, self.namespace.as_deref(), suffix))
    }

    fn watched(&self, key: Result<Key, NameError>) -> Result<Key> {
        let key = key.map_err(Error::permanent)?;
        if !self.cluster().watches(&self.store, &key) {
            return Err(Error::permanent(format_args!(
                "{} is in a namespace that this operator does not watch; add it with -n",
                self.describe(&key)
            )));
        }
        self.attempt.subscriptions.require(&self.store, key.namespace())?;
        Ok(key)
    }

    /// Our children among `objects`.
    pub(crate) fn ours(&self, objects: Vec<Arc<Object>>) -> Result<Vec<(Arc<Object>, Value)>> {
        let mut ours = Vec::new();
        for object in objects.into_iter().filter(|object| self.cluster().scope.admits(&object.key)) {
            let value = object.value()?;
            if matches!(self.parent().ownership(&object.key, &value), Ownership::Ours | Ownership::Unlinked) {
                ours.push((object, value));
            }
        }
        Ok(ours)
    }

    pub(crate) fn subscribe(&self, key: &Key) {
        self.attempt.subscriptions.subscribe(&self.store, Topic::Object(key.clone()));
    }

    /// Puts the reply to a write in the caches, where it must not wake the handler that caused it.
    pub(super) fn cache_own_write(&self, object: Arc<Object>) -> Arc<Object> {
        self.cluster().stores.written(&self.store, &object);
        self.attempt.subscriptions.changes.forget(&(object.uid.clone(), Some(object.version)));
        object
    }

    pub(super) async fn fetch(&self, key: &Key) -> Result<Option<Arc<Object>>> {
        let found = self.objects().get(key).await.map_err(|error| self.failure(key, &error))?;
        // What this brings is someone else's change, so it does wake the handler.
        Ok(found.inspect(|found| self.cluster().stores.written(&self.store, found)))
    }

    /// Asks the server, as the cache may lag behind a deletion of the parent, which may have orphaned its children.
    pub(super) async fn check_parent_is_alive(&self) -> Result<()> {
        if self.attempt.writer.fetch().await.map_err(WriteError::into_wait)?.terminating {
            return Err(Error::wait(Duration::from_secs(1), "the parent is being deleted"));
        }
        Ok(())
    }

    /// Gives `live` our labels and owner reference. `None` if it has changed meanwhile.
    pub(super) async fn adopt(&self, key: &Key, live: &Value) -> Result<Option<Arc<Object>>> {
        self.check_parent_is_alive().await?;
        match self.objects().merge(key, Endpoint::Main, &self.parent().link(key, live), false).await {
            Ok(written) => Ok(Some(self.cache_own_write(written.object))),
            Err(error) if error.is(409) || error.is(404) => Ok(None),
            Err(error) => Err(self.failure(key, &error)),
        }
    }

    /// Our child at `key`. If the cache lacks it, this asks the server, as its label may have been removed.
    pub(crate) async fn find(&self, key: &Key) -> Result<Option<Arc<Object>>> {
        let mut cached = self.store.get(key);
        for _ in 0..MAX_TRIES {
            let live = if cached.is_some() { cached.take() } else { self.fetch(key).await? };
            let Some(live) = live else { return Ok(None) };
            let value = live.value()?;
            match decide_on_ownership(&self.parent(), key, &value, self.options) {
                // The creation may have failed for this very object, which must not hold up the cleanup as well.
                Verdict::Refuse(_) if self.attempt.job.purpose == Purpose::Delete => return Ok(None),
                Verdict::Refuse(refusal) => return Err(self.refusal(key, &refusal)),
                Verdict::Adopt => cached = self.adopt(key, &value).await?,
                _ => return Ok(Some(live)),
            }
        }
        Err(self.failure(key, &ApiError::Contended))
    }

    pub(crate) async fn delete(&self, child: &Arc<Object>) -> Result<()> {
        let forget = |version| self.attempt.subscriptions.changes.forget(&(child.uid.clone(), version));
        let released = cleanup::release(self.cluster(), &self.parent(), &self.store, child, true, forget).await;
        released.map_err(|error| self.failure(&child.key, &error))
    }
}
