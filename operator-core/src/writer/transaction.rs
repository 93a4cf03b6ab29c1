//! One object while it is worked on: its draft, its state document, and the attempts that change them.
//!
//! There is no I/O, clock or randomness here. The fields are private to this folder, and only
//! [`ObjectWriter`](super::object_writer::ObjectWriter) holds a transaction.

mod attempts;
pub(super) mod writes;

use super::{
    attempts::{AttemptRecord, Notice, Now},
    draft::Draft,
    saved::{SavedDocument, SavedState},
};
use crate::{
    config::{kind::KindConfig, settings::Backoff, values::Values},
    object::{
        cached::{Object, ParseError},
        conditions::{self, Health},
        defaults::Defaults,
        kind::KindRef,
        metadata::has_finalizer,
        secrets::Secrets,
    },
    plan::{
        self, Plan,
        error::LoadError,
        input::{PlanInput, Presence},
        load::{History, load, stored_text},
        takeover,
        view::View,
        volatile::VolatileState,
    },
    state::document::{Document, Progress},
};
use jiff::Timestamp;
use std::{collections::BTreeSet, mem::take, sync::Arc};

pub(super) struct Transaction {
    config: Arc<KindConfig>,
    states: Values,
    backoff: Backoff,
    mode: WriteMode,
    presence: Presence,
    draft: Draft,
    /// Set if the draft lacks parts of the object.
    too_deep: Option<ParseError>,
    /// The server refuses the state on an object that is going.
    has_no_room: bool,
    document: Document,
    /// The document that the object has.
    stored: Option<Document>,
    /// The text of the document in our last write, which may have arrived although its reply did not.
    sent: Option<String>,
    volatile: VolatileState,
    attempts: Vec<AttemptRecord>,
    /// Whether the next write adds or removes our finalizer.
    finalizer: Option<bool>,
    /// Whether the next write removes the annotation of a `retry` request that has been carried out.
    removes_retry_request: bool,
    /// There may be something to write.
    is_dirty: bool,
    /// Something has happened that the last plan did not foresee.
    needs_replan: bool,
    has_children: bool,
    installed_defaults: Arc<Defaults>,
    /// The server has gone back to a version from before this transaction's.
    has_gone_back: bool,
    /// Of a Secret: every value that a handler can have got from this transaction.
    secrets: Secrets,
    notices: Vec<Notice>,
    view: Option<Arc<View>>,
    summary: Option<PlanSummary>,
}

enum WriteMode {
    /// Writes the handlers' edits, the document, the finalizer and `Ready`.
    Full,
    /// Writes only the handlers' edits and the finalizer. The document stays in memory.
    EditsOnly,
    /// The document cannot be read, so only `Ready` is written.
    Parked(LoadError),
}

/// What the last plan means for `Ready`.
#[derive(Clone)]
struct PlanSummary {
    health: Health,
    message: String,
    /// All that is due would come up again after a restart anyway.
    is_routine: bool,
}

/// What the object has lost since the last transaction, to a client like `kubectl replace`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Wiped {
    pub(crate) state: bool,
    pub(crate) finalizer: bool,
}

/// What a plan must know that is neither on the object nor in its state.
#[derive(Default)]
pub(crate) struct PlanContext {
    pub(crate) has_children: bool,
    pub(crate) installed_defaults: Arc<Defaults>,
    /// A timer, daemon or event handler has made a child that only we can remove.
    pub(crate) has_unrecorded_children: bool,
    /// The handlers that are known to set `Ready` themselves.
    pub(crate) ready_setters: BTreeSet<String>,
    /// The handlers for which something that they read has changed.
    pub(crate) woken: Vec<usize>,
    /// By handler, how the last run of a timer or daemon failed, if it did.
    pub(crate) background: Vec<(usize, Option<Progress>)>,
    /// By handler, the time up to which a timer with `catch_up` has had its runs.
    pub(crate) covered: Vec<(usize, Timestamp)>,
    /// By handler and trigger, how many runs of a timer or daemon have used their idempotency key.
    pub(crate) counts: Vec<(usize, usize, u64)>,
}

/// The transaction at one moment.
pub(crate) struct Snapshot {
    pub(crate) object: Arc<Object>,
    /// The object with all staged edits.
    pub(crate) view: Arc<View>,
    pub(crate) presence: Presence,
    pub(crate) too_deep: Option<ParseError>,
    /// A handler has matched the object, now or earlier.
    pub(crate) is_claimed: bool,
    /// There may be children that the garbage collector cannot remove by itself.
    pub(crate) tracks_children: bool,
    pub(crate) orphans_children: bool,
    /// Our first write will take the object over from Kopf.
    pub(crate) begins_takeover: bool,
}

impl Transaction {
    /// A transaction that stores no document, for timers, daemons and event handlers.
    pub(super) fn edits_only(
        config: &Arc<KindConfig>,
        states: &Values,
        backoff: Backoff,
        object: Arc<Object>,
        presence: Presence,
    ) -> Self {
        let (base, too_deep) = object.value_within_limit();
        let mut transaction = Self {
            config: config.clone(),
            states: states.clone(),
            backoff,
            mode: WriteMode::EditsOnly,
            presence,
            document: Document::new(&object.uid),
            draft: Draft::new(object, Arc::new(base)),
            too_deep,
            has_no_room: false,
            stored: None,
            sent: None,
            volatile: VolatileState::default(),
            attempts: Vec::new(),
            finalizer: None,
            removes_retry_request: false,
            is_dirty: false,
            needs_replan: false,
            has_children: false,
            installed_defaults: Arc::default(),
            has_gone_back: false,
            secrets: Secrets::default(),
            notices: Vec::new(),
            view: None,
            summary: None,
        };
        transaction.learn_secrets();
        transaction
    }

    /// Gives a transaction that stores no document one to go on from.
    pub(super) fn set_document(&mut self, document: Document) {
        self.document = document;
        if !self.config.kind.is_secret() {
            return;
        }
        // `Change` and `Diff` show the values in the baselines.
        let records = self.document.handlers.values();
        for (path, baseline) in
            records.flat_map(|record| record.run.iter().flat_map(|run| &run.target).chain(&record.seen))
        {
            match &baseline.value {
                Some(essence) if path.is_empty() => self.secrets.learn(essence),
                Some(data) if path.starts_with("data") => self.secrets.learn_data(data),
                _ => {}
            }
        }
    }

    /// Makes this the transaction that keeps the object's state, going on from `saved`.
    pub(super) fn load(&mut self, saved: &mut SavedState, now: Now) -> Wiped {
        let (object, base) = (self.object(), self.draft.base.clone());
        let remembered = saved.document_text(&object, &self.config);
        let (has_gone_back, manager) = (saved.has_gone_back, object.state_manager);
        // The report of a deletion lacks the write that let the object go.
        let is_later = self.presence == Presence::Here && object.version > saved.version;
        let history = History { remembered: remembered.as_deref(), has_gone_back, is_later, manager };
        let loaded = match load(&self.config, &base, history, now.time) {
            Ok(loaded) => loaded,
            Err(error) => {
                self.mode = WriteMode::Parked(error);
                return Wiped::default();
            }
        };
        (self.mode, self.stored, self.volatile) = (WriteMode::Full, loaded.stored, take(&mut saved.volatile));
        if has_gone_back {
            self.volatile.forget_runs();
            saved.had_finalizer = false;
        }
        self.set_document(loaded.document);
        self.document.orphan |= object.orphaning;
        let finalizer =
            saved.had_finalizer && !object.terminating && !has_finalizer(&base, &self.config.names.finalizer);
        Wiped { state: loaded.wiped, finalizer }
    }

    /// Ends the transaction.
    pub(super) fn save(&mut self, saved: &mut SavedState) {
        if !self.is_full() {
            return;
        }
        let is_worth_keeping = !self.document.unclaimed || !self.document.is_blank();
        saved.document = is_worth_keeping.then(|| {
            let text = self.document.to_text();
            let is_stored = stored_text(&self.config, &self.draft.base, self.config.state_location()) == Some(&text);
            if is_stored { SavedDocument::On(self.object()) } else { SavedDocument::Text(text.into()) }
        });
        (saved.volatile, saved.has_gone_back) = (take(&mut self.volatile), self.has_gone_back);
        saved.version = self.draft.object.version;
        saved.had_finalizer = has_finalizer(&self.draft.base, &self.config.names.finalizer);
    }

    fn is_full(&self) -> bool {
        matches!(self.mode, WriteMode::Full)
    }

    fn is_taking_over(&self) -> bool {
        self.is_full()
            && !self.document.unclaimed
            && !self.config.in_memory
            && takeover::applies(&self.config, &self.draft.base)
    }

    pub(super) fn load_error(&self) -> Option<LoadError> {
        if let WriteMode::Parked(error) = &self.mode { Some(error.clone()) } else { None }
    }

    pub(super) fn object(&self) -> Arc<Object> {
        self.draft.object.clone()
    }

    pub(super) fn document(&self) -> &Document {
        &self.document
    }

    /// The object with all staged edits.
    pub(super) fn view(&mut self) -> Arc<View> {
        let (config, draft) = (&self.config, &self.draft);
        self.view.get_or_insert_with(|| View::new(config, draft.current.clone(), draft.has_stored_spec())).clone()
    }

    pub(super) fn snapshot(&mut self) -> Snapshot {
        Snapshot {
            object: self.object(),
            view: self.view(),
            presence: self.presence,
            too_deep: self.too_deep.clone(),
            is_claimed: !self.document.unclaimed,
            tracks_children: self.document.children,
            orphans_children: self.document.orphan,
            begins_takeover: self.is_taking_over() && takeover::is_pending(&self.config, &self.draft.base),
        }
    }

    pub(super) fn is_dirty(&self) -> bool {
        self.is_dirty
    }

    pub(super) fn needs_replan(&self) -> bool {
        self.needs_replan
    }

    pub(super) fn take_notices(&mut self) -> Vec<Notice> {
        take(&mut self.notices)
    }

    /// `text` without the object's Secret data, and of a bounded size.
    pub(super) fn redact_and_shorten(&self, text: String) -> String {
        self.secrets.redact_and_shorten(text)
    }

    /// Call this after each change of the draft.
    fn learn_secrets(&mut self) {
        if self.config.kind.is_secret() {
            self.secrets.learn(&self.draft.base);
            self.secrets.learn(&self.draft.current);
        }
    }

    pub(super) fn plan(&mut self, plan_context: PlanContext, now: Now) -> Plan {
        (self.has_children, self.installed_defaults) = (plan_context.has_children, plan_context.installed_defaults);
        if plan_context.has_unrecorded_children {
            let makers = self.config.handlers.iter().filter(|handler| handler.makes_unrecorded_children());
            self.document.kinds.extend(makers.flat_map(|handler| &handler.needs.children).map(KindRef::to_stored));
            self.document.children = true;
        }
        match conditions::has_users_ready(&self.draft.current["status"]["conditions"]) {
            true if self.config.owned.is_some() && !self.document.unclaimed => {
                self.document.ready_by.extend(plan_context.ready_setters)
            }
            _ => self.document.ready_by.clear(),
        }
        for handler in plan_context.woken {
            self.volatile.update(handler, |memory| memory.woken = true);
        }
        for (handler, failure) in plan_context.background {
            self.document.record(&self.config.handlers[handler].id).background = failure.map(Box::new);
        }
        for (handler, time) in plan_context.covered {
            let covered = &mut self.document.record(&self.config.handlers[handler].id).covered;
            *covered = Some(time).max(*covered);
        }
        for (handler, trigger, count) in plan_context.counts {
            let counts = &mut self.document.record(&self.config.handlers[handler].id).counts;
            counts.resize(counts.len().max(trigger + 1), 0);
            counts[trigger] = count.max(counts[trigger]);
        }
        let (mut document, mut volatile) = (take(&mut self.document), take(&mut self.volatile));
        let plan = self.plan_on(&mut document, &mut volatile, now);
        (self.document, self.volatile, self.needs_replan) = (document, volatile, false);
        plan
    }

    fn plan_on(&mut self, document: &mut Document, volatile: &mut VolatileState, now: Now) -> Plan {
        let view = self.view();
        let input = PlanInput {
            view: &view,
            presence: self.presence,
            too_deep: self.too_deep.as_ref(),
            has_children: self.has_children,
            installed_defaults: &self.installed_defaults,
            states: &self.states,
            backoff: &self.backoff,
            now: now.time,
        };
        let plan = plan::plan(&input, document, volatile);
        let (health, message) = plan.health(&view);
        let is_routine = plan.due().all(|job| !job.purpose.outlives_process());
        self.summary = Some(PlanSummary { health, message, is_routine });
        plan
    }

    /// Records that there are children which only we can remove, and asks for the finalizer. Returns whether both
    /// are stored already.
    pub(super) fn track_children(&mut self, kind: &KindRef) -> bool {
        let has_kind = |stored: &Document| stored.children && stored.kinds.contains(&kind.to_stored());
        let is_stored = self.config.in_memory || self.stored.as_ref().is_some_and(has_kind);
        self.document.kinds.insert(kind.to_stored());
        if self.document.children && is_stored && (self.view().is_held() || self.draft.object.terminating) {
            return true;
        }
        (self.document.children, self.finalizer) = (true, (!self.config.in_memory).then_some(true));
        false
    }

    /// The object was deleted with `--cascade=orphan`.
    pub(super) fn orphan_children(&mut self) {
        self.document.orphan = true;
    }

    pub(super) fn untrack_children(&mut self) {
        self.document.children = false;
        self.document.kinds.clear();
    }
}

#[cfg(test)]
mod tests;
