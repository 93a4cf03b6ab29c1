//! A transaction's side of a write: what to send, and what a new version of the object means.

use super::{PlanSummary, Transaction, WriteMode};
use crate::{
    config::kind::{KindConfig, StateLocation},
    object::{
        bookkeeping::Bookkeeping,
        cached::{Object, StateManager},
        conditions::{self, Health},
        json::{self, Difference},
    },
    plan::{error::LoadError, input::Presence, load},
    state::document::{Document, Purpose, Record},
    writer::{
        attempts::{AttemptId, Now},
        contended,
        draft::Draft,
        error::WriteError,
        patch::{FlushScope, OwnFields, Pause, Readiness, Write, next_write},
    },
};
use serde_json::Value;
use std::sync::Arc;

/// The next request of a flush, with what it was made from.
pub(in crate::writer) struct Prepared {
    pub(in crate::writer) write: Write,
    /// Whose edits it carries, in the order of their first ones.
    pub(in crate::writer) attempts: Vec<AttemptId>,
    /// It is sent as a JSON Patch, so its reply may also bring other clients' changes.
    pub(in crate::writer) is_contended: bool,
    draft: Draft,
    own: OwnFields,
    document: Option<Document>,
}

/// How soon the work so far must be stored while an attempt is under way.
pub(in crate::writer) enum Urgency {
    /// Only level-triggered handlers have run, and they have staged nothing.
    Routine,
    /// The attempt is that of a `#[child]`, and has staged nothing itself.
    BesideChild,
    Usual,
}

/// What the removal of our finalizer from a live object rests on, beside its content.
const RELEASE_GUARDS: [&[&str]; 4] = [
    &["metadata", "deletionTimestamp"],
    &["metadata", "generation"],
    &["metadata", "labels"],
    &["metadata", "annotations"],
];

/// All that decides on that removal. The status is left out, as others may write it all the time.
fn release_input(object: &Value) -> ([Option<&Value>; 4], Vec<(&String, &Value)>) {
    let content = json::members(object).filter(|(key, _)| *key != "metadata" && *key != "status");
    (RELEASE_GUARDS.map(|path| json::get(object, path)), content.collect())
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

    pub(in crate::writer) fn urgency(&self) -> Urgency {
        let staging = self.draft.attempts();
        match self.attempts.iter().enumerate().next_back() {
            _ if staging.is_empty()
                && self.attempts.iter().all(|attempt| attempt.job.purpose == Purpose::Reconcile) =>
            {
                Urgency::Routine
            }
            Some((at, last))
                if self.config.handlers[last.job.handler].returns_children && !staging.contains(&AttemptId(at)) =>
            {
                Urgency::BesideChild
            }
            _ => Urgency::Usual,
        }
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
        let writes_state =
            self.presence == Presence::Here && !self.has_no_room && location != StateLocation::Memory && is_in_scope;
        let mut document =
            (writes_state && self.is_full() && !self.document.unclaimed).then(|| self.document.stored_form());
        document.take_if(|document| location != StateLocation::Status && self.stored.is_none() && document.is_blank());
        let document_changed = document.is_some() && document != self.stored;
        if let Some(document) = &mut document {
            document.seq.0 = document.seq.0.saturating_add(document_changed.into());
        }
        let readiness = match &self.mode {
            _ if !writes_state || location != StateLocation::Status => None,
            WriteMode::Parked(error) => Some(Readiness {
                health: Health::Parked,
                message: error.to_string(),
                takes_ready_back: false,
                now: now.time,
            }),
            _ => document.is_some().then(|| self.readiness(now)).flatten(),
        };
        let pause = (writes_state && location == StateLocation::Status && self.is_full()).then(|| self.pause(now));
        let own = OwnFields {
            document: document.as_ref().map(Document::to_text),
            document_changed,
            finalizer: self.finalizer,
            takes_over: self.is_taking_over(),
            removes_retry_request: self.removes_retry_request && self.has_old_retry_request(),
            readiness,
            pause,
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
        Some(Prepared {
            write,
            attempts: self.draft.attempts(),
            is_contended: false,
            draft: self.draft.clone(),
            own,
            document,
        })
    }

    fn summary(&mut self, now: Now) -> Option<PlanSummary> {
        if self.summary.is_none() {
            // A condition must fit the version that it is written on. An attempt may be under way, so this uses copies.
            self.plan_on(&mut self.document.clone(), &mut self.volatile.clone(), now);
        }
        self.summary.clone()
    }

    fn pause(&mut self, now: Now) -> Pause {
        let summary = self.view().is_paused().then(|| self.summary(now)).flatten();
        let message = summary.filter(|summary| summary.health == Health::Paused).map(|summary| summary.message);
        Pause { message, now: now.time }
    }

    /// `None` if `Ready` should stay as it is.
    fn readiness(&mut self, now: Now) -> Option<Readiness> {
        let PlanSummary { health, message, is_routine } =
            self.summary(now).filter(|summary| summary.health != Health::Paused)?;
        let base = &self.draft.base;
        let is_current = base["status"]["observedGeneration"] == base["metadata"]["generation"];
        let says = |type_, status: &str| {
            conditions::find(&base["status"]["conditions"], type_)
                .is_some_and(|found| conditions::is_ours(found) && found["status"] == status)
        };
        let is_in_progress =
            (says("Ready", "False") || says(conditions::RECONCILING, "True")) && !says(conditions::STALLED, "True");
        // `Ready` should not flicker with routine work, or with each attempt of a failing handler.
        let is_worth_writing = health != Health::Running || !is_current || !is_routine && !is_in_progress;
        let (setters, handlers) = (&self.document.ready_by, &self.config.handlers);
        let takes_ready_back =
            !setters.is_empty() && !handlers.iter().flat_map(|handler| handler.ids()).any(|id| setters.contains(id));
        is_worth_writing.then_some(Readiness { health, message, takes_ready_back, now: now.time })
    }

    /// Takes in a new version of the object: the reply to `our_write`, or without one a version from anywhere else.
    pub(in crate::writer) fn observe(
        &mut self,
        object: Arc<Object>,
        our_write: Option<&Prepared>,
        now: Now,
    ) -> Result<(), WriteError> {
        let (base, too_deep) = object.value_within_limit();
        let base = Arc::new(base);
        self.absorb_edits();
        // The staged edits build on work that the server has lost, and the document vouches for that work.
        self.has_gone_back |= our_write.is_none() && self.is_full() && self.is_earlier(&object, &base);
        if self.has_gone_back {
            return Err(WriteError::WentBack);
        }
        self.document.orphan |= object.orphaning;
        match our_write {
            Some(Prepared { write, draft, .. }) => {
                self.draft.confirm(draft.staged, (!write.is_last).then_some(write.endpoint))
            }
            None => {
                self.reload_stored(&base)?;
                // An object that was not going when its release was decided may now match again, or need its cleanup.
                let is_edited = || release_input(&base) != release_input(&self.draft.base);
                self.finalizer.take_if(|wanted| !*wanted && !self.draft.object.terminating && is_edited());
            }
        }
        self.too_deep = too_deep;
        let expected = self.draft.current.clone();
        let clashes = self.draft.rebase(object, base);
        self.learn_secrets();
        let expected_view = self.view.take();
        match our_write.filter(|prepared| !prepared.is_contended) {
            Some(prepared) => {
                let mut side_effects = json::differences(&expected, &self.draft.current);
                side_effects.retain(|change| !self.is_own_bookkeeping(change));
                if side_effects.is_empty() {
                    self.view = expected_view
                        .map(|view| view.with_same_essence(self.draft.current.clone(), self.draft.has_stored_spec()));
                } else {
                    self.absorb_side_effects(&prepared.attempts, &side_effects);
                }
            }
            None => self.note_outside_change(),
        }
        self.fail_clashes(clashes, now);
        our_write.map_or(Ok(()), |prepared| self.confirm_document(prepared))
    }

    fn is_earlier(&self, object: &Object, value: &Value) -> bool {
        let location = self.config.state_location();
        let seq = |value| Some(load::read(&self.config, value, location).ok()??.seq.0);
        // If a client has wiped the document or put one back, only we know how far it had come.
        let is_ours = self.draft.object.state_manager == StateManager::Operator;
        let known = if is_ours { seq(&self.draft.base) } else { Some(self.document.seq.0) };
        object.is_older_than(&self.draft.object)
            || object.state_manager == StateManager::Operator && seq(value).is_some_and(|new| Some(new) < known)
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
            let is_new = |name: &String| known.is_none_or(|known| !known.external.contains_key(name));
            for (name, resource) in record.external.iter().filter(|(name, _)| is_new(name)) {
                mine.external.entry(name.clone()).or_insert_with(|| resource.clone());
            }
        }
        self.document.children |= theirs.children;
        self.document.kinds.extend(theirs.kinds.iter().cloned());
        self.document.orphan |= theirs.orphan;
    }

    /// Goes on without storing the state, which must not keep an object from going. Returns whether that is news.
    pub(in crate::writer) fn stop_storing_if_going(&mut self) -> bool {
        self.draft.object.terminating && !std::mem::replace(&mut self.has_no_room, true)
    }

    /// Makes room on an object whose annotations are nearly full. Returns whether there was anything to give up.
    pub(in crate::writer) fn drop_old_values(&mut self) -> bool {
        let baselines = self.document.handlers.values_mut().flat_map(Record::baselines_mut);
        baselines.filter(|seen| seen.value.is_some() && !seen.private).map(|seen| seen.private = true).count() > 0
    }
}

impl Prepared {
    /// `write`, which is this one or a part of it, as a JSON Patch.
    pub(in crate::writer) fn operations(&self, write: &Write, config: &KindConfig) -> Value {
        let key = config.state_key(&self.draft.base);
        let state: &[&str] = match config.state_location() {
            StateLocation::Status => &["status", &config.names.operator],
            _ => &["metadata", "annotations", &key],
        };
        let is_release = self.own.finalizer == Some(false) && !self.draft.object.terminating;
        let guards = if is_release { &RELEASE_GUARDS[..] } else { &RELEASE_GUARDS[..1] };
        // Without a generation, as on a ConfigMap, the content has to be tested itself.
        let has_generation = self.draft.base["metadata"]["generation"].is_number();
        let content = release_input(&self.draft.base).1.into_iter().filter(|_| is_release && !has_generation);
        let content: Vec<_> = content.map(|(key, _)| [key.as_str()]).collect();
        let tested: Vec<_> =
            guards.iter().copied().chain([state]).chain(content.iter().map(|path| &path[..])).collect();
        contended::operations(&self.draft.base, &write.patch, &tested)
    }

    /// The same write with only the edits of the first `count` attempts, to find whose the server refuses.
    pub(in crate::writer) fn partial_write(&self, count: usize, config: &KindConfig) -> Option<Write> {
        let mut draft = self.draft.clone();
        draft.retain(|id| self.attempts[..count].contains(&id));
        next_write(&draft, config, &self.own).filter(|write| write.endpoint == self.write.endpoint)
    }
}
