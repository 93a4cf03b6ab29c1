//! Turns one kind's updates into turns in the queue.

use super::slot::{News, Slot};
use crate::{
    cache::{
        store::{Listener, Store, Update},
        subscribers::Topic,
    },
    model::{
        conditions::Health,
        object::{Key, Object},
        rules::Rules,
        spec::{On, WatchEvent},
    },
    queue::{Lane, Queue},
    run::{life::Life, served::Served},
};
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc};

pub(crate) struct Controller {
    pub(crate) served: Arc<Served>,
    pub(super) queue: Arc<Queue<Slot>>,
    /// Whether any handler wants every watch event.
    pub(super) observes: bool,
    namespaces: Option<Arc<Store>>,
    /// By name, so that an object's going is dealt with before its successor's coming.
    pub(super) slots: Mutex<HashMap<Key, Arc<Slot>>>,
}

impl Controller {
    pub(super) fn new(served: Arc<Served>, queue: Arc<Queue<Slot>>, namespaces: Option<Arc<Store>>) -> Arc<Self> {
        let observes = served.rules.handlers.iter().any(|spec| spec.has(|on| matches!(on, On::Event)));
        Arc::new(Self { served, queue, observes, namespaces, slots: Mutex::default() })
    }

    /// Waits for full caches, hands every object to the queue, and goes on until it is dropped.
    pub(super) async fn run(self: Arc<Self>, mut carried: HashMap<Key, Life>, started: impl FnOnce()) {
        let served = &self.served;
        for store in served.needed.iter().chain(&served.child_stores).chain(&self.namespaces).chain([&served.store]) {
            store.until_usable().await;
        }
        if served.rules.owned.as_ref().is_some_and(|owned| !owned.takes_ready) {
            tracing::warn!(
                kind = served.rules.kind.name(),
                "its objects get no `Ready` condition, as `conditions` in its status cannot hold one. Make that a \
                 `Vec<Condition>`, or give the field another name"
            );
        }
        let mut health = served.store.health.subscribe();
        served.store.listen(&self, |object| {
            let event = self.observes.then(|| News::Event(object.clone(), WatchEvent::Listed));
            self.notify(object, Lane::Listed, |slot| slot.meet_at_start(object, carried.remove(&object.key), event));
        });
        let relabelling = Arc::new(Relabelling(self.clone()));
        self.namespaces.iter().for_each(|namespaces| namespaces.listen(&relabelling, |_| {}));
        let mourner = super::mourner::Mourner::listen(served);
        started();
        while health.changed().await.is_ok() {
            if served.store.is_usable() {
                // Passes that found the kind paused have asked for no other.
                self.poke(|_| true);
            }
        }
        drop(mourner);
    }

    fn notify(self: &Arc<Self>, object: &Object, lane: Lane, tell: impl FnOnce(&Slot)) {
        if !self.served.env.scope.admits(&object.key) {
            return;
        }
        let mut slots = self.slots.lock();
        let slot = match slots.get(&object.key) {
            Some(slot) => slot,
            None => {
                // The object's own key lies amid memory that its next version frees, and would keep that in pieces.
                let key = Key::new(object.key.namespace(), object.key.name());
                slots.entry(key.clone()).or_insert(Slot::new(self, key))
            }
        };
        tell(slot);
        self.queue.push(slot, lane);
    }

    fn poke(&self, is_concerned: impl Fn(&Key) -> bool) {
        for slot in self.slots.lock().values().filter(|slot| is_concerned(&slot.key)) {
            slot.poke();
            self.queue.push(slot, Lane::Listed);
        }
    }

    pub(super) fn is_in_scope(&self, key: &Key) -> bool {
        let Some((namespaces, name)) = self.namespaces.as_ref().zip(key.namespace()) else { return true };
        let found =
            namespaces.read(&Topic::Object(Key::new(None, name))).pop().and_then(|namespace| namespace.value().ok());
        found.is_some_and(|namespace| self.served.env.scope.labels.matches(&namespace["metadata"]["labels"]))
    }

    /// The objects whose handlers have not all succeeded.
    pub(crate) fn unwell(&self) -> Vec<(Key, Health)> {
        let slots = self.slots.lock();
        slots
            .values()
            .map(|slot| (slot.key.clone(), slot.health()))
            .filter(|(_, health)| *health != Health::Succeeded)
            .collect()
    }

    /// Stops the kind's handlers, and returns what a controller with the handlers of `next` should go on from.
    pub(super) async fn drain(&self, next: Option<&Rules>) -> HashMap<Key, Life> {
        let env = &self.served.env;
        env.stopping.cancel();
        let slots: Vec<_> = self.slots.lock().values().cloned().collect();
        let began = tokio::time::Instant::now();
        while slots.iter().any(|slot| slot.is_busy()) {
            if began.elapsed() > env.settings.shutdown_timeout {
                env.aborting.cancel();
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        let carry =
            |slot: &Arc<Slot>| Some((slot.key.clone(), slot.take_life()?.carry_over(&self.served.rules, next?)));
        slots.iter().filter_map(carry).collect()
    }

    /// Lets go of every object. Slots refer back to the controller, so dropping it is not enough.
    pub(super) fn close(&self) {
        let slots = std::mem::take(&mut *self.slots.lock());
        slots.values().for_each(|slot| slot.close());
    }
}

impl Listener for Controller {
    fn update(self: Arc<Self>, update: &Update<'_>) {
        match *update {
            Update::Present { object, event, fresh } => {
                let news = event.filter(|_| self.observes).map(|event| News::Event(object.clone(), event));
                let lane = match event {
                    Some(WatchEvent::Listed) => Lane::Listed,
                    Some(WatchEvent::Added) => Lane::Added,
                    _ => Lane::Changed,
                };
                if fresh || news.is_some() {
                    self.notify(object, lane, |slot| slot.tell(news, fresh && object.terminating));
                }
            }
            Update::Removed { object, orphaned, .. } => {
                self.notify(object, Lane::Changed, |slot| slot.tell([News::Removed(object.clone(), orphaned)], true))
            }
            Update::Cascade { object } => self.notify(object, Lane::Changed, Slot::poke),
        }
    }
}

/// Has the objects of a namespace looked at when it changes, as it may have entered or left the scope.
struct Relabelling(Arc<Controller>);

impl Listener for Relabelling {
    fn update(self: Arc<Self>, update: &Update<'_>) {
        if let Update::Present { object, fresh: true, .. } = update {
            self.0.poke(|key| key.namespace() == Some(object.key.name()));
        }
    }
}
