//! Handlers for the operator as a whole: start-up, cleanup and probes.

use super::rbac::rbac_setter;
use crate::{
    config::{
        needs::Needs,
        policy::{Errors, Policy},
        setters::failure_setters,
        source::Source,
        values::Values,
    },
    error::{Result, catch_panic_async},
    extract::{
        global::{ExtractGlobal, Global},
        state::State,
    },
    object::digest::to_value,
};
use futures::future::BoxFuture;
use serde::Serialize;
use serde_json::Value;
use std::{
    any::{TypeId, type_name},
    sync::Arc,
    time::Duration,
};

/// A handler that has no object, made without macros.
///
/// ```
/// use operator_core::{builder::GlobalHandler, prelude::*};
///
/// let connect = GlobalHandler::startup("connect", |client: Client| async move {
///     Ok(State::new(client.apiserver_version().await?))
/// });
/// let operator = Operator::new("paint.example.com").handler(connect.retries(5));
/// ```
#[derive(Clone)]
#[must_use]
pub struct GlobalHandler {
    pub(crate) id: String,
    pub(crate) source: Source,
    pub(crate) phase: Phase,
    pub(crate) needs: Needs,
    pub(crate) provides: Vec<(TypeId, &'static str)>,
    pub(crate) policy: Policy,
    pub(crate) call: Arc<dyn Fn(Global) -> BoxFuture<'static, Result<GlobalOutput>> + Send + Sync>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Startup,
    Cleanup,
    Probe,
}

/// A start-up handler's states, or a probe's value.
#[derive(Default)]
pub(crate) struct GlobalOutput {
    pub(crate) states: Values,
    pub(crate) value: Value,
}

impl GlobalHandler {
    /// As [`#[on_startup]`](macro@crate::on_startup). `function` gets an extractor or a tuple of them, and returns
    /// `()`, a [`State`] or a tuple of up to four.
    #[track_caller]
    pub fn startup<A: ExtractGlobal, V: Provides, W>(
        id: &str,
        function: impl Fn(A) -> W + Send + Sync + 'static,
    ) -> Self
    where
        W: Future<Output = Result<V>> + Send + 'static,
    {
        let provide = |value: V| Ok(GlobalOutput { states: value.into_states().0, value: Value::Null });
        Self { provides: V::types(), ..Self::new(id, Phase::Startup, function, provide) }
    }

    /// As [`#[on_cleanup]`](macro@crate::on_cleanup). It gets one attempt unless [`retries`](Self::retries) allows more.
    #[track_caller]
    pub fn cleanup<A: ExtractGlobal, W>(id: &str, function: impl Fn(A) -> W + Send + Sync + 'static) -> Self
    where
        W: Future<Output = Result<()>> + Send + 'static,
    {
        Self::new(id, Phase::Cleanup, function, |()| Ok(GlobalOutput::default())).retries(1)
    }

    /// As [`#[probe]`](macro@crate::probe). Of the failure options it takes only [`timeout`](Self::timeout).
    #[track_caller]
    pub fn probe<A: ExtractGlobal, V: Serialize + 'static, W>(
        id: &str,
        function: impl Fn(A) -> W + Send + Sync + 'static,
    ) -> Self
    where
        W: Future<Output = Result<V>> + Send + 'static,
    {
        Self::new(id, Phase::Probe, function, |value| {
            Ok(GlobalOutput { states: Values::default(), value: to_value(&value)? })
        })
    }

    #[track_caller]
    fn new<A: ExtractGlobal, V: 'static, W>(
        id: &str,
        phase: Phase,
        function: impl Fn(A) -> W + Send + Sync + 'static,
        finish: fn(V) -> Result<GlobalOutput>,
    ) -> Self
    where
        W: Future<Output = Result<V>> + Send + 'static,
    {
        let mut needs = Needs::default();
        A::declare(&mut needs);
        let call = move |global: Global| -> BoxFuture<'static, _> {
            let work = A::extract_global(&global).map(&function);
            Box::pin(async move { finish(work?.await?) })
        };
        Self {
            id: id.into(),
            source: Source::caller(),
            phase,
            needs,
            provides: Vec::new(),
            policy: Policy::default(),
            call: Arc::new(call),
        }
    }

    failure_setters!(policy, Duration, Duration::from);

    /// Says what a plain error means.
    pub fn errors(mut self, errors: Errors) -> Self {
        self.policy.errors = errors;
        self
    }

    rbac_setter!(needs);

    /// One attempt, whose panic is its error.
    pub(crate) async fn attempt(&self, global: &Global) -> Result<GlobalOutput> {
        catch_panic_async(self.policy.limit(async { (self.call)(global.clone()).await })).await
    }
}

/// What a start-up handler may return.
#[diagnostic::on_unimplemented(
    message = "a start-up handler cannot return `{Self}`",
    label = "expected `()`, `State<T>` or a tuple of `State`s, or a `Result` of one"
)]
pub trait Provides: 'static {
    fn types() -> Vec<(TypeId, &'static str)>;
    fn into_states(self) -> Provided;
}

pub struct Provided(Values);

#[diagnostic::do_not_recommend]
impl<T: Send + Sync + 'static> Provides for State<T> {
    fn types() -> Vec<(TypeId, &'static str)> {
        vec![(TypeId::of::<T>(), type_name::<T>())]
    }

    fn into_states(self) -> Provided {
        let mut states = Values::default();
        states.insert(self.0);
        Provided(states)
    }
}

macro_rules! tuples {
    ($([$($part:ident $at:tt),*])*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($part: Provides),*> Provides for ($($part,)*) {
            fn types() -> Vec<(TypeId, &'static str)> {
                std::iter::empty()$(.chain($part::types()))*.collect()
            }

            fn into_states(self) -> Provided {
                Provided(Values::default()$(.and(self.$at.into_states().0))*)
            }
        }
    )*};
}

tuples!([] [A 0, B 1] [A 0, B 1, C 2] [A 0, B 1, C 2, D 3]);
