//! Runs many histories of one family, or replays one.

use super::{
    Verdict,
    family::Family,
    journal::{Entry, Journal},
    run,
    seed::Seed,
};
use parking_lot::Mutex;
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
    fn add<F: Family>(&mut self, seed: Seed, journal: &Journal<F>, verdict: Verdict) {
        let categories = journal.entries.iter().filter_map(|(_, entry)| entry.category());
        for what in categories.chain(F::events(journal)).chain(["histories"]) {
            *self.counts.entry(what).or_default() += 1;
        }
        self.failures.extend(verdict.err().map(|broken| (seed, broken)));
    }

    fn count(&self, what: &str) -> usize {
        self.counts.get(what).copied().unwrap_or_default()
    }
}

fn replay<F: Family>(seed: Seed) {
    let journal = run::history::<F>(seed);
    if let Err(broken) = F::check(&journal) {
        panic!("{journal}\nSIMULATION_SEED={seed}: {broken}");
    }
    println!("{journal}");
}

pub(super) fn check_promises<F: Family>() {
    if let Ok(seed) = std::env::var("SIMULATION_SEED") {
        if let Some(seed) = Seed::parse(F::PREFIX, &seed) {
            replay::<F>(seed);
        }
        return;
    }
    let goal = match std::env::var("SIMULATION_HISTORIES").as_deref() {
        Err(_) => F::HISTORIES / 4,
        Ok("all") => F::HISTORIES,
        Ok(count) => count.parse().expect("a number"),
    };
    let (next, tally) = (AtomicU64::new(0), Mutex::new(Tally::default()));
    let examine = |seed| {
        let journal = run::history::<F>(seed);
        let verdict = F::check(&journal);
        tally.lock().add(seed, &journal, verdict);
        journal.entries.iter().filter(|(_, entry)| matches!(entry, Entry::Sent { .. } | Entry::Called(_))).count()
    };
    let goes_on = || {
        let tally = tally.lock();
        tally.count("histories") < goal && tally.failures.len() < 10
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(2, usize::from) {
            scope.spawn(|| {
                while goes_on() {
                    let seed = Seed { prefix: F::PREFIX, number: next.fetch_add(1, SeqCst), boundary: None };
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
    for what in F::CATEGORIES {
        assert!(tally.count(what) > goal / 100, "too few {what}");
    }
}

pub(super) fn check_determinism<F: Family>() {
    for number in 0..40 {
        let seed = Seed { prefix: F::PREFIX, number, boundary: (number % 2 == 1).then_some(number as usize / 4) };
        let elsewhere = std::thread::spawn(move || run::history::<F>(seed).to_string());
        assert!(run::history::<F>(seed).to_string() == elsewhere.join().unwrap(), "{seed} differs");
    }
}
