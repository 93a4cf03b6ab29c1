//! `helm install --wait` of a Database, with the real Helm.

use crate::{
    database::{DATABASE, reported, set_ready_replicas},
    process::{DATABASE as EXAMPLE, NO_RETRIES, Process, crds, start},
    world::World,
};
use serde_json::{Value, json};
use std::{fs, path::Path};
use tempfile::TempDir;

fn chart(name: &str, settings: &Value) -> TempDir {
    let folder = TempDir::new().unwrap();
    let spec = json!({"replicas": 2, "storage": "1Gi", "settings": settings});
    let database = json!({"apiVersion": DATABASE.0, "kind": DATABASE.1, "metadata": {"name": name}, "spec": spec});
    fs::write(folder.path().join("Chart.yaml"), "{apiVersion: v2, name: shop, version: 1.0.0}").unwrap();
    fs::create_dir(folder.path().join("templates")).unwrap();
    fs::write(folder.path().join("templates/database.yaml"), format!("{database:#}")).unwrap();
    folder
}

#[tokio::test]
async fn helm_waits_for_the_replicas_and_fails_with_a_handler() {
    let Some(helm) = operator_tests::programs::find("helm") else { return };
    let world = World::new().await;
    let run = |arguments: &[&str]| {
        Process::spawn(&helm, &[arguments, &["-n", &world.namespace]].concat(), Some(world.plane().kubeconfig()))
    };
    let install = |name: &str, chart: &Path, timeout: &str| {
        run(&["install", name, chart.to_str().unwrap(), "--wait", "--timeout", timeout])
    };

    world.plane().install_crds(&crds(EXAMPLE).await).await.unwrap();
    let unseen = install("unseen", chart("unseen", &json!({})).path(), "3s").end().await;
    assert!(unseen.code == Some(1) && unseen.log.contains("InProgress"), "{unseen:#?}");

    let _operator = start(&world, EXAMPLE, NO_RETRIES).await;
    let good = chart("good", &json!({}));
    let installing = install("good", good.path(), "1h");
    set_ready_replicas(&world, "good", 1).await;
    reported(&world, DATABASE, "good", "1 of 2 replicas").await;
    assert!(run(&["status", "good"]).end().await.success().contains("STATUS: pending-install"));
    set_ready_replicas(&world, "good", 2).await;
    assert!(installing.end().await.success().contains("STATUS: deployed"));

    // Long before the timeout.
    let bad = chart("bad", &json!({"maxmemory": "1gb\nport 0"}));
    let failed = install("bad", bad.path(), "1h").end().await;
    assert!(failed.code == Some(1) && failed.log.contains("is not one line"), "{failed:#?}");
}
