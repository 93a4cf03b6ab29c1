//! Telling people how an attempt ended: in the log, in an Event, and to observers.

use super::kind::KindContext;
use crate::{
    config::handler::Cause,
    object::cached::Object,
    plan::job::{Job, Outcome},
    state::document::{Progress, State},
    time,
};
use std::time::Duration;

/// One finished attempt of a handler.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[cfg_attr(not(feature = "testing"), expect(unreachable_pub, reason = "only the test kit exports it"))]
pub struct Report {
    /// The object's kind, like `Database`.
    pub kind: String,
    /// The object's namespace, if its kind has them.
    pub namespace: Option<String>,
    /// The object's name.
    pub name: String,
    /// The handler's id.
    pub handler: String,
    /// Why it ran.
    pub cause: Cause,
    /// How it ended.
    pub outcome: Outcome,
    /// How long it took.
    pub duration: Duration,
}

pub(crate) trait Observer: Send + Sync {
    fn attempted(&self, report: &Report);
}

impl KindContext {
    /// `progress` is `None` after a success.
    pub(crate) fn report(&self, object: &Object, job: &Job, progress: Option<&Progress>, is_repeat: bool) -> Outcome {
        let id = &self.kind_config.handlers[job.handler].id;
        let cause = tracing::field::debug(job.cause);
        let Some(Progress { state, failures, next, message, .. }) = progress else {
            match job.cause {
                Cause::Create | Cause::Update | Cause::Field | Cause::Delete | Cause::Unmatched => {
                    tracing::info!(cause, "succeeded")
                }
                _ => tracing::debug!(cause, "succeeded"),
            }
            return Outcome::Succeeded;
        };
        match (state, next) {
            (State::Waiting | State::Running, _) => {
                if !is_repeat {
                    tracing::info!(cause, "waiting: {message}");
                }
                Outcome::Waiting
            }
            (State::Retrying, Some(next)) => {
                let delay = time::show(time::between(time::now(), *next));
                tracing::warn!(cause, attempt = failures, "failed, and runs again in {delay}: {message}");
                self.warn(object, "HandlerRetrying", id, &format!("{id} failed and will run again: {message}"));
                Outcome::Retrying
            }
            _ => {
                tracing::error!(cause, attempt = failures, "failed, and is not retried: {message}");
                self.warn(object, "HandlerFailed", id, &format!("{id} failed and is not retried: {message}"));
                Outcome::Failed
            }
        }
    }

    pub(crate) fn tell_observers(&self, object: &Object, job: &Job, outcome: Outcome, duration: Duration) {
        if self.cluster.observers.is_empty() {
            return;
        }
        let (kind, name) = (self.kind_config.kind.name().to_owned(), object.key.name().to_owned());
        let report = Report {
            kind,
            namespace: object.key.namespace().map(str::to_owned),
            name,
            handler: self.kind_config.handlers[job.handler].id.clone(),
            cause: job.cause,
            outcome,
            duration,
        };
        self.cluster.observers.iter().for_each(|observer| observer.attempted(&report));
    }
}
