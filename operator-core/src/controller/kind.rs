//! Turns one kind's updates into turns in the queue.

use super::entry::{Notification, ObjectEntry};
use super::{
    memory::ObjectMemory,
    queue::{Lane, Queue},
};
use crate::{
    cache::{
        store::{Listener, Store, Update},
        subscribers::Topic,
    },
    config::{
        handler::{On, WatchEvent},
        kind::KindConfig,
    },
    context::kind::KindContext,
    object::{
        cached::{Key, Object},
        conditions::Health,
    },
};
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc};

pub(crate) struct Controller {
    pub(crate) context: Arc<KindContext>,
    pub(crate) queue: Arc<Queue<ObjectEntry>>,
    /// Whether any handler wants every watch event.
    pub(crate) observes: bool,
    namespaces: Option<Arc<Store>>,
    /// By name, so that an object's going is dealt with before its successor's coming.
    pub(crate) slots: Mutex<HashMap<Key, Arc<ObjectEntry>>>,
}

impl Controller {
    pub(crate) fn new(
        context: Arc<KindContext>,
        queue: Arc<Queue<ObjectEntry>>,
        namespaces: Option<Arc<Store>>,
    ) -> Arc<Self> {
        let observes = context.kind_config.handlers.iter().any(|handler| handler.has(|on| matches!(on, On::Event)));
        Arc::new(Self { context, queue, observes, namespaces, slots: Mutex::default() })
    }

    /// Waits for full caches, hands every object to the queue, and goes on until it is dropped.
    pub(crate) async fn run(self: Arc<Self>, mut carried: HashMap<Key, ObjectMemory>, started: impl FnOnce()) {
        let context = &self.context;
        for store in context.needed.iter().chain(&context.child_stores).chain(&self.namespaces).chain([&context.store])
        {
            store.until_usable().await;
        }
        if context.kind_config.owned.as_ref().is_some_and(|owned| !owned.takes_ready) {
            tracing::warn!(
                kind = context.kind_config.kind.name(),
                "its objects get no `Ready` condition, as `conditions` in its status cannot hold one. Make that a \
                 `Vec<Condition>`, or give the field another name"
            );
        }
        let mut health = context.store.health.subscribe();
        context.store.listen(&self, |object| {
            let event = self.observes.then(|| Notification::Event(object.clone(), WatchEvent::Listed));
            self.notify(object, Lane::Listed, |slot| slot.meet_at_start(object, carried.remove(&object.key), event));
        });
        let relabelling = Arc::new(Relabelling(self.clone()));
        self.namespaces.iter().for_each(|namespaces| namespaces.listen(&relabelling, |_| {}));
        let mourner = crate::children::deletion_warner::ChildDeletionWarner::listen(context);
        started();
        while health.changed().await.is_ok() {
            if context.store.is_usable() {
                // Passes that found the kind paused have asked for no other.
                self.poke(|_| true);
            }
        }
        drop(mourner);
    }

    fn notify(self: &Arc<Self>, object: &Object, lane: Lane, tell: impl FnOnce(&ObjectEntry)) {
        if !self.context.cluster.scope.admits(&object.key) {
            return;
        }
        let mut slots = self.slots.lock();
        let slot = match slots.get(&object.key) {
            Some(slot) => slot,
            None => {
                // The object's own key lies amid memory that its next version frees, and would keep that in pieces.
                let key = Key::new(object.key.namespace(), object.key.name());
                slots.entry(key.clone()).or_insert(ObjectEntry::new(self, key))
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

    pub(crate) fn is_in_scope(&self, key: &Key) -> bool {
        let Some((namespaces, name)) = self.namespaces.as_ref().zip(key.namespace()) else { return true };
        let found =
            namespaces.read(&Topic::Object(Key::new(None, name))).pop().and_then(|namespace| namespace.value().ok());
        found.is_some_and(|namespace| self.context.cluster.scope.labels.matches(&namespace["metadata"]["labels"]))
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
    pub(crate) async fn drain(&self, next: Option<&KindConfig>) -> HashMap<Key, ObjectMemory> {
        let cluster = &self.context.cluster;
        cluster.stopping.cancel();
        let slots: Vec<_> = self.slots.lock().values().cloned().collect();
        let began = tokio::time::Instant::now();
        while slots.iter().any(|slot| slot.is_busy()) {
            if began.elapsed() > cluster.settings.shutdown_timeout {
                cluster.aborting.cancel();
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        let carry = |slot: &Arc<ObjectEntry>| {
            Some((slot.key.clone(), slot.take_life()?.carry_over(&self.context.kind_config, next?)))
        };
        slots.iter().filter_map(carry).collect()
    }

    /// Lets go of every object. Slots refer back to the controller, so dropping it is not enough.
    pub(crate) fn close(&self) {
        let slots = std::mem::take(&mut *self.slots.lock());
        slots.values().for_each(|slot| slot.close());
    }
}

impl Listener for Controller {
    fn update(self: Arc<Self>, update: &Update<'_>) {
        match *update {
            Update::Present { object, event, fresh } => {
                let news = event.filter(|_| self.observes).map(|event| Notification::Event(object.clone(), event));
                let lane = match event {
                    Some(WatchEvent::Listed) => Lane::Listed,
                    Some(WatchEvent::Added) => Lane::Added,
                    _ => Lane::Changed,
                };
                if fresh || news.is_some() {
                    self.notify(object, lane, |slot| slot.tell(news, fresh && object.terminating));
                }
            }
            Update::Removed { object, orphaned, .. } => self.notify(object, Lane::Changed, |slot| {
                slot.tell([Notification::Removed(object.clone(), orphaned)], true)
            }),
            Update::Cascade { object } => self.notify(object, Lane::Changed, ObjectEntry::poke),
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
