//! A handler of objects: its function with the extractors bound, and what becomes of its value.

use super::{
    calling::{ReturnedChildren, Storable, on_blocking_pool},
    path::Path,
    rbac::rbac_setter,
    trigger::Trigger,
};
use crate::{
    children::converge::converge,
    config::{
        handler::{HandlerConfig, On},
        needs::Needs,
        resources::Resources,
        source::Source,
    },
    error::{Error, Result},
    extract::{
        Extract, Invocation,
        children::child_set,
        status::{WithStatus, edit_status, replace},
    },
    invoke::{
        attempt::Attempt,
        code::{Code, Function},
    },
    object::kind::{Decoder, Kind, KindRef, returns_problem},
};
use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use std::{any::TypeId, marker::PhantomData, sync::Arc};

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

#[derive(Clone)]
pub(crate) struct ObjectHandler {
    pub(crate) config: HandlerConfig,
    pub(crate) code: Code,
    /// What was wrong with the options. It stops the start-up.
    pub(crate) problems: Vec<String>,
}

impl ObjectHandler {
    pub(super) fn add<K>(&mut self, trigger: Trigger<K>) {
        self.config.triggers.push(trigger.config);
        self.config.needs.add(trigger.needs);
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

    /// A handler whose value `put` places in the status, as with the attributes' option `result = status.…`.
    ///
    /// ```
    /// use k8s_openapi::api::core::v1::Pod;
    /// use operator_core::builder::{Handler, Trigger};
    /// use std::sync::Arc;
    ///
    /// let greet = async |_: Arc<Pod>, ()| Ok("hello".to_owned());
    /// let handler = Handler::with_result_in("greet", greet, |status, greeting| status.message = Some(greeting));
    /// let handler = handler.on(Trigger::create());
    /// ```
    #[track_caller]
    pub fn with_result_in<A: Extract<K>, V: 'static, M, W>(
        id: &str,
        function: impl Fn(Arc<K>, A) -> W + Send + Sync + 'static,
        put: fn(&mut K::Status, V),
    ) -> Self
    where
        K: WithStatus<M, Status: 'static>,
        W: Future<Output = Result<V>> + Send + 'static,
    {
        calling(function).storing_with(id, put)
    }

    /// A handler that returns children, as `T`, `Option<T>` or `Vec<T>`. Its trigger is [`Trigger::child`].
    #[track_caller]
    pub fn with_children<A: Extract<K>, V, M, W>(
        id: &str,
        function: impl Fn(Arc<K>, A) -> W + Send + Sync + 'static,
    ) -> Self
    where
        V: ReturnedChildren<M> + 'static,
        W: Future<Output = Result<V>> + Send + 'static,
    {
        calling(function).converging(id)
    }

    #[track_caller]
    pub(crate) fn from_parts(id: &str, needs: Needs, blocking: bool, function: Function) -> Self {
        let config = HandlerConfig {
            id: id.to_owned(),
            was: Vec::new(),
            source: Source::caller(),
            kind: KindRef::if_known::<K>(),
            resources: None,
            metadata_only: K::metadata_api(),
            decoder: Decoder::of::<K>(),
            blocking,
            concurrency: None,
            triggers: Vec::new(),
            needs,
            result_schema: None,
            returns_children: false,
            child_kind: None,
            external_type: None,
            imports: false,
        };
        Self {
            erased: ObjectHandler {
                config,
                code: Code { function, hooks: Vec::new(), permits: None },
                problems: Vec::new(),
            },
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
        self.erased.config.resources = Some(resources);
        self
    }

    /// Names the kind of the `DynamicObject`s that a handler [with children](Self::with_children) returns, like
    /// `servicemonitors.v1.monitoring.coreos.com`.
    pub fn returns(mut self, kind: &str) -> Self {
        let ObjectHandler { config, problems, .. } = &mut self.erased;
        let is_misplaced = !config.returns_children || config.child_kind.is_some();
        let misplaced =
            is_misplaced.then_some("`returns` stands once, and only on a `child` that returns `DynamicObject`s");
        problems.extend(misplaced.or(returns_problem(kind)).map(str::to_owned));
        config.needs.children.push(config.child_kind.insert(KindRef::unresolved(kind)).clone());
        self
    }

    /// Lets at most this many objects be in the function at once. The others wait in line, and hold no worker.
    pub fn concurrency(mut self, objects: usize) -> Self {
        self.erased.config.concurrency = Some(objects);
        self
    }

    /// Takes over the state of an earlier id.
    pub fn was(mut self, id: &str) -> Self {
        self.erased.config.was.push(id.to_owned());
        self
    }

    rbac_setter!(erased.config.needs);
}

fn needs_of<K, A: Extract<K>>() -> Needs {
    let mut needs = Needs { has_extractors: TypeId::of::<A>() != TypeId::of::<()>(), ..Needs::default() };
    A::declare(&mut needs);
    needs
}

pub(super) fn calling<K: Kind, A: Extract<K>, V: 'static, W>(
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

#[doc(hidden)]
pub struct Calling<K, V> {
    pub(super) needs: Needs,
    pub(super) blocking: bool,
    pub(super) call: Arc<dyn Fn(Invocation<K>) -> BoxFuture<'static, Result<V>> + Send + Sync>,
}

#[doc(hidden)]
impl<K: Kind, V: 'static> Calling<K, V> {
    pub fn new<W>(needs: Needs, blocking: bool, call: impl Fn(Invocation<K>) -> W + Send + Sync + 'static) -> Self
    where
        W: Future<Output = Result<V>> + Send + 'static,
    {
        Self { needs, blocking, call: Arc::new(move |invocation| Box::pin(call(invocation))) }
    }

    #[track_caller]
    fn storing(self, id: &str, store: impl Fn(&Attempt, V) -> Result<()> + Copy + Send + Sync + 'static) -> Handler<K> {
        let call = self.call;
        let function = move |attempt: Arc<Attempt>| -> BoxFuture<'static, Result<()>> {
            let work = Invocation::new(attempt.clone()).map(|invocation| call(invocation));
            Box::pin(async move { store(&attempt, work?.await?) })
        };
        Handler::from_parts(id, self.needs, self.blocking, Arc::new(function))
    }

    /// The value goes to `status.<id>`.
    #[track_caller]
    pub fn storing_by_id(mut self, id: &str, schema: fn() -> schemars::Schema) -> Handler<K>
    where
        V: Storable,
    {
        if TypeId::of::<V>() == TypeId::of::<()>() {
            return self.storing(id, |_, _| Ok(()));
        }
        self.needs.writes_status = true;
        let mut handler = self.storing(id, |attempt, value| {
            let value = value.encode()?;
            attempt.stage(|object| Ok(replace(object, &attempt.handler().id, value)));
            Ok(())
        });
        handler.erased.config.result_schema = Some(schema);
        handler
    }

    /// `put` places the value in the status. `_status` only tells its type.
    #[track_caller]
    pub fn storing_in<S>(self, id: &str, _status: Path<K, S>, put: fn(&mut S, V)) -> Handler<K>
    where
        S: Default + Serialize + DeserializeOwned + 'static,
    {
        self.storing_with(id, put)
    }

    #[track_caller]
    fn storing_with<S>(mut self, id: &str, put: fn(&mut S, V)) -> Handler<K>
    where
        S: Default + Serialize + DeserializeOwned + 'static,
    {
        self.needs.writes_status = true;
        self.storing(id, move |attempt, value| {
            edit_status(attempt, |status| put(status, value));
            Ok(())
        })
    }

    /// The value is the handler's children.
    #[track_caller]
    pub fn converging<M>(mut self, id: &str) -> Handler<K>
    where
        V: ReturnedChildren<M>,
    {
        let (call, child_kind) = (self.call, KindRef::if_known::<V::Child>());
        self.needs.children.extend(child_kind.clone());
        let function = move |attempt: Arc<Attempt>| -> BoxFuture<'static, Result<()>> {
            let call = call.clone();
            Box::pin(async move {
                let (On::Child(options), Some(kind)) = (&attempt.trigger().on, &attempt.handler().child_kind) else {
                    return Err(Error::permanent("its trigger is not `child`"));
                };
                let returned = async {
                    let children = call(Invocation::new(attempt.clone())?).await?.children();
                    attempt.note_return();
                    Ok(children.into_iter().map(|child| Box::new(child) as _).collect())
                };
                converge(&child_set(&attempt, kind, (**options).clone())?, returned).await
            })
        };
        let mut handler = Handler::from_parts(id, self.needs, self.blocking, Arc::new(function));
        (handler.erased.config.returns_children, handler.erased.config.child_kind) = (true, child_kind);
        handler
    }
}

impl<K: Kind> Calling<K, ()> {
    #[track_caller]
    pub(crate) fn without_result(self, id: &str) -> Handler<K> {
        self.storing(id, |_, ()| Ok(()))
    }
}
