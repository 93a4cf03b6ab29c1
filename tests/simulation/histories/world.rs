//! What outlives the operator's crashes: the server, the journal, the time and the dice.

use super::{
    family::{Family, NAME, span},
    journal::Entry,
    seed::Seed,
};
use crate::{
    cluster::{Cluster, Key, uid},
    server::{Server, pause},
};
use fastrand::Rng;
use parking_lot::Mutex;
use std::{sync::Arc, time::Duration};
use tokio::{sync::Notify, time::Instant};

pub(super) struct World<F: Family> {
    pub(super) seed: Seed,
    pub(super) script: F,
    pub(super) server: Server,
    pub(super) crashed: Notify,
    pub(super) state: Mutex<Mutable<F>>,
}

pub(super) struct Mutable<F: Family> {
    rng: Rng,
    pub(super) entries: Vec<(u64, Entry<F::Action>)>,
    /// For each change in the cluster, the position of the entry that made it.
    pub(super) causes: Vec<usize>,
    pub(super) writes: usize,
    /// Until when the API server is down.
    pub(super) outage: u64,
    /// When the present process was launched, by its own clock and by the history's.
    launch: (Instant, u64),
    /// The process is about to be dropped, and its requests go nowhere.
    pub(super) is_crashing: bool,
    /// The process is being dropped, and what its tasks do then is no part of the history.
    pub(super) is_down: bool,
}

impl<F: Family> World<F> {
    pub(super) fn new(seed: Seed) -> Arc<Self> {
        let mut rng = Rng::with_seed(seed.number);
        let script = F::new(&mut rng);
        let state = Mutable {
            rng,
            entries: Vec::new(),
            causes: Vec::new(),
            writes: 0,
            outage: 0,
            launch: (Instant::now(), 0),
            is_crashing: false,
            is_down: false,
        };
        Arc::new(Self { seed, script, server: Server::default(), crashed: Notify::new(), state: Mutex::new(state) })
    }

    pub(super) fn launch(&self, time: u64) {
        let mut state = self.state.lock();
        (state.launch, state.is_crashing, state.is_down) = ((Instant::now(), time), false, false);
    }

    pub(super) fn crash(&self) {
        self.state.lock().is_crashing = true;
        self.crashed.notify_waiters();
    }

    pub(super) fn now(&self) -> u64 {
        let (instant, time) = self.state.lock().launch;
        time + instant.elapsed().as_millis() as u64
    }

    /// Returns the entry's position. It counts as the cause of all changes in the cluster since the entry before.
    pub(super) fn note(&self, entry: Entry<F::Action>) -> usize {
        let now = self.now();
        let version = self.server.with(|cluster| cluster.version());
        let Mutable { entries, causes, .. } = &mut *self.state.lock();
        causes.resize(version, entries.len());
        entries.push((now, entry));
        assert!(entries.len() < 5000, "SIMULATION_SEED={}: the operator spins", self.seed);
        entries.len() - 1
    }

    pub(super) fn roll<T>(&self, roll: impl FnOnce(&mut Rng) -> T) -> T {
        roll(&mut self.state.lock().rng)
    }

    pub(super) fn chance(&self, percent: u8) -> bool {
        self.roll(|rng| rng.u8(..100) < percent)
    }

    /// Like `chance`, but never once it is calm.
    pub(super) fn goes_wrong(&self, percent: u8) -> bool {
        self.now() < self.script.calm_from() && self.chance(percent)
    }

    /// Lets a person change the cluster.
    pub(super) fn act(&self, action: F::Action, apply: impl FnOnce(&mut Cluster)) {
        let uid = uid(&self.server.get(&Key::widget(NAME)).unwrap_or_default()).to_owned();
        self.server.with(apply);
        self.note(Entry::Acted { action, uid });
    }

    /// Takes the garbage collector's steps in any order, each after a delay.
    pub(super) async fn collect_garbage(&self) -> ! {
        loop {
            self.server.until(|cluster| cluster.collector_steps().pop()).await;
            self.linger().await;
            let steps = self.server.with(|cluster| cluster.collector_steps());
            if let Some(step) = self.roll(|rng| rng.choice(steps)) {
                self.server.with(|cluster| cluster.collect(&step));
                self.note(Entry::Collected(step));
            }
        }
    }

    pub(super) async fn linger(&self) {
        pause(Duration::from_millis(self.roll(span))).await;
    }

    /// The time that a handler takes.
    pub(super) async fn dawdle(&self) {
        if self.goes_wrong(40) {
            // Now and then longer than deletion allows.
            pause(Duration::from_millis(if self.chance(4) { 15_000 } else { self.roll(span) })).await;
        }
    }
}
