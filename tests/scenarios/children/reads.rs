//! `#[on_reconcile]`, and the reads that wake it.

use super::{map, map_names, maps, object, reported, wait_text};
use crate::support::{Journal, Widget, config_map, event, only, prepare, start, start_behind_proxy, widget};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Resource, api::ObjectMeta};
use operator_core::prelude::*;
use serde_json::json;
use std::{collections::BTreeMap, time::Duration};

#[on_reconcile]
async fn reconcile(widget: &Widget, maps: Children<ConfigMap>, status: Status<Widget>) -> Result<()> {
    status.set(|status| status.size = widget.spec.size);
    maps.apply(map("x", "ours")).await.map(drop)
}

#[tokio::test]
async fn reconcile_runs_at_start_and_for_changes_of_the_object_or_a_child_but_not_for_its_own() {
    let (mut test, _) = start(only![reconcile]).await;
    test.apply(&widget("a", json!({"size": 1}))).await;
    test.settle().await;
    assert_eq!(test.ran("a").len(), 1);
    test.patch::<Widget>("a", json!({"spec": {"size": 2}})).await;
    test.settle().await;
    assert_eq!(test.ran("a").len(), 2);
    test.patch::<ConfigMap>("x", json!({"data": {"text": "theirs"}})).await;
    wait_text(&test, "x", "ours").await;
    test.settle().await;
    assert_eq!(test.ran("a").len(), 3);
    test.restart().await;
    test.settle().await;
    assert_eq!(test.ran("a").len(), 4);
}

#[on_reconcile]
async fn thrice(_: &Widget, cx: Context, journal: State<Journal>) {
    journal.note("run");
    cx.run_again_after(if journal.count("run") < 3 { Duration::from_millis(200) } else { Duration::MAX });
}

#[tokio::test]
async fn run_again_after_brings_another_run_when_its_time_has_come() {
    let (test, journal) = start(only![thrice]).await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_until("it has run three times", async || journal.count("run") >= 3).await;
    test.settle().await;
    assert_eq!(test.ran("a").len(), 3);
    assert!(!test.log().contains("panicked"), "{}", test.log());
}

#[on_reconcile]
async fn follow(widget: &Widget, maps: Cache<ConfigMap>, journal: State<Journal>) -> Result<()> {
    let found = maps.get(widget.spec.colour.as_deref().unwrap())?;
    journal.note(found.map_or("missing".into(), |map| map.data.unwrap()["text"].clone()));
    Ok(())
}

#[tokio::test]
async fn a_read_subscribes_to_that_object_alone_and_so_does_a_miss() {
    let (test, journal) = start(only![follow]).await;
    let noted = async || {
        test.settle().await;
        journal.take()
    };
    test.apply(&widget("a", json!({"color": "red"}))).await;
    assert_eq!(noted().await, ["missing"]);
    test.apply(&config_map("blue", json!({"text": "blue 1"}))).await;
    assert_eq!(noted().await, [""; 0]);
    for text in ["red 1", "red 2"] {
        test.apply(&config_map("red", json!({"text": text}))).await;
        assert_eq!(noted().await, [text]);
    }
    test.patch::<Widget>("a", json!({"spec": {"color": "blue"}})).await;
    assert_eq!(noted().await, ["blue 1"]);
    test.delete::<ConfigMap>("red").await;
    assert_eq!(noted().await, [""; 0]);
    test.delete::<ConfigMap>("blue").await;
    assert_eq!(noted().await, ["missing"]);
}

#[child]
fn census(_: &Widget, secrets: Cache<Secret>) -> ConfigMap {
    map("census", &secrets.list().len().to_string())
}

#[tokio::test]
async fn a_listing_subscribes_to_the_whole_kind() {
    let (test, _) = start(only![census]).await;
    test.apply(&widget("a", json!({}))).await;
    wait_text(&test, "census", "0").await;
    test.apply(&object::<Secret>(json!({"metadata": {"name": "s"}}))).await;
    wait_text(&test, "census", "1").await;
    test.delete::<Secret>("s").await;
    wait_text(&test, "census", "0").await;
}

#[on_reconcile]
async fn ask_owner(map: &ConfigMap, owner: Owner<Widget>, journal: State<Journal>) -> Result<()> {
    journal.note(format!("{} {:?}", map.name_any(), owner.get()?.and_then(|widget| widget.spec.size)));
    Ok(())
}

#[tokio::test]
async fn reading_the_owner_subscribes_to_it() {
    let (test, journal) = start(only![maps, ask_owner]).await;
    test.apply(&config_map("alone", json!({}))).await;
    test.apply(&widget("a", json!({"size": 1, "items": ["x"]}))).await;
    journal.wait_for(&test, "x Some(1)").await;
    test.settle().await;
    test.patch::<Widget>("a", json!({"spec": {"size": 2}})).await;
    journal.wait_for(&test, "x Some(2)").await;
    test.settle().await;
    assert_eq!((journal.count("alone None"), test.ran("alone").len()), (1, 1));
}

#[child]
fn far_map(widget: &Widget) -> ConfigMap {
    let namespace = format!("{}-far", widget.namespace().unwrap());
    super::object(json!({"metadata": {"namespace": namespace}}))
}

#[tokio::test]
async fn the_owner_of_a_child_in_another_namespace_is_found_without_reading_the_other_parents() {
    let (test, journal, _) = super::start_in_two_namespaces(only![far_map, ask_owner]).await;
    for name in ["a", "b"] {
        test.apply(&widget(name, json!({"size": 1}))).await;
        test.wait_ready::<Widget>(name).await;
    }
    test.settle().await;
    journal.take();
    test.patch::<Widget>("b", json!({"spec": {"size": 2}})).await;
    test.wait_ready::<Widget>("b").await;
    test.settle().await;
    assert_eq!(std::collections::BTreeSet::from_iter(journal.take()), ["b Some(2)".to_owned()].into());
}

#[child]
fn far_census(_: &Widget, secrets: Cache<Secret>) -> Result<ConfigMap> {
    Ok(map("census", &secrets.list_in("elsewhere")?.len().to_string()))
}

#[tokio::test]
async fn a_namespace_that_is_not_watched_is_an_error_and_not_empty() {
    let (test, _) = start(only![far_census]).await;
    test.apply(&widget("a", json!({}))).await;
    reported(&test, "a", "does not watch the namespace elsewhere").await;
}

#[on_create]
async fn look_around(_: &Widget, all: Cache<ConfigMap>, ours: Children<ConfigMap>, journal: State<Journal>) {
    journal.note(format!("{:?}", all.list().iter().map(ResourceExt::name_any).collect::<Vec<_>>()));
    journal.note(all.list_in("kube-system").unwrap_err().to_string());
    journal.note(ours.in_namespace("kube-system").create(map("x", "")).await.unwrap_err().to_string());
}

#[tokio::test]
async fn caches_and_children_keep_to_a_namespace_pattern_although_the_whole_cluster_is_watched() {
    let (mut test, journal) = prepare(only![look_around]).await;
    let pattern = format!("{},!kube-*", test.namespace());
    test.set_operator(only![look_around].state(journal.clone()).namespaces([pattern])).await;
    test.apply(&config_map("here", json!({}))).await;
    test.run().await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    let notes = journal.notes();
    assert_eq!(notes[0], r#"["here"]"#);
    assert!(notes[1].contains("does not watch") && notes[2].contains("does not watch"), "{notes:?}");
}

#[on_reconcile]
async fn read_then_apply(_: &Widget, maps: Children<ConfigMap>, journal: State<Journal>) -> Result<()> {
    let state = maps.list()?.pop().and_then(|map| map.data?.remove("state"));
    journal.note(format!("{state:?}"));
    journal.pass("apply").await;
    maps.apply(map("x", &journal.notes().len().min(2).to_string())).await.map(drop)
}

#[tokio::test]
async fn a_change_that_is_met_in_a_conflict_still_wakes_the_handler() {
    let (test, journal, proxy) = start_behind_proxy(only![read_then_apply]).await;
    test.apply(&widget("a", json!({}))).await;
    test.settle().await;
    journal.close("apply");
    test.patch::<Widget>("a", json!({"spec": {"size": 1}})).await;
    test.wait_until("it has read the child", async || journal.count("None") == 2).await;
    proxy.hold_watches(true);
    test.patch::<ConfigMap>("x", json!({"data": {"state": "ready"}})).await;
    journal.open("apply");
    journal.wait_for(&test, r#"Some("ready")"#).await;
}

/// A Secret that must have data.
#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = Secret)]
struct Filled {
    metadata: ObjectMeta,
    data: BTreeMap<String, String>,
}

#[child]
fn one_for_each(_: &Widget, secrets: Cache<Filled>) -> Vec<ConfigMap> {
    secrets.list().iter().map(|secret| map(&secret.name_any(), &secret.data.len().to_string())).collect()
}

#[tokio::test]
async fn an_object_that_does_not_fit_is_reported_and_nothing_is_pruned_until_it_goes() {
    let (test, _) = start(only![one_for_each]).await;
    test.apply(&object::<Secret>(json!({"metadata": {"name": "s"}, "stringData": {"key": "value"}}))).await;
    test.apply(&widget("a", json!({}))).await;
    wait_text(&test, "s", "1").await;
    test.patch::<Secret>("s", json!({"data": null})).await;
    assert!(event(&test, "s", "Unreadable").await.contains("left out of a listing"));
    test.settle().await;
    assert_eq!(map_names(&test).await, ["s"]);
    test.delete::<Secret>("s").await;
    test.wait_gone::<ConfigMap>("s").await;
}
