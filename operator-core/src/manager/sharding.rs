//! The work of a replica with shards: which stores hold only its share, and how slots come and go.

use super::{
    controllers::ControllerSet,
    definition::OperatorDefinition,
    watches::{Watches, server_selector},
};
use crate::{
    cache::{slot_filter::SlotFilter, store::Store},
    client::write_fence::{SlotFence, WriteFence},
    config::kind::KindConfig,
    context::{cluster::Cluster, rollout::Rollout, stores::Stores},
    controller::held_slot::HeldSlot,
    election::shards::{
        membership::Work,
        permits::{Counts, Demand},
    },
    object::slot::{Slot, Slots},
    text::listing,
};
use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use std::sync::Arc;

/// Has each store keep only the objects of this replica's slots, unless something needs it whole.
pub(super) fn filter_stores(watches: &mut Watches, definition: &OperatorDefinition) {
    watches.is_sharded = true;
    let (stores, mut whole) = (&watches.stores, Vec::new());
    let is_typed = |id: &String| definition.kinds.iter().any(|kind| kind.kind_config.kind.id() == *id);
    let has_pinned_dynamic_kind =
        definition.is_dynamic() && definition.options.kinds.iter().any(|(id, kind)| kind.pinned && !is_typed(id));
    for store in &stores.all {
        let is_it = |other: &Arc<Store>| Arc::ptr_eq(other, store);
        let kinds = || definition.kinds.iter().map(|kind| &*kind.kind_config);
        let handled =
            kinds().find(|config| watches.find(&config.kind, &server_selector(definition, config)).is_some_and(is_it));
        let makes_these = |config: &&KindConfig| {
            let mut made = config.handlers.iter().flat_map(|handler| &handler.needs.children);
            made.any(|kind| Stores::find(&stores.children, kind).is_some_and(is_it))
        };
        let reason = if stores.caches.iter().any(|(_, other)| is_it(other)) {
            "a Cache or an Owner reads them"
        } else if stores.indexes.iter().any(|(_, other)| is_it(other)) {
            "an index reads them"
        } else if stores.namespaces.iter().any(is_it) {
            "their labels decide the scope"
        } else if kinds().filter(makes_these).chain(handled).any(|config| config.is_pinned) || has_pinned_dynamic_kind {
            "they or their parents are pinned"
        } else if handled.is_some_and(|config| config.handlers.iter().any(|handler| handler.external_type.is_some())) {
            "no two may have the same outside resource"
        } else {
            let by_parent = stores.children.iter().any(|(_, other)| is_it(other));
            store.slot_filter.get_or_init(|| SlotFilter { by_key: handled.is_some(), by_parent });
            continue;
        };
        whole.push(format!("{} ({reason})", store.kind.id()));
    }
    for config in definition.kinds.iter().map(|kind| &kind.kind_config) {
        if let Some(handler) = config.handlers.iter().find(|handler| handler.imports) {
            tracing::info!("all {} stay on one replica, as {} has `import`", config.kind.id(), handler.id);
        }
    }
    whole.extend(definition.is_dynamic().then(|| "the kinds of DynamicObject handlers".into()));
    if !whole.is_empty() {
        tracing::info!(
            "every replica caches all of these, so shards do not lower the memory for them: {}",
            listing(whole)
        );
    }
}

/// The slots of one period of membership. Dropping it closes their write fences, and forgets their objects.
pub(super) struct Shard {
    pub(super) controllers: Arc<ControllerSet>,
    pub(super) write_fence: Arc<WriteFence>,
}

impl Shard {
    /// Those of the handled kinds and of their children.
    fn stores(&self) -> Vec<Arc<Store>> {
        let ControllerSet { definition, watches, .. } = &*self.controllers;
        let typed = definition
            .kinds
            .iter()
            .filter_map(|kind| watches.find(&kind.kind_config.kind, &server_selector(definition, &kind.kind_config)));
        let discovered = self.controllers.all().into_iter().map(|controller| controller.context.store.clone());
        let mut stores: Vec<_> =
            typed.chain(watches.stores.children.iter().map(|(_, store)| store)).cloned().chain(discovered).collect();
        stores.sort_by_key(Arc::as_ptr);
        stores.dedup_by_key(|store| Arc::as_ptr(store));
        stores
    }

    /// Calls `visit` with each rollout and its name on the Lease.
    fn for_rollouts(&self, mut visit: impl FnMut(&Rollout, String)) {
        for controller in self.controllers.all() {
            let config = &controller.context.config;
            controller.context.rollouts.iter().for_each(|rollout| {
                visit(rollout, format!("{}/{}", config.kind.id(), config.handlers[rollout.handler].id))
            });
        }
    }
}

impl Work for Shard {
    fn open(&self, slots: &Slots) {
        if slots.is_empty() {
            return;
        }
        self.stores().iter().for_each(|store| store.gain_slots(slots));
        let hold = |slot: &Slot| {
            let (write_fence, cluster) = (SlotFence::new(self.write_fence.clone()), &*self.controllers.cluster);
            let connection = cluster.connection.with_write_fence(Some(write_fence.clone()));
            (*slot, HeldSlot { write_fence, cluster: Arc::new(Cluster { connection, ..cluster.clone() }) })
        };
        self.controllers.slots.send_modify(|held| held.extend(slots.iter().map(hold)));
    }

    fn stop(&self, slot: Slot) -> BoxFuture<'_, ()> {
        let mut held = None;
        self.controllers.slots.send_modify(|slots| held = slots.remove(&slot));
        // It closes even if the future is dropped.
        let held = held.map(CloseOnDrop);
        async move {
            join_all(self.controllers.all().iter().map(|controller| controller.stop_slot(slot))).await;
            drop(held);
        }
        .boxed()
    }

    fn forget(&self, slots: &Slots) {
        if !slots.is_empty() {
            self.for_rollouts(|rollout, _| rollout.lose_slots(slots));
            self.stores().iter().for_each(|store| store.lose_slots(slots));
        }
    }

    fn demands(&self) -> Vec<Demand> {
        let mut demands = Vec::new();
        self.for_rollouts(|rollout, id| demands.push(rollout.demand(id)));
        demands
    }

    fn permit(&self, wanted: &str, permits: Counts) {
        self.for_rollouts(|rollout, id| {
            if id == wanted {
                rollout.permit(permits.clone());
            }
        });
    }
}

struct CloseOnDrop(HeldSlot);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.write_fence.close();
    }
}

impl Drop for Shard {
    fn drop(&mut self) {
        self.controllers.slots.send_replace(Default::default()).values().for_each(|held| held.write_fence.close());
        self.forget(&(0..=Slot::MAX).collect());
    }
}
