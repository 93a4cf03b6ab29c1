//! A handler that returns outside resources.

use super::{
    object::{Calling, Handler, calling},
    path::Path,
    trigger::Trigger,
};
use crate::{
    config::{handler::On, source::Source},
    error::{Result, catch_panic},
    external::{converge::converge, resource::External},
    extract::{
        Extract, Invocation,
        state::State,
        status::{WithStatus, edit_status},
    },
    invoke::attempt::Attempt,
    object::kind::Kind,
};
use futures::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};
use std::{
    collections::{BTreeMap, HashMap},
    convert::identity,
    hash::BuildHasher,
    sync::Arc,
    time::Duration,
};

/// A handler that returns [outside resources](External), made without macros. `I` is the type of their ids:
/// `Option<Id>` for a function that returns one, and a `BTreeMap` by name for one that returns a map.
///
/// ```
/// use k8s_openapi::api::core::v1::Namespace;
/// use operator_core::{builder::{ExternalHandler, Trigger}, prelude::*};
/// use std::{sync::Arc, time::Duration};
///
/// fn add_buckets<T: External<Id = String> + Default>(operator: Operator) -> Operator {
///     let bucket = ExternalHandler::new("bucket", async |_: Arc<Namespace>, ()| Ok(T::default()))
///         .import(|namespace| namespace.annotations().get("example.com/bucket").cloned());
///     operator.handler(bucket.on(Trigger::external().resync(Duration::from_secs(60))))
/// }
/// ```
#[must_use]
pub struct ExternalHandler<K, I> {
    finish: Box<dyn FnOnce(IdOptions<K, I>) -> Handler<K>>,
    options: IdOptions<K, I>,
}

type Import<K, I> = dyn Fn(&K) -> I + Send + Sync;
type PutIds<I> = dyn Fn(&Attempt, I) + Send + Sync;

struct IdOptions<K, I> {
    import: Option<Box<Import<K, I>>>,
    put: Option<Box<PutIds<I>>>,
}

impl<K: Kind, I: 'static> ExternalHandler<K, I> {
    /// `function` gets the object and an extractor, or a tuple of them. It returns `T`, `Option<T>` or a map by name.
    #[track_caller]
    pub fn new<A: Extract<K>, V, M, W>(id: &str, function: impl Fn(Arc<K>, A) -> W + Send + Sync + 'static) -> Self
    where
        V: ReturnedResources<M, Ids = I> + 'static,
        W: Future<Output = Result<V>> + Send + 'static,
    {
        calling(function).external(id)
    }

    /// Names resources that exist already, which are taken over in place of new ones.
    pub fn import(mut self, ids: impl Fn(&K) -> I + Send + Sync + 'static) -> Self {
        self.options.import = Some(Box::new(ids));
        self
    }

    /// Has `put` place the ids in the status.
    pub fn result<M>(self, put: fn(&mut K::Status, I)) -> Self
    where
        K: WithStatus<M, Status: 'static>,
    {
        self.result_with(put)
    }

    /// `_status` only tells the status's type.
    #[doc(hidden)]
    pub fn result_in<S: Default + Serialize + DeserializeOwned + 'static>(
        self,
        _status: Path<K, S>,
        put: fn(&mut S, I),
    ) -> Self {
        self.result_with(put)
    }

    fn result_with<S: Default + Serialize + DeserializeOwned + 'static>(mut self, put: fn(&mut S, I)) -> Self {
        self.options.put = Some(Box::new(move |attempt, ids| edit_status(attempt, |status| put(status, ids))));
        self
    }

    /// Completes the handler with its one trigger, a [`Trigger::external`].
    pub fn on(self, trigger: Trigger<K>) -> Handler<K> {
        self.into_handler().on(trigger)
    }

    #[doc(hidden)]
    pub fn into_handler(self) -> Handler<K> {
        (self.finish)(self.options)
    }
}

#[doc(hidden)]
impl<K: Kind, V: 'static> Calling<K, V> {
    /// The value is the handler's outside resources.
    #[track_caller]
    pub fn external<M, I: 'static>(self, id: &str) -> ExternalHandler<K, I>
    where
        V: ReturnedResources<M, Ids = I>,
    {
        let Self { mut needs, blocking, call } = self;
        needs.state::<<V::Resource as External>::Service>();
        // For the annotation of ids, and the time of the next resync.
        (needs.edits, needs.memo) = (true, true);
        let (id, source) = (id.to_owned(), Source::caller());
        let finish = move |options: IdOptions<K, V::Ids>| {
            needs.writes_status |= options.put.is_some();
            let (imports, options) = (options.import.is_some(), Arc::new(options));
            let function = move |attempt: Arc<Attempt>| -> BoxFuture<'static, Result<()>> {
                let (call, options) = (call.clone(), options.clone());
                Box::pin(async move {
                    let State(service) = State::find(&attempt.context().cluster.states)?;
                    let invocation = Invocation::<K>::new(attempt.clone())?;
                    let object = invocation.object.clone();
                    let imports = || {
                        catch_panic(|| {
                            Ok(options.import.as_ref().map(|ids| V::by_name(ids(&object))).unwrap_or_default())
                        })
                    };
                    let returned = async { Ok(call(invocation).await?.resources()) };
                    let put_ids = |ids| options.put.iter().zip([V::ids(ids)]).for_each(|(put, ids)| put(&attempt, ids));
                    converge(&attempt, service, imports, returned, put_ids).await
                })
            };
            let mut handler = Handler::from_parts(&id, needs, blocking, Arc::new(function));
            let config = &mut handler.erased.config;
            (config.source, config.external_type) = (source, Some(std::any::type_name::<V::Resource>()));
            config.imports = imports;
            handler
        };
        ExternalHandler { finish: Box::new(finish), options: IdOptions { import: None, put: None } }
    }
}

impl<K: Kind> Trigger<K> {
    /// As [`#[external]`](macro@crate::external), for an [`ExternalHandler`].
    pub fn external() -> Self {
        Self::new(On::External(Default::default()))
    }

    /// For `external`: how often the resources are read, to find what was changed or deleted outside.
    pub fn resync(self, period: Duration) -> Self {
        self.special("resync", |on| {
            let On::External(options) = on else { return None };
            options.resync = period;
            Some(())
        })
    }
}

type Id<T> = <T as External>::Id;

/// What an `#[external]` may return. `M` only keeps the implementations apart.
#[diagnostic::on_unimplemented(
    message = "an #[external] cannot return `{Self}`",
    label = "expected a `T` that implements `External`, `Option<T>` or a map from `String` to `T`, or a `Result` of one"
)]
pub trait ReturnedResources<M> {
    type Resource: External;
    type Ids: 'static;

    fn resources(self) -> BTreeMap<String, Self::Resource>;
    fn ids(by_name: BTreeMap<String, Id<Self::Resource>>) -> Self::Ids;
    fn by_name(ids: Self::Ids) -> BTreeMap<String, Id<Self::Resource>>;
}

macro_rules! returned_resources {
    ($($marker:literal [$($hasher:ident)?] $returned:ty, $ids:ty, $resources:expr, $from_names:expr, $by_name:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: External, $($hasher: BuildHasher)?> ReturnedResources<[(); $marker]> for $returned {
            type Resource = T;
            type Ids = $ids;

            fn resources(self) -> BTreeMap<String, T> {
                $resources(self)
            }

            fn ids(by_name: BTreeMap<String, T::Id>) -> $ids {
                $from_names(by_name)
            }

            fn by_name(ids: $ids) -> BTreeMap<String, T::Id> {
                $by_name(ids)
            }
        }
    )*};
}

returned_resources! {
    0 [] T, Option<T::Id>, |one| unnamed(Some(one)), only, unnamed;
    1 [] Option<T>, Option<T::Id>, unnamed, only, unnamed;
    2 [] BTreeMap<String, T>, BTreeMap<String, T::Id>, identity, identity, identity;
    3 [S] HashMap<String, T, S>, BTreeMap<String, T::Id>, BTreeMap::from_iter, identity, identity;
}

fn unnamed<T>(one: Option<T>) -> BTreeMap<String, T> {
    one.into_iter().map(|one| (String::new(), one)).collect()
}

fn only<T>(mut by_name: BTreeMap<String, T>) -> Option<T> {
    by_name.remove("")
}
