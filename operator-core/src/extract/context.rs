//! `Context`: why a handler runs, and how far it has got.

use super::{Extract, Invocation};
use crate::{
    config::handler::{Cause, On},
    error::{Error, Result},
    invoke::attempt::{Attempt, step_key},
    plan::progress,
    state::{
        document::{Purpose, Skipped, Step},
        restore::is_restored,
        steps::Steps,
    },
    text::listing,
};
use serde::de::DeserializeOwned;
use std::{sync::Arc, time::Duration};

/// Why a handler runs and how often it has tried. Steps take it as their first parameter.
#[derive(Clone)]
pub struct Context {
    pub(crate) attempt: Arc<Attempt>,
    /// The id of the step that this is inside; empty in the handler itself.
    pub(crate) step: String,
    pub(crate) number: u32,
}

impl Context {
    /// Why the handler runs.
    pub fn cause(&self) -> Cause {
        self.attempt.job.cause
    }

    /// The kind of the object, for a `DynamicObject` handler that serves several.
    pub fn resource(&self) -> &kube::core::ApiResource {
        &self.attempt.context().config.kind.resource
    }

    /// The number of this attempt of the handler or step, from 1. Waits do not count.
    pub fn attempt(&self) -> u32 {
        self.number
    }

    /// 32 hex digits that stay the same over the retries of this run and after a crash, and differ for each run and
    /// each step.
    ///
    /// Give it to an outside service, so that it can recognise a repeated request. In a reconcile or resume handler, a
    /// daemon or a timer without `cron`, each run that calls this costs a write.
    pub fn idempotency_key(&self) -> String {
        self.attempt.use_key(&self.step)
    }

    /// Whether the object came from a backup: it has Velero's label, the annotation `<operator>/restored`, or had the
    /// state of an object with another UID in its status.
    pub fn is_restored(&self) -> bool {
        is_restored(&self.attempt.view.object, &self.attempt.context().config.names)
    }

    /// Has an `#[on_reconcile]` or `#[child]` run again after `delay`, if it succeeds and nothing wakes it earlier.
    pub fn run_again_after(&self, delay: Duration) {
        self.attempt.run_again_after(delay);
    }

    /// How far the create handler with this id has got. It tells a delete handler what there is to clean up.
    ///
    /// Fails if the kind has no such create handler, nor had one by `was` or `retired`: a typo must not read as
    /// "nothing to clean up".
    pub fn creation(&self, handler: &str) -> Result<Creation> {
        let kind_config = &self.attempt.context().config;
        let creators = || kind_config.handlers.iter().filter(|config| config.has(|on| matches!(on, On::Create)));
        let config = creators().find(|config| config.ids().any(|id| id == handler));
        let mut ids = config.into_iter().flat_map(|config| config.ids()).chain([handler]);
        let record =
            self.attempt.writer.read_document(|document| ids.find_map(|id| document.handlers.get(id)).cloned());
        let record = record.as_ref();
        let is_retired = || kind_config.retired.iter().any(|id| id == handler);
        let run = record.and_then(|record| record.run.as_ref()).filter(|run| run.purpose == Purpose::Create);
        let is_finished = record.is_some_and(|record| record.created && record.skipped != Some(Skipped::Existing));
        if config.is_none() && !is_retired() && run.is_none() && !is_finished {
            return Err(Error::permanent(format_args!(
                "`creation` asks for {handler:?}, which is no create handler of {}. Name one of these: {}",
                kind_config.kind.name(),
                listing(creators().map(|config| &config.id))
            )));
        }
        // A crash may have come before the run was stored, and its key comes out the same then.
        let runs = record.map_or(0, |record| record.runs);
        let unstored = config.filter(|_| record.is_none_or(|record| !record.created));
        let unstored = unstored.map(|config| progress::key(&self.attempt.view, config, Purpose::Create, runs, ""));
        let key = run.map(|run| run.key.clone()).or(unstored);
        Ok(Creation { is_finished, key, steps: run.map(|run| run.steps.clone()).unwrap_or_default() })
    }
}

#[diagnostic::do_not_recommend]
impl<K> Extract<K> for Context {
    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        let attempt = invocation.attempt.clone();
        Ok(Self { number: attempt.run.progress.failures.saturating_add(1), attempt, step: String::new() })
    }
}

/// How far a create handler has got. From [`Context::creation`].
#[derive(Clone, Debug)]
pub struct Creation {
    is_finished: bool,
    key: Option<String>,
    steps: Steps<Step>,
}

impl Creation {
    /// Whether it has completed. Its steps' records are gone then.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// What [`Context::idempotency_key`] gave the handler itself, if the creation is unfinished. It may or may not have
    /// reached the outside service, so ask that.
    pub fn idempotency_key(&self) -> Option<String> {
        self.step_key("")
    }

    /// The same for a step, by an id like `claim`, `disk[a]` or `outer/inner`.
    pub fn step_key(&self, id: &str) -> Option<String> {
        self.key.as_ref().map(|key| step_key(key, id))
    }

    /// The result of a finished step of an unfinished creation, by an id like `claim`, `disk[a]` or `outer/inner`.
    pub fn step<T: DeserializeOwned>(&self, id: &str) -> Result<Option<T>> {
        match self.steps.get(id) {
            Some(Step::Done(value)) => Ok(Some(T::deserialize(value)?)),
            _ => Ok(None),
        }
    }
}
