//! Making, finding and removing the children of one kind, for one attempt.

use super::{
    drift,
    ownership::{MadeBy, Origin, Ownership, Parent, has_finalizer},
};
use crate::{
    cache::{store::Store, subscribers::Topic},
    client::{
        error::ApiError,
        objects::{Endpoint, Objects},
    },
    config::handler::{ChildOptions, HandlerConfig, On},
    error::{Error, Next, Result},
    object::cached::{Key, Object},
    state::document::Purpose,
};
use crate::{
    invoke::attempt::{Attempt, unstored},
    writer::transaction::Role,
};
use serde_json::Value;
use std::{sync::Arc, time::Duration};

const MAX_TRIES: usize = 8;

#[derive(Clone)]
pub(crate) struct ChildSet {
    pub(crate) attempt: Arc<Attempt>,
    pub(crate) store: Arc<Store>,
    /// For children that name none; else the parent's.
    pub(crate) namespace: Option<String>,
    pub(crate) options: ChildOptions,
}

impl ChildSet {
    pub(crate) fn parent(&self) -> Parent<'_> {
        let kind_config = &self.attempt.context().kind_config;
        Parent { kind: &kind_config.kind, names: &kind_config.names, object: &self.attempt.view.object }
    }

    pub(super) fn objects(&self) -> Objects<'_> {
        self.attempt.context().objects(&self.store.kind)
    }

    pub(crate) fn about(&self, key: &Key) -> String {
        format!("{} {key}", self.store.kind.name())
    }

    pub(super) fn failure(&self, key: &Key, error: &ApiError) -> Error {
        let is_sensitive = self.attempt.context().cluster.is_sensitive(&self.store.kind)
            || self.attempt.context().kind_config.is_sensitive();
        Error::retry(error.describe(is_sensitive)).prefixed(self.about(key))
    }

    pub(super) fn contended(&self, key: &Key) -> Error {
        Error::retry(format_args!("{} keeps changing under our writes", self.about(key)))
    }

    pub(crate) fn key(&self, name: &str) -> Result<Key> {
        self.watched(self.parent().key(&self.store.kind, self.namespace.as_deref(), name))
    }

    pub(crate) fn place(&self, wanted: &Value, suffix: impl FnOnce(&str) -> Option<String>) -> Result<Key> {
        self.watched(self.parent().place(&self.store.kind, wanted, self.namespace.as_deref(), suffix))
    }

    pub(super) fn watched(&self, key: Result<Key, String>) -> Result<Key> {
        let key = key.map_err(Error::permanent)?;
        if !self.attempt.context().cluster.watches(&self.store, &key) {
            return Err(Error::permanent(format_args!(
                "{} is in a namespace that this operator does not watch; add it with -n",
                self.about(&key)
            )));
        }
        Ok(key)
    }

    /// Our children among `objects`.
    pub(crate) fn ours(&self, objects: Vec<Arc<Object>>) -> Result<Vec<(Arc<Object>, Value)>> {
        let mut ours = Vec::new();
        for object in objects.into_iter().filter(|object| self.attempt.context().cluster.scope.admits(&object.key)) {
            let value = object.value().map_err(Error::retry)?;
            if matches!(self.parent().ownership(&object.key, &value), Ownership::Ours | Ownership::Unlinked) {
                ours.push((object, value));
            }
        }
        Ok(ours)
    }

    /// Puts the reply to a write in the caches, where it must not wake the handler that caused it.
    pub(super) fn take_in(&self, object: Arc<Object>) -> Arc<Object> {
        self.attempt.context().cluster.stores.written(&self.store, &object);
        self.attempt.subscriptions.signal.forget(&(object.uid.clone(), Some(object.version)));
        object
    }

    pub(super) async fn fetch(&self, key: &Key) -> Result<Option<Arc<Object>>> {
        let found = self.objects().get(key).await.map_err(|error| self.failure(key, &error))?;
        // What this brings is someone else's change, so it does wake the handler.
        Ok(found.inspect(|found| self.attempt.context().cluster.stores.written(&self.store, found)))
    }

    /// The cache may lag behind a deletion of the parent, and with `--cascade=orphan` its children must be let go.
    pub(super) async fn confirm_parent(&self) -> Result<()> {
        if self.attempt.writer.fetch().await.map_err(unstored)?.terminating {
            return Err(Error::wait(Duration::from_secs(1), "the parent is being deleted"));
        }
        Ok(())
    }

    /// Has the parent's finalizer in place before a child exists that only we can remove.
    pub(super) async fn track(&self) -> Result<()> {
        let attempt = &self.attempt;
        let is_tracked = {
            let mut transaction = attempt.writer.transaction.lock();
            let is_tracked =
                transaction.has_stored_children() && (transaction.view().is_held() || transaction.object().terminating);
            if !is_tracked {
                if transaction.role == Role::EditsOnly {
                    attempt.context().announced_children.lock().insert(attempt.object.uid.clone());
                }
                (transaction.document.children, transaction.finalizer) =
                    (true, Some(!attempt.context().kind_config.in_memory).filter(|may| *may));
            }
            is_tracked
        };
        if is_tracked { Ok(()) } else { attempt.flush().await }
    }

    /// Makes `wanted` exist at `key`. Unless `maker` is `Create`, it also brings an existing child in line.
    pub(crate) async fn ensure(&self, key: &Key, wanted: Value, made_by: MadeBy) -> Result<Arc<Object>> {
        let (attempt, parent) = (&self.attempt, self.parent());
        let body = parent.body(
            &self.store.kind,
            key,
            wanted,
            Origin { made_by, handler: &attempt.handler().id },
            self.options.protect,
        );
        if self.options.protect || !parent.can_own(key) {
            self.track().await?;
        }
        let mut live = self.store.get(key);
        for _ in 0..MAX_TRIES {
            let mut guarded = body.clone();
            if let Some(object) = &live {
                let Some((object, value)) = self.claim(object).await? else {
                    live = self.fetch(key).await?;
                    continue;
                };
                if object.terminating && !has_finalizer(&value, &parent.names.protection) {
                    self.subscribe(key);
                    live = self.store.get(key);
                    if live.as_ref().is_some_and(|live| live.uid == object.uid) {
                        return Err(self.wait_for(key, "to go before it is made again"));
                    }
                    continue;
                }
                self.check_origin(key, &value)?;
                if made_by == MadeBy::Create || drift::is_settled(&body, &value, parent.names) {
                    return Ok(object);
                }
                // Our checks hold for this version alone.
                guarded["metadata"]["resourceVersion"] = value["metadata"]["resourceVersion"].clone();
                guarded["metadata"]["uid"] = value["metadata"]["uid"].clone();
                live = Some(object);
            } else {
                if attempt.is_repeat {
                    self.confirm_parent().await?;
                }
                // No object has this version, so the apply can create but never lands on a stranger's object.
                guarded["metadata"]["resourceVersion"] = "1".into();
            }
            match (self.objects().apply(key, &guarded).await, live) {
                (Ok(written), _) => return Ok(self.take_in(written.object)),
                (Err(error), _) if error.is(409) => live = self.fetch(key).await?,
                (Err(error), Some(object)) if error.is(422) => {
                    live = self.fetch(key).await?;
                    if live.as_ref().is_some_and(|live| live.uid == object.uid) {
                        if self.replace_same_named_items(&object, &body).await? {
                            live = self.fetch(key).await?;
                        } else {
                            self.delete_for_recreation(&object, &body, &error).await?;
                            live = self.store.get(key);
                        }
                    }
                }
                (Err(error), _) => return Err(self.failure(key, &error)),
            }
        }
        Err(self.contended(key))
    }

    /// Gives an object all our marks, if it is ours. `None` if it has changed meanwhile.
    pub(super) async fn claim(&self, object: &Arc<Object>) -> Result<Option<(Arc<Object>, Value)>> {
        let (key, value) = (&object.key, object.value().map_err(Error::retry)?);
        let problem = match self.parent().ownership(key, &value) {
            Ownership::Ours => return Ok(Some((object.clone(), value))),
            Ownership::Foreign => {
                Some("belongs to another owner, and is left alone. Remove it, or choose another name")
            }
            Ownership::Unowned if !self.options.adopt => {
                Some("exists and is not ours, so it is left alone. Remove it, choose another name, or ask for `adopt`")
            }
            Ownership::Unlinked | Ownership::Unowned => None,
        };
        if let Some(problem) = problem {
            return Err(Error::retry(format_args!("{} {problem}", self.about(key))));
        }
        if self.attempt.view.is_terminating() {
            // It may be an orphan by the user's wish, so a delete handler can use it but not tie it back on.
            return Ok(Some((object.clone(), value)));
        }
        self.confirm_parent().await?;
        match self.objects().merge(key, Endpoint::Main, &self.parent().link(key, &value), false).await {
            Ok(written) => {
                Ok(Some((self.take_in(written.object.clone()), written.object.value().map_err(Error::retry)?)))
            }
            Err(error) if error.is(409) || error.is(404) => Ok(None),
            Err(error) => Err(self.failure(key, &error)),
        }
    }

    pub(super) fn is_strangers(&self, object: &Object) -> Result<bool> {
        let ownership = self.parent().ownership(&object.key, &object.value().map_err(Error::retry)?);
        Ok(ownership == Ownership::Foreign || ownership == Ownership::Unowned && !self.options.adopt)
    }

    pub(super) fn is_mine(&self, origin: Origin<'_>) -> bool {
        is_by(origin, self.attempt.handler())
    }

    pub(super) fn check_origin(&self, key: &Key, child: &Value) -> Result<()> {
        let kind_config = &self.attempt.context().kind_config;
        let is_live = |origin: &Origin<'_>| {
            kind_config
                .handlers
                .iter()
                .any(|config| is_by(*origin, config) && config.has(|on| matches!(on, On::Child(_))))
        };
        match Origin::of(child, &kind_config.names)
            .filter(|origin| origin.made_by == MadeBy::Child && !self.is_mine(*origin) && is_live(origin))
        {
            Some(origin) => Err(Error::retry(format_args!(
                "{} is already returned by the handler {}. Two handlers cannot keep one object: give it another name",
                self.about(key),
                origin.handler
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn wait_for(&self, key: &Key, what: &str) -> Error {
        Error::new(Next::Wait(None), format_args!("waiting for {} {what}", self.about(key)))
    }

    pub(crate) fn subscribe(&self, key: &Key) {
        self.attempt.subscriptions.subscribe(&self.store, Topic::Object(key.clone()));
    }

    /// Our child at `key`, asking the server if the cache lacks it: its label may have been removed.
    pub(crate) async fn find(&self, key: &Key) -> Result<Option<(Arc<Object>, Value)>> {
        let mut live = self.store.get(key);
        for _ in 0..MAX_TRIES {
            let Some(object) = (if live.is_some() { live.take() } else { self.fetch(key).await? }) else {
                return Ok(None);
            };
            // The creation may have failed for this very object, which must not hold up the cleanup as well.
            if self.attempt.job.purpose == Purpose::Delete && self.is_strangers(&object)? {
                return Ok(None);
            }
            if let Some(found) = self.claim(&object).await? {
                return Ok(Some(found));
            }
        }
        Err(self.contended(key))
    }

    pub(crate) async fn delete(&self, object: &Arc<Object>) -> Result<()> {
        let forget = |version| self.attempt.subscriptions.signal.forget(&(object.uid.clone(), version));
        let context = self.attempt.context();
        let removed =
            crate::children::cleanup::remove(context, &self.parent(), &self.store, object, true, forget).await;
        removed.map_err(|error| self.failure(&object.key, &error))
    }
}

fn is_by(origin: Origin<'_>, config: &HandlerConfig) -> bool {
    config.ids().any(|id| id == origin.handler)
}
