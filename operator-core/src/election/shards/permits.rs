//! Divides the budget of a rollout among the slots, so that it holds for all replicas together.

use super::table::Table;
use crate::{
    config::child::Budget,
    object::slot::{Slot, Slots},
};
use std::collections::BTreeMap;

/// How many parents, by slot. A slot with none is left out.
pub(crate) type Counts = BTreeMap<Slot, usize>;

/// How one rollout stands on this replica.
pub(crate) struct Demand {
    pub(crate) id: String,
    pub(crate) budget: Budget,
    /// The slots whose parents have been read. The rest is about these alone.
    pub(crate) known: Slots,
    pub(crate) parents: usize,
    pub(crate) changing: Counts,
    pub(crate) queued: Counts,
}

/// Gives back the permits that the member `me` does not need, and takes those that it needs and the budget has.
pub(super) fn adjust(table: &mut Table, me: &str, demands: &[Demand]) {
    let Some(entry) = table.members.get_mut(me) else { return };
    let mine = entry.slots.clone();
    let complete = demands.iter().filter(|demand| demand.known.is_superset(&mine));
    entry.parents = complete.map(|demand| (demand.id.clone(), demand.parents)).collect();
    for Demand { id, budget, known, changing, queued, .. } in demands {
        // While a slot is not accounted for, any number of its parents may be changing.
        let parents: Option<usize> = table
            .members
            .values()
            .map(|entry| entry.parents.get(id))
            .try_fold(0usize, |sum, count| Some(sum.saturating_add(*count?)));
        let limit = parents
            .filter(|_| table.free().is_empty())
            .map_or(0, |parents| budget.among(parents.min(usize::MAX / 100)));
        let count = |counts: &Counts, slot| counts.get(slot).copied().unwrap_or_default();
        let (permits, wanted) =
            (table.permits.entry(id.clone()).or_default(), |slot| count(changing, slot) + count(queued, slot));
        for slot in mine.intersection(known) {
            permits.insert(*slot, count(permits, slot).clamp(count(changing, slot), wanted(slot)));
        }
        let mut room = permits.values().fold(limit, |room, count| room.saturating_sub(*count));
        for slot in mine.intersection(known) {
            let more = (wanted(slot) - count(permits, slot)).min(room);
            permits.insert(*slot, count(permits, slot) + more);
            room -= more;
        }
        permits.retain(|_, count| *count > 0);
    }
    table.permits.retain(|_, permits| !permits.is_empty());
}
