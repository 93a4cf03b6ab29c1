//! `Cache<T>` and `Owner<T>`: reads from the watch caches, which cost no request.

use super::{Extract, Invocation, undeclared};
use crate::{
    cache::{store::Store, subscribers::Topic},
    client::events::Event,
    config::needs::Needs,
    context::{stores::Stores, warnings::WarnOnce},
    error::{Error, Result},
    invoke::attempt::Attempt,
    object::{
        cached::{Key, Object},
        json,
        kind::{Kind, KindRef, decode},
    },
};
use std::{marker::PhantomData, sync::Arc};

/// All objects of kind `T` in the operator's namespaces. The cache is full before any handler runs.
///
/// In an `#[on_reconcile]` or `#[child]`, each read, a miss too, has the handler run again when the answer changes.
pub struct Cache<T> {
    attempt: Arc<Attempt>,
    store: Arc<Store>,
    kind: PhantomData<fn() -> T>,
}

impl<T> Clone for Cache<T> {
    fn clone(&self) -> Self {
        Self { attempt: self.attempt.clone(), store: self.store.clone(), kind: PhantomData }
    }
}

impl<T: Kind> Cache<T> {
    /// The object of this name, in the handled object's namespace if `T` is namespaced. Fails if it does not fit `T`.
    pub fn get(&self, name: &str) -> Result<Option<T>> {
        match self.attempt.object.key.namespace() {
            None if self.store.kind.namespaced => {
                Err(Error::permanent("the handled object has no namespace; use `get_in`"))
            }
            namespace => self.get_in(namespace.unwrap_or_default(), name),
        }
    }

    /// The object of this name in another namespace. Fails if the operator does not watch that.
    pub fn get_in(&self, namespace: &str, name: &str) -> Result<Option<T>> {
        let key = self.watched(namespace, name)?;
        self.attempt
            .read(&self.store, &Topic::Object(key))
            .first()
            .map(|found| typed(&self.attempt, &self.store, found))
            .transpose()
    }

    /// Every object, by namespace and name.
    ///
    /// One that does not fit `T` is left out and gets a Warning Event, and a `#[child]` prunes nothing meanwhile.
    pub fn list(&self) -> Vec<T> {
        self.read(&Topic::All)
    }

    /// Every object in one namespace. Fails if the operator does not watch that.
    pub fn list_in(&self, namespace: &str) -> Result<Vec<T>> {
        self.watched(namespace, "")?;
        Ok(self.read(&Topic::Namespace(namespace.into())))
    }

    /// What is not watched would look absent, and a `#[child]` would prune on that.
    fn watched(&self, namespace: &str, name: &str) -> Result<Key> {
        let key = Key::new(Some(namespace).filter(|_| self.store.kind.namespaced), name);
        if !self.attempt.context().cluster.watches(&self.store, &key) {
            return Err(Error::permanent(format_args!(
                "this operator does not watch the namespace {namespace}; add it with -n"
            )));
        }
        Ok(key)
    }

    fn read(&self, topic: &Topic) -> Vec<T> {
        let (attempt, context) = (&self.attempt, self.attempt.context());
        let skip = |object: &Object, error: &Error| {
            attempt.state.lock().is_incomplete = true;
            if context.warnings.is_first(WarnOnce::Skipped, &format!("{} {error}", object.uid)) {
                let message = &format!("left out of a listing: {error}");
                tracing::warn!("{message}");
                context.cluster.post(&Event {
                    kind: &self.store.kind,
                    object,
                    warning: true,
                    reason: "Unreadable",
                    topic: "",
                    message,
                });
            }
        };
        let found = attempt.read(&self.store, topic);
        found
            .iter()
            .filter(|object| context.cluster.scope.admits(&object.key))
            .filter_map(|object| typed(attempt, &self.store, object).inspect_err(|error| skip(object, error)).ok())
            .collect()
    }
}

pub(super) fn typed<T: Kind>(attempt: &Attempt, store: &Store, object: &Object) -> Result<T> {
    let is_sensitive = attempt.context().cluster.is_sensitive(&store.kind);
    let decoded = || decode(&object.value()?).map_err(|error| Error::retry(error.describe(is_sensitive)));
    decoded().map_err(|error| error.prefixed(format_args!("{} {}", store.kind.name(), object.key)))
}

#[diagnostic::do_not_recommend]
impl<K, T: Kind<DynamicType = ()>> Extract<K> for Cache<T> {
    fn declare(needs: &mut Needs) {
        needs.caches.push(KindRef::of::<T>());
    }

    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        let attempt = invocation.attempt.clone();
        let store = Stores::find(&attempt.context().cluster.stores.caches, &KindRef::of::<T>())
            .ok_or_else(|| undeclared("Cache"))?
            .clone();
        Ok(Self { attempt, store, kind: PhantomData })
    }
}

/// The handled object's owner of kind `T`, from the cache. Reading it subscribes like a [`Cache`].
pub struct Owner<T>(Cache<T>);

impl<T> Clone for Owner<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Kind> Owner<T> {
    /// `None` if no `T` owns the object, or if that owner is gone.
    pub fn get(&self) -> Result<Option<T>> {
        let Cache { attempt, store, .. } = &self.0;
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
            .map(|owner| typed(attempt, store, owner))
            .transpose()
    }
}

#[diagnostic::do_not_recommend]
impl<K, T: Kind<DynamicType = ()>> Extract<K> for Owner<T> {
    fn declare(needs: &mut Needs) {
        <Cache<T> as Extract<K>>::declare(needs);
    }

    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        Cache::extract(invocation).map(Self)
    }
}
