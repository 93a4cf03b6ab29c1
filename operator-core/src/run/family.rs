//! Making, finding and removing the children of one kind, for one attempt.

mod converge;
mod repair;

use super::{
    attempt::{Attempt, unstored},
    ledger::Role,
};
use crate::{
    api::{
        error::ApiError,
        objects::{Endpoint, Objects},
    },
    cache::{store::Store, subscribers::Topic},
    model::{
        child::{Kinship, Maker, Origin, Parent, has_finalizer},
        document::Purpose,
        drift,
        error::{Error, Next, Result},
        object::{Key, Object},
        spec::{ChildOptions, On, Spec},
    },
};
use serde_json::Value;
use std::{sync::Arc, time::Duration};

const MOST_ROUNDS: usize = 8;

#[derive(Clone)]
pub(crate) struct Family {
    pub(crate) attempt: Arc<Attempt>,
    pub(crate) store: Arc<Store>,
    /// For children that name none; else the parent's.
    pub(crate) namespace: Option<String>,
    pub(crate) options: ChildOptions,
}

impl Family {
    pub(crate) fn parent(&self) -> Parent<'_> {
        let rules = &self.attempt.served().rules;
        Parent { kind: &rules.kind, names: &rules.names, object: &self.attempt.view.object }
    }

    fn objects(&self) -> Objects<'_> {
        self.attempt.served().objects(&self.store.kind)
    }

    pub(crate) fn about(&self, key: &Key) -> String {
        format!("{} {key}", self.store.kind.name())
    }

    fn failure(&self, key: &Key, error: &ApiError) -> Error {
        let is_sensitive =
            self.attempt.served().env.is_sensitive(&self.store.kind) || self.attempt.served().rules.is_sensitive();
        Error::retry(error.describe(is_sensitive)).prefixed(self.about(key))
    }

    fn contended(&self, key: &Key) -> Error {
        Error::retry(format_args!("{} keeps changing under our writes", self.about(key)))
    }

    pub(crate) fn key(&self, name: &str) -> Result<Key> {
        self.watched(self.parent().key(&self.store.kind, self.namespace.as_deref(), name))
    }

    pub(crate) fn place(&self, wanted: &Value, suffix: impl FnOnce(&str) -> Option<String>) -> Result<Key> {
        self.watched(self.parent().place(&self.store.kind, wanted, self.namespace.as_deref(), suffix))
    }

    fn watched(&self, key: Result<Key, String>) -> Result<Key> {
        let key = key.map_err(Error::permanent)?;
        if !self.attempt.served().env.watches(&self.store, &key) {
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
        for object in objects.into_iter().filter(|object| self.attempt.served().env.scope.admits(&object.key)) {
            let value = object.value().map_err(Error::retry)?;
            if matches!(self.parent().kinship(&object.key, &value), Kinship::Ours | Kinship::Estranged) {
                ours.push((object, value));
            }
        }
        Ok(ours)
    }

    /// Puts the reply to a write in the caches, where it must not wake the handler that caused it.
    fn take_in(&self, object: Arc<Object>) -> Arc<Object> {
        self.attempt.served().env.stores.written(&self.store, &object);
        self.attempt.reads.signal.forget(&(object.uid.clone(), Some(object.version)));
        object
    }

    async fn fetch(&self, key: &Key) -> Result<Option<Arc<Object>>> {
        let found = self.objects().get(key).await.map_err(|error| self.failure(key, &error))?;
        // What this brings is someone else's change, so it does wake the handler.
        Ok(found.inspect(|found| self.attempt.served().env.stores.written(&self.store, found)))
    }

    /// The cache may lag behind a deletion of the parent, and with `--cascade=orphan` its children must be let go.
    async fn confirm_parent(&self) -> Result<()> {
        if self.attempt.session.fetch().await.map_err(unstored)?.terminating {
            return Err(Error::wait(Duration::from_secs(1), "the parent is being deleted"));
        }
        Ok(())
    }

    /// Has the parent's finalizer in place before a child exists that only we can remove.
    async fn track(&self) -> Result<()> {
        let attempt = &self.attempt;
        let is_tracked = {
            let mut ledger = attempt.session.ledger.lock();
            let is_tracked = ledger.has_stored_children() && (ledger.view().is_held() || ledger.object().terminating);
            if !is_tracked {
                if ledger.role == Role::Guest {
                    attempt.served().announced_children.lock().insert(attempt.object.uid.clone());
                }
                (ledger.document.children, ledger.finalizer) =
                    (true, Some(!attempt.served().rules.in_memory).filter(|may| *may));
            }
            is_tracked
        };
        if is_tracked { Ok(()) } else { attempt.flush().await }
    }

    /// Makes `wanted` exist at `key`. Unless `maker` is `Create`, it also brings an existing child in line.
    pub(crate) async fn ensure(&self, key: &Key, wanted: Value, maker: Maker) -> Result<Arc<Object>> {
        let (attempt, parent) = (&self.attempt, self.parent());
        let body = parent.body(
            &self.store.kind,
            key,
            wanted,
            Origin { maker, handler: &attempt.spec().id },
            self.options.protect,
        );
        if self.options.protect || !parent.can_own(key) {
            self.track().await?;
        }
        let mut live = self.store.get(key);
        for _ in 0..MOST_ROUNDS {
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
                if maker == Maker::Create || drift::is_settled(&body, &value, parent.names) {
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
                        if self.replace_namesakes(&object, &body).await? {
                            live = self.fetch(key).await?;
                        } else {
                            self.make_way(&object, &body, &error).await?;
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
    async fn claim(&self, object: &Arc<Object>) -> Result<Option<(Arc<Object>, Value)>> {
        let (key, value) = (&object.key, object.value().map_err(Error::retry)?);
        let problem = match self.parent().kinship(key, &value) {
            Kinship::Ours => return Ok(Some((object.clone(), value))),
            Kinship::Taken => Some("belongs to another owner, and is left alone. Remove it, or choose another name"),
            Kinship::Unowned if !self.options.adopt => {
                Some("exists and is not ours, so it is left alone. Remove it, choose another name, or ask for `adopt`")
            }
            Kinship::Estranged | Kinship::Unowned => None,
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

    fn is_strangers(&self, object: &Object) -> Result<bool> {
        let kinship = self.parent().kinship(&object.key, &object.value().map_err(Error::retry)?);
        Ok(kinship == Kinship::Taken || kinship == Kinship::Unowned && !self.options.adopt)
    }

    fn is_mine(&self, origin: Origin<'_>) -> bool {
        is_by(origin, self.attempt.spec())
    }

    fn check_origin(&self, key: &Key, child: &Value) -> Result<()> {
        let rules = &self.attempt.served().rules;
        let is_live = |origin: &Origin<'_>| {
            rules.handlers.iter().any(|spec| is_by(*origin, spec) && spec.has(|on| matches!(on, On::Child(_))))
        };
        match Origin::of(child, &rules.names)
            .filter(|origin| origin.maker == Maker::Child && !self.is_mine(*origin) && is_live(origin))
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
        self.attempt.reads.subscribe(&self.store, Topic::Object(key.clone()));
    }

    /// Our child at `key`, asking the server if the cache lacks it: its label may have been removed.
    pub(crate) async fn find(&self, key: &Key) -> Result<Option<(Arc<Object>, Value)>> {
        let mut live = self.store.get(key);
        for _ in 0..MOST_ROUNDS {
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
        let forget = |version| self.attempt.reads.signal.forget(&(object.uid.clone(), version));
        let served = self.attempt.served();
        let removed = super::sweep::remove(served, &self.parent(), &self.store, object, true, forget).await;
        removed.map_err(|error| self.failure(&object.key, &error))
    }
}

fn is_by(origin: Origin<'_>, spec: &Spec) -> bool {
    spec.ids().any(|id| id == origin.handler)
}
