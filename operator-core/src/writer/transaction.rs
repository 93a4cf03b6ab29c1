//! The state of one object while it is worked on: its draft, its document, and who staged what. No I/O.

mod attempts;
mod writes;

use super::draft::Draft;
use crate::{
    context::kind::KindContext,
    object::{cached::Object, conditions::Health, secrets::Secrets},
    plan::{
        self, Plan,
        input::{PlanInput, Presence},
        load::Loaded,
        view::View,
        volatile::VolatileState,
    },
    state::document::Document,
    time,
};
use attempts::Authorship;
use std::sync::Arc;
use tokio::time::Instant;
pub(crate) use writes::{Prepared, Scope};

pub(crate) struct Transaction {
    context: Arc<KindContext>,
    pub(crate) role: Role,
    pub(crate) draft: Draft,
    pub(crate) document: Document,
    /// What the object has in the document's home.
    stored: Option<Document>,
    /// The text of a document whose write may have arrived unconfirmed.
    sent: Option<String>,
    pub(crate) volatile: VolatileState,
    pub(crate) presence: Presence,
    /// Whether the next write should add or remove our finalizer.
    pub(crate) finalizer: Option<bool>,
    pub(crate) dirty_since: Option<Instant>,
    /// The versions that our writes made.
    pub(crate) versions: Vec<u64>,
    /// Something has happened that the last plan did not foresee.
    pub(crate) needs_replan: bool,
    authors: Vec<Authorship>,
    /// Of a Secret: every value that a handler can have got from this ledger.
    pub(crate) secrets: Secrets,
    view: Option<Arc<View>>,
    verdict: Option<Verdict>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    /// Keeps the document, the finalizer and `Ready`.
    Full,
    /// Writes only what its handler stages. The document is scratch paper.
    EditsOnly,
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

impl Transaction {
    pub(crate) fn new(
        context: &Arc<KindContext>,
        role: Role,
        draft: Draft,
        loaded: Option<Loaded>,
        presence: Presence,
    ) -> Self {
        let (document, stored) =
            loaded.map_or_else(|| (Document::new(&draft.object.uid), None), |loaded| (loaded.document, loaded.stored));
        let mut transaction = Self {
            context: context.clone(),
            role,
            draft,
            document,
            stored,
            sent: None,
            volatile: VolatileState::default(),
            presence,
            finalizer: None,
            dirty_since: None,
            versions: Vec::new(),
            needs_replan: false,
            authors: Vec::new(),
            secrets: Secrets::default(),
            view: None,
            verdict: None,
        };
        transaction.note_old_secrets();
        transaction.note_secrets();
        transaction
    }

    pub(crate) fn object(&self) -> Arc<Object> {
        self.draft.object.clone()
    }

    /// The object with all staged edits.
    pub(crate) fn view(&mut self) -> Arc<View> {
        let (kind_config, draft) = (&self.context.kind_config, &self.draft);
        self.view.get_or_insert_with(|| View::new(kind_config, draft.current.clone(), draft.has_stored_spec())).clone()
    }

    fn draft_changed(&mut self) {
        (self.view, self.verdict) = (None, None);
    }

    /// Call after each change of the draft.
    fn note_secrets(&mut self) {
        if self.context.kind_config.kind.is_secret() {
            self.secrets.learn(&self.draft.base);
            self.secrets.learn(&self.draft.current);
        }
    }

    /// `Change` and `Diff` show the values in the baselines.
    fn note_old_secrets(&mut self) {
        if !self.context.kind_config.kind.is_secret() {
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
        let (mut document, mut volatile) = (std::mem::take(&mut self.document), std::mem::take(&mut self.volatile));
        let plan = self.plan_with(&mut document, &mut volatile);
        (self.document, self.volatile, self.needs_replan) = (document, volatile, false);
        plan
    }

    fn plan_with(&mut self, document: &mut Document, volatile: &mut VolatileState) -> Plan {
        let view = self.view();
        let cluster = &self.context.cluster;
        let situation = PlanInput {
            view: &view,
            presence: self.presence,
            has_children: !self.context.children_of(&self.draft.object.key).is_empty(),
            states: &cluster.states,
            backoff: &cluster.settings.backoff,
            now: time::now(),
        };
        let plan = plan::plan(&situation, document, volatile);
        let (health, message) = plan.health(&view);
        let is_routine = plan.due().all(|job| !job.purpose.outlives_process());
        self.verdict = Some(Verdict { health, message, is_routine });
        plan
    }

    /// Planning on copies, because an attempt may be under way.
    fn verdict(&mut self) -> Option<Verdict> {
        if self.verdict.is_none() {
            self.plan_with(&mut self.document.clone(), &mut self.volatile.clone());
        }
        self.verdict.clone()
    }

    pub(crate) fn has_stored_children(&self) -> bool {
        self.document.children
            && (self.context.kind_config.in_memory || self.stored.as_ref().is_some_and(|stored| stored.children))
    }

    /// Puts off restoring a wiped document until there is something new to store.
    pub(crate) fn pretend_stored(&mut self) {
        self.stored = Some(self.document.stored_form());
    }
}
