//! What is kept in memory for one object between passes.

use super::session::Session;
use crate::{
    api::trouble::Trouble,
    cache::reads::Reads,
    model::{conditions::Health, object::Object, rules::Rules, spec::Spec, values::Values},
    plan::{load::stored_text, recall::Recall},
};
use jiff::Timestamp;
use parking_lot::Mutex;
use std::{
    borrow::Cow,
    sync::{Arc, Weak},
};

pub(crate) struct Life {
    pub(crate) uid: Arc<str>,
    pub(crate) health: Health,
    /// The version that the last pass ended on, so that the echo of our own write needs no other.
    pub(crate) settled: Weak<Object>,
    /// When the last pass asked to be run again.
    pub(crate) wake_at: Option<Timestamp>,
    pub(crate) orphan: bool,
    pub(crate) was_in_scope: bool,
    pub(super) document: Option<Remembered>,
    pub(super) recall: Recall,
    pub(crate) was_held: bool,
    /// The server has said so, and the watch has yet to.
    pub(super) seems_gone: bool,
    /// The digests of the essence and the status, to notice a change of the status alone.
    pub(super) digests: Option<(u32, u32)>,
    /// Boxed, because most objects at rest need none of it.
    pub(super) extras: Option<Box<Extras>>,
}

/// The document as the last pass left it.
pub(super) enum Remembered {
    /// This version has all of it. At rest that is the cache's version, and so costs no room.
    On(Arc<Object>),
    Text(Box<str>),
}

impl Remembered {
    /// `None` if it is what `object` has anyway.
    pub(super) fn text_beside(&self, object: &Arc<Object>, rules: &Rules) -> Option<Cow<'_, str>> {
        match self {
            Self::On(version) if Arc::ptr_eq(version, object) => None,
            Self::On(version) => Some(stored_text(rules, &version.value().ok()?, rules.home())?.to_owned().into()),
            Self::Text(text) => Some(Cow::Borrowed(text)),
        }
    }
}

#[derive(Default)]
pub(super) struct Extras {
    /// Work that is done and could not be stored yet.
    pub(super) unstored: Option<Arc<Session>>,
    pub(super) write_failures: Pause,
    pub(super) trouble: Trouble,
    pub(super) wipes: Pause,
    /// By handler.
    pub(super) reads: Vec<(usize, Arc<Reads>)>,
    pub(super) memos: Option<Arc<Mutex<Values>>>,
    pub(super) tasks: Vec<super::background::Task>,
    pub(super) turns: Vec<(usize, Arc<tokio::sync::Mutex<()>>)>,
    /// Why handlers are parked, as last reported.
    pub(super) parked: Vec<String>,
    /// The event handlers whose filters the object last passed.
    pub(super) observed_by: Vec<usize>,
    /// The versions that an event handler wrote itself.
    pub(super) echoes: Vec<(usize, u64)>,
}

/// How often something has gone wrong in a row, and when to try again.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Pause {
    pub(super) count: u32,
    pub(super) until: Option<Timestamp>,
}

impl Life {
    pub(crate) fn new(uid: Arc<str>, was_there_at_start: bool) -> Self {
        let mut recall = Recall::default();
        recall.was_there_at_start = was_there_at_start;
        Self {
            uid,
            health: Health::Succeeded,
            settled: Weak::new(),
            wake_at: None,
            orphan: false,
            was_in_scope: false,
            document: None,
            recall,
            was_held: false,
            seems_gone: false,
            digests: None,
            extras: None,
        }
    }

    /// What still holds when the kind's handlers change from those of `old` to those of `new`.
    pub(crate) fn carry_over(mut self, old: &Rules, new: &Rules) -> Self {
        let mut life = Self::new(self.uid.clone(), self.recall.was_there_at_start);
        for (at, spec) in new.handlers.iter().enumerate() {
            if let Some(earlier) = old.handlers.iter().position(|other| other.id == spec.id) {
                life.recall.update(at, |notes| notes.resumed = self.recall.get(earlier).resumed);
            }
        }
        // A success must not outlive the edits that it staged.
        life.document = self.document.take().filter(|_| new.in_memory || !self.has_unstored_work());
        if let Some(memos) = self.extras.and_then(|extras| extras.memos) {
            life.extras().memos = Some(memos);
        }
        life
    }

    pub(super) fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    pub(super) fn memos_for(&mut self, spec: &Spec) -> Option<Arc<Mutex<Values>>> {
        spec.needs.memo.then(|| self.extras().memos.get_or_insert_default().clone())
    }

    pub(crate) fn has_unstored_work(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.unstored.is_some())
    }

    pub(super) fn shrink(&mut self) {
        self.extras.take_if(|extras| {
            let Extras {
                unstored,
                write_failures,
                trouble: _,
                wipes,
                reads,
                memos,
                tasks,
                turns,
                parked,
                observed_by,
                echoes,
            } = &**extras;
            unstored.is_none()
                && write_failures.count + wipes.count == 0
                && memos.is_none()
                && reads.len() + tasks.len() + turns.len() + parked.len() + observed_by.len() + echoes.len() == 0
        });
    }
}
