//! One pass over an object: plan, run what is due, and store the outcome.

use super::{
    attempt::{Setting, attempt},
    ledger::{Ledger, Role, Scope},
    life::{Life, Pause, Remembered},
    report::Outcome,
    served::Served,
    session::{Session, Unstored},
};
use crate::{
    api::objects::Endpoint,
    cache::{reads::Reads, store::Cascade},
    model::{
        child::has_finalizer, clock, conditions::Health, document::Purpose, object::Object, retry::Retry,
        settings::Backoff, spec::On,
    },
    plan::{
        Job, Plan, Presence, Standing,
        load::{load, stored_text},
    },
    write::draft::Draft,
};
use serde_json::json;
use std::{sync::Arc, task::Waker, time::Duration};
use tokio_util::sync::CancellationToken;

/// A worker's turn with one object.
pub(crate) struct Visit<'a> {
    pub(crate) served: &'a Arc<Served>,
    pub(crate) life: &'a mut Life,
    /// Asks for another turn.
    pub(crate) waker: &'a Waker,
    /// Fires when the object is going.
    pub(crate) interrupt: &'a CancellationToken,
}

impl Visit<'_> {
    /// Leaves the time of the next pass in `life.wake_at`.
    pub(crate) async fn pass(&mut self, object: &Arc<Object>, presence: Presence) {
        let is_stopping = self.served.env.stopping.is_cancelled();
        let paused_until = self.life.extras.as_ref().and_then(|extras| extras.write_failures.until);
        self.life.wake_at = paused_until.filter(|until| clock::now() < *until && !is_stopping);
        if self.life.wake_at.is_some() {
            return;
        }
        let unstored =
            self.life.extras.as_mut().and_then(|extras| extras.unstored.take()).filter(|_| presence == Presence::Here);
        let is_resumed = unstored.is_some();
        let Some(session) = unstored.or_else(|| self.open(object, presence)) else { return };
        let worked = self.work(&session, is_resumed).await;

        let ledger = session.ledger.lock();
        let object = ledger.object();
        // The same UID, but the earlier version's copy of it can go.
        (self.life.settled, self.life.uid) = (Arc::downgrade(&object), object.uid.clone());
        if ledger.role == Role::Keeper {
            let is_worth_keeping = !ledger.document.unclaimed || !ledger.document.is_blank();
            self.life.document = is_worth_keeping.then(|| {
                let (rules, text) = (&self.served.rules, ledger.document.to_text());
                let is_stored = stored_text(rules, &ledger.draft.base, rules.home()) == Some(&text);
                if is_stored { Remembered::On(object.clone()) } else { Remembered::Text(text.into()) }
            });
            self.life.recall = ledger.recall.clone();
            self.life.was_held = has_finalizer(&ledger.draft.base, &self.served.rules.names.finalizer);
        }
        drop(ledger);
        match worked {
            Ok(()) | Err(Unstored::Gone) => {
                self.life.seems_gone = worked.is_err();
                if let Some(extras) = &mut self.life.extras {
                    (extras.write_failures, extras.trouble) = Default::default();
                }
            }
            // The next pass finds it parked, and says so.
            Err(Unstored::Unreadable(_)) => self.life.wake_at = Some(clock::now()),
            Err(Unstored::Failed { code, message }) => {
                self.life.extras().unstored = Some(session);
                self.postpone("store the progress", &object, code, &message);
            }
        }
        self.life.shrink();
    }

    fn open(&mut self, object: &Arc<Object>, presence: Presence) -> Option<Arc<Session>> {
        let draft =
            Draft::new(object.clone()).inspect_err(|problem| self.report_parked(object, vec![problem.clone()])).ok()?;
        let rules = &self.served.rules;
        let remembered = self.life.document.as_ref().and_then(|document| document.text_beside(object, rules));
        let loaded = match load(rules, &draft.base, remembered.as_deref(), clock::now()) {
            Ok(loaded) => loaded,
            Err(problem) => {
                return Some(Session::new(
                    self.served,
                    Ledger::new(self.served, Role::Parked(problem), draft, None, presence),
                ));
            }
        };
        let is_stripped =
            self.life.was_held && !object.terminating && !has_finalizer(&draft.base, &rules.names.finalizer);
        let is_wiped = loaded.wiped;
        let mut ledger = Ledger::new(self.served, Role::Keeper, draft, Some(loaded), presence);
        ledger.recall = self.life.recall.clone();
        ledger.document.orphan |= self.life.orphan;
        let must_wait = (is_wiped || is_stripped) && presence == Presence::Here && self.note_wipe(object);
        if must_wait && is_wiped {
            ledger.pretend_stored();
        }
        Some(Session::new(self.served, ledger))
    }

    pub(crate) fn postpone_release(&mut self, object: &Object, problem: &Unstored) {
        if let Unstored::Failed { code, message } = problem {
            self.postpone("release the object", object, *code, message);
        }
    }

    fn postpone(&mut self, what: &str, object: &Object, code: Option<u16>, message: &str) {
        let served = self.served;
        let extras = self.life.extras();
        let count = extras.write_failures.count + 1;
        let is_outage = code.is_none_or(|code| code >= 500 || code == 429 || code == 409);
        let backoff = if is_outage {
            Backoff::REQUESTS
        } else {
            Backoff { longest: Duration::from_secs(60), ..Backoff::REQUESTS }
        };
        let until = Some(clock::later(clock::now(), backoff.delay(count, fastrand::f64())));
        extras.write_failures = Pause { count, until };
        let cure =
            if code == Some(403) { ". Check the operator's rights, and the admission rules for this kind" } else { "" };
        let message = format!("cannot {what}, and keeps trying: {message}{cure}");
        // An outage hits every object alike, so it is the kind's news and not each object's.
        if if is_outage { served.outage.lock().is_news(code) } else { extras.trouble.is_news(code) } {
            served.span(&object.key, None).in_scope(|| tracing::warn!("{message}"));
        }
        if !is_outage || count > 3 {
            served.warn(object, "WriteFailed", "", &message);
        }
        (self.life.wake_at, self.life.health) = (until, Health::Retrying);
    }

    async fn work(&mut self, session: &Arc<Session>, is_resumed: bool) -> Result<(), Unstored> {
        let role = session.ledger.lock().role.clone();
        if let Role::Parked(problem) = role {
            self.life.stop_tasks();
            self.report_parked(&session.object(), vec![problem]);
            return session.flush(Scope::Everything).await;
        }
        if self.life.seems_gone && session.ledger.lock().presence == Presence::Here {
            // Its staged writes were dropped, so no handler may build on them. Only a restored etcd brings it back.
            session.fetch().await?;
        }
        if is_resumed {
            let scope = if session.ledger.lock().finalizer.is_some() { Scope::Finalizer } else { Scope::Everything };
            session.flush(scope).await?;
        }
        self.advise_on_status_change(session, true);
        let mut done: Vec<(usize, Purpose, bool)> = Vec::new();
        let mut plan = loop {
            session.catch_up()?;
            let plan = self.plan(session);
            self.direct_tasks(session, &plan, false);
            if !self.may_begin(session) {
                break plan;
            }
            self.inherit_children(session).await?;
            if self.lacks_finalizer(session, &plan) {
                self.set_finalizer(session, true).await?;
                continue;
            }
            // Once each: what a later handler makes due again waits for the next pass, behind other objects.
            let Some(job) = plan.due().find(|job| !done.contains(&(job.handler, job.purpose, job.is_hook))) else {
                break plan;
            };
            done.push((job.handler, job.purpose, job.is_hook));
            self.run(session, job).await;
        };
        session.flush(Scope::Everything).await?;
        let is_surprised = session.ledger.lock().is_surprised;
        if is_surprised {
            plan = self.plan(session);
            session.flush(Scope::Everything).await?;
        }
        self.direct_tasks(session, &plan, self.may_begin(session) && !self.lacks_finalizer(session, &plan));
        self.conclude(session, &plan);
        if !session.ledger.lock().is_surprised {
            self.let_go(session, &plan).await?;
            self.clear_retry_request(session).await;
        }
        if session.ledger.lock().is_surprised {
            self.life.wake_at = Some(clock::now());
        }
        Ok(())
    }

    /// Before our first document, so that a crash in between leaves no child out.
    async fn inherit_children(&mut self, session: &Session) -> Result<(), Unstored> {
        let base = {
            let ledger = session.ledger.lock();
            let is_first = ledger.is_taking_over()
                && ledger.draft.base["metadata"]["annotations"][&self.served.rules.names.taken_over].is_null();
            (is_first && !self.served.child_stores.is_empty()).then(|| ledger.draft.base.clone())
        };
        let Some(base) = base else { return Ok(()) };
        super::inherit::inherit(self.served, &base).await.map_err(|error| session.failed(&error))
    }

    fn plan(&mut self, session: &Session) -> Plan {
        self.hear_from_tasks(session);
        let cascade = self.served.store.cascade(&session.object());
        let mut ledger = session.ledger.lock();
        ledger.document.orphan |= cascade == Some(Cascade::Orphan);
        self.hear_of_children(&mut ledger);
        for (handler, _) in
            self.life.extras.iter().flat_map(|extras| &extras.reads).filter(|(_, reads)| reads.signal.is_raised())
        {
            ledger.recall.update(*handler, |notes| notes.woken = true);
        }
        ledger.plan()
    }

    fn may_begin(&self, session: &Session) -> bool {
        let (served, object) = (self.served, session.object());
        let is_current = || served.store.get(&object.key).is_some_and(|cached| cached.uid == object.uid);
        let is_gone = session.ledger.lock().presence == Presence::Gone;
        // Only a deletion that the plan has seen may go on after the interrupt.
        let is_wanted = || is_current() && (object.terminating || !self.interrupt.is_cancelled());
        // Cleanup waits for timers and daemons, which ask for a pass as they end.
        let is_winding_up = (is_gone || object.terminating) && self.life.has_tasks();
        !served.env.stopping.is_cancelled()
            && served.env.may_act()
            && !is_winding_up
            && (is_gone || served.store.is_usable() && is_wanted())
    }

    async fn run(&mut self, session: &Arc<Session>, job: &Job) {
        let spec = &self.served.rules.handlers[job.handler];
        let reads = Reads::new(self.waker.clone());
        let setting = Setting { reads: reads.clone(), memos: self.life.memos_for(spec), interrupt: self.interrupt };
        let turn = self.life.turn_for(job.handler, spec);
        let _turn = futures::future::OptionFuture::from(turn.as_ref().map(|turn| turn.lock())).await;
        let outcome = attempt(session, job, setting).await;
        if job.is_hook {
            return;
        }
        if let Some(extras) = &mut self.life.extras {
            extras.reads.retain(|(handler, _)| *handler != job.handler);
        }
        if !reads.is_empty() && (outcome == Outcome::Waiting || spec.has(On::is_level)) {
            self.life.extras().reads.push((job.handler, reads));
        }
    }

    fn conclude(&mut self, session: &Session, plan: &Plan) {
        let (object, view) = (session.object(), session.ledger.lock().view());
        let parked = plan
            .standings
            .iter()
            .filter_map(|standing| if let Standing::Parked(problem) = standing { Some(problem.clone()) } else { None });
        self.report_parked(&object, parked.collect());
        self.advise_on_status_change(session, false);
        let now = clock::now();
        // The last write may have met a version that has lost the finalizer.
        let is_due = (plan.due().next().is_some() || self.lacks_finalizer(session, plan)) && self.may_begin(session);
        let restoring = self.life.extras.as_ref().and_then(|extras| extras.wipes.until).filter(|until| now < *until);
        self.life.wake_at = is_due.then_some(now).into_iter().chain(plan.wake_at()).chain(restoring).min();
        self.life.health = plan.health(&view).0;
    }

    /// Its text is in the stored document by now, so failing to remove it does no harm.
    async fn clear_retry_request(&self, session: &Session) {
        let (served, object, base) = (self.served, session.object(), session.ledger.lock().draft.base.clone());
        let names = &served.rules.names;
        if Retry::on(&base, names).is_none() || served.rules.in_memory || session.ledger.lock().document.unclaimed {
            return;
        }
        let patch = json!({"metadata": {"resourceVersion": base["metadata"]["resourceVersion"], "annotations": {&names.retry: null}}});
        if let Ok(written) = served.objects(&served.store.kind).merge(&object.key, Endpoint::Main, &patch, false).await
        {
            served.env.stores.written(&served.store, &written.object);
        }
    }
}
