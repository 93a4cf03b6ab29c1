//! Which objects a replica with shards keeps in a store.

use crate::object::{
    cached::{Key, ParentId},
    kind::KindRef,
    slot::{Slots, slot_of},
};

pub(crate) struct SlotFilter {
    /// The store serves the kind's own handlers.
    pub(crate) by_key: bool,
    /// It serves the parents of its objects.
    pub(crate) by_parent: bool,
}

impl SlotFilter {
    pub(super) fn passes(
        &self,
        held: &Slots,
        kind: &KindRef,
        key: &Key,
        parent: impl FnOnce() -> Option<ParentId>,
    ) -> bool {
        self.by_key && held.contains(&slot_of(kind, key))
            || self.by_parent && parent().is_some_and(|parent| held.contains(&parent.slot()))
    }
}
