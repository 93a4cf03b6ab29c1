//! What has happened to one name since its last reconcile.

use super::{
    memories::{Memories, Queued},
    memory::ObjectMemory,
};
use crate::{
    config::handler::WatchEvent,
    object::{cached::Object, conditions::Health},
};
use jiff::Timestamp;
use std::{collections::VecDeque, sync::Arc};
use tokio_util::sync::CancellationToken;

/// How many watch events of one object wait for its `#[on_event]` handlers.
const MAX_EVENTS: usize = 100;

/// What a controller tells an entry.
pub(super) enum Notification {
    /// The object was there when the controller started. With its memory from an earlier controller, if it has one.
    AtStart(Arc<Object>, Option<ObjectMemory>),
    /// The cache has this version now.
    Version(Arc<Object>),
    /// Something else than the object has changed.
    Recheck,
    /// A `Wake` asks for the level-triggered handlers.
    Wake,
    Queued(Queued),
}

/// What first asked for a reconcile, as its trace shows it.
#[derive(Clone, Copy)]
pub(super) enum Reason {
    Start,
    Changed,
    Removed,
    /// A child, or something else that a handler has read, has changed.
    Dependency,
    Wake,
}

impl Reason {
    /// Without one, a retry, a wait or a delay is over.
    pub(super) fn name(reason: Option<Self>) -> &'static str {
        match reason {
            Some(Self::Start) => "start",
            Some(Self::Changed) => "changed",
            Some(Self::Removed) => "removed",
            Some(Self::Dependency) => "dependency",
            Some(Self::Wake) => "wake",
            None => "due",
        }
    }
}

impl Notification {
    fn reason(&self) -> Reason {
        match self {
            Self::AtStart(..) => Reason::Start,
            Self::Queued(Queued::Removed { .. }) => Reason::Removed,
            Self::Version(_) | Self::Queued(_) => Reason::Changed,
            Self::Recheck => Reason::Dependency,
            Self::Wake => Reason::Wake,
        }
    }
}

#[derive(Default)]
pub(super) struct Inbox {
    pub(super) queued: VecDeque<Queued>,
    /// The last version whose event was dropped, until a worker has warned of that.
    pub(super) dropped: Option<Arc<Object>>,
    /// The next worker must reconcile, and not only deliver events.
    pub(super) is_stale: bool,
    pub(super) reason: Option<Reason>,
    pub(super) is_wake_requested: bool,
    pub(super) is_closed: bool,
    pub(super) health: Health,
    /// Set while a worker has the entry. The memories are with that worker then.
    pub(super) running: Option<Box<Running>>,
    pub(super) memories: Memories,
}

/// What happens while a worker has an entry. Much of it is that worker's own doing, which is known only at the end.
#[derive(Default)]
pub(super) struct Running {
    pub(super) interrupt: CancellationToken,
    pub(super) removed: CancellationToken,
    pub(super) newest: Option<Arc<Object>>,
    pub(super) is_woken: bool,
}

impl Inbox {
    /// Returns whether the entry must be queued.
    pub(super) fn receive(&mut self, notification: Notification) -> bool {
        let reason = notification.reason();
        match (notification, &mut self.running) {
            (Notification::AtStart(object, earlier), _) => {
                let earlier = earlier.filter(|memory| memory.uid == object.uid);
                self.memories.current = earlier.or_else(|| Some(ObjectMemory::new(object.uid.clone(), true)));
            }
            (Notification::Version(object), Some(running)) => {
                if object.terminating {
                    running.interrupt.cancel();
                }
                running.newest = Some(object);
                return false;
            }
            (Notification::Version(_) | Notification::Recheck, _) => {}
            (Notification::Wake, _) => self.is_wake_requested = true,
            (Notification::Queued(queued @ Queued::Event(..)), _) => {
                self.queued.push_back(queued);
                self.trim();
                self.reason.get_or_insert(reason);
                return true;
            }
            (Notification::Queued(removed), running) => {
                running.iter().for_each(|running| running.removed.cancel());
                self.queued.push_back(removed);
            }
        }
        self.mark_stale(reason);
        true
    }

    pub(super) fn mark_stale(&mut self, reason: Reason) {
        self.is_stale = true;
        self.reason.get_or_insert(reason);
    }

    /// Until when an object whose handlers are in a loop must wait.
    pub(super) fn loop_pause(&self, object: Option<&Arc<Object>>) -> Option<Timestamp> {
        let (memory, object) = self.memories.current.as_ref().zip(object)?;
        memory.loops.pause_until(object).filter(|_| memory.uid == object.uid)
    }

    /// Drops the oldest modifications beyond the limit. The handlers still get the newest version, and each deletion.
    fn trim(&mut self) {
        let is_droppable =
            |queued: &Queued| matches!(queued, Queued::Event(_, WatchEvent::Modified | WatchEvent::Listed));
        while self.queued.len() > MAX_EVENTS
            && let Some(at) = self.queued.range(..self.queued.len() - 1).position(is_droppable)
        {
            if let Some(Queued::Event(object, _)) = self.queued.remove(at) {
                self.dropped = Some(object);
            }
        }
    }
}
