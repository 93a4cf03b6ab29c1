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

/// Files an object, given with its version, or takes it out. One that fails is taken out too.
type Update = dyn Fn(&Global, &Object, Option<u64>, Option<&dyn Any>) -> Result<()> + Send + Sync;

#[derive(Clone)]
pub(crate) struct AnyIndex {
    /// Has its kind and its filters. Its function is never called.
    pub(crate) described: ObjectHandler,
    pub(crate) table: TypeId,
    pub(crate) add_table: fn(&mut Values),
    pub(crate) update: Arc<Update>,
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
        let update = move |global: &Global, object: &Object, version, typed: Option<&dyn Any>| {
            let table = global.states.get::<TableOf<I>>().ok_or_else(|| Error::permanent("its table is missing"))?;
            let entries = typed
                .map_or(Ok(Vec::new()), |typed| catch_panic(|| function(downcast(typed)?, A::extract_global(global)?)));
            let (entries, result) = entries.map_or_else(|error| (Vec::new(), Err(error)), |entries| (entries, Ok(())));
            table.0.put(object, version, entries);
            result
        };
        let add_table = |states: &mut Values| states.insert(Arc::new(TableOf::<I>(Table::new())));
        let index = AnyIndex { described, table: TypeId::of::<TableOf<I>>(), add_table, update: Arc::new(update) };
        Self { index, trigger: Trigger::new(On::Index) }
    }

    fn filters(&mut self) -> Filters<'_> {
        self.trigger.filters()
    }

    filter_setters!();
}
