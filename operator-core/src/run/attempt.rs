//! One call of a handler, from its start to its outcome.

use super::{
    ledger::Scope,
    report::Outcome,
    served::{Advice, Served},
    session::{Session, Unstored},
};
use crate::{
    cache::{reads::Reads, store::Store, subscribers::Topic},
    model::{
        child::parent_label,
        clock,
        document::{Baseline, Progress, Purpose},
        error::{Error, Next, Result, caught},
        json::Difference,
        kind::Typed,
        object::Object,
        spec::{Cause, On, Spec, TriggerSpec},
        values::Values,
    },
    plan::{Job, view::View},
    write::draft::Author,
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
    pub(crate) session: Arc<Session>,
    pub(crate) author: Author,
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
    pub(crate) reads: Arc<Reads>,
    pub(crate) memos: Option<Arc<Mutex<Values>>>,
    pub(crate) stop: CancellationToken,
    pub(crate) scratch: Mutex<Scratch>,
}

#[derive(Default)]
pub(crate) struct Scratch {
    pub(crate) steps_called: HashSet<String>,
    /// How many names were generated, by step and prefix.
    pub(crate) generated: HashMap<String, u32>,
    pub(crate) again_after: Option<Duration>,
    /// A listing skipped an object that does not decode, so what the handler returns may lack something.
    pub(crate) is_incomplete: bool,
}

/// What an attempt gets from the object's life.
pub(crate) struct Setting<'a> {
    pub(crate) reads: Arc<Reads>,
    pub(crate) memos: Option<Arc<Mutex<Values>>>,
    /// Fires when the object is going.
    pub(crate) interrupt: &'a CancellationToken,
}

pub(crate) async fn attempt(session: &Arc<Session>, job: &Job, setting: Setting<'_>) -> Outcome {
    let (served, began) = (&session.served, Instant::now());
    let spec = &served.rules.handlers[job.handler];
    let (object, view) = {
        let mut ledger = session.ledger.lock();
        (ledger.object(), ledger.view())
    };
    let span = served.span(&object.key, Some(job.handler));
    let typed = view.typed(&spec.decoder).map_err(Error::permanent);
    let policy =
        typed.as_ref().map_err(Error::permanent).and_then(|typed| spec.triggers[job.trigger].policy.resolve(&**typed));
    if spec.has(|on| matches!(on, On::Reconcile)) {
        let children = Topic::Parent(parent_label(&served.rules.kind, &object.key));
        served.child_stores.iter().for_each(|store| setting.reads.subscribe(store, children.clone()));
    }
    let (author, attempt) = {
        let mut ledger = session.ledger.lock();
        let is_repeat = ledger.recall.get(job.handler).level.is_some();
        let wants_old = spec.needs.change.is_some() || spec.needs.diff;
        let baselines = ledger.document.handlers.get(&spec.id).filter(|_| wants_old).map(|record| record.seen.clone());
        let (author, run) = ledger.begin(job, policy.as_ref().cloned().unwrap_or_default(), setting.reads.clone());
        let attempt = typed.map(|typed| Attempt {
            session: session.clone(),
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
            reads: setting.reads,
            memos: setting.memos,
            stop: served.env.stopping.child_token(),
            scratch: Mutex::default(),
        });
        (author, attempt.map(Arc::new))
    };
    let end = |result: Option<Result<()>>, again_after: Option<Duration>| {
        let result = match result {
            Some(Err(error)) if matches!(job.cause, Cause::Event(_)) => Some(Err(Error::permanent(error))),
            result => result,
        };
        let mut ledger = session.ledger.lock();
        let outcome = ledger.end(author, result);
        if let Some(delay) = again_after.filter(|_| outcome == Outcome::Succeeded) {
            ledger.recall.update(job.handler, |notes| {
                notes.again_at = Some(clock::later(clock::now(), served.env.settings.backoff.scaled(delay)))
            });
        }
        drop(ledger);
        if !job.is_hook {
            served.tell_observers(&object, job, outcome, began.elapsed());
        }
        outcome
    };
    let (attempt, policy) = match attempt.and_then(|attempt| Ok((attempt, policy?))) {
        Ok(ready) => ready,
        Err(error) => return span.in_scope(|| end(Some(Err(error)), None)),
    };
    let code = &served.code[job.handler];
    let function = code.hooks[job.trigger].as_ref().filter(|_| job.is_hook).unwrap_or(&code.function);
    let call = caught(policy.limit(async { function(attempt.clone()).await }));
    let end = |result| {
        let again_after = attempt.scratch.lock().again_after;
        end(result, again_after)
    };
    attempt.supervise(call, setting.interrupt, end).instrument(span).await
}

impl Attempt {
    pub(crate) fn served(&self) -> &Served {
        &self.session.served
    }

    pub(crate) fn spec(&self) -> &Spec {
        &self.served().rules.handlers[self.job.handler]
    }

    pub(crate) fn trigger(&self) -> &TriggerSpec {
        &self.spec().triggers[self.job.trigger]
    }

    /// A handler's own text, fit for the log, an Event or the document.
    pub(crate) fn presentable(&self, text: &impl ToString) -> String {
        let text = text.to_string();
        self.session.ledger.lock().secrets.presentable(text)
    }

    /// A warning in the log, and the same as an Event.
    pub(crate) fn complain(&self, reason: &str, topic: &str, message: &str) {
        tracing::warn!("{message}");
        self.served().warn(&self.object, reason, topic, message);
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
        let mut call = Box::pin(self.served().env.while_leading(self.noting_blocks(call)));
        if let Some(quick) = (&mut call).now_or_never() {
            drop(call);
            return end(Some(quick));
        }
        let (ended, done) = tokio::sync::oneshot::channel::<()>();
        // A daemon would go on for ever with all its writes dropped, so a refusal ends its attempt.
        let refused = tokio::sync::Notify::new();
        let check = || {
            if self.job.cause == Cause::Daemon && self.session.ledger.lock().run_of(self.author).is_err() {
                self.stop.cancel();
                refused.notify_one();
            }
        };
        let work = async {
            let _ended = ended;
            let result = tokio::select! {
                biased;
                result = call => Some(result),
                () = refused.notified(), if !self.spec().blocking => Some(Ok(())),
                () = self.served().env.aborting.cancelled() => None,
                () = self.outlast_grace(interrupt) => None,
            };
            if result.is_none() {
                self.stop.cancel();
                tracing::warn!("cancelled, as it did not end in time after `Stop` fired");
            }
            end(result)
        };
        tokio::join!(work, self.session.flush_until(done.map(drop), check)).0
    }

    /// Says so if `call` keeps its thread from all other work, which would otherwise just look slow.
    async fn noting_blocks<T>(&self, call: impl Future<Output = T>) -> T {
        const LONGEST_POLL: Duration = Duration::from_secs(2);
        let mut call = pin!(call);
        let timed = |context: &mut Context<'_>| {
            let began = Instant::now();
            let (polled, took) = (call.as_mut().poll(context), began.elapsed());
            if took >= LONGEST_POLL && self.served().is_first(Advice::Blocking, &self.spec().id) {
                tracing::warn!(
                    "it blocked the thread for {}, and other objects had to wait. Make it a plain `fn`, or move the \
                     blocking call into `tokio::task::spawn_blocking`",
                    clock::show(took)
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
        tokio::time::sleep(grace.unwrap_or(self.served().env.settings.deletion_grace)).await;
        if self.spec().blocking {
            // A thread cannot be cancelled, and cleanup beside it could miss what it goes on to make.
            let message = format!(
                "{} is a plain fn and still at work, so the cleanup waits for it. Have it check `Stop`",
                self.spec().id
            );
            self.complain("HandlerStuck", &self.spec().id, &message);
            std::future::pending().await
        }
    }

    /// Stages what `edit` makes of the newest draft. Its error fails the attempt.
    pub(crate) fn stage(&self, edit: impl FnOnce(&Value) -> Result<Vec<Difference>, String>) {
        let _editing = self.session.editing.lock();
        // The next flush reports a document that cannot be read.
        let _ = self.session.catch_up();
        let current = self.session.ledger.lock().draft.current.clone();
        let changes = edit(&current);
        drop(current);
        self.session.ledger.lock().stage(self.author, changes);
        self.session.staged.notify_one();
    }

    /// Stores all that is staged. An outage is a wait and not the handler's failure.
    pub(crate) async fn flush(&self) -> Result<()> {
        let flushed = self.session.flush(Scope::Everything).await;
        self.session.ledger.lock().run_of(self.author)?;
        flushed.map_err(unstored)
    }

    /// Reads from a cache. A level-triggered handler is woken when the answer changes.
    pub(crate) fn read(&self, store: &Arc<Store>, topic: &Topic) -> Vec<Arc<Object>> {
        if self.spec().has(On::is_level) {
            self.reads.subscribe(store, topic.clone());
        }
        store.read(topic)
    }
}

pub(super) fn unstored(reason: Unstored) -> Error {
    Error::new(Next::Wait(Some(Duration::from_secs(1))), format_args!("cannot store its progress yet: {reason}"))
}
