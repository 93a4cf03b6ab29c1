//! One call of a handler, as its extractors see it.

use super::proposal::Proposals;
use crate::{
    cache::{
        store::Store,
        subscribers::Topic,
        subscriptions::{Subscriptions, WakeFlag},
    },
    config::{
        handler::{Cause, HandlerConfig, TriggerConfig},
        values::Values,
    },
    context::kind::KindContext,
    error::Result,
    object::digest::fingerprint,
    object::{cached::Object, json::Difference, kind::Typed},
    plan::{job::Job, view::View},
    writer::{attempts::Begun, error::WriteError, object_writer::ObjectWriter},
};
use parking_lot::Mutex;
use serde_json::Value;
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

pub(crate) struct Attempt {
    pub(crate) writer: Arc<ObjectWriter>,
    pub(crate) job: Job,
    pub(crate) run: Begun,
    /// The object as the attempt began: as the server had it, with the staged edits, and as the handler's type.
    pub(crate) object: Arc<Object>,
    pub(crate) view: Arc<View>,
    pub(crate) typed: Typed,
    pub(crate) subscriptions: Arc<Subscriptions>,
    pub(crate) shared: ObjectShared,
    pub(crate) stop: CancellationToken,
    pub(crate) state: Mutex<AttemptState>,
    /// When the server last said that the object is not being deleted.
    pub(crate) parent_checked: tokio::sync::Mutex<Option<tokio::time::Instant>>,
}

/// What all attempts on one object share. Each part exists only if a handler needs it.
#[derive(Clone, Default)]
pub(crate) struct ObjectShared {
    pub(crate) memos: Option<Arc<Mutex<Values>>>,
    /// Raised when a timer, daemon or event handler is about to make a child that only we can remove. Those handlers
    /// cannot write the state, so the next reconcile records that, and keeps the finalizer on.
    pub(crate) new_children: Option<Arc<WakeFlag>>,
    /// Set by `plan`. A `#[child]` or `#[external]` then says here what it would write.
    pub(crate) proposals: Option<Proposals>,
}

#[derive(Default)]
pub(crate) struct AttemptState {
    pub(crate) steps_called: HashSet<String>,
    /// How many names were generated, by step and prefix.
    pub(crate) generated: HashMap<String, u32>,
    /// How the names end that `Children::list` has shown, in the length of a generated suffix.
    pub(crate) listed: HashSet<String>,
    pub(crate) again_after: Option<Duration>,
    /// A listing skipped an object that does not decode, so what the handler returns may lack something.
    pub(crate) is_incomplete: bool,
    /// See [`Turn::returned`](super::call::Turn::returned).
    pub(super) returned: Option<oneshot::Sender<()>>,
}

impl Attempt {
    pub(crate) fn context(&self) -> &KindContext {
        self.writer.context()
    }

    pub(crate) fn handler(&self) -> &HandlerConfig {
        &self.context().config.handlers[self.job.handler]
    }

    pub(crate) fn trigger(&self) -> &TriggerConfig {
        &self.handler().triggers[self.job.trigger]
    }

    /// The idempotency key of the run, or of this step in it.
    pub(crate) fn use_key(&self, step: &str) -> String {
        self.writer.use_key(self.run.id);
        step_key(&self.run.key, step)
    }

    /// A handler's own text, fit for the log, an Event or the document.
    pub(crate) fn redact_and_shorten(&self, text: &impl ToString) -> String {
        self.writer.redact_and_shorten(text.to_string())
    }

    /// A warning in the log, and the same as an Event.
    pub(crate) fn warn(&self, reason: &str, topic: &str, message: &str) {
        tracing::warn!("{message}");
        self.context().post_warning(&self.object, reason, topic, message);
    }

    /// Stages what `edit` makes of the newest draft. Its error fails the attempt.
    pub(crate) fn stage(&self, edit: impl FnOnce(&Value) -> Result<Vec<Difference>>) {
        let (context, handler) = (self.context(), &self.handler().id);
        let announce = |changes: &Vec<Difference>| {
            for observer in &context.cluster.observers {
                changes
                    .iter()
                    .for_each(|change| observer.staged(handler, &context.config.kind, &self.object.key, &change.path));
            }
        };
        self.writer.stage(self.run.id, |draft| edit(draft).inspect(announce));
    }

    /// Stores all that is staged.
    pub(crate) async fn flush(&self) -> Result<()> {
        let flushed = self.writer.flush().await;
        self.writer.check_open(self.run.id)?;
        flushed.map_err(WriteError::into_wait)
    }

    /// Reads from a cache. A handler that is level-triggered or waits is woken when the answer changes.
    pub(crate) fn read(&self, store: &Arc<Store>, topic: &Topic) -> Vec<Arc<Object>> {
        self.read_subscriptions().iter().for_each(|subscriptions| subscriptions.subscribe(store, topic.clone()));
        store.read(topic)
    }

    /// `None` for an event handler, which never runs again.
    pub(crate) fn read_subscriptions(&self) -> Option<&Arc<Subscriptions>> {
        Some(&self.subscriptions).filter(|_| !matches!(self.job.cause, Cause::Event(_)))
    }

    /// Call this when the function of a `#[child]` has returned its objects.
    pub(crate) fn note_return(&self) {
        self.state.lock().returned.take().map(|returned| returned.send(()));
    }

    /// The shortest delay holds.
    pub(crate) fn run_again_after(&self, delay: Duration) {
        let again_after = &mut self.state.lock().again_after;
        *again_after = Some(again_after.map_or(delay, |earlier| earlier.min(delay)));
    }
}

/// `step` is empty for the run itself.
pub(crate) fn step_key(run_key: &str, step: &str) -> String {
    if step.is_empty() { run_key.to_owned() } else { fingerprint(&[run_key, step]) }
}
