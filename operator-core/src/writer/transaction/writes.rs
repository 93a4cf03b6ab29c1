//! The ledger's side of a write: what to send, and what the reply or a newer version means.

use super::{Role, Transaction};
use crate::{
    config::kind::StateLocation,
    object::{
        cached::Object,
        conditions::{self, Health},
        json::{self, Difference},
    },
    plan::{input::Presence, load, takeover},
    state::document::{Document, Record},
    time,
    writer::{
        draft::{AttemptId, Draft},
        patch::{Bookkeeping, Readiness, Write, next_write},
    },
};
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Everything,
    /// Spares the status a write that the end of the pass would only repeat.
    Finalizer,
}

pub(crate) struct Prepared {
    pub(crate) write: Write,
    pub(crate) authors: Vec<AttemptId>,
    draft: Draft,
    book: Bookkeeping,
    document: Option<Document>,
}

impl Transaction {
    pub(crate) fn prepare(&mut self, scope: Scope) -> Option<Prepared> {
        self.absorb_edits();
        let location = self.context.kind_config.state_location();
        // Staged edits go out in any scope, and a result must not go without its "done".
        let is_in_scope =
            scope == Scope::Everything || location != StateLocation::Status || self.draft.has_edits(u64::MAX);
        let is_kept = self.presence == Presence::Here && location != StateLocation::Memory && is_in_scope;
        let mut document =
            (is_kept && self.role == Role::Full && !self.document.unclaimed).then(|| self.document.stored_form());
        document.take_if(|document| location != StateLocation::Status && self.stored.is_none() && document.is_blank());
        let document_changed = document.is_some() && document != self.stored;
        document
            .iter_mut()
            .for_each(|document| document.seq.0 = document.seq.0.saturating_add(document_changed.into()));
        let readiness = match &self.role {
            _ if !is_kept || location != StateLocation::Status => None,
            Role::Parked(message) => {
                Some(Readiness { health: Health::Parked, message: message.clone(), now: time::now() })
            }
            _ => document.is_some().then(|| self.readiness()).flatten(),
        };
        let book = Bookkeeping {
            document: document.as_ref().map(Document::to_text),
            document_changed,
            finalizer: self.finalizer,
            takes_over: self.is_taking_over(),
            readiness,
        };
        let write = (self.presence == Presence::Here).then(|| self.write_for(&self.draft, &book)).flatten();
        if write.as_ref().is_none_or(|write| write.is_last) && scope == Scope::Everything {
            self.dirty_since = None;
        }
        let Some(write) = write else {
            self.draft.confirm(u64::MAX, None);
            return None;
        };
        if write.has_document {
            self.sent.clone_from(&book.document);
        }
        Some(Prepared { write, authors: self.draft.authors(), draft: self.draft.clone(), book, document })
    }

    pub(crate) fn is_taking_over(&self) -> bool {
        let kind_config = &self.context.kind_config;
        self.role == Role::Full
            && !self.document.unclaimed
            && !kind_config.in_memory
            && takeover::applies(kind_config, &self.draft.base)
    }

    fn write_for(&self, draft: &Draft, book: &Bookkeeping) -> Option<Write> {
        next_write(draft, &self.context.kind_config, self.context.store.has_status_subresource(), book)
    }

    /// The same write with only the first `count` authors' edits, to find whose the server refuses.
    pub(crate) fn partial_write(&self, prepared: &Prepared, count: usize) -> Option<Write> {
        let mut draft = prepared.draft.clone();
        draft.retain(|author| prepared.authors[..count].contains(&author));
        self.write_for(&draft, &prepared.book).filter(|write| write.endpoint == prepared.write.endpoint)
    }

    fn readiness(&mut self) -> Option<Readiness> {
        let verdict = self.verdict()?;
        let base = &self.draft.base;
        let is_current = base["status"]["observedGeneration"] == base["metadata"]["generation"];
        let is_unready =
            conditions::find(&base["status"]["conditions"], "Ready").is_some_and(|ready| ready["status"] == "False");
        // Routine work and another attempt are no news, and `Ready` should not flicker with them.
        let is_worth_writing = verdict.health != Health::Running || !is_current || !verdict.is_routine && !is_unready;
        is_worth_writing.then(|| Readiness { health: verdict.health, message: verdict.message, now: time::now() })
    }

    /// Takes in the reply to `prepared`. Fails if the document did not stay on the object.
    pub(crate) fn written(&mut self, prepared: &Prepared, object: &Arc<Object>) -> Result<(), String> {
        let base = Arc::new(object.value()?);
        let Prepared { write, authors, draft, book, document } = prepared;
        self.absorb_edits();
        // A daemon's ledger lives long, and has no use for them.
        if self.versions.len() < 64 {
            self.versions.push(object.version);
        }
        for author in authors {
            self.authors[*author].subscriptions.signal.forget(&(object.uid.clone(), Some(object.version)));
        }
        let expected = self.draft.current.clone();
        self.draft.confirm(draft.staged, (!write.is_last).then_some(write.endpoint));
        let clashes = self.draft.rebase(object.clone(), base.clone());
        self.note_secrets();
        self.view = None;
        let mut side_effects = json::differences(&expected, &self.draft.current);
        side_effects.retain(|change| !self.is_bookkeeping(change));
        if !side_effects.is_empty() {
            self.verdict = None;
            self.see_side_effects(authors, &side_effects);
        }
        self.fail_clashes(clashes);
        if let Some(document) = document.as_ref().filter(|_| write.has_document) {
            let kind_config = &self.context.kind_config;
            if load::stored_text(kind_config, &base, kind_config.state_location()) != book.document.as_deref() {
                return Err(
                    "the API server did not keep the operator's state: a CRD prunes it, or a webhook removes it".into(),
                );
            }
            (self.document.seq, self.stored) = (document.seq, Some(document.clone()));
        }
        Ok(())
    }

    fn is_bookkeeping(&self, change: &Difference) -> bool {
        let names = &self.context.kind_config.names;
        match &change.path[..] {
            [root, key] if root == "metadata" => {
                matches!(&**key, "resourceVersion" | "generation" | "managedFields" | "finalizers")
            }
            [root, _, key] if root == "metadata" => *key == names.state || *key == names.taken_over,
            [root, key] if root == "status" && self.context.kind_config.owned.is_some() => {
                *key == names.operator || key == "observedGeneration" || key == "conditions"
            }
            _ => false,
        }
    }

    /// Moves onto a version that someone else wrote, or that we wrote without hearing back.
    pub(crate) fn rebase(&mut self, object: Arc<Object>) -> Result<(), String> {
        let base = Arc::new(object.value()?);
        self.absorb_edits();
        if self.role == Role::Full {
            let kind_config = self.context.kind_config.clone();
            let theirs = load::read(&kind_config, &base, kind_config.state_location())?;
            if let Some(theirs) = theirs.as_ref().filter(|theirs| theirs.seq.0 > self.document.seq.0) {
                if load::stored_text(&kind_config, &base, kind_config.state_location()) != self.sent.as_deref() {
                    self.take_over_progress(theirs);
                }
                self.document.seq = theirs.seq;
            }
            self.stored = theirs;
        }
        // An object that is not going may match again by now, so its release is for the next plan to decide.
        self.finalizer.take_if(|wanted| !*wanted && !self.draft.object.terminating);
        let clashes = self.draft.rebase(object, base);
        self.note_secrets();
        self.draft_changed();
        self.fall_out_of_step();
        self.fail_clashes(clashes);
        Ok(())
    }

    /// Another process has stored progress, as a leader does with its last write. Its successes stand.
    fn take_over_progress(&mut self, theirs: &Document) {
        let ours = self.document.stored_form();
        for (id, record) in &theirs.handlers {
            let known = self.stored.as_ref().and_then(|stored| stored.handlers.get(id));
            let has_run = |record: &Record| record.run.is_some() || record.cleanup.is_some();
            let is_untouched = ours.handlers.get(id) == known
                || !self.authors.iter().any(|author| self.context.kind_config.handlers[author.handler()].id == *id);
            let mine = self.document.record(id);
            if known != Some(record) && is_untouched {
                mine.clone_from(record);
            } else if !has_run(mine) {
                mine.created |= record.created;
            }
        }
        self.document.children |= theirs.children;
    }

    /// Makes room on an object whose annotations are nearly full. Returns whether there was anything to give up.
    pub(crate) fn drop_old_values(&mut self) -> bool {
        let baselines = self.document.handlers.values_mut().flat_map(|record| record.seen.values_mut());
        baselines.filter(|seen| seen.value.is_some() && !seen.private).map(|seen| seen.private = true).count() > 0
    }
}
