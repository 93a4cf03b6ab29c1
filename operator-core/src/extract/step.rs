//! Steps as users call them. `#[subhandler]` expands to [`Context::step`].

use super::{Invocation, context::Context, hook::Hook};
use crate::{
    config::{
        policy::{Errors, Policy},
        setters::failure_setters,
    },
    error::{Result, catch_panic_async},
    invoke::step::{OnFinalFailure, StepCall, label},
    object::kind::Kind,
    state::document::Progress,
};
use futures::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};
use std::{fmt::Display, time::Duration};

type StepHook = Box<dyn FnOnce(&Context, Progress) -> BoxFuture<'static, Result<()>> + Send>;

/// The name and the options of a step whose result is a `T`.
#[must_use]
pub struct Step<T> {
    name: String,
    key: Option<String>,
    policy: Policy,
    fallback: Option<fn() -> T>,
    hook: Option<StepHook>,
}

impl<T> Step<T> {
    /// A step that is called at most once in an attempt, unless it has a key.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), key: None, policy: Policy::default(), fallback: None, hook: None }
    }

    /// Tells this call from the step's other calls. Any text will do.
    pub fn key(mut self, key: impl Display) -> Self {
        self.key = Some(key.to_string());
        self
    }

    failure_setters!(policy, Duration, Duration::from);

    /// Makes a plain error permanent.
    pub fn permanent_errors(mut self) -> Self {
        self.policy.errors = Errors::Permanent;
        self
    }

    /// Has a step that fails for good count as done, with the default value as its result.
    pub fn ignore_errors(mut self) -> Self
    where
        T: Default,
    {
        self.policy.errors = Errors::Ignore;
        self.fallback = Some(T::default);
        self
    }

    /// Calls `hook` when the step fails for good.
    pub fn on_failure<K: Kind, A>(mut self, hook: impl Hook<K, A>) -> Self {
        self.hook = Some(Box::new(move |cx, failure| {
            let invocation = Invocation::new(cx.attempt.clone());
            Box::pin(async move { hook.run(Invocation { failure: Some(failure), ..invocation? }).await })
        }));
        self
    }
}

impl Context {
    /// Runs `work` and stores its result, or returns the result that an earlier attempt stored.
    ///
    /// `work` gets the context for the steps inside it.
    pub async fn step<T, W>(&self, step: Step<T>, work: impl FnOnce(Context) -> W) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        W: Future<Output = Result<T>>,
    {
        let label = label(&step.name, step.key.as_deref());
        let id = if self.step.is_empty() { label.clone() } else { format!("{}/{label}", self.step) };
        let hook = |failure| {
            let called = step.hook.map(|hook| hook(self, failure));
            async {
                if let Some(called) = called
                    && let Err(error) = catch_panic_async(called).await
                {
                    let (handler, error) = (&self.attempt.handler().id, self.attempt.redact_and_shorten(&error));
                    let message = format!("the on_failure hook of {handler}/{id} failed: {error}");
                    self.attempt.warn("HookFailed", &id, &message);
                }
            }
        };
        let call = StepCall { attempt: &self.attempt, id: &id, label: &label, policy: step.policy };
        let work = |number| work(Context { attempt: self.attempt.clone(), step: id.clone(), number });
        call.run(work, OnFinalFailure { hook, fallback: step.fallback }).await
    }
}
