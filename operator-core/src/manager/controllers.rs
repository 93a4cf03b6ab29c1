//! The controllers of one period of leadership, and the queue that they share.

use super::{
    definition::{KindDefinition, OperatorDefinition},
    watches::Watches,
};
use crate::{
    cache::store::Store,
    context::{cluster::Cluster, kind::KindContext, shutdown::Shutdown},
    controller::{entry::ObjectEntry, held_slot::HeldSlots, kind::Controller, memory::ObjectMemory, queue::Queue},
    object::cached::Key,
};
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};
use tokio::sync::watch;

pub(super) struct ControllerSet {
    pub(super) definition: Arc<OperatorDefinition>,
    pub(super) watches: Watches,
    pub(super) cluster: Arc<Cluster>,
    pub(super) shutdown: Shutdown,
    pub(super) queue: Arc<Queue<ObjectEntry>>,
    /// Empty without shards.
    pub(super) slots: watch::Sender<HeldSlots>,
    controllers: Mutex<Vec<Arc<Controller>>>,
    /// How many controllers still wait for their caches.
    starting: AtomicUsize,
}

/// The set counts as starting until this is dropped.
pub(super) struct Starting(Arc<ControllerSet>);

impl Drop for Starting {
    fn drop(&mut self) {
        self.0.starting.fetch_sub(1, Ordering::SeqCst);
    }
}

impl ControllerSet {
    pub(super) fn new(definition: Arc<OperatorDefinition>, watches: Watches, cluster: Arc<Cluster>) -> Arc<Self> {
        let queue = Arc::new(Queue::new(
            cluster.settings.concurrency,
            cluster.connection.metrics().map(|metrics| metrics.queue.clone()),
        ));
        let (shutdown, slots, controllers, starting) = Default::default();
        Arc::new(Self { definition, watches, cluster, shutdown, queue, slots, controllers, starting })
    }

    pub(super) fn has_started(&self) -> bool {
        let held = self.slots.borrow().len();
        let has_slots = || held > 0 && self.all().iter().all(|controller| controller.open_slot_count() == held);
        self.starting.load(Ordering::SeqCst) == 0 && (!self.cluster.is_sharded || has_slots())
    }

    pub(super) fn is_idle(&self) -> bool {
        self.has_started() && self.queue.load() == (0, 0)
    }

    pub(super) fn starting(self: &Arc<Self>) -> Starting {
        self.starting.fetch_add(1, Ordering::SeqCst);
        Starting(self.clone())
    }

    pub(super) fn all(&self) -> Vec<Arc<Controller>> {
        self.controllers.lock().clone()
    }

    /// Adds a controller for `kind`. It works while the returned future is polled.
    pub(super) fn add(
        self: &Arc<Self>,
        kind: KindDefinition,
        store: Arc<Store>,
        memories: HashMap<Key, ObjectMemory>,
    ) -> (Arc<Controller>, impl Future<Output = ()> + use<>) {
        let context = KindContext::new(kind.kind_config, self.cluster.clone(), store, self.shutdown.child());
        let (controller, starting) = (Controller::new(context, kind.code, &self.queue), self.starting());
        self.controllers.lock().push(controller.clone());
        (controller.clone(), controller.run(memories, self.slots.subscribe(), move || drop(starting)))
    }

    pub(super) fn remove(&self, controller: &Arc<Controller>) {
        self.controllers.lock().retain(|other| !Arc::ptr_eq(other, controller));
        controller.context.shutdown.stopping.cancel();
        controller.close();
    }

    /// Cancels all work, and forgets every object.
    pub(super) fn close(&self) {
        self.shutdown.aborting.cancel();
        self.shutdown.stopping.cancel();
        self.all().iter().for_each(|controller| self.remove(controller));
        self.queue.close();
    }
}
