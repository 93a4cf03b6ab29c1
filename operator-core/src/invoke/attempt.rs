//! One call of a handler, from its start to its outcome.

use crate::{
    cache::{store::Store, subscribers::Topic, subscriptions::Subscriptions},
    children::ownership::parent_label,
    config::{
        handler::{Cause, HandlerConfig, On, TriggerConfig},
        values::Values,
    },
    context::kind::{Advice, KindContext},
    error::{Error, Next, Result, catch_panic_async},
    object::{cached::Object, json::Difference, kind::Typed},
    plan::{
        job::{Job, Outcome},
        view::View,
    },
    state::document::{Baseline, Progress, Purpose},
    time,
    writer::{
        draft::AttemptId,
        object_writer::{ObjectWriter, WriteError},
        transaction::Scope,
    },
};
use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::Value;
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::Context,
    time::Duration,
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// All that extractors are made from.
pub(crate) struct Attempt {
    pub(crate) writer: Arc<ObjectWriter>,
    pub(crate) author: AttemptId,
    pub(crate) job: Job,
    pub(crate) object: Arc<Object>,
    pub(crate) view: Arc<View>,
    pub(crate) typed: Typed,
    pub(crate) key: String,
    /// How the run stood before this attempt.
    pub(crate) progress: Progress,
    pub(crate) interrupted: bool,
    /// A level-triggered handler that has run before in this process.
    pub(crate) is_repeat: bool,
    pub(crate) baselines: BTreeMap<String, Baseline>,
    pub(crate) subscriptions: Arc<Subscriptions>,
    pub(crate) memos: Option<Arc<Mutex<Values>>>,
    pub(crate) stop: CancellationToken,
    pub(crate) state: Mutex<AttemptState>,
}

#[derive(Default)]
pub(crate) struct AttemptState {
    pub(crate) steps_called: HashSet<String>,
    /// How many names were generated, by step and prefix.
    pub(crate) generated: HashMap<String, u32>,
    pub(crate) again_after: Option<Duration>,
    /// A listing skipped an object that does not decode, so what the handler returns may lack something.
    pub(crate) is_incomplete: bool,
}

/// What an attempt gets from the object's life.
pub(crate) struct Setting<'a> {
    pub(crate) subscriptions: Arc<Subscriptions>,
    pub(crate) memos: Option<Arc<Mutex<Values>>>,
    /// Fires when the object is going.
    pub(crate) interrupt: &'a CancellationToken,
}

pub(crate) async fn attempt(writer: &Arc<ObjectWriter>, job: &Job, setting: Setting<'_>) -> Outcome {
    let (context, began) = (&writer.context, Instant::now());
    let handler = &context.kind_config.handlers[job.handler];
    let (object, view) = {
        let mut transaction = writer.transaction.lock();
        (transaction.object(), transaction.view())
    };
    let span = context.span(&object.key, Some(job.handler));
    let typed = view.typed(&handler.decoder).map_err(Error::permanent);
    let policy = typed
        .as_ref()
        .map_err(Error::permanent)
        .and_then(|typed| handler.triggers[job.trigger].policy.resolve(&**typed));
    if handler.has(|on| matches!(on, On::Reconcile)) {
        let children = Topic::Parent(parent_label(&context.kind_config.kind, &object.key));
        context.child_stores.iter().for_each(|store| setting.subscriptions.subscribe(store, children.clone()));
    }
    let (author, attempt) = {
        let mut transaction = writer.transaction.lock();
        let is_repeat = transaction.volatile.get(job.handler).level.is_some();
        let wants_old = handler.needs.change.is_some() || handler.needs.diff;
        let baselines =
            transaction.document.handlers.get(&handler.id).filter(|_| wants_old).map(|record| record.seen.clone());
        let (author, run) =
            transaction.begin(job, policy.as_ref().cloned().unwrap_or_default(), setting.subscriptions.clone());
        let attempt = typed.map(|typed| Attempt {
            writer: writer.clone(),
            author,
            job: job.clone(),
            object: object.clone(),
            view,
            typed,
            key: run.key.clone(),
            progress: run.progress.clone(),
            interrupted: run.interrupted,
            is_repeat,
            baselines: baselines.unwrap_or_default(),
            subscriptions: setting.subscriptions,
            memos: setting.memos,
            stop: context.cluster.stopping.child_token(),
            state: Mutex::default(),
        });
        (author, attempt.map(Arc::new))
    };
    let end = |result: Option<Result<()>>, again_after: Option<Duration>| {
        let result = match result {
            Some(Err(error)) if matches!(job.cause, Cause::Event(_)) => Some(Err(Error::permanent(error))),
            result => result,
        };
        let mut transaction = writer.transaction.lock();
        let outcome = transaction.end(author, result);
        if let Some(delay) = again_after.filter(|_| outcome == Outcome::Succeeded) {
            transaction.volatile.update(job.handler, |notes| {
                notes.again_at = Some(time::later(time::now(), context.cluster.settings.backoff.scaled(delay)))
            });
        }
        drop(transaction);
        if !job.is_hook {
            context.tell_observers(&object, job, outcome, began.elapsed());
        }
        outcome
    };
    let (attempt, policy) = match attempt.and_then(|attempt| Ok((attempt, policy?))) {
        Ok(ready) => ready,
        Err(error) => return span.in_scope(|| end(Some(Err(error)), None)),
    };
    let code = &context.code[job.handler];
    let function = code.hooks[job.trigger].as_ref().filter(|_| job.is_hook).unwrap_or(&code.function);
    let call = catch_panic_async(policy.limit(async { function(attempt.clone()).await }));
    let end = |result| {
        let again_after = attempt.state.lock().again_after;
        end(result, again_after)
    };
    attempt.supervise(call, setting.interrupt, end).instrument(span).await
}

impl Attempt {
    pub(crate) fn context(&self) -> &KindContext {
        &self.writer.context
    }

    pub(crate) fn handler(&self) -> &HandlerConfig {
        &self.context().kind_config.handlers[self.job.handler]
    }

    pub(crate) fn trigger(&self) -> &TriggerConfig {
        &self.handler().triggers[self.job.trigger]
    }

    /// A handler's own text, fit for the log, an Event or the document.
    pub(crate) fn redact_and_shorten(&self, text: &impl ToString) -> String {
        let text = text.to_string();
        self.writer.transaction.lock().secrets.redact_and_shorten(text)
    }

    /// A warning in the log, and the same as an Event.
    pub(crate) fn complain(&self, reason: &str, topic: &str, message: &str) {
        tracing::warn!("{message}");
        self.context().warn(&self.object, reason, topic, message);
    }

    /// Runs `call` while its staged writes go out. `end` gets `None` if it had to be cancelled.
    ///
    /// `end` does not wait for a flush under way, whose next write would carry the result without its "done".
    async fn supervise(
        &self,
        call: impl Future<Output = Result<()>>,
        interrupt: &CancellationToken,
        end: impl FnOnce(Option<Result<()>>) -> Outcome,
    ) -> Outcome {
        let mut call = Box::pin(self.context().cluster.while_leading(self.noting_blocks(call)));
        if let Some(quick) = (&mut call).now_or_never() {
            drop(call);
            return end(Some(quick));
        }
        let (ended, done) = tokio::sync::oneshot::channel::<()>();
        // A daemon would go on for ever with all its writes dropped, so a refusal ends its attempt.
        let refused = tokio::sync::Notify::new();
        let check = || {
            if self.job.cause == Cause::Daemon && self.writer.transaction.lock().run_of(self.author).is_err() {
                self.stop.cancel();
                refused.notify_one();
            }
        };
        let work = async {
            let _ended = ended;
            let result = tokio::select! {
                biased;
                result = call => Some(result),
                () = refused.notified(), if !self.handler().blocking => Some(Ok(())),
                () = self.context().cluster.aborting.cancelled() => None,
                () = self.outlast_grace(interrupt) => None,
            };
            if result.is_none() {
                self.stop.cancel();
                tracing::warn!("cancelled, as it did not end in time after `Stop` fired");
            }
            end(result)
        };
        tokio::join!(work, self.writer.flush_until(done.map(drop), check)).0
    }

    /// Says so if `call` keeps its thread from all other work, which would otherwise just look slow.
    async fn noting_blocks<T>(&self, call: impl Future<Output = T>) -> T {
        const LONGEST_POLL: Duration = Duration::from_secs(2);
        let mut call = pin!(call);
        let timed = |context: &mut Context<'_>| {
            let began = Instant::now();
            let (polled, took) = (call.as_mut().poll(context), began.elapsed());
            if took >= LONGEST_POLL && self.context().is_first(Advice::Blocking, &self.handler().id) {
                tracing::warn!(
                    "it blocked the thread for {}, and other objects had to wait. Make it a plain `fn`, or move the \
                     blocking call into `tokio::task::spawn_blocking`",
                    time::show(took)
                );
            }
            polled
        };
        poll_fn(timed).await
    }

    async fn outlast_grace(&self, interrupt: &CancellationToken) {
        // What runs for an object that is already going is not in the way of its cleanup.
        if self.job.purpose == Purpose::Delete || self.view.is_terminating() {
            return std::future::pending().await;
        }
        interrupt.cancelled().await;
        self.stop.cancel();
        let grace = self.trigger().on.background().and_then(|background| background.grace);
        tokio::time::sleep(grace.unwrap_or(self.context().cluster.settings.deletion_grace)).await;
        if self.handler().blocking {
            // A thread cannot be cancelled, and cleanup beside it could miss what it goes on to make.
            let message = format!(
                "{} is a plain fn and still at work, so the cleanup waits for it. Have it check `Stop`",
                self.handler().id
            );
            self.complain("HandlerStuck", &self.handler().id, &message);
            std::future::pending().await
        }
    }

    /// Stages what `edit` makes of the newest draft. Its error fails the attempt.
    pub(crate) fn stage(&self, edit: impl FnOnce(&Value) -> Result<Vec<Difference>, String>) {
        let _editing = self.writer.editing.lock();
        // The next flush reports a document that cannot be read.
        let _ = self.writer.catch_up();
        let current = self.writer.transaction.lock().draft.current.clone();
        let changes = edit(&current);
        drop(current);
        self.writer.transaction.lock().stage(self.author, changes);
        self.writer.staged.notify_one();
    }

    /// Stores all that is staged. An outage is a wait and not the handler's failure.
    pub(crate) async fn flush(&self) -> Result<()> {
        let flushed = self.writer.flush(Scope::Everything).await;
        self.writer.transaction.lock().run_of(self.author)?;
        flushed.map_err(unstored)
    }

    /// Reads from a cache. A level-triggered handler is woken when the answer changes.
    pub(crate) fn read(&self, store: &Arc<Store>, topic: &Topic) -> Vec<Arc<Object>> {
        if self.handler().has(On::is_level) {
            self.subscriptions.subscribe(store, topic.clone());
        }
        store.read(topic)
    }
}

pub(crate) fn unstored(reason: WriteError) -> Error {
    Error::new(Next::Wait(Some(Duration::from_secs(1))), format_args!("cannot store its progress yet: {reason}"))
}
