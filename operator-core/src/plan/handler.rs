//! Plans one handler: whether it is due for the object, and when it may run.

use super::{
    baselines,
    error::PlanError,
    filters::Matches,
    input::{PlanInput, Presence},
    job::Job,
    progress::{self, UNMATCHED},
    status::HandlerStatus,
    volatile::{HandlerMemory, VolatileState},
};
use crate::{
    config::{
        handler::{Cause, HandlerConfig, On, Restored},
        policy::Errors,
    },
    state::document::{Purpose, Record, Run, State},
    time,
};

pub(super) struct HandlerPlanner<'a> {
    pub(super) input: &'a PlanInput<'a>,
    pub(super) index: usize,
    pub(super) handler: &'a HandlerConfig,
    pub(super) matches: Matches,
    pub(super) is_claimed: bool,
    /// Cleanup is owed, if the object is going.
    pub(super) owes_cleanup: bool,
    /// An unknown id whose creation has finished.
    pub(super) unknown_creator: Option<&'a str>,
    /// An unknown id that has outside resources.
    pub(super) unknown_external: Option<&'a str>,
}

impl HandlerPlanner<'_> {
    pub(super) fn status(&self, record: &mut Record, volatile: &mut VolatileState) -> Result<HandlerStatus, PlanError> {
        let (is_resumable, is_explaining) = (volatile.was_there_at_start, volatile.is_explaining);
        volatile.update(self.index, |memory| {
            // Coming back into the filters calls for a run, even if the object is then just as it was.
            if self.first(On::is_level).is_none() {
                memory.level.iter_mut().filter(|level| *level != UNMATCHED).for_each(String::clear);
            }
            let job = match self.cleanup(record) {
                Some(job) => Some(job),
                None => self.work(record, memory, is_resumable, is_explaining)?,
            };
            Ok(match job {
                Some(job) => {
                    let only_deletes = record.external.values().any(|resource| resource.going);
                    self.schedule(Job { only_deletes, ..job }, record, memory, is_explaining)
                }
                None => HandlerStatus::Idle {
                    again_at: memory.again_at.filter(|_| self.input.is_alive() && self.first(On::is_level).is_some()),
                },
            })
        })
    }

    /// The first trigger of a sort whose filters the object passes.
    fn first(&self, is_sort: impl Fn(&On) -> bool) -> Option<usize> {
        (0..self.handler.triggers.len()).find(|&at| self.matches.passes(at) && is_sort(&self.handler.triggers[at].on))
    }

    fn job(&self, trigger: usize, cause: Cause, purpose: Purpose) -> Job {
        Job::new(self.index, trigger, cause, purpose, self.matches)
    }

    fn has_external_to_delete(&self, record: &Record) -> bool {
        self.handler.external().is_some_and(|options| !options.keep) && record.has_external_to_delete()
    }

    /// Whether the object may have brought ids along from a backup that no run has looked at.
    fn may_inherit(&self, record: &Record) -> bool {
        let view = self.input.view;
        self.handler.external().is_some_and(|options| !options.keep)
            && record.external.is_empty()
            && view.object["metadata"]["annotations"][&view.kind_config.names.external].is_string()
    }

    fn cleanup(&self, record: &mut Record) -> Option<Job> {
        if self.handler.external().is_some() {
            let is_owed = !self.input.is_alive() && self.owes_cleanup && !record.cleaned;
            // One that has begun goes on to its end, although it has deleted the last resource.
            let has_work = self.has_external_to_delete(record) || record.cleanup.is_some() || self.may_inherit(record);
            return (is_owed && has_work).then(|| self.job(0, Cause::Delete, Purpose::Delete));
        }
        let position = |is_sort: fn(&On) -> bool| self.handler.triggers.iter().position(|trigger| is_sort(&trigger.on));
        let is_delete = |on: &On| matches!(on, On::Delete { .. });
        let is_unmatched = |on: &On| matches!(on, On::Delete { unmatched: true, .. });
        let matching = self.first(is_delete);
        let left = position(is_unmatched).filter(|_| record.armed && matching.is_none());
        if self.input.is_alive() {
            record.armed |= self.first(is_unmatched).is_some();
            if left.is_none() {
                record.cleanup = None;
            }
            return left.map(|trigger| self.job(trigger, Cause::Unmatched, Purpose::Delete));
        }
        // A cleanup that has begun goes on, even if it has edited the object out of its own filters.
        let trigger = matching.or(left).or(position(is_delete).filter(|_| record.cleanup.is_some()))?;
        let is_owed = self.owes_cleanup || !self.handler.triggers[trigger].on.wants_finalizer();
        (is_owed && !record.cleaned).then(|| self.job(trigger, Cause::Delete, Purpose::Delete))
    }

    fn work(
        &self,
        record: &mut Record,
        memory: &HandlerMemory,
        is_resumable: bool,
        is_explaining: bool,
    ) -> Result<Option<Job>, PlanError> {
        let (input, handler) = (self.input, self.handler);
        let unfinished = record.run.as_ref().map(|run| run.purpose);
        let is_resumable =
            is_resumable && !memory.resumed || record.again || is_explaining && unfinished == Some(Purpose::Resume);
        let resume = |deleted_too: bool| {
            let trigger = self.first(|on| matches!(on, On::Resume { deleted } if *deleted || !deleted_too));
            trigger.filter(|_| is_resumable).map(|trigger| self.job(trigger, Cause::Resume, Purpose::Resume))
        };
        if !input.is_alive() {
            // An unfinished creation keeps its record: delete handlers read it.
            let is_free = input.presence == Presence::Here && !unfinished.is_some_and(Purpose::outlives_process);
            return Ok(resume(true).filter(|_| is_free));
        }
        let fired = baselines::fired(input, handler, self.matches, self.is_claimed, record)?;
        let creation = self.first(|on| matches!(on, On::Create)).filter(|_| !record.created || record.again);
        if creation.is_some_and(|at| handler.triggers[at].restored == Some(Restored::Park))
            && record.waits_for_restore()
        {
            return Err(PlanError::Restored(handler.id.clone()));
        }
        if let Some(unknown_creator) =
            self.unknown_creator.filter(|_| creation.is_some() && !record.again && unfinished != Some(Purpose::Create))
        {
            return Err(PlanError::MaybeRenamed { id: handler.id.clone(), unknown: unknown_creator.into() });
        }
        let is_field = |at: &usize| matches!(handler.triggers[*at].on, On::Field(_));
        let change = match fired.iter().copied().find(is_field) {
            Some(trigger) => Some((trigger, Cause::Field, Purpose::Change)),
            None => fired.first().map(|trigger| (*trigger, Cause::Update, Purpose::Change)),
        };
        if let Some((trigger, cause, purpose)) =
            creation.map(|trigger| (trigger, Cause::Create, Purpose::Create)).or(change)
        {
            let paths = fired.iter().filter_map(|at| Some(handler.triggers[*at].on.watched()?.path.clone()));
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
        let might_be_renamed = self.first(|on| matches!(on, On::External(_))).is_some() && record.external.is_empty();
        if let Some(unknown) = self.unknown_external.filter(|_| might_be_renamed) {
            return Err(PlanError::MaybeRenamed { id: handler.id.clone(), unknown: unknown.into() });
        }
        let pruning = handler.triggers.iter().position(|trigger| match trigger.on {
            On::Child(_) => input.has_children,
            _ => self.has_external_to_delete(record),
        });
        let level = self
            .first(On::is_level)
            .or(pruning)
            .filter(|_| unfinished == Some(Purpose::Reconcile) || !is_explaining && self.has_new_input(memory));
        let job = resume(false).or(level.map(|trigger| self.job(trigger, Cause::Reconcile, Purpose::Reconcile)));
        if job.is_none() {
            record.runs += u64::from(record.run.take().is_some_and(|run| run.keyed));
            record.again = false;
        }
        Ok(job)
    }

    /// Whether a level-triggered handler has anything new to look at.
    fn has_new_input(&self, memory: &HandlerMemory) -> bool {
        if self.first(On::is_level).is_none() {
            return self.handler.is_declarative() && (memory.woken || memory.level.as_deref() != Some(UNMATCHED));
        }
        memory.woken
            || memory.again_at.is_some_and(|at| at <= self.input.now)
            || !memory.level.as_ref().is_some_and(|level| self.input.view.is_as(level, memory.is_counted))
    }

    /// Says when `job` may run, given how its earlier attempts went.
    fn schedule(
        &self,
        job: Job,
        record: &mut Record,
        memory: &mut HandlerMemory,
        is_explaining: bool,
    ) -> HandlerStatus {
        let PlanInput { view, now, backoff, .. } = *self.input;
        let Record { runs, run, cleanup, .. } = record;
        let Some(run) = (if job.purpose == Purpose::Delete { cleanup } else { run }) else {
            return HandlerStatus::Due(job);
        };
        let is_lasting = job.purpose.outlives_process();
        let essence = view.essence(self.handler);
        let is_edited = run.essence != essence.digest;
        let is_inherited = memory.attempted.is_none() && !is_explaining;
        let is_same_sort = run.purpose == job.purpose || !is_lasting && !run.purpose.outlives_process();
        if !is_same_sort || progress::has_other_input(view, self.handler, run) {
            let (interrupted, fired) = (run.purpose.outlives_process(), std::mem::take(&mut run.fired));
            *runs += 1;
            *run = progress::new_run(view, self.handler, job.purpose, *runs, now);
            (run.interrupted, run.fired) = (interrupted, fired);
            return HandlerStatus::Due(job);
        }
        // Its steps run again for the edit, and an outside service must not take them for repeats.
        if is_edited && !is_lasting {
            *runs += u64::from(std::mem::take(&mut run.keyed));
            run.key = progress::new_run(view, self.handler, job.purpose, *runs, now).key;
            run.steps.clear();
        }
        if run.purpose != job.purpose || is_inherited && job.purpose == Purpose::Resume {
            let (key, keyed) = (std::mem::take(&mut run.key), run.keyed);
            **run = Run { key, keyed, ..*progress::new_run(view, self.handler, job.purpose, *runs, now) };
        }
        if is_edited || is_inherited && (!is_lasting || run.progress.state == State::Waiting) {
            run.essence.clone_from(&essence.digest);
            progress::make_due(run, now);
        }
        let has_new_input = !is_explaining && job.purpose != Purpose::Delete && self.has_new_input(memory);
        let trigger = &self.handler.triggers[job.trigger];
        // A change brings the retry of a failing handler forward, but to no sooner than the first delay.
        let early_retry =
            memory.attempted.filter(|_| has_new_input).map(|at| time::later(at, backoff.scaled(backoff.first)));
        let until = match run.progress.state {
            State::Running => return HandlerStatus::Due(job),
            State::Waiting if memory.woken || has_new_input => return HandlerStatus::Due(job),
            State::Waiting => run.progress.next,
            State::Retrying => Some(run.progress.next.into_iter().chain(early_retry).min().unwrap_or(now)),
            State::Failed if trigger.has_hook && !run.notified && !is_explaining => {
                return HandlerStatus::Due(Job { is_hook: true, ..job });
            }
            State::Failed if trigger.policy.errors == Errors::Ignore => {
                let message = run.progress.message.clone();
                progress::succeed(view, self.handler, &job, record, memory);
                record.ignored = message;
                return HandlerStatus::Idle { again_at: has_new_input.then_some(now) };
            }
            State::Failed => early_retry,
        };
        if until.is_some_and(|until| until <= now) {
            if run.progress.state == State::Failed {
                progress::make_due(run, now);
            }
            return HandlerStatus::Due(job);
        }
        HandlerStatus::Stopped { job, until, state: run.progress.state, message: run.progress.message.clone() }
    }
}
