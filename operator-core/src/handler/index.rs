//! The description of an index.

use super::{
    filters::{Filters, filter_setters},
    object::{Handler, ObjectHandler},
    trigger::Trigger,
};
use crate::{
    cache::index_table::Table,
    config::{handler::On, needs::Needs, values::Values},
    error::{Error, Result, catch_panic},
    extract::{
        global::{ExtractGlobal, Global},
        index::{Indexer, TableOf},
    },
    object::{
        cached::Object,
        kind::{Kind, downcast},
    },
};
use std::{
    any::{Any, TypeId},
    sync::Arc,
};

/// Calls the index's function on a decoded object. Without one, there are no entries.
type Compute = dyn Fn(&Global, Option<&dyn Any>) -> Result<Entries> + Send + Sync;

/// Replaces an object's entries in the table. The version is `None` for an object that is gone.
pub(crate) type Entries = Box<dyn FnOnce(&Object, Option<u64>)>;

#[derive(Clone)]
pub(crate) struct AnyIndex {
    /// Has its kind and its filters. Its function is never called.
    pub(crate) described: ObjectHandler,
    pub(crate) table: TypeId,
    pub(crate) add_table: fn(&mut Values),
    pub(crate) compute: Arc<Compute>,
}

/// An index over objects of kind `K`, made without macros.
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use operator_core::{Indexer, builder::IndexHandler, prelude::*};
///
/// /// Handlers read it as `Index<ByNode>`.
/// struct ByNode;
///
/// impl Indexer for ByNode {
///     type Key = String;
///     type Value = String;
/// }
///
/// let by_node = IndexHandler::new::<ByNode, _>("by_node", |pod: &Pod, ()| {
///     let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
///     Ok(Vec::from_iter(node.map(|node| (node, pod.name_any()))))
/// });
/// let operator = Operator::new("pods.example.com").handler(by_node.labels("app=db"));
/// ```
#[must_use]
pub struct IndexHandler<K> {
    pub(crate) index: AnyIndex,
    pub(super) trigger: Trigger<K>,
}

impl<K: Kind<DynamicType = ()>> IndexHandler<K> {
    /// As [`#[index]`](macro@crate::index): keeps what `function` returns for each object, for `Index<I>` to read.
    #[track_caller]
    pub fn new<I: Indexer, A: ExtractGlobal>(
        id: &str,
        function: impl Fn(&K, A) -> Result<Vec<(I::Key, I::Value)>> + Send + Sync + 'static,
    ) -> Self {
        let mut needs = Needs::default();
        A::declare(&mut needs);
        let described = Handler::<K>::from_parts(id, needs, false, Arc::new(|_| Box::pin(async { Ok(()) }))).erased;
        let compute = move |global: &Global, typed: Option<&dyn Any>| -> Result<Entries> {
            let table = global.states.get::<TableOf<I>>().ok_or_else(|| Error::permanent("its table is missing"))?;
            let call = |typed| catch_panic(|| function(downcast(typed)?, A::extract_global(global)?));
            let entries = typed.map(call).transpose()?.unwrap_or_default();
            Ok(Box::new(move |object, version| table.0.put(object, version, entries)))
        };
        let add_table = |states: &mut Values| states.insert(Arc::new(TableOf::<I>(Table::new())));
        let index = AnyIndex { described, table: TypeId::of::<TableOf<I>>(), add_table, compute: Arc::new(compute) };
        Self { index, trigger: Trigger::new(On::Index) }
    }

    fn filters(&mut self) -> Filters<'_> {
        self.trigger.filters()
    }

    filter_setters!();
}
