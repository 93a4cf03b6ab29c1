//! The budget of one `#[child]` function's rollout: which parents count against it, and which wait.
//!
//! Each parent's own state says whether it counts. This is the sum of those, and the queue. With shards, the room comes
//! from the Lease, as permits for each slot.

use crate::{
    cache::{
        subscribers::{Subscribers, Topic},
        subscriptions::Subscriptions,
    },
    config::{child::Budget, kind::KindConfig},
    election::shards::permits::{self, Demand},
    object::{
        cached::Key,
        slot::{Slot, Slots},
    },
    text::listing,
    time,
};
use jiff::Timestamp;
use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

/// How many parents a message names.
const MAX_NAMED: usize = 5;

pub(crate) struct Rollout {
    pub(crate) handler: usize,
    /// Like "the rollout of servers".
    name: String,
    budget: Budget,
    /// The parents' kind, if replicas share them.
    sharded: Option<Arc<KindConfig>>,
    subscribers: Arc<Mutex<Subscribers>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Until then, `changing` may lack the parents that an earlier process changed.
    has_read_parents: bool,
    parents: HashSet<Key>,
    changing: BTreeMap<Key, Slot>,
    queued: BTreeMap<Key, Queued>,
    done: usize,
    /// With shards: the slots whose parents have been read, and how many may be changing in each.
    known: Slots,
    permits: permits::Counts,
    /// Since when parents have had to wait with none getting ready, and whether that was reported as a stall.
    full_since: Option<(Timestamp, bool)>,
}

struct Queued {
    /// The hash of the children that it waits to apply.
    wanted: u64,
    turn: Turn,
    /// 0 without shards.
    slot: Slot,
}

#[derive(Clone, Copy, PartialEq)]
enum Turn {
    Waiting,
    Woken,
    /// With shards: its function runs, and must still find the permit when it asks.
    Running,
    /// It was woken and did not ask, as when it is paused. Its permit goes to another.
    Passed,
}

/// How many parents are in each state. `done` counts in this period of leadership.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Counts {
    pub(crate) done: usize,
    pub(crate) changing: usize,
    pub(crate) queued: usize,
}

impl Rollout {
    pub(crate) fn new(handler: usize, id: &str, budget: Budget, sharded: Option<Arc<KindConfig>>) -> Self {
        let (subscribers, state) = Default::default();
        Self { handler, name: format!("the rollout of {id}"), budget, sharded, subscribers, state }
    }

    /// Returns whether `parent` may change now. If not, `subscriptions` is woken when there is room.
    ///
    /// `read_parents` is called once, and gives every parent with whether it counts against the budget.
    pub(crate) fn admit(
        &self,
        parent: &Key,
        wanted: u64,
        subscriptions: &Subscriptions,
        read_parents: impl FnOnce() -> Vec<(Key, bool)>,
    ) -> bool {
        let state = &mut *self.state.lock();
        if self.sharded.is_none() && !std::mem::replace(&mut state.has_read_parents, true) {
            self.add(state, read_parents());
        }
        let slot = self.slot(parent);
        if state.changing.contains_key(parent) || self.room(state, slot) > 0 {
            state.queued.remove(parent);
            state.changing.insert(parent.clone(), slot);
            self.log(state, "changes this object");
            return true;
        }
        subscriptions.subscribe_among(&self.subscribers, Topic::Object(parent.clone()));
        state.queued.insert(parent.clone(), Queued { wanted, turn: Turn::Waiting, slot });
        false
    }

    /// Call this after a parent was queued. Once nothing has moved for `patience`, it returns a warning, with the parent
    /// that it is about.
    pub(crate) fn report_wait(&self, patience: Duration, now: Timestamp) -> Option<(Key, String)> {
        let state = &mut *self.state.lock();
        let more = if state.changing.len() > MAX_NAMED { ", …" } else { "" };
        let named = || match self.sharded {
            Some(_) => listing(
                state.changing.keys().take(MAX_NAMED).map(Key::to_string).chain(["those of other replicas".into()]),
            ),
            None => listing(state.changing.keys().take(MAX_NAMED)),
        };
        let awaited =
            || format!("at its budget of {}, and goes on when one of these is ready: {}{more}", self.budget, named());
        match state.full_since {
            None => {
                tracing::info!("{} is {}", self.name, awaited());
                state.full_since = Some((now, false));
                None
            }
            Some((since, false)) if time::between(since, now) >= patience => {
                let message =
                    format!("{} has stopped {}. If the build is at fault, go back to the last", self.name, awaited());
                state.full_since = Some((since, true));
                Some((state.changing.first_key_value()?.0.clone(), message))
            }
            Some(_) => None,
        }
    }

    /// Takes `parent` out of the queue, and returns what it waited for.
    pub(crate) fn dequeue(&self, parent: &Key) -> Option<u64> {
        let queued = &mut self.state.lock().queued;
        if self.sharded.is_none() {
            return queued.remove(parent).map(|queued| queued.wanted);
        }
        let queued = queued.get_mut(parent)?;
        queued.turn = Turn::Running;
        Some(queued.wanted)
    }

    /// Takes in whether `parent` counts against the budget, or with `None` that it is no parent any more.
    ///
    /// Every reconcile ends with this, so a parent that was woken and did not use the room passes it on.
    pub(crate) fn update(&self, parent: &Key, is_changing: Option<bool>) {
        let state = &mut *self.state.lock();
        if is_changing.is_some() {
            state.parents.insert(parent.clone());
        } else {
            state.parents.remove(parent);
            state.queued.remove(parent);
        }
        match state.queued.get_mut(parent) {
            Some(queued) if queued.turn == Turn::Woken => queued.turn = Turn::Passed,
            Some(queued) if queued.turn == Turn::Running => drop(state.queued.remove(parent)),
            _ => {}
        }
        if is_changing == Some(true) {
            state.changing.insert(parent.clone(), self.slot(parent));
        } else if state.changing.remove(parent).is_some() {
            (state.done, state.full_since) = (state.done + usize::from(is_changing.is_some()), None);
            self.log(state, "is done with this object");
        }
        if !state.queued.is_empty() {
            self.wake(state, self.slot(parent));
        }
    }

    /// Takes in the parents of new slots. `read_parents` is as for [`admit`](Self::admit).
    pub(crate) fn gain_slots(&self, slots: &Slots, read_parents: impl FnOnce(&Slots) -> Vec<(Key, bool)>) {
        let state = &mut *self.state.lock();
        let new: Slots = slots.difference(&state.known).copied().collect();
        if !new.is_empty() {
            self.add(state, read_parents(&new));
            state.known.extend(new);
        }
    }

    pub(crate) fn lose_slots(&self, slots: &Slots) {
        let state = &mut *self.state.lock();
        state.known.retain(|slot| !slots.contains(slot));
        state.permits.retain(|slot, _| !slots.contains(slot));
        state.parents.retain(|parent| !slots.contains(&self.slot(parent)));
        state.changing.retain(|_, slot| !slots.contains(slot));
        state.queued.retain(|_, queued| !slots.contains(&queued.slot));
    }

    /// What to ask of the Lease. The permits beyond that are given up first, as another replica may get them.
    pub(crate) fn demand(&self, id: String) -> Demand {
        fn count(slots: impl Iterator<Item = Slot>) -> permits::Counts {
            let mut counts = permits::Counts::new();
            slots.for_each(|slot| *counts.entry(slot).or_default() += 1);
            counts
        }
        let state = &mut *self.state.lock();
        let (changing, queued) = (
            count(state.changing.values().copied()),
            count(state.queued.values().filter(|queued| queued.turn != Turn::Passed).map(|queued| queued.slot)),
        );
        for (slot, permits) in &mut state.permits {
            *permits = (*permits).min([&changing, &queued].iter().filter_map(|counts| counts.get(slot)).sum());
        }
        Demand { id, budget: self.budget, known: state.known.clone(), parents: state.parents.len(), changing, queued }
    }

    pub(crate) fn permit(&self, mut permits: permits::Counts) {
        let state = &mut *self.state.lock();
        permits.retain(|slot, _| state.known.contains(slot));
        state.permits.clone_from(&permits);
        permits.into_keys().for_each(|slot| self.wake(state, slot));
    }

    fn add(&self, state: &mut State, parents: Vec<(Key, bool)>) {
        for (key, is_changing) in parents {
            state.changing.extend(is_changing.then(|| (key.clone(), self.slot(&key))));
            state.parents.insert(key);
        }
    }

    fn wake(&self, state: &mut State, slot: Slot) {
        let room = self.room(state, slot);
        let waiting = state.queued.iter_mut().filter(|(_, queued)| queued.turn == Turn::Waiting && queued.slot == slot);
        let next = waiting.take(room).map(|(key, queued)| {
            queued.turn = Turn::Woken;
            Topic::Object(key.clone())
        });
        self.subscribers.lock().raise(next, &(Arc::default(), None));
    }

    pub(crate) fn counts(&self) -> Counts {
        let state = self.state.lock();
        Counts { done: state.done, changing: state.changing.len(), queued: state.queued.len() }
    }

    fn slot(&self, parent: &Key) -> Slot {
        self.sharded.as_ref().map_or(0, |kind| kind.slot(parent))
    }

    fn room(&self, state: &State, slot: Slot) -> usize {
        if self.sharded.is_none() {
            return self.budget.among(state.parents.len()).saturating_sub(state.changing.len());
        }
        let changing = state.changing.values().filter(|other| **other == slot).count();
        state.permits.get(&slot).map_or(0, |permits| permits.saturating_sub(changing))
    }

    fn log(&self, state: &State, what: &str) {
        let (done, changing, queued) = (state.done, state.changing.len(), state.queued.len());
        tracing::info!("{} {what}: {done} done, {changing} changing, {queued} queued", self.name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::task::Waker;

    #[test]
    fn earlier_changes_count_and_unused_room_is_passed_on() {
        let (rollout, key) =
            (Rollout::new(0, "servers", Budget::Percent(25), None), |at: usize| Key::new(None, &at.to_string()));
        let waits: Vec<_> = (0..9).map(|_| Subscriptions::new(Waker::noop().clone())).collect();
        let admit = |at| rollout.admit(&key(at), 7, &waits[at], || (0..9).map(|at| (key(at), at == 8)).collect());
        let woken = || Vec::from_iter((0..9).filter(|at| waits[*at].changes.is_raised()));
        assert_eq!([0, 1, 2, 3, 8].map(admit), [true, false, false, false, true]);

        rollout.update(&key(4), Some(false));
        assert_eq!(woken(), [0; 0]);
        rollout.update(&key(8), Some(false));
        assert_eq!(woken(), [1]);
        rollout.update(&key(1), None);
        assert_eq!(woken(), [1, 2]);
        assert_eq!((rollout.dequeue(&key(2)), admit(2), admit(4)), (Some(7), true, false));
        assert_eq!(rollout.counts(), Counts { done: 1, changing: 2, queued: 2 });
    }

    #[test]
    fn with_shards_a_permit_is_kept_while_the_function_runs_and_not_for_a_parent_that_passes() {
        let kind = crate::config::fixtures::kind_config(Vec::new());
        let (parent, waits) = (Key::new(None, "a"), Subscriptions::new(Waker::noop().clone()));
        let (rollout, slot) = (Rollout::new(0, "servers", Budget::Parents(1), Some(kind.clone())), kind.slot(&parent));
        let (admit, wanted) =
            (|| rollout.admit(&parent, 7, &waits, Vec::new), || rollout.demand(String::new()).queued.len());
        rollout.gain_slots(&[slot].into(), |_| vec![(parent.clone(), false)]);
        assert_eq!((admit(), wanted()), (false, 1));
        rollout.permit([(slot, 1)].into());
        rollout.update(&parent, Some(false));
        assert_eq!((wanted(), admit()), (0, false));

        rollout.permit([(slot, 1)].into());
        assert_eq!((rollout.dequeue(&parent), wanted(), admit(), wanted()), (Some(7), 1, true, 0));
    }
}
