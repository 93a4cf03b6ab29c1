//! How a controller with shards takes up the objects of a slot, and lets go of them.

use super::{
    entry::ObjectEntry,
    held_slot::HeldSlots,
    kind::{Controller, FINAL_FLUSH_TIMEOUT, WatchListener},
};
use crate::{
    children::rollout::read_parents,
    context::kind::KindContext,
    object::slot::{Slot, Slots},
    time,
};
use futures::future::join_all;
use std::sync::{Arc, Weak};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

impl Controller {
    /// Opens each new slot, once the caches have what its last owner wrote.
    pub(super) async fn follow_slots(&self, mut slots: watch::Receiver<HeldSlots>) {
        let KindContext { cluster, store, child_stores, .. } = &*self.context;
        if !cluster.is_sharded {
            return;
        }
        let mut health = store.health.subscribe();
        loop {
            let mut wanted = slots.borrow_and_update().clone();
            health.mark_unchanged();
            for store in child_stores {
                store.until_slots_are_listed().await;
            }
            {
                // Slots may have gone meanwhile. While this is borrowed, none does.
                let held = slots.borrow();
                wanted.retain(|slot, one| {
                    held.get(slot).is_some_and(|now| Arc::ptr_eq(&now.write_fence, &one.write_fence))
                });
                self.open_slots(&wanted);
            }
            tokio::select! {
                Ok(()) = slots.changed() => {}
                Ok(()) = health.changed() => {}
                () = self.has_new_listener.notified() => {}
            }
        }
    }

    /// A namespace that cannot be listed holds up only its own objects.
    fn open_slots(&self, slots: &HeldSlots) {
        let KindContext { config, store, rollouts, .. } = &*self.context;
        for (slot, held) in slots {
            self.entries
                .slots
                .lock()
                .entry(*slot)
                .or_insert_with(|| self.entries.handlers.for_slot(held.cluster.clone()));
        }
        let slots: Slots = slots.keys().copied().collect();
        for listener in self.listeners().iter().filter(|listener| store.has_listed_slots(listener.namespace.as_deref()))
        {
            store.with_objects(|objects| {
                let new: Slots = slots.difference(&listener.slots.lock()).copied().collect();
                listener.slots.lock().extend(&new);
                for object in objects.take_while(|_| !new.is_empty()) {
                    if new.contains(&config.slot(&object.key)) && listener.is_in_namespace(object) {
                        self.queue_existing(object, None);
                    }
                }
            });
        }
        for rollout in rollouts.iter().filter(|_| store.has_listed_slots(None)) {
            rollout
                .gain_slots(&slots, |new| read_parents(&self.context, rollout, |key| new.contains(&config.slot(key))));
        }
    }

    fn listeners(&self) -> Vec<Arc<WatchListener>> {
        self.listeners.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// How many slots are open in all namespaces.
    pub(crate) fn open_slot_count(&self) -> usize {
        self.listeners().iter().map(|listener| listener.slots.lock().len()).min().unwrap_or_default()
    }

    /// Lets the handlers of a slot's objects finish, within the limit, stores their progress, and forgets them.
    pub(crate) async fn stop_slot(&self, slot: Slot) {
        let Some(handlers) = self.entries.slots.lock().get(&slot).cloned() else { return };
        let (shutdown, limit) = (&handlers.context.shutdown, self.context.cluster.settings.shutdown_timeout);
        // The next owner will not hear of an object that is gone already, so its cleanup gets a moment.
        let owes_cleanup =
            || self.entries.of_slot(&handlers).iter().any(|entry| self.context.store.get(entry.key()).is_none());
        let began = Instant::now();
        while owes_cleanup() && began.elapsed() < FINAL_FLUSH_TIMEOUT {
            sleep(FINAL_FLUSH_TIMEOUT / 30).await;
        }
        if timeout(limit, shutdown.stop()).await.is_err() {
            tracing::warn!(
                slot,
                "handlers are still at work after {}; they are cancelled, and run again on the slot's next replica",
                time::show(limit)
            );
            shutdown.aborting.cancel();
            // A plain fn cannot be cancelled, so the slot stays here until it returns.
            shutdown.stop().await;
        }
        let unstored = self.entries.of_slot(&handlers).into_iter().filter_map(ObjectEntry::store_finished_work);
        let _ = timeout(FINAL_FLUSH_TIMEOUT, join_all(unstored)).await;
        self.listeners().iter().for_each(|listener| listener.slots.lock().retain(|other| *other != slot));
        self.entries.close_slot(slot);
    }
}
