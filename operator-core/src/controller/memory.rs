//! What is kept in memory for one object between passes.

use crate::writer::object_writer::ObjectWriter;
use crate::{
    cache::subscriptions::Subscriptions,
    client::log_throttle::LogThrottle,
    config::{handler::HandlerConfig, kind::KindConfig, values::Values},
    object::{cached::Object, conditions::Health},
    plan::{load::stored_text, volatile::VolatileState},
};
use jiff::Timestamp;
use parking_lot::Mutex;
use std::{
    borrow::Cow,
    sync::{Arc, Weak},
};

pub(crate) struct ObjectMemory {
    pub(crate) uid: Arc<str>,
    pub(crate) health: Health,
    /// The version that the last pass ended on, so that the echo of our own write needs no other.
    pub(crate) settled: Weak<Object>,
    /// When the last pass asked to be run again.
    pub(crate) wake_at: Option<Timestamp>,
    pub(crate) orphan: bool,
    pub(crate) was_in_scope: bool,
    pub(crate) document: Option<Remembered>,
    pub(crate) volatile: VolatileState,
    pub(crate) was_held: bool,
    /// The server has said so, and the watch has yet to.
    pub(crate) seems_gone: bool,
    /// The digests of the essence and the status, to notice a change of the status alone.
    pub(crate) digests: Option<(u32, u32)>,
    /// Boxed, because most objects at rest need none of it.
    pub(crate) extras: Option<Box<Extras>>,
}

/// The document as the last pass left it.
pub(crate) enum Remembered {
    /// This version has all of it. At rest that is the cache's version, and so costs no room.
    On(Arc<Object>),
    Text(Box<str>),
}

impl Remembered {
    /// `None` if it is what `object` has anyway.
    pub(crate) fn text_beside(&self, object: &Arc<Object>, kind_config: &KindConfig) -> Option<Cow<'_, str>> {
        match self {
            Self::On(version) if Arc::ptr_eq(version, object) => None,
            Self::On(version) => {
                Some(stored_text(kind_config, &version.value().ok()?, kind_config.state_location())?.to_owned().into())
            }
            Self::Text(text) => Some(Cow::Borrowed(text)),
        }
    }
}

#[derive(Default)]
pub(crate) struct Extras {
    /// Work that is done and could not be stored yet.
    pub(crate) unstored: Option<Arc<ObjectWriter>>,
    pub(crate) write_failures: Pause,
    pub(crate) trouble: LogThrottle,
    pub(crate) wipes: Pause,
    /// By handler.
    pub(crate) subscriptions: Vec<(usize, Arc<Subscriptions>)>,
    pub(crate) memos: Option<Arc<Mutex<Values>>>,
    pub(crate) tasks: Vec<crate::controller::task::Task>,
    pub(crate) turns: Vec<(usize, Arc<tokio::sync::Mutex<()>>)>,
    /// Why handlers are parked, as last reported.
    pub(crate) parked: Vec<String>,
    /// The event handlers whose filters the object last passed.
    pub(crate) observed_by: Vec<usize>,
    /// The versions that an event handler wrote itself.
    pub(crate) echoes: Vec<(usize, u64)>,
}

/// How often something has gone wrong in a row, and when to try again.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Pause {
    pub(crate) count: u32,
    pub(crate) until: Option<Timestamp>,
}

impl ObjectMemory {
    pub(crate) fn new(uid: Arc<str>, was_there_at_start: bool) -> Self {
        let mut volatile = VolatileState::default();
        volatile.was_there_at_start = was_there_at_start;
        Self {
            uid,
            health: Health::Succeeded,
            settled: Weak::new(),
            wake_at: None,
            orphan: false,
            was_in_scope: false,
            document: None,
            volatile,
            was_held: false,
            seems_gone: false,
            digests: None,
            extras: None,
        }
    }

    /// What still holds when the kind's handlers change from those of `old` to those of `new`.
    pub(crate) fn carry_over(mut self, old: &KindConfig, new: &KindConfig) -> Self {
        let mut life = Self::new(self.uid.clone(), self.volatile.was_there_at_start);
        for (at, handler) in new.handlers.iter().enumerate() {
            if let Some(earlier) = old.handlers.iter().position(|other| other.id == handler.id) {
                life.volatile.update(at, |notes| notes.resumed = self.volatile.get(earlier).resumed);
            }
        }
        // A success must not outlive the edits that it staged.
        life.document = self.document.take().filter(|_| new.in_memory || !self.has_unstored_work());
        if let Some(memos) = self.extras.and_then(|extras| extras.memos) {
            life.extras().memos = Some(memos);
        }
        life
    }

    pub(crate) fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    pub(crate) fn memos_for(&mut self, handler: &HandlerConfig) -> Option<Arc<Mutex<Values>>> {
        handler.needs.memo.then(|| self.extras().memos.get_or_insert_default().clone())
    }

    pub(crate) fn has_unstored_work(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.unstored.is_some())
    }

    pub(crate) fn shrink(&mut self) {
        self.extras.take_if(|extras| {
            let Extras {
                unstored,
                write_failures,
                trouble: _,
                wipes,
                subscriptions,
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
                && subscriptions.len() + tasks.len() + turns.len() + parked.len() + observed_by.len() + echoes.len()
                    == 0
        });
    }
}
