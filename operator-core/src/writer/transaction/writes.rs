//! A transaction's side of a write: what to send, and what a new version of the object means.

use super::{PlanSummary, Transaction, WriteMode};
use crate::{
    config::kind::{KindConfig, StateLocation},
    object::{
        bookkeeping::Bookkeeping,
        cached::Object,
        conditions::{self, Health},
        json::{self, Difference},
    },
    plan::{error::LoadError, input::Presence, load},
    state::document::Document,
    writer::{
        attempts::{AttemptId, Now},
        draft::Draft,
        error::WriteError,
        patch::{FlushScope, OwnFields, Readiness, Write, next_write},
    },
};
use serde_json::Value;
use std::sync::Arc;

/// The next request of a flush, with what it was made from.
pub(in crate::writer) struct Prepared {
    pub(in crate::writer) write: Write,
    /// Whose edits it carries, in the order of their first ones.
    pub(in crate::writer) attempts: Vec<AttemptId>,
    draft: Draft,
    own: OwnFields,
    document: Option<Document>,
}

impl Transaction {
    /// `None` takes back a change that has not been written.
    pub(in crate::writer) fn set_finalizer(&mut self, wanted: Option<bool>) {
        self.finalizer = wanted;
    }

    pub(in crate::writer) fn changes_finalizer(&self) -> bool {
        self.finalizer.is_some()
    }

    /// Returns whether the object has a `retry` request that has been carried out, and so needs a write.
    pub(in crate::writer) fn remove_retry_request(&mut self) -> bool {
        self.removes_retry_request = !self.config.in_memory && !self.document.unclaimed && self.has_old_retry_request();
        self.removes_retry_request
    }

    fn has_old_retry_request(&self) -> bool {
        self.draft.base["metadata"]["annotations"][&self.config.names.retry] == self.document.retried
    }

    /// Puts off restoring a wiped document until there is something new to store.
    pub(in crate::writer) fn defer_restoring_state(&mut self) {
        self.stored = Some(self.document.stored_form());
    }

    /// Call this when a flush has failed.
    pub(in crate::writer) fn keep_dirty(&mut self) {
        self.is_dirty = true;
    }

    /// The next request. `None` if all that `scope` asks for is stored.
    pub(in crate::writer) fn prepare(
        &mut self,
        scope: FlushScope,
        has_subresource: bool,
        now: Now,
    ) -> Option<Prepared> {
        self.absorb_edits();
        let location = self.config.state_location();
        // Staged edits go out in any scope, and a result must not go without its "done".
        let is_in_scope =
            scope == FlushScope::Everything || location != StateLocation::Status || self.draft.has_edits(u64::MAX);
        let writes_state = self.presence == Presence::Here && location != StateLocation::Memory && is_in_scope;
        let mut document =
            (writes_state && self.is_full() && !self.document.unclaimed).then(|| self.document.stored_form());
        document.take_if(|document| location != StateLocation::Status && self.stored.is_none() && document.is_blank());
        let document_changed = document.is_some() && document != self.stored;
        if let Some(document) = &mut document {
            document.seq.0 = document.seq.0.saturating_add(document_changed.into());
        }
        let readiness = match &self.mode {
            _ if !writes_state || location != StateLocation::Status => None,
            WriteMode::Parked(error) => {
                Some(Readiness { health: Health::Parked, message: error.to_string(), now: now.time })
            }
            _ => document.is_some().then(|| self.readiness(now)).flatten(),
        };
        let own = OwnFields {
            document: document.as_ref().map(Document::to_text),
            document_changed,
            finalizer: self.finalizer,
            takes_over: self.is_taking_over(),
            removes_retry_request: self.removes_retry_request && self.has_old_retry_request(),
            readiness,
            has_subresource,
        };
        let write = (self.presence == Presence::Here).then(|| next_write(&self.draft, &self.config, &own)).flatten();
        if write.as_ref().is_none_or(|write| write.is_last) && scope == FlushScope::Everything {
            self.is_dirty = false;
        }
        let Some(write) = write else {
            self.draft.confirm(u64::MAX, None);
            return None;
        };
        if write.has_document {
            self.sent.clone_from(&own.document);
        }
        Some(Prepared { write, attempts: self.draft.attempts(), draft: self.draft.clone(), own, document })
    }

    /// `None` if `Ready` should stay as it is.
    fn readiness(&mut self, now: Now) -> Option<Readiness> {
        if self.summary.is_none() {
            // `Ready` must fit the version that it is written on. An attempt may be under way, so this uses copies.
            self.plan_on(&mut self.document.clone(), &mut self.volatile.clone(), now);
        }
        let (PlanSummary { health, message, is_routine }, base) = (self.summary.clone()?, &self.draft.base);
        let is_current = base["status"]["observedGeneration"] == base["metadata"]["generation"];
        let ready = conditions::find(&base["status"]["conditions"], "Ready");
        let is_unready = ready.is_some_and(|ready| ready["status"] == "False");
        // `Ready` should not flicker with routine work, or with each attempt of a failing handler.
        let is_worth_writing = health != Health::Running || !is_current || !is_routine && !is_unready;
        is_worth_writing.then_some(Readiness { health, message, now: now.time })
    }

    /// Takes in a new version of the object: the reply to `our_write`, or without one a version from anywhere else.
    pub(in crate::writer) fn observe(
        &mut self,
        object: Arc<Object>,
        our_write: Option<&Prepared>,
        now: Now,
    ) -> Result<(), WriteError> {
        let base = Arc::new(object.value()?);
        self.absorb_edits();
        self.document.orphan |= object.orphaning;
        match our_write {
            Some(Prepared { write, draft, .. }) => {
                self.draft.confirm(draft.staged, (!write.is_last).then_some(write.endpoint))
            }
            None => {
                self.reload_stored(&base)?;
                // An object that was not going when its release was decided may now match again, or need its cleanup.
                self.finalizer.take_if(|wanted| !*wanted && !self.draft.object.terminating);
            }
        }
        let expected = self.draft.current.clone();
        let clashes = self.draft.rebase(object, base);
        self.learn_secrets();
        self.view = None;
        match our_write {
            Some(prepared) => {
                let mut side_effects = json::differences(&expected, &self.draft.current);
                side_effects.retain(|change| !self.is_own_bookkeeping(change));
                if !side_effects.is_empty() {
                    self.absorb_side_effects(&prepared.attempts, &side_effects);
                }
            }
            None => self.note_outside_change(),
        }
        self.fail_clashes(clashes, now);
        our_write.map_or(Ok(()), |prepared| self.confirm_document(prepared))
    }

    fn is_own_bookkeeping(&self, change: &Difference) -> bool {
        match Bookkeeping::at(&change.path, |field| field == self.config.names.operator) {
            None | Some(Bookkeeping::ToolKey) => false,
            Some(_) => !change.is_of_status() || self.config.owned.is_some(),
        }
    }

    fn confirm_document(&mut self, prepared: &Prepared) -> Result<(), WriteError> {
        let Some(document) = prepared.document.as_ref().filter(|_| prepared.write.has_document) else { return Ok(()) };
        let kept = load::stored_text(&self.config, &self.draft.base, self.config.state_location());
        if kept != prepared.own.document.as_deref() {
            return Err(WriteError::StateNotKept);
        }
        (self.document.seq, self.stored) = (document.seq, Some(document.clone()));
        Ok(())
    }

    fn reload_stored(&mut self, object: &Value) -> Result<(), LoadError> {
        if !self.is_full() {
            return Ok(());
        }
        let location = self.config.state_location();
        let stored = load::read(&self.config, object, location)?;
        if let Some(newer) = stored.as_ref().filter(|stored| stored.seq.0 > self.document.seq.0) {
            if load::stored_text(&self.config, object, location) != self.sent.as_deref() {
                self.merge_progress(newer);
            }
            self.document.seq = newer.seq;
        }
        self.stored = stored;
        Ok(())
    }

    /// Another process has stored progress, as a leader does with its last write. Its successes stand.
    fn merge_progress(&mut self, theirs: &Document) {
        let ours = self.document.stored_form();
        for (id, record) in &theirs.handlers {
            let known = self.stored.as_ref().and_then(|stored| stored.handlers.get(id));
            let has_run_here = self.attempts.iter().any(|attempt| self.config.handlers[attempt.job.handler].id == *id);
            let is_untouched = ours.handlers.get(id) == known || !has_run_here;
            let mine = self.document.record(id);
            if known != Some(record) && is_untouched {
                mine.clone_from(record);
            } else if mine.run.is_none() && mine.cleanup.is_none() {
                mine.created |= record.created;
            }
        }
        self.document.children |= theirs.children;
        self.document.orphan |= theirs.orphan;
    }

    /// Makes room on an object whose annotations are nearly full. Returns whether there was anything to give up.
    pub(in crate::writer) fn drop_old_values(&mut self) -> bool {
        let baselines = self.document.handlers.values_mut().flat_map(|record| record.seen.values_mut());
        baselines.filter(|seen| seen.value.is_some() && !seen.private).map(|seen| seen.private = true).count() > 0
    }
}

impl Prepared {
    /// The same write with only the edits of the first `count` attempts, to find whose the server refuses.
    pub(in crate::writer) fn partial_write(&self, count: usize, config: &KindConfig) -> Option<Write> {
        let mut draft = self.draft.clone();
        draft.retain(|id| self.attempts[..count].contains(&id));
        next_write(&draft, config, &self.own).filter(|write| write.endpoint == self.write.endpoint)
    }
}
