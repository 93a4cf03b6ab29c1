//! `Cache<T>` and `Owner<T>`: reads from the watch caches, which cost no request.

use super::{
    Extract, Invocation,
    global::{ExtractGlobal, Global},
    reader::{Reader, typed, waiting_for},
    undeclared,
};
use crate::{
    cache::{store::Store, subscribers::Topic},
    client::events::Event,
    config::needs::Needs,
    context::{stores::Stores, warnings::WarnOnce},
    error::{Error, Next, Result},
    invoke::attempt::Attempt,
    object::{
        bookkeeping::Ignored,
        cached::{Key, Object},
        json,
        kind::{Kind, KindRef},
    },
};
use std::{any::TypeId, marker::PhantomData, sync::Arc};

/// All objects of kind `T` in the operator's namespaces. The cache is full before any handler runs.
///
/// Each read, a miss too, subscribes: when the answer changes, an `#[on_reconcile]` or `#[child]` runs again, and so
/// does any handler that has returned a wait. Validators and mutators can take it too.
pub struct Cache<T> {
    reader: Reader,
    store: Arc<Store>,
    ignored: Arc<Ignored>,
    kind: PhantomData<fn() -> T>,
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self {
            reader: self.reader.clone(),
            store: self.store.clone(),
            ignored: self.ignored.clone(),
            kind: PhantomData,
        }
    }
}

impl<T: Kind> Cache<T> {
    /// The object of this name, in the handled object's namespace if `T` is namespaced. Fails if it does not fit `T`.
    pub fn get(&self, name: &str) -> Result<Option<T>> {
        self.get_in(self.reader.own_namespace(&self.store.kind)?, name)
    }

    /// The object of this name in another namespace. Fails if the operator does not watch that.
    pub fn get_in(&self, namespace: &str, name: &str) -> Result<Option<T>> {
        let key = self.reader.key(&self.store.kind, namespace, name)?;
        self.objects(&Topic::Object(key)).first().map(|found| self.typed(found)).transpose()
    }

    /// Every object, by namespace and name.
    ///
    /// One that does not fit `T` is left out and gets a Warning Event, and a `#[child]` prunes nothing meanwhile.
    pub fn list(&self) -> Vec<T> {
        self.read(&Topic::All)
    }

    /// The same, but handlers share the decoded objects. Where many list a large kind, a change then costs one decoding,
    /// and not one for each object and reader. In return, the decoded objects stay in memory.
    pub fn list_shared(&self) -> Vec<Arc<T>> {
        self.store.decoded.share(self.admitted(&Topic::All), |object| self.listed(object))
    }

    /// Every object in one namespace. Fails if the operator does not watch that.
    pub fn list_in(&self, namespace: &str) -> Result<Vec<T>> {
        self.reader.key(&self.store.kind, namespace, "")?;
        Ok(self.read(&Topic::Namespace(namespace.into())))
    }

    /// Returns the object if it exists and passes `is_ready`. Otherwise this returns a wait: pass it on with `?`, and
    /// the handler runs again when the object appears or changes.
    pub async fn wait_until(&self, name: &str, is_ready: impl FnOnce(&T) -> bool) -> Result<T> {
        self.wait_for(name, "to be ready", is_ready).await
    }

    /// The same, where `what` ends the message, as "to have an address" does in "waiting for Service shop/web to have
    /// an address".
    pub async fn wait_for(&self, name: &str, what: &str, test: impl FnOnce(&T) -> bool) -> Result<T> {
        let found = self.existing(name)?;
        Some(self.typed(&found)?).filter(test).ok_or_else(|| waiting_for(&self.store.kind, &found.key, what))
    }

    /// The same by the rules of [`#[child(ready)]`](macro@crate::child). An object that has failed is waited for too,
    /// as its owner may mend it.
    pub async fn wait_ready(&self, name: &str) -> Result<T> {
        let found = self.existing(name)?;
        let verdict = self.reader.cluster.check_ready(&self.store.kind, &found.key, &found.value()?);
        verdict.map_err(|unready| Error::new(Next::Wait(None), unready))?;
        self.typed(&found)
    }

    fn existing(&self, name: &str) -> Result<Arc<Object>> {
        let kind = &self.store.kind;
        let key = self.reader.key(kind, self.reader.own_namespace(kind)?, name)?;
        self.reader
            .read(&self.store, &Topic::Object(key.clone()))
            .pop()
            .ok_or_else(|| waiting_for(kind, &key, "to exist"))
    }

    fn typed(&self, object: &Object) -> Result<T> {
        typed(&self.reader.cluster, &self.store.kind, object)
    }

    fn objects(&self, topic: &Topic) -> Vec<Arc<Object>> {
        if let Some(subscriptions) = self.reader.attempt.as_ref().and_then(|attempt| attempt.read_subscriptions()) {
            subscriptions.subscribe_ignoring(&self.store, topic.clone(), &self.ignored);
        }
        self.store.read(topic)
    }

    fn admitted(&self, topic: &Topic) -> Vec<Arc<Object>> {
        let mut found = self.objects(topic);
        found.retain(|object| self.reader.cluster.scope.admits(&object.key));
        found
    }

    fn read(&self, topic: &Topic) -> Vec<T> {
        self.admitted(topic).iter().filter_map(|object| self.listed(object)).collect()
    }

    fn listed(&self, object: &Object) -> Option<T> {
        self.typed(object).inspect_err(|error| self.skip(object, error)).ok()
    }

    fn skip(&self, object: &Object, error: &Error) {
        if let Some(attempt) = &self.reader.attempt {
            attempt.state.lock().is_incomplete = true;
        }
        let (cluster, kind) = (&self.reader.cluster, &self.store.kind);
        if cluster.warnings.is_first(WarnOnce::Skipped, &format!("{} {error}", object.uid)) {
            let message = &format!("left out of a listing: {error}");
            tracing::warn!("{message}");
            cluster.post(&Event { kind, object, warning: true, reason: "Unreadable", topic: "", message });
        }
    }
}

impl<T: Kind<DynamicType = ()>> Cache<T> {
    fn new(reader: Reader) -> Result<Self> {
        let store =
            Stores::find(&reader.cluster.stores.caches, &KindRef::of::<T>()).ok_or_else(|| undeclared("Cache"))?;
        let owned = reader.cluster.owned(&store.kind).filter(|owned| owned.type_id == TypeId::of::<T>());
        let lacks = |field: &str| owned.is_some_and(|owned| owned.lacks(field));
        let ignored = Arc::new(Ignored {
            names: reader.cluster.connection.names.clone(),
            observed_generation: lacks("observedGeneration"),
            conditions: lacks("conditions"),
        });
        Ok(Self { store: store.clone(), reader, ignored, kind: PhantomData })
    }
}

#[diagnostic::do_not_recommend]
impl<K, T: Kind<DynamicType = ()>> Extract<K> for Cache<T> {
    fn declare(needs: &mut Needs) {
        needs.caches.push(KindRef::of::<T>());
    }

    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        Self::new(Reader::of_attempt(&invocation.attempt))
    }
}

/// For validators and mutators.
#[diagnostic::do_not_recommend]
impl<T: Kind<DynamicType = ()>> ExtractGlobal for Cache<T> {
    fn declare(needs: &mut Needs) {
        needs.caches.push(KindRef::of::<T>());
    }

    fn extract_global(global: &Global) -> Result<Self> {
        Self::new(Reader::of_webhook(global)?)
    }
}

/// The handled object's owner of kind `T`, from the cache. Reading it subscribes like a [`Cache`].
pub struct Owner<T> {
    attempt: Arc<Attempt>,
    cache: Cache<T>,
}

impl<T> Clone for Owner<T> {
    fn clone(&self) -> Self {
        Self { attempt: self.attempt.clone(), cache: self.cache.clone() }
    }
}

impl<T: Kind> Owner<T> {
    /// `None` if no `T` owns the object, or if that owner is gone.
    pub fn get(&self) -> Result<Option<T>> {
        let (attempt, store) = (&self.attempt, &self.cache.store);
        let metadata = &attempt.view.object["metadata"];
        let is_of_kind = |reference: &&serde_json::Value| store.kind.is_named_by(reference);
        let namespace = attempt.object.key.namespace().filter(|_| store.kind.namespaced);
        let (topic, uid) = match json::items(&metadata["ownerReferences"]).iter().find(is_of_kind) {
            Some(reference) => (Topic::Object(Key::new(namespace, json::text(&reference["name"]))), &reference["uid"]),
            // Our child in another namespace has only a label.
            None => {
                let uid = &metadata["labels"][&attempt.context().config.names.parent_uid];
                (Topic::Uid(json::text(uid).into()), uid)
            }
        };
        let Some(uid) = uid.as_str() else { return Ok(None) };
        attempt
            .read(store, &topic)
            .iter()
            .find(|owner| *owner.uid == *uid)
            .map(|owner| self.cache.typed(owner))
            .transpose()
    }
}

#[diagnostic::do_not_recommend]
impl<K, T: Kind<DynamicType = ()>> Extract<K> for Owner<T> {
    fn declare(needs: &mut Needs) {
        <Cache<T> as Extract<K>>::declare(needs);
    }

    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        Ok(Self { attempt: invocation.attempt.clone(), cache: Cache::extract(invocation)? })
    }
}
