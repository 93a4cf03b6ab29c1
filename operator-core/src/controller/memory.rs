//! What is kept in memory for one object between reconciles.

use super::{
    background::BackgroundTasks, loops::LoopDetector, permits::PermitRequests, task::HandlerLock, wipes::WipeBackoff,
};
use crate::{
    cache::subscriptions::{Subscriptions, WakeFlag},
    config::{
        handler::{HandlerConfig, On},
        kind::KindConfig,
    },
    context::kind::KindContext,
    external::resync,
    invoke::attempt::ObjectShared,
    object::{cached::Object, conditions::Health},
    time,
    writer::{error::WriteError, object_writer::ObjectWriter, retry::WriteRetry, saved::SavedState},
};
use jiff::Timestamp;
use std::{sync::Arc, task::Waker};

pub(crate) struct ObjectMemory {
    pub(super) uid: Arc<str>,
    pub(super) health: Health,
    /// When the next reconcile is due, even if nothing changes.
    pub(super) wake_at: Option<Timestamp>,
    pub(super) saved: SavedState,
    pub(super) was_in_scope: bool,
    pub(super) was_reconciled: bool,
    /// It was deleted with `--cascade=orphan`, which the cache no longer knows.
    pub(super) is_orphaning: bool,
    /// The server has said that it is gone, and the watch has yet to.
    pub(super) seems_gone: bool,
    /// Hashes of the essence and the status, to notice a change of the status alone.
    pub(super) hashes: Option<(u32, u32)>,
    pub(super) loops: LoopDetector,
    /// What each handler read in its last attempt, if a change of that should wake it.
    pub(super) subscriptions: Box<[(usize, Arc<Subscriptions>)]>,
    /// Boxed, because most objects at rest need none of it.
    pub(super) extras: Option<Box<Extras>>,
}

#[derive(Default)]
pub(super) struct Extras {
    /// A writer with finished work that the server has not taken yet.
    pub(super) unstored: Option<Arc<ObjectWriter>>,
    pub(super) retry: WriteRetry,
    /// After a failed write, nothing is tried before this.
    pub(super) retry_at: Option<Timestamp>,
    pub(super) wipes: WipeBackoff,
    pub(super) shared: ObjectShared,
    /// Keeps a function with a timer and another trigger from running twice at once.
    handler_locks: Vec<(usize, HandlerLock)>,
    pub(super) tasks: BackgroundTasks,
    /// The timers and daemons that `retry` has asked for, until they have a task.
    pub(super) fired: Vec<usize>,
    pub(super) permits: PermitRequests,
    /// A `Wake` has asked for the level-triggered handlers, and no plan has seen that.
    pub(super) is_wake_requested: bool,
    /// Why handlers are parked, as last reported.
    pub(super) parked: Vec<String>,
    /// The event handlers whose filters the object last passed.
    pub(super) observed_by: Vec<usize>,
    /// The event handlers that missed an event because a cache of theirs did not work, and what will wake them.
    pub(super) missed_events: Vec<(usize, Arc<Subscriptions>)>,
    /// The versions that each event handler wrote itself.
    pub(super) own_versions: Vec<(usize, u64)>,
}

impl ObjectMemory {
    pub(super) fn new(uid: Arc<str>, was_there_at_start: bool) -> Self {
        Self {
            uid,
            health: Health::Succeeded,
            wake_at: None,
            saved: SavedState::new(was_there_at_start),
            was_in_scope: false,
            was_reconciled: false,
            is_orphaning: false,
            seems_gone: false,
            hashes: None,
            loops: LoopDetector::default(),
            subscriptions: Box::default(),
            extras: None,
        }
    }

    /// What still holds when the kind's handlers change from those of `old` to those of `new`.
    pub(super) fn for_other_handlers(mut self, old: &KindConfig, new: &KindConfig) -> Self {
        // A success must not outlive the edits that it staged, unless nothing else would remember it.
        if let Some(writer) = self.take_unstored().filter(|_| new.in_memory) {
            writer.close(&mut self.saved);
        }
        let mut memory = Self { saved: self.saved.for_other_handlers(old, new), ..Self::new(self.uid, false) };
        if let Some(memos) = self.extras.and_then(|extras| extras.shared.memos) {
            memory.extras().shared.memos = Some(memos);
        }
        memory
    }

    /// Drops the work that builds on versions which the server has lost. Timers and daemons start again.
    pub(super) fn note_going_back(&mut self) {
        if let Some(writer) = self.take_unstored() {
            writer.close(&mut self.saved);
        }
        self.saved.note_going_back();
        self.forget_failed_writes();
        self.stop_tasks();
    }

    pub(super) fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    pub(super) fn shared_for(&mut self, handler: &HandlerConfig, waker: &Waker) -> ObjectShared {
        if handler.needs.memo {
            self.extras().shared.memos.get_or_insert_default();
        }
        if handler.makes_unrecorded_children() {
            self.extras().shared.new_children.get_or_insert_with(|| WakeFlag::new(waker));
        }
        self.extras.as_ref().map(|extras| extras.shared.clone()).unwrap_or_default()
    }

    pub(super) fn lock_for(&mut self, index: usize, handler: &HandlerConfig) -> Option<HandlerLock> {
        if handler.triggers.len() < 2 || !handler.has(On::is_background) {
            return None;
        }
        let locks = &mut self.extras().handler_locks;
        if locks.iter().all(|(known, _)| *known != index) {
            locks.push((index, HandlerLock::default()));
        }
        locks.iter().find(|(known, _)| *known == index).map(|(_, lock)| lock.clone())
    }

    /// Whether an event handler that knows of the object has missed an event.
    pub(super) fn owes_event(&self) -> bool {
        self.extras.iter().any(|extras| extras.missed_events.iter().any(|(at, _)| extras.observed_by.contains(at)))
    }

    pub(super) fn is_due(&self) -> bool {
        self.wake_at.is_some_and(|at| at <= time::now())
    }

    pub(super) fn has_unstored_work(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.unstored.is_some())
    }

    /// Whether a timer or daemon has counted a run, which may not be stored yet.
    pub(super) fn has_counts(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.tasks.has_counts())
    }

    pub(super) fn take_unstored(&mut self) -> Option<Arc<ObjectWriter>> {
        self.extras.as_mut()?.unstored.take()
    }

    /// Whether a timer or daemon runs, or has ended since [`reap_tasks`](Self::reap_tasks) was last called.
    pub(super) fn has_tasks(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| !extras.tasks.is_empty())
    }

    pub(super) fn reap_tasks(&mut self) {
        self.extras.iter_mut().for_each(|extras| extras.tasks.reap());
    }

    pub(super) fn stop_tasks(&mut self) {
        self.reap_tasks();
        self.extras.iter().for_each(|extras| extras.tasks.stop_all());
    }

    /// The handlers for which something that they read has changed.
    pub(super) fn woken(&self) -> impl Iterator<Item = usize> {
        self.subscriptions.iter().filter(|(_, read)| read.changes.is_raised()).map(|(handler, _)| *handler)
    }

    pub(super) fn set_subscriptions(&mut self, handler: usize, subscriptions: Option<Arc<Subscriptions>>) {
        let others = std::mem::take(&mut self.subscriptions).into_iter().filter(|(other, _)| *other != handler);
        self.subscriptions = others.chain(subscriptions.map(|subscriptions| (handler, subscriptions))).collect();
    }

    /// The handlers that a `Wake` has asked for since the last call. Their outside resources are then due to be read.
    pub(super) fn take_wake_request(&mut self, config: &KindConfig) -> Vec<usize> {
        let Some(extras) = self.extras.as_mut().filter(|extras| extras.is_wake_requested) else { return Vec::new() };
        extras.is_wake_requested = false;
        (0..config.handlers.len()).for_each(|index| self.resync(config, index));
        (0..config.handlers.len()).filter(|index| config.handlers[*index].has(On::is_level)).collect()
    }

    /// Has a handler read its outside resources in its next attempt, if it has any.
    pub(super) fn resync(&mut self, config: &KindConfig, handler: usize) {
        if config.handlers[handler].external().is_some() {
            self.extras().shared.memos.get_or_insert_default();
            resync::make_due(&self.extras().shared, handler);
        }
    }

    /// Whether anything has happened that no plan has seen, apart from changes of the object itself.
    pub(super) fn has_unseen_changes(&self) -> bool {
        let is_woken = self.woken().next().is_some();
        let Some(extras) = &self.extras else { return is_woken };
        let has_new_children = extras.shared.new_children.as_ref().is_some_and(|flag| flag.is_raised());
        let can_catch_up = extras.missed_events.iter().any(|(_, subscriptions)| subscriptions.changes.is_raised());
        has_new_children
            || can_catch_up
            || extras.permits.is_any_granted()
            || extras.tasks.has_unseen_changes()
            || is_woken
    }

    /// Reports `problem`, and sets the time of the next try.
    pub(super) fn retry_later(&mut self, error: &WriteError, problem: &str, context: &KindContext, object: &Object) {
        let extras = self.extras();
        extras.retry_at = Some(time::later(time::now(), extras.retry.after(error, problem, context, object)));
        (self.wake_at, self.health) = (extras.retry_at, Health::Retrying);
    }

    pub(super) fn forget_failed_writes(&mut self) {
        self.extras.iter_mut().for_each(|extras| (extras.retry, extras.retry_at) = Default::default());
    }

    pub(super) fn shrink(&mut self) {
        self.extras.take_if(|extras| extras.is_empty());
    }
}

impl Extras {
    fn is_empty(&self) -> bool {
        let Self {
            unstored,
            retry,
            retry_at: _,
            wipes,
            shared,
            handler_locks,
            tasks,
            fired,
            permits,
            is_wake_requested,
            parked,
            observed_by,
            missed_events,
            own_versions,
        } = self;
        unstored.is_none()
            && !retry.has_failed()
            && wipes.is_empty()
            && shared.memos.is_none()
            && shared.new_children.is_none()
            && tasks.is_empty()
            && !tasks.has_counts()
            && fired.is_empty()
            && permits.is_empty()
            && !is_wake_requested
            && missed_events.is_empty()
            && handler_locks.len() + parked.len() + observed_by.len() + own_versions.len() == 0
    }
}
