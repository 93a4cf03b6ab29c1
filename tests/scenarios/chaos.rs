//! The promises under steady edits, kills, restarts of the API server and a faulty network.
//!
//! The long form is the same test:
//!
//! ```sh
//! CHAOS_OBJECTS=500 CHAOS_REPLICAS=2 CHAOS_MINUTES=30 cargo test --workspace --test scenarios chaos:: -- --nocapture
//! ```
//!
//! `CHAOS_HOME=annotation` keeps the state in the annotation, and `CHAOS_SEED` sets the dice, though not the timing.

mod audit;
mod process;
mod users;

use self::{process::Supervisor, users::Users};
use operator_core::testing::ControlPlane;
use operator_tests::proxy::{Fault, Proxy};
use parking_lot::Mutex;
use std::{collections::BTreeMap, env, sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};

/// Each with how many of a thousand requests it hits.
const FAULTS: [(Fault, u32); 6] = [
    (Fault::Drop, 15),
    (Fault::LoseReply, 20),
    (Fault::Delay(Duration::from_millis(300)), 20),
    (Fault::Hang, 5),
    (Fault::Status(429), 10),
    (Fault::Status(500), 15),
];
/// These hit watches alone.
const EXPIRIES: [(Fault, u32); 2] = [(Fault::Expired, 150), (Fault::Status(410), 150)];
const ACTS: [&str; 6] = [
    "users: pauses",
    "users: rollouts",
    "users: edits",
    "users: deletions",
    "users: re-creations",
    "users: children deleted",
];
/// How long the operator may go without getting any further.
const PATIENCE: Duration = Duration::from_secs(120);

/// How often each thing has happened.
#[derive(Clone, Default)]
struct Tally(Arc<Mutex<BTreeMap<String, usize>>>);

impl Tally {
    fn add(&self, what: impl Into<String>, count: usize) {
        *self.0.lock().entry(what.into()).or_default() += count;
    }

    fn missing(&self, wanted: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
        let counts = self.0.lock();
        wanted.into_iter().map(Into::into).filter(|what| counts.get(what).is_none_or(|count| *count == 0)).collect()
    }
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

fn fault_name(fault: Fault) -> String {
    format!("fault: {fault:?}")
}

fn inject_faults(proxy: &Proxy, seed: u64, tally: &Tally) {
    let (dice, tally) = (Mutex::new(fastrand::Rng::with_seed(seed)), tally.clone());
    proxy.set_fault(move |seen| {
        let mut possible = FAULTS.iter().chain(EXPIRIES.iter().filter(|_| seen.is_watch()));
        let (fault, _) = possible.find(|(_, share)| dice.lock().u32(..1000) < *share)?;
        tally.add(fault_name(*fault), 1);
        Some(*fault)
    });
}

/// Each blow lands on an operator that is at work. It goes on until every sort of fault and act has happened.
async fn torment(plane: &ControlPlane, proxy: &Proxy, operator: &mut Supervisor, objects: u64, tally: &Tally) {
    let (end, lines) = (Instant::now() + Duration::from_secs(setting("CHAOS_MINUTES", 0) * 60), objects * 2);
    let faults = || FAULTS.iter().chain(&EXPIRIES).map(|(fault, _)| fault_name(*fault));
    for round in 0.. {
        let missing = tally.missing(faults().chain(ACTS.map(String::from)));
        if round >= 2 && Instant::now() >= end && missing.is_empty() {
            return;
        }
        assert!(round < 22 || missing.is_empty(), "these never happened: {missing:?}");
        for _ in 0..2 {
            operator.wait_for_work(lines).await;
            operator.kill_and_start();
        }
        operator.wait_for_work(lines).await;
        proxy.cut_connections();
        tally.add("fault: all connections cut", 1);
        operator.wait_for_work(lines).await;
        if round % 3 == 0 {
            plane.restart_api_server().await.unwrap();
            tally.add("fault: API server restart", 1);
            operator.wait_for_work(lines).await;
        }
        proxy.silence_open_watches();
        tally.add("fault: watches silenced", 1);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_promises_hold_at_rest() {
    let (objects, seed) = (setting("CHAOS_OBJECTS", 20), setting("CHAOS_SEED", fastrand::u64(..)));
    let is_atomic = env::var("CHAOS_HOME").as_deref() != Ok("annotation");
    println!("CHAOS_SEED={seed}");
    let (plane, tally) = (ControlPlane::start().await.unwrap(), Tally::default());
    plane.install_crds(&process::crds()).await.unwrap();
    let mut users = Users::start(plane.config(), objects, seed, &tally).await;
    let proxy = Proxy::start(plane.config()).await;
    inject_faults(&proxy, seed, &tally);
    let mut operator = Supervisor::start(&proxy, setting("CHAOS_REPLICAS", 1) as usize, &tally);

    let began = Instant::now();
    tokio::select! {
        () = torment(&plane, &proxy, &mut operator, objects, &tally) => {}
        () = users.keep_busy() => {}
    }
    proxy.clear_fault();
    let shared = users.finish().await;
    let (calmed, mut fewest) = (Instant::now(), (usize::MAX, Instant::now()));
    let journal = loop {
        operator.keep_running();
        let (machines, maps) = users.look().await;
        let journal = audit::Journal::read(&operator.journal(), is_atomic);
        assert!(journal.breaches.is_empty(), "{:#?}", journal.breaches);
        let mut owed = audit::owed(&journal, &machines, &maps, &shared, plane.has_controller_manager());
        owed.extend(audit::owed_outside(&machines, operator.disks()));
        if owed.is_empty() {
            tally.add("at rest: objects", machines.len());
            tally.add("at rest: children", maps.len());
            break journal;
        }
        fewest = fewest.min((owed.len(), Instant::now()));
        assert!(fewest.1.elapsed() < PATIENCE, "it does not come to rest: {owed:#?}");
        sleep(Duration::from_millis(200 + objects * 4)).await;
    };

    journal.count_into(&tally);
    tally.add("requests", proxy.requests().len());
    println!("{objects} objects, {:.0?} of faults, at rest {:.0?} later", calmed - began, calmed.elapsed());
    tally.0.lock().iter().for_each(|(what, count)| println!("{count:>8}  {what}"));
    let missing = tally.missing([
        "fault: SIGKILL",
        "fault: API server restart",
        "steps: replayed",
        "objects: cleaned up",
        "at rest: children",
    ]);
    assert!(missing.is_empty(), "these never happened: {missing:?}");
    let log = operator.log();
    let alarms: Vec<_> = log.lines().filter(|line| line.contains("panicked") || line.contains("parked")).collect();
    assert!(alarms.is_empty(), "{alarms:#?}");
}
