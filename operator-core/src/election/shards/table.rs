//! The table of members and their slots, as it is stored on the Lease.

use crate::object::{
    json,
    names::Names,
    slot::{SLOT_COUNT, Slot, Slots, from_ranges, to_ranges},
};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::{Value, json};
use std::{cmp::Reverse, collections::BTreeMap};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Table {
    /// The Lease's holder while this table counts. An older build that takes the Lease leaves the table on it.
    pub(super) holder: String,
    /// Rises with each write, so it shows a restore of etcd.
    pub(super) revision: u64,
    /// By their identity.
    pub(super) members: BTreeMap<String, Entry>,
    /// For each rollout, how many parents may be changing in each slot. They stay with a slot that moves.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) permits: BTreeMap<String, BTreeMap<Slot, usize>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    /// The revision of its last write.
    pub(super) heartbeat: u64,
    /// How long the others must see no heartbeat before they evict it.
    pub(super) seconds: u32,
    #[serde(serialize_with = "write_ranges", deserialize_with = "read_ranges")]
    pub(super) slots: Slots,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) leaving: bool,
    /// For each rollout, how many parents it has. It is there once `permits` covers all its slots.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) parents: BTreeMap<String, usize>,
}

fn write_ranges<S: Serializer>(slots: &Slots, serializer: S) -> Result<S::Ok, S::Error> {
    to_ranges(slots).serialize(serializer)
}

fn read_ranges<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Slots, D::Error> {
    from_ranges(&String::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("these are no slots"))
}

impl Table {
    /// `None` unless shards hold the Lease, and their table is sound.
    pub(crate) fn read(lease: &Value, names: &Names) -> Option<Self> {
        let table: Self = serde_json::from_str(json::text(&lease["metadata"]["annotations"][&names.shards])).ok()?;
        let is_disjoint =
            table.members.values().map(|entry| entry.slots.len()).sum::<usize>() + table.free().len() == SLOT_COUNT;
        (lease["spec"]["holderIdentity"] == table.holder && is_disjoint).then_some(table)
    }

    /// Also renews the Lease, so that a build without shards stands by. With no member left, it frees it.
    pub(super) fn write(&self, lease: &mut Value, names: &Names, now: &str) {
        let seconds = self.members.values().map(|entry| entry.seconds).max();
        let mut set = |path: &[&str], value: Value| json::set(lease, path, seconds.map(|_| value));
        set(&["metadata", "annotations", &names.shards], json!(self).to_string().into());
        set(&["metadata", "labels", &names.shards], "true".into());
        set(&["spec", "holderIdentity"], json!(self.holder));
        set(&["spec", "leaseDurationSeconds"], json!(seconds));
        set(&["spec", "renewTime"], now.into());
    }

    #[cfg(any(test, feature = "cli"))]
    pub(crate) fn owner(&self, slot: Slot) -> Option<&str> {
        self.members.iter().find(|(_, entry)| entry.slots.contains(&slot)).map(|(identity, _)| &**identity)
    }

    pub(super) fn free(&self) -> Slots {
        let mut is_taken = [false; SLOT_COUNT];
        self.members.values().flat_map(|entry| &entry.slots).for_each(|slot| is_taken[usize::from(*slot)] = true);
        (0..=Slot::MAX).filter(|slot| !is_taken[usize::from(*slot)]).collect()
    }

    /// How many slots a member should have. Those that have most get the odd ones, so that few have to move.
    pub(super) fn quota(&self, identity: &str) -> usize {
        let mut staying: Vec<_> = self.members.iter().filter(|(_, entry)| !entry.leaving).collect();
        staying.sort_by_key(|(_, entry)| Reverse(entry.slots.len()));
        let rank = staying.iter().position(|(other, _)| *other == identity);
        rank.map_or(0, |rank| SLOT_COUNT / staying.len() + usize::from(rank < SLOT_COUNT % staying.len()))
    }
}
