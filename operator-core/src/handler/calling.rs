//! A function with its extractors bound, and the ways in which its value can be used.

use super::{Handler, path::Path};
use crate::{
    extract::{
        Extract, Invocation,
        children::Children,
        status::{edit_status, replace},
    },
    model::{
        canonical::to_value,
        error::{Error, Result, guarded},
        kind::Kind,
        needs::Needs,
        spec::On,
    },
    run::{attempt::Attempt, family::Family},
};
use futures::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};
use std::{any::TypeId, sync::Arc};

#[doc(hidden)]
pub struct Calling<K, V> {
    needs: Needs,
    blocking: bool,
    call: Arc<dyn Fn(Invocation<K>) -> BoxFuture<'static, Result<V>> + Send + Sync>,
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
            attempt.stage(|object| Ok(replace(object, &attempt.spec().id, value)));
            Ok(())
        });
        handler.erased.spec.result_schema = Some(schema);
        handler
    }

    /// `put` places the value in the status. `_status` only tells its type.
    #[track_caller]
    pub fn storing_in<S>(mut self, id: &str, _status: Path<K, S>, put: fn(&mut S, V)) -> Handler<K>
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
        V: Brood<M>,
    {
        <Children<V::Child> as Extract<K>>::declare(&mut self.needs);
        let call = self.call;
        let function = move |attempt: Arc<Attempt>| -> BoxFuture<'static, Result<()>> {
            let call = call.clone();
            Box::pin(async move {
                let invocation = Invocation::<K>::new(attempt.clone())?;
                let family = Children::<V::Child>::extract(&invocation)?.family;
                let On::Child(options) = attempt.trigger().on else {
                    return Err(Error::permanent("its trigger is not `child`"));
                };
                let wanted = if attempt.job.is_vacating() { Vec::new() } else { call(invocation).await?.children() };
                let wanted = wanted.iter().map(to_value).collect::<Result<_, _>>()?;
                Family { options, ..family }.converge(wanted).await
            })
        };
        let mut handler = Handler::from_parts(id, self.needs, self.blocking, Arc::new(function));
        handler.erased.spec.returns_children = true;
        handler
    }
}

impl<K: Kind> Calling<K, ()> {
    #[track_caller]
    pub(crate) fn without_result(self, id: &str) -> Handler<K> {
        self.storing(id, |_, ()| Ok(()))
    }
}

#[doc(hidden)]
pub async fn on_blocking_pool<K: Kind, V: Send + 'static>(
    invocation: Invocation<K>,
    work: impl FnOnce(&Invocation<K>) -> Result<V> + Send + 'static,
) -> Result<V> {
    let (span, tasks) = (tracing::Span::current(), invocation.attempt.served().env.tasks.clone());
    tasks.spawn_blocking(move || span.in_scope(|| guarded(|| work(&invocation)))).await?
}

#[diagnostic::on_unimplemented(
    message = "a handler cannot return `{Self}`",
    label = "expected `()`, a value that is `Serialize`, or a `Result` of either"
)]
pub trait Storable {
    fn encode(&self) -> Result<serde_json::Value>;
}

#[diagnostic::do_not_recommend]
impl<V: Serialize> Storable for V {
    fn encode(&self) -> Result<serde_json::Value> {
        to_value(self).map_err(|error| Error::permanent(format_args!("its result cannot be stored: {error}")))
    }
}

/// What a `#[child]` may return: `T`, `Option<T>` or `Vec<T>`. `M` only keeps the implementations apart.
#[diagnostic::on_unimplemented(
    message = "a #[child] cannot return `{Self}`",
    label = "expected a resource `T`, `Option<T>` or `Vec<T>`, or a `Result` of one"
)]
pub trait Brood<M> {
    type Child: Kind<DynamicType = ()> + Serialize;

    fn children(self) -> Vec<Self::Child>;
}

macro_rules! broods {
    ($($marker:ident $brood:ty, $children:expr;)*) => {$(
        #[derive(Debug)]
        pub struct $marker;

        #[diagnostic::do_not_recommend]
        impl<T: Kind<DynamicType = ()> + Serialize> Brood<$marker> for $brood {
            type Child = T;

            fn children(self) -> Vec<T> {
                $children(self)
            }
        }
    )*};
}

broods! {
    One T, |child| vec![child];
    Optional Option<T>, Vec::from_iter;
    Many Vec<T>, std::convert::identity;
}
