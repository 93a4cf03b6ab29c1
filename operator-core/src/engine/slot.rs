//! One name in a kind: the object that has it, those that had it, and the news about them.

use super::controller::Controller;
use crate::{
    model::{
        clock,
        conditions::Health,
        object::{Key, Object},
        spec::{On, WatchEvent},
    },
    plan::Presence,
    queue::{Lane, Queued, Ticket},
    run::{life::Life, pass::Visit, session::Unstored},
};
use jiff::Timestamp;
use parking_lot::Mutex;
use std::{
    sync::Arc,
    task::{Wake, Waker},
};
use tokio_util::sync::CancellationToken;

pub(crate) struct Slot {
    controller: Arc<Controller>,
    pub(super) key: Key,
    ticket: Ticket,
    inbox: Mutex<Inbox>,
}

pub(super) enum News {
    Event(Arc<Object>, WatchEvent),
    /// With whether its children are orphaned.
    Removed(Arc<Object>, bool),
}

#[derive(Default)]
struct Inbox {
    news: Vec<News>,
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
    current: Option<Life>,
    departed: Vec<Departed>,
}

/// An object that has gone or left the watch, and may still be owed something.
struct Departed {
    life: Life,
    last: Arc<Object>,
    /// It is known to be gone, and event handlers have been told.
    is_gone: bool,
}

impl Queued for Slot {
    fn ticket(&self) -> &Ticket {
        &self.ticket
    }
}

impl Wake for Slot {
    fn wake(self: Arc<Self>) {
        self.poke();
        self.controller.queue.push(&self, Lane::Changed);
    }
}

impl Slot {
    pub(super) fn new(controller: &Arc<Controller>, key: Key) -> Arc<Self> {
        Arc::new(Self { controller: controller.clone(), key, ticket: Ticket::default(), inbox: Mutex::default() })
    }

    pub(super) fn meet_at_start(&self, object: &Object, carried: Option<Life>, event: Option<News>) {
        let mut inbox = self.inbox.lock();
        inbox.lives.current =
            carried.filter(|life| life.uid == object.uid).or(Some(Life::new(object.uid.clone(), true)));
        inbox.news.extend(event);
    }

    pub(super) fn tell(&self, news: impl IntoIterator<Item = News>, is_going: bool) {
        let mut inbox = self.inbox.lock();
        inbox.news.extend(news);
        if let Some(interrupt) = inbox.interrupt.clone().filter(|_| is_going) {
            inbox.is_poked = true;
            interrupt.cancel();
        }
    }

    pub(super) fn poke(&self) {
        self.inbox.lock().is_poked = true;
    }

    pub(super) fn health(&self) -> Health {
        self.inbox.lock().health
    }

    pub(super) fn has_unstored_work(&self) -> bool {
        self.inbox.lock().lives.current.as_ref().is_some_and(Life::has_unstored_work)
    }

    pub(super) fn is_busy(&self) -> bool {
        let inbox = self.inbox.lock();
        inbox.interrupt.is_some() || inbox.lives.current.as_ref().is_some_and(Life::has_tasks)
    }

    pub(super) fn take_life(&self) -> Option<Life> {
        let mut inbox = self.inbox.lock();
        inbox.is_closed = true;
        inbox.lives.current.take()
    }

    pub(super) fn close(&self) {
        let mut inbox = self.inbox.lock();
        inbox.is_closed = true;
        let lives = std::mem::take(&mut inbox.lives);
        // Ending subscriptions locks stores, which lock inboxes in turn.
        drop(inbox);
        drop(lives);
    }

    /// A worker's turn. Returns when the next one is due.
    pub(super) async fn turn(self: &Arc<Self>) -> Option<Timestamp> {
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
        turn.see_off(&mut lives).await;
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
        if health.is_none() && inbox.news.is_empty() && !self.ticket.is_pushed() {
            inbox.is_closed = true;
            slots.remove(&self.key);
        }
        inbox.lives = lives;
        wake_at
    }
}

struct Turn<'a> {
    slot: &'a Slot,
    waker: Waker,
    interrupt: CancellationToken,
    is_poked: bool,
}

impl Turn<'_> {
    fn visit<'a>(&'a self, life: &'a mut Life) -> Visit<'a> {
        Visit { served: &self.slot.controller.served, life, waker: &self.waker, interrupt: &self.interrupt }
    }

    fn is_due(&self, life: &Life) -> bool {
        self.is_poked || life.wake_at.is_some_and(|at| at <= clock::now())
    }

    async fn take_in(&self, news: News, lives: &mut Lives) {
        let (News::Event(object, _) | News::Removed(object, _)) = &news;
        let controller = &self.slot.controller;
        if let News::Event(_, event) = news {
            let life = lives.current.get_or_insert_with(|| Life::new(object.uid.clone(), false));
            // A late event about an earlier object of this name comes after its going was reported.
            if life.uid == object.uid
                && controller.is_in_scope(&object.key)
                && !controller.served.env.stopping.is_cancelled()
            {
                self.visit(life).observe(object, event).await;
            }
            return;
        }
        let known = lives.current.take_if(|life| life.uid == object.uid);
        if known.as_ref().is_some_and(|life| life.was_in_scope) || controller.is_in_scope(&object.key) {
            let mut life = known.unwrap_or_else(|| Life::new(object.uid.clone(), false));
            life.wake_at = Some(Timestamp::MIN);
            life.orphan = matches!(news, News::Removed(_, true));
            life.stop_tasks();
            lives.departed.push(Departed { life, last: object.clone(), is_gone: false });
            self.see_off(lives).await;
        }
    }

    async fn see_off(&self, lives: &mut Lives) {
        for mut departed in std::mem::take(&mut lives.departed) {
            if self.is_due(&departed.life) {
                departed.life.wake_at = None;
                match self.part_with(&mut departed).await {
                    Ok(true) => {
                        lives.current = Some(departed.life);
                        continue;
                    }
                    Ok(false) | Err(Unstored::Gone | Unstored::Unreadable(_)) => {}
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
    async fn part_with(&self, departed: &mut Departed) -> Result<bool, Unstored> {
        let (controller, last) = (&self.slot.controller, departed.last.clone());
        let (served, store) = (&controller.served, &controller.served.store);
        let cleans_up = served
            .rules
            .handlers
            .iter()
            .any(|spec| spec.has(|on| matches!(on, On::Delete { .. })) || !spec.needs.children.is_empty());
        let mut visit = self.visit(&mut departed.life);
        if !departed.is_gone {
            // Leaving a selector looks just like a deletion.
            if !store.selector.is_empty() && (cleans_up || controller.observes || visit.life.was_held) {
                let found = served.objects(&store.kind).get(&last.key).await;
                let found =
                    found.map_err(|error| Unstored::Failed { code: error.code(), message: error.to_string() })?;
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
            if controller.observes && !served.env.stopping.is_cancelled() {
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
        let object = controller.served.store.get(&self.slot.key);
        if self.slot.inbox.lock().news.iter().any(|news| matches!(news, News::Removed(..))) {
            // That comes first, in the next turn.
            return;
        }
        lives.current.take_if(|life| object.as_ref().is_none_or(|object| object.uid != life.uid));
        let Some(object) = object else { return };
        let life = lives.current.get_or_insert_with(|| Life::new(object.uid.clone(), false));
        if !self.is_due(life) && std::ptr::eq(life.settled.as_ptr(), Arc::as_ptr(&object)) {
            return;
        }
        if controller.is_in_scope(&object.key) {
            life.was_in_scope = true;
            self.visit(life).pass(&object, Presence::Here).await;
        } else if life.was_in_scope {
            match self.visit(life).leave(&object, controller.observes).await {
                Err(problem @ Unstored::Failed { .. }) => self.visit(life).postpone_release(&object, &problem),
                Ok(()) if life.wake_at.is_some() => {}
                // Its tasks ask for a turn as they end, and must not run beside their successors.
                _ if life.has_tasks() => life.was_held = false,
                _ => *life = Life::new(object.uid.clone(), false),
            }
        }
    }
}
