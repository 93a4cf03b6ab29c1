//! What one transaction on an object leaves in memory for the next.

use crate::{
    config::kind::KindConfig,
    object::cached::Object,
    plan::{load::stored_text, volatile::VolatileState},
};
use std::{borrow::Cow, sync::Arc};

#[derive(Default)]
pub(crate) struct SavedState {
    pub(super) document: Option<SavedDocument>,
    /// The version of the object that the transaction ended on.
    pub(super) version: u64,
    pub(super) volatile: VolatileState,
    /// Whether the object had our finalizer.
    pub(super) had_finalizer: bool,
    /// The server has lost some of what this remembers.
    pub(super) has_gone_back: bool,
}

pub(super) enum SavedDocument {
    /// This version of the object holds the whole document. It is usually shared with the cache.
    On(Arc<Object>),
    Text(Box<str>),
}

impl SavedState {
    pub(crate) fn new(was_there_at_start: bool) -> Self {
        Self { volatile: VolatileState::new(was_there_at_start), ..Self::default() }
    }

    pub(crate) fn had_finalizer(&self) -> bool {
        self.had_finalizer
    }

    /// Call this after removing the finalizer without a transaction, so that the next does not take it for wiped.
    pub(crate) fn forget_finalizer(&mut self) {
        self.had_finalizer = false;
    }

    pub(crate) fn has_gone_back(&self) -> bool {
        self.has_gone_back
    }

    /// Call this when the server has gone back to an earlier version of the object.
    pub(crate) fn note_going_back(&mut self) {
        self.has_gone_back = true;
    }

    /// The document's text, unless `object` is the version that has it.
    pub(super) fn document_text(&self, object: &Arc<Object>, config: &KindConfig) -> Option<Cow<'_, str>> {
        match self.document.as_ref()? {
            SavedDocument::On(version) if Arc::ptr_eq(version, object) => None,
            SavedDocument::On(version) => {
                Some(stored_text(config, &version.value_within_limit().0, config.state_location())?.to_owned().into())
            }
            SavedDocument::Text(text) => Some(Cow::Borrowed(text)),
        }
    }

    /// What still holds when the kind's handlers change from those of `old` to those of `new`.
    pub(crate) fn for_other_handlers(self, old: &KindConfig, new: &KindConfig) -> Self {
        let mut volatile = VolatileState::new(self.volatile.was_there_at_start);
        for (index, handler) in new.handlers.iter().enumerate() {
            if let Some(earlier) = old.handlers.iter().position(|other| other.id == handler.id) {
                volatile.update(index, |memory| memory.resumed = self.volatile.get(earlier).resumed);
            }
        }
        Self { volatile, ..self }
    }
}
