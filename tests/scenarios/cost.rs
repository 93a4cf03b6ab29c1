//! What work costs, counted in requests and calls. Times are the benchmark's.

use crate::support::{
    FINALIZER, Journal, Widget, config_map, labelled, only, reported, start, start_behind_proxy, widget, writes,
};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret},
};
use kube::api::ObjectMeta;
use operator_core::prelude::*;
use operator_tests::proxy::{Fault, Seen};
use parking_lot::Mutex;
use serde_json::json;
use std::{sync::Arc, time::Duration};

fn sized(widget: &Widget) -> ConfigMap {
    let size = widget.spec.size.unwrap_or_default().to_string();
    ConfigMap { data: Some([("size".into(), size)].into()), ..ConfigMap::default() }
}

fn size_of(widget: &Widget, maps: &Children<ConfigMap>) -> Result<Option<i32>> {
    Ok(maps.get(&widget.name_any())?.and_then(|map| map.data?["size"].parse().ok()))
}

#[on_reconcile(result = status.size)]
async fn copy_before(widget: &Widget, maps: Children<ConfigMap>) -> Result<Option<i32>> {
    size_of(widget, &maps)
}

#[child]
async fn map(widget: &Widget) -> ConfigMap {
    sized(widget)
}

#[child]
async fn secret(_: &Widget) -> Secret {
    Secret::default()
}

#[on_reconcile(result = status.size)]
async fn copy_after(widget: &Widget, maps: Children<ConfigMap>) -> Result<Option<i32>> {
    size_of(widget, &maps)
}

#[tokio::test]
async fn children_and_a_status_from_them_cost_one_write_each_however_slow_the_server_is() {
    for operator in [only![copy_before, map, secret], only![map, secret, copy_after]] {
        let (mut test, _, proxy) = start_behind_proxy(operator).await;
        proxy.set_fault(|seen| seen.is_write().then_some(Fault::Delay(Duration::from_millis(150))));
        let new = ["PATCH configmaps/a", "PATCH secrets/a", "PATCH widgets/a/status"];
        for (size, expected) in [(1, &new[..]), (2, &[new[0], new[2]])] {
            proxy.clear();
            test.apply(&widget("a", json!({"size": size}))).await;
            assert_eq!(test.wait_ready::<Widget>("a").await.status.unwrap().size, Some(size));
            test.settle().await;
            let mut written = writes(&proxy);
            // New children go out side by side.
            written[..expected.len() - 1].sort();
            assert_eq!(written, expected);
        }
        proxy.clear();
        test.restart().await;
        test.settle().await;
        assert_eq!(writes(&proxy), [""; 0]);
    }
}

#[child(ready = false)]
async fn workload(_: &Widget) -> Result<Deployment> {
    let labels = json!({"app": "a"});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    Ok(serde_json::from_value(json!({"spec": {"selector": {"matchLabels": labels}, "template": template}}))?)
}

#[child]
async fn secret_from_map(widget: &Widget, maps: Api<ConfigMap>) -> Result<Secret> {
    Ok(Secret { string_data: maps.get(&widget.name_any()).await?.data, ..Secret::default() })
}

#[tokio::test]
async fn first_children_go_out_side_by_side_and_a_workload_waits_for_those_before_it() {
    let (test, _, proxy) = start_behind_proxy(only![map, secret, workload]).await;
    proxy.set_fault(|seen| seen.path.ends_with("/configmaps/a").then_some(Fault::Delay(Duration::from_millis(300))));
    proxy.hold_writes(true);
    test.apply(&widget("a", json!({"size": 1}))).await;
    test.wait_until("two are under way, with none answered", async || writes(&proxy).len() >= 2).await;
    proxy.hold_writes(false);
    test.wait_ready::<Widget>("a").await;
    let version = |metadata: ObjectMeta| metadata.resource_version.unwrap().parse::<u64>().unwrap();
    let (map, workload) = (test.get::<ConfigMap>("a").await.unwrap(), test.get::<Deployment>("a").await.unwrap());
    assert!(version(map.metadata) < version(workload.metadata));
    assert_eq!(writes(&proxy)[2..], ["PATCH deployments/a", "PATCH widgets/a/status"]);
    assert_eq!(test.ran("a"), ["map", "secret", "workload"]);
}

#[child]
async fn rival_map(_: &Widget) -> ConfigMap {
    ConfigMap::default()
}

#[tokio::test]
async fn of_two_functions_that_return_one_object_the_first_gets_it_however_slow_its_request() {
    let (test, _, proxy) = start_behind_proxy(only![map, rival_map]).await;
    let is_firsts = |seen: &Seen| seen.path.ends_with("/configmaps/a") && seen.body.contains("size");
    proxy.set_fault(move |seen| is_firsts(seen).then_some(Fault::Delay(Duration::from_millis(300))));
    test.apply(&widget("a", json!({"size": 1}))).await;
    let message = reported(&test, "a", "is already returned by the handler").await;
    assert!(message.contains("by the handler map."), "{message}");
}

#[tokio::test]
async fn a_function_that_can_read_finds_the_child_of_the_one_before_it() {
    let (test, _, proxy) = start_behind_proxy(only![map, secret_from_map]).await;
    proxy.set_fault(|seen| seen.is_write().then_some(Fault::Delay(Duration::from_millis(300))));
    test.apply(&widget("a", json!({"size": 1}))).await;
    test.wait_ready::<Widget>("a").await;
    assert_eq!(test.ran("a"), ["map", "secret_from_map"]);
}

fn numbered(widget: &Widget) -> Vec<ConfigMap> {
    let metadata = |number| ObjectMeta { name: Some(format!("map-{number}")), ..ObjectMeta::default() };
    let data = Some([("key".into(), "value".into())].into());
    let map = |number| ConfigMap { metadata: metadata(number), data: data.clone(), ..ConfigMap::default() };
    (0..widget.spec.size.unwrap_or_default()).map(map).collect()
}

#[child]
async fn maps(widget: &Widget) -> Vec<ConfigMap> {
    numbered(widget)
}

#[tokio::test]
async fn the_children_of_one_function_go_out_side_by_side_and_share_the_check_of_their_parent() {
    let (test, _, proxy) = start_behind_proxy(only![maps]).await;
    test.apply(&widget("a", json!({"size": 1}))).await;
    test.wait_ready::<Widget>("a").await;
    proxy.clear();
    proxy.hold_writes(true);
    test.apply(&widget("a", json!({"size": 21}))).await;
    let applies = || writes(&proxy).iter().filter(|write| write.contains("configmaps")).count();
    test.wait_until("all are under way, with none answered", async || applies() == 20).await;
    proxy.hold_writes(false);
    test.wait_ready::<Widget>("a").await;
    let checks = proxy.requests().iter().filter(|seen| !seen.is_write() && seen.path.ends_with("/widgets/a")).count();
    assert_eq!((applies(), checks), (20, 1));
}

static TESTED: Mutex<Vec<String>> = Mutex::new(Vec::new());

fn is_up(map: &ConfigMap) -> bool {
    TESTED.lock().push(map.name_any());
    !map.labels().contains_key("down")
}

#[child(ready = is_up)]
async fn awaited_maps(widget: &Widget) -> Vec<ConfigMap> {
    numbered(widget)
}

#[tokio::test]
async fn a_changed_child_is_the_only_one_that_is_read_again() {
    let (test, _) = start(only![awaited_maps]).await;
    test.apply(&widget("a", json!({"size": 20}))).await;
    test.wait_ready::<Widget>("a").await;
    test.settle().await;
    TESTED.lock().clear();
    let edit = json!({"metadata": {"labels": {"down": ""}}, "data": {"key": "other"}});
    test.patch::<ConfigMap>("map-7", edit).await;
    reported(&test, "a", "map-7").await;
    assert_eq!(test.get_json::<ConfigMap>("map-7").await.unwrap()["data"]["key"], "value");
    test.patch::<ConfigMap>("map-7", json!({"metadata": {"labels": {"down": null}}})).await;
    test.wait_ready::<Widget>("a").await;
    let tested = TESTED.lock();
    assert!(!tested.is_empty() && tested.iter().all(|name| name == "map-7"), "{tested:?}");
}

/// Its status type has neither conditions nor an `observedGeneration`.
#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "test.example.com", version = "v1", kind = "Gauge", namespaced, status = "GaugeStatus")]
struct GaugeSpec {}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct GaugeStatus {
    level: Option<i32>,
}

#[on_reconcile(labels = "reads=gauge")]
async fn read_gauge(widget: &Widget, gauges: Cache<Gauge>) -> Result<()> {
    gauges.get(&widget.name_any()).map(drop)
}

#[on_reconcile(labels = "reads=widget")]
async fn read_widget(_: &Widget, widgets: Cache<Widget>) -> Result<()> {
    widgets.get("other").map(drop)
}

#[on_reconcile(labels = "reads=ready")]
async fn await_gauge(_: &Widget, gauges: Cache<Gauge>) -> Result<()> {
    gauges.wait_ready("a").await.map(drop)
}

#[on_create(labels = "handled")]
async fn make_gauge(_: &Gauge) {}

#[on_delete(labels = "handled")]
async fn drop_gauge(_: &Gauge) {}

#[on_create(labels = "handled")]
async fn make_widget(_: &Widget, journal: State<Journal>) -> Result<()> {
    journal.check("widget")
}

fn reader(name: &str, reads: &str) -> serde_json::Value {
    labelled(widget(name, json!({})), json!({"reads": reads}))
}

#[tokio::test]
async fn the_operators_bookkeeping_wakes_only_a_reader_that_can_see_it() {
    let (test, journal) = start(only![read_gauge, read_widget, await_gauge, make_gauge, drop_gauge, make_widget]).await;
    for (name, reads) in [("a", "gauge"), ("b", "ready"), ("c", "widget")] {
        test.apply(&reader(name, reads)).await;
    }
    let reads = |name| {
        test.reports().iter().filter(|report| report.name == name && report.handler.starts_with("read_")).count()
    };
    let mut gauge = labelled(widget("a", json!({})), json!({"handled": ""}));
    gauge["kind"] = "Gauge".into();
    test.apply(&gauge).await;
    test.wait_ready::<Widget>("b").await;
    test.settle().await;

    let before = reads("a");
    test.patch::<Gauge>("a", json!({"metadata": {"finalizers": null}})).await;
    test.patch::<Gauge>("a", json!({"status": {"conditions": [{"type": "Seen", "status": "True"}]}})).await;
    test.wait_for::<Gauge>("a", |gauge| gauge.finalizers() == [FINALIZER]).await;
    test.settle().await;
    assert_eq!(reads("a"), before);
    test.patch::<Gauge>("a", json!({"metadata": {"finalizers": [FINALIZER, "example.com/other"]}})).await;
    test.wait_until("another's finalizer wakes it", async || reads("a") > before).await;

    // A Widget's type has its conditions.
    journal.close("widget");
    test.apply(&labelled(widget("other", json!({})), json!({"handled": ""}))).await;
    reported(&test, "other", "closed").await;
    test.settle().await;
    let before = reads("c");
    journal.open("widget");
    test.wait_until("Ready wakes it", async || reads("c") > before).await;
}

type Listings = Arc<Mutex<Vec<Vec<Arc<ConfigMap>>>>>;

#[on_reconcile]
async fn list_shared(_: &Widget, maps: Cache<ConfigMap>, listings: State<Listings>) {
    listings.lock().push(maps.list_shared().into_iter().filter(|map| map.name_any().len() == 1).collect());
}

#[tokio::test]
async fn a_shared_listing_follows_changes_and_decodes_only_those() {
    let listings = Listings::default();
    let (test, _) = start(only![list_shared].state(listings.clone())).await;
    let listed = async |expected: &[&str]| {
        let values = |maps: &Vec<Arc<ConfigMap>>| {
            maps.iter().map(|map| map.data.as_ref().unwrap()["key"].clone()).collect::<Vec<_>>()
        };
        test.wait_until("the listing is current", async || {
            listings.lock().last().is_some_and(|maps| values(maps) == expected)
        })
        .await;
        listings.lock().last().unwrap().clone()
    };
    for name in ["x", "y", "z"] {
        test.apply(&config_map(name, json!({"key": name}))).await;
    }
    test.apply(&widget("a", json!({}))).await;
    let first = listed(&["x", "y", "z"]).await;
    test.apply(&config_map("x", json!({"key": "new"}))).await;
    test.delete::<ConfigMap>("y").await;
    assert!(Arc::ptr_eq(&first[2], &listed(&["new", "z"]).await[1]));
}

fn long_text(widget: &Widget) -> String {
    format!("<{}>", widget.spec.size.unwrap_or_default()).repeat(300)
}

#[child]
async fn long_map(widget: &Widget) -> ConfigMap {
    ConfigMap { data: Some([("text".into(), long_text(widget))].into()), ..ConfigMap::default() }
}

#[child]
async fn long_secret(widget: &Widget) -> Secret {
    Secret { string_data: Some([("text".into(), long_text(widget))].into()), ..Secret::default() }
}

#[on_reconcile(result = status.size)]
async fn measure_map(widget: &Widget, maps: Children<ConfigMap>) -> Result<Option<i32>> {
    Ok(maps.get(&widget.name_any())?.and_then(|map| Some(map.data?["text"].len() as i32)))
}

#[tokio::test]
async fn long_data_that_no_handler_reads_is_not_cached_and_is_still_kept_in_line() {
    for (operator, is_read) in [(only![long_map, long_secret], false), (only![long_map, measure_map], true)] {
        let (mut test, _, proxy) = start_behind_proxy(operator).await;
        let reads = || {
            let is_of_child = |path: &str| path.ends_with("/configmaps/a") || path.ends_with("/secrets/a");
            proxy.requests().iter().filter(|seen| !seen.is_write() && is_of_child(&seen.path)).count()
        };
        test.apply(&widget("a", json!({"size": 1}))).await;
        assert_eq!(test.wait_ready::<Widget>("a").await.status.unwrap().size, is_read.then_some(900));
        test.settle().await;
        proxy.clear();
        test.restart().await;
        test.settle().await;
        assert_eq!((reads(), writes(&proxy).len()), (0, 0));

        // Only a cache without the data has to ask what has changed.
        test.patch::<ConfigMap>("a", json!({"data": {"text": "<2>".repeat(300), "theirs": "stays"}})).await;
        let expected = json!({"text": "<1>".repeat(300), "theirs": "stays"});
        test.wait_for_json::<ConfigMap>("a", |map| map["data"] == expected).await;
        test.settle().await;
        assert_eq!((reads() > 0, writes(&proxy)), (!is_read, vec!["PATCH configmaps/a".to_owned()]));

        test.apply(&widget("a", json!({"size": 3}))).await;
        test.wait_ready::<Widget>("a").await;
        assert_eq!(test.get_json::<ConfigMap>("a").await.unwrap()["data"]["text"], "<3>".repeat(300));
    }
}
