//! One reconcile of one object: plan, call what is due, and store the outcome.

use super::{
    finalizer, first_children, handlers::Worker, hints, memory::ObjectMemory, permits::PermitRequests, task::TaskConfig,
};
use crate::{
    cache::subscriptions::Subscriptions,
    children::ownership::Parent,
    config::handler::On,
    context::kind::KindContext,
    invoke::call::Turn,
    object::{cached::Object, conditions::Health, metadata::has_finalizer},
    plan::{
        Plan,
        error::PlanError,
        input::Presence,
        job::{Job, Outcome},
    },
    state::document::Purpose,
    time,
    writer::{
        error::WriteError,
        object_writer::ObjectWriter,
        transaction::{PlanContext, Snapshot},
    },
};
use std::{mem::take, sync::Arc};

/// Leaves the time of the next reconcile in `memory.wake_at`, and returns the last version that it dealt with.
pub(super) async fn reconcile(
    worker: &Worker<'_>,
    memory: &mut ObjectMemory,
    object: &Arc<Object>,
    presence: Presence,
) -> Option<Arc<Object>> {
    let context = worker.context();
    // They are put back only by a reconcile that gets to its end, so no permit stays with an object that cannot use it.
    let mut permits = memory.extras.as_mut().map(|extras| take(&mut extras.permits)).unwrap_or_default();
    let retry_at = memory.extras.as_ref().and_then(|extras| extras.retry_at);
    memory.wake_at = retry_at.filter(|at| time::now() < *at && !context.shutdown.is_stopping());
    if memory.wake_at.is_some() {
        return None;
    }
    let (writer, is_resumed) = open(context, memory, object, presence);

    let work = async {
        if let Some(error) = writer.load_error() {
            memory.stop_tasks();
            hints::report_parked(context, memory, object, vec![error.to_string()]);
            return writer.flush().await;
        }
        if memory.seems_gone && presence == Presence::Here {
            // Its staged writes were dropped, so no handler may build on them. Only a restored etcd brings it back.
            writer.fetch().await?;
        }
        if is_resumed {
            writer.resume_flush().await?;
        }
        hints::hint_at_status_change(memory, &writer);

        let mut called = Calls { made: Vec::new(), may_repeat: !memory.loops.is_slowed() };
        let mut plan = loop {
            writer.catch_up()?;
            let plan = make_plan(memory, &writer);
            if plan.is_paused || !may_call(worker, memory, &writer) {
                break plan;
            }
            label_kopfs_children(worker, &writer).await?;
            if finalizer::is_missing(memory, &writer, &plan) {
                writer.set_finalizer(true).await?;
                continue;
            }
            let next = called.allowed(&plan).find_map(|job| match &worker.handlers.code[job.handler].permits {
                Some(all) => Some((job, Some(permits.poll(job.handler, all, &worker.waker)?))),
                None => Some((job, None)),
            });
            let Some((job, _permit)) = next else { break plan };
            let is_allowed = |job: &Job| called.allowed(&plan).any(|due| due == job);
            let batch = first_children::batch(&context.config, memory, &plan, job, is_allowed);
            let results = match batch.filter(|_| !context.has_children(&object.key)) {
                Some(jobs) => first_children::call(worker, memory, &writer, jobs, may_call).await,
                None => vec![(job, worker.call(memory, &writer, job, Turn::default()).await)],
            };
            for (job, result) in results {
                called.note(job, keep_subscriptions(context, memory, job, result));
            }
        };

        writer.flush().await?;
        if writer.needs_replan() {
            plan = make_plan(memory, &writer);
            writer.flush().await?;
        }
        update_rollouts(&writer);
        if plan.is_paused {
            hints::report_paused(memory, &writer, &plan);
            (memory.wake_at, memory.health) = (writer.needs_replan().then(time::now), Health::Paused);
            // What the garbage collector cannot remove must not stay for ever, whoever has let the object go.
            let is_gone = presence == Presence::Gone;
            return if is_gone { finalizer::remove_if_unneeded(memory, &writer, &plan).await } else { Ok(()) };
        }
        if !std::mem::replace(&mut memory.was_reconciled, true) {
            hints::warn_of_removed_child_functions(&writer);
            hints::warn_of_removed_external_function(&writer, &plan);
        }
        let may_call = may_call(worker, memory, &writer);
        // The last write may have met a version that has lost the finalizer.
        let lacks_finalizer = finalizer::is_missing(memory, &writer, &plan);
        if may_call && !lacks_finalizer {
            start_tasks(worker, memory, &writer.object(), &plan);
        }
        permits.retain(|handler| may_call && plan.due().any(|job| job.handler == handler));
        let is_due = may_call && (lacks_finalizer || plan.due().any(|job| !permits.contains(job.handler)));
        schedule(memory, &writer, &plan, is_due, permits);
        if !writer.needs_replan() {
            finalizer::remove_if_unneeded(memory, &writer, &plan).await?;
            writer.remove_retry_request().await;
        }
        if writer.needs_replan() {
            memory.wake_at = Some(time::now());
        }
        Ok(())
    };
    let result = work.await;
    Some(close(memory, writer, result))
}

/// The calls of one reconcile. What is due beyond their limit waits for the next, behind other objects.
struct Calls {
    made: Vec<((usize, Purpose, bool), Outcome)>,
    /// False in a loop that is being slowed.
    may_repeat: bool,
}

impl Calls {
    /// The due jobs that may be called, in order. Each gets one call. After those, a level-triggered handler may catch
    /// up with the later ones, or the status would first be written as unfinished.
    fn allowed<'a>(&self, plan: &'a Plan) -> impl Iterator<Item = &'a Job> {
        let outcomes = |job: &'a Job| {
            self.made
                .iter()
                .filter(move |(call, _)| *call == (job.handler, job.purpose, job.is_hook))
                .map(|(_, outcome)| outcome)
        };
        let may_repeat = move |job: &&'a Job| {
            let (mut earlier, is_level) = (outcomes(job), job.purpose == Purpose::Reconcile && !job.is_hook);
            self.may_repeat
                && is_level
                && matches!((earlier.next(), earlier.next()), (Some(Outcome::Succeeded | Outcome::Waiting), None))
        };
        plan.due().filter(move |job| outcomes(job).next().is_none()).chain(plan.due().filter(may_repeat))
    }

    fn note(&mut self, job: &Job, outcome: Outcome) {
        self.made.push(((job.handler, job.purpose, job.is_hook), outcome));
    }
}

/// The writer for this reconcile, and whether it is an earlier one's, which could not store its work.
fn open(
    context: &Arc<KindContext>,
    memory: &mut ObjectMemory,
    object: &Arc<Object>,
    presence: Presence,
) -> (Arc<ObjectWriter>, bool) {
    match memory.take_unstored() {
        Some(writer) if presence == Presence::Here => return (writer, true),
        Some(writer) => writer.close(&mut memory.saved),
        None => {}
    }
    let (writer, wiped) = ObjectWriter::open(context, object.clone(), presence, &mut memory.saved);
    if memory.is_orphaning {
        writer.orphan_children();
    }
    let is_wiped = (wiped.state || wiped.finalizer) && presence == Presence::Here;
    if is_wiped && memory.extras().wipes.note(context, object) && wiped.state {
        writer.defer_restoring_state();
    }
    (writer, false)
}

fn close(memory: &mut ObjectMemory, writer: Arc<ObjectWriter>, result: Result<(), WriteError>) -> Arc<Object> {
    let object = writer.object();
    // The UID is the same, but this lets the earlier version's copy of it go.
    memory.uid = object.uid.clone();
    match result {
        // Finished work stays in memory until the server takes it, so that no handler runs again for an outage.
        Err(error) if error.is_retried() => {
            memory.retry_later(&error, "cannot store the progress", writer.context(), &object);
            memory.extras().unstored = Some(writer);
            return object;
        }
        Ok(()) | Err(WriteError::Gone) => {
            memory.seems_gone = result.is_err();
            memory.forget_failed_writes();
        }
        // The next reconcile finds it parked and says so, or starts from the version that it went back to.
        Err(_) => memory.wake_at = Some(time::now()),
    }
    writer.close(&mut memory.saved);
    memory.shrink();
    object
}

/// Plans, and stops the timers and daemons that the plan no longer has.
fn make_plan(memory: &mut ObjectMemory, writer: &ObjectWriter) -> Plan {
    let (context, object) = (writer.context(), writer.object());
    let announced = memory.extras.as_ref().and_then(|extras| extras.shared.new_children.as_ref());
    // The flag covers a child that is yet to be made, and the cache one from before a restart.
    let has_unrecorded_children = announced.is_some_and(|flag| flag.take()) || needs_tracking(writer);
    let plan = writer.plan(PlanContext {
        has_children: context.has_children(&object.key),
        installed_defaults: context.store.installed_defaults(),
        has_unrecorded_children,
        ready_setters: context.ready_setters.lock().clone(),
        woken: memory.take_wake_request(&context.config).into_iter().chain(memory.woken()).collect(),
        covered: memory.extras.as_ref().map(|extras| extras.tasks.covered()).unwrap_or_default(),
        background: memory.extras.as_mut().map(|extras| extras.tasks.take_results()).unwrap_or_default(),
        counts: memory.extras.as_mut().map(|extras| extras.tasks.take_counts()).unwrap_or_default(),
    });
    plan.retried.fired.into_iter().for_each(|handler| memory.extras().fired.push(handler));
    plan.retried.named.iter().for_each(|handler| memory.resync(&context.config, *handler));
    memory.extras.iter().for_each(|extras| extras.tasks.follow(&plan));
    fire_tasks(memory, &plan);
    if plan.is_newly_restored {
        hints::report_restore(writer, &plan);
    }
    plan
}

/// Whether a timer, daemon or event handler may have made a child that only we can remove.
fn needs_tracking(writer: &ObjectWriter) -> bool {
    let config = &writer.context().config;
    if !config.handlers.iter().any(|handler| handler.makes_unrecorded_children()) {
        return false;
    }
    let Snapshot { object, view, tracks_children, .. } = writer.snapshot();
    let parent = Parent::new(config, &view.object);
    let needs_us = |child: &Arc<Object>| {
        let value = child.value().unwrap_or_default();
        has_finalizer(&value, &config.names.protection) || !parent.can_own(&child.key) && !parent.keeps(&value)
    };
    !tracks_children && writer.context().children_of(&object.key).iter().any(needs_us)
}

fn may_call(worker: &Worker<'_>, memory: &ObjectMemory, writer: &ObjectWriter) -> bool {
    let (context, Snapshot { object, presence, .. }) = (worker.context(), writer.snapshot());
    let is_gone = presence == Presence::Gone;
    let is_cached = || {
        context.store.is_usable(object.key.namespace())
            && context.store.get(&object.key).is_some_and(|cached| cached.uid == object.uid)
    };
    // After the interrupt, only a deletion that the plan has seen may go on.
    let is_interrupted = !object.terminating && worker.interrupt.is_cancelled();
    // The cleanup waits for timers and daemons, which ask for a reconcile as they end.
    let awaits_tasks = (is_gone || object.terminating) && memory.has_tasks();
    !context.shutdown.is_stopping()
        && context.cluster.may_act()
        && !awaits_tasks
        && (is_gone || is_cached() && !is_interrupted)
}

/// This comes before our first document, so that a crash in between leaves no child out.
async fn label_kopfs_children(worker: &Worker<'_>, writer: &ObjectWriter) -> Result<(), WriteError> {
    let (context, now) = (worker.context(), writer.snapshot());
    if !now.begins_takeover || context.child_stores.is_empty() {
        return Ok(());
    }
    worker.handlers.unlabelled.label(context, &now.view.object).await.map_err(|error| writer.failed(error))
}

/// Keeps the subscriptions of an attempt, if they should wake the handler.
fn keep_subscriptions(
    context: &KindContext,
    memory: &mut ObjectMemory,
    job: &Job,
    (outcome, subscriptions): (Outcome, Arc<Subscriptions>),
) -> Outcome {
    if job.is_hook {
        return outcome;
    }
    let is_level = context.config.handlers[job.handler].has(On::is_level);
    let may_wake = !subscriptions.is_empty() && (outcome == Outcome::Waiting || is_level);
    memory.set_subscriptions(job.handler, may_wake.then_some(subscriptions));
    outcome
}

fn start_tasks(worker: &Worker<'_>, memory: &mut ObjectMemory, object: &Object, plan: &Plan) {
    for wanted in plan.background.iter().filter(|wanted| wanted.may_start) {
        let (index, trigger) = (wanted.handler, wanted.trigger);
        let handler = &worker.context().config.handlers[index];
        let (shared, lock) = (memory.shared_for(handler, &worker.waker), memory.lock_for(index, handler));
        memory.extras().tasks.start(index, trigger, &worker.waker, |finished| {
            let (context, code) = (worker.context().clone(), worker.handlers.code[index].clone());
            TaskConfig {
                context,
                code,
                key: object.key.clone(),
                uid: object.uid.clone(),
                handler: index,
                trigger,
                covered: wanted.covered,
                count: wanted.count,
                shared,
                lock,
                finished,
            }
        });
    }
    fire_tasks(memory, plan);
}

/// Hands the requests of `retry` to the tasks that exist by now.
fn fire_tasks(memory: &mut ObjectMemory, plan: &Plan) {
    if let Some(extras) = &mut memory.extras {
        let is_wanted =
            |handler: usize| plan.is_paused || plan.background.iter().any(|wanted| wanted.handler == handler);
        extras.fired.retain(|handler| is_wanted(*handler) && !extras.tasks.fire(*handler));
    }
}

fn update_rollouts(writer: &ObjectWriter) {
    let context = writer.context();
    if context.rollouts.is_empty() {
        return;
    }
    // The name of an object that is gone may be another's by now.
    let Snapshot { object, presence: Presence::Here, .. } = writer.snapshot() else { return };
    for rollout in context.rollouts.iter() {
        let id = &context.config.handlers[rollout.handler].id;
        let is_changing = writer.read_document(|document| Some(document.handlers.get(id)?.rollout.as_ref()?.changing));
        rollout.update(&object.key, is_changing.filter(|_| !object.terminating));
    }
}

/// Notes how the object stands, and when it is due again.
fn schedule(memory: &mut ObjectMemory, writer: &ObjectWriter, plan: &Plan, is_due: bool, permits: PermitRequests) {
    let parked = plan.parked().map(PlanError::to_string).collect();
    hints::report_parked(writer.context(), memory, &writer.object(), parked);
    hints::remember_hashes(memory, writer);
    let now = time::now();
    let restoring = memory.extras.as_ref().and_then(|extras| extras.wipes.pause_until(now));
    memory.wake_at = is_due.then_some(now).into_iter().chain(plan.wake_at()).chain(restoring).min();
    if std::mem::replace(&mut memory.health, plan.health(&writer.view()).0) == Health::Paused {
        tracing::info!("no longer paused");
    }
    if !permits.is_empty() {
        (memory.extras().permits, memory.health) = (permits, memory.health.max(Health::Waiting));
    }
}
