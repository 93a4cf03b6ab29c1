//! `ready`: a parent that is ready only while its children are.

use super::{assert_writes_have_stopped, deployment_with, map, object, reported, wait_text};
use crate::support::{Widget, condition, only, ready, start_confined, widget};
use k8s_openapi::api::{apps::v1::Deployment, batch::v1::Job, core::v1::ConfigMap};
use operator_core::{prelude::*, testing::Harness};
use serde_json::{Value, json};

#[child(ready)]
fn servers(widget: &Widget) -> Deployment {
    deployment_with(&json!({"replicas": widget.spec.size}))
}

#[on_create(after = servers)]
async fn initialise(_: &Widget) {}

/// Writes the status as the Deployment controller would.
async fn roll_out(test: &Harness, ready: i32, reason: &str) {
    let live = test.wait_for_json::<Deployment>("a", Value::is_object).await;
    let (replicas, generation) = (&live["spec"]["replicas"], &live["metadata"]["generation"]);
    let conditions = json!([
        {"type": "Available", "status": "True"},
        {"type": "Progressing", "status": "True", "reason": reason, "message": "it is late"},
    ]);
    let status = json!({
        "observedGeneration": generation, "conditions": conditions,
        "replicas": replicas, "updatedReplicas": replicas, "readyReplicas": ready, "availableReplicas": ready,
    });
    test.patch::<Deployment>("a", json!({"status": status})).await;
}

#[tokio::test]
async fn the_parent_and_later_handlers_wait_for_the_replicas() {
    let (mut test, _, proxy) = start_confined(only![servers, initialise]).await;
    test.apply(&widget("a", json!({"size": 3}))).await;
    roll_out(&test, 1, "ReplicaSetUpdated").await;
    let message = reported(&test, "a", "1 of 3 replicas").await;
    assert!(message.contains(&format!("Deployment {}/a", test.namespace())), "{message}");
    assert_writes_have_stopped(&mut test, &proxy).await;
    assert!(!test.ran("a").contains(&"initialise".to_owned()));

    roll_out(&test, 3, "NewReplicaSetAvailable").await;
    test.wait_ready::<Widget>("a").await;
    assert!(test.ran("a").contains(&"initialise".to_owned()));

    roll_out(&test, 2, "NewReplicaSetAvailable").await;
    reported(&test, "a", "2 of 3 replicas").await;
    assert!(!test.log().contains("#[child(ready)]"));
}

#[tokio::test]
async fn an_edit_is_not_ready_by_the_status_of_the_childs_last_version() {
    let (test, _, _proxy) = start_confined(only![servers]).await;
    test.apply(&widget("a", json!({"size": 3}))).await;
    roll_out(&test, 3, "NewReplicaSetAvailable").await;
    test.wait_ready::<Widget>("a").await;
    test.patch::<Widget>("a", json!({"spec": {"size": 2}})).await;
    let seen = test.wait_for_json::<Widget>("a", |widget| widget["status"]["observedGeneration"] == 2).await;
    assert_eq!(ready(&seen)["status"], "False");
    reported(&test, "a", "has not seen its newest version").await;
}

#[tokio::test]
async fn a_child_that_has_failed_stalls_the_parent_until_it_recovers() {
    let (test, _, _proxy) = start_confined(only![servers]).await;
    test.apply(&widget("a", json!({"size": 1}))).await;
    roll_out(&test, 0, "ProgressDeadlineExceeded").await;
    let stalled = test.wait_for_json::<Widget>("a", |widget| condition(widget, "Stalled")["status"] == "True").await;
    assert!(ready(&stalled)["message"].to_string().contains("has failed: it is late"), "{stalled}");
    roll_out(&test, 1, "NewReplicaSetAvailable").await;
    test.wait_ready::<Widget>("a").await;
    assert!(condition(&test.get_json::<Widget>("a").await.unwrap(), "Stalled").is_null());
}

#[child(ready = |map| map.labels().contains_key("approved"))]
fn approved(_: &Widget) -> ConfigMap {
    map("x", "text")
}

#[tokio::test]
async fn a_predicate_replaces_the_rules() {
    let (test, _, _proxy) = start_confined(only![approved]).await;
    test.apply(&widget("a", json!({}))).await;
    reported(&test, "a", "/x to pass the predicate of `ready`").await;
    wait_text(&test, "x", "text").await;
    test.patch::<ConfigMap>("x", json!({"metadata": {"labels": {"approved": "yes"}}})).await;
    test.wait_ready::<Widget>("a").await;
}

#[child]
fn undecided(_: &Widget) -> Option<Deployment> {
    None
}

#[child(ready = false)]
fn decided(_: &Widget) -> Deployment {
    deployment_with(&json!({}))
}

#[tokio::test]
async fn a_workload_without_ready_gets_one_line_at_start_up() {
    let (test, _, _proxy) = start_confined(only![undecided, decided]).await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    let log = test.log();
    let lines: Vec<_> = log.lines().filter(|line| line.contains("#[child(ready)]")).collect();
    assert!(lines.len() == 1 && lines[0].contains("the Deployment that undecided returns"), "{log}");
}

#[on_create]
async fn run_job(widget: &Widget, jobs: Children<Job>) -> Result<()> {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "app:1"}]});
    jobs.create(object(json!({"spec": {"template": {"spec": pod}}}))).await?;
    jobs.wait_for(&widget.name_any(), "to start", |job| {
        job.status.as_ref().is_some_and(|status| status.start_time.is_some())
    })
    .await?;
    jobs.wait_ready(&widget.name_any()).await.map(drop)
}

#[tokio::test]
async fn a_wait_says_what_it_is_for_and_a_failed_job_is_a_permanent_error() {
    let (test, _, _proxy) = start_confined(only![run_job]).await;
    test.apply(&widget("a", json!({}))).await;
    reported(&test, "a", "/a to start").await;
    test.patch::<Job>("a", json!({"status": {"startTime": "2030-01-01T00:00:00Z"}})).await;
    reported(&test, "a", "it has not completed").await;
    let failed = ["FailureTarget", "Failed"]
        .map(|type_| json!({"type": type_, "status": "True", "reason": "BackoffLimitExceeded"}));
    test.patch::<Job>("a", json!({"status": {"conditions": failed}})).await;
    reported(&test, "a", "has failed: BackoffLimitExceeded").await;
    assert_eq!(ready(&test.get_json::<Widget>("a").await.unwrap())["reason"], "HandlerFailed");
}
