//! A paused object gets no write but its condition, and misses nothing.

use super::annotate;
use crate::support::*;
use k8s_openapi::api::core::v1::ConfigMap;
use operator_core::{prelude::*, testing::Harness};
use serde_json::{Value, json};

#[on_field(spec.size)]
async fn resize(_: &Widget, change: Change<i32>, journal: State<Journal>) {
    journal.note(format!("{:?} to {:?}", change.old, change.new));
}

#[child]
async fn map(_: &Widget) -> ConfigMap {
    ConfigMap::default()
}

#[daemon]
async fn follow(_: &Widget, stop: Stop, journal: State<Journal>) {
    journal.note("started");
    stop.requested().await;
    journal.note("stopped");
}

#[on_event]
async fn observe(_: &Widget) {}

#[on_delete]
async fn clean_up(_: &Widget, journal: State<Journal>) {
    journal.note("cleaned");
}

async fn wait_paused(test: &Harness, text: &str) -> Value {
    test.wait_for_json::<Widget>("a", |widget| condition(widget, "Paused")["message"].to_string().contains(text)).await
}

#[tokio::test]
async fn edits_repairs_and_the_deletion_wait_for_the_end_of_the_pause() {
    let (mut test, journal, proxy) = start_confined(this_module!()).await;
    test.apply(&widget("a", json!({"size": 1}))).await;
    test.wait_ready::<Widget>("a").await;
    journal.wait_for(&test, "started").await;
    test.settle().await;
    let attempts = test.ran("a").len();
    proxy.clear();

    annotate(&test, "a", "paused", "true".into()).await;
    journal.wait_for(&test, "stopped").await;
    wait_paused(&test, "no handler runs").await;
    test.patch::<Widget>("a", json!({"spec": {"size": 2}})).await;
    test.delete::<ConfigMap>("a").await;
    test.settle().await;
    test.restart().await;
    test.settle().await;
    assert_eq!(writes(&proxy), ["PATCH widgets/a/status"]);
    assert_eq!(test.ran("a")[attempts..], ["follow"]);
    let paused = test.get_json::<Widget>("a").await.unwrap();
    assert_eq!(
        (&paused["status"]["observedGeneration"], &paused["metadata"]["finalizers"]),
        (&json!(1), &json!([FINALIZER]))
    );

    journal.take();
    annotate(&test, "a", "paused", Value::Null).await;
    journal.wait_for(&test, "started").await;
    assert_eq!(test.wait_ready::<Widget>("a").await.status.unwrap().conditions.unwrap().len(), 1);
    assert!(test.get::<ConfigMap>("a").await.is_some());
    assert_eq!(journal.take(), ["Value(1) to Some(2)", "started"]);

    annotate(&test, "a", "paused", "".into()).await;
    test.delete::<Widget>("a").await;
    wait_paused(&test, "its deletion waits").await;
    assert!(event(&test, "a", "HandlersPaused").await.contains("test.example.com/paused"));
    test.settle().await;
    assert_eq!(journal.count("cleaned"), 0);
    annotate(&test, "a", "paused", "false".into()).await;
    test.wait_gone::<Widget>("a").await;
    assert_eq!(journal.count("cleaned"), 1);
}

#[tokio::test]
async fn an_object_that_is_made_paused_is_new_afterwards() {
    let (mut test, journal) = start(only![resize, clean_up]).await;
    let mut paused = widget("a", json!({"size": 1}));
    paused["metadata"]["annotations"] = json!({"test.example.com/paused": "true"});
    test.apply(&paused).await;
    assert!(wait_paused(&test, "no handler runs").await["metadata"]["finalizers"].is_null());
    test.restart().await;
    annotate(&test, "a", "paused", Value::Null).await;
    test.wait_ready::<Widget>("a").await;
    assert_eq!(journal.notes(), ["Absent to Some(1)"]);
}

#[tokio::test]
async fn a_paused_object_that_is_let_go_gets_no_cleanup() {
    let (test, journal) = start(only![clean_up]).await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    annotate(&test, "a", "paused", "true".into()).await;
    wait_paused(&test, "no handler runs").await;
    test.patch::<Widget>("a", json!({"metadata": {"finalizers": null}})).await;
    test.delete::<Widget>("a").await;
    test.wait_until("it is missed", async || test.log().contains("it went while it was paused")).await;
    assert_eq!(journal.notes(), [""; 0]);
}
