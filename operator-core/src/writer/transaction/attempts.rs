//! The attempts of a transaction: their edits, their outcomes, and taking both back when the server refuses them.

use super::Transaction;
use crate::{
    config::{handler::HandlerConfig, policy::Policy},
    error::{Error, Result},
    object::json::{self, Difference},
    plan::{
        job::{Job, Outcome},
        progress, rollout,
        view::View,
    },
    state::document::{ExternalResource, Progress, Purpose, Run, State, Step},
    time,
    writer::{
        attempts::{AttemptId, AttemptRecord, Begun, Notice, Now, Stage, Undo, with_refusal},
        draft::Clash,
    },
};
use jiff::Timestamp;
use std::{collections::BTreeMap, mem::take, sync::Arc, time::Duration};

impl Transaction {
    fn handler_of(&self, id: AttemptId) -> Arc<HandlerConfig> {
        self.config.handlers[self.attempts[id.0].job.handler].clone()
    }

    pub(in crate::writer) fn begin(&mut self, job: &Job, policy: Policy, now: Now) -> Begun {
        let (seen, id) = (self.view(), AttemptId(self.attempts.len()));
        let handler = &self.config.handlers[job.handler];
        (self.summary, self.is_dirty) = (None, true);
        let is_repeat = self.volatile.get(job.handler).level.is_some();
        let record = self.document.record(&handler.id);
        let wants_old = handler.needs.change.is_some() || handler.needs.diff;
        let baselines = if wants_old { record.seen.clone() } else { BTreeMap::new() };
        let run =
            self.volatile.update(job.handler, |memory| progress::begin(&seen, handler, job, record, memory, now.time));
        let (job, unseen) = (job.clone(), Vec::new());
        self.attempts.push(AttemptRecord { job, policy, seen, unseen, is_current: true, stage: Stage::Open });
        let (key, progress) = (run.key.clone(), run.progress.clone());
        Begun { id, key, progress, interrupted: run.interrupted, is_repeat, baselines, target: run.target.clone() }
    }

    /// The run of an attempt that is still under way.
    fn run_of(&mut self, id: AttemptId) -> Result<&mut Run> {
        match &self.attempts[id.0].stage {
            Stage::Open => {}
            Stage::Refused(message) => return Err(Error::retry(message)),
            Stage::Ended(_) => return Err(Error::permanent("the handler has already returned")),
        }
        let (handler, purpose) = (self.handler_of(id), self.attempts[id.0].job.purpose);
        let run = self.document.record(&handler.id).run_for(purpose);
        run.as_deref_mut().ok_or_else(|| Error::retry("the run has ended"))
    }

    /// Fails if the attempt has ended, or if its edits were refused.
    pub(in crate::writer) fn check_open(&mut self, id: AttemptId) -> Result<()> {
        self.run_of(id).map(drop)
    }

    /// What earlier attempts have stored of a step. It is a wait if someone else has changed the run's input.
    pub(in crate::writer) fn step(&mut self, id: AttemptId, step: &str) -> Result<Option<Step>> {
        self.absorb_edits();
        let (view, handler) = (self.view(), self.handler_of(id));
        let run = self.run_of(id)?;
        if progress::has_other_input(&view, &handler, run) {
            return Err(Error::wait(Duration::ZERO, "its input has changed, so it starts over"));
        }
        Ok(run.steps.get(step).cloned())
    }

    pub(in crate::writer) fn set_step(&mut self, id: AttemptId, step: &str, state: Step) -> Result<()> {
        self.run_of(id)?.steps.insert(step.to_owned(), state);
        Ok(())
    }

    /// Notes that the attempt has used its run's idempotency key.
    pub(in crate::writer) fn use_key(&mut self, id: AttemptId) {
        let (handler, purpose) = (self.handler_of(id), self.attempts[id.0].job.purpose);
        if let Some(run) = self.document.record(&handler.id).run_for(purpose) {
            run.keyed = !purpose.outlives_process();
        }
    }

    /// Records an outside resource, or with `None` that it is gone. That holds whatever becomes of the attempt.
    pub(in crate::writer) fn set_external(&mut self, id: AttemptId, name: &str, resource: Option<ExternalResource>) {
        let handler = self.handler_of(id);
        let record = self.document.record(&handler.id);
        match resource {
            Some(resource) => drop(record.external.insert(name.to_owned(), resource)),
            // The count gives its successor a key of its own.
            None => record.runs += u64::from(record.external.remove(name).is_some()),
        }
        self.is_dirty = true;
    }

    /// Notes that the attempt's children count against the budget of a rollout.
    pub(in crate::writer) fn begin_rollout(&mut self, id: AttemptId) {
        let handler = self.handler_of(id);
        self.document.record(&handler.id).rollout.get_or_insert_default().changing = true;
    }

    /// Makes the next failure of this handler count as its first.
    pub(in crate::writer) fn reset_failures(&mut self, handler: &str, started: Timestamp) {
        self.document.record(handler).runs_mut().for_each(|run| run.progress = Progress::new(started));
    }

    /// An error in place of the changes fails the attempt.
    pub(in crate::writer) fn stage(&mut self, id: AttemptId, changes: Result<Vec<Difference>>, now: Now) {
        let attempt = &mut self.attempts[id.0];
        match (&attempt.stage, changes) {
            (Stage::Ended(_), _) => self.notices.push(Notice::StagedAfterEnd),
            (Stage::Refused(_), _) => {}
            (Stage::Open, Err(error)) => (attempt.stage, self.is_dirty) = (Stage::Refused(error.to_string()), true),
            (Stage::Open, Ok(changes)) if changes.is_empty() => {}
            (Stage::Open, Ok(changes)) => {
                attempt.unseen.extend(changes.iter().cloned());
                let before = self.view.take().filter(|_| changes.iter().all(Difference::is_of_status));
                (self.summary, self.is_dirty) = (None, true);
                let clashes = self.draft.stage(id, changes);
                self.learn_secrets();
                // A clash takes back the attempt's other edits too, so the old view is of no use then.
                let before = before.filter(|_| clashes.is_empty());
                self.view = before
                    .map(|before| before.with_same_essence(self.draft.current.clone(), self.draft.has_stored_spec()));
                self.fail_clashes(clashes, now);
            }
        }
    }

    /// Brings each handler's record up to date with its own edits, so that those do not trigger it.
    pub(super) fn absorb_edits(&mut self) {
        for id in (0..self.attempts.len()).map(AttemptId) {
            let unseen = take(&mut self.attempts[id.0].unseen);
            if !unseen.is_empty() {
                self.absorb(id, &unseen);
            }
        }
    }

    fn absorb(&mut self, id: AttemptId, changes: &[Difference]) {
        let before = self.attempts[id.0].seen.clone();
        let after = if self.attempts[id.0].is_current { self.view() } else { before.with_own(changes) };
        let (handler, index) = (self.handler_of(id), self.attempts[id.0].job.handler);
        let record = self.document.record(&handler.id);
        self.volatile.update(index, |memory| progress::absorb(&before, &after, &handler, record, memory));
        self.attempts[id.0].seen = after;
    }

    /// What the server made of these attempts' edits, by defaults or webhooks, counts as their own edit too.
    pub(super) fn absorb_side_effects(&mut self, attempts: &[AttemptId], changes: &[Difference]) {
        self.note_outside_change();
        attempts.iter().for_each(|id| self.absorb(*id, changes));
    }

    /// The draft has changed in a way that no attempt staged.
    pub(super) fn note_outside_change(&mut self) {
        self.attempts.iter_mut().for_each(|attempt| attempt.is_current = false);
        (self.needs_replan, self.summary) = (true, None);
    }

    /// The object as the last attempt saw it, with its own edits.
    pub(in crate::writer) fn last_seen(&mut self) -> Arc<View> {
        self.attempts.last().map(|attempt| attempt.seen.clone()).unwrap_or_else(|| self.view())
    }

    /// `result` is `None` for an attempt that was cancelled, and so stays due. After a success, a level-triggered
    /// handler is due once more when `again_after` has passed.
    pub(in crate::writer) fn end(
        &mut self,
        id: AttemptId,
        result: Option<Result<()>>,
        again_after: Option<Duration>,
        now: Now,
    ) -> Outcome {
        self.absorb_edits();
        self.summary = None;
        let (handler, index) = (self.handler_of(id), self.attempts[id.0].job.handler);
        let result = match (std::mem::replace(&mut self.attempts[id.0].stage, Stage::Ended(None)), result) {
            (Stage::Refused(refusal), Some(result)) => Err(with_refusal(refusal, result.err())),
            (_, Some(result)) => result,
            (_, None) => {
                self.volatile.update(index, |memory| memory.level = None);
                return Outcome::Cancelled;
            }
        };
        if self.draft.attempts().contains(&id) {
            let error = result.as_ref().err().map(|error| Error::new(error.next, error));
            let (record, memory) = (self.document.record(&handler.id).clone(), self.volatile.get(index));
            self.attempts[id.0].stage = Stage::Ended(Some(Box::new(Undo { record, memory, error })));
        }
        let outcome = self.record_result(id, result, false, now);
        if let Some(delay) = again_after.filter(|_| outcome == Outcome::Succeeded) {
            let again_at = time::later(now.time, self.backoff.scaled(delay));
            self.volatile.update(index, |memory| memory.again_at = Some(again_at));
        }
        outcome
    }

    fn record_result(&mut self, id: AttemptId, result: Result<()>, is_revised: bool, now: Now) -> Outcome {
        let handler = self.handler_of(id);
        let result = result.map_err(|error| Error::new(error.next, self.redact_and_shorten(error.to_string())));
        let AttemptRecord { job, policy, seen, .. } = &self.attempts[id.0];
        let record = self.document.record(&handler.id);
        if job.is_hook {
            record.run_for(job.purpose).iter_mut().for_each(|run| run.notified = true);
            let Err(error) = result else { return Outcome::Succeeded };
            self.notices.push(Notice::HookFailed { job: job.clone(), message: error.to_string() });
            return Outcome::Failed;
        }
        let (progress, is_repeat) = match (result, record.run_for(job.purpose)) {
            (Err(error), Some(run)) => {
                let awaited = Some(run.progress.message.clone()).filter(|_| run.progress.state == State::Waiting);
                policy.record_failure(&mut run.progress, &error, &self.backoff, now.time, now.jitter);
                self.volatile.update(job.handler, |memory| memory.attempted = Some(now.time));
                (Some(run.progress.clone()), awaited.as_ref() == Some(&run.progress.message))
            }
            _ => {
                let was_for_edit = job.purpose == Purpose::Change && rollout::delivers_edit(record);
                self.volatile.update(job.handler, |memory| progress::succeed(seen, &handler, job, record, memory));
                if was_for_edit {
                    rollout::extend_edit(&self.config, &mut self.document, &mut self.volatile);
                }
                (None, false)
            }
        };
        let outcome = Outcome::of(progress.as_ref());
        self.notices.push(Notice::Ended { job: job.clone(), progress, is_repeat, is_revised });
        outcome
    }

    /// Drops the edits that the server will not take, and makes that the failure of their attempt.
    pub(in crate::writer) fn refuse(&mut self, id: AttemptId, refusal: String, now: Now) {
        self.absorb_edits();
        let before = self.draft.current.clone();
        let clashes = self.draft.retain(|other| other != id);
        self.view = None;
        self.fail(id, refusal, now);
        // Otherwise dropping the edits would look like someone else's edit, and make the handler due at once.
        self.absorb_side_effects(&[id], &json::differences(&before, &self.draft.current));
        self.fail_clashes(clashes, now);
    }

    pub(super) fn fail_clashes(&mut self, clashes: Vec<Clash>, now: Now) {
        for Clash { attempt, path } in clashes {
            self.note_outside_change();
            self.fail(attempt, format!("someone else changed the list {path} at the same time"), now);
        }
    }

    fn fail(&mut self, id: AttemptId, refusal: String, now: Now) {
        let (handler, attempt) = (self.handler_of(id), &mut self.attempts[id.0]);
        let (index, purpose) = (attempt.job.handler, attempt.job.purpose);
        match &mut attempt.stage {
            stage @ Stage::Open => {
                *stage = Stage::Refused(refusal);
                // Steps that are not stored yet must run again, as a replayed one would not stage the lost edits.
                let stored = self.stored.as_ref().and_then(|stored| stored.handlers.get(&handler.id));
                let stored = stored.cloned().unwrap_or_default().run_for(purpose).take();
                let stored = stored.map(|run| run.steps).unwrap_or_default();
                if let Some(run) = self.document.record(&handler.id).run_for(purpose) {
                    run.steps.retain(|id, step| !matches!(step, Step::Done(_)) || stored.get(id) == Some(step));
                }
            }
            Stage::Ended(undo) => {
                let Some(Undo { record, memory, error }) = undo.take().map(|undo| *undo) else { return };
                *self.document.record(&handler.id) = record;
                self.volatile.update(index, |current| *current = memory);
                self.record_result(id, Err(with_refusal(refusal, error)), true, now);
            }
            Stage::Refused(_) => {}
        }
    }
}
