//! Children among what other controllers and tools have made.

use super::{assert_writes_have_stopped, map, map_names, maps, maps_of, namespace, object, reported, uid, wait_text};
use crate::support::{
    Journal, Widget, config_map, event, make_with_kopf, only, prepare_confined, start_confined, widget, writes,
};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use operator_core::{Kopf, prelude::*};
use operator_tests::{programs, proxy::Fault};
use serde_json::{Value, json};
use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

#[tokio::test]
async fn another_controllers_object_for_the_same_parent_is_neither_changed_nor_deleted() {
    let (test, _, _proxy) = start_confined(only![maps]).await;
    test.apply(&widget("a", json!({}))).await;
    let parent = uid::<Widget>(&test, "a").await;
    // Of any controller, and of another operator on this SDK.
    for (name, labels) in [("x", json!({})), ("y", json!({"other.example.com/operator-core.parent": "p"}))] {
        let mut theirs = config_map(name, json!({"text": "theirs"}));
        let owner = json!({"apiVersion": "test.example.com/v1", "kind": "Widget", "name": "a", "uid": parent, "controller": true});
        (theirs["metadata"]["ownerReferences"], theirs["metadata"]["labels"]) = (json!([owner]), labels);
        test.apply(&theirs).await;
        let before = test.get_json::<ConfigMap>(name).await;
        test.patch::<Widget>("a", json!({"spec": {"items": [name]}})).await;
        reported(&test, "a", &format!("/{name} exists and is not ours")).await;
        test.patch::<Widget>("a", json!({"spec": {"items": []}})).await;
        test.wait_ready::<Widget>("a").await;
        assert_eq!(test.get_json::<ConfigMap>(name).await, before);
    }
}

#[on_create(rbac(kind = ConfigMap, verbs = "create"))]
async fn make_by_request(widget: &Widget, maps: Api<ConfigMap>) -> Result<()> {
    let mut child = map("x", "by request");
    operator_core::meta::set_owner(&mut child, widget)?;
    Ok(maps.create(&Default::default(), &child).await.map(drop)?)
}

#[child(after = make_by_request)]
fn successor(_: &Widget) -> ConfigMap {
    map("x", "returned")
}

#[tokio::test]
async fn one_that_this_operator_made_by_a_request_is_ours() {
    let (test, _, _proxy) = start_confined(only![make_by_request, successor]).await;
    test.apply(&widget("a", json!({}))).await;
    wait_text(&test, "x", "returned").await;
}

#[child]
fn settings(widget: &Widget) -> ConfigMap {
    object(json!({"data": widget.spec.settings}))
}

#[tokio::test]
async fn after_a_takeover_from_the_real_kopf_a_key_that_is_not_returned_leaves() {
    let Some(kopf) = programs::find("kopf") else { return };
    let (mut test, _, proxy) = prepare_confined(only![settings].take_over_kopf(Kopf::default())).await;
    make_with_kopf(&test, &kopf).await;
    let made = test.get_json::<ConfigMap>("a").await.unwrap();
    assert_eq!(made["metadata"]["managedFields"][0]["manager"], "OpenAPI-Generator");
    test.patch::<ConfigMap>("a", json!({"data": {"note": "someone's"}})).await;

    test.run().await;
    test.wait_ready::<Widget>("a").await;
    test.patch::<Widget>("a", json!({"spec": {"settings": {"revoked": null}}})).await;
    let child = test.wait_for_json::<ConfigMap>("a", |map| map["data"] == json!({"a": "1", "note": "someone's"})).await;
    assert_eq!(child["metadata"]["uid"], made["metadata"]["uid"]);
    assert_writes_have_stopped(&mut test, &proxy).await;
}

#[child]
fn copycat(widget: &Widget) -> ConfigMap {
    object(json!({"metadata": widget.metadata}))
}

#[tokio::test]
async fn the_marks_by_which_tools_would_prune_a_child_are_not_copied_from_the_parent() {
    let (test, _, _proxy) = start_confined(only![copycat]).await;
    let mut parent = widget("a", json!({}));
    parent["metadata"]["labels"] = json!({"team": "web", "applyset.kubernetes.io/part-of": "applyset-x-v1"});
    parent["metadata"]["annotations"] = json!({"argocd.argoproj.io/tracking-id": "shop:test.example.com/Widget:x/a"});
    test.apply(&parent).await;
    let child = test.wait_for("a", |map: &ConfigMap| map.labels().contains_key("team")).await;
    let keys = || child.labels().keys().chain(child.annotations().keys());
    assert!(keys().all(|key| key == "team" || key.contains("operator-core")), "{:?}", keys().collect::<Vec<_>>());
}

#[child]
fn spread(widget: &Widget) -> Vec<ConfigMap> {
    let mut maps = maps_of(widget);
    maps[0].metadata.namespace = Some(format!("{}-far", widget.namespace().unwrap()));
    maps
}

#[tokio::test]
async fn a_namespace_that_is_being_deleted_is_left_out() {
    let (mut test, _, proxy) = prepare_confined(only![spread]).await;
    if operator_tests::controllers::are_missing(test.control_plane().unwrap()) {
        return;
    }
    let far = format!("{}-far", test.namespace());
    test.set_operator(only![spread].config(proxy.config()).namespaces([format!("{}*", test.namespace())])).await;
    test.apply(&namespace(&far)).await;
    let mut holder = config_map("holder", json!({}));
    (holder["metadata"]["namespace"], holder["metadata"]["finalizers"]) =
        (far.clone().into(), json!(["example.com/held"]));
    test.apply(&holder).await;
    test.delete::<Namespace>(&far).await;
    test.run().await;
    test.apply(&widget("a", json!({"items": ["x", "y"]}))).await;
    test.wait_ready::<Widget>("a").await;
    assert_eq!(map_names(&test).await, ["y"]);
    assert!(writes(&proxy).contains(&"PATCH configmaps/x".to_owned()));

    test.patch::<ConfigMap>(&format!("{far}/holder"), json!({"metadata": {"finalizers": null}})).await;
    test.wait_gone::<Namespace>(&far).await;
    test.apply(&namespace(&far)).await;
    test.wait_for_json::<ConfigMap>(&format!("{far}/x"), Value::is_object).await;
}

#[on_reconcile]
async fn fill_up(widget: &Widget, maps: Children<ConfigMap>, journal: State<Journal>) -> Result<()> {
    if maps.list()?.len() < widget.spec.items.len() {
        journal.note(maps.create(object(json!({"metadata": {"generateName": "member-"}}))).await?.name_any());
        return Err(Error::wait(Duration::from_secs(1), "a member is joining"));
    }
    Ok(())
}

#[tokio::test]
async fn a_reconcile_handler_can_create_one_more_with_each_attempt() {
    let (test, journal, _proxy) = start_confined(only![fill_up]).await;
    test.apply(&widget("a", json!({"items": ["1", "2", "3"]}))).await;
    test.wait_ready::<Widget>("a").await;
    let mut made = journal.notes();
    made.sort();
    assert_eq!((made.len(), map_names(&test).await), (3, made));
}

#[on_reconcile]
async fn await_one(_: &Widget, maps: Children<ConfigMap>, journal: State<Journal>) -> Result<()> {
    journal.note(format!("{} before", maps.list()?.len()));
    let made = maps.create(object(json!({"metadata": {"generateName": "task-"}}))).await?;
    maps.wait_until(&made.name_any(), |map| map.labels().contains_key("done")).await.map(drop)
}

#[tokio::test]
async fn one_that_waits_for_its_child_gets_the_same_again() {
    let (test, journal, _proxy) = start_confined(only![await_one]).await;
    test.apply(&widget("a", json!({}))).await;
    reported(&test, "a", "to be ready").await;
    let names = map_names(&test).await;
    test.patch::<ConfigMap>(&names[0], json!({"data": {"step": "1"}})).await;
    journal.wait_for(&test, "1 before").await;
    test.settle().await;
    assert_eq!(map_names(&test).await, names);
}

#[child(adopt, recreate)]
fn frozen(_: &Widget) -> ConfigMap {
    object(json!({"immutable": true, "data": {"a": "1"}}))
}

#[tokio::test]
async fn fields_that_cannot_go_stay_even_if_the_takeover_was_cut_short() {
    let (test, _, proxy) = start_confined(only![frozen]).await;
    let mut theirs = config_map("a", json!({"a": "1", "b": "2"}));
    theirs["immutable"] = true.into();
    test.apply(&theirs).await;
    let (first, has_taken) = (uid::<ConfigMap>(&test, "a").await, AtomicBool::new(false));
    proxy.set_fault(move |seen| {
        has_taken
            .fetch_or(seen.body.contains("managedFields"), Ordering::SeqCst)
            .then_some(Fault::Status(500))
            .filter(|_| seen.path.contains("/configmaps/"))
    });
    test.apply(&widget("a", json!({}))).await;
    reported(&test, "a", "500").await;
    proxy.clear_fault();
    test.wait_ready::<Widget>("a").await;
    event(&test, "a", "FieldsKept").await;
    assert_eq!(uid::<ConfigMap>(&test, "a").await, first);
}
