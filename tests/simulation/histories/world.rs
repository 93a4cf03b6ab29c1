//! What outlives the operator's crashes: the server, the journal, the time and the dice.

use super::{
    journal::{Entry, uid},
    script::{Action, Home, NAME, Script, Seed},
};
use crate::server::Server;
use fastrand::Rng;
use parking_lot::Mutex;
use std::sync::Arc;
use tokio::{sync::Notify, time::Instant};

pub(super) struct World {
    pub(super) seed: Seed,
    pub(super) script: Script,
    pub(super) server: Server,
    pub(super) crashed: Notify,
    pub(super) state: Mutex<Mutable>,
}

pub(super) struct Mutable {
    rng: Rng,
    pub(super) entries: Vec<(u64, Entry)>,
    pub(super) writes: usize,
    /// When the present process was launched, by its own clock and by the history's.
    launch: (Instant, u64),
    /// The process is about to be dropped, and its requests go nowhere.
    pub(super) is_crashing: bool,
}

impl World {
    pub(super) fn new(seed: Seed) -> Arc<Self> {
        let mut rng = Rng::with_seed(seed.number);
        let script = Script::new(&mut rng);
        let state = Mutable { rng, entries: Vec::new(), writes: 0, launch: (Instant::now(), 0), is_crashing: false };
        Arc::new(Self { seed, script, server: Server::default(), crashed: Notify::new(), state: Mutex::new(state) })
    }

    pub(super) fn launch(&self, time: u64) {
        let mut state = self.state.lock();
        (state.launch, state.is_crashing) = ((Instant::now(), time), false);
    }

    pub(super) fn now(&self) -> u64 {
        let (instant, time) = self.state.lock().launch;
        time + instant.elapsed().as_millis() as u64
    }

    /// Returns the entry's position.
    pub(super) fn note(&self, entry: Entry) -> usize {
        let now = self.now();
        let entries = &mut self.state.lock().entries;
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

    pub(super) fn act(&self, action: Action) {
        // A wiped annotation is restored from memory, which a crash takes away.
        let may_crash = self.script.crashes > 0 || self.seed.is_swept() || self.seed.boundary.is_some();
        if action == Action::Wipe && may_crash && self.script.home == Home::Annotation {
            return;
        }
        let uid = uid(&self.server.get(NAME).unwrap_or_default()).to_owned();
        self.note(Entry::Acted { action, uid });
        self.server.with(|cluster| action.apply(cluster));
    }
}
