//! How a handler's record moves as its run begins, ends or starts over.

use super::{
    baselines::{baseline, followed, keeps_target},
    job::Job,
    rollout,
    view::View,
    volatile::HandlerMemory,
};
use crate::{
    config::handler::{Cause, HandlerConfig, On},
    object::digest::fingerprint,
    state::document::{Progress, Purpose, Record, Run, State, Step},
};
use jiff::Timestamp;
use std::collections::BTreeMap;

/// Stands for the object in `HandlerMemory::level` while it does not match.
pub(super) const UNMATCHED: &str = "unmatched";

/// The digests that a run starts over for. Creation alone and cleanup have none.
pub(crate) fn input_of(view: &View, handler: &HandlerConfig, purpose: Purpose) -> BTreeMap<String, String> {
    let watched = handler.watched().filter(|_| purpose != Purpose::Delete);
    watched
        .filter_map(|watched| Some((watched.path.clone(), view.input(handler, watched).ok()?.digest.clone())))
        .collect()
}

/// Whether `run` has to start over, as it was for other values.
pub(crate) fn has_other_input(view: &View, handler: &HandlerConfig, run: &Run) -> bool {
    run.input != input_of(view, handler, run.purpose) && !keeps_target(view, handler, run)
}

/// The idempotency key of a run that begins now. It holds nothing random, so that it is the same after a crash that
/// stored nothing. `runs` and `occasion` keep it apart from the keys of the earlier runs.
pub(crate) fn key(view: &View, handler: &HandlerConfig, purpose: Purpose, runs: u64, occasion: &str) -> String {
    let occasion = match purpose {
        Purpose::Create | Purpose::Change | Purpose::Delete => input_of(view, handler, purpose).into_values().collect(),
        Purpose::Resume | Purpose::Reconcile => view.essence(handler).digest.clone(),
        Purpose::Background => occasion.to_owned(),
    };
    // After a crash, a function with both triggers goes on with its reconcile as a resume.
    let purpose = if purpose == Purpose::Resume { Purpose::Reconcile } else { purpose };
    let purpose = serde_json::to_string(&purpose).unwrap_or_default();
    fingerprint(&[view.uid(), &handler.id, &purpose, &runs.to_string(), &occasion])
}

pub(super) fn new_run(view: &View, handler: &HandlerConfig, purpose: Purpose, runs: u64, now: Timestamp) -> Box<Run> {
    run_on(view, handler, purpose, runs, "", now)
}

fn run_on(
    view: &View,
    handler: &HandlerConfig,
    purpose: Purpose,
    runs: u64,
    occasion: &str,
    now: Timestamp,
) -> Box<Run> {
    let mut key = key(view, handler, purpose, runs, occasion);
    // A restart forgets the counts, and must not hand out the earlier keys again.
    if view.kind_config.in_memory && !purpose.outlives_process() {
        key = fingerprint(&[&key, &now.to_string()]);
    }
    Box::new(Run {
        purpose,
        key,
        keyed: false,
        input: input_of(view, handler, purpose),
        fired: Default::default(),
        target: Default::default(),
        essence: view.essence(handler).digest.clone(),
        interrupted: false,
        notified: false,
        progress: Progress::new(now),
        steps: Default::default(),
    })
}

/// Makes a failed or delayed run due. Finished steps stay.
pub(crate) fn make_due(run: &mut Run, now: Timestamp) {
    if run.progress.state == State::Failed {
        (run.progress, run.notified) = (Progress::new(now), false);
        run.steps.retain(|_, step| matches!(step, Step::Done(_)));
    }
    run.steps.retain(|_, step| !matches!(step, Step::Tried(tried) if tried.state == State::Failed));
    run.progress.next = Some(now).filter(|_| run.progress.state != State::Running);
}

pub(crate) fn begin<'a>(
    view: &View,
    handler: &HandlerConfig,
    job: &Job,
    record: &'a mut Record,
    memory: &mut HandlerMemory,
    now: Timestamp,
) -> &'a mut Run {
    if !job.is_hook {
        (memory.woken, memory.again_at) = (false, None);
        if job.prunes_all() {
            memory.level = Some(UNMATCHED.into());
        } else if handler.has(On::is_level) {
            memory.level = Some(view.whole().to_owned());
        }
    }
    record.was.0.clone_from(&handler.was);
    let runs = record.runs;
    let run =
        record.run_for(job.purpose).get_or_insert_with(|| run_on(view, handler, job.purpose, runs, &job.occasion, now));
    run.fired.extend(job.fired.iter().cloned());
    if job.purpose == Purpose::Change && handler.triggers[job.trigger].finish_first && run.target.is_empty() {
        for (watched, input) in
            followed(handler).filter_map(|watched| Some((watched, view.input(handler, watched).ok()?)))
        {
            run.target.insert(watched.path.clone(), baseline(view, handler, &watched.path, &input));
        }
    }
    run
}

/// Completes the run. `view` is the object as the handler saw it, with its own writes.
pub(crate) fn succeed(
    view: &View,
    handler: &HandlerConfig,
    job: &Job,
    record: &mut Record,
    memory: &mut HandlerMemory,
) {
    let (mut target, was_keyed) =
        record.run_for(job.purpose).take().map(|run| (run.target, run.keyed)).unwrap_or_default();
    record.ignored.clear();
    (memory.attempted, memory.is_counted) = (None, was_keyed && job.purpose == Purpose::Reconcile);
    let passed = || {
        handler.triggers.iter().enumerate().filter(|(at, _)| job.matches.passes(*at)).map(|(_, trigger)| &trigger.on)
    };
    memory.resumed |= passed().any(|on| matches!(on, On::Resume { .. }));
    if job.purpose != Purpose::Delete {
        (record.again, record.restoring) = (false, false);
    }
    record.rollout.iter_mut().for_each(|done| (done.edit, done.changing) = (rollout::last_edit(view, handler), false));
    match job.purpose {
        Purpose::Create => (record.created, record.skipped) = (true, None),
        Purpose::Change => record.runs += 1,
        Purpose::Delete => {
            (record.armed, record.cleaned) = (false, view.is_terminating() || job.cause == Cause::Delete);
            record.runs += 1;
            return;
        }
        // Counting every run would cost a write for each.
        _ => return record.runs += u64::from(was_keyed),
    }
    for watched in followed(handler) {
        let is_trigger = handler.watched().any(|other| other.path == watched.path);
        if (!is_trigger || passed().any(|on| on.watched().is_some_and(|other| other.path == watched.path)))
            && let Ok(input) = view.input(handler, watched)
        {
            let earlier = target.remove(&watched.path).filter(|target| target.digest != input.digest);
            record.seen.insert(
                watched.path.clone(),
                earlier.unwrap_or_else(|| baseline(view, handler, &watched.path, &input)),
            );
        }
    }
}

/// Keeps a handler's own writes from triggering, restarting or re-arming it: whatever it had seen as in `before`, it
/// has now seen as in `after`.
pub(crate) fn absorb(
    before: &View,
    after: &View,
    handler: &HandlerConfig,
    record: &mut Record,
    memory: &mut HandlerMemory,
) {
    for watched in followed(handler) {
        let (Ok(old), Ok(new)) = (before.input(handler, watched), after.input(handler, watched)) else { continue };
        if old.digest == new.digest {
            continue;
        }
        if record.seen.get(&watched.path).map_or("", |seen| &seen.digest) == old.digest {
            record.seen.insert(watched.path.clone(), baseline(after, handler, &watched.path, &new));
        }
        for digest in
            record.runs_mut().filter_map(|run| run.input.get_mut(&watched.path)).filter(|digest| **digest == old.digest)
        {
            digest.clone_from(&new.digest);
        }
        if let Some(target) = record
            .run
            .as_mut()
            .and_then(|run| run.target.get_mut(&watched.path))
            .filter(|target| target.digest == old.digest)
        {
            *target = baseline(after, handler, &watched.path, &new);
        }
    }
    for run in record.runs_mut().filter(|run| run.essence == before.essence(handler).digest) {
        run.essence.clone_from(&after.essence(handler).digest);
    }
    if memory.level.as_deref().is_some_and(|level| level == before.whole()) {
        memory.level = Some(after.whole().to_owned());
    }
}
