//! One attempt's children of one kind: their names, and the requests that `apply` and `prune` are made of.

use super::{
    cleanup,
    decide::{Refusal, Verdict, decide_on_ownership, is_returned_by},
    ownership::{MadeBy, NameError, Origin, Ownership, Parent, is_copy},
    rollout::RolloutRequest,
};
use crate::{
    cache::{store::Store, subscribers::Topic},
    client::{
        error::ApiError,
        objects::{Endpoint, Objects},
    },
    config::child::ChildOptions,
    context::cluster::Cluster,
    error::{Error, Next, Result},
    invoke::attempt::Attempt,
    object::{
        cached::{Key, Object},
        json,
        kind::KindRef,
        metadata::{Cascade, other_finalizers},
    },
    state::document::{Purpose, Record},
    writer::error::WriteError,
};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};
use tokio::time::Instant;

pub(super) const MAX_TRIES: usize = 12;
const PARENT_CHECK_LIFETIME: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) struct ChildSet {
    pub(crate) attempt: Arc<Attempt>,
    pub(crate) store: Arc<Store>,
    /// For children that name no namespace. Without it they go to the parent's.
    pub(crate) namespace: Option<String>,
    pub(crate) options: ChildOptions,
    pub(super) rollout: Option<Arc<RolloutRequest>>,
}

/// One version of the object that has a child's name.
pub(crate) struct Live {
    pub(crate) object: Arc<Object>,
    pub(crate) value: Value,
    /// It is from the server, and so has all its `managedFields`.
    pub(super) is_whole: bool,
}

impl ChildSet {
    pub(crate) fn new(attempt: &Arc<Attempt>, store: &Arc<Store>, options: ChildOptions) -> Self {
        let rollout =
            options.rollout.filter(|_| attempt.shared.proposals.is_none()).and_then(|_| RolloutRequest::new(attempt));
        Self { attempt: attempt.clone(), store: store.clone(), namespace: None, options, rollout }
    }

    pub(crate) fn parent(&self) -> Parent<'_> {
        Parent::new(&self.attempt.context().config, &self.attempt.view.object)
    }

    pub(crate) fn kind(&self) -> &KindRef {
        self.store.resolved_kind()
    }

    fn cluster(&self) -> &Cluster {
        &self.attempt.context().cluster
    }

    pub(super) fn objects(&self) -> Objects<'_> {
        self.cluster().objects(self.kind())
    }

    /// The child's kind and name, for messages.
    pub(crate) fn describe(&self, key: &Key) -> String {
        format!("{} {key}", self.kind().name())
    }

    pub(super) fn failure(&self, key: &Key, error: &ApiError) -> Error {
        let is_sensitive = self.cluster().is_sensitive(self.kind()) || self.attempt.context().config.is_sensitive();
        let mut message = error.describe(is_sensitive);
        if error.is(403) && message.contains("RBAC permissions not currently held") {
            // The cure goes first, as the server's list is long.
            message.insert_str(0, "the operator can grant only rights that it has, so name each in the handler's `rbac(…)`, or apply the output of `rbac` again; ");
        }
        Error::retry(message).prefixed(self.describe(key))
    }

    pub(super) fn refusal(&self, key: &Key, refusal: &Refusal) -> Error {
        Error::retry(format_args!("{} {refusal}", self.describe(key)))
    }

    pub(crate) fn wait_for(&self, key: &Key, what: &str) -> Error {
        Error::new(Next::Wait(None), format_args!("waiting for {} {what}", self.describe(key)))
    }

    /// Says in the log and in a Normal Event what has happened to a child.
    pub(super) fn report(&self, reason: &str, key: &Key, what: &str) {
        let topic = self.describe(key);
        self.attempt.context().report(&self.attempt.object, reason, &topic, &format!("{topic} {what}"));
    }

    /// Whether `plan` runs the function, and only wants to hear what would be written.
    pub(super) fn is_preview(&self) -> bool {
        self.attempt.shared.proposals.is_some()
    }

    /// Whether an existing child may be changed or pruned now. It may, unless a rollout holds that back.
    pub(super) async fn may_change(&self) -> Result<bool> {
        match &self.rollout {
            Some(request) => request.is_admitted().await,
            None => Ok(true),
        }
    }

    /// Whether a missing child may yet come from the backup that its parent came from. A new one would keep it out.
    pub(super) fn waits_for_restore(&self) -> bool {
        let id = &self.attempt.handler().id;
        self.attempt.handler().returns_children
            && self
                .attempt
                .writer
                .read_document(|document| document.handlers.get(id).is_some_and(Record::waits_for_restore))
    }

    pub(super) fn wait_for_restore(&self, key: &Key) -> Error {
        let (child, id) = (self.describe(key), &self.attempt.handler().id);
        self.subscribe(key);
        // One that comes without our label is not watched.
        Error::wait(
            Duration::from_secs(30),
            format_args!(
                "waiting for {child} to be restored too. If the backup lacks it, the operator's `retry` command with \
                 `{id} --again` makes a new one"
            ),
        )
    }

    pub(crate) fn key(&self, name: &str) -> Result<Key> {
        self.watched(self.parent().key(self.kind(), self.namespace.as_deref(), name))
    }

    /// `suffix` completes a `generateName`.
    pub(crate) fn key_for(&self, wanted: &Value, suffix: impl FnOnce(&str) -> Option<String>) -> Result<Key> {
        // Until its kind is served, it is not known whether the child needs a namespace.
        if self.kind().is_unresolved() {
            self.attempt.subscriptions.require(&self.store, None)?;
        }
        let (kind, version) = (self.kind().name(), &self.kind().resource.api_version);
        let differs = |field: &str, expected: &str| wanted[field].as_str().is_some_and(|given| given != expected);
        if self.store.kind.is_unresolved() && (differs("kind", kind) || differs("apiVersion", version)) {
            return Err(Error::permanent(format_args!(
                "it returned an object that is no {kind} of {version}, as `returns` says"
            )));
        }
        self.watched(self.parent().key_for(self.kind(), wanted, self.namespace.as_deref(), suffix))
    }

    pub(super) fn watched(&self, key: Result<Key, NameError>) -> Result<Key> {
        let key = key.map_err(Error::permanent)?;
        if !self.cluster().watches(&self.store, &key) {
            return Err(Error::permanent(format_args!(
                "{} is in a namespace that this operator does not watch; add it with `Operator::namespaces` or -n",
                self.describe(&key)
            )));
        }
        self.attempt.subscriptions.require(&self.store, key.namespace())?;
        Ok(key)
    }

    /// Our children among `objects`.
    pub(crate) fn ours(&self, objects: Vec<Arc<Object>>) -> Result<Vec<Live>> {
        let admitted = objects.into_iter().filter(|object| self.cluster().scope.admits(&object.key));
        let mut ours = admitted
            .map(|object| Ok(Live { value: object.value()?, object, is_whole: false }))
            .collect::<Result<Vec<_>>>()?;
        let ownership = |live: &Live| self.parent().ownership(&live.object.key, &live.value);
        ours.retain(|live| matches!(ownership(live), Ownership::Ours | Ownership::Unlinked));
        Ok(ours)
    }

    pub(super) fn cached(&self, key: &Key) -> Result<Option<Live>> {
        self.store
            .get(key)
            .map(|object| Ok(Live { value: object.value_as_applied()?, object, is_whole: false }))
            .transpose()
    }

    /// Whether the cache has the object at `key` as one that outlives its parent.
    pub(crate) fn is_kept(&self, key: &Key) -> Result<bool> {
        Ok(self.cached(key)?.is_some_and(|live| self.parent().keeps(&live.value)))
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

    pub(super) async fn fetch(&self, key: &Key) -> Result<Option<Live>> {
        let found = self.objects().get_whole(key).await.map_err(|error| self.failure(key, &error))?;
        let Some((object, value)) = found else { return Ok(None) };
        // What this brings is someone else's change, so it does wake the handler.
        self.cluster().stores.written(&self.store, &object);
        Ok(Some(Live { object, value, is_whole: true }))
    }

    fn needs_parent_finalizer(&self, key: &Key) -> bool {
        self.options.protect || !self.options.keep && !self.parent().can_own(key)
    }

    /// Whether [`add_parent_finalizer`](Self::add_parent_finalizer) has nothing left to do.
    pub(super) fn is_tracked(&self, key: &Key) -> bool {
        !self.needs_parent_finalizer(key) || self.attempt.writer.track_children(self.kind())
    }

    /// Puts our finalizer on the parent, before a child exists at `key` that only we can release.
    pub(super) async fn add_parent_finalizer(&self, key: &Key) -> Result<()> {
        let attempt = &self.attempt;
        if !self.needs_parent_finalizer(key) || self.is_preview() {
            return Ok(());
        }
        if !attempt.writer.track_children(self.kind()) {
            attempt.shared.new_children.iter().for_each(|flag| flag.raise());
            attempt.flush().await?;
        }
        // A parent that was deleted meanwhile takes no new finalizer, so it could go and leave the child behind.
        let view = attempt.writer.view();
        if view.is_terminating() && !view.is_held() && !attempt.view.is_terminating() {
            return Err(Error::wait(Duration::from_secs(1), "the parent is being deleted"));
        }
        Ok(())
    }

    /// Asks the server, as the cache may lag behind a deletion of the parent, which may have orphaned its children.
    pub(super) async fn check_parent_is_alive(&self) -> Result<()> {
        // Children that go out side by side share one answer.
        let mut checked = self.attempt.parent_checked.lock().await;
        if checked.is_some_and(|at| self.attempt.handler().returns_children && at.elapsed() < PARENT_CHECK_LIFETIME) {
            return Ok(());
        }
        if self.attempt.writer.fetch().await.map_err(WriteError::into_wait)?.terminating {
            return Err(Error::wait(Duration::from_secs(1), "the parent is being deleted"));
        }
        *checked = Some(Instant::now());
        Ok(())
    }

    /// Gives `live` our marks. It stays kept, unless the options are `binding`. `None` if it has changed meanwhile.
    ///
    /// `once` is the number of children that a `once` function has returned, if it has just run.
    pub(super) async fn link(&self, live: &Live, binding: bool, once: Option<&str>) -> Result<Option<Arc<Object>>> {
        let (parent, key, handler) = (self.parent(), &live.object.key, self.attempt.handler());
        let keep = self.options.keep || !binding && parent.keeps(&live.value);
        if !keep {
            self.check_parent_is_alive().await?;
        }
        let mut patch = parent.link(key, &live.value, keep);
        if self.options.once {
            let (metadata, names) = (&mut patch["metadata"], parent.names);
            let mut finalizers = other_finalizers(&live.value, |name| *name == names.protection);
            finalizers.extend(self.options.protect.then(|| names.protection.clone().into()));
            metadata["finalizers"] = finalizers.into();
            json::set(metadata, &["annotations", &names.once], once.map(Value::from));
            if !is_returned_by(handler, &parent, &live.value)
                || is_copy(key, &live.value, names)
                || parent.ownership(key, &live.value) == Ownership::Unowned
            {
                let origin = Origin { made_by: MadeBy::Child, handler: &handler.id };
                metadata["annotations"][&names.origin] = origin.text("-", key).into();
            }
        }
        match self.objects().merge(key, Endpoint::Main, &patch, false).await {
            Ok(written) => Ok(Some(self.cache_own_write(written.object))),
            Err(error) if error.is(409) || error.is(404) => Ok(None),
            Err(error) => Err(self.failure(key, &error)),
        }
    }

    /// Replaces the `managedFields` of this very version of a child.
    pub(super) async fn set_managed_fields(&self, key: &Key, live: &Value, entries: Value) -> Result<(), ApiError> {
        let patch =
            json!({"metadata": {"resourceVersion": live["metadata"]["resourceVersion"], "managedFields": entries}});
        self.cache_own_write(self.objects().merge(key, Endpoint::Main, &patch, false).await?.object);
        Ok(())
    }

    /// Our child at `key`. If the cache lacks it, this asks the server, as its label may have been removed.
    pub(crate) async fn find(&self, key: &Key) -> Result<Option<Arc<Object>>> {
        let mut cached = self.cached(key)?;
        for _ in 0..MAX_TRIES {
            let live = if cached.is_some() { cached.take() } else { self.fetch(key).await? };
            let Some(live) = live else { return Ok(None) };
            match decide_on_ownership(&self.parent(), key, &live.value, &self.options) {
                Verdict::Refuse(Refusal::Unowned) if !live.is_whole && self.parent().is_owner_of(&live.value) => {}
                // The creation may have failed for this very object, which must not hold up the cleanup as well.
                Verdict::Refuse(_) if self.attempt.job.purpose == Purpose::Delete => return Ok(None),
                Verdict::Refuse(refusal) => return Err(self.refusal(key, &refusal)),
                Verdict::Link => match self.link(&live, false, None).await? {
                    None => {}
                    linked => return Ok(linked),
                },
                _ => return Ok(Some(live.object)),
            }
        }
        Err(self.failure(key, &ApiError::Contended))
    }

    /// `cascade` is for the child's own dependents.
    pub(crate) async fn delete(&self, child: &Arc<Object>, cascade: Cascade) -> Result<()> {
        let forget = |version| self.attempt.subscriptions.changes.forget(&(child.uid.clone(), version));
        let released =
            cleanup::release(self.cluster(), &self.parent(), &self.store, child, Some(cascade), forget).await;
        released.map_err(|error| self.failure(&child.key, &error))
    }
}
