//! Decides which object is worked on next. Each waits at most once, and is with at most one worker.

use super::shares::{Class, Share, Usage, Waiting};
use crate::metrics::QueueMetrics;
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::Histogram;
use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    pin::pin,
    sync::Arc,
};
use tokio::{sync::Notify, time::Instant};

/// Workers take from the lanes in turn, so an edit overtakes a backlog and the backlog still drains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    Deleted,
    Changed,
    Timer,
    Added,
    Listed,
}

const LANES: usize = 5;
/// People wait for their edits, so that lane comes up four times as often as each of the others.
const LANE_ORDER: [Lane; 8] =
    [Lane::Changed, Lane::Changed, Lane::Changed, Lane::Changed, Lane::Timer, Lane::Added, Lane::Listed, Lane::Deleted];

pub(crate) trait HasQueueState {
    fn queue_state(&self) -> &QueueState;
}

/// An item's place in the queue. It changes only with the queue locked.
#[derive(Default)]
pub(crate) struct QueueState(Mutex<Position>);

impl QueueState {
    pub(crate) fn new(kind: &str, namespace: &str) -> Self {
        let hash = |text: &str| BuildHasherDefault::<DefaultHasher>::default().hash_one(text) as u32;
        let share = Share { class: Class { kind: hash(kind), is_deletion: false }, namespace: hash(namespace) };
        Self(Mutex::new(Position { share, ..Position::default() }))
    }

    /// Whether the item has been pushed since a worker last took it.
    pub(crate) fn is_pushed(&self) -> bool {
        self.0.lock().lane.is_some()
    }
}

#[derive(Default)]
struct Position {
    /// Where it waits, or will wait once its worker is done.
    lane: Option<Lane>,
    working: bool,
    /// What its present or last work counts towards.
    share: Share,
    timer: Option<Instant>,
    /// When it began to wait or to be worked on, if there are metrics.
    since: Option<Instant>,
}

impl Position {
    fn share_in(&self, lane: Lane) -> Share {
        Share { class: Class { is_deletion: lane == Lane::Deleted, ..self.share.class }, ..self.share }
    }
}

pub(crate) struct Queue<T> {
    state: Mutex<State<T>>,
    pushed: Notify,
    timer_moved: Notify,
    metrics: Option<QueueMetrics>,
}

struct State<T> {
    /// An item that moved to a quicker lane leaves a stale entry behind, which is skipped.
    lanes: [Waiting<Arc<T>>; LANES],
    next_lane: usize,
    /// By time, and then by the item's address.
    timers: BTreeMap<(Instant, usize), Arc<T>>,
    waiting: usize,
    usage: Usage,
    is_closed: bool,
}

impl<T: HasQueueState> Queue<T> {
    pub(crate) fn new(workers: usize, metrics: Option<QueueMetrics>) -> Self {
        let state = State {
            lanes: Default::default(),
            next_lane: 0,
            timers: BTreeMap::new(),
            waiting: 0,
            usage: Usage::new(workers),
            is_closed: false,
        };
        Self { state: Mutex::new(state), pushed: Notify::new(), timer_moved: Notify::new(), metrics }
    }

    /// Call after each change to the counts. `phase` picks the histogram for the time that the item has just spent.
    fn measure(&self, state: &State<T>, position: &mut Position, phase: fn(&QueueMetrics) -> Option<&Histogram>) {
        let Some(metrics) = &self.metrics else { return };
        let now = Instant::now();
        if let Some((histogram, since)) = phase(metrics).zip(position.since.replace(now)) {
            histogram.observe((now - since).as_secs_f64());
        }
        if position.lane.is_some() {
            metrics.adds.inc();
        }
        metrics.depth.set(state.waiting as i64);
        metrics.active.set(state.usage.working() as i64);
    }

    pub(crate) fn push(&self, item: &Arc<T>, lane: Lane) {
        let mut state = self.state.lock();
        let mut position = item.queue_state().0.lock();
        if state.is_closed || position.lane.is_some_and(|current| current <= lane) {
            return;
        }
        let was_waiting = position.lane.replace(lane).is_some();
        if !position.working {
            if !was_waiting {
                state.waiting += 1;
                self.measure(&state, &mut position, |_| None);
            }
            state.lanes[lane as usize].push(position.share_in(lane), item.clone());
            self.pushed.notify_one();
        }
    }

    pub(crate) async fn next(&self) -> Arc<T> {
        loop {
            let mut pushed = pin!(self.pushed.notified());
            pushed.as_mut().enable();
            if let Some(item) = self.pop() {
                return item;
            }
            pushed.await;
        }
    }

    fn pop(&self) -> Option<Arc<T>> {
        let state = &mut *self.state.lock();
        for _ in LANE_ORDER {
            let lane = LANE_ORDER[state.next_lane];
            state.next_lane = (state.next_lane + 1) % LANE_ORDER.len();
            while let Some((share, item)) = state.lanes[lane as usize].pop(&state.usage) {
                let mut position = item.queue_state().0.lock();
                if position.lane == Some(lane) && !position.working {
                    (position.lane, position.working, position.share) = (None, true, share);
                    state.waiting -= 1;
                    state.usage.take(share);
                    self.measure(state, &mut position, |metrics| Some(&metrics.waits));
                    if state.waiting > 0 {
                        // This worker may have used up the wake-up that was meant for another item.
                        self.pushed.notify_one();
                    }
                    drop(position);
                    return Some(item);
                }
            }
        }
        None
    }

    /// Hands an item back. `timer` replaces its earlier one.
    pub(crate) fn done(&self, item: &Arc<T>, timer: Option<Instant>) {
        let mut state = self.state.lock();
        let mut position = item.queue_state().0.lock();
        let address = Arc::as_ptr(item).addr();
        position.working = false;
        state.usage.give_back(position.share);
        if state.is_closed {
            return;
        }
        if let Some(old) = std::mem::replace(&mut position.timer, timer) {
            state.timers.remove(&(old, address));
        }
        if let Some(timer) = timer {
            state.timers.insert((timer, address), item.clone());
            if state.timers.first_key_value().is_some_and(|(first, _)| *first == (timer, address)) {
                self.timer_moved.notify_one();
            }
        }
        if let Some(lane) = position.lane {
            state.waiting += 1;
            state.lanes[lane as usize].push(position.share_in(lane), item.clone());
            self.pushed.notify_one();
        }
        self.measure(&state, &mut position, |metrics| Some(&metrics.work_durations));
    }

    /// Queues each item when its timer is due.
    pub(crate) async fn run_timers(&self) {
        loop {
            let first = self.state.lock().timers.first_key_value().map(|(key, _)| *key);
            match first {
                Some(key) if key.0 <= Instant::now() => {
                    let due = self.state.lock().timers.remove(&key);
                    due.inspect(|item| self.push(item, Lane::Timer));
                }
                Some((at, _)) => drop(tokio::time::timeout_at(at, self.timer_moved.notified()).await),
                None => self.timer_moved.notified().await,
            }
        }
    }

    /// How many items wait, and how many are with a worker.
    pub(crate) fn load(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.waiting, state.usage.working())
    }

    /// Drops every item, and takes no more.
    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        if let Some(metrics) = &self.metrics {
            metrics.depth.set(0);
            metrics.active.set(0);
        }
        let held = (std::mem::take(&mut state.lanes), std::mem::take(&mut state.timers));
        drop(state);
        drop(held);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    struct Item(u8, QueueState);

    impl HasQueueState for Item {
        fn queue_state(&self) -> &QueueState {
            &self.1
        }
    }

    fn items() -> (Queue<Item>, Vec<Arc<Item>>) {
        (Queue::new(100, None), many(0..4).collect())
    }

    fn many(numbers: std::ops::Range<u8>) -> impl Iterator<Item = Arc<Item>> {
        numbers.map(|number| Arc::new(Item(number, QueueState::default())))
    }

    #[test]
    fn edits_overtake_the_backlog_without_starving_it() {
        let (queue, items) = (Queue::new(100, None), many(0..8).collect::<Vec<_>>());
        items.iter().for_each(|item| queue.push(item, Lane::Listed));
        items[2..].iter().for_each(|item| queue.push(item, Lane::Changed));
        let order: Vec<_> = std::iter::from_fn(|| queue.pop()).map(|item| item.0).collect();
        assert_eq!(order, [2, 3, 4, 5, 0, 6, 7, 1]);
    }

    #[test]
    fn steady_edits_do_not_pile_up_behind_a_backlog_whose_objects_come_twice() {
        let (queue, mut edits) = (Queue::new(100, None), many(100..200));
        many(0..100).for_each(|item| queue.push(&item, Lane::Listed));
        let mut written = std::collections::HashSet::new();
        while let Some(item) = queue.pop() {
            if written.insert(item.0) {
                queue.push(&item, Lane::Changed);
                edits.by_ref().take(usize::from(item.0 < 100)).for_each(|edited| queue.push(&edited, Lane::Changed));
            }
            queue.done(&item, None);
            assert!(queue.state.lock().lanes[Lane::Changed as usize].len() <= 2);
        }
        assert_eq!(written.len(), 200);
    }

    #[test]
    fn an_item_pushed_while_it_is_worked_on_comes_again_afterwards() {
        let (queue, items) = items();
        queue.push(&items[0], Lane::Added);
        let item = queue.pop().unwrap();
        queue.push(&item, Lane::Changed);
        assert!(queue.pop().is_none());
        queue.done(&item, None);
        assert_eq!(queue.load(), (1, 0));
        assert!(queue.pop().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn waiting_and_working_are_measured_apart() {
        let (all, (_, items)) = (crate::metrics::Metrics::new("op"), items());
        let metrics = &all.queue;
        let queue = Queue::new(4, Some(metrics.clone()));
        queue.push(&items[0], Lane::Listed);
        tokio::time::advance(Duration::from_secs(2)).await;
        items[..3].iter().for_each(|item| queue.push(item, Lane::Changed));
        let item = queue.next().await;
        assert_eq!((metrics.depth.get(), metrics.active.get()), (2, 1));
        queue.push(&item, Lane::Changed);
        tokio::time::advance(Duration::from_secs(5)).await;
        queue.done(&item, None);
        assert!(all.to_text().contains("workqueue_queue_duration_seconds_sum{name=\"op\"} 2.0\n"));
        assert!(all.to_text().contains("workqueue_work_duration_seconds_sum{name=\"op\"} 5.0\n"));
        assert_eq!((metrics.adds.get(), metrics.depth.get(), metrics.active.get()), (4, 3, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_timer_replaces_the_earlier_one() {
        let (queue, items) = items();
        let start = Instant::now();
        for seconds in [1, 5] {
            queue.push(&items[0], Lane::Added);
            queue.done(&queue.next().await, Some(start + Duration::from_secs(seconds)));
        }
        tokio::select! {
            () = queue.run_timers() => unreachable!(),
            _ = queue.next() => assert_eq!(start.elapsed(), Duration::from_secs(5)),
        }
    }
}
