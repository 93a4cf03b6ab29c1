//! `once`, `keep`, `leave`, `recreate = orphan` and `adopt` with a predicate.

use super::{
    assert_writes_have_stopped, deployment_with, map, map_names, maps, maps_of, object, reported, uid, wait_text,
};
use crate::support::{Journal, Widget, config_map, event, labelled, only, refusal, start_confined, widget};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret},
};
use kube::api::{DynamicObject, Patch};
use operator_core::{
    builder::{Handler, Path, Trigger},
    prelude::*,
};
use operator_tests::controllers::are_missing;
use serde_json::{Value, json};
use std::sync::Arc;

#[child(once)]
fn drawn(_: &Widget, journal: State<Journal>) -> Vec<ConfigMap> {
    journal.note("drawn");
    ["x", "y"].map(|name| map(name, &journal.count("drawn").to_string())).into()
}

#[tokio::test]
async fn once_runs_only_while_a_child_is_missing_and_leaves_edits_alone() {
    let (mut test, journal, proxy) = start_confined(only![drawn]).await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    test.patch::<ConfigMap>("x", json!({"data": {"text": "rotated"}})).await;
    test.patch::<Widget>("a", json!({"spec": {"size": 2}})).await;
    assert_writes_have_stopped(&mut test, &proxy).await;
    assert_eq!(journal.count("drawn"), 1);

    test.delete::<ConfigMap>("y").await;
    wait_text(&test, "y", "2").await;
    // Without its labels a child leaves the cache, and still must not be drawn anew.
    test.patch::<ConfigMap>("x", json!({"metadata": {"labels": null}})).await;
    let linked = test.wait_for_json::<ConfigMap>("x", |map| map["metadata"]["labels"].is_object()).await;
    assert_eq!(linked["data"]["text"], "rotated");
    assert_writes_have_stopped(&mut test, &proxy).await;
}

#[child(once, id = "maps")]
fn maps_now_once(widget: &Widget) -> Vec<ConfigMap> {
    maps_of(widget)
}

#[tokio::test]
async fn a_build_that_adds_once_still_restores_each_child() {
    let (mut test, _, _proxy) = start_confined(only![maps]).await;
    test.apply(&widget("a", json!({"items": ["x", "y"]}))).await;
    test.wait_ready::<Widget>("a").await;
    test.set_operator(only![maps_now_once]).await;
    test.restart().await;
    test.settle().await;
    test.delete::<ConfigMap>("y").await;
    wait_text(&test, "y", "none").await;
}

#[child(keep)]
fn kept(widget: &Widget) -> Vec<ConfigMap> {
    maps_of(widget)
}

#[on_create]
async fn keep_by_hand(_: &Widget, maps: Children<ConfigMap>) -> Result<()> {
    maps.keep().create(map("by-hand", "text")).await?;
    maps.apply(map("by-hand", "edited")).await?;
    maps.create(map("usual", "text")).await.map(drop)
}

#[tokio::test]
async fn a_kept_child_is_not_pruned_outlives_its_parent_and_serves_the_next() {
    let (test, _, _proxy) = start_confined(only![kept, keep_by_hand]).await;
    if are_missing(test.control_plane().unwrap()) {
        return;
    }
    test.apply(&widget("a", json!({"items": ["x", "y"]}))).await;
    test.wait_ready::<Widget>("a").await;
    let first = uid::<ConfigMap>(&test, "x").await;
    test.patch::<Widget>("a", json!({"spec": {"items": ["x"]}})).await;
    test.wait_ready::<Widget>("a").await;
    test.delete::<Widget>("a").await;
    test.wait_gone::<ConfigMap>("usual").await;
    test.settle().await;
    assert_eq!(map_names(&test).await, ["by-hand", "x", "y"]);

    test.apply(&widget("a", json!({"items": ["x"], "color": "red"}))).await;
    let metadata = &wait_text(&test, "x", "red").await["metadata"];
    assert_eq!((&metadata["uid"], &metadata["ownerReferences"]), (&first, &Value::Null));
}

#[child(keep, id = "maps")]
fn maps_now_kept(widget: &Widget) -> Vec<ConfigMap> {
    maps_of(widget)
}

#[tokio::test]
async fn a_build_that_adds_or_drops_keep_changes_the_existing_children() {
    let (mut test, journal, _proxy) = start_confined(only![maps]).await;
    test.apply(&widget("a", json!({"items": ["x", "y"]}))).await;
    test.wait_ready::<Widget>("a").await;
    test.stop().await;
    test.patch::<Widget>("a", json!({"spec": {"items": ["x"]}})).await;
    for (build, is_owned) in [(only![maps_now_kept], false), (only![maps], true)] {
        test.set_operator(build.state(journal.clone())).await;
        test.restart().await;
        test.wait_for("x", |map: &ConfigMap| map.owner_references().len() == usize::from(is_owned)).await;
        test.wait_for("y", |map: &ConfigMap| map.owner_references().is_empty()).await;
    }
}

#[child(ready = false, leave = spec.replicas)]
fn scaled(widget: &Widget) -> Deployment {
    let pod = json!({"metadata": {"annotations": {"colour": widget.spec.colour}}});
    deployment_with(&json!({"replicas": widget.spec.size, "template": pod}))
}

#[tokio::test]
async fn a_left_field_is_written_only_when_our_value_changes() {
    let (mut test, _, proxy) = start_confined(only![scaled]).await;
    let deployments = Api::<Deployment>::default_namespaced(test.client());
    test.apply(&widget("a", json!({"size": 2}))).await;
    // An autoscaler's value if there is one, the edit of the parent, and the replicas after both.
    for (scale, edit, expected) in [
        (None, json!({"color": "red"}), 2),
        (Some(7), json!({"color": "blue"}), 7),
        (None, json!({"size": 3}), 3),
        (None, json!({"size": null}), 3),
        (Some(5), json!({"color": "green"}), 5),
        (None, json!({"size": 3}), 3),
    ] {
        test.wait_ready::<Widget>("a").await;
        if let Some(replicas) = scale {
            deployments
                .patch_scale("a", &Default::default(), &Patch::Merge(json!({"spec": {"replicas": replicas}})))
                .await
                .unwrap();
        }
        test.patch::<Widget>("a", json!({"spec": edit})).await;
        assert_writes_have_stopped(&mut test, &proxy).await;
        assert_eq!(test.get_json::<Deployment>("a").await.unwrap()["spec"]["replicas"], expected, "{edit}");
    }
}

#[child(keep, leave = data["text"])]
fn editable(_: &Widget) -> ConfigMap {
    map("x", "ours")
}

#[tokio::test]
async fn a_new_parent_of_the_same_name_leaves_a_left_field_alone() {
    let (test, _, _proxy) = start_confined(only![editable]).await;
    test.apply(&widget("a", json!({}))).await;
    wait_text(&test, "x", "ours").await;
    test.patch::<ConfigMap>("x", json!({"data": {"text": "theirs"}})).await;
    test.delete::<Widget>("a").await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    assert_eq!(test.get_json::<ConfigMap>("x").await.unwrap()["data"]["text"], "theirs");
}

#[child(recreate = orphan)]
fn frozen(widget: &Widget) -> Option<ConfigMap> {
    Some(object(json!({"immutable": true, "data": {"text": widget.spec.colour.as_ref()?}})))
}

#[tokio::test]
async fn recreate_orphan_spares_the_childs_dependents_and_a_prune_does_not() {
    let (test, _, _proxy) = start_confined(only![frozen]).await;
    if are_missing(test.control_plane().unwrap()) {
        return;
    }
    let add_dependent = async |name: &str| {
        let mut dependent = config_map(name, json!({}));
        let owner =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": uid::<ConfigMap>(&test, "a").await});
        dependent["metadata"]["ownerReferences"] = json!([owner]);
        test.apply(&dependent).await;
    };
    test.apply(&widget("a", json!({"color": "red"}))).await;
    add_dependent("first").await;
    test.patch::<Widget>("a", json!({"spec": {"color": "blue"}})).await;
    wait_text(&test, "a", "blue").await;
    assert!(event(&test, "a", "ChildRecreated").await.contains("ConfigMap"));

    add_dependent("second").await;
    test.patch::<Widget>("a", json!({"spec": {"color": null}})).await;
    test.wait_gone::<ConfigMap>("second").await;
    assert!(event(&test, "a", "ChildPruned").await.contains("no longer returned"));
    assert_eq!(map_names(&test).await, ["first"]);
}

#[child(adopt = |map| map.labels().contains_key("free"))]
fn choosy(widget: &Widget) -> Vec<ConfigMap> {
    maps_of(widget)
}

#[tokio::test]
async fn adopt_with_a_predicate_takes_only_what_passes() {
    let (test, _, _proxy) = start_confined(only![choosy]).await;
    test.apply(&labelled(config_map("x", json!({})), json!({"free": "yes"}))).await;
    test.apply(&config_map("y", json!({}))).await;
    let before = test.get_json::<ConfigMap>("y").await;
    test.apply(&widget("a", json!({"items": ["x", "y"]}))).await;
    reported(&test, "a", "/y exists and does not pass the predicate").await;
    wait_text(&test, "x", "none").await;
    assert_eq!(test.get_json::<ConfigMap>("y").await, before);
    // The label was its maker's, and has gone with the takeover.
    test.patch::<Widget>("a", json!({"spec": {"items": ["x"], "color": "red"}})).await;
    wait_text(&test, "x", "red").await;
}

#[tokio::test]
async fn the_builder_refuses_options_that_do_not_fit() {
    let typed = |trigger| Handler::with_children("maps", async |_: Arc<Widget>, ()| Ok(map("x", ""))).on(trigger);
    let untyped =
        || Handler::with_children("any", async |_: Arc<Widget>, ()| Ok(None::<DynamicObject>)).on(Trigger::child());
    for (handler, expected) in [
        (typed(Trigger::child().once().recreate()), "never written again"),
        (typed(Trigger::child().ready_when(|_: &Secret| true)), "takes another kind"),
        (typed(Trigger::child().leave(Path::<ConfigMap, _>::named("metadata.name"))), "`leave` takes a field"),
        (typed(Trigger::child()).returns("jobs.v1.batch"), "only on a `child` that returns `DynamicObject`s"),
        (untyped(), "needs to be told its kind"),
        (untyped().returns("jobs.batch"), "a plural, a version and a group"),
    ] {
        let error = refusal(only![].handler(handler)).await;
        assert!(error.contains(expected), "{error}");
    }
}
