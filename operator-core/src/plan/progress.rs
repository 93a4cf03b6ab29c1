//! How a handler's record moves as its run begins, ends or starts over.

use super::{
    Job,
    baselines::{baseline, followed},
    recall::Notes,
    view::View,
};
use crate::model::{
    canonical::fingerprint,
    document::{Progress, Purpose, Record, Run, State, Step},
    spec::{Cause, On, Spec},
};
use jiff::Timestamp;
use std::collections::BTreeMap;

/// Stands for the object in `Notes::level` while it does not match.
pub(super) const UNMATCHED: &str = "unmatched";

/// The digests that a run starts over for. Creation alone and cleanup have none.
pub(crate) fn input_of(view: &View, spec: &Spec, purpose: Purpose) -> BTreeMap<String, String> {
    let watched = spec.watched().filter(|_| purpose != Purpose::Delete);
    watched.filter_map(|watched| Some((watched.path.clone(), view.input(spec, watched).ok()?.digest.clone()))).collect()
}

pub(super) fn new_run(view: &View, spec: &Spec, purpose: Purpose, runs: u64, now: Timestamp) -> Box<Run> {
    let input = input_of(view, spec, purpose);
    // The key must come out the same after a crash that stored nothing, so it holds nothing random.
    let occasion = match purpose {
        Purpose::Create | Purpose::Change | Purpose::Delete => input.values().map(String::as_str).collect(),
        _ => format!("{now}{}", view.object["metadata"]["resourceVersion"]),
    };
    let purpose_name = serde_json::to_string(&purpose).unwrap_or_default();
    Box::new(Run {
        purpose,
        key: fingerprint(&[view.uid(), &spec.id, &purpose_name, &runs.to_string(), &occasion]),
        input,
        fired: Default::default(),
        essence: view.essence(spec).digest.clone(),
        interrupted: false,
        notified: false,
        progress: Progress::new(now),
        steps: BTreeMap::new(),
    })
}

/// Makes a failed or delayed run due. Finished steps stay.
pub(crate) fn rearm(run: &mut Run, now: Timestamp) {
    if run.progress.state == State::Failed {
        (run.progress, run.notified) = (Progress::new(now), false);
        run.steps.retain(|_, step| matches!(step, Step::Done(_)));
    }
    run.steps.retain(|_, step| !matches!(step, Step::Tried(tried) if tried.state == State::Failed));
    run.progress.next = Some(now).filter(|_| run.progress.state != State::Running);
}

pub(crate) fn begin<'a>(
    view: &View,
    spec: &Spec,
    job: &Job,
    record: &'a mut Record,
    notes: &mut Notes,
    now: Timestamp,
) -> &'a mut Run {
    if !job.is_hook {
        (notes.woken, notes.again_at) = (false, None);
        if job.is_vacating() {
            notes.level = Some(UNMATCHED.into());
        } else if spec.has(On::is_level) {
            notes.level = Some(view.whole().to_owned());
        }
    }
    let runs = record.runs;
    let run = record.run_for(job.purpose).get_or_insert_with(|| new_run(view, spec, job.purpose, runs, now));
    run.fired.extend(job.fired.iter().cloned());
    run
}

/// Completes the run. `view` is the object as the handler saw it, with its own writes.
pub(crate) fn succeed(view: &View, spec: &Spec, job: &Job, record: &mut Record, notes: &mut Notes) {
    *record.run_for(job.purpose) = None;
    record.ignored.clear();
    notes.attempted = None;
    let passed =
        || spec.triggers.iter().enumerate().filter(|(at, _)| job.matches.passes(*at)).map(|(_, trigger)| &trigger.on);
    notes.resumed |= passed().any(|on| matches!(on, On::Resume { .. }));
    match job.purpose {
        Purpose::Create => record.created = true,
        Purpose::Change => record.runs += 1,
        Purpose::Delete => {
            (record.armed, record.cleaned) = (false, view.is_terminating() || job.cause == Cause::Delete);
            record.runs += 1;
            return;
        }
        _ => return,
    }
    for watched in followed(spec) {
        let is_trigger = spec.watched().any(|other| other.path == watched.path);
        if (!is_trigger || passed().any(|on| on.watched().is_some_and(|other| other.path == watched.path)))
            && let Ok(input) = view.input(spec, watched)
        {
            record.seen.insert(watched.path.clone(), baseline(view, spec, &watched.path, &input));
        }
    }
}

/// Keeps a handler's own writes from triggering, restarting or re-arming it: whatever it had seen as in `before`, it
/// has now seen as in `after`.
pub(crate) fn absorb(before: &View, after: &View, spec: &Spec, record: &mut Record, notes: &mut Notes) {
    for watched in followed(spec) {
        let (Ok(old), Ok(new)) = (before.input(spec, watched), after.input(spec, watched)) else { continue };
        if old.digest == new.digest {
            continue;
        }
        if record.seen.get(&watched.path).map_or("", |seen| &seen.digest) == old.digest {
            record.seen.insert(watched.path.clone(), baseline(after, spec, &watched.path, &new));
        }
        for digest in
            record.runs_mut().filter_map(|run| run.input.get_mut(&watched.path)).filter(|digest| **digest == old.digest)
        {
            digest.clone_from(&new.digest);
        }
    }
    for run in record.runs_mut().filter(|run| run.essence == before.essence(spec).digest) {
        run.essence.clone_from(&after.essence(spec).digest);
    }
    if notes.level.as_deref().is_some_and(|level| level == before.whole()) {
        notes.level = Some(after.whole().to_owned());
    }
}
