//! Each attempt's part in the ledger: its edits, its outcome, and taking both back when the server refuses them.

use super::Transaction;
use crate::{
    cache::subscriptions::Subscriptions,
    config::{handler::HandlerConfig, policy::Policy},
    error::{Error, Next, Result},
    object::json::{self, Difference},
    plan::{
        job::{Job, Outcome},
        progress,
        view::View,
        volatile::HandlerMemory,
    },
    state::document::{Record, Run, State, Step},
    time,
    writer::draft::{AttemptId, Clash},
};
use std::sync::Arc;
use tokio::time::Instant;

pub(super) struct Authorship {
    job: Job,
    policy: Policy,
    pub(super) subscriptions: Arc<Subscriptions>,
    /// The object as the handler was given it, with its own edits but nobody else's.
    seen: Arc<View>,
    /// Its edits that `seen` lacks so far.
    unseen: Vec<Difference>,
    /// Nobody else has changed the draft since it began.
    pub(super) is_in_step: bool,
    stage: Stage,
}

enum Stage {
    Open,
    /// Its edits were dropped, so it fails whatever it returns.
    Refused(String),
    /// With what it takes to undo the outcome, as long as its edits are not stored.
    Ended(Option<Box<Undo>>),
}

struct Undo {
    record: Record,
    notes: HandlerMemory,
    error: Option<(Next, String)>,
}

impl Transaction {
    fn spec_of(&self, author: AttemptId) -> Arc<HandlerConfig> {
        self.context.kind_config.handlers[self.authors[author].job.handler].clone()
    }

    pub(crate) fn begin(
        &mut self,
        job: &Job,
        policy: Policy,
        subscriptions: Arc<Subscriptions>,
    ) -> (AttemptId, &mut Run) {
        let seen = self.view();
        let config = &self.context.kind_config.handlers[job.handler];
        self.verdict = None;
        self.dirty_since.get_or_insert_with(Instant::now);
        let record = self.document.record(&config.id);
        let run =
            self.volatile.update(job.handler, |notes| progress::begin(&seen, config, job, record, notes, time::now()));
        let (job, unseen) = (job.clone(), Vec::new());
        self.authors.push(Authorship {
            job,
            policy,
            subscriptions,
            seen,
            unseen,
            is_in_step: true,
            stage: Stage::Open,
        });
        (self.authors.len() - 1, run)
    }

    /// The run of an attempt that is still under way.
    pub(crate) fn run_of(&mut self, author: AttemptId) -> Result<&mut Run> {
        match &self.authors[author].stage {
            Stage::Open => {}
            Stage::Refused(message) => return Err(Error::retry(message)),
            Stage::Ended(_) => return Err(Error::permanent("the handler has already returned")),
        }
        let (config, purpose) = (self.spec_of(author), self.authors[author].job.purpose);
        self.document
            .record(&config.id)
            .run_for(purpose)
            .as_deref_mut()
            .ok_or_else(|| Error::retry("the run has ended"))
    }

    pub(crate) fn stage(&mut self, author: AttemptId, changes: Result<Vec<Difference>, String>) {
        match (&self.authors[author].stage, changes) {
            (Stage::Ended(_), _) => tracing::warn!("a write was staged after its handler had returned, and is dropped"),
            (Stage::Refused(_), _) => {}
            (Stage::Open, Err(problem)) => {
                self.authors[author].stage = Stage::Refused(problem);
                self.dirty_since.get_or_insert_with(Instant::now);
            }
            (Stage::Open, Ok(changes)) if changes.is_empty() => {}
            (Stage::Open, Ok(changes)) => {
                self.authors[author].unseen.extend(changes.iter().cloned());
                let before = self.view.take().filter(|_| changes.iter().all(Difference::is_of_status));
                self.draft_changed();
                self.dirty_since.get_or_insert_with(Instant::now);
                let clashes = self.draft.stage(author, changes);
                self.note_secrets();
                // A clash takes back its author's other edits, too.
                let before = before.filter(|_| clashes.is_empty());
                self.view = before.map(|before| before.with_status_of(self.draft.current.clone()));
                self.fail_clashes(clashes);
            }
        }
    }

    /// Lets the records of running attempts take in their own edits.
    pub(super) fn absorb_edits(&mut self) {
        for author in 0..self.authors.len() {
            let unseen = std::mem::take(&mut self.authors[author].unseen);
            if !unseen.is_empty() {
                self.see(author, &unseen);
            }
        }
    }

    /// Counts `changes` as the author's own doing.
    fn see(&mut self, author: AttemptId, changes: &[Difference]) {
        let before = self.authors[author].seen.clone();
        let after = if self.authors[author].is_in_step { self.view() } else { before.with_own(changes) };
        let config = self.spec_of(author);
        let record = self.document.record(&config.id);
        self.volatile.update(self.authors[author].job.handler, |notes| {
            progress::absorb(&before, &after, &config, record, notes)
        });
        self.authors[author].seen = after;
    }

    /// What the server made of the authors' edits is their own doing too.
    pub(super) fn see_side_effects(&mut self, authors: &[AttemptId], changes: &[Difference]) {
        self.fall_out_of_step();
        authors.iter().for_each(|author| self.see(*author, changes));
    }

    pub(super) fn fall_out_of_step(&mut self) {
        self.authors.iter_mut().for_each(|author| author.is_in_step = false);
        self.needs_replan = true;
    }

    /// The object as the last attempt saw it, with its own edits.
    pub(crate) fn last_seen(&mut self) -> Arc<View> {
        self.authors.last().map(|author| author.seen.clone()).unwrap_or_else(|| self.view())
    }

    /// Whether someone else has changed what the run was started for.
    pub(crate) fn is_superseded(&mut self, author: AttemptId) -> bool {
        self.absorb_edits();
        let (view, config) = (self.view(), self.spec_of(author));
        self.run_of(author).is_ok_and(|run| run.input != progress::input_of(&view, &config, run.purpose))
    }

    /// `None` is an attempt that was cancelled, and so stays due.
    pub(crate) fn end(&mut self, author: AttemptId, result: Option<Result<()>>) -> Outcome {
        self.absorb_edits();
        self.verdict = None;
        let (config, job) = (self.spec_of(author), self.authors[author].job.clone());
        let result = match (std::mem::replace(&mut self.authors[author].stage, Stage::Ended(None)), result) {
            (Stage::Refused(refusal), Some(result)) => {
                Some(Err(combine(refusal, result.err().map(|error| (error.next, error.to_string())))))
            }
            (_, result) => result,
        };
        let Some(result) = result else {
            self.volatile.update(job.handler, |notes| notes.level = None);
            return Outcome::Cancelled;
        };
        if self.draft.authors().contains(&author) {
            let error = result.as_ref().err().map(|error| (error.next, error.to_string()));
            let undo =
                Undo { record: self.document.record(&config.id).clone(), notes: self.volatile.get(job.handler), error };
            self.authors[author].stage = Stage::Ended(Some(Box::new(undo)));
        }
        self.conclude(author, result)
    }

    fn conclude(&mut self, author: AttemptId, result: Result<()>) -> Outcome {
        let config = self.spec_of(author);
        let result = result.map_err(|error| Error::new(error.next, self.secrets.redact_and_shorten(error.to_string())));
        let Authorship { job, policy, seen, .. } = &self.authors[author];
        let (context, object, now) = (&self.context, &self.draft.object, time::now());
        let record = self.document.record(&config.id);
        if job.is_hook {
            record.run_for(job.purpose).iter_mut().for_each(|run| run.notified = true);
            let Err(error) = result else { return Outcome::Succeeded };
            let message = format!("the on_failure hook of {} failed: {error}", config.id);
            tracing::error!("{message}");
            context.warn(object, "HookFailed", &config.id, &message);
            return Outcome::Failed;
        }
        let (Err(error), Some(run)) = (result, record.run_for(job.purpose)) else {
            self.volatile.update(job.handler, |notes| progress::succeed(seen, &config, job, record, notes));
            return context.report(object, job, None, false);
        };
        let earlier = Some(run.progress.message.clone()).filter(|_| run.progress.state == State::Waiting);
        policy.record_failure(&mut run.progress, &error, &context.cluster.settings.backoff, now, fastrand::f64());
        self.volatile.update(job.handler, |notes| notes.attempted = Some(now));
        context.report(object, job, Some(&run.progress), earlier.as_ref() == Some(&run.progress.message))
    }

    /// Drops the edits that the server will not take, and makes that their author's failure.
    pub(crate) fn refuse(&mut self, author: AttemptId, refusal: String) {
        self.absorb_edits();
        let before = self.draft.current.clone();
        let clashes = self.draft.retain(|other| other != author);
        self.draft_changed();
        self.fail(author, refusal);
        // Or the edit's going would look like someone else's edit, and re-arm the handler at once.
        self.see_side_effects(&[author], &json::differences(&before, &self.draft.current));
        self.fail_clashes(clashes);
    }

    pub(super) fn fail_clashes(&mut self, clashes: Vec<Clash>) {
        for Clash { author, path } in clashes {
            self.fall_out_of_step();
            self.fail(author, format!("someone else changed the list {path} at the same time"));
        }
    }

    fn fail(&mut self, author: AttemptId, refusal: String) {
        let (config, handler) = (self.spec_of(author), self.authors[author].job.handler);
        let purpose = self.authors[author].job.purpose;
        match &mut self.authors[author].stage {
            stage @ Stage::Open => {
                *stage = Stage::Refused(refusal);
                // A step that is replayed would not stage the lost edits again.
                let mut stored = self
                    .stored
                    .as_ref()
                    .and_then(|stored| stored.handlers.get(&config.id))
                    .cloned()
                    .unwrap_or_default();
                let stored = stored.run_for(purpose).take().map(|run| run.steps).unwrap_or_default();
                if let Some(run) = self.document.record(&config.id).run_for(purpose) {
                    run.steps.retain(|id, step| !matches!(step, Step::Done(_)) || stored.get(id) == Some(step));
                }
            }
            Stage::Ended(undo) => {
                let Some(Undo { record, notes, error }) = undo.take().map(|undo| *undo) else { return };
                *self.document.record(&config.id) = record;
                self.volatile.update(handler, |current| *current = notes);
                let _span = self.context.span(&self.draft.object.key, Some(handler)).entered();
                let outcome = self.conclude(author, Err(combine(refusal, error)));
                self.context.tell_observers(
                    &self.draft.object,
                    &self.authors[author].job,
                    outcome,
                    std::time::Duration::ZERO,
                );
            }
            Stage::Refused(_) => {}
        }
    }
}

fn combine(refusal: String, own: Option<(Next, String)>) -> Error {
    match own {
        None | Some((Next::Wait(_), _)) => Error::retry(refusal),
        Some((next, message)) if message.contains(&refusal) => Error::new(next, message),
        Some((next, message)) => Error::new(next, format!("{message}; also, {refusal}")),
    }
}

impl Authorship {
    pub(super) fn handler(&self) -> usize {
        self.job.handler
    }
}
