//! State that goes back in time: with a restore of etcd, and with `kubectl rollout undo`.

use crate::support::*;
use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    core::v1::ConfigMap,
};
use operator_core::{
    prelude::*,
    testing::{ControlPlane, Harness},
};
use operator_tests::{
    controllers,
    proxy::{Fault, Proxy},
};
use serde_json::json;
use std::{
    path::Path,
    process::{Command, Stdio},
    sync::Arc,
};

#[on_create(result = status.phase)]
async fn create(_: &Widget) -> String {
    "made".into()
}

#[on_field(spec.size, result = status.size)]
async fn resize(widget: &Widget) -> Option<i32> {
    widget.spec.size
}

#[on_delete]
async fn clean_up(_: &Widget) {}

#[on_field(data["size"])]
async fn mirror(map: &ConfigMap, edit: Edit<ConfigMap>) {
    edit.set_label("size", &map.data.as_ref().unwrap()["size"]);
}

fn replace_folder(to: &Path, from: &Path) {
    let _ = std::fs::remove_dir_all(to);
    assert!(Command::new("cp").arg("-Rp").args([from, to]).status().unwrap().success());
}

async fn write_until(test: &Harness, revision: u64) -> u64 {
    loop {
        test.apply(&config_map("filler", json!({"a": fastrand::u64(..).to_string()}))).await;
        let version = test.get::<ConfigMap>("filler").await.unwrap().resource_version().unwrap().parse().unwrap();
        if version > revision {
            return version;
        }
    }
}

/// Where the restored server's revision is when the operator comes back, relative to the last that it saw.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Revision {
    Behind,
    Past,
    /// As with etcdutl's `--bump-revision --mark-compacted`.
    PastAndCompacted,
}

#[tokio::test]
async fn after_a_restore_of_etcd_lost_work_is_done_again_and_no_cleanup_runs() {
    let plane = Arc::new(ControlPlane::start().await.unwrap());
    let operator = only![create, resize, clean_up, mirror];
    let mut test = Harness::prepare_on(plane.clone(), operator.clone()).await;
    let proxy = Proxy::start(test.config()).await;
    test.set_operator(operator.config(proxy.config())).await;
    let folder = tempfile::tempdir().unwrap();
    let snapshot = folder.path().join("etcd");
    test.run().await;
    test.apply(&widget("edited", json!({"size": 1}))).await;
    test.apply(&widget("finished", json!({"size": 1}))).await;
    test.settle().await;
    test.stop().await;
    // The snapshot has work that is still to be done.
    test.patch::<Widget>("edited", json!({"spec": {"size": 2}})).await;
    test.apply(&widget("new", json!({}))).await;
    test.apply(&config_map("map", json!({"size": "2"}))).await;
    plane.restart_etcd(|data| replace_folder(&snapshot, data)).await.unwrap();
    test.run().await;

    for (round, revision) in [Revision::Behind, Revision::Past, Revision::PastAndCompacted].into_iter().enumerate() {
        let lost = format!("lost-{round}");
        write_until(&test, write_until(&test, 0).await + 60).await;
        test.apply(&widget(&lost, json!({}))).await;
        test.settle().await;
        let seen = write_until(&test, 0).await;
        proxy.set_fault(|_| Some(Fault::Drop));
        plane.restart_etcd(|data| replace_folder(data, &snapshot)).await.unwrap();
        assert!(write_until(&test, 0).await < seen);
        if revision != Revision::Behind {
            write_until(&test, seen + 10).await;
        }
        if revision == Revision::PastAndCompacted {
            plane.restart_api_server().await.unwrap();
        }
        proxy.clear_fault();

        test.wait_for_json::<Widget>("edited", |widget| widget["status"]["size"] == 2).await;
        test.wait_for_json::<Widget>("new", |widget| widget["status"]["phase"] == "made").await;
        test.wait_for_json::<ConfigMap>("map", |map| map["metadata"]["labels"]["size"] == "2").await;
        test.settle().await;
        assert_eq!(test.ran(&lost), ["create"], "{revision:?}");
        assert_eq!(test.ran("finished"), ["create", "resize"], "{revision:?}");
    }
}

#[tokio::test]
async fn an_old_status_that_a_client_puts_back_repeats_no_creation() {
    let (mut test, _) = start(only![resize]).await;
    test.apply(&widget("a", json!({"size": 1}))).await;
    test.wait_ready::<Widget>("a").await;
    let old = test.get_json::<Widget>("a").await.unwrap()["status"].take();
    test.set_operator(only![resize, create]).await;
    test.restart().await;
    test.settle().await;
    test.patch::<Widget>("a", json!({"status": old})).await;
    test.settle().await;
    assert_eq!(test.ran("a"), ["resize", "create"]);
}

#[on_field(spec.template)]
async fn roll(deployment: &Deployment, journal: State<Journal>) {
    let pod = deployment.spec.template.spec.as_ref().unwrap();
    journal.note(pod.containers[0].image.clone().unwrap());
}

#[on_create]
async fn create_set(_: &ReplicaSet) {}

#[tokio::test]
async fn the_deployment_controllers_copies_of_the_state_hide_no_undo_and_repeat_no_creation() {
    let (plane, journal) = (Arc::new(ControlPlane::start().await.unwrap()), Journal::default());
    if controllers::are_missing(&plane) {
        return;
    }
    let _controllers = tokio::process::Command::new(plane.kubectl().with_file_name("kube-controller-manager"))
        .env_clear()
        .args(["--controllers=deployment,replicaset", "--leader-elect=false", "--secure-port=0", "--kubeconfig"])
        .arg(plane.kubeconfig())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut test = Harness::prepare_on(plane.clone(), only![roll, create_set].state(journal.clone())).await;
    test.run().await;
    let sets = async |test: &Harness| {
        Api::<ReplicaSet>::default_namespaced(test.client()).list(&Default::default()).await.unwrap().items
    };
    let is_copied = async |test: &Harness| {
        let deployment = test.get::<Deployment>("a").await.unwrap();
        let state = deployment.annotations().get(STATE_ANNOTATION);
        state.is_some() && sets(test).await.iter().any(|set| set.annotations().get(STATE_ANNOTATION) == state)
    };
    for image in ["1", "2"] {
        let template =
            json!({"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [{"name": "a", "image": image}]}});
        let spec = json!({"replicas": 0, "selector": {"matchLabels": {"app": "a"}}, "template": template});
        test.apply(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}, "spec": spec}))
            .await;
        journal.wait_for(&test, image).await;
        test.settle().await;
        test.wait_until("the state is copied to a ReplicaSet", async || is_copied(&test).await).await;
    }
    test.settle().await;
    test.stop().await;
    let mut undo = Command::new(plane.kubectl());
    undo.arg("--kubeconfig").arg(plane.kubeconfig()).args(["-n", test.namespace(), "rollout", "undo", "deployment/a"]);
    assert!(undo.output().unwrap().status.success());
    assert!(test.explain::<Deployment>("a").await.contains("has not seen the newest change"));
    for _ in 0..2 {
        test.run().await;
        test.settle().await;
        test.wait_until("the state is copied again", async || is_copied(&test).await).await;
        test.stop().await;
    }
    assert_eq!(journal.notes(), ["1", "2", "1"]);
    let runs: Vec<_> = sets(&test).await.iter().map(|set| test.ran(&set.name_any())).collect();
    assert_eq!(runs, [["create_set"], ["create_set"]]);
}
