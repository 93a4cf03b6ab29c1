//! Where one handler stands with one object.

use super::{
    Job, Presence, Situation, Standing, baselines,
    filters::Matches,
    progress::{self, UNMATCHED},
    recall::{Notes, Recall},
};
use crate::model::{
    clock,
    document::{Purpose, Record, State},
    policy::Errors,
    spec::{Cause, On, Spec},
};
use std::collections::BTreeSet;

pub(super) struct Subject<'a> {
    pub(super) situation: &'a Situation<'a>,
    pub(super) handler: usize,
    pub(super) spec: &'a Spec,
    pub(super) matches: Matches,
    pub(super) is_claimed: bool,
    /// Cleanup is owed, if the object is going.
    pub(super) owes_cleanup: bool,
    /// An unknown id whose creation has finished.
    pub(super) stranger: Option<&'a str>,
}

impl Subject<'_> {
    pub(super) fn standing(&self, record: &mut Record, recall: &mut Recall) -> Result<Standing, String> {
        let (is_resumable, is_onlooker) = (recall.was_there_at_start, recall.is_onlooker);
        recall.update(self.handler, |notes| {
            let job = match self.cleanup(record) {
                Some(job) => Some(job),
                None => self.work(record, notes, is_resumable, is_onlooker)?,
            };
            Ok(match job {
                Some(job) => self.schedule(job, record, notes, is_onlooker),
                None => Standing::Idle {
                    again_at: notes
                        .again_at
                        .filter(|_| self.situation.is_alive() && self.first(On::is_level).is_some()),
                },
            })
        })
    }

    /// The first trigger of a sort whose filters the object passes.
    fn first(&self, is_sort: impl Fn(&On) -> bool) -> Option<usize> {
        (0..self.spec.triggers.len()).find(|&at| self.matches.passes(at) && is_sort(&self.spec.triggers[at].on))
    }

    fn job(&self, trigger: usize, cause: Cause, purpose: Purpose) -> Job {
        Job {
            handler: self.handler,
            trigger,
            cause,
            purpose,
            matches: self.matches,
            fired: BTreeSet::new(),
            is_hook: false,
        }
    }

    fn cleanup(&self, record: &mut Record) -> Option<Job> {
        let position = |is_sort: fn(&On) -> bool| self.spec.triggers.iter().position(|trigger| is_sort(&trigger.on));
        let is_delete = |on: &On| matches!(on, On::Delete { .. });
        let is_unmatched = |on: &On| matches!(on, On::Delete { unmatched: true, .. });
        let matching = self.first(is_delete);
        let left = position(is_unmatched).filter(|_| record.armed && matching.is_none());
        if self.situation.is_alive() {
            record.armed |= self.first(is_unmatched).is_some();
            if left.is_none() {
                record.cleanup = None;
            }
            return left.map(|trigger| self.job(trigger, Cause::Unmatched, Purpose::Delete));
        }
        // A cleanup that has begun goes on, even if it has edited the object out of its own filters.
        let trigger = matching.or(left).or(position(is_delete).filter(|_| record.cleanup.is_some()))?;
        let is_owed = self.owes_cleanup || !self.spec.triggers[trigger].on.wants_finalizer();
        (is_owed && !record.cleaned).then(|| self.job(trigger, Cause::Delete, Purpose::Delete))
    }

    fn work(
        &self,
        record: &mut Record,
        notes: &Notes,
        is_resumable: bool,
        is_onlooker: bool,
    ) -> Result<Option<Job>, String> {
        let (situation, spec) = (self.situation, self.spec);
        let unfinished = record.run.as_ref().map(|run| run.purpose);
        let is_resumable = is_resumable && !notes.resumed || is_onlooker && unfinished == Some(Purpose::Resume);
        let resume = |deleted_too: bool| {
            let trigger = self.first(|on| matches!(on, On::Resume { deleted } if *deleted || !deleted_too));
            trigger.filter(|_| is_resumable).map(|trigger| self.job(trigger, Cause::Resume, Purpose::Resume))
        };
        if !situation.is_alive() {
            // An unfinished creation keeps its record: delete handlers read it.
            let is_free = situation.presence == Presence::Here && !unfinished.is_some_and(Purpose::outlives_process);
            return Ok(resume(true).filter(|_| is_free));
        }
        let fired = baselines::fired(situation.view, spec, self.matches, self.is_claimed, record)?;
        let creation = self.first(|on| matches!(on, On::Create)).filter(|_| !record.created);
        if let Some(stranger) = self.stranger.filter(|_| creation.is_some() && unfinished != Some(Purpose::Create)) {
            return Err(format!(
                "{id} has never run here, but a handler {stranger}, which this build lacks, has finished a creation. \
                 If it was renamed, add `was = \"{stranger}\"` to {id}; if it is gone for good, add \
                 `.retired([\"{stranger}\"])` to the operator",
                id = spec.id
            ));
        }
        let is_field = |at: &usize| matches!(spec.triggers[*at].on, On::Field(_));
        let change = match fired.iter().copied().find(is_field) {
            Some(trigger) => Some((trigger, Cause::Field, Purpose::Change)),
            None => fired.first().map(|trigger| (*trigger, Cause::Update, Purpose::Change)),
        };
        if let Some((trigger, cause, purpose)) =
            creation.map(|trigger| (trigger, Cause::Create, Purpose::Create)).or(change)
        {
            let paths = fired.iter().filter_map(|at| Some(spec.triggers[*at].on.watched()?.path.clone()));
            return Ok(Some(Job { fired: paths.collect(), ..self.job(trigger, cause, purpose) }));
        }
        match record.run.as_deref() {
            // `from` or `to` has rejected what it was delivering.
            Some(run) if run.purpose == Purpose::Change && run.fired.is_empty() => {
                (record.run, record.runs) = (None, record.runs + 1)
            }
            // It goes on when the object matches again.
            Some(run) if run.purpose.outlives_process() => return Ok(None),
            _ => {}
        }
        let vacating =
            spec.triggers.iter().position(|trigger| matches!(trigger.on, On::Child(_)) && situation.has_children);
        let level = self
            .first(On::is_level)
            .or(vacating)
            .filter(|_| unfinished == Some(Purpose::Reconcile) || !is_onlooker && self.is_stirred(notes));
        let job = resume(false).or(level.map(|trigger| self.job(trigger, Cause::Reconcile, Purpose::Reconcile)));
        if job.is_none() {
            record.run = None;
        }
        Ok(job)
    }

    /// Whether a level-triggered handler has anything new to look at.
    fn is_stirred(&self, notes: &Notes) -> bool {
        if self.first(On::is_level).is_none() {
            return self.spec.has(|on| matches!(on, On::Child(_))) && notes.level.as_deref() != Some(UNMATCHED);
        }
        notes.woken
            || notes.again_at.is_some_and(|at| at <= self.situation.now)
            || notes.level.as_deref() != Some(self.situation.view.whole())
    }

    /// Says when `job` may run, given how its earlier attempts went.
    fn schedule(&self, job: Job, record: &mut Record, notes: &mut Notes, is_onlooker: bool) -> Standing {
        let Situation { view, now, backoff, .. } = *self.situation;
        let runs = record.runs;
        let Some(run) = record.run_for(job.purpose) else { return Standing::Due(job) };
        let is_lasting = job.purpose.outlives_process();
        let essence = view.essence(self.spec);
        let is_edited = run.essence != essence.digest;
        let is_inherited = notes.attempted.is_none() && !is_onlooker;
        if run.purpose != job.purpose
            || run.input != progress::input_of(view, self.spec, job.purpose)
            || is_inherited && job.purpose == Purpose::Resume
        {
            let (interrupted, fired) = (run.purpose.outlives_process(), std::mem::take(&mut run.fired));
            *run = progress::new_run(view, self.spec, job.purpose, runs + 1, now);
            (run.interrupted, run.fired) = (interrupted, fired);
            record.runs += u64::from(is_lasting);
            return Standing::Due(job);
        }
        if is_edited && !is_lasting {
            run.steps.clear();
        }
        if is_edited || is_inherited && (!is_lasting || run.progress.state == State::Waiting) {
            run.essence.clone_from(&essence.digest);
            progress::rearm(run, now);
        }
        let is_stirred = !is_onlooker && job.purpose != Purpose::Delete && self.is_stirred(notes);
        let trigger = &self.spec.triggers[job.trigger];
        // Changes hurry a failing handler on, but never to more than one attempt per first delay.
        let hurried = notes.attempted.filter(|_| is_stirred).map(|at| clock::later(at, backoff.scaled(backoff.first)));
        let until = match run.progress.state {
            State::Running => return Standing::Due(job),
            State::Waiting if notes.woken || is_stirred => return Standing::Due(job),
            State::Waiting => run.progress.next,
            State::Retrying => Some(run.progress.next.into_iter().chain(hurried).min().unwrap_or(now)),
            State::Failed if trigger.has_hook && !run.notified && !is_onlooker => {
                return Standing::Due(Job { is_hook: true, ..job });
            }
            State::Failed if trigger.policy.errors == Errors::Ignore => {
                let message = run.progress.message.clone();
                progress::succeed(view, self.spec, &job, record, notes);
                record.ignored = message;
                return Standing::Idle { again_at: is_stirred.then_some(now) };
            }
            State::Failed => hurried,
        };
        if until.is_some_and(|until| until <= now) {
            if run.progress.state == State::Failed {
                progress::rearm(run, now);
            }
            return Standing::Due(job);
        }
        Standing::Stopped { job, until, state: run.progress.state, message: run.progress.message.clone() }
    }
}
