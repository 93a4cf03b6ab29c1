//! One pass over an object: plan, run what is due, and store the outcome.

use super::memory::{ObjectMemory, Pause, Remembered};
use crate::{
    cache::{store::Cascade, subscriptions::Subscriptions},
    children::ownership::has_finalizer,
    client::objects::Endpoint,
    config::{handler::On, settings::Backoff},
    context::kind::KindContext,
    invoke::attempt::{Setting, attempt},
    object::{cached::Object, conditions::Health},
    plan::{
        Plan,
        input::Presence,
        job::{Job, Outcome},
        load::{load, stored_text},
        status::HandlerStatus,
    },
    state::{document::Purpose, retry::Retry},
    time,
    writer::{
        draft::Draft,
        object_writer::{ObjectWriter, WriteError},
        transaction::{Role, Scope, Transaction},
    },
};
use serde_json::json;
use std::{sync::Arc, task::Waker, time::Duration};
use tokio_util::sync::CancellationToken;

/// A worker's turn with one object.
pub(crate) struct Visit<'a> {
    pub(crate) context: &'a Arc<KindContext>,
    pub(crate) life: &'a mut ObjectMemory,
    /// Asks for another turn.
    pub(crate) waker: &'a Waker,
    /// Fires when the object is going.
    pub(crate) interrupt: &'a CancellationToken,
}

impl Visit<'_> {
    /// Leaves the time of the next pass in `life.wake_at`.
    pub(crate) async fn pass(&mut self, object: &Arc<Object>, presence: Presence) {
        let is_stopping = self.context.cluster.stopping.is_cancelled();
        let paused_until = self.life.extras.as_ref().and_then(|extras| extras.write_failures.until);
        self.life.wake_at = paused_until.filter(|until| time::now() < *until && !is_stopping);
        if self.life.wake_at.is_some() {
            return;
        }
        let unstored =
            self.life.extras.as_mut().and_then(|extras| extras.unstored.take()).filter(|_| presence == Presence::Here);
        let is_resumed = unstored.is_some();
        let Some(writer) = unstored.or_else(|| self.open(object, presence)) else { return };
        let worked = self.work(&writer, is_resumed).await;

        let transaction = writer.transaction.lock();
        let object = transaction.object();
        // The same UID, but the earlier version's copy of it can go.
        (self.life.settled, self.life.uid) = (Arc::downgrade(&object), object.uid.clone());
        if transaction.role == Role::Full {
            let is_worth_keeping = !transaction.document.unclaimed || !transaction.document.is_blank();
            self.life.document = is_worth_keeping.then(|| {
                let (kind_config, text) = (&self.context.kind_config, transaction.document.to_text());
                let is_stored =
                    stored_text(kind_config, &transaction.draft.base, kind_config.state_location()) == Some(&text);
                if is_stored { Remembered::On(object.clone()) } else { Remembered::Text(text.into()) }
            });
            self.life.volatile = transaction.volatile.clone();
            self.life.was_held = has_finalizer(&transaction.draft.base, &self.context.kind_config.names.finalizer);
        }
        drop(transaction);
        match worked {
            Ok(()) | Err(WriteError::Gone) => {
                self.life.seems_gone = worked.is_err();
                if let Some(extras) = &mut self.life.extras {
                    (extras.write_failures, extras.trouble) = Default::default();
                }
            }
            // The next pass finds it parked, and says so.
            Err(WriteError::Unreadable(_)) => self.life.wake_at = Some(time::now()),
            Err(WriteError::Failed { code, message }) => {
                self.life.extras().unstored = Some(writer);
                self.postpone("store the progress", &object, code, &message);
            }
        }
        self.life.shrink();
    }

    fn open(&mut self, object: &Arc<Object>, presence: Presence) -> Option<Arc<ObjectWriter>> {
        let draft =
            Draft::new(object.clone()).inspect_err(|problem| self.report_parked(object, vec![problem.clone()])).ok()?;
        let kind_config = &self.context.kind_config;
        let remembered = self.life.document.as_ref().and_then(|document| document.text_beside(object, kind_config));
        let loaded = match load(kind_config, &draft.base, remembered.as_deref(), time::now()) {
            Ok(loaded) => loaded,
            Err(problem) => {
                return Some(ObjectWriter::new(
                    self.context,
                    Transaction::new(self.context, Role::Parked(problem), draft, None, presence),
                ));
            }
        };
        let is_stripped =
            self.life.was_held && !object.terminating && !has_finalizer(&draft.base, &kind_config.names.finalizer);
        let is_wiped = loaded.wiped;
        let mut transaction = Transaction::new(self.context, Role::Full, draft, Some(loaded), presence);
        transaction.volatile = self.life.volatile.clone();
        transaction.document.orphan |= self.life.orphan;
        let must_wait = (is_wiped || is_stripped) && presence == Presence::Here && self.note_wipe(object);
        if must_wait && is_wiped {
            transaction.pretend_stored();
        }
        Some(ObjectWriter::new(self.context, transaction))
    }

    pub(crate) fn postpone_release(&mut self, object: &Object, problem: &WriteError) {
        if let WriteError::Failed { code, message } = problem {
            self.postpone("release the object", object, *code, message);
        }
    }

    fn postpone(&mut self, what: &str, object: &Object, code: Option<u16>, message: &str) {
        let context = self.context;
        let extras = self.life.extras();
        let count = extras.write_failures.count + 1;
        let is_outage = code.is_none_or(|code| code >= 500 || code == 429 || code == 409);
        let backoff = if is_outage {
            Backoff::REQUESTS
        } else {
            Backoff { longest: Duration::from_secs(60), ..Backoff::REQUESTS }
        };
        let until = Some(time::later(time::now(), backoff.delay(count, fastrand::f64())));
        extras.write_failures = Pause { count, until };
        let cure =
            if code == Some(403) { ". Check the operator's rights, and the admission rules for this kind" } else { "" };
        let message = format!("cannot {what}, and keeps trying: {message}{cure}");
        // An outage hits every object alike, so it is the kind's news and not each object's.
        if if is_outage { context.outage.lock().should_log(code) } else { extras.trouble.should_log(code) } {
            context.span(&object.key, None).in_scope(|| tracing::warn!("{message}"));
        }
        if !is_outage || count > 3 {
            context.warn(object, "WriteFailed", "", &message);
        }
        (self.life.wake_at, self.life.health) = (until, Health::Retrying);
    }

    async fn work(&mut self, writer: &Arc<ObjectWriter>, is_resumed: bool) -> Result<(), WriteError> {
        let role = writer.transaction.lock().role.clone();
        if let Role::Parked(problem) = role {
            self.life.stop_tasks();
            self.report_parked(&writer.object(), vec![problem]);
            return writer.flush(Scope::Everything).await;
        }
        if self.life.seems_gone && writer.transaction.lock().presence == Presence::Here {
            // Its staged writes were dropped, so no handler may build on them. Only a restored etcd brings it back.
            writer.fetch().await?;
        }
        if is_resumed {
            let scope =
                if writer.transaction.lock().finalizer.is_some() { Scope::Finalizer } else { Scope::Everything };
            writer.flush(scope).await?;
        }
        self.advise_on_status_change(writer, true);
        let mut done: Vec<(usize, Purpose, bool)> = Vec::new();
        let mut plan = loop {
            writer.catch_up()?;
            let plan = self.plan(writer);
            self.direct_tasks(writer, &plan, false);
            if !self.may_begin(writer) {
                break plan;
            }
            self.inherit_children(writer).await?;
            if self.lacks_finalizer(writer, &plan) {
                self.set_finalizer(writer, true).await?;
                continue;
            }
            // Once each: what a later handler makes due again waits for the next pass, behind other objects.
            let Some(job) = plan.due().find(|job| !done.contains(&(job.handler, job.purpose, job.is_hook))) else {
                break plan;
            };
            done.push((job.handler, job.purpose, job.is_hook));
            self.run(writer, job).await;
        };
        writer.flush(Scope::Everything).await?;
        let needs_replan = writer.transaction.lock().needs_replan;
        if needs_replan {
            plan = self.plan(writer);
            writer.flush(Scope::Everything).await?;
        }
        self.direct_tasks(writer, &plan, self.may_begin(writer) && !self.lacks_finalizer(writer, &plan));
        self.conclude(writer, &plan);
        if !writer.transaction.lock().needs_replan {
            self.let_go(writer, &plan).await?;
            self.clear_retry_request(writer).await;
        }
        if writer.transaction.lock().needs_replan {
            self.life.wake_at = Some(time::now());
        }
        Ok(())
    }

    /// Before our first document, so that a crash in between leaves no child out.
    async fn inherit_children(&mut self, writer: &ObjectWriter) -> Result<(), WriteError> {
        let base = {
            let transaction = writer.transaction.lock();
            let is_first = transaction.is_taking_over()
                && transaction.draft.base["metadata"]["annotations"][&self.context.kind_config.names.taken_over]
                    .is_null();
            (is_first && !self.context.child_stores.is_empty()).then(|| transaction.draft.base.clone())
        };
        let Some(base) = base else { return Ok(()) };
        crate::children::unlabelled::inherit(self.context, &base).await.map_err(|error| writer.failed(&error))
    }

    fn plan(&mut self, writer: &ObjectWriter) -> Plan {
        self.hear_from_tasks(writer);
        let cascade = self.context.store.cascade(&writer.object());
        let mut transaction = writer.transaction.lock();
        transaction.document.orphan |= cascade == Some(Cascade::Orphan);
        self.hear_of_children(&mut transaction);
        for (handler, _) in self
            .life
            .extras
            .iter()
            .flat_map(|extras| &extras.subscriptions)
            .filter(|(_, subscriptions)| subscriptions.signal.is_raised())
        {
            transaction.volatile.update(*handler, |notes| notes.woken = true);
        }
        transaction.plan()
    }

    fn may_begin(&self, writer: &ObjectWriter) -> bool {
        let (context, object) = (self.context, writer.object());
        let is_current = || context.store.get(&object.key).is_some_and(|cached| cached.uid == object.uid);
        let is_gone = writer.transaction.lock().presence == Presence::Gone;
        // Only a deletion that the plan has seen may go on after the interrupt.
        let is_wanted = || is_current() && (object.terminating || !self.interrupt.is_cancelled());
        // Cleanup waits for timers and daemons, which ask for a pass as they end.
        let is_winding_up = (is_gone || object.terminating) && self.life.has_tasks();
        !context.cluster.stopping.is_cancelled()
            && context.cluster.may_act()
            && !is_winding_up
            && (is_gone || context.store.is_usable() && is_wanted())
    }

    async fn run(&mut self, writer: &Arc<ObjectWriter>, job: &Job) {
        let config = &self.context.kind_config.handlers[job.handler];
        let subscriptions = Subscriptions::new(self.waker.clone());
        let setting = Setting {
            subscriptions: subscriptions.clone(),
            memos: self.life.memos_for(config),
            interrupt: self.interrupt,
        };
        let turn = self.life.turn_for(job.handler, config);
        let _turn = futures::future::OptionFuture::from(turn.as_ref().map(|turn| turn.lock())).await;
        let outcome = attempt(writer, job, setting).await;
        if job.is_hook {
            return;
        }
        if let Some(extras) = &mut self.life.extras {
            extras.subscriptions.retain(|(handler, _)| *handler != job.handler);
        }
        if !subscriptions.is_empty() && (outcome == Outcome::Waiting || config.has(On::is_level)) {
            self.life.extras().subscriptions.push((job.handler, subscriptions));
        }
    }

    fn conclude(&mut self, writer: &ObjectWriter, plan: &Plan) {
        let (object, view) = (writer.object(), writer.transaction.lock().view());
        let parked = plan.statuses.iter().filter_map(|standing| {
            if let HandlerStatus::Parked(problem) = standing { Some(problem.clone()) } else { None }
        });
        self.report_parked(&object, parked.collect());
        self.advise_on_status_change(writer, false);
        let now = time::now();
        // The last write may have met a version that has lost the finalizer.
        let is_due = (plan.due().next().is_some() || self.lacks_finalizer(writer, plan)) && self.may_begin(writer);
        let restoring = self.life.extras.as_ref().and_then(|extras| extras.wipes.until).filter(|until| now < *until);
        self.life.wake_at = is_due.then_some(now).into_iter().chain(plan.wake_at()).chain(restoring).min();
        self.life.health = plan.health(&view).0;
    }

    /// Its text is in the stored document by now, so failing to remove it does no harm.
    async fn clear_retry_request(&self, writer: &ObjectWriter) {
        let (context, object, base) = (self.context, writer.object(), writer.transaction.lock().draft.base.clone());
        let names = &context.kind_config.names;
        if Retry::on(&base, names).is_none()
            || context.kind_config.in_memory
            || writer.transaction.lock().document.unclaimed
        {
            return;
        }
        let patch = json!({"metadata": {"resourceVersion": base["metadata"]["resourceVersion"], "annotations": {&names.retry: null}}});
        if let Ok(written) =
            context.objects(&context.store.kind).merge(&object.key, Endpoint::Main, &patch, false).await
        {
            context.cluster.stores.written(&context.store, &written.object);
        }
    }
}
