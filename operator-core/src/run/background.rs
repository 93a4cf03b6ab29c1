//! Timers and daemons: a task for each, beside the object's passes.

use super::{
    attempt::{Setting, attempt},
    ledger::{Ledger, Role, Scope},
    report::Outcome,
    served::Served,
    session::{Session, Unstored},
};
use crate::{
    cache::{reads::Bell, subscribers::Topic},
    model::{
        clock,
        document::{Progress, Purpose, Record, State},
        object::{Key, Object},
        policy::Errors,
        schedule::{History, Schedule},
        settings::Backoff,
        spec::{Cause, On, Spec},
        values::Values,
    },
    plan::{Job, Presence, filters, progress::rearm, view::View},
    write::draft::Draft,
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
pub(super) struct Task {
    pub(super) handler: usize,
    pub(super) trigger: usize,
    shared: Arc<Shared>,
}

struct Shared {
    stop: CancellationToken,
    /// Rings when there is something new to look at.
    bell: Bell,
    /// `None` until the first run has ended; then how it failed, if it did.
    standing: Mutex<Option<Option<Progress>>>,
    is_rearmed: AtomicBool,
    has_ended: AtomicBool,
}

/// What a task needs of its object's life.
pub(super) struct Ties {
    pub(super) waker: Waker,
    pub(super) memos: Option<Arc<Mutex<Values>>>,
    /// Held by whatever runs this handler's function, if it has several triggers.
    pub(super) turn: Option<Arc<tokio::sync::Mutex<()>>>,
}

impl Task {
    pub(super) fn spawn(served: &Arc<Served>, object: &Object, handler: usize, trigger: usize, ties: Ties) -> Self {
        let (stop, bell) = (served.env.stopping.child_token(), Bell::new());
        let shared = Arc::new(Shared {
            stop,
            bell,
            standing: Mutex::default(),
            is_rearmed: false.into(),
            has_ended: false.into(),
        });
        let (key, uid) = (object.key.clone(), object.uid.clone());
        let runner = Runner { served: served.clone(), key, uid, handler, trigger, shared: shared.clone(), ties };
        served.env.tasks.spawn(async move {
            let aborting = runner.served.env.aborting.clone();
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

    pub(super) fn stop(&self) {
        self.shared.stop.cancel();
    }

    pub(super) fn has_ended(&self) -> bool {
        self.shared.has_ended.load(Ordering::SeqCst)
    }

    pub(super) fn standing(&self) -> Option<Option<Progress>> {
        self.shared.standing.lock().clone()
    }

    pub(super) fn rearm(&self) {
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
    served: Arc<Served>,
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
    awaited: Option<Bell>,
    is_over: bool,
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.shared.has_ended.store(true, Ordering::SeqCst);
        self.ties.waker.wake_by_ref();
    }
}

impl Runner {
    fn spec(&self) -> &Spec {
        &self.served.rules.handlers[self.handler]
    }

    fn is_daemon(&self) -> bool {
        matches!(self.spec().triggers[self.trigger].on, On::Daemon(_))
    }

    async fn run(&self) {
        let changes = Bell::new();
        changes.reads.subscribe(&self.served.store, Topic::Object(self.key.clone()));
        // The task follows its object itself, so that it stops at once however busy the workers are.
        let follow = async {
            while self.newest().is_some() {
                self.shared.bell.ring();
                changes.rung().await;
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
        let object = self.served.store.get(&self.key).filter(|object| object.uid == self.uid && !object.terminating)?;
        let draft = Draft::new(object).ok()?;
        let view = View::new(&self.served.rules, draft.base.clone(), true);
        let matches = filters::matches(&view, self.spec(), &self.served.env.states)
            .ok()
            .filter(|matches| matches.passes(self.trigger))?;
        Some((draft, view, matches))
    }

    async fn work(&self) {
        let history = History::new(clock::now());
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
            if let Some(due) = due.filter(|due| *due <= clock::now()) {
                // Boxed, so that a timer at rest takes little room.
                Box::pin(self.call(&mut course, due)).await;
                tokio::task::yield_now().await;
                continue;
            }
            let sleep = async {
                let Some(due) = due else { return std::future::pending().await };
                tokio::time::sleep(clock::between(clock::now(), due).min(LONGEST_SLEEP)).await;
            };
            let awaited = async {
                let Some(awaited) = &course.awaited else { return std::future::pending().await };
                awaited.rung().await;
            };
            tokio::select! {
                biased;
                () = self.shared.stop.cancelled() => {}
                () = awaited => course.record.runs_mut().for_each(|run| run.progress.next = Some(clock::now())),
                () = self.shared.bell.rung() => {}
                () = sleep => {}
            }
        }
    }

    /// Takes in the newest object, and says when the next run is due.
    fn look(&self, course: &mut Course) -> Option<Timestamp> {
        let ((draft, view, _), spec, now) = (self.newest()?, self.spec(), clock::now());
        let essence = &view.essence(spec).digest;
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
        let (On::Timer(background) | On::Daemon(background)) = &spec.triggers[self.trigger].on else { return None };
        let schedule = match background.timing.resolve(&*view.typed(&spec.decoder).ok()?) {
            Ok(schedule) => schedule,
            Err(error) => {
                let message = view.presentable(error.to_string());
                if self.publish(Some(Progress { state: State::Failed, message: message.clone(), ..Progress::new(now) }))
                {
                    self.served
                        .span(&self.key, Some(self.handler))
                        .in_scope(|| tracing::error!("does not run: {message}"));
                    self.served.warn(
                        &draft.object,
                        "BadSchedule",
                        &spec.id,
                        &format!("{} does not run: {message}", spec.id),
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
            self.served.store.until_usable().await;
            match &self.ties.turn {
                Some(turn) => Some(turn.lock().await),
                None => None,
            }
        };
        let Some(_turn) = self.shared.stop.run_until_cancelled(ready).await else { return };
        let Some((draft, _, matches)) = self.newest() else { return self.shared.stop.cancel() };
        let (served, spec, began) = (&self.served, self.spec(), clock::now());
        let due = course.history.last.filter(|_| course.record.run.is_some()).map_or(due, |(due, _)| due);
        let mut ledger = Ledger::new(served, Role::Guest, draft, None, Presence::Here);
        *ledger.document.record(&spec.id) = std::mem::take(&mut course.record);
        let session = Session::new(served, ledger);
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
        let awaited = Bell::new();
        let setting =
            || Setting { reads: awaited.reads.clone(), memos: self.ties.memos.clone(), interrupt: &self.shared.stop };
        let progress = || session.ledger.lock().document.record(&spec.id).run.as_ref().map(|run| run.progress.clone());

        let is_recovered = async {
            // A daemon that has run this long is well again, and its next failure counts as the first.
            if self.is_daemon() {
                tokio::time::sleep(served.env.settings.backoff.scaled(Duration::from_secs(60))).await;
                session
                    .ledger
                    .lock()
                    .document
                    .record(&spec.id)
                    .runs_mut()
                    .for_each(|run| run.progress = Progress::new(began));
                self.publish(None);
            }
            std::future::pending().await
        };
        let outcome = tokio::select! {
            biased;
            outcome = attempt(&session, &job, setting()) => outcome,
            never = is_recovered => never,
        };
        self.store(&session).await;
        if spec.triggers[self.trigger].has_hook && progress().is_some_and(|progress| progress.state == State::Failed) {
            attempt(&session, &Job { is_hook: true, ..job.clone() }, setting()).await;
            self.store(&session).await;
        }

        let progress = progress();
        let mut ledger = session.ledger.lock();
        course.record = std::mem::take(ledger.document.record(&spec.id));
        // Its own edits neither re-arm it nor count against `idle`.
        course.essence = ledger.last_seen().essence(spec).digest.clone();
        drop(ledger);
        course.history.last = Some((due, clock::now()));
        course.awaited = Some(awaited).filter(|_| outcome == Outcome::Waiting);
        let is_ignored = spec.triggers[self.trigger].policy.errors == Errors::Ignore;
        // A timer's final failure ends only this run's retries. A daemon stays down until it is re-armed.
        course.record.run.take_if(|run| run.progress.state == State::Failed && (is_ignored || !self.is_daemon()));
        course.is_over = self.is_daemon() && course.record.run.is_none();
        if outcome != Outcome::Cancelled {
            self.publish(progress.filter(|progress| progress.state != State::Failed || !is_ignored));
        }
    }

    /// Keeps trying, so that a failed write neither ends the task nor repeats its work.
    async fn store(&self, session: &Session) {
        for failures in 1.. {
            let Err(Unstored::Failed { code, message }) = session.flush(Scope::Everything).await else { return };
            if self.served.outage.lock().is_news(code) {
                self.served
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
