//! `Children<T>`: objects that a handler makes for its object, step by step.

use super::{
    Extract, Invocation,
    reader::{typed, typed_value},
    undeclared,
};
use crate::{
    cache::subscribers::Topic,
    children::{
        apply::apply,
        ownership::MadeBy,
        set::{ChildSet, Live},
    },
    config::{child::ChildOptions, needs::Needs},
    context::stores::Stores,
    error::{Error, Result},
    invoke::{attempt::Attempt, step::current_step},
    object::{
        cached::{Key, Object},
        digest::{fingerprint, to_value},
        kind::{Kind, KindRef},
        metadata::Cascade,
    },
    state::document::{Progress, Purpose, State},
};
use futures::FutureExt;
use serde::Serialize;
use serde_json::Value;
use std::{marker::PhantomData, sync::Arc};

const SUFFIX_LENGTH: usize = 8;

/// The handled object's children of kind `T`.
///
/// A child gets the owner reference, the namespace, our labels and, if it has none, the parent's name. An object of
/// the same name that is not ours is an error, and is left alone.
pub struct Children<T> {
    set: ChildSet,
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
    /// A `generateName` is completed from the idempotency key, so a retry finds that child too. In an `#[on_reconcile]`,
    /// outside a step, and unless the last attempt failed or waited for that child, it is never a child that [`list`](Self::list) has just shown.
    pub async fn create(&self, child: T) -> Result<T> {
        let wanted = to_value(&child)?;
        let key = self.set.key_for(&wanted, |prefix| Some(self.next_suffix(prefix)))?;
        self.write(&key, wanted, MadeBy::Create).await
    }

    fn next_suffix(&self, prefix: &str) -> String {
        let (attempt, step) = (&self.set.attempt, current_step());
        let Progress { state, message, .. } = &attempt.run.progress;
        // After a failure, or a wait for such a child, the same one is meant.
        let has_own_wait =
            *state == State::Waiting && !message.contains(&format!("waiting for {} ", self.set.kind().name()));
        let wants_more =
            attempt.job.purpose == Purpose::Reconcile && step.is_empty() && (has_own_wait || *state == State::Running);
        let key = attempt.use_key("");
        let state = &mut *attempt.state.lock();
        let count = state.generated.entry(format!("{step} {prefix}")).or_default();
        loop {
            *count += 1;
            let suffix = fingerprint(&[&key, &step, prefix, &count.to_string()])[..SUFFIX_LENGTH].to_owned();
            if !wants_more || !state.listed.contains(&suffix) {
                return suffix;
            }
        }
    }

    async fn write(&self, key: &Key, wanted: Value, made_by: MadeBy) -> Result<T> {
        let child = apply(&self.set, key, wanted, made_by, 1, None).boxed().await?;
        self.typed(&*child.ok_or_else(|| self.set.wait_for(key, "to have a namespace"))?)
    }

    /// Creates `child` or brings it in line, by server-side apply. Fields that an earlier apply set and this one does
    /// not are removed. It costs no request if nothing differs.
    pub async fn apply(&self, child: T) -> Result<T> {
        let wanted = to_value(&child)?;
        let key = self.set.key_for(&wanted, |_| None)?;
        // Only a `#[child]` without the option takes `keep` away.
        let children = if self.set.is_kept(&key)? { self.keep() } else { self.clone() };
        children.write(&key, wanted, MadeBy::Apply).await
    }

    /// Our child of this name, from the cache.
    pub fn get(&self, name: &str) -> Result<Option<T>> {
        Ok(self.read(&Topic::Object(self.set.key(name)?))?.pop())
    }

    /// All our children of this kind, from the cache. After `in_namespace`, only those in that namespace.
    pub fn list(&self) -> Result<Vec<T>> {
        let children = self.read(&Topic::children(&self.set.parent().label()))?;
        let names = children.iter().filter_map(|child| child.meta().name.as_deref());
        let suffixes = names.filter_map(|name| name.get(name.len().checked_sub(SUFFIX_LENGTH)?..));
        self.set.attempt.state.lock().listed.extend(suffixes.map(str::to_owned));
        Ok(children)
    }

    /// Deletes our child of this name. It is no error if there is none. An object of that name which is not ours is left
    /// alone: that is an error, except in a delete handler.
    pub async fn delete(&self, name: &str) -> Result<()> {
        match self.set.find(&self.set.key(name)?).await? {
            Some(child) => self.set.delete(&child, Cascade::Delete).await,
            None => Ok(()),
        }
    }

    /// Returns the child if it passes `is_ready`. Otherwise this returns a wait: pass it on with `?`, and the handler
    /// runs again when the child changes. A child that is gone is an error.
    pub async fn wait_until(&self, name: &str, is_ready: impl FnOnce(&T) -> bool) -> Result<T> {
        self.wait_for(name, "to be ready", is_ready).await
    }

    /// The same, where `what` ends the message, as "to have an address" does in "waiting for Service shop/web to have
    /// an address".
    pub async fn wait_for(&self, name: &str, what: &str, test: impl FnOnce(&T) -> bool) -> Result<T> {
        let child = self.awaited(name).await?;
        Some(self.typed(&child)?).filter(test).ok_or_else(|| self.set.wait_for(&child.key, what))
    }

    /// The same by the rules of [`#[child(ready)]`](macro@crate::child). A child that has failed, like a Job that has
    /// used up its retries, is a permanent error.
    pub async fn wait_ready(&self, name: &str) -> Result<T> {
        let child = self.awaited(name).await?;
        self.set.attempt.context().cluster.check_ready(self.set.kind(), &child.key, &child.value()?)?;
        self.typed(&child)
    }

    async fn awaited(&self, name: &str) -> Result<Arc<Object>> {
        let key = self.set.key(name)?;
        self.set.subscribe(&key);
        self.set.find(&key).await?.ok_or_else(|| {
            Error::retry(format_args!(
                "{} is gone, so there is nothing to wait for. Run `retry` to start over, or keep it with #[child]",
                self.set.describe(&key)
            ))
        })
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

    /// The same, but each child outlives its parent: it gets no owner reference.
    #[must_use]
    pub fn keep(&self) -> Self {
        self.with(|options| options.keep = true)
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
        let typed = |child: &Live| {
            check_has_data(&child.object)?;
            typed_value(&attempt.context().cluster, self.set.kind(), &child.object.key, &child.value)
        };
        self.set.ours(found)?.iter().map(typed).collect()
    }

    fn typed(&self, child: &Object) -> Result<T> {
        check_has_data(child)?;
        typed(&self.set.attempt.context().cluster, self.set.kind(), child)
    }
}

/// The cache leaves the data out only if no handler has declared that it reads the kind.
fn check_has_data(child: &Object) -> Result<()> {
    if child.lacks_data { Err(undeclared("Children")) } else { Ok(()) }
}

#[diagnostic::do_not_recommend]
impl<K, T: Kind<DynamicType = ()>> Extract<K> for Children<T> {
    fn declare(needs: &mut Needs) {
        needs.children.push(KindRef::of::<T>());
        needs.read_children.push(KindRef::of::<T>());
    }

    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        let set = child_set(&invocation.attempt, &KindRef::of::<T>(), ChildOptions::default())?;
        Ok(Self { set, kind: PhantomData })
    }
}

pub(crate) fn child_set(attempt: &Arc<Attempt>, kind: &KindRef, options: ChildOptions) -> Result<ChildSet> {
    let store = Stores::find(&attempt.context().cluster.stores.children, kind).ok_or_else(|| undeclared("Children"))?;
    Ok(ChildSet::new(attempt, store, options))
}
