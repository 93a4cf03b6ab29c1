//! The budget of one `#[child]` function's rollout: which parents count against it, and which wait.
//!
//! Each parent's own state says whether it counts. This is the sum of those, and the queue.

use crate::{
    cache::{
        subscribers::{Subscribers, Topic},
        subscriptions::Subscriptions,
    },
    config::child::Budget,
    object::cached::Key,
    text::listing,
    time,
};
use jiff::Timestamp;
use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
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
    subscribers: Arc<Mutex<Subscribers>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Until then, `changing` may lack the parents that an earlier process changed.
    has_read_parents: bool,
    parents: HashSet<Key>,
    changing: BTreeSet<Key>,
    queued: BTreeMap<Key, Queued>,
    done: usize,
    /// Since when parents have had to wait with none getting ready, and whether that was reported as a stall.
    full_since: Option<(Timestamp, bool)>,
}

struct Queued {
    /// The hash of the children that it waits to apply.
    wanted: u64,
    is_woken: bool,
}

/// How many parents are in each state. `done` counts in this period of leadership.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Counts {
    pub(crate) done: usize,
    pub(crate) changing: usize,
    pub(crate) queued: usize,
}

impl Rollout {
    pub(crate) fn new(handler: usize, id: &str, budget: Budget) -> Self {
        let (subscribers, state) = Default::default();
        Self { handler, name: format!("the rollout of {id}"), budget, subscribers, state }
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
        if !std::mem::replace(&mut state.has_read_parents, true) {
            for (key, is_changing) in read_parents() {
                state.changing.extend(is_changing.then(|| key.clone()));
                state.parents.insert(key);
            }
        }
        if state.changing.contains(parent) || self.room(state) > 0 {
            state.changing.insert(parent.clone());
            self.log(state, "changes this object");
            return true;
        }
        subscriptions.subscribe_among(&self.subscribers, Topic::Object(parent.clone()));
        state.queued.insert(parent.clone(), Queued { wanted, is_woken: false });
        false
    }

    /// Call this after a parent was queued. Once nothing has moved for `patience`, it returns a warning, with the parent
    /// that it is about.
    pub(crate) fn report_wait(&self, patience: Duration, now: Timestamp) -> Option<(Key, String)> {
        let state = &mut *self.state.lock();
        let more = if state.changing.len() > MAX_NAMED { ", …" } else { "" };
        let named = || listing(state.changing.iter().take(MAX_NAMED));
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
                Some((state.changing.first()?.clone(), message))
            }
            Some(_) => None,
        }
    }

    /// Takes `parent` out of the queue, and returns what it waited for.
    pub(crate) fn dequeue(&self, parent: &Key) -> Option<u64> {
        self.state.lock().queued.remove(parent).map(|queued| queued.wanted)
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
        if is_changing == Some(true) {
            state.changing.insert(parent.clone());
        } else if state.changing.remove(parent) {
            (state.done, state.full_since) = (state.done + usize::from(is_changing.is_some()), None);
            self.log(state, "is done with this object");
        }
        let room = self.room(state);
        let next = state.queued.iter_mut().filter(|(_, queued)| !queued.is_woken).take(room).map(|(key, queued)| {
            queued.is_woken = true;
            Topic::Object(key.clone())
        });
        self.subscribers.lock().raise(next, &(Arc::default(), None));
    }

    pub(crate) fn counts(&self) -> Counts {
        let state = self.state.lock();
        Counts { done: state.done, changing: state.changing.len(), queued: state.queued.len() }
    }

    fn room(&self, state: &State) -> usize {
        self.budget.among(state.parents.len()).saturating_sub(state.changing.len())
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
            (Rollout::new(0, "servers", Budget::Percent(25)), |at: usize| Key::new(None, &at.to_string()));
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
}
