//! `Index<index_fn>`: look-ups in what an `#[index]` keeps.

use super::{
    Extract, Invocation,
    global::{ExtractGlobal, Global},
};
use crate::{
    cache::{index_table::Table, subscribers::Topic, subscriptions::Subscriptions},
    config::{needs::Needs, values::Values},
    error::{Error, Result},
};
use std::{any::type_name, borrow::Borrow, hash::Hash, sync::Arc};

/// The type that names an index. `#[index]` defines one under its function's name.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an index",
    label = "expected the name of a function with #[index]"
)]
pub trait Indexer: 'static {
    /// What is looked up.
    type Key: Clone + Eq + Hash + Send + Sync + 'static;
    /// What is found.
    type Value: Clone + PartialEq + Send + Sync + 'static;
}

/// Lies among the operator's states, under a type of its own for each index.
pub(crate) struct TableOf<I: Indexer>(pub(crate) Table<I::Key, I::Value>);

/// Reads the index `I`, which is full before any handler that takes it runs.
///
/// Reading it subscribes like a [`Cache`](crate::Cache).
pub struct Index<I: Indexer> {
    table: Arc<TableOf<I>>,
    subscriptions: Option<Arc<Subscriptions>>,
}

impl<I: Indexer> Clone for Index<I> {
    fn clone(&self) -> Self {
        Self { table: self.table.clone(), subscriptions: self.subscriptions.clone() }
    }
}

impl<I: Indexer> Index<I> {
    /// The values under `key`, in the order of their objects' namespaces and names.
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Vec<I::Value>
    where
        I::Key: Borrow<Q>,
    {
        self.subscribe(self.table.0.topic(key));
        self.table.0.get(key)
    }

    /// Every key that has a value, in no particular order.
    pub fn keys(&self) -> Vec<I::Key> {
        self.subscribe(Topic::All);
        self.table.0.keys()
    }

    fn subscribe(&self, topic: Topic) {
        if let Some(subscriptions) = &self.subscriptions {
            subscriptions.subscribe_among(&self.table.0.subscribers, topic);
        }
    }

    fn find(states: &Values, subscriptions: Option<Arc<Subscriptions>>) -> Result<Self> {
        let missing = || Error::permanent(format_args!("the index {} is not part of this operator", type_name::<I>()));
        Ok(Self { table: states.get().ok_or_else(missing)?, subscriptions })
    }
}

#[diagnostic::do_not_recommend]
impl<I: Indexer> ExtractGlobal for Index<I> {
    fn declare(needs: &mut Needs) {
        needs.indexes.push((std::any::TypeId::of::<TableOf<I>>(), type_name::<I>()));
    }

    fn extract_global(global: &Global) -> Result<Self> {
        Self::find(&global.states, None)
    }
}

#[diagnostic::do_not_recommend]
impl<K, I: Indexer> Extract<K> for Index<I> {
    fn declare(needs: &mut Needs) {
        <Self as ExtractGlobal>::declare(needs);
    }

    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        let attempt = &invocation.attempt;
        Self::find(&attempt.context().cluster.states, attempt.read_subscriptions().cloned())
    }
}
