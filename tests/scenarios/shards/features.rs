//! Shards together with upgrades, priorities, the commands, rollouts, pinned kinds and webhooks.

use super::{share, until_even};
use crate::{
    replica::{Replica, Timing, cluster},
    support::{Journal, Widget, config_map, only, prepare, widget},
};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret},
};
use operator_core::{prelude::*, testing::Harness};
use operator_tests::proxy::{Fault, Proxy, Seen};
use serde_json::{from_value, json};
use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};
use tokio_util::task::AbortOnDropHandle;

async fn with_objects() -> Harness {
    let test = cluster().await;
    for at in 0..16 {
        test.apply(&config_map(&format!("map-{at}"), json!({"n": "0"}))).await;
    }
    test
}

async fn start(test: &Harness, flags: &[&str], until: &str) -> Replica {
    let replica = Replica::start_shared(test, Timing::Brisk, flags).await;
    replica.wait_for(test, until).await;
    replica
}

#[track_caller]
fn assert_after(earlier: &[&Replica], later: &[&Replica]) {
    let times = |replicas: &[&Replica]| Vec::from_iter(replicas.iter().flat_map(|replica| replica.times("run ")));
    assert!(times(earlier).into_iter().max().unwrap() < times(later).into_iter().min().unwrap());
}

#[tokio::test]
#[ignore = "slow"]
async fn a_build_without_shards_and_one_with_them_never_work_together() {
    let test = with_objects().await;
    let old = start(&test, &[], "run begins").await;
    let (a, b) = tokio::join!(start(&test, &["--sharded"], "standing by"), start(&test, &["--sharded"], "standing by"));
    old.signal("TERM");
    tokio::join!(a.wait_for(&test, "run begins"), b.wait_for(&test, "run begins"));
    until_even(&test, &[&a, &b]).await;

    let back = start(&test, &[], "standing by").await;
    a.signal("TERM");
    until_even(&test, &[&b]).await;
    b.signal("KILL");
    back.wait_for(&test, "run begins").await;
    assert_after(&[&old], &[&a, &b]);
    assert_after(&[&a, &b], &[&back]);
}

#[tokio::test]
#[ignore = "slow"]
async fn a_higher_priority_takes_all_objects_and_gives_them_back() {
    let test = with_objects().await;
    let (a, b) = tokio::join!(start(&test, &["--sharded"], "run begins"), start(&test, &["--sharded"], "run begins"));
    for flags in [&["--priority", "1"][..], &["--priority", "1", "--sharded"]] {
        let mut mine = start(&test, flags, "run begins").await;
        test.wait_until("it has all objects", async || mine.count("resume") == 16).await;
        let others = || [a.times("run "), b.times("run ")].concat();
        let (began, count) = (mine.times("run ")[0], others().len());
        assert!(others().iter().all(|at| *at < began) && share(&a) + share(&b) == 0);
        mine.signal("TERM");
        mine.exit(&test).await;
        until_even(&test, &[&a, &b]).await;
        test.wait_until("the others work again", async || others().len() > count).await;
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn the_log_the_metric_and_explain_name_the_same_replica_and_pause_and_plan_work() {
    let (test, flags) = (with_objects().await, ["--sharded", "--listen", "127.0.0.1:0"]);
    let replicas: [_; 2] = tokio::join!(start(&test, &flags, "run begins"), start(&test, &flags, "run begins")).into();
    until_even(&test, &[&replicas[0], &replicas[1]]).await;
    let explained = Replica::shared_command(&test, &["explain", "configmap/map-0"]).await;
    let line =
        explained.lines().find(|line| line.contains(test.namespace()) && line.starts_with("It is in slot")).unwrap();
    let slot = line.split([' ', ',']).nth(4).unwrap();
    let is_named = |replica: &&Replica| line.contains(replica.entries("sharing")[0]["identity"].as_str().unwrap());
    let owner = replicas.iter().find(is_named).unwrap();
    for replica in &replicas {
        let (_, metrics) = replica.get(&test, "/metrics").await;
        assert_eq!(metrics.contains(&format!("operator_shard_slot{{slot=\"{slot}\"}} 1")), is_named(&replica));
        replica.wait_for_reply(&test, "/readyz", 200, r#""role": "shard""#).await;
    }

    Replica::shared_command(&test, &["pause", "configmap/map-0"]).await;
    test.wait_until("its replica has paused it", async || {
        owner.log().lines().any(|line| line.contains("paused") && line.contains("map-0"))
    })
    .await;
    Replica::shared_command(&test, &["unpause", "configmap/map-0"]).await;
    test.apply(&config_map("map-0", json!({"n": "1"}))).await;
    test.wait_until("its replica follows", async || {
        owner.entries("run begins").iter().any(|run| run["what"] == "follow 1")
    })
    .await;

    for mut replica in replicas {
        replica.signal("TERM");
        replica.exit(&test).await;
    }
    test.delete::<Secret>("map-7").await;
    let plan = Replica::shared_command(&test, &["plan", "-n", test.namespace()]).await;
    assert!(plan.contains("would create 1 × Secret") && plan.contains("/map-7"), "{plan}");
}

struct Build {
    image: &'static str,
    replica: usize,
}

/// In this process, until they are dropped.
fn run_replicas(test: &Harness, operator: &Operator, image: &'static str) -> Vec<AbortOnDropHandle<()>> {
    let run = |replica| {
        let operator = operator
            .clone()
            .config(test.config())
            .namespaces([test.namespace()])
            .sharded()
            .state(Build { image, replica });
        let operator = operator.lease_name(image).lease_timing(
            Duration::from_secs(15),
            Duration::from_secs(10),
            Duration::from_millis(500),
        );
        AbortOnDropHandle::new(tokio::spawn(async { operator.run(std::future::pending()).await.unwrap() }))
    };
    (0..3).map(run).collect()
}

#[child(ready, rollout = 2)]
fn server(_: &Widget, build: State<Build>, journal: State<Journal>) -> Result<Deployment> {
    journal.note(format!("{} {}", build.image, build.replica));
    let template =
        json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "a", "image": build.image}]}});
    Ok(from_value(json!({"spec": {"selector": {"matchLabels": {"a": "b"}}, "template": template}}))?)
}

#[tokio::test]
#[ignore = "slow"]
async fn the_budget_of_a_rollout_holds_for_all_replicas_together() {
    const COUNT: usize = 12;
    let (test, journal) = prepare(only![server]).await;
    let operator = only![server].state(journal.clone());
    let old = run_replicas(&test, &operator, "old");
    for name in (0..COUNT).map(|at| format!("w-{at}")) {
        test.apply(&widget(&name, json!({}))).await;
        test.bring_up::<Deployment>(&name).await;
        test.wait_ready::<Widget>(&name).await;
    }
    drop(old);

    let (_new, mut done) = (run_replicas(&test, &operator, "new"), BTreeSet::new());
    while done.len() < COUNT {
        let mut changing = Vec::new();
        let is_full = async || {
            let all = Api::<Deployment>::default_namespaced(test.client()).list(&Default::default()).await.unwrap();
            changing = all
                .iter()
                .filter(|one| one.metadata.generation > Some(1))
                .map(|one| one.name_any())
                .filter(|name| !done.contains(name))
                .collect();
            changing.len() >= 2.min(COUNT - done.len())
        };
        test.wait_until("the budget is used", is_full).await;
        assert!(changing.len() <= 2, "{changing:?} are changing");
        test.bring_up::<Deployment>(&changing[0]).await;
        done.insert(changing.remove(0));
    }
    assert!(
        BTreeSet::from_iter(journal.notes().iter().filter(|note| note.starts_with("new"))).len() > 1,
        "one replica had all"
    );
}

#[on_create]
fn note_widget(_: &Widget, build: State<Build>, journal: State<Journal>, maps: Cache<ConfigMap>) {
    journal.note(format!("widget {} sees {}", build.replica, maps.list().len()));
}

#[on_reconcile]
fn note_map(_: &ConfigMap, build: State<Build>, journal: State<Journal>) {
    journal.note(format!("map {}", build.replica));
}

#[tokio::test]
async fn a_pinned_kind_stays_on_one_replica_and_a_cache_stays_whole() {
    let (test, journal) = prepare(only![note_widget, note_map]).await;
    let _replicas = run_replicas(&test, &only![note_widget, note_map].state(journal.clone()).pin::<Widget>(), "one");
    for at in 0..40 {
        test.apply(&config_map(&format!("map-{at}"), json!({}))).await;
    }
    test.wait_until("all replicas have maps", async || {
        (0..3).all(|replica| journal.count(&format!("map {replica}")) > 0)
    })
    .await;
    for name in (0..10).map(|at| format!("w-{at}")) {
        test.apply(&widget(&name, json!({}))).await;
        test.wait_ready::<Widget>(&name).await;
    }
    let notes = BTreeSet::from_iter(journal.notes().into_iter().filter(|note| note.starts_with("widget")));
    assert!(notes.len() == 1 && notes.iter().all(|note| note.ends_with("sees 40")), "{notes:?}");
}

#[validate]
fn needs_its_map(widget: &Widget, maps: Cache<ConfigMap>) -> Result<()> {
    maps.get(&widget.name_any())?.map(drop).ok_or(Error::permanent("it has no map"))
}

#[on_create]
fn accept(_: &Widget) {}

#[tokio::test]
async fn a_webhook_works_with_shards_under_the_generated_rights() {
    let (mut test, _) = prepare(only![needs_its_map, accept].sharded()).await;
    test.use_lease();
    test.use_generated_rights();
    test.apply(&config_map("a", json!({}))).await;
    test.run().await;
    test.apply(&widget("a", json!({}))).await;
    test.settle().await;
    assert_eq!(test.ran("a"), ["accept"]);
    let refused = Api::<Widget>::default_namespaced(test.client())
        .create(&Default::default(), &from_value(widget("b", json!({}))).unwrap())
        .await;
    assert!(refused.unwrap_err().to_string().contains("it has no map"));
    assert!(test.log().contains("configmaps (a Cache or an Owner reads them)"), "{}", test.log());
}

#[tokio::test]
#[ignore = "slow"]
async fn new_slots_wait_for_a_listing_that_fails_at_first_and_are_then_resumed() {
    let test = with_objects().await;
    let (mut a, b) =
        tokio::join!(start(&test, &["--sharded"], "run begins"), start(&test, &["--sharded"], "run begins"));
    until_even(&test, &[&a, &b]).await;
    let is_list = |seen: &Seen| seen.path.ends_with("/configmaps") && !seen.is_watch();
    b.proxy.set_fault(move |seen| is_list(seen).then_some(Fault::Status(500)));
    a.signal("TERM");
    a.exit(&test).await;
    b.wait_for(&test, "cannot watch").await;
    b.proxy.clear_fault();
    let resumed =
        || BTreeSet::from_iter(b.entries("resume").iter().filter_map(|entry| entry["of"].as_str().map(str::to_owned)));
    test.wait_until("it has resumed all objects", async || resumed().len() == 16).await;
}

#[tokio::test]
async fn the_first_slots_do_not_wait_for_a_listing_that_began_before_them() {
    let (test, has_listed) = (cluster().await, AtomicBool::new(false));
    test.apply(&config_map("map", json!({}))).await;
    let proxy = Proxy::start(test.config()).await;
    let is_list = |seen: &Seen| seen.path.ends_with("/configmaps") && !seen.is_watch();
    proxy.set_fault(move |seen| (is_list(seen) && !has_listed.swap(true, Ordering::SeqCst)).then_some(Fault::Hang));
    proxy.hold_writes(true);
    let replica = Replica::start_behind(proxy, Timing::Brisk, &["-n", test.namespace(), "--sharded"]);
    test.wait_until("it lists", async || replica.proxy.requests().iter().any(is_list)).await;
    replica.proxy.hold_writes(false);
    replica.wait_for(&test, "create map").await;
    assert_eq!(replica.count("cannot watch"), 0, "{}", replica.log());
}
