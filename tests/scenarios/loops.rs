//! Handlers that keep making themselves due, and a server that asks for a pause.

use crate::support::*;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::Patch;
use operator_core::{prelude::*, testing::Harness};
use operator_tests::proxy::Fault;
use serde_json::json;
use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

fn stamp() -> String {
    fastrand::u64(..).to_string()
}

#[on_reconcile]
async fn by_api(widget: &Widget, widgets: Api<Widget>) -> Result<()> {
    let patch = Patch::Merge(json!({"spec": {"color": stamp()}}));
    widgets.patch(&widget.name_any(), &Default::default(), &patch).await?;
    Ok(())
}

#[on_reconcile]
async fn first(_: &Widget, edit: Edit<Widget>) {
    edit.set_label("first", &stamp());
}

#[on_reconcile]
async fn second(_: &Widget, edit: Edit<Widget>) {
    edit.set_label("second", &stamp());
}

#[on_reconcile]
async fn lister(_: &Widget, widgets: Cache<Widget>, edit: Edit<Widget>) {
    edit.set_label("listed", &format!("{}-{}", widgets.list().len(), stamp()));
}

#[child]
fn ours(_: &Widget) -> ConfigMap {
    ConfigMap { data: Some([("owner".into(), "us".into())].into()), ..ConfigMap::default() }
}

#[on_reconcile]
async fn theirs(map: &ConfigMap, edit: Edit<ConfigMap>) {
    if map.labels().contains_key("wanted") {
        edit.set_label("wanted", "theirs");
    }
}

#[on_reconcile]
async fn mine(_: &ConfigMap, edit: Edit<ConfigMap>) {
    edit.set_label("wanted", "mine");
}

/// Waits for the warning about `name`, and returns it. From then on, three rounds take at least two seconds.
async fn slowed(test: &Harness, name: &str, handler: &str) -> String {
    let message = event(test, name, "LoopSlowed").await;
    let runs = || test.ran(name).iter().filter(|id| *id == handler).count();
    let (before, began) = (runs(), Instant::now());
    test.wait_until("the loop goes on", async || runs() >= before + 3).await;
    assert!(began.elapsed() >= Duration::from_secs(2));
    message
}

#[tokio::test]
async fn a_handler_that_patches_its_own_spec_is_slowed_and_named() {
    let (test, _) = start(only![by_api]).await;
    test.apply(&widget("a", json!({}))).await;
    let message = slowed(&test, "a", "by_api").await;
    assert!(message.contains("by_api writes spec.color"), "{message}");
    assert_eq!(test.log().matches("a loop is slowed").count(), 1);
}

#[tokio::test]
async fn two_handlers_that_stage_new_values_are_slowed() {
    let (test, _) = start(only![first, second]).await;
    test.apply(&widget("a", json!({}))).await;
    let message = slowed(&test, "a", "first").await;
    assert!(message.contains("first") && message.contains("metadata.labels.first"), "{message}");
}

#[tokio::test]
async fn objects_that_wake_each_other_through_a_cache_are_slowed() {
    let (test, _) = start(only![lister]).await;
    test.apply(&widget("a", json!({}))).await;
    test.apply(&widget("b", json!({}))).await;
    let is_slowed = async || test.log().contains("lister writes metadata.labels.listed");
    test.wait_until("the loop is slowed", is_slowed).await;
}

#[tokio::test]
async fn a_fight_over_a_childs_field_is_slowed_and_the_field_is_named() {
    let (test, _) = start(only![ours]).await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    let other_controller = async {
        loop {
            test.patch::<ConfigMap>("a", json!({"data": {"owner": "them"}})).await;
            test.wait_for_json::<ConfigMap>("a", |map| map["data"]["owner"] == "us").await;
        }
    };
    let message = tokio::select! { message = slowed(&test, "a", "ours") => message, never = other_controller => never };
    assert!(message.contains("ours writes data.owner of ConfigMap"), "{message}");
}

#[tokio::test]
async fn two_operators_that_want_one_label_are_slowed() {
    let (test, _) = start(only![mine]).await;
    let other = Operator::new("other.example.com").only(handlers![theirs]);
    let (other, _) = start(other.namespaces([test.namespace()])).await;
    test.apply(&config_map("a", json!({}))).await;
    let is_slowed = async || (test.log() + &other.log()).contains("writes metadata.labels.wanted again");
    test.wait_until("one of them slows down", is_slowed).await;
}

#[on_create]
async fn make_map(_: &Widget, maps: Api<ConfigMap>) -> Result<()> {
    maps.create(&Default::default(), &serde_json::from_value(config_map("made", json!({})))?).await?;
    Ok(())
}

#[tokio::test]
async fn a_handlers_client_retries_after_a_429() {
    let (test, _, proxy) = start_behind_proxy(only![make_map]).await;
    let is_first = AtomicBool::new(true);
    proxy.set_fault(move |seen| {
        (seen.path.ends_with("/configmaps") && is_first.swap(false, Ordering::SeqCst)).then_some(Fault::Status(429))
    });
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    assert_eq!(test.ran("a"), ["make_map"]);
    assert_eq!(writes(&proxy).iter().filter(|write| *write == "POST configmaps").count(), 2);
}

#[on_field(spec.colour)]
async fn answer(widget: &Widget, widgets: Api<Widget>) -> Result<()> {
    let (other, patch) = (if widget.name_any() == "a" { "b" } else { "a" }, json!({"spec": {"color": stamp()}}));
    widgets.patch(other, &Default::default(), &Patch::Merge(patch)).await?;
    Ok(())
}

#[tokio::test]
async fn two_objects_whose_handlers_patch_each_others_spec_are_slowed() {
    let (test, _) = start(only![answer]).await;
    test.apply(&widget("a", json!({}))).await;
    test.apply(&widget("b", json!({"color": "red"}))).await;
    test.wait_until("the loop is slowed", async || test.log().contains("answer writes spec.color")).await;
}
