//! `Children<T>`: objects that a handler makes for its object, step by step.

use super::{Extract, Invocation, cache::typed, undeclared};
use crate::{
    cache::subscribers::Topic,
    children::{apply::apply, ownership::MadeBy, set::ChildSet},
    config::{handler::ChildOptions, needs::Needs},
    context::stores::Stores,
    error::{Error, Result},
    invoke::step::current_step,
    object::{
        cached::Object,
        digest::{fingerprint, to_value},
        kind::{Kind, KindRef},
    },
};
use serde::Serialize;
use std::marker::PhantomData;

/// The handled object's children of kind `T`.
///
/// A child gets the owner reference, the namespace, our labels and, if it has none, the parent's name. An object of
/// the same name that is not ours is an error, and is left alone.
pub struct Children<T> {
    pub(crate) set: ChildSet,
    kind: PhantomData<fn() -> T>,
}

impl<T> Clone for Children<T> {
    fn clone(&self) -> Self {
        Self { set: self.set.clone(), kind: PhantomData }
    }
}

impl<T: Kind + Serialize> Children<T> {
    /// Creates `child`, or returns the one that an earlier attempt created. It is not restored if someone deletes it.
    ///
    /// A `generateName` is completed from the idempotency key, so a retry finds that child too.
    pub async fn create(&self, child: T) -> Result<T> {
        let (attempt, wanted) = (&self.set.attempt, to_value(&child)?);
        let key = self.set.key_for(&wanted, |prefix| {
            let step = current_step();
            let mut state = attempt.state.lock();
            let count = state.generated.entry(format!("{step} {prefix}")).or_default();
            *count += 1;
            Some(fingerprint(&[&attempt.run.key, &step, prefix, &count.to_string()])[..8].to_owned())
        })?;
        self.typed(&*apply(&self.set, &key, wanted, MadeBy::Create).await?)
    }

    /// Creates `child` or brings it in line, by server-side apply. Fields that an earlier apply set and this one does
    /// not are removed. It costs no request if nothing differs.
    pub async fn apply(&self, child: T) -> Result<T> {
        let wanted = to_value(&child)?;
        let key = self.set.key_for(&wanted, |_| None)?;
        self.typed(&*apply(&self.set, &key, wanted, MadeBy::Apply).await?)
    }

    /// Our child of this name, from the cache.
    pub fn get(&self, name: &str) -> Result<Option<T>> {
        Ok(self.read(&Topic::Object(self.set.key(name)?))?.pop())
    }

    /// All our children of this kind, from the cache. After `in_namespace`, only those in that namespace.
    pub fn list(&self) -> Result<Vec<T>> {
        self.read(&Topic::Parent(self.set.parent().label()))
    }

    /// Deletes our child of this name. It is no error if there is none. An object of that name which is not ours is left
    /// alone: that is an error, except in a delete handler.
    pub async fn delete(&self, name: &str) -> Result<()> {
        match self.set.find(&self.set.key(name)?).await? {
            Some(child) => self.set.delete(&child).await,
            None => Ok(()),
        }
    }

    /// Returns the child if it passes `is_ready`. Otherwise this returns a wait: pass it on with `?`, and the handler
    /// runs again when the child changes. A child that is gone is an error.
    pub async fn wait_until(&self, name: &str, is_ready: impl FnOnce(&T) -> bool) -> Result<T> {
        let key = self.set.key(name)?;
        self.set.subscribe(&key);
        let Some(child) = self.set.find(&key).await? else {
            return Err(Error::retry(format_args!(
                "{} is gone, so there is nothing to wait for. Run `retry` to start over, or keep it with #[child]",
                self.set.describe(&key)
            )));
        };
        Some(self.typed(&child)?).filter(is_ready).ok_or_else(|| self.set.wait_for(&key, "to be ready"))
    }

    /// The same in another namespace. Such children are tracked by label, and removed under the parent's finalizer.
    #[must_use]
    pub fn in_namespace(&self, namespace: &str) -> Self {
        let mut other = self.clone();
        other.set.namespace = Some(namespace.to_owned());
        other
    }

    /// The same, but an object of the child's name that nobody controls is taken over.
    #[must_use]
    pub fn adopt(&self) -> Self {
        self.with(|options| options.adopt = true)
    }

    /// The same, but a finalizer holds each child until the parent's delete handlers are done.
    #[must_use]
    pub fn protect(&self) -> Self {
        self.with(|options| options.protect = true)
    }

    fn with(&self, change: impl FnOnce(&mut ChildOptions)) -> Self {
        let mut other = self.clone();
        change(&mut other.set.options);
        other
    }

    fn read(&self, topic: &Topic) -> Result<Vec<T>> {
        let ChildSet { attempt, store, namespace, .. } = &self.set;
        // Only a parent that tracks children can have any outside its own namespace.
        let own = attempt.object.key.namespace().filter(|_| !attempt.writer.snapshot().tracks_children);
        attempt.subscriptions.require(store, namespace.as_deref().or(own))?;
        let mut found = attempt.read(store, topic);
        found.retain(|child| {
            namespace.is_none() || !store.kind.namespaced || child.key.namespace() == namespace.as_deref()
        });
        self.set.ours(found)?.iter().map(|(child, _)| self.typed(child)).collect()
    }

    fn typed(&self, child: &Object) -> Result<T> {
        typed(&self.set.attempt, &self.set.store, child)
    }
}

#[diagnostic::do_not_recommend]
impl<K, T: Kind<DynamicType = ()>> Extract<K> for Children<T> {
    fn declare(needs: &mut Needs) {
        needs.children.push(KindRef::of::<T>());
    }

    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        let attempt = invocation.attempt.clone();
        let store = Stores::find(&attempt.context().cluster.stores.children, &KindRef::of::<T>())
            .ok_or_else(|| undeclared("Children"))?
            .clone();
        Ok(Self {
            set: ChildSet { attempt, store, namespace: None, options: ChildOptions::default() },
            kind: PhantomData,
        })
    }
}
