//! The `steps` example: a claim, a wait, and a Deployment.

use crate::{
    process::{NO_RETRIES, STEPS, assert_line, lines, start, terminate},
    world::{Kind, World, ready, sample},
};
use operator_tests::proxy::{Fault, Seen};
use serde_json::json;
use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

const DATABASE: Kind = Kind("steps.example.com/v1", "Database", "databases");
const CLAIM: Kind = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
const VOLUME: Kind = Kind("v1", "PersistentVolume", "persistentvolumes");
const DEPLOYMENT: Kind = Kind("apps/v1", "Deployment", "deployments");

/// Volumes are cluster-wide, so each test has a storage class of its own.
async fn create_waiting_database(world: &World) {
    world.create(DATABASE, "db", json!({"spec": {"size": "1Gi", "storageClass": world.namespace}})).await;
    world.wait_for(DATABASE, "db", |db| ready(db)["message"].to_string().contains("waiting for")).await;
}

async fn bind(world: &World) {
    let volume = json!({
        "metadata": {"labels": {"topology.kubernetes.io/zone": "south-2"}},
        "spec": {
            "storageClassName": world.namespace,
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "hostPath": {"path": "/mnt/disk"},
        },
    });
    world.create(VOLUME, &world.namespace, volume).await;
}

fn makes_deployment(seen: &Seen) -> bool {
    seen.is_write() && seen.path.contains("/deployments")
}

fn claim_writes(world: &World) -> usize {
    world.requests("/persistentvolumeclaims").iter().filter(|seen| seen.is_write()).count()
}

#[tokio::test]
async fn the_sample_gets_a_deployment_in_its_volumes_zone() {
    let world = World::new().await;
    if operator_tests::controllers::are_missing(world.plane()) {
        return;
    }
    let _operator = start(&world, STEPS, NO_RETRIES).await;
    world.kubectl(&["apply", "-f", &sample("steps")]).await;

    assert_eq!(world.wait_ready(DATABASE, "orders", "True").await["status"]["zone"], "north-1");
    let pod = &world.get(DEPLOYMENT, "orders").await["spec"]["template"]["spec"];
    assert_eq!(pod["nodeSelector"], json!({"topology.kubernetes.io/zone": "north-1"}));
    assert_eq!(pod["volumes"][0]["persistentVolumeClaim"]["claimName"], "orders");
}

#[tokio::test]
async fn two_failures_of_the_last_step_repeat_no_earlier_one() {
    let world = World::new().await;
    if operator_tests::controllers::are_missing(world.plane()) {
        return;
    }
    let tries = AtomicUsize::new(0);
    world.proxy.set_fault(move |seen| {
        let faults = [Fault::Status(403), Fault::Status(500)];
        makes_deployment(seen).then(|| faults.get(tries.fetch_add(1, Ordering::SeqCst)).copied())?
    });
    let operator = start(&world, STEPS, &["--first-backoff", "50ms"]).await;
    create_waiting_database(&world).await;
    bind(&world).await;

    assert_eq!(world.wait_ready(DATABASE, "db", "True").await["status"]["zone"], "south-2");
    let answers = world.proxy.requests().into_iter().filter(makes_deployment).map(|seen| seen.status);
    assert_eq!(answers.collect::<Vec<_>>(), [Some(403), Some(500), Some(201)]);
    assert_eq!((claim_writes(&world), world.requests("/persistentvolumes/").len()), (1, 1));
    assert_eq!(lines(&operator.stop().await, &["failed, and runs again", "create_deployment"]), 2);
}

#[tokio::test]
async fn a_kill_between_the_steps_makes_no_second_claim() {
    let world = World::new().await;
    if operator_tests::controllers::are_missing(world.plane()) {
        return;
    }
    let operator = start(&world, STEPS, NO_RETRIES).await;
    create_waiting_database(&world).await;
    operator.kill().await;
    let explanation = world.command(STEPS, &["explain", "database/db"]).await.success();
    assert_line(&explanation, &["step provision/create_claim: done"]);
    assert_line(&explanation, &["provision", "waits", "PersistentVolumeClaim"]);
    bind(&world).await;
    world.wait_for(CLAIM, "db", |claim| claim["status"]["phase"] == "Bound").await;

    let _operator = start(&world, STEPS, NO_RETRIES).await;
    assert_eq!(world.wait_ready(DATABASE, "db", "True").await["status"]["zone"], "south-2");
    assert_eq!(claim_writes(&world), 1);
}

#[tokio::test]
async fn the_wait_makes_no_requests_and_the_watch_ends_it() {
    let world = World::new().await;
    if operator_tests::controllers::are_missing(world.plane()) {
        return;
    }
    let _operator = start(&world, STEPS, NO_RETRIES).await;
    create_waiting_database(&world).await;
    world.proxy.hold_watches(true);
    world.proxy.clear();
    bind(&world).await;
    world.wait_for(CLAIM, "db", |claim| claim["status"]["phase"] == "Bound").await;
    assert!(world.get(DEPLOYMENT, "db").await.is_null(), "only the watch can tell of the binding");

    world.proxy.hold_watches(false);
    world.wait_ready(DATABASE, "db", "True").await;
    let polls = [world.requests("/persistentvolumeclaims"), world.requests("/databases")].concat();
    assert!(polls.iter().all(Seen::is_write), "{polls:#?}");
}

#[tokio::test]
async fn sigterm_lets_a_running_handler_finish_and_stores_its_progress() {
    let world = World::new().await;
    if operator_tests::controllers::are_missing(world.plane()) {
        return;
    }
    let operator = start(&world, STEPS, NO_RETRIES).await;
    let id = operator.id();
    // The handler is in the middle of this request when the signal comes.
    world.proxy.set_fault(move |seen| {
        makes_deployment(seen).then(|| {
            terminate(id);
            Fault::Delay(Duration::from_secs(2))
        })
    });
    create_waiting_database(&world).await;
    bind(&world).await;

    let ended = operator.end().await;
    assert_eq!(ended.code, Some(0), "{ended:#?}");
    assert_line(ended.log.split_once("stopping").unwrap().1, &["provision", "succeeded"]);
    let db = world.get(DATABASE, "db").await;
    assert_eq!((&db["status"]["zone"], &ready(&db)["status"]), (&json!("south-2"), &json!("True")));
}
