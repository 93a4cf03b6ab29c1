//! One name in a kind: the object that has it, those that had it, and the news about them.

use super::{
    kind::Controller,
    memory::ObjectMemory,
    queue::{Lane, QueueState, Queued},
    reconcile::Visit,
};
use crate::{
    config::handler::{On, WatchEvent},
    object::{
        cached::{Key, Object},
        conditions::Health,
    },
    plan::input::Presence,
    time,
    writer::object_writer::WriteError,
};
use jiff::Timestamp;
use parking_lot::Mutex;
use std::{
    sync::Arc,
    task::{Wake, Waker},
};
use tokio_util::sync::CancellationToken;

pub(crate) struct ObjectEntry {
    controller: Arc<Controller>,
    pub(crate) key: Key,
    queue_state: QueueState,
    inbox: Mutex<Inbox>,
}

pub(crate) enum Notification {
    Event(Arc<Object>, WatchEvent),
    /// With whether its children are orphaned.
    Removed(Arc<Object>, bool),
}

#[derive(Default)]
struct Inbox {
    news: Vec<Notification>,
    /// Something other than the object itself has changed.
    is_poked: bool,
    is_closed: bool,
    /// Set during a turn.
    interrupt: Option<CancellationToken>,
    health: Health,
    /// The worker takes them for its turn.
    lives: Lives,
}

#[derive(Default)]
struct Lives {
    current: Option<ObjectMemory>,
    departed: Vec<Departed>,
}

/// An object that has gone or left the watch, and may still be owed something.
struct Departed {
    life: ObjectMemory,
    last: Arc<Object>,
    /// It is known to be gone, and event handlers have been told.
    is_gone: bool,
}

impl Queued for ObjectEntry {
    fn queue_state(&self) -> &QueueState {
        &self.queue_state
    }
}

impl Wake for ObjectEntry {
    fn wake(self: Arc<Self>) {
        self.poke();
        self.controller.queue.push(&self, Lane::Changed);
    }
}

impl ObjectEntry {
    pub(crate) fn new(controller: &Arc<Controller>, key: Key) -> Arc<Self> {
        Arc::new(Self {
            controller: controller.clone(),
            key,
            queue_state: QueueState::default(),
            inbox: Mutex::default(),
        })
    }

    pub(crate) fn meet_at_start(&self, object: &Object, carried: Option<ObjectMemory>, event: Option<Notification>) {
        let mut inbox = self.inbox.lock();
        inbox.lives.current =
            carried.filter(|life| life.uid == object.uid).or(Some(ObjectMemory::new(object.uid.clone(), true)));
        inbox.news.extend(event);
    }

    pub(crate) fn tell(&self, news: impl IntoIterator<Item = Notification>, is_going: bool) {
        let mut inbox = self.inbox.lock();
        inbox.news.extend(news);
        if let Some(interrupt) = inbox.interrupt.clone().filter(|_| is_going) {
            inbox.is_poked = true;
            interrupt.cancel();
        }
    }

    pub(crate) fn poke(&self) {
        self.inbox.lock().is_poked = true;
    }

    pub(crate) fn health(&self) -> Health {
        self.inbox.lock().health
    }

    pub(crate) fn has_unstored_work(&self) -> bool {
        self.inbox.lock().lives.current.as_ref().is_some_and(ObjectMemory::has_unstored_work)
    }

    pub(crate) fn is_busy(&self) -> bool {
        let inbox = self.inbox.lock();
        inbox.interrupt.is_some() || inbox.lives.current.as_ref().is_some_and(ObjectMemory::has_tasks)
    }

    pub(crate) fn take_life(&self) -> Option<ObjectMemory> {
        let mut inbox = self.inbox.lock();
        inbox.is_closed = true;
        inbox.lives.current.take()
    }

    pub(crate) fn close(&self) {
        let mut inbox = self.inbox.lock();
        inbox.is_closed = true;
        let lives = std::mem::take(&mut inbox.lives);
        // Ending subscriptions locks stores, which lock inboxes in turn.
        drop(inbox);
        drop(lives);
    }

    /// A worker's turn. Returns when the next one is due.
    pub(crate) async fn turn(self: &Arc<Self>) -> Option<Timestamp> {
        let interrupt = CancellationToken::new();
        let (news, is_poked, mut lives) = {
            let inbox = &mut *self.inbox.lock();
            if inbox.is_closed {
                return None;
            }
            inbox.interrupt = Some(interrupt.clone());
            (std::mem::take(&mut inbox.news), std::mem::take(&mut inbox.is_poked), std::mem::take(&mut inbox.lives))
        };
        let turn = Turn { slot: self, waker: Waker::from(self.clone()), interrupt, is_poked };
        turn.process_departed(&mut lives).await;
        for news in news {
            turn.take_in(news, &mut lives).await;
        }
        turn.handle(&mut lives).await;

        let all = || lives.current.iter().chain(lives.departed.iter().map(|departed| &departed.life));
        let (wake_at, health) = (all().filter_map(|life| life.wake_at).min(), all().map(|life| life.health).max());
        let mut slots = self.controller.slots.lock();
        let mut inbox = self.inbox.lock();
        (inbox.interrupt, inbox.health) = (None, health.unwrap_or_default());
        if inbox.is_closed {
            drop((inbox, slots));
            return None;
        }
        // News comes in under both locks, so none is lost between this look and the removal.
        if health.is_none() && inbox.news.is_empty() && !self.queue_state.is_pushed() {
            inbox.is_closed = true;
            slots.remove(&self.key);
        }
        inbox.lives = lives;
        wake_at
    }
}

struct Turn<'a> {
    slot: &'a ObjectEntry,
    waker: Waker,
    interrupt: CancellationToken,
    is_poked: bool,
}

impl Turn<'_> {
    fn visit<'a>(&'a self, life: &'a mut ObjectMemory) -> Visit<'a> {
        Visit { context: &self.slot.controller.context, life, waker: &self.waker, interrupt: &self.interrupt }
    }

    fn is_due(&self, life: &ObjectMemory) -> bool {
        self.is_poked || life.wake_at.is_some_and(|at| at <= time::now())
    }

    async fn take_in(&self, news: Notification, lives: &mut Lives) {
        let (Notification::Event(object, _) | Notification::Removed(object, _)) = &news;
        let controller = &self.slot.controller;
        if let Notification::Event(_, event) = news {
            let life = lives.current.get_or_insert_with(|| ObjectMemory::new(object.uid.clone(), false));
            // A late event about an earlier object of this name comes after its going was reported.
            if life.uid == object.uid
                && controller.is_in_scope(&object.key)
                && !controller.context.cluster.stopping.is_cancelled()
            {
                self.visit(life).observe(object, event).await;
            }
            return;
        }
        let known = lives.current.take_if(|life| life.uid == object.uid);
        if known.as_ref().is_some_and(|life| life.was_in_scope) || controller.is_in_scope(&object.key) {
            let mut life = known.unwrap_or_else(|| ObjectMemory::new(object.uid.clone(), false));
            life.wake_at = Some(Timestamp::MIN);
            life.orphan = matches!(news, Notification::Removed(_, true));
            life.stop_tasks();
            lives.departed.push(Departed { life, last: object.clone(), is_gone: false });
            self.process_departed(lives).await;
        }
    }

    async fn process_departed(&self, lives: &mut Lives) {
        for mut departed in std::mem::take(&mut lives.departed) {
            if self.is_due(&departed.life) {
                departed.life.wake_at = None;
                match self.finish_departure(&mut departed).await {
                    Ok(true) => {
                        lives.current = Some(departed.life);
                        continue;
                    }
                    Ok(false) | Err(WriteError::Gone | WriteError::Unreadable(_)) => {}
                    Err(problem) => self.visit(&mut departed.life).postpone_release(&departed.last, &problem),
                }
            }
            if departed.life.wake_at.is_some()
                || departed.life.has_tasks()
                || departed.is_gone && departed.life.health == Health::Waiting
            {
                lives.departed.push(departed);
            }
        }
    }

    /// Returns whether the object has come back.
    async fn finish_departure(&self, departed: &mut Departed) -> Result<bool, WriteError> {
        let (controller, last) = (&self.slot.controller, departed.last.clone());
        let (context, store) = (&controller.context, &controller.context.store);
        let cleans_up = context
            .kind_config
            .handlers
            .iter()
            .any(|handler| handler.has(|on| matches!(on, On::Delete { .. })) || !handler.needs.children.is_empty());
        let mut visit = self.visit(&mut departed.life);
        if !departed.is_gone {
            // Leaving a selector looks just like a deletion.
            if !store.selector.is_empty() && (cleans_up || controller.observes || visit.life.was_held) {
                let found = context.objects(&store.kind).get(&last.key).await;
                let found =
                    found.map_err(|error| WriteError::Failed { code: error.code(), message: error.to_string() })?;
                if let Some(live) = found.filter(|live| live.uid == last.uid) {
                    if live.value().is_ok_and(|live| store.selector.matches(&live["metadata"]["labels"])) {
                        store.written(&live);
                        return Ok(true);
                    }
                    return visit.leave(&live, controller.observes).await.map(|()| false);
                }
            }
            departed.is_gone = true;
            visit.life.health = Health::Succeeded;
            if controller.observes && !context.cluster.stopping.is_cancelled() {
                visit.observe(&last, WatchEvent::Deleted).await;
            }
        }
        if cleans_up {
            visit.pass(&last, Presence::Gone).await;
        }
        Ok(false)
    }

    async fn handle(&self, lives: &mut Lives) {
        let controller = &self.slot.controller;
        let object = controller.context.store.get(&self.slot.key);
        if self.slot.inbox.lock().news.iter().any(|news| matches!(news, Notification::Removed(..))) {
            // That comes first, in the next turn.
            return;
        }
        lives.current.take_if(|life| object.as_ref().is_none_or(|object| object.uid != life.uid));
        let Some(object) = object else { return };
        let life = lives.current.get_or_insert_with(|| ObjectMemory::new(object.uid.clone(), false));
        if !self.is_due(life) && std::ptr::eq(life.settled.as_ptr(), Arc::as_ptr(&object)) {
            return;
        }
        if controller.is_in_scope(&object.key) {
            life.was_in_scope = true;
            self.visit(life).pass(&object, Presence::Here).await;
        } else if life.was_in_scope {
            match self.visit(life).leave(&object, controller.observes).await {
                Err(problem @ WriteError::Failed { .. }) => self.visit(life).postpone_release(&object, &problem),
                Ok(()) if life.wake_at.is_some() => {}
                // Its tasks ask for a turn as they end, and must not run beside their successors.
                _ if life.has_tasks() => life.was_held = false,
                _ => *life = ObjectMemory::new(object.uid.clone(), false),
            }
        }
    }
}
