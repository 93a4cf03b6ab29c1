//! Random histories of one name, each checked against the promises.
//!
//! `SIMULATION_SEED=17` replays the history of a failure and prints it; `17:5` is the same with a crash at its fifth
//! write boundary. `SIMULATION_HISTORIES` sets how many to run.

mod handlers;
mod journal;
mod network;
mod promises;
mod run;
mod script;
mod world;

use journal::{Entry, Journal};
use parking_lot::Mutex;
use script::Seed;
use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

#[derive(Default)]
struct Tally {
    counts: BTreeMap<&'static str, usize>,
    failures: Vec<(Seed, String)>,
}

impl Tally {
    fn add(&mut self, seed: Seed, journal: &Journal, verdict: Result<(), String>) {
        for what in journal.entries.iter().filter_map(|(_, entry)| entry.category()).chain(["histories"]) {
            *self.counts.entry(what).or_default() += 1;
        }
        self.failures.extend(verdict.err().map(|broken| (seed, broken)));
    }

    fn count(&self, what: &str) -> usize {
        self.counts.get(what).copied().unwrap_or_default()
    }
}

fn replay(seed: Seed) {
    let journal = run::history(seed);
    if let Err(broken) = promises::check(&journal) {
        panic!("{journal}\nSIMULATION_SEED={seed}: {broken}");
    }
    println!("{journal}");
}

#[test]
fn the_promises_hold() {
    if let Ok(seed) = std::env::var("SIMULATION_SEED") {
        return replay(seed.parse().expect("SIMULATION_SEED is like 17 or 17:5"));
    }
    let goal = std::env::var("SIMULATION_HISTORIES").map_or(10_000, |text| text.parse().expect("a number"));
    let (next, tally) = (AtomicU64::new(0), Mutex::new(Tally::default()));
    let examine = |seed| {
        let journal = run::history(seed);
        let verdict = promises::check(&journal);
        tally.lock().add(seed, &journal, verdict);
        journal.entries.iter().filter(|(_, entry)| matches!(entry, Entry::Sent { .. })).count()
    };
    let goes_on = || {
        let tally = tally.lock();
        tally.count("histories") < goal && tally.failures.len() < 10
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(2, usize::from) {
            scope.spawn(|| {
                while goes_on() {
                    let seed = Seed { number: next.fetch_add(1, SeqCst), boundary: None };
                    let writes = examine(seed);
                    for boundary in (0..2 * writes).filter(|_| seed.is_swept() && goes_on()) {
                        examine(Seed { boundary: Some(boundary), ..seed });
                    }
                }
            });
        }
    });
    let tally = tally.into_inner();
    println!("{} seeds: {:?}", next.into_inner(), tally.counts);
    let failures: Vec<_> =
        tally.failures.iter().map(|(seed, broken)| format!("SIMULATION_SEED={seed}: {broken}")).collect();
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
    // A fault that never happens proves nothing.
    for what in Entry::CATEGORIES {
        assert!(tally.count(what) > goal / 100, "too few {what}");
    }
}

#[test]
fn a_seed_gives_the_same_history_twice() {
    for number in 0..40 {
        let seed = Seed { number, boundary: (number % 2 == 1).then_some(number as usize / 4) };
        let elsewhere = std::thread::spawn(move || run::history(seed).to_string());
        assert!(run::history(seed).to_string() == elsewhere.join().unwrap(), "{seed} differs");
    }
}
