//! What a store knows beside its objects: how its watches are doing, and what became of our applies.

use crate::object::defaults::Defaults;
use jiff::Timestamp;
use std::{sync::Arc, time::Duration};
use tokio::time::Instant;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct WatchStatus {
    /// The store is full, and handlers may act on it.
    pub(crate) usable: bool,
    pub(crate) problem: Option<String>,
    /// The problem is that the cluster does not serve the kind.
    pub(crate) is_unserved: bool,
    pub(crate) status_subresource: bool,
    pub(crate) defaults: Arc<Defaults>,
    /// How often the watch was asked to catch up with the server, and which of these requests it has last met.
    pub(crate) asked: u32,
    pub(crate) answered: u32,
    /// How often the replica has gained slots, and which of these gains the last listing came after.
    pub(crate) gains: u32,
    pub(crate) listed_gains: u32,
}

impl WatchStatus {
    /// Whether the store may lack objects of new slots, or have old versions. It stays usable for the other slots.
    pub(crate) fn lacks_slots(&self) -> bool {
        self.gains != self.listed_gains
    }

    pub(crate) fn is_current(&self) -> bool {
        self.usable && self.answered == self.asked
    }
}

/// When a watch last did anything, failing included, and when it last heard from the server.
pub(crate) struct WatchActivity {
    pub(crate) active: Instant,
    pub(crate) heard: Instant,
}

/// How the server stored a child, where that is not as we applied it.
#[derive(Clone)]
pub(crate) struct Alteration {
    pub(crate) digest: String,
    /// The delay after which it is applied again, and the time of that.
    pub(crate) recheck: Option<(Duration, Timestamp)>,
}
