//! The examples for timers, indexes, dynamic kinds, embedding and the takeover, each on its sample.

use crate::{
    process::{ANY_KIND, EMBEDDED, FROM_KOPF, INDEXES, Launch, Process, TIMERS, assert_line, launch, lines, start},
    world::{CONFIG_MAP, Kind, World, sample},
};
use serde_json::json;

#[tokio::test]
async fn timers_count_and_a_daemon_follows_the_spec_until_the_operator_stops() {
    const MONITOR: Kind = Kind("timers.example.com/v1", "Monitor", "monitors");
    let world = World::new().await;
    let operator = start(&world, TIMERS, &[]).await;
    world.kubectl(&["apply", "-f", &sample("timers")]).await;
    world.wait_for(MONITOR, "shop", |monitor| monitor["status"]["following"] == "shop.example.com").await;
    world.patch(MONITOR, "shop", json!({"spec": {"target": "new", "every": "50ms"}})).await;
    world
        .wait_for(MONITOR, "shop", |monitor| {
            monitor["status"]["following"] == "new" && monitor["status"]["checks"].as_u64() > Some(3)
        })
        .await;
    assert_line(&operator.stop().await, &["follow", "no longer following"]);
}

#[tokio::test]
async fn an_index_feeds_a_handler_whose_hook_complains() {
    const TEAM: Kind = Kind("indexes.example.com/v1", "Team", "teams");
    let world = World::new().await;
    let operator = start(&world, INDEXES, &[]).await;
    world.kubectl(&["apply", "-f", &sample("indexes")]).await;
    let member = || json!({"metadata": {"labels": {"team": "red"}}});
    world.create(CONFIG_MAP, "bob", member()).await;
    world.wait_for(TEAM, "red", |team| team["status"]["members"] == json!(["ann", "bob"])).await;
    world.create(CONFIG_MAP, "cy", member()).await;
    let is_posted = async || world.kubectl(&["get", "events"]).await.contains("OverLimit").then_some(());
    crate::world::eventually("the hook has posted its Event", is_posted).await;
    assert_line(&operator.stop().await, &["disconnect", "leaving Kubernetes v1."]);
}

#[tokio::test]
async fn the_auditor_reads_any_kind_and_writes_nothing() {
    let world = World::new().await;
    let operator = launch(&world, ANY_KIND, Launch { without_crds: true, ..Launch::default() }).await;
    world.kubectl(&["apply", "-f", &sample("any-kind")]).await;
    operator.wait_for_log("of a Deployment replicas=2").await;
    operator.wait_for_log("new=Some(\"ann\")").await;
    assert_eq!(lines(&operator.stop().await, &["ERROR"]), 0);
    assert!(world.proxy.requests().iter().all(|seen| !seen.is_write()));
}

#[tokio::test]
async fn a_program_embeds_two_operators() {
    let world = World::new().await;
    // It has no commands, so there is no `rbac` to confine it with.
    let _program = Process::spawn(EMBEDDED, &[], Some(&world.proxy_kubeconfig()));
    world.create(CONFIG_MAP, "a", json!({"metadata": {"labels": {"embedded": ""}}, "data": {"one": "1"}})).await;
    let labels = json!({"embedded": "", "colour": "red", "entries": "1"});
    world.wait_for(CONFIG_MAP, "a", |map| map["metadata"]["labels"] == labels).await;
}

#[tokio::test]
async fn an_object_of_kopfs_gets_its_missed_edit_and_no_second_creation() {
    const DATABASE: Kind = Kind("kopf.example.com/v1", "Database", "databases");
    let world = World::new().await;
    let operator = start(&world, FROM_KOPF, &[]).await;
    world.kubectl(&["apply", "-f", &sample("from-kopf")]).await;
    let database = world.wait_ready(DATABASE, "orders", "True").await;
    assert_eq!(database["metadata"]["finalizers"], json!(["from-kopf.example.com/finalizer"]));
    assert!(world.get(CONFIG_MAP, "orders").await.is_null());
    assert_line(&operator.stop().await, &["resizing", "old=Value(1) new=Some(2)"]);
}
