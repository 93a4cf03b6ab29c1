//! Timers and daemons: a task for each, beside the object's passes.

use crate::{
    cache::{subscribers::Topic, subscriptions::ChangeWaiter},
    config::{
        handler::{Cause, HandlerConfig, On},
        policy::Errors,
        schedule::{History, Schedule},
        settings::Backoff,
        values::Values,
    },
    context::kind::KindContext,
    invoke::attempt::{Setting, attempt},
    object::cached::{Key, Object},
    plan::{
        filters,
        input::Presence,
        job::{Job, Outcome},
        progress::rearm,
        view::View,
    },
    state::document::{Progress, Purpose, Record, State},
    time,
    writer::{
        draft::Draft,
        object_writer::{ObjectWriter, WriteError},
        transaction::{Role, Scope, Transaction},
    },
};
use jiff::Timestamp;
use parking_lot::Mutex;
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::Waker,
    time::Duration,
};
use tokio_util::sync::CancellationToken;

/// A timer looks at the wall clock at least this often, in case it was set or the machine slept.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

/// The pass's end of a task. Dropping it stops the task.
pub(crate) struct Task {
    pub(crate) handler: usize,
    pub(crate) trigger: usize,
    shared: Arc<Shared>,
}

struct Shared {
    stop: CancellationToken,
    /// Rings when there is something new to look at.
    bell: ChangeWaiter,
    /// `None` until the first run has ended; then how it failed, if it did.
    standing: Mutex<Option<Option<Progress>>>,
    is_rearmed: AtomicBool,
    has_ended: AtomicBool,
}

/// What a task needs of its object's life.
pub(crate) struct Ties {
    pub(crate) waker: Waker,
    pub(crate) memos: Option<Arc<Mutex<Values>>>,
    /// Held by whatever runs this handler's function, if it has several triggers.
    pub(crate) turn: Option<Arc<tokio::sync::Mutex<()>>>,
}

impl Task {
    pub(crate) fn spawn(
        context: &Arc<KindContext>,
        object: &Object,
        handler: usize,
        trigger: usize,
        ties: Ties,
    ) -> Self {
        let (stop, bell) = (context.cluster.stopping.child_token(), ChangeWaiter::new());
        let shared = Arc::new(Shared {
            stop,
            bell,
            standing: Mutex::default(),
            is_rearmed: false.into(),
            has_ended: false.into(),
        });
        let (key, uid) = (object.key.clone(), object.uid.clone());
        let runner = Runner { context: context.clone(), key, uid, handler, trigger, shared: shared.clone(), ties };
        context.cluster.tasks.spawn(async move {
            let aborting = runner.context.cluster.aborting.clone();
            // Cancelled attempts get a moment to store what they staged.
            let overdue = async move {
                aborting.cancelled().await;
                tokio::time::sleep(Duration::from_secs(2)).await;
            };
            tokio::select! {
                biased;
                () = runner.run() => {}
                () = overdue => {}
            }
        });
        Self { handler, trigger, shared }
    }

    pub(crate) fn stop(&self) {
        self.shared.stop.cancel();
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.shared.has_ended.load(Ordering::SeqCst)
    }

    pub(crate) fn standing(&self) -> Option<Option<Progress>> {
        self.shared.standing.lock().clone()
    }

    pub(crate) fn rearm(&self) {
        self.shared.is_rearmed.store(true, Ordering::SeqCst);
        self.shared.bell.ring();
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.stop();
    }
}

struct Runner {
    context: Arc<KindContext>,
    key: Key,
    uid: Arc<str>,
    handler: usize,
    trigger: usize,
    shared: Arc<Shared>,
    ties: Ties,
}

/// What a task carries from one run to the next.
struct Course {
    history: History,
    schedule: Option<Schedule>,
    essence: String,
    /// Holds the unfinished run, with its steps.
    record: Record,
    /// What the unfinished run waits for.
    awaited: Option<ChangeWaiter>,
    is_over: bool,
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.shared.has_ended.store(true, Ordering::SeqCst);
        self.ties.waker.wake_by_ref();
    }
}

impl Runner {
    fn handler(&self) -> &HandlerConfig {
        &self.context.kind_config.handlers[self.handler]
    }

    fn is_daemon(&self) -> bool {
        matches!(self.handler().triggers[self.trigger].on, On::Daemon(_))
    }

    async fn run(&self) {
        let changes = ChangeWaiter::new();
        changes.subscriptions.subscribe(&self.context.store, Topic::Object(self.key.clone()));
        // The task follows its object itself, so that it stops at once however busy the workers are.
        let follow = async {
            while self.newest().is_some() {
                self.shared.bell.ring();
                changes.changed().await;
            }
            self.shared.stop.cancel();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = follow => {}
            () = self.work() => {}
        }
    }

    /// The object, while it still calls for this task.
    fn newest(&self) -> Option<(Draft, Arc<View>, filters::Matches)> {
        let object =
            self.context.store.get(&self.key).filter(|object| object.uid == self.uid && !object.terminating)?;
        let draft = Draft::new(object).ok()?;
        let view = View::new(&self.context.kind_config, draft.base.clone(), true);
        let matches = filters::matches(&view, self.handler(), &self.context.cluster.states)
            .ok()
            .filter(|matches| matches.passes(self.trigger))?;
        Some((draft, view, matches))
    }

    async fn work(&self) {
        let history = History::new(time::now());
        let mut course = Course {
            history,
            schedule: None,
            essence: String::new(),
            record: Record::default(),
            awaited: None,
            is_over: false,
        };
        while !self.shared.stop.is_cancelled() {
            let due = self.look(&mut course);
            if let Some(due) = due.filter(|due| *due <= time::now()) {
                // Boxed, so that a timer at rest takes little room.
                Box::pin(self.call(&mut course, due)).await;
                tokio::task::yield_now().await;
                continue;
            }
            let sleep = async {
                let Some(due) = due else { return std::future::pending().await };
                tokio::time::sleep(time::between(time::now(), due).min(LONGEST_SLEEP)).await;
            };
            let awaited = async {
                let Some(awaited) = &course.awaited else { return std::future::pending().await };
                awaited.changed().await;
            };
            tokio::select! {
                biased;
                () = self.shared.stop.cancelled() => {}
                () = awaited => course.record.runs_mut().for_each(|run| run.progress.next = Some(time::now())),
                () = self.shared.bell.changed() => {}
                () = sleep => {}
            }
        }
    }

    /// Takes in the newest object, and says when the next run is due.
    fn look(&self, course: &mut Course) -> Option<Timestamp> {
        let ((draft, view, _), config, now) = (self.newest()?, self.handler(), time::now());
        let essence = &view.essence(config).digest;
        let is_edited = std::mem::replace(&mut course.essence, essence.clone()) != *essence;
        if is_edited {
            course.history.edited = now;
        }
        if self.shared.is_rearmed.swap(false, Ordering::SeqCst) {
            course
                .record
                .runs_mut()
                .for_each(|run| (run.progress, run.steps) = (Progress::new(now), Default::default()));
        } else if is_edited {
            course.record.runs_mut().for_each(|run| rearm(run, now));
        }
        let (On::Timer(background) | On::Daemon(background)) = &config.triggers[self.trigger].on else { return None };
        let schedule = match background.timing.resolve(&*view.typed(&config.decoder).ok()?) {
            Ok(schedule) => schedule,
            Err(error) => {
                let message = view.redact_and_shorten(error.to_string());
                if self.publish(Some(Progress { state: State::Failed, message: message.clone(), ..Progress::new(now) }))
                {
                    self.context
                        .span(&self.key, Some(self.handler))
                        .in_scope(|| tracing::error!("does not run: {message}"));
                    self.context.warn(
                        &draft.object,
                        "BadSchedule",
                        &config.id,
                        &format!("{} does not run: {message}", config.id),
                    );
                }
                course.schedule = None;
                return None;
            }
        };
        if course.schedule.as_ref() != Some(&schedule) {
            course.history.scheduled = now;
            if course.schedule.is_none() && course.record.run.is_none() {
                // A recorded failure may have been the schedule's.
                self.publish(None);
            }
        }
        let schedule = course.schedule.insert(schedule);
        match course.record.run.as_ref().map(|run| &run.progress) {
            Some(progress) if progress.state == State::Running => Some(now),
            Some(progress) => progress.next,
            None if course.is_over => None,
            None => schedule.next(&course.history),
        }
    }

    async fn call(&self, course: &mut Course, due: Timestamp) {
        let ready = async {
            self.context.store.until_usable().await;
            match &self.ties.turn {
                Some(turn) => Some(turn.lock().await),
                None => None,
            }
        };
        let Some(_turn) = self.shared.stop.run_until_cancelled(ready).await else { return };
        let Some((draft, _, matches)) = self.newest() else { return self.shared.stop.cancel() };
        let (context, config, began) = (&self.context, self.handler(), time::now());
        let due = course.history.last.filter(|_| course.record.run.is_some()).map_or(due, |(due, _)| due);
        let mut transaction = Transaction::new(context, Role::EditsOnly, draft, None, Presence::Here);
        *transaction.document.record(&config.id) = std::mem::take(&mut course.record);
        let writer = ObjectWriter::new(context, transaction);
        let cause = if self.is_daemon() { Cause::Daemon } else { Cause::Timer };
        let job = Job {
            handler: self.handler,
            trigger: self.trigger,
            cause,
            purpose: Purpose::Background,
            matches,
            fired: Default::default(),
            is_hook: false,
        };
        let awaited = ChangeWaiter::new();
        let setting = || Setting {
            subscriptions: awaited.subscriptions.clone(),
            memos: self.ties.memos.clone(),
            interrupt: &self.shared.stop,
        };
        let progress =
            || writer.transaction.lock().document.record(&config.id).run.as_ref().map(|run| run.progress.clone());

        let is_recovered = async {
            // A daemon that has run this long is well again, and its next failure counts as the first.
            if self.is_daemon() {
                tokio::time::sleep(context.cluster.settings.backoff.scaled(Duration::from_secs(60))).await;
                writer
                    .transaction
                    .lock()
                    .document
                    .record(&config.id)
                    .runs_mut()
                    .for_each(|run| run.progress = Progress::new(began));
                self.publish(None);
            }
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            outcome = attempt(&writer, &job, setting()) => outcome,
            never = is_recovered => never,
        };
        self.store(&writer).await;
        if config.triggers[self.trigger].has_hook && progress().is_some_and(|progress| progress.state == State::Failed)
        {
            attempt(&writer, &Job { is_hook: true, ..job.clone() }, setting()).await;
            self.store(&writer).await;
        }

        let progress = progress();
        let mut transaction = writer.transaction.lock();
        course.record = std::mem::take(transaction.document.record(&config.id));
        // Its own edits neither re-arm it nor count against `idle`.
        course.essence = transaction.last_seen().essence(config).digest.clone();
        drop(transaction);
        course.history.last = Some((due, time::now()));
        course.awaited = Some(awaited).filter(|_| outcome == Outcome::Waiting);
        let is_ignored = config.triggers[self.trigger].policy.errors == Errors::Ignore;
        // A timer's final failure ends only this run's retries. A daemon stays down until it is re-armed.
        course.record.run.take_if(|run| run.progress.state == State::Failed && (is_ignored || !self.is_daemon()));
        course.is_over = self.is_daemon() && course.record.run.is_none();
        if outcome != Outcome::Cancelled {
            self.publish(progress.filter(|progress| progress.state != State::Failed || !is_ignored));
        }
    }

    /// Keeps trying, so that a failed write neither ends the task nor repeats its work.
    async fn store(&self, writer: &ObjectWriter) {
        for failures in 1.. {
            let Err(WriteError::Failed { code, message }) = writer.flush(Scope::Everything).await else { return };
            if self.context.outage.lock().should_log(code) {
                self.context
                    .span(&self.key, Some(self.handler))
                    .in_scope(|| tracing::warn!("cannot store its writes, and keeps trying: {message}"));
            }
            let pause = tokio::time::sleep(Backoff::REQUESTS.delay(failures, fastrand::f64()));
            if self.shared.stop.run_until_cancelled(pause).await.is_none() {
                return;
            }
        }
    }

    /// Hands the standing to the next pass, which puts it on record. Returns whether it is new.
    fn publish(&self, trouble: Option<Progress>) -> bool {
        let gist =
            |trouble: &Option<Progress>| trouble.as_ref().map(|progress| (progress.state, progress.message.clone()));
        let mut standing = self.shared.standing.lock();
        let is_new = standing.as_ref().map(gist) != Some(gist(&trouble));
        if is_new {
            *standing = Some(trouble);
            drop(standing);
            self.ties.waker.wake_by_ref();
        }
        is_new
    }
}
