//! One timer or daemon of one object: a task that runs beside its reconciles.

use crate::{
    cache::{
        subscribers::Topic,
        subscriptions::{ChangeWaiter, WakeFlag},
    },
    config::{
        handler::{Cause, HandlerConfig, On, TriggerConfig},
        policy::Errors,
        schedule::{History, Schedule},
    },
    context::{kind::KindContext, shutdown::WorkGuard, spans::reconcile_span},
    invoke::{attempt::ObjectShared, call::Call, code::Code},
    object::cached::{Key, Object},
    plan::{
        filters::{self, Matches},
        input::Presence,
        job::{Job, Outcome},
        progress::make_due,
        view::View,
    },
    state::document::{Document, Progress, Purpose, Record, State},
    time,
    writer::object_writer::ObjectWriter,
};
use futures::future::OptionFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use std::{
    mem::take,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// A timer looks at the wall clock at least this often, in case it was set or the machine slept.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);
/// What a cancelled attempt gets to store what it has staged.
const FINAL_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// A daemon that has run this long has recovered, and its next failure counts as the first.
const RECOVERY: Duration = Duration::from_secs(60);

/// Held while a function with several triggers runs.
pub(super) type HandlerLock = Arc<tokio::sync::Mutex<()>>;

pub(super) async fn acquire(lock: Option<HandlerLock>) -> Option<OwnedMutexGuard<()>> {
    Some(lock?.lock_owned().await)
}

pub(super) struct TaskConfig {
    pub(super) context: Arc<KindContext>,
    pub(super) code: Code,
    pub(super) key: Key,
    pub(super) uid: Arc<str>,
    pub(super) handler: usize,
    pub(super) trigger: usize,
    /// The times up to this one have had their run, in an earlier task.
    pub(super) covered: Option<Timestamp>,
    /// How many runs of the earlier tasks have used their idempotency key.
    pub(super) count: u64,
    pub(super) shared: ObjectShared,
    pub(super) lock: Option<HandlerLock>,
    /// Raised when the task ends, or has a new result.
    pub(super) finished: Arc<WakeFlag>,
}

/// Dropping it stops the task.
pub(super) struct Task {
    pub(super) handler: usize,
    pub(super) trigger: usize,
    control: Arc<Control>,
}

/// What a task shares with its [`Task`].
struct Control {
    stop: CancellationToken,
    /// Woken when the object has changed, or the task was re-armed.
    waiter: ChangeWaiter,
    last_result: Mutex<Option<Option<Progress>>>,
    covered: Mutex<Option<Timestamp>>,
    count: AtomicU64,
    is_retry_requested: AtomicBool,
    is_fired: AtomicBool,
    has_ended: AtomicBool,
}

impl Task {
    pub(super) fn spawn(config: TaskConfig) -> Self {
        let shutdown = &config.context.shutdown;
        let (stop, waiter) = (shutdown.stopping.child_token(), ChangeWaiter::new());
        let (last_result, covered, is_retry_requested, is_fired, has_ended) = Default::default();
        let control = Arc::new(Control {
            stop,
            waiter,
            last_result,
            covered,
            count: config.count.into(),
            is_retry_requested,
            is_fired,
            has_ended,
        });
        let task = Self { handler: config.handler, trigger: config.trigger, control: control.clone() };
        let runner = Runner { _work: shutdown.track(), config, control };
        tokio::spawn(async move { runner.run().await });
        task
    }

    pub(super) fn stop(&self) {
        self.control.stop.cancel();
    }

    pub(super) fn has_ended(&self) -> bool {
        self.control.has_ended.load(Ordering::SeqCst)
    }

    /// `None` until the first run has ended. Then how it failed, if it did.
    pub(super) fn last_result(&self) -> Option<Option<Progress>> {
        self.control.last_result.lock().clone()
    }

    pub(super) fn covered(&self) -> Option<Timestamp> {
        *self.control.covered.lock()
    }

    pub(super) fn count(&self) -> u64 {
        self.control.count.load(Ordering::SeqCst)
    }

    /// Asks for a run. Returns false if the task is stopping.
    pub(super) fn fire(&self) -> bool {
        self.control.is_fired.store(true, Ordering::SeqCst);
        self.control.waiter.wake();
        !self.control.stop.is_cancelled()
    }

    pub(super) fn make_due(&self) {
        self.control.is_retry_requested.store(true, Ordering::SeqCst);
        self.control.waiter.wake();
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.stop();
    }
}

struct Runner {
    config: TaskConfig,
    control: Arc<Control>,
    _work: WorkGuard,
}

/// What a task carries from one run to the next.
struct RunnerState {
    history: History,
    schedule: Option<Schedule>,
    /// The digest of the essence as last seen.
    essence: String,
    /// Holds the unfinished run, with its steps.
    record: Record,
    /// What the unfinished run waits for.
    awaited: Option<ChangeWaiter>,
    /// The daemon has returned, and is not started again.
    is_over: bool,
    /// For `catch_up`: the times up to this one have had their run.
    covered: Option<Timestamp>,
    /// The time of the cron schedule that the last run stands for. It tells the run from others with no stored count.
    cron_time: Option<Timestamp>,
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.control.has_ended.store(true, Ordering::SeqCst);
        self.config.finished.raise();
    }
}

impl Runner {
    fn context(&self) -> &Arc<KindContext> {
        &self.config.context
    }

    fn handler(&self) -> &HandlerConfig {
        &self.context().config.handlers[self.config.handler]
    }

    fn trigger(&self) -> &TriggerConfig {
        &self.handler().triggers[self.config.trigger]
    }

    fn is_daemon(&self) -> bool {
        matches!(self.trigger().on, On::Daemon(_))
    }

    async fn run(&self) {
        let changes = ChangeWaiter::new();
        changes.subscriptions.subscribe(&self.context().store, Topic::Object(self.config.key.clone()));
        // The task follows its object itself, so that it stops at once however busy the workers are.
        let follow = async {
            while self.newest().is_some() {
                self.control.waiter.wake();
                changes.changed().await;
            }
            self.control.stop.cancel();
            std::future::pending().await
        };
        let overdue = async {
            self.context().shutdown.aborting.cancelled().await;
            tokio::time::sleep(FINAL_FLUSH_TIMEOUT).await;
        };
        tokio::select! {
            biased;
            () = follow => {}
            () = self.run_when_due() => {}
            () = overdue => {}
        }
    }

    /// The object, while it still calls for this task.
    fn newest(&self) -> Option<(Arc<Object>, Arc<View>, Matches)> {
        let (context, TaskConfig { key, uid, trigger, .. }) = (self.context(), &self.config);
        let object = context.store.get(key).filter(|object| object.uid == *uid && !object.terminating)?;
        let view = View::new(&context.config, Arc::new(object.value().ok()?), true);
        let matches = filters::matches(&view, self.handler(), &context.cluster.states).ok()?;
        (matches.passes(*trigger) && !view.is_paused()).then_some((object, view, matches))
    }

    async fn run_when_due(&self) {
        let (history, (schedule, essence, record, awaited, is_over)) = (History::new(time::now()), Default::default());
        let mut state = RunnerState {
            history,
            schedule,
            essence,
            record,
            awaited,
            is_over,
            covered: self.config.covered,
            cron_time: None,
        };
        while !self.control.stop.is_cancelled() {
            let due = self.next_due(&mut state);
            if let Some(due) = due.filter(|due| *due <= time::now()) {
                let (context, key) = (self.context(), &self.config.key);
                let trace = reconcile_span(&context.config.kind, key, "background");
                // Boxed, so that a timer at rest takes little memory.
                Box::pin(self.run_once(&mut state, due).instrument(trace).instrument(context.span(key))).await;
                tokio::task::yield_now().await;
                continue;
            }
            let sleep = async {
                let Some(due) = due else { return std::future::pending().await };
                tokio::time::sleep(time::between(time::now(), due).min(LONGEST_SLEEP)).await;
            };
            let awaited = async {
                let Some(awaited) = &state.awaited else { return std::future::pending().await };
                awaited.changed().await;
            };
            tokio::select! {
                biased;
                () = self.control.stop.cancelled() => {}
                () = awaited => state.record.runs_mut().for_each(|run| run.progress.next = Some(time::now())),
                () = self.control.waiter.changed() => {}
                () = sleep => {}
            }
        }
    }

    /// Takes in the newest object, and says when the next run is due.
    fn next_due(&self, state: &mut RunnerState) -> Option<Timestamp> {
        let ((object, view, _), handler, now) = (self.newest()?, self.handler(), time::now());
        let essence = &view.essence(handler).digest;
        let is_edited = std::mem::replace(&mut state.essence, essence.clone()) != *essence;
        if is_edited {
            state.history.edited = now;
        }
        if self.control.is_retry_requested.swap(false, Ordering::SeqCst) {
            state
                .record
                .runs_mut()
                .for_each(|run| (run.progress, run.steps) = (Progress::new(now), Default::default()));
        } else if is_edited {
            state.record.runs_mut().for_each(|run| make_due(run, now));
        }
        let schedule = match self.trigger().on.background()?.timing.resolve(&*view.typed(&handler.decoder).ok()?) {
            Ok(schedule) => schedule,
            Err(error) => {
                self.report_bad_schedule(&object, view.redact_and_shorten(error.to_string()));
                state.schedule = None;
                return None;
            }
        };
        if state.schedule.as_ref() != Some(&schedule) {
            state.history.scheduled = now;
            // A new schedule has missed nothing.
            state.covered = state.schedule.as_ref().map(|_| now).or(state.covered);
            if state.schedule.is_none() && state.record.run.is_none() {
                // The failure on record may have been that of a bad schedule.
                self.publish(None);
            }
        }
        let schedule = state.schedule.insert(schedule);
        match state.record.run.as_ref().map(|run| &run.progress) {
            Some(progress) if progress.state == State::Running => Some(now),
            Some(progress) => progress.next,
            None if self.control.is_fired.load(Ordering::SeqCst) => Some(now),
            None if state.is_over => None,
            None => schedule
                .missed(&state.history, state.covered.unwrap_or(now), now)
                .or_else(|| schedule.next(&state.history)),
        }
    }

    fn report_bad_schedule(&self, object: &Object, message: String) {
        if self.publish(Some(Progress { state: State::Failed, message: message.clone(), ..Progress::new(time::now()) }))
        {
            let (context, id) = (self.context(), &self.handler().id);
            context
                .handler_span(&object.key, self.config.handler)
                .in_scope(|| tracing::error!("does not run: {message}"));
            context.post_warning(object, "BadSchedule", id, &format!("{id} does not run: {message}"));
        }
    }

    async fn run_once(&self, state: &mut RunnerState, due: Timestamp) {
        let (context, id, stop) = (self.context(), &self.handler().id, &self.control.stop);
        let ready = async {
            context.store.until_usable(self.config.key.namespace()).await;
            // In the order in which a reconcile takes them.
            let permit = OptionFuture::from(self.config.code.permits.as_ref().map(|permits| permits.acquire())).await;
            (permit, acquire(self.config.lock.clone()).await)
        };
        let Some(_lock) = stop.run_until_cancelled(ready).await else { return };
        let Some((object, _, matches)) = self.newest() else { return stop.cancel() };
        let mut document = Document::new(&object.uid);
        let writer = ObjectWriter::edits_only(context, object, Presence::Here);
        let is_fired = self.control.is_fired.swap(false, Ordering::SeqCst);
        if state.record.run.is_none() {
            let (now, schedule) = (time::now(), state.schedule.as_ref().filter(|_| !is_fired));
            state.cron_time = schedule.and_then(|schedule| schedule.cron_time(due, state.covered.unwrap_or(now), now));
            state.covered = Some(now);
        }
        // A retry belongs to the run that was due earlier.
        let due = state.history.last.filter(|_| state.record.run.is_some()).map_or(due, |(due, _)| due);
        *document.record(id) = take(&mut state.record);
        writer.set_document(document);
        let record = || writer.read_document(|document| document.handlers.get(id).cloned().unwrap_or_default());

        let cause = if self.is_daemon() { Cause::Daemon } else { Cause::Timer };
        let count = self.control.count.load(Ordering::SeqCst);
        let occasion = format!("{} {}", self.config.trigger, state.cron_time.map_or(count.to_string(), time::rfc3339));
        let job =
            Job { occasion, ..Job::new(self.config.handler, self.config.trigger, cause, Purpose::Background, matches) };
        let awaited = ChangeWaiter::new();
        let outcome = tokio::select! {
            biased;
            outcome = self.call(&writer, &job, &awaited) => outcome,
            never = self.note_recovery(&writer) => never,
        };
        writer.flush_with_retries(stop).await;
        if self.trigger().has_hook && record().run.is_some_and(|run| run.progress.state == State::Failed) {
            self.call(&writer, &Job { is_hook: true, ..job }, &awaited).await;
            writer.flush_with_retries(stop).await;
        }

        state.record = record();
        let progress = state.record.run.as_ref().map(|run| run.progress.clone());
        // Its own edits neither re-arm it nor count against `idle`.
        state.essence = writer.last_seen().essence(self.handler()).digest.clone();
        state.history.last = Some((due, time::now()));
        state.awaited = Some(awaited).filter(|_| outcome == Outcome::Waiting);
        let is_ignored = self.trigger().policy.errors == Errors::Ignore;
        // A timer's final failure ends only this run's retries. A daemon stays down until it is re-armed.
        let failed =
            state.record.run.take_if(|run| run.progress.state == State::Failed && (is_ignored || !self.is_daemon()));
        let was_keyed = take(&mut state.record.runs) > 0 || failed.is_some_and(|run| run.keyed);
        if was_keyed && state.cron_time.is_none() {
            self.control.count.fetch_add(1, Ordering::SeqCst);
            self.config.finished.raise();
        }
        state.is_over = self.is_daemon() && state.record.run.is_none();
        if outcome != Outcome::Cancelled {
            if state.record.run.is_none()
                && self.trigger().on.background().is_some_and(|timer| timer.timing.catch_up.is_some())
            {
                *self.control.covered.lock() = state.covered;
                self.config.finished.raise();
            }
            self.publish(progress.filter(|progress| progress.state != State::Failed || !is_ignored));
        }
    }

    async fn call(&self, writer: &Arc<ObjectWriter>, job: &Job, awaited: &ChangeWaiter) -> Outcome {
        let (subscriptions, shared) = (awaited.subscriptions.clone(), self.config.shared.clone());
        let stop = &self.control.stop;
        Call {
            writer,
            code: &self.config.code,
            job,
            subscriptions,
            shared,
            interrupt: stop,
            removed: stop,
            turn: Default::default(),
        }
        .run()
        .await
    }

    /// Never returns.
    async fn note_recovery(&self, writer: &ObjectWriter) -> Outcome {
        if self.is_daemon() {
            let began = time::now();
            tokio::time::sleep(self.context().cluster.settings.backoff.scaled(RECOVERY)).await;
            writer.reset_failures(&self.handler().id, began);
            self.publish(None);
        }
        std::future::pending().await
    }

    /// Hands a run's result to the next reconcile, which stores it. Returns whether it differs from the last.
    fn publish(&self, failure: Option<Progress>) -> bool {
        let summary =
            |failure: &Option<Progress>| failure.as_ref().map(|progress| (progress.state, progress.message.clone()));
        let mut last = self.control.last_result.lock();
        let is_new = last.as_ref().map(summary) != Some(summary(&failure));
        if is_new {
            *last = Some(failure);
            drop(last);
            self.config.finished.raise();
        }
        is_new
    }
}
