//! One name in a kind: the object that has it, those that had it, and what has happened to them since the last
//! reconcile. It is by name, so that an object's deletion is dealt with before its successor's creation.

use super::{
    handlers::{Handlers, Worker},
    inbox::{Inbox, Notification, Reason, Running},
    loops::Round,
    memories::{Memories, Queued},
    memory::ObjectMemory,
    on_event,
    queue::{HasQueueState, Lane, Queue, QueueState},
};
use crate::{
    context::spans::reconcile_span,
    object::{
        cached::{Key, Object},
        conditions::Health,
        slot::Slot,
    },
};
use jiff::Timestamp;
use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    mem::take,
    sync::{Arc, Weak},
    task::Wake,
    time::Duration,
};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// After this much time on events, the object's other handlers get to run.
const EVENT_TIME: Duration = Duration::from_secs(1);

/// The entries of one kind.
pub(super) struct Entries {
    pub(super) handlers: Arc<Handlers>,
    /// With shards, only the objects of these slots get an entry, and each slot has its own handlers.
    pub(super) slots: Mutex<BTreeMap<Slot, Arc<Handlers>>>,
    queue: Weak<Queue<ObjectEntry>>,
    by_key: Mutex<HashMap<Key, Arc<ObjectEntry>>>,
}

pub(crate) struct ObjectEntry {
    entries: Weak<Entries>,
    handlers: Weak<Handlers>,
    key: Key,
    queue_state: QueueState,
    inbox: Mutex<Inbox>,
}

impl Entries {
    pub(super) fn new(handlers: Arc<Handlers>, queue: &Arc<Queue<ObjectEntry>>) -> Arc<Self> {
        Arc::new(Self { handlers, slots: Mutex::default(), queue: Arc::downgrade(queue), by_key: Mutex::default() })
    }

    pub(super) fn notify(self: &Arc<Self>, key: &Key, lane: Lane, notification: Notification) {
        let mut by_key = self.by_key.lock();
        let entry = match by_key.get(key) {
            Some(entry) => entry,
            None => {
                let Some(handlers) = self.handlers_for(key) else { return };
                // The object's own key lies amid memory that its next version frees, and would keep that in pieces.
                let (key, inbox) = (Key::new(key.namespace(), key.name()), Default::default());
                let queue_state =
                    QueueState::new(&self.handlers.context.config.kind.id(), key.namespace().unwrap_or_default());
                let entry =
                    ObjectEntry { entries: Arc::downgrade(self), handlers, key: key.clone(), queue_state, inbox };
                by_key.entry(key).or_insert(Arc::new(entry))
            }
        };
        if entry.inbox.lock().receive(notification) {
            self.push(entry, lane);
        }
    }

    fn handlers_for(&self, key: &Key) -> Option<Weak<Handlers>> {
        let context = &self.handlers.context;
        match context.cluster.is_sharded {
            true => self.slots.lock().get(&context.config.slot(key)).map(Arc::downgrade),
            false => Some(Arc::downgrade(&self.handlers)),
        }
    }

    /// The entries that a slot's `handlers` are for.
    pub(super) fn of_slot(&self, handlers: &Arc<Handlers>) -> Vec<Arc<ObjectEntry>> {
        self.by_key.lock().values().filter(|entry| entry.handlers.as_ptr() == Arc::as_ptr(handlers)).cloned().collect()
    }

    pub(super) fn close_slot(&self, slot: Slot) {
        let mut by_key = self.by_key.lock();
        let Some(handlers) = self.slots.lock().remove(&slot) else { return };
        let closed: Vec<_> = by_key.extract_if(|_, entry| entry.handlers.as_ptr() == Arc::as_ptr(&handlers)).collect();
        drop(by_key);
        closed.iter().for_each(|(_, entry)| drop(entry.close()));
    }

    pub(super) fn recheck(&self, is_concerned: impl Fn(&Key) -> bool) {
        for entry in self.by_key.lock().values().filter(|entry| is_concerned(&entry.key)) {
            entry.inbox.lock().receive(Notification::Recheck);
            self.push(entry, Lane::Listed);
        }
    }

    /// Wakes one object, or all. Returns whether there was any.
    pub(super) fn wake(&self, key: Option<&Key>) -> bool {
        let (by_key, lane) = (self.by_key.lock(), if key.is_some() { Lane::Changed } else { Lane::Listed });
        let woken: Vec<_> = key.map_or_else(|| by_key.values().collect(), |key| by_key.get(key).into_iter().collect());
        for entry in &woken {
            entry.inbox.lock().receive(Notification::Wake);
            self.push(entry, lane);
        }
        !woken.is_empty()
    }

    fn push(&self, entry: &Arc<ObjectEntry>, lane: Lane) {
        self.queue.upgrade().inspect(|queue| queue.push(entry, lane));
    }

    pub(super) fn contains(&self, key: &Key) -> bool {
        self.by_key.lock().contains_key(key)
    }

    pub(super) fn all(&self) -> Vec<Arc<ObjectEntry>> {
        self.by_key.lock().values().cloned().collect()
    }

    /// Closes every entry. `hand_over` gets the memories of the live objects that no worker has.
    pub(super) fn close(&self, mut hand_over: impl FnMut(Key, ObjectMemory)) {
        let entries = take(&mut *self.by_key.lock());
        for (key, entry) in entries {
            if let Some(memory) = entry.close().current {
                hand_over(key, memory);
            }
        }
    }
}

impl HasQueueState for ObjectEntry {
    fn queue_state(&self) -> &QueueState {
        &self.queue_state
    }
}

/// Subscriptions and background tasks wake the entry.
impl Wake for ObjectEntry {
    fn wake(self: Arc<Self>) {
        let mut inbox = self.inbox.lock();
        if let Some(running) = &mut inbox.running {
            running.is_woken = true;
            return;
        }
        inbox.mark_stale(Reason::Dependency);
        drop(inbox);
        self.entries.upgrade().inspect(|entries| entries.push(&self, Lane::Changed));
    }
}

impl ObjectEntry {
    pub(crate) fn key(&self) -> &Key {
        &self.key
    }

    pub(super) fn health(&self) -> Health {
        self.inbox.lock().health
    }

    /// Dropping the memories ends subscriptions, whose lock comes before the inbox's.
    fn close(&self) -> Memories {
        let mut inbox = self.inbox.lock();
        inbox.is_closed = true;
        take(&mut inbox.memories)
    }

    /// A worker's turn. Whoever stops the work of a slot has the last one, so then this does nothing.
    pub(crate) async fn work(self: &Arc<Self>) -> Option<Timestamp> {
        let handlers = self.handlers.upgrade()?;
        let (context, _work) = (&handlers.context, handlers.context.shutdown.track());
        if context.cluster.is_sharded && context.shutdown.is_stopping() { None } else { self.process().await }
    }

    /// A last try to store what is finished, as the operator stops. `None` if there is nothing.
    pub(crate) fn store_finished_work(self: Arc<Self>) -> Option<impl Future<Output = Option<Timestamp>>> {
        let mut inbox = self.inbox.lock();
        inbox.memories.current.as_ref().filter(|memory| memory.has_unstored_work() || memory.has_counts())?;
        inbox.is_stale = true;
        drop(inbox);
        Some(async move { self.process().await })
    }

    /// Does all that the entry calls for. Returns when it is due again, even if nothing changes.
    async fn process(self: &Arc<Self>) -> Option<Timestamp> {
        let (entries, handlers) = (self.entries.upgrade()?, self.handlers.upgrade()?);
        let (context, removed) = (&handlers.context, CancellationToken::new());
        let (_work, interrupt, found) = (context.shutdown.track(), removed.child_token(), context.store.get(&self.key));
        let (count, is_stale, reason, dropped, mut memories) = {
            let mut inbox = Some(self.inbox.lock()).filter(|inbox| !inbox.is_closed)?;
            if let Some(until) = inbox.loop_pause(found.as_ref()).filter(|_| !context.shutdown.is_stopping()) {
                return Some(until);
            }
            let (interrupt, removed) = (interrupt.clone(), removed.clone());
            inbox.running = Some(Box::new(Running { interrupt, removed, ..Running::default() }));
            let Inbox { memories: Memories { current, .. }, is_wake_requested, .. } = &mut *inbox;
            if let Some(memory) = current
                && take(is_wake_requested)
            {
                memory.extras().is_wake_requested = true;
            }
            let reason = Reason::name(inbox.reason.take());
            (inbox.queued.len(), take(&mut inbox.is_stale), reason, inbox.dropped.take(), take(&mut inbox.memories))
        };
        let round = Mutex::new(Round::begin(memories.current.as_ref().and_then(|memory| memory.wake_at)));
        let worker = Worker { handlers: &handlers, waker: self.clone().into(), interrupt, removed, round };
        let work = async {
            dropped.iter().for_each(|object| on_event::warn_of_overflow(context, object));
            memories.process_departed(&worker, is_stale).await;
            let began = Instant::now();
            for _ in (0..count).take_while(|_| began.elapsed() < EVENT_TIME) {
                let Some(queued) = self.inbox.lock().queued.pop_front() else { break };
                memories.process_queued(&worker, queued).await;
            }
            let object = context.store.get(&self.key);
            if self.requeue_if_behind(&entries) {
                None
            } else {
                memories.process_current(&worker, object, is_stale).await
            }
        };
        let trace = reconcile_span(&context.config.kind, &self.key, reason);
        let reconciled = work.instrument(trace).instrument(context.span(&self.key)).await;
        if let Some((memory, found)) = memories.current.as_mut().zip(found) {
            memory.loops.note(worker.round.into_inner(), context, found);
        }
        self.finish(&entries, memories, reconciled)
    }

    /// Queues the entry again if its inbox is not empty. Returns whether a removal or a restore waits there, which
    /// must be dealt with before the object is reconciled.
    fn requeue_if_behind(self: &Arc<Self>, entries: &Entries) -> bool {
        let mut inbox = self.inbox.lock();
        if inbox.queued.is_empty() {
            inbox.queued = VecDeque::new();
            return false;
        }
        let is_overtaken = inbox.queued.iter().any(|queued| !matches!(queued, Queued::Event(..)));
        inbox.is_stale |= is_overtaken;
        entries.push(self, Lane::Changed);
        is_overtaken
    }

    /// Call this if [`work`](Self::work) has panicked. The object's memory is lost, as in a crash.
    pub(crate) fn recover(&self) {
        let mut inbox = self.inbox.lock();
        (inbox.running, inbox.is_stale) = (None, true);
    }

    /// Hands the memories back, and queues the entry again unless all that happened meanwhile was the worker's doing.
    fn finish(
        self: &Arc<Self>,
        entries: &Entries,
        memories: Memories,
        reconciled: Option<Arc<Object>>,
    ) -> Option<Timestamp> {
        let wake_at = memories.all().filter_map(|memory| memory.wake_at).min();
        let health = memories.all().map(|memory| memory.health).max();
        let mut by_key = entries.by_key.lock();
        let mut inbox = self.inbox.lock();
        let Running { newest, is_woken, .. } = *inbox.running.take()?;
        if inbox.is_closed {
            return None;
        }
        let is_unseen = |newest: Arc<Object>| reconciled.is_none_or(|reconciled| !reconciled.has_same_text(&newest));
        let lane = if newest.as_ref().is_some_and(|newest| newest.terminating) { Lane::Deleted } else { Lane::Changed };
        let is_changed = newest.is_some_and(is_unseen);
        if is_changed || is_woken && memories.all().any(ObjectMemory::has_unseen_changes) {
            inbox.mark_stale(if is_changed { Reason::Changed } else { Reason::Dependency });
            entries.push(self, lane);
        }
        // Notifications come in under both locks, so none is lost between this check and the removal.
        if health.is_none() && !self.queue_state.is_pushed() {
            inbox.is_closed = true;
            by_key.remove(&self.key);
        }
        (inbox.health, inbox.memories) = (health.unwrap_or_default(), memories);
        wake_at
    }
}
