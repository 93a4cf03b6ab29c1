//! Workloads that come up or fail at a test's word, timers that it fires, and failures that come at once.

use super::{assert_has, panic_of};
use crate::support::{Journal, Widget, only, prepare, reported, start, widget};
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
    batch::v1::Job,
    core::v1::{ConfigMap, PersistentVolumeClaim as Claim, Pod},
};
use operator_core::prelude::*;
use serde::de::DeserializeOwned;
use serde_json::{from_value, json};

fn workload<T: DeserializeOwned>(replicas: Option<i32>) -> Result<T> {
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "a", "image": "a"}]}});
    Ok(from_value(
        json!({"spec": {"replicas": replicas, "selector": {"matchLabels": {"a": "b"}}, "template": template}}),
    )?)
}

#[child(ready)]
fn deployment(widget: &Widget) -> Result<Deployment> {
    workload(widget.spec.size)
}

#[child(ready)]
fn stateful_set(widget: &Widget) -> Result<StatefulSet> {
    workload(widget.spec.size)
}

#[child(ready)]
fn replica_set(widget: &Widget) -> Result<ReplicaSet> {
    workload(widget.spec.size)
}

#[child(ready)]
fn daemon_set(_: &Widget) -> Result<DaemonSet> {
    workload(None)
}

#[child(ready)]
fn job(_: &Widget) -> Result<Job> {
    Ok(from_value(
        json!({"spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}}}}),
    )?)
}

#[child(ready)]
fn pod(_: &Widget) -> Result<Pod> {
    Ok(from_value(json!({"spec": {"containers": [{"name": "a", "image": "a"}]}}))?)
}

#[child(ready)]
fn claim(widget: &Widget) -> Result<Claim> {
    let resources = json!({"requests": {"storage": format!("{}Gi", widget.spec.size.unwrap_or(1))}});
    Ok(from_value(
        json!({"spec": {"accessModes": ["ReadWriteOnce"], "storageClassName": "emulated", "resources": resources}}),
    )?)
}

#[tokio::test]
async fn every_workload_comes_up_by_itself_and_again_after_an_edit() {
    let (mut test, _) = start(only![deployment, stateful_set, replica_set, daemon_set, job, pod, claim]).await;
    test.apply(&widget("a", json!({"size": 2}))).await;
    reported(&test, "a", "waiting").await;
    test.run_workloads();
    test.wait_ready::<Widget>("a").await;
    test.apply(&widget("a", json!({"size": 3}))).await;
    test.wait_ready::<Widget>("a").await;
    assert_eq!(test.get_json::<StatefulSet>("a").await.unwrap()["status"]["readyReplicas"], 3);
    test.wait_for_json::<Claim>("a", |claim| claim["status"]["capacity"]["storage"] == "3Gi").await;
}

#[tokio::test]
async fn a_held_workload_comes_up_or_fails_at_the_tests_word() {
    let (mut test, _) = start(only![deployment, job]).await;
    test.hold_workloads::<Job>();
    test.run_workloads();
    test.apply(&widget("a", json!({}))).await;
    test.apply(&widget("b", json!({}))).await;
    test.bring_up::<Job>("a").await;
    test.fail::<Job>("b").await;
    test.wait_ready::<Widget>("a").await;
    reported(&test, "b", "BackoffLimitExceeded").await;

    test.fail::<Deployment>("a").await;
    reported(&test, "a", "ProgressDeadlineExceeded").await;
    test.apply(&widget("a", json!({"size": 2}))).await;
    test.wait_ready::<Widget>("a").await;
    assert_has(&panic_of(test.bring_up::<ConfigMap>("a")).await, &["ConfigMap is none of Deployment"]);
}

#[timer(cron = "0 0 1 1 *")]
fn new_year(_: &Widget, journal: State<Journal>) {
    journal.note("fired");
}

#[tokio::test]
async fn a_timer_has_run_when_its_firing_returns() {
    let (test, journal) = start(only![new_year]).await;
    test.apply(&widget("a", json!({}))).await;
    for count in 1..=2 {
        test.fire_timer::<Widget>("a", "new_year").await;
        assert_eq!(journal.count("fired"), count);
    }
    assert_has(&panic_of(test.fire_timer::<Widget>("a", "easter")).await, &["no timer easter. It has: new_year"]);
}

#[on_create]
fn refuse(_: &Widget) -> Result<()> {
    Err(Error::permanent("out of stock"))
}

#[tokio::test]
async fn failing_fast_names_a_stalled_object_an_unknown_name_and_the_tests_line() {
    let (mut test, _) = prepare(only![refuse]).await;
    assert!(test.ran("b").is_empty());
    test.fail_fast();
    test.apply(&widget("a", json!({}))).await;
    assert!(test.ran("a").is_empty());
    assert_has(&panic_of(async { test.ran("b") }).await, &["no object named b", "These are known: a"]);
    test.run().await;
    let (message, line) = (panic_of(test.wait_ready::<Widget>("a")).await, line!());
    assert_has(&message, &["Widget a is Stalled", "out of stock", &format!("at {}:{line}:", file!())]);
}
