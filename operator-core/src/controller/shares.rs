//! Divides the workers between kinds, namespaces and deletions.
//!
//! Those that have work take turns. A handler cannot be preempted, so the last few workers are also kept for whoever
//! has none.

use std::{
    collections::{HashMap, VecDeque},
    hash::Hash,
};

/// What a piece of work counts towards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Share {
    pub(crate) class: Class,
    /// A hash of its name.
    pub(crate) namespace: u32,
}

/// A kind's deletions count apart from its other work, so that neither can hold up the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Class {
    /// A hash of its id.
    pub(crate) kind: u32,
    pub(crate) is_deletion: bool,
}

/// Who has the workers.
pub(super) struct Usage {
    workers: usize,
    working: Vec<Share>,
}

impl Usage {
    pub(super) fn new(workers: usize) -> Self {
        Self { workers, working: Vec::new() }
    }

    pub(super) fn working(&self) -> usize {
        self.working.len()
    }

    pub(super) fn take(&mut self, share: Share) {
        self.working.push(share);
    }

    pub(super) fn give_back(&mut self, share: Share) {
        self.working.iter().position(|other| *other == share).map(|at| self.working.swap_remove(at));
    }

    fn free(&self) -> usize {
        self.workers.saturating_sub(self.working.len())
    }

    /// The last sixteenth is for a class that has no worker.
    fn admits_class(&self, class: Class) -> bool {
        self.free() > self.workers / 16 || self.working.iter().all(|other| other.class != class)
    }

    /// The last eighth is for a namespace that has none in its class.
    fn admits(&self, share: Share) -> bool {
        self.free() > self.workers / 8 || !self.working.contains(&share)
    }
}

/// Waiting items: the classes take turns, and within each the namespaces do.
pub(super) struct Waiting<T>(RoundRobin<Class, RoundRobin<u32, VecDeque<T>>>);

impl<T> Default for Waiting<T> {
    fn default() -> Self {
        Self(RoundRobin::default())
    }
}

impl<T> Waiting<T> {
    pub(super) fn push(&mut self, share: Share, item: T) {
        self.0.entry(share.class).entry(share.namespace).push_back(item);
    }

    /// The next item that may have a worker.
    pub(super) fn pop(&mut self, usage: &Usage) -> Option<(Share, T)> {
        self.0.take(|class, namespaces| {
            usage.admits_class(class).then_some(())?;
            let taken = namespaces.take(|namespace, items| {
                let share = Some(Share { class, namespace }).filter(|share| usage.admits(*share))?;
                Some(((share, items.pop_front()?), items.is_empty()))
            })?;
            Some((taken, namespaces.order.is_empty()))
        })
    }

    #[cfg(test)]
    pub(super) fn len(&self) -> usize {
        self.0.groups.values().flat_map(|namespaces| namespaces.groups.values()).map(VecDeque::len).sum()
    }
}

struct RoundRobin<K, V> {
    order: VecDeque<K>,
    groups: HashMap<K, V>,
}

impl<K, V> Default for RoundRobin<K, V> {
    fn default() -> Self {
        Self { order: VecDeque::new(), groups: HashMap::new() }
    }
}

impl<K: Copy + Eq + Hash, V: Default> RoundRobin<K, V> {
    fn entry(&mut self, key: K) -> &mut V {
        self.groups.entry(key).or_insert_with(|| {
            self.order.push_back(key);
            V::default()
        })
    }

    /// Takes from the first group that gives something, and moves that to the back. `take` also says whether the
    /// group is empty now.
    fn take<T>(&mut self, mut take: impl FnMut(K, &mut V) -> Option<(T, bool)>) -> Option<T> {
        let mut keys = self.order.iter().copied().enumerate();
        let (at, key, (taken, is_empty)) =
            keys.find_map(|(at, key)| Some((at, key, take(key, self.groups.get_mut(&key)?)?)))?;
        self.order.remove(at);
        if is_empty {
            self.groups.remove(&key);
        } else {
            self.order.push_back(key);
        }
        Some(taken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn share(kind: u32, namespace: u32, is_deletion: bool) -> Share {
        Share { class: Class { kind, is_deletion }, namespace }
    }

    #[test]
    fn kinds_take_turns_and_so_do_the_namespaces_of_each() {
        let mut waiting = Waiting::default();
        for (kind, namespace, item) in [(0, 0, 'a'), (0, 0, 'b'), (0, 0, 'c'), (0, 1, 'd'), (1, 0, 'e'), (1, 0, 'f')] {
            waiting.push(share(kind, namespace, false), item);
        }
        let order: String = std::iter::from_fn(|| waiting.pop(&Usage::new(32))).map(|(_, item)| item).collect();
        assert_eq!(order, "aedfbc");
    }

    #[test]
    fn the_last_workers_go_to_those_that_have_none() {
        let (mut waiting, mut usage) = (Waiting::default(), Usage::new(32));
        let mut offer = |shares: Vec<Share>| {
            shares.into_iter().for_each(|share| waiting.push(share, ()));
            std::iter::from_fn(|| waiting.pop(&usage).map(|(share, ())| usage.take(share))).count()
        };
        assert_eq!(offer(vec![share(0, 0, false); 100]), 28);
        assert_eq!(offer((1..100).map(|namespace| share(0, namespace, false)).collect()), 2);
        assert_eq!(offer(vec![share(0, 0, true); 100]), 1);
        assert_eq!(offer(vec![share(1, 0, false)]), 1);
    }
}
