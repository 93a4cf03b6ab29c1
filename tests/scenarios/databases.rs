//! The operator in `tests/databases`: in a unit test, under the harness, and as its own binary.

#![allow(unused_variables, dead_code, reason = "the included program has an unread parameter, and a `main`")]

#[path = "../databases/helpers.rs"]
mod helpers;

use helpers::*;
use operator_core::testing::{Harness, Offline};
use operator_tests::controllers::are_missing;
use serde_json::json;

include!("../databases/operator.rs");

fn operator() -> Operator {
    Operator::new("databases.example.com").module(module_path!())
}

fn database() -> Database {
    Database::new("orders", DatabaseSpec { size: "1Gi".into(), replicas: 1 })
}

fn phase(db: &Database) -> Option<&str> {
    db.status.as_ref()?.phase.as_deref()
}

/// Adds a volume for the claim, and waits until the database is on it.
async fn supply_a_volume(test: &Harness) {
    let name = test.namespace();
    test.apply(&json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name},
        "spec": {
            "storageClassName": name, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"},
            "csi": {"driver": "none.example.com", "volumeHandle": name},
        },
    }))
    .await;
    let db: Database = test.wait_ready("orders").await;
    assert_eq!(phase(&db), Some("Ready"));
    assert_eq!(db.status.unwrap().volume.as_deref(), Some(name));
}

#[tokio::test]
async fn it_provisions_over_a_restart_repairs_scales_and_cleans_up() {
    let mut test = Harness::start(operator()).await;
    if are_missing(test.control_plane().unwrap()) {
        return;
    }
    test.apply(&database()).await;
    test.wait_for("orders", |db| phase(db) == Some("Pending")).await;
    test.settle().await;
    let explanation = test.explain::<Database>("orders").await;
    assert!(explanation.contains("step provision/create_claim: done"), "{explanation}");
    let claim = test.get::<Claim>("orders").await.unwrap().uid();
    test.restart().await;
    supply_a_volume(&test).await;
    assert_eq!(test.get::<Claim>("orders").await.unwrap().uid(), claim);

    let deleted = test.get::<Service>("orders").await.unwrap().uid();
    test.delete::<Service>("orders").await;
    test.wait_for("orders", |restored: &Service| restored.uid() != deleted).await;

    test.patch::<Database>("orders", json!({"spec": {"replicas": 3}})).await;
    test.wait_ready::<Database>("orders").await;
    let log = test.log();
    let scalings: Vec<_> = log.lines().filter_map(|line| Some(line.split_once("scaling ")?.1)).collect();
    assert_eq!(scalings, ["old=Absent new=Some(1)", "old=Value(1) new=Some(3)"]);

    test.delete::<Database>("orders").await;
    test.wait_gone::<Service>("orders").await;
    test.wait_gone::<Claim>("orders").await;
}

#[tokio::test]
async fn its_main_runs_it() {
    let test = Harness::prepare(operator()).await;
    let plane = test.control_plane().unwrap();
    if are_missing(plane) {
        return;
    }
    let mut process = tokio::process::Command::new(env!("CARGO_BIN_EXE_databases"))
        .args(["run", "-n", test.namespace(), "--standalone"])
        .env_clear()
        .env("KUBECONFIG", plane.kubeconfig())
        .stdout(std::process::Stdio::null())
        .stderr(std::process::Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    test.apply(&database()).await;
    test.wait_for("orders", |db| phase(db) == Some("Pending")).await;
    supply_a_volume(&test).await;
    assert!(test.get::<Service>("orders").await.is_some());
    process.kill().await.unwrap();
}

#[tokio::test]
async fn provision_waits_for_its_claim_in_a_unit_test() {
    let mut test = Offline::new(&database());
    let mut claim = claim_for(&test.object());
    test.insert_child(&claim);
    assert!(test.call(provision).await.unwrap_err().is_wait());
    assert_eq!(phase(&test.object()), Some("Pending"));

    claim.spec.get_or_insert_default().volume_name = Some("disk".into());
    claim.status.get_or_insert_default().phase = Some("Bound".into());
    test.insert_child(&claim);
    assert_eq!(test.call(provision).await.unwrap(), "disk");
    assert_eq!(phase(&test.object()), Some("Ready"));
}
