//! What a `#[child]` writes, and when it writes nothing.

use super::{map_names, maps, object, reported, uid, wait_text};
use crate::support::{
    OPERATOR, STATE_ANNOTATION, Widget, config_map, event, only, start, start_behind_proxy, widget, writes,
};
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{ConfigMap, PersistentVolumeClaim as Claim, Pod, Secret},
};
use operator_core::prelude::*;
use serde_json::{Value, json};

fn pod_spec() -> Value {
    json!({
        "containers": [{
            "name": "main",
            "image": "app:1",
            "args": ["serve"],
            "env": [{"name": "EMPTY", "value": ""}, {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
            "ports": [{"containerPort": 80}],
            "resources": {"requests": {"cpu": "0.5", "memory": "1024Mi"}},
            "stdin": false,
        }],
        "tolerations": [{"key": "dedicated", "operator": "Exists"}],
        "volumes": [{"name": "scratch", "emptyDir": {}}],
        "nodeSelector": {},
    })
}

fn workload() -> Value {
    let labels = json!({"app": "a"});
    json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod_spec()}})
}

fn claim_spec(class: &str) -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": {"requests": {"storage": "0.5Gi"}}})
}

#[child]
fn deployment(_: &Widget) -> Deployment {
    object(json!({"spec": workload()}))
}

#[child]
fn stateful_set(_: &Widget) -> StatefulSet {
    let mut spec = workload();
    spec["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": claim_spec("none")}]);
    object(json!({"spec": spec}))
}

#[child]
fn pod(_: &Widget) -> Pod {
    object(json!({"spec": pod_spec()}))
}

#[child]
fn secret(_: &Widget) -> Secret {
    object(json!({"stringData": {"password": "abc"}}))
}

#[tokio::test]
async fn settled_children_cost_no_write_across_a_restart() {
    let (mut test, _, proxy) = start_behind_proxy(only![deployment, stateful_set, pod, secret]).await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    test.settle().await;
    let mut applied = writes(&proxy);
    applied.retain(|write| !write.contains("widgets"));
    assert_eq!(applied, ["deployments", "statefulsets", "pods", "secrets"].map(|kind| format!("PATCH {kind}/a")));
    let stored = test.get_json::<Pod>("a").await.unwrap();
    assert_eq!(stored["spec"]["containers"][0]["resources"]["requests"], json!({"cpu": "500m", "memory": "1Gi"}));

    proxy.clear();
    test.patch::<Deployment>("a", json!({"spec": {"minReadySeconds": 5}, "status": {"replicas": 1}})).await;
    test.patch::<Pod>("a", json!({"metadata": {"labels": {"team": "web"}}})).await;
    test.settle().await;
    let before = test.ran("a").len();
    test.restart().await;
    test.settle().await;
    assert_eq!(test.ran("a").len(), before + 4);
    assert_eq!(writes(&proxy), [""; 0]);
}

#[tokio::test]
async fn edits_and_removals_of_our_fields_are_undone() {
    let (test, _) = start(only![deployment, secret]).await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    let wanted = test.wait_for_json::<Deployment>("a", Value::is_object).await["spec"].clone();
    let mut containers = wanted["template"]["spec"]["containers"].clone();
    containers[0]["image"] = "app:2".into();
    for edit in [
        json!({"replicas": 5}),
        json!({"template": {"spec": {"containers": containers}}}),
        json!({"template": {"spec": {"tolerations": null}}}),
        json!({"template": {"spec": {"volumes": null}}}),
    ] {
        test.patch::<Deployment>("a", json!({"spec": edit})).await;
        test.wait_for_json::<Deployment>("a", |deployment| deployment["spec"] == wanted).await;
    }
    for data in [json!({"password": "eHl6"}), Value::Null] {
        test.patch::<Secret>("a", json!({"data": data})).await;
        test.wait_for_json::<Secret>("a", |secret| secret["data"]["password"] == "YWJj").await;
    }
    let labels = test.get_json::<Secret>("a").await.unwrap()["metadata"]["labels"].clone();
    test.patch::<Secret>("a", json!({"metadata": {"labels": null}})).await;
    test.wait_for_json::<Secret>("a", |secret| secret["metadata"]["labels"] == labels).await;
}

#[tokio::test]
async fn a_shrinking_vec_prunes_and_an_err_prunes_nothing() {
    let (test, journal) = start(only![maps]).await;
    test.apply(&widget("a", json!({"items": ["x", "y", "z"]}))).await;
    wait_text(&test, "z", "none").await;
    test.patch::<Widget>("a", json!({"spec": {"items": ["x", "y"]}})).await;
    test.wait_gone::<ConfigMap>("z").await;

    journal.close("maps");
    test.patch::<Widget>("a", json!({"spec": {"items": ["x"]}})).await;
    reported(&test, "a", "maps is closed").await;
    assert_eq!(map_names(&test).await, ["x", "y"]);
    journal.open("maps");
    test.wait_ready::<Widget>("a").await;
    assert_eq!(map_names(&test).await, ["x"]);
}

#[tokio::test]
async fn leaving_the_filters_counts_as_returning_nothing() {
    let (mut test, _) = start(only![maps]).await;
    test.apply(&widget("a", json!({"items": ["x"]}))).await;
    for while_down in [false, true] {
        wait_text(&test, "x", "none").await;
        if while_down {
            test.stop().await;
        }
        test.patch::<Widget>("a", json!({"metadata": {"labels": {"paused": "yes"}}})).await;
        if while_down {
            test.run().await;
        }
        test.wait_gone::<ConfigMap>("x").await;
        test.patch::<Widget>("a", json!({"metadata": {"labels": null}})).await;
    }
}

fn frozen_map(widget: &Widget) -> ConfigMap {
    let key = widget.spec.colour.as_deref().unwrap();
    object(json!({"immutable": true, "data": {key: "yes"}}))
}

#[child(when = |widget| widget.name_any() == "kept")]
fn frozen(widget: &Widget) -> ConfigMap {
    frozen_map(widget)
}

#[child(recreate, when = |widget| widget.name_any() == "remade")]
fn remade(widget: &Widget) -> ConfigMap {
    frozen_map(widget)
}

#[tokio::test]
async fn an_immutable_field_needs_recreate_and_an_invalid_successor_deletes_nothing() {
    let (test, _) = start(only![frozen, remade]).await;
    let mut uids = Vec::new();
    for name in ["kept", "remade"] {
        test.apply(&widget(name, json!({"color": "red"}))).await;
        uids.push(uid::<ConfigMap>(&test, name).await);
        test.patch::<Widget>(name, json!({"spec": {"color": "blue"}})).await;
    }
    reported(&test, "kept", "With `recreate`").await;
    assert_eq!(uid::<ConfigMap>(&test, "kept").await, uids[0]);
    let blue = test.wait_for_json::<ConfigMap>("remade", |map| map["data"] == json!({"blue": "yes"})).await;
    assert_ne!(blue["metadata"]["uid"], uids[1]);

    test.patch::<Widget>("remade", json!({"spec": {"color": "no valid key"}})).await;
    reported(&test, "remade", "422").await;
    assert_eq!(test.get_json::<ConfigMap>("remade").await.unwrap(), blue);
}

fn claim_of(widget: &Widget) -> Option<Claim> {
    Some(object(json!({"spec": claim_spec(widget.spec.colour.as_ref()?)})))
}

#[child(recreate)]
fn precious(widget: &Widget) -> Option<Claim> {
    claim_of(widget)
}

#[child(recreate, delete_data)]
fn scratch(widget: &Widget) -> Option<Claim> {
    claim_of(widget)
}

#[tokio::test]
async fn a_claim_is_neither_recreated_nor_pruned_unasked() {
    let (test, _) = start(only![precious]).await;
    test.apply(&widget("a", json!({"color": "red"}))).await;
    let first = uid::<Claim>(&test, "a").await;
    test.patch::<Widget>("a", json!({"spec": {"color": "blue"}})).await;
    reported(&test, "a", "It holds data, so it is not made anew").await;
    test.patch::<Widget>("a", json!({"spec": {"color": null}})).await;
    assert!(event(&test, "a", "ChildKept").await.ends_with("is kept because it holds data"));
    test.settle().await;
    let metadata = &test.get_json::<Claim>("a").await.unwrap()["metadata"];
    assert_eq!((&metadata["uid"], &metadata["deletionTimestamp"]), (&first, &Value::Null));
}

#[tokio::test]
async fn delete_data_allows_both() {
    let (test, _) = start(only![scratch]).await;
    if operator_tests::controllers::are_missing(test.control_plane().unwrap()) {
        return;
    }
    test.apply(&widget("a", json!({"color": "red"}))).await;
    uid::<Claim>(&test, "a").await;
    test.patch::<Widget>("a", json!({"spec": {"color": "blue"}})).await;
    test.wait_for_json::<Claim>("a", |claim| claim["spec"]["storageClassName"] == "blue").await;
    test.patch::<Widget>("a", json!({"spec": {"color": null}})).await;
    test.wait_gone::<Claim>("a").await;
}

#[on_create]
async fn first(_: &ConfigMap) {}

#[on_delete]
async fn last(_: &ConfigMap) {}

#[child(after = first)]
fn copycat(parent: &ConfigMap) -> Deployment {
    let mut spec = workload();
    spec["template"]["metadata"]["annotations"] = json!(parent.annotations());
    object(json!({"metadata": parent.metadata, "spec": spec}))
}

#[tokio::test]
async fn sdk_keys_copied_from_the_parent_are_dropped() {
    let (test, _) = start(only![first, last, copycat]).await;
    let mut parent = config_map("a", json!({}));
    parent["metadata"]["annotations"] = json!({"team": "web"});
    test.apply(&parent).await;
    test.wait_for("a", |parent: &ConfigMap| parent.annotations().contains_key(STATE_ANNOTATION)).await;
    test.patch::<ConfigMap>("a", json!({"metadata": {"annotations": {"team": "db"}}})).await;

    let child = test.wait_for_json::<Deployment>("a", |child| child["metadata"]["annotations"]["team"] == "db").await;
    assert_eq!(child["spec"]["template"]["metadata"]["annotations"], json!({"team": "db"}));
    assert!(child["metadata"]["annotations"][STATE_ANNOTATION].is_null());
    assert!(!child.to_string().contains(&format!("{OPERATOR}/finalizer")));
}

#[child]
fn custom(parent: &ConfigMap) -> Widget {
    let spec = json!({"size": parent.labels().len(), "items": ["x"], "tags": ["a", "b", "c", "d", "e"]});
    object(widget(&parent.name_any(), spec))
}

#[on_create]
async fn greet(_: &Widget) {}

#[tokio::test]
async fn a_child_of_a_kind_that_we_also_handle_settles() {
    let (mut test, _, proxy) = start_behind_proxy(only![custom, greet]).await;
    test.apply(&config_map("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    test.patch::<Widget>("a", json!({"spec": {"items": ["y"]}})).await;
    test.wait_for("a", |child: &Widget| child.spec.items == ["x"]).await;
    test.settle().await;
    proxy.clear();
    test.restart().await;
    test.settle().await;
    assert_eq!(writes(&proxy), [""; 0]);
}
