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
    pub(super) volatile: VolatileState,
    /// Whether the object had our finalizer.
    pub(super) was_held: bool,
}

pub(super) enum SavedDocument {
    /// This version has all of it. At rest that is the cache's version, so it takes no memory of its own.
    On(Arc<Object>),
    Text(Box<str>),
}

impl SavedState {
    pub(crate) fn new(was_there_at_start: bool) -> Self {
        Self { volatile: VolatileState::new(was_there_at_start), ..Self::default() }
    }

    pub(crate) fn was_held(&self) -> bool {
        self.was_held
    }

    /// Call this after removing the finalizer without a transaction, so that the next does not take it for wiped.
    pub(crate) fn forget_finalizer(&mut self) {
        self.was_held = false;
    }

    /// The document's text, unless `object` is the version that has it.
    pub(super) fn document_text(&self, object: &Arc<Object>, config: &KindConfig) -> Option<Cow<'_, str>> {
        match self.document.as_ref()? {
            SavedDocument::On(version) if Arc::ptr_eq(version, object) => None,
            SavedDocument::On(version) => {
                Some(stored_text(config, &version.value().ok()?, config.state_location())?.to_owned().into())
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
