//! A slot for as long as this replica has it.

use crate::{client::write_fence::SlotFence, context::cluster::Cluster, object::slot::Slot};
use std::{collections::BTreeMap, sync::Arc};

/// The slots that are to be worked on.
pub(crate) type HeldSlots = BTreeMap<Slot, HeldSlot>;

#[derive(Clone)]
pub(crate) struct HeldSlot {
    pub(crate) write_fence: Arc<SlotFence>,
    /// Its connection obeys that fence.
    pub(crate) cluster: Arc<Cluster>,
}
