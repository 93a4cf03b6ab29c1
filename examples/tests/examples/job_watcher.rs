//! The `job-watcher` example: reacting to a Job's status. There are no nodes, so the tests finish the Jobs.

use crate::{
    process::{JOB_WATCHER, Launch, NO_RETRIES, Process, assert_line, crds, launch, lines, start},
    world::{Kind, World, eventually, sample},
};
use serde_json::json;

const WORKFLOW: Kind = Kind("job-watcher.example.com/v1", "Workflow", "workflows");
const JOB: Kind = Kind("batch/v1", "Job", "jobs");

async fn create_job(world: &World, name: &str) {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "work", "image": "busybox"}]});
    world
        .create(JOB, name, json!({"metadata": {"labels": {"announce": "yes"}}, "spec": {"template": {"spec": pod}}}))
        .await;
}

async fn finish(world: &World, name: &str) {
    world.patch(JOB, &format!("{name}/status"), json!({"status": {"succeeded": 1}})).await;
}

async fn wait_seen(world: &World, name: &str) {
    let state = "job-watcher.example.com/operator-core.state";
    world.wait_for(JOB, name, |job| job["metadata"]["annotations"][state].is_string()).await;
}

fn announcements(log: &str, name: &str) -> usize {
    lines(log, &[&format!("/{name} "), "is done"])
}

async fn wait_announced(operator: &Process, name: &str) {
    eventually("the Job is announced", async || (announcements(&operator.log(), name) > 0).then_some(())).await;
}

/// Jobs are taken in the order of their changes, so once a last one is announced, no earlier one is still to come.
async fn drain(world: &World, operator: Process, last: &str) -> String {
    create_job(world, last).await;
    finish(world, last).await;
    wait_announced(&operator, last).await;
    operator.stop().await
}

#[tokio::test]
async fn each_job_is_announced_once_whoever_owns_it_and_whenever_it_finished() {
    let world = World::new().await;
    create_job(&world, "early").await;
    finish(&world, "early").await;
    let operator = start(&world, JOB_WATCHER, NO_RETRIES).await;
    world.kubectl(&["apply", "-f", &sample("job-watcher")]).await;
    assert_eq!(world.wait_ready(WORKFLOW, "report", "True").await["status"]["job"], "report");
    create_job(&world, "foreign").await;
    create_job(&world, "unwatched").await;
    for name in ["report", "foreign", "unwatched"] {
        wait_seen(&world, name).await;
        assert_eq!(announcements(&operator.log(), name), 0);
    }
    finish(&world, "report").await;
    finish(&world, "foreign").await;
    for name in ["early", "report", "foreign"] {
        wait_announced(&operator, name).await;
    }
    assert_line(&operator.log(), &["the Job of the workflow report is done"]);
    world.patch(JOB, "report/status", json!({"status": {"failed": 1}})).await;
    let first = drain(&world, operator, "last-1").await;

    finish(&world, "unwatched").await;
    let operator = start(&world, JOB_WATCHER, NO_RETRIES).await;
    wait_announced(&operator, "unwatched").await;
    let second = drain(&world, operator, "last-2").await;
    let counts = |log| ["early", "report", "foreign", "unwatched"].map(|name| announcements(log, name));
    assert_eq!((counts(&first), counts(&second)), ([1, 1, 1, 0], [0, 0, 0, 1]), "{first}\n{second}");
}

#[tokio::test]
async fn a_plain_update_handler_is_told_that_only_the_status_changed() {
    let world = World::new().await;
    let operator = start(&world, JOB_WATCHER, NO_RETRIES).await;
    create_job(&world, "job").await;
    wait_seen(&world, "job").await;
    finish(&world, "job").await;
    operator.wait_for_log("is done").await;

    let advice = ["edited", "only the status changed", "#[on_field(status."];
    let log = drain(&world, operator, "last").await;
    assert_line(&log, &advice);
    assert_eq!(lines(&log, &["was edited"]), 0);
    assert_line(&world.command(JOB_WATCHER, &["explain", "job/job"]).await.success(), &advice);
}

#[tokio::test]
async fn a_pruned_result_gives_one_warning_and_no_loop() {
    let world = World::apart().await;
    let mut crds = crds(JOB_WATCHER).await;
    let status = crds[0].pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/status/properties").unwrap();
    status.as_object_mut().unwrap().remove("job").unwrap();
    world.plane().install_crds(&crds).await.unwrap();
    let operator = launch(&world, JOB_WATCHER, Launch { without_crds: true, ..Launch::default() }).await;
    for name in ["a", "b"] {
        world.create(WORKFLOW, name, json!({"spec": {"image": "busybox"}})).await;
        assert!(world.wait_ready(WORKFLOW, name, "True").await["status"]["job"].is_null());
    }
    world.proxy.clear();

    let log = drain(&world, operator, "last").await;
    assert_line(&log, &["WARN"]);
    assert_line(&log, &["WARN", "status.job", "Add the field to its CRD"]);
    assert_eq!(lines(&log, &["start", "succeeded"]), 2, "{log}");
    assert_eq!(world.requests("/workflows/").len(), 0);
}
