//! Replicas that are killed, stopped, frozen, cut off and outranked.

#![cfg(unix)]

use crate::{
    replica::{Replica, Timing, cluster, give_work},
    support::{Journal, config_map, labelled, only, prepare},
};
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::ConfigMap},
    jiff::Timestamp,
};
use operator_core::{prelude::*, testing::Harness};
use operator_tests::proxy::{Fault, Proxy, Seen};
use serde_json::json;
use tokio_util::sync::CancellationToken;

const STATE: &str = "replica.example.com/operator-core.state";

async fn leader(test: &Harness, timing: Timing, flags: &[&str]) -> Replica {
    let replica = Replica::start(test, timing, flags).await;
    replica.wait_for(test, "leading").await;
    replica
}

async fn standby(test: &Harness, timing: Timing, flags: &[&str]) -> Replica {
    let replica = Replica::start(test, timing, flags).await;
    replica.wait_for(test, "standing by").await;
    test.wait_until("its cache is warm", async || replica.proxy.requests().iter().any(Seen::is_watch)).await;
    replica
}

/// Three replicas, the first of which has a handler, a timer and a daemon at work. Their notes start with `busy`.
async fn busy_trio(test: &Harness, timing: Timing) -> (Replica, [Replica; 2]) {
    give_work(test, "busy").await;
    give_work(test, "background").await;
    let first = leader(test, timing, &[]).await;
    let others = tokio::join!(standby(test, timing, &[]), standby(test, timing, &[]));
    for note in ["busy handler", "busy timer", "busy daemon"] {
        first.wait_for(test, note).await;
    }
    (first, others.into())
}

/// Waits until one has taken up the work and the other has seen that, and returns when the work began.
async fn one_successor(test: &Harness, others: &[Replica; 2]) -> Timestamp {
    test.wait_until("a successor works", async || others.iter().any(|other| other.count("busy") > 0)).await;
    let winner = usize::from(others[1].count("busy") > 0);
    let (winner, loser) = (&others[winner], &others[1 - winner]);
    let identity = &winner.entries("taking turns")[0]["identity"];
    let follows = async || loser.entries("standing by").iter().any(|entry| entry["leader"] == *identity);
    test.wait_until("the third replica follows the successor", follows).await;
    assert_eq!((loser.count("leading"), loser.count("busy")), (0, 0));
    winner.times("busy")[0]
}

fn seconds(what: &str, from: Timestamp, to: Timestamp) -> f64 {
    let seconds = to.duration_since(from).as_secs_f64();
    println!("{what}: {seconds:.2} s");
    seconds
}

fn cut_off(replica: &Replica) {
    replica.proxy.set_fault(|_| Some(Fault::Hang));
    replica.proxy.silence_open_watches();
}

async fn leases(test: &Harness) -> Vec<Lease> {
    Api::<Lease>::namespaced(test.client(), test.namespace()).list(&Default::default()).await.unwrap().items
}

async fn create_and_wait(test: &Harness, name: &str) {
    test.apply(&config_map(name, json!({}))).await;
    test.wait_for(name, |map: &ConfigMap| map.annotations().contains_key(STATE)).await;
}

#[tokio::test]
async fn a_killed_leader_has_one_successor_within_20_s() {
    let test = cluster().await;
    let (first, others) = busy_trio(&test, Timing::Default).await;
    let killed = Timestamp::now();
    first.signal("KILL");
    let gap = seconds("from the kill to the successor's work", killed, one_successor(&test, &others).await);
    assert!((10.0..20.0).contains(&gap), "{gap}");
}

#[tokio::test]
async fn a_stopped_leader_has_one_successor_within_3_s() {
    let test = cluster().await;
    give_work(&test, "busy").await;
    let mut first = leader(&test, Timing::Default, &["--shutdown-timeout", "0s"]).await;
    let others = tokio::join!(standby(&test, Timing::Default, &[]), standby(&test, Timing::Default, &[])).into();
    first.wait_for(&test, "busy").await;
    let stopped = Timestamp::now();
    first.signal("TERM");
    let resumed = one_successor(&test, &others).await;
    assert!(seconds("from SIGTERM to the successor's work", stopped, resumed) < 3.0);
    assert!(first.exit(&test).await.success());
    assert!(first.times("busy").iter().all(|beat| *beat < resumed));
}

#[tokio::test]
async fn a_leader_that_is_cut_off_stops_before_another_starts_and_can_lead_again() {
    let test = cluster().await;
    let (first, others) = busy_trio(&test, Timing::Default).await;
    cut_off(&first);
    let resumed = one_successor(&test, &others).await;
    first.proxy.clear_fault();
    first.wait_for(&test, "standing by").await;
    let last_beat = *first.times("busy").last().unwrap();
    assert!(seconds("from the last work of one to the first of the next", last_beat, resumed) > 4.0);

    others.iter().for_each(|other| other.signal("KILL"));
    for note in ["busy handler", "busy timer", "busy daemon"] {
        test.wait_until("it works again", async || first.times(note).last() > Some(&resumed)).await;
    }
    assert_eq!(first.count("leading"), 2);
}

#[tokio::test]
async fn a_leader_that_was_frozen_past_its_lease_starts_no_work_and_no_write() {
    let test = cluster().await;
    let (first, others) = busy_trio(&test, Timing::Brisk).await;
    first.signal("STOP");
    // It waits in the frozen replica's socket, and looks new there.
    test.apply(&config_map("meanwhile", json!({}))).await;
    let resumed = one_successor(&test, &others).await;
    first.proxy.clear();
    first.signal("CONT");
    first.wait_for(&test, "standing by").await;
    create_and_wait(&test, "afterwards").await;
    assert_eq!((first.count("lost the Lease"), first.count("create")), (1, 0));
    assert!(first.times("busy").iter().all(|beat| *beat < resumed));
    // A renewal may have been under way; the Lease's resourceVersion stops that.
    let writes: Vec<_> =
        first.proxy.requests().into_iter().filter(|seen| seen.is_write() && !seen.path.contains("/leases")).collect();
    assert!(writes.is_empty(), "{writes:?}");
}

#[tokio::test]
async fn a_handler_that_blocks_the_thread_for_longer_than_the_lease_is_named_and_does_not_cost_it() {
    let test = cluster().await;
    let first = leader(&test, Timing::Brisk, &[]).await;
    let second = standby(&test, Timing::Brisk, &[]).await;
    test.apply(&labelled(config_map("a", json!({"seconds": "8"})), json!({"mode": "blocking"}))).await;
    test.wait_for("a", |map: &ConfigMap| map.annotations().contains_key(STATE)).await;
    assert_eq!((first.count("blocking"), first.count("lost the Lease"), second.count("leading")), (1, 0, 0));
    assert_eq!(first.entries("it blocked the thread for")[0]["span"]["handler"], "blocking");
}

#[tokio::test]
async fn a_leader_whose_thread_is_blocked_for_good_says_so_and_still_hears_sigterm() {
    let test = cluster().await;
    give_work(&test, "blocking").await;
    let mut first = leader(&test, Timing::Brisk, &["--shutdown-timeout", "0s"]).await;
    first.wait_for(&test, "all work stands still").await;
    first.signal("TERM");
    assert_eq!(first.exit(&test).await.code(), Some(1));
}

#[tokio::test]
async fn a_leader_whose_thread_is_blocked_exits_when_it_is_cut_off() {
    let test = cluster().await;
    give_work(&test, "blocking").await;
    let mut first = leader(&test, Timing::Brisk, &[]).await;
    first.wait_for(&test, "blocking").await;
    cut_off(&first);
    assert_eq!(first.exit(&test).await.code(), Some(1));
    assert!(first.log().contains("keep blocking calls out of async ones"));
}

#[tokio::test]
async fn a_leader_that_cannot_stop_a_handler_exits_before_another_starts() {
    let test = cluster().await;
    give_work(&test, "stuck").await;
    let mut first = leader(&test, Timing::Default, &[]).await;
    let second = standby(&test, Timing::Default, &[]).await;
    first.wait_for(&test, "stuck").await;
    cut_off(&first);
    assert_eq!(first.exit(&test).await.code(), Some(1));
    assert!(first.log().contains("error: a handler is still at work 4s after"));
    let resumed = second.wait_for(&test, "stuck").await;
    assert!(seconds("from the exit to the successor's work", *first.times("stuck").last().unwrap(), resumed) > 0.0);
}

#[tokio::test]
async fn a_stopping_leader_keeps_the_lease_until_its_handlers_have_finished() {
    let test = cluster().await;
    give_work(&test, "gated").await;
    let mut first = leader(&test, Timing::Brisk, &["--shutdown-timeout", "1m"]).await;
    let second = standby(&test, Timing::Brisk, &[]).await;
    first.wait_for(&test, "gated begins").await;
    first.signal("TERM");
    let stopping = first.wait_for(&test, "stopping").await;
    let outlasts_a_lease = async || {
        let renewed = leases(&test).await.remove(0).spec.unwrap().renew_time.unwrap();
        renewed.0.duration_since(stopping).as_secs() >= 7
    };
    test.wait_until("the shutdown outlasts a whole Lease", outlasts_a_lease).await;
    assert_eq!(second.count("leading"), 0);
    test.apply(&config_map("gate", json!({}))).await;
    assert!(first.exit(&test).await.success());
    create_and_wait(&test, "next").await;
    assert_eq!((first.count("gated ends"), second.count("gated"), second.count("create next")), (1, 0, 1));
}

#[tokio::test]
async fn a_successor_with_a_late_watch_repeats_no_create_handler() {
    let test = cluster().await;
    let first = leader(&test, Timing::Brisk, &[]).await;
    give_work(&test, "gated").await;
    first.wait_for(&test, "gated begins").await;
    // Its cache holds the object as new, and never hears that the handler finished.
    let second = standby(&test, Timing::Brisk, &[]).await;
    second.proxy.hold_watches(true);
    test.apply(&config_map("gate", json!({}))).await;
    first.wait_for(&test, "gated ends").await;
    first.signal("TERM");
    first.wait_for(&test, "stopping").await;
    second.wait_for(&test, "leading").await;
    let has_relisted = || second.proxy.requests().iter().filter(|seen| seen.is_watch()).count() > 1;
    test.wait_until("it has listed afresh, or acted without", async || has_relisted() || second.count("gated") > 0)
        .await;
    second.proxy.hold_watches(false);
    create_and_wait(&test, "next").await;
    assert_eq!((second.count("gated"), second.count("create next")), (0, 1));
}

#[tokio::test]
async fn a_successor_with_a_current_cache_keeps_it() {
    let test = cluster().await;
    let first = leader(&test, Timing::Brisk, &[]).await;
    create_and_wait(&test, "old").await;
    let second = standby(&test, Timing::Brisk, &[]).await;
    first.signal("TERM");
    second.wait_for(&test, "leading").await;
    let has_compared = async || {
        let is_list = |seen: &&Seen| seen.path.ends_with("/configmaps") && !seen.is_watch() && seen.status.is_some();
        second.proxy.requests().iter().filter(is_list).count() == 2
    };
    test.wait_until("it has compared versions", has_compared).await;
    create_and_wait(&test, "new").await;
    assert_eq!((second.count("create old"), second.count("create new")), (0, 1));
    assert_eq!(second.proxy.requests().iter().filter(|seen| seen.is_watch()).count(), 1);
}

#[tokio::test]
async fn a_higher_priority_takes_over_gracefully_and_gives_back_when_it_stops_or_dies() {
    let test = cluster().await;
    give_work(&test, "gated").await;
    let deployed = leader(&test, Timing::Brisk, &[]).await;
    deployed.wait_for(&test, "gated begins").await;
    for (round, signal) in ["TERM", "KILL"].into_iter().enumerate() {
        let developer = standby(&test, Timing::Brisk, &["--priority", "1"]).await;
        test.wait_until("the leader yields", async || deployed.count("yielding") > round).await;
        test.apply(&labelled(config_map("gate", json!({})), json!({"mode": "none"}))).await;
        assert!(developer.wait_for(&test, "leading").await > deployed.wait_for(&test, "gated ends").await);
        create_and_wait(&test, &format!("during-{round}")).await;
        developer.signal(signal);
        test.wait_until("the Lease is back", async || deployed.count("leading") == round + 2).await;
        create_and_wait(&test, &format!("after-{round}")).await;
        assert_eq!(["create during", "create after", "gated"].map(|note| developer.count(note)), [1, 0, 0]);
    }
    assert_eq!(["create during", "create after", "lost"].map(|note| deployed.count(note)), [0, 2, 0]);
}

#[tokio::test]
async fn a_developer_finds_the_lease_in_another_namespace_and_is_warned_if_there_is_none() {
    let (test, elsewhere) = (cluster().await, cluster().await);
    let _deployed = leader(&test, Timing::Brisk, &["--lease-namespace", elsewhere.namespace()]).await;
    let developer = leader(&test, Timing::Brisk, &["--priority", "1"]).await;
    assert!(leases(&test).await.is_empty());
    let astray = leader(&test, Timing::Brisk, &["--priority", "1", "--selector", "a=b"]).await;
    astray.wait_for(&test, "nobody held the Lease").await;
    assert_eq!((developer.count("standing by"), developer.count("nobody held")), (1, 0));
}

#[tokio::test]
async fn deployments_that_split_the_work_lead_side_by_side() {
    let test = cluster().await;
    let _shards = tokio::join!(
        leader(&test, Timing::Default, &["--selector", "shard=a"]),
        leader(&test, Timing::Default, &["--selector", "shard=b"]),
        leader(&test, Timing::Default, &["--selector", "shard=c", "--lease-name", "chosen"]),
    );
    let names: Vec<_> = leases(&test).await.iter().map(|lease| lease.name_any()).collect();
    assert!(names.len() == 3 && names[0] == "chosen" && names[1].starts_with("replica.example.com-"), "{names:?}");
}

#[tokio::test]
async fn a_missing_right_to_the_lease_is_named_and_standalone_needs_none() {
    let test = cluster().await;
    let start = async |flags: &[&str]| {
        let proxy = Proxy::start(test.config()).await;
        proxy.set_fault(|seen| seen.path.contains("/leases").then_some(Fault::Status(403)));
        Replica::start_behind(proxy, Timing::Brisk, &[&["-n", test.namespace()], flags].concat())
    };
    let refused = start(&["--listen", "127.0.0.1:0"]).await;
    refused.wait_for_reply(&test, "/readyz", 503, "Grant get, create and update on leases").await;
    assert_eq!(refused.get(&test, "/healthz").await.0, 200);
    let alone = start(&["--standalone"]).await;
    create_and_wait(&test, "a").await;
    assert_eq!((refused.count("create"), alone.count("create a")), (0, 1));
}

#[tokio::test]
async fn flags_that_cannot_hold_stop_the_start() {
    let test = cluster().await;
    let cases = [
        (&["--standalone", "--priority", "1"][..], "error: --standalone takes no Lease"),
        (&["--lease-name", "a/b"], "error: \"a/b\" cannot be the Lease's name"),
    ];
    for (flags, message) in cases {
        let mut replica = Replica::start(&test, Timing::Default, flags).await;
        assert_eq!(replica.exit(&test).await.code(), Some(1));
        assert!(replica.log().contains(message));
    }
}

#[on_create]
async fn note(map: &ConfigMap, journal: State<Journal>) {
    journal.note(map.name_any());
}

#[tokio::test]
async fn an_embedded_operator_takes_the_lease_and_frees_it() {
    let (test, journal, stop) = (cluster().await, Journal::default(), CancellationToken::new());
    let operator = only!(note).state(journal.clone()).config(test.config()).namespaces([test.namespace()]);
    let running = tokio::spawn(operator.lease_name("embedded").run(stop.clone().cancelled_owned()));
    test.apply(&config_map("a", json!({}))).await;
    journal.wait_for(&test, "a").await;
    let holder = async || test.get::<Lease>("embedded").await.unwrap().spec.unwrap().holder_identity;
    assert!(holder().await.is_some());
    stop.cancel();
    running.await.unwrap().unwrap();
    assert_eq!(holder().await, None);
}

#[tokio::test]
async fn the_harness_takes_a_lease_only_when_asked() {
    let (mut test, journal) = prepare(only!(note)).await;
    test.run().await;
    assert!(leases(&test).await.is_empty());
    test.stop().await;
    test.use_lease();
    test.run().await;
    test.apply(&config_map("a", json!({}))).await;
    journal.wait_for(&test, "a").await;
    assert_eq!(leases(&test).await.len(), 1);
}
