//! The rules for one replica with shards: what it writes to the Lease that it sees. No I/O, and no clock but the given.
//!
//! A replica works on a slot only after a write that gives it the slot was answered, and writes a slot away only after
//! its work on it has ended. Every write is conditional. So it does not matter whether an unanswered one was stored.

use super::{
    permits::{self, Counts, Demand},
    table::Table,
};
use crate::{
    election::{
        Timing,
        record::{Candidate, Record, Write},
        state::ElectionState,
    },
    object::{
        names::Names,
        slot::{SLOT_COUNT, Slots},
    },
    time,
};
use serde_json::Value;
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::time::Instant;

pub(super) struct Member {
    names: Arc<Names>,
    timing: Timing,
    /// For when shards do not hold the Lease, and for priorities.
    pub(super) election: ElectionState,
    table: Option<Table>,
    /// Each member's heartbeat, with when it last changed before our eyes.
    heartbeats: BTreeMap<String, (u64, Instant)>,
    /// When the last answered write began. `None` outside a period of membership.
    renewed: Option<Instant>,
    joins_from: Option<Instant>,
    /// Those who start a table wait a moment for the others, or the first would load all objects.
    claims_from: Option<Instant>,
    /// The slots that it works on, and those whose work it is ending.
    pub(super) open: Slots,
    pub(super) stopping: Slots,
    pub(super) is_leaving: bool,
}

/// A write of the Lease. Once it is answered, hand it to [`Member::confirm`].
pub(super) struct Proposal {
    pub(super) lease: Value,
    pub(super) evicted: Vec<String>,
    began: Instant,
}

impl Member {
    pub(super) fn new(me: Candidate, timing: Timing, names: Arc<Names>) -> Self {
        let (table, heartbeats, renewed, joins_from, claims_from, open, stopping) = Default::default();
        let election = ElectionState::new(me);
        Self {
            names,
            timing,
            election,
            table,
            heartbeats,
            renewed,
            joins_from,
            claims_from,
            open,
            stopping,
            is_leaving: false,
        }
    }

    fn identity(&self) -> &str {
        &self.election.me.identity
    }

    pub(super) fn is_active(&self) -> bool {
        self.renewed.is_some()
    }

    /// Takes in the Lease. Returns why an active member must stop all work, if it must.
    pub(super) fn observe(&mut self, lease: Option<&Value>, now: Instant) -> Option<&'static str> {
        self.election.observe(lease.map(|lease| Record::read(lease, &self.names)), now);
        let table = lease.and_then(|lease| Table::read(lease, &self.names));
        let has_gone_back = self
            .table
            .as_ref()
            .zip(table.as_ref())
            .is_some_and(|(old, new)| old.holder == new.holder && new.revision < old.revision);
        if has_gone_back {
            // The others may not have seen that yet, and still work on slots that are now listed as ours or as free.
            self.joins_from = Some(now + self.timing.duration);
        }
        if has_gone_back || self.table.as_ref().map(|old| &old.holder) != table.as_ref().map(|new| &new.holder) {
            self.heartbeats.clear();
        }
        let members = table.iter().flat_map(|table| &table.members);
        let dated = members.map(|(identity, entry)| {
            let known = self.heartbeats.get(identity).filter(|(heartbeat, _)| *heartbeat == entry.heartbeat);
            (identity.clone(), known.copied().unwrap_or((entry.heartbeat, now)))
        });
        (self.heartbeats, self.table) = (dated.collect(), table);

        let problem = match self.table.as_ref().map(|table| table.members.get(self.identity())) {
            None => "it was deleted, edited or taken",
            Some(_) if has_gone_back => "it has gone back in time",
            Some(None) => "the others have evicted this replica",
            Some(Some(entry)) if !entry.slots.is_superset(&self.open) || !entry.slots.is_superset(&self.stopping) => {
                "it was edited"
            }
            Some(Some(_)) => return None,
        };
        self.is_active().then_some(problem)
    }

    /// Moves the slots beyond this member's share to `stopping`, and returns them.
    pub(super) fn shed(&mut self) -> Slots {
        let quota = self.table.as_ref().filter(|_| !self.is_leaving).map_or(0, |table| table.quota(self.identity()));
        let surplus: Slots = self.open.iter().skip(quota).copied().collect();
        self.open.retain(|slot| !surplus.contains(slot));
        self.stopping.extend(&surplus);
        surplus
    }

    /// `lease` is the one that was last observed, or a blank one. `None` if there is no need to write.
    pub(super) fn propose(&self, mut lease: Value, demands: &[Demand], now: Instant) -> Option<Proposal> {
        let me = &self.election.me;
        let is_ours = Record::read(&lease, &self.names).holder.is_some_and(|holder| holder.priority == me.priority);
        let stays_out = !self.is_active() && (self.is_leaving || self.election.outranked_by(now).is_some());
        let table = match self.table.clone().filter(|_| is_ours || self.is_active()) {
            Some(table) if table.members.contains_key(self.identity()) || !stays_out => table,
            _ => match if stays_out { self.election.on_leaving() } else { self.election.as_standby(now) }? {
                Write::Take => {
                    let holder = format!("shards_{:016x}", fastrand::u64(..));
                    Write::Take.apply(&mut lease, &Candidate { identity: holder.clone(), ..me.clone() }, &self.names);
                    Table { holder, ..Table::default() }
                }
                other => {
                    other.apply(&mut lease, me, &self.names);
                    return Some(Proposal { lease, evicted: Vec::new(), began: now });
                }
            },
        };
        if self.joins_from.is_some_and(|from| now < from) {
            return None;
        }
        let (mut next, evicted) = self.next_table(table.clone(), demands, stays_out || self.is_leaving, now);
        let interval = self.timing.retry.max(self.timing.renew_deadline / 4);
        if next == table && self.renewed.is_some_and(|renewed| now - renewed < interval) {
            return None;
        }
        next.revision = next.revision.saturating_add(1);
        next.members.get_mut(self.identity()).into_iter().for_each(|entry| entry.heartbeat = next.revision);
        next.write(&mut lease, &self.names, &format!("{:.6}", time::now()));
        Some(Proposal { lease, evicted, began: now })
    }

    fn next_table(&self, mut table: Table, demands: &[Demand], is_leaving: bool, now: Instant) -> (Table, Vec<String>) {
        let is_silent = |identity: &String, seconds: u32| {
            let since = self.heartbeats.get(identity).map(|(_, since)| *since);
            identity != self.identity() && since.is_some_and(|since| now - since >= Duration::from_secs(seconds.into()))
        };
        let evicted = table
            .members
            .extract_if(.., |identity, entry| is_silent(identity, entry.seconds))
            .map(|(identity, _)| identity)
            .collect();
        let is_founding = !self.is_active() && table.free().len() == SLOT_COUNT;
        let entry = table.members.entry(self.identity().into()).or_default();
        let had = entry.slots.clone();
        (entry.seconds, entry.leaving) = (self.timing.duration.as_millis().div_ceil(1000) as u32, is_leaving);

        let may_claim = !is_founding && self.claims_from.is_none_or(|from| now >= from);
        let lacking = if may_claim { table.quota(self.identity()).saturating_sub(self.open.len()) } else { 0 };
        let mut slots: Slots = self.open.union(&self.stopping).copied().collect();
        let claimed: Vec<_> = had.difference(&slots).copied().chain(table.free()).take(lacking).collect();
        slots.extend(claimed);
        if is_leaving && slots.is_empty() {
            table.members.remove(self.identity());
        }
        table.members.get_mut(self.identity()).into_iter().for_each(|entry| entry.slots.clone_from(&slots));
        permits::adjust(&mut table, self.identity(), demands);
        (table, evicted)
    }

    /// Returns the slots that may be opened now, or `None` if the write was not a member's.
    pub(super) fn confirm(&mut self, proposal: &Proposal, now: Instant) -> Option<Slots> {
        let was_active = self.renewed.take().is_some();
        self.observe(Some(&proposal.lease), now);
        let (table, identity) = (self.table.as_ref()?, &self.election.me.identity);
        let entry = table.members.get(identity)?;
        if !was_active && table.free().len() == SLOT_COUNT {
            self.claims_from = Some(now + self.timing.retry / 2);
        }
        let opened: Slots = entry
            .slots
            .iter()
            .filter(|slot| !self.open.contains(slot) && !self.stopping.contains(slot))
            .copied()
            .collect();
        self.open.extend(&opened);
        self.renewed = Some(proposal.began);
        Some(opened)
    }

    /// For a rollout, how many parents may be changing in each of this member's open slots.
    pub(super) fn permits(&self, id: &str) -> Counts {
        let all = self.table.iter().filter_map(|table| table.permits.get(id)).flatten();
        all.filter(|(slot, _)| self.open.contains(slot)).map(|(slot, count)| (*slot, *count)).collect()
    }

    /// It must not write the Lease again before all its work has ended.
    pub(super) fn deactivate(&mut self) {
        (self.renewed, self.open, self.stopping) = Default::default();
    }
}
