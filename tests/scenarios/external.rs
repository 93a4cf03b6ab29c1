//! `#[external]`. The simulation has the crashes, and the `access` example has references and `plan`.

mod cloud;
mod restores;

use crate::support::*;
use cloud::{Bucket, Cloud};
use k8s_openapi::api::core::v1::ConfigMap;
use operator_core::{
    builder::{ExternalHandler, Trigger},
    prelude::*,
    testing::Harness,
};
use operator_tests::proxy::Proxy;
use serde_json::json;
use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

#[external(result = status.phase, import = |widget| widget.spec.colour.clone())]
async fn bucket(widget: &Widget) -> Option<Bucket> {
    Some(Bucket::new("bucket", widget.spec.size?))
}

#[external(labels = "!off", after = bucket)]
fn folders(widget: &Widget) -> BTreeMap<String, Bucket> {
    widget.spec.items.iter().map(|name| (name.clone(), Bucket::new(name, 0))).collect()
}

#[external(keep)]
fn archive(widget: &Widget) -> Option<Bucket> {
    Some(Bucket::new("archive", widget.spec.size?))
}

#[external(was = "bucket")]
async fn renamed(widget: &Widget) -> Option<Bucket> {
    bucket(widget).await
}

#[external(labels = "!off")]
fn first(_: &Widget) -> Bucket {
    Bucket::new("first", 0)
}

#[external(labels = "!off", after = first)]
fn second(_: &Widget) -> Bucket {
    Bucket::new("second", 0)
}

#[external(import = |widget| widget.spec.settings.clone())]
fn by_name(widget: &Widget) -> BTreeMap<String, Bucket> {
    widget.spec.items.iter().map(|name| (name.clone(), Bucket::new("same", 0))).collect()
}

#[on_delete]
fn export(_: &Widget, journal: State<Journal>) -> Result<()> {
    journal.check("export")
}

#[on_startup]
async fn listen(wake: Wake<Widget>, slot: State<Arc<OnceLock<Wake<Widget>>>>) {
    slot.set(wake).unwrap();
}

#[on_create]
fn greet(_: &ConfigMap) {}

async fn start_with(cloud: &Cloud, operator: Operator) -> (Harness, Journal, Proxy) {
    start_confined(operator.state(cloud.clone())).await
}

async fn id_of(test: &Harness, name: &str) -> Option<String> {
    test.wait_ready::<Widget>(name).await.status?.phase
}

#[tokio::test]
async fn resources_follow_the_object_and_go_in_reverse_order_after_its_delete_handlers() {
    let cloud = Cloud::default();
    let (test, journal, _proxy) = start_with(&cloud, only![folders, bucket, export]).await;
    test.apply(&widget("a", json!({"size": 1, "items": ["x", "y", "z"]}))).await;
    assert_eq!(id_of(&test, "a").await.unwrap(), "1");
    assert_eq!(cloud.take_changes(), ["create bucket", "create x", "create y", "create z"]);
    assert!(test.explain::<Widget>("a").await.contains("Bucket[y]: \"3\""));
    test.apply(&widget("a", json!({"size": 2, "items": ["w", "x", "z"]}))).await;
    test.wait_ready::<Widget>("a").await;
    assert_eq!(cloud.take_changes(), ["update bucket", "create w", "delete y"]);

    journal.close("export");
    test.delete::<Widget>("a").await;
    reported(&test, "a", "export is closed").await;
    assert_eq!(cloud.take_changes(), [""; 0]);
    journal.open("export");
    test.wait_gone::<Widget>("a").await;
    assert_eq!(cloud.take_changes(), ["delete z", "delete x", "delete w", "delete bucket"]);
}

#[tokio::test]
async fn what_is_no_longer_returned_or_matched_goes_unless_it_is_kept() {
    let cloud = Cloud::default();
    let (test, _, _proxy) = start_with(&cloud, only![bucket, folders, archive]).await;
    test.apply(&widget("a", json!({"size": 1, "items": ["x"]}))).await;
    test.wait_ready::<Widget>("a").await;
    test.patch::<Widget>("a", json!({"metadata": {"labels": {"off": ""}}, "spec": {"size": null}})).await;
    assert_eq!(id_of(&test, "a").await, None);
    assert_eq!(cloud.names(), ["archive"]);
    test.patch::<Widget>("a", json!({"spec": {"size": 2}})).await;
    test.wait_ready::<Widget>("a").await;
    test.delete::<Widget>("a").await;
    test.wait_gone::<Widget>("a").await;
    assert_eq!(cloud.buckets(), [Bucket::new("archive", 2)]);
}

#[tokio::test]
async fn too_many_resources_are_refused_before_any_is_made() {
    let cloud = Cloud::default();
    let (test, _, _proxy) = start_with(&cloud, only![bucket, folders]).await;
    test.apply(&widget("a", json!({"items": Vec::from_iter((0..201).map(|number| number.to_string()))}))).await;
    reported(&test, "a", "the limits are 200 and 253").await;
    assert_eq!(cloud.calls(), 0);
}

#[tokio::test]
async fn an_import_takes_only_what_exists_and_is_free_and_leaves_nothing_behind() {
    let cloud = Cloud::default();
    let (test, _, _proxy) = start_with(&cloud, only![bucket]).await;
    let old = cloud.add(Bucket::new("old", 9));
    test.apply(&widget("a", json!({"size": 1, "color": "404"}))).await;
    reported(&test, "a", "`import` names \"404\", which does not exist").await;
    test.patch::<Widget>("a", json!({"spec": {"color": old}})).await;
    assert_eq!(id_of(&test, "a").await.unwrap(), old);
    assert_eq!(cloud.take_changes(), ["update bucket"]);

    test.apply(&widget("b", json!({"size": 2, "color": old}))).await;
    reported(&test, "b", &format!("belongs to {}/a", test.namespace())).await;
    test.patch::<Widget>("b", json!({"spec": {"color": null}})).await;
    let own = id_of(&test, "b").await.unwrap();
    test.patch::<Widget>("b", json!({"spec": {"color": cloud.add(Bucket::new("other", 9))}})).await;
    reported(&test, "b", &format!("has {own:?} already")).await;
    for name in ["a", "b"] {
        test.delete::<Widget>(name).await;
        test.wait_gone::<Widget>(name).await;
    }
    assert_eq!(cloud.names(), ["other"]);
}

#[tokio::test]
async fn a_wake_or_a_retry_has_the_resources_read_and_a_read_at_rest_costs_no_write() {
    let (cloud, slot) = (Cloud::default(), Arc::new(OnceLock::<Wake<Widget>>::new()));
    let function = async |widget: Arc<Widget>, ()| Ok(bucket(&widget).await);
    let handler = ExternalHandler::new("bucket", function).result(|status, id| status.phase = id);
    let handler = handler.on(Trigger::external().resync(Duration::from_secs(1_000_000_000)));
    let (mut test, _, proxy) = start_with(&cloud, only![listen].handler(handler).state(slot.clone())).await;
    test.apply(&widget("a", json!({"size": 1}))).await;
    let (id, wake) = (id_of(&test, "a").await.unwrap(), slot.get().unwrap());
    test.settle().await;
    proxy.clear();
    let calls = cloud.calls();
    assert!(wake.wake("a") && !wake.wake("missing"));
    test.settle().await;
    assert_eq!((cloud.calls(), writes(&proxy)), (calls + 1, vec![]));

    cloud.tamper(&id, Some(7));
    assert!(wake.wake_in(test.namespace(), "a"));
    assert_eq!(event(&test, "a", "ExternalRepaired").await, "Bucket \"1\" differed in quota, and was put back");
    cloud.tamper(&id, Some(8));
    let retry = json!({format!("{OPERATOR}/operator-core.retry"): "1 bucket"});
    test.patch::<Widget>("a", json!({"metadata": {"annotations": retry}})).await;
    test.wait_until("`retry` has repaired it", async || cloud.buckets() == [Bucket::new("bucket", 1)]).await;
    cloud.tamper(&id, None);
    assert!(wake.wake_all());
    test.wait_for("a", |widget: &Widget| widget.status.as_ref().unwrap().phase.as_deref() == Some("2")).await;
    event(&test, "a", "ExternalLost").await;
    assert_eq!(cloud.buckets(), [Bucket::new("bucket", 1)]);
    test.stop().await;
    assert!(!wake.wake("a"));
}

#[tokio::test]
async fn a_service_that_hangs_fails_or_throttles_holds_up_no_other_kind() {
    let cloud = Cloud::default();
    let (test, _, _proxy) = start_with(&cloud, only![bucket, greet].concurrency(16)).await;
    cloud.gates.close("answer");
    for number in 0..20 {
        test.apply(&widget(&format!("w{number}"), json!({"size": 1}))).await;
    }
    test.apply(&config_map("other", json!({}))).await;
    test.wait_until("the other kind is served", async || test.reports().iter().any(|run| run.handler == "greet")).await;

    cloud.gates.close("service");
    cloud.gates.open("answer");
    assert_eq!(reported(&test, "w0", "closed").await, "bucket: Bucket: find: service is closed");
    let delay = |widget: &serde_json::Value| {
        let state: serde_json::Value = serde_json::from_str(widget["status"][OPERATOR].as_str()?).ok()?;
        let time = |member: &str| {
            state["handlers"]["bucket"]["run"][member].as_str()?.parse::<k8s_openapi::jiff::Timestamp>().ok()
        };
        Some((state["handlers"]["bucket"]["run"]["failures"].as_u64()?, time("next")?.duration_since(time("started")?)))
    };
    let failing = test.wait_for_json::<Widget>("w0", |widget| delay(widget).is_some_and(|(count, _)| count >= 5)).await;
    // Five delays that double from 50 ms, less a fifth.
    assert!(delay(&failing).unwrap().1.as_millis() >= 1240, "{failing}");
    assert!(test.explain::<Widget>("w0").await.contains("Bucket: find: service is closed"));

    cloud.gates.close("quota");
    cloud.gates.open("service");
    reported(&test, "w0", "too many requests").await;
    cloud.gates.open("quota");
    for number in 0..20 {
        test.wait_ready::<Widget>(&format!("w{number}")).await;
    }
    assert_eq!(cloud.buckets().len(), 20);
}

/// `EXTERNAL_OBJECTS` sets how many there are.
#[tokio::test]
async fn a_restart_makes_no_write_and_does_not_read_everything() {
    let count = std::env::var("EXTERNAL_OBJECTS").map_or(100, |count| count.parse().unwrap());
    let cloud = Cloud::default();
    let (mut test, _, proxy) = start_with(&cloud, only![bucket]).await;
    test.set_timeout(Duration::from_secs(300));
    for number in 0..count {
        test.apply(&widget(&format!("w{number}"), json!({"size": 1}))).await;
    }
    test.settle().await;
    test.stop().await;
    proxy.clear();
    let (calls, began) = (cloud.calls(), std::time::Instant::now());
    test.run().await;
    test.settle().await;
    // Those whose time in the ten minutes has come meanwhile, with room for chance.
    let share = 2.0 * began.elapsed().as_secs_f64() / 600.0;
    println!("{} reads for {count} objects in {:?}", cloud.calls() - calls, began.elapsed());
    assert!((cloud.calls() - calls) as f64 <= 8.0 + share * count as f64);
    assert_eq!((cloud.buckets().len(), writes(&proxy)), (count, vec![]));
}

#[tokio::test]
async fn a_build_that_lacks_the_function_neither_leaks_nor_doubles_its_resources() {
    let cloud = Cloud::default();
    let (mut test, journal, _proxy) = start_with(&cloud, only![bucket]).await;
    for name in ["a", "b"] {
        test.apply(&widget(name, json!({"size": 1}))).await;
        test.wait_ready::<Widget>(name).await;
    }
    let upgrade = async |test: &mut Harness, operator: Operator| {
        test.stop().await;
        test.set_operator(operator.state(cloud.clone()).state(journal.clone())).await;
        test.run().await;
    };
    upgrade(&mut test, only![archive]).await;
    reported(&test, "a", "add `was = \"bucket\"` to archive").await;
    upgrade(&mut test, only![export]).await;
    test.delete::<Widget>("a").await;
    reported(&test, "a", "this build lacks the #[external] function bucket").await;
    assert_eq!(cloud.buckets().len(), 2);

    upgrade(&mut test, only![renamed]).await;
    test.wait_gone::<Widget>("a").await;
    test.settle().await;
    assert_eq!(cloud.take_changes(), ["create bucket", "create bucket", "delete bucket"]);
    upgrade(&mut test, only![export].retired(["renamed"])).await;
    test.delete::<Widget>("b").await;
    test.wait_gone::<Widget>("b").await;
    assert_eq!(cloud.buckets().len(), 1);
}

#[tokio::test]
async fn the_start_up_names_what_is_missing_or_unsafe() {
    assert!(refusal(only![bucket]).await.contains("State<scenarios::external::cloud::Cloud>, which nobody provides"));
    assert!(
        refusal(only![bucket].state(Cloud::default()).in_memory::<Widget>()).await.contains("take `in_memory` off")
    );
    let handler =
        ExternalHandler::new("bucket", async |_: Arc<Widget>, ()| Ok(Bucket::new("", 0))).on(Trigger::create());
    assert!(refusal(only![].handler(handler)).await.contains("`external` goes with an `ExternalHandler`"));
}

#[tokio::test]
async fn a_resource_that_an_import_moves_to_another_name_is_not_deleted() {
    let cloud = Cloud::default();
    let (test, _, _proxy) = start_with(&cloud, only![by_name]).await;
    test.apply(&widget("a", json!({"items": ["old"]}))).await;
    test.wait_ready::<Widget>("a").await;
    test.apply(&widget("a", json!({"items": ["new"], "settings": {"new": "1"}}))).await;
    test.wait_ready::<Widget>("a").await;
    assert_eq!(cloud.take_changes(), ["create same"]);
    test.delete::<Widget>("a").await;
    test.wait_gone::<Widget>("a").await;
    assert_eq!(cloud.take_changes(), ["delete same"]);
}

#[tokio::test]
async fn resources_that_depend_on_each_other_go_although_their_object_stays() {
    let cloud = Cloud::default();
    let (test, _, _proxy) = start_with(&cloud, only![bucket, folders, first, second]).await;
    test.apply(&widget("a", json!({"size": 1, "items": ["inner"]}))).await;
    test.wait_ready::<Widget>("a").await;
    cloud.take_changes();
    test.apply(&widget("a", json!({"items": []}))).await;
    test.wait_ready::<Widget>("a").await;
    assert_eq!(cloud.take_changes(), ["delete inner", "delete bucket"]);
    test.patch::<Widget>("a", json!({"metadata": {"labels": {"off": ""}}})).await;
    test.wait_until("all is deleted", async || cloud.names().is_empty()).await;
    assert_eq!(cloud.take_changes(), ["delete second", "delete first"]);
}

#[tokio::test]
async fn a_rename_onto_a_function_that_has_resources_forgets_none() {
    let cloud = Cloud::default();
    let own = ExternalHandler::new("renamed", async |_: Arc<Widget>, ()| Ok(Bucket::new("own", 1)));
    let (mut test, _, _proxy) = start_with(&cloud, only![bucket].handler(own.on(Trigger::external()))).await;
    test.apply(&widget("a", json!({"size": 1}))).await;
    test.wait_ready::<Widget>("a").await;
    test.stop().await;
    test.set_operator(only![renamed].state(cloud.clone())).await;
    test.run().await;
    test.delete::<Widget>("a").await;
    test.wait_gone::<Widget>("a").await;
    assert_eq!(cloud.names(), [""; 0]);
}
