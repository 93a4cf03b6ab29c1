//! The builder that describes handlers. The macros expand to it.

pub(crate) mod calling;
pub(crate) mod filters;
pub(crate) mod global;
pub(crate) mod id;
pub(crate) mod index;
pub(crate) mod path;
pub(crate) mod per_object;
pub(crate) mod rbac;
pub(crate) mod registry;
mod timing;
pub(crate) mod trigger;

use crate::{
    extract::{Extract, Invocation},
    model::{
        error::{Error, Result},
        kind::{Decoder, Kind, KindRef},
        needs::Needs,
        resources::Resources,
        source::Source,
        spec::Spec,
    },
    run::served::{Code, Function},
};
use calling::{Brood, Calling, on_blocking_pool};
use rbac::rbac_setter;
use schemars::JsonSchema;
use serde::Serialize;
use std::{
    any::{Any, TypeId},
    marker::PhantomData,
    sync::Arc,
};
use trigger::Trigger;

/// A handler for objects of kind `K`, made without macros.
///
/// ```
/// use k8s_openapi::api::core::v1::ConfigMap;
/// use operator_core::{builder::{Handler, Path, Trigger}, prelude::*};
/// use std::sync::Arc;
///
/// let colour = Path::new("data[\"colour\"]", |map: &ConfigMap| map.data.as_ref()?.get("colour"));
/// let paint = Handler::new("paint", |map: Arc<ConfigMap>, (change, events): (Change<String>, Events)| async move {
///     events.normal("Painted", format!("{} is now {:?}", map.name_any(), change.new));
///     Ok(())
/// });
/// let operator = Operator::new("paint.example.com").handler(paint.on(Trigger::field(colour).labels("app=paint")));
/// ```
#[must_use]
pub struct Handler<K> {
    pub(crate) erased: ObjectHandler,
    kind: PhantomData<fn() -> K>,
}

/// A handler, index or webhook, whatever its types. [`handlers!`](crate::handlers) makes a list of them, and each of the
/// [builders](crate::builder) converts into one.
#[derive(Clone)]
pub struct AnyHandler {
    pub(crate) item: Item,
    /// Stands for its annotated function, which an operator takes once however often it is named.
    pub(crate) function: Option<TypeId>,
}

impl AnyHandler {
    pub(crate) fn new(item: Item) -> Self {
        Self { item, function: None }
    }
}

#[derive(Clone)]
pub(crate) enum Item {
    Object(ObjectHandler),
    Index(index::AnyIndex),
    Global(global::GlobalHandler),
    /// Its description belongs to a later layer.
    #[cfg(feature = "webhooks")]
    Webhook(KindRef, Arc<dyn Any + Send + Sync>),
}

impl Item {
    /// The kinds that it handles, reads or makes.
    pub(crate) fn kinds(&self) -> Vec<&KindRef> {
        let spec = match self {
            Self::Object(handler) => &handler.spec,
            Self::Index(index) => &index.described.spec,
            Self::Global(_) => return Vec::new(),
            #[cfg(feature = "webhooks")]
            Self::Webhook(kind, _) => return vec![kind],
        };
        spec.kind.iter().chain(&spec.needs.children).chain(&spec.needs.caches).collect()
    }
}

#[derive(Clone)]
pub(crate) struct ObjectHandler {
    pub(crate) spec: Spec,
    pub(crate) code: Code,
    /// What was wrong with the options. It stops the start-up.
    pub(crate) problems: Vec<String>,
}

impl ObjectHandler {
    fn add<K>(&mut self, trigger: Trigger<K>) {
        self.spec.triggers.push(trigger.spec);
        self.spec.needs.add(trigger.needs);
        self.code.hooks.push(trigger.hook);
        self.problems.extend(trigger.problems);
    }
}

impl<K: Kind> Handler<K> {
    /// A handler that gets the object and an extractor, or a tuple of them. Give it triggers with [`on`](Self::on).
    #[track_caller]
    pub fn new<A: Extract<K>, W>(id: &str, function: impl Fn(Arc<K>, A) -> W + Send + Sync + 'static) -> Self
    where
        W: Future<Output = Result<()>> + Send + 'static,
    {
        calling(function).without_result(id)
    }

    /// The same for a function that blocks. It runs on the blocking pool.
    #[track_caller]
    pub fn blocking<A: Extract<K>>(
        id: &str,
        function: impl Fn(Arc<K>, A) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let function = Arc::new(function);
        let call = move |invocation: Invocation<K>| {
            let function = function.clone();
            on_blocking_pool(invocation, move |invocation| function(invocation.object.clone(), A::extract(invocation)?))
        };
        Calling::new(needs_of::<K, A>(), true, call).without_result(id)
    }

    /// A handler whose value goes to `status.<id>`.
    #[track_caller]
    pub fn with_result<A: Extract<K>, V, W>(id: &str, function: impl Fn(Arc<K>, A) -> W + Send + Sync + 'static) -> Self
    where
        V: Serialize + JsonSchema + 'static,
        W: Future<Output = Result<V>> + Send + 'static,
    {
        calling(function).storing_by_id(id, || schemars::schema_for!(V))
    }

    /// A handler that returns children, as `T`, `Option<T>` or `Vec<T>`. Its trigger is [`Trigger::child`].
    #[track_caller]
    pub fn with_children<A: Extract<K>, V, M, W>(
        id: &str,
        function: impl Fn(Arc<K>, A) -> W + Send + Sync + 'static,
    ) -> Self
    where
        V: Brood<M> + 'static,
        W: Future<Output = Result<V>> + Send + 'static,
    {
        calling(function).converging(id)
    }

    #[track_caller]
    pub(crate) fn from_parts(id: &str, needs: Needs, blocking: bool, function: Function) -> Self {
        let spec = Spec {
            id: id.to_owned(),
            was: Vec::new(),
            source: Source::caller(),
            kind: KindRef::if_known::<K>(),
            resources: None,
            metadata_only: K::metadata_api(),
            decoder: Decoder::of::<K>(),
            blocking,
            triggers: Vec::new(),
            needs,
            result_schema: None,
            returns_children: false,
        };
        Self {
            erased: ObjectHandler { spec, code: Code { function, hooks: Vec::new() }, problems: Vec::new() },
            kind: PhantomData,
        }
    }

    /// Adds a trigger. The handler runs once for an occurrence that matches several.
    pub fn on(mut self, trigger: Trigger<K>) -> Self {
        self.erased.add(trigger);
        self
    }

    /// Chooses the kinds of a `DynamicObject` handler.
    pub fn resources(mut self, resources: Resources) -> Self {
        self.erased.spec.resources = Some(resources);
        self
    }

    /// Takes over the state of an earlier id.
    pub fn was(mut self, id: &str) -> Self {
        self.erased.spec.was.push(id.to_owned());
        self
    }

    rbac_setter!(erased.spec.needs);
}

pub(crate) fn downcast<K: 'static>(object: &dyn Any) -> Result<&K> {
    object.downcast_ref().ok_or_else(|| Error::permanent("the object has another type"))
}

fn needs_of<K, A: Extract<K>>() -> Needs {
    let mut needs = Needs::default();
    A::declare(&mut needs);
    needs
}

fn calling<K: Kind, A: Extract<K>, V: 'static, W>(
    function: impl Fn(Arc<K>, A) -> W + Send + Sync + 'static,
) -> Calling<K, V>
where
    W: Future<Output = Result<V>> + Send + 'static,
{
    Calling::new(needs_of::<K, A>(), false, move |invocation: Invocation<K>| {
        let work = A::extract(&invocation).map(|extractors| function(invocation.object.clone(), extractors));
        async move { work?.await }
    })
}

impl<K> From<Handler<K>> for AnyHandler {
    fn from(handler: Handler<K>) -> Self {
        Self::new(Item::Object(handler.erased))
    }
}
