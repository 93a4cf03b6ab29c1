//! The state of one object while it is worked on: its draft, its document, and who staged what. No I/O.

mod authors;
mod storing;

use super::served::Served;
use crate::{
    model::{clock, conditions::Health, document::Document, object::Object, secrets::Secrets},
    plan::{self, Plan, Presence, Situation, load::Loaded, recall::Recall, view::View},
    write::draft::Draft,
};
use authors::Authorship;
use std::sync::Arc;
pub(crate) use storing::{Prepared, Scope};
use tokio::time::Instant;

pub(crate) struct Ledger {
    served: Arc<Served>,
    pub(crate) role: Role,
    pub(crate) draft: Draft,
    pub(crate) document: Document,
    /// What the object has in the document's home.
    stored: Option<Document>,
    /// The text of a document whose write may have arrived unconfirmed.
    sent: Option<String>,
    pub(crate) recall: Recall,
    pub(crate) presence: Presence,
    /// Whether the next write should add or remove our finalizer.
    pub(crate) finalizer: Option<bool>,
    pub(crate) dirty_since: Option<Instant>,
    /// The versions that our writes made.
    pub(crate) versions: Vec<u64>,
    /// Something has happened that the last plan did not foresee.
    pub(crate) is_surprised: bool,
    authors: Vec<Authorship>,
    /// Of a Secret: every value that a handler can have got from this ledger.
    pub(crate) secrets: Secrets,
    view: Option<Arc<View>>,
    verdict: Option<Verdict>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    /// Keeps the document, the finalizer and `Ready`.
    Keeper,
    /// Writes only what its handler stages. The document is scratch paper.
    Guest,
    /// The document cannot be read, so only `Ready` is written.
    Parked(String),
}

/// What the last plan means for `Ready`.
#[derive(Clone)]
struct Verdict {
    health: Health,
    message: String,
    /// All that is due would come up again after a restart anyway.
    is_routine: bool,
}

impl Ledger {
    pub(crate) fn new(
        served: &Arc<Served>,
        role: Role,
        draft: Draft,
        loaded: Option<Loaded>,
        presence: Presence,
    ) -> Self {
        let (document, stored) =
            loaded.map_or_else(|| (Document::new(&draft.object.uid), None), |loaded| (loaded.document, loaded.stored));
        let mut ledger = Self {
            served: served.clone(),
            role,
            draft,
            document,
            stored,
            sent: None,
            recall: Recall::default(),
            presence,
            finalizer: None,
            dirty_since: None,
            versions: Vec::new(),
            is_surprised: false,
            authors: Vec::new(),
            secrets: Secrets::default(),
            view: None,
            verdict: None,
        };
        ledger.note_old_secrets();
        ledger.note_secrets();
        ledger
    }

    pub(crate) fn object(&self) -> Arc<Object> {
        self.draft.object.clone()
    }

    /// The object with all staged edits.
    pub(crate) fn view(&mut self) -> Arc<View> {
        let (rules, draft) = (&self.served.rules, &self.draft);
        self.view.get_or_insert_with(|| View::new(rules, draft.current.clone(), draft.has_stored_spec())).clone()
    }

    fn draft_changed(&mut self) {
        (self.view, self.verdict) = (None, None);
    }

    /// Call after each change of the draft.
    fn note_secrets(&mut self) {
        if self.served.rules.kind.is_secret() {
            self.secrets.learn(&self.draft.base);
            self.secrets.learn(&self.draft.current);
        }
    }

    /// `Change` and `Diff` show the values in the baselines.
    fn note_old_secrets(&mut self) {
        if !self.served.rules.kind.is_secret() {
            return;
        }
        for (path, baseline) in self.document.handlers.values().flat_map(|record| &record.seen) {
            match &baseline.value {
                Some(essence) if path.is_empty() => self.secrets.learn(essence),
                Some(data) if path.starts_with("data") => self.secrets.learn_data(data),
                _ => {}
            }
        }
    }

    pub(crate) fn plan(&mut self) -> Plan {
        let (mut document, mut recall) = (std::mem::take(&mut self.document), std::mem::take(&mut self.recall));
        let plan = self.plan_with(&mut document, &mut recall);
        (self.document, self.recall, self.is_surprised) = (document, recall, false);
        plan
    }

    fn plan_with(&mut self, document: &mut Document, recall: &mut Recall) -> Plan {
        let view = self.view();
        let env = &self.served.env;
        let situation = Situation {
            view: &view,
            presence: self.presence,
            has_children: !self.served.children_of(&self.draft.object.key).is_empty(),
            states: &env.states,
            backoff: &env.settings.backoff,
            now: clock::now(),
        };
        let plan = plan::plan(&situation, document, recall);
        let (health, message) = plan.health(&view);
        let is_routine = plan.due().all(|job| !job.purpose.outlives_process());
        self.verdict = Some(Verdict { health, message, is_routine });
        plan
    }

    /// Planning on copies, because an attempt may be under way.
    fn verdict(&mut self) -> Option<Verdict> {
        if self.verdict.is_none() {
            self.plan_with(&mut self.document.clone(), &mut self.recall.clone());
        }
        self.verdict.clone()
    }

    pub(crate) fn has_stored_children(&self) -> bool {
        self.document.children
            && (self.served.rules.in_memory || self.stored.as_ref().is_some_and(|stored| stored.children))
    }

    /// Puts off restoring a wiped document until there is something new to store.
    pub(crate) fn pretend_stored(&mut self) {
        self.stored = Some(self.document.stored_form());
    }
}
