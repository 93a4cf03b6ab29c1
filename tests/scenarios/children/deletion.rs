//! What becomes of children when their parent goes.

use super::{map, map_names, maps, object, reported, start_in_two_namespaces, uid, wait_text};
use crate::support::{FINALIZER, Journal, Widget, event, only, start, start_behind_proxy, widget};
use k8s_openapi::api::{core::v1::ConfigMap, rbac::v1::ClusterRole};
use kube::api::DeleteParams;
use operator_core::{prelude::*, testing::Harness};
use serde_json::json;
use std::time::Duration;

#[child(protect, labels = "!paused")]
fn guarded(_: &Widget) -> ConfigMap {
    map("guarded", "kept")
}

#[on_delete]
async fn clean_up(_: &Widget, journal: State<Journal>) -> Result<()> {
    journal.check("cleanup")
}

async fn delete(test: &Harness, how: DeleteParams) {
    Api::<Widget>::default_namespaced(test.client()).delete("a", &how).await.unwrap();
}

#[tokio::test]
async fn foreground_deletion_restores_nothing_and_protect_holds_until_the_cleanup_is_done() {
    let (test, journal) = start(only![maps, guarded, clean_up]).await;
    if operator_tests::controllers::are_missing(test.control_plane().unwrap()) {
        return;
    }
    journal.close("cleanup");
    test.apply(&widget("a", json!({"items": ["x"]}))).await;
    test.wait_ready::<Widget>("a").await;
    delete(&test, DeleteParams::foreground()).await;
    test.wait_gone::<ConfigMap>("x").await;
    test.wait_for("guarded", |map: &ConfigMap| map.metadata.deletion_timestamp.is_some()).await;
    reported(&test, "a", "cleanup is closed").await;
    test.settle().await;
    assert_eq!(map_names(&test).await, ["guarded"]);

    journal.open("cleanup");
    test.wait_gone::<Widget>("a").await;
    assert_eq!(map_names(&test).await, [""; 0]);
}

#[child]
fn far(widget: &Widget) -> ConfigMap {
    object(json!({"metadata": {"namespace": format!("{}-far", widget.namespace().unwrap())}, "data": {"text": "far"}}))
}

#[child]
fn role(widget: &Widget) -> ClusterRole {
    object(json!({"metadata": {"name": widget.namespace()}}))
}

#[tokio::test]
async fn orphan_deletion_leaves_all_children_and_frees_protected_ones() {
    let (test, _, other) = start_in_two_namespaces(only![maps, guarded, far, clean_up]).await;
    if operator_tests::controllers::are_missing(test.control_plane().unwrap()) {
        return;
    }
    test.apply(&widget("a", json!({"items": ["x"]}))).await;
    test.wait_ready::<Widget>("a").await;
    delete(&test, DeleteParams::orphan()).await;
    test.wait_gone::<Widget>("a").await;
    test.settle().await;
    for name in ["x", "guarded", &format!("{other}/a")] {
        let child = test.get::<ConfigMap>(name).await.unwrap();
        let is_free = child.owner_references().is_empty() && child.finalizers().is_empty();
        assert!(is_free && child.metadata.deletion_timestamp.is_none(), "{child:#?}");
    }
}

#[on_create(after = far)]
async fn until_stopped(_: &Widget, stop: Stop, journal: State<Journal>) {
    journal.note("at work");
    stop.requested().await;
    journal.pass("end").await;
}

#[tokio::test]
async fn an_orphan_deletion_that_comes_while_a_handler_runs_leaves_the_children() {
    let (test, journal, other) = start_in_two_namespaces(only![far, until_stopped]).await;
    if operator_tests::controllers::are_missing(test.control_plane().unwrap()) {
        return;
    }
    journal.close("end");
    test.apply(&widget("a", json!({}))).await;
    journal.wait_for(&test, "at work").await;
    delete(&test, DeleteParams::orphan()).await;
    // The garbage collector has removed the only sign of the cascade by the time that the handler ends.
    test.wait_for("a", |parent: &Widget| parent.finalizers() == [FINALIZER]).await;
    journal.open("end");
    test.wait_gone::<Widget>("a").await;
    assert!(test.get::<ConfigMap>(&format!("{other}/a")).await.is_some());
}

#[tokio::test]
async fn an_orphan_deletion_that_the_watch_reports_late_leaves_the_children() {
    let (test, journal, proxy) = start_behind_proxy(only![role, after_role]).await;
    if operator_tests::controllers::are_missing(test.control_plane().unwrap()) {
        return;
    }
    journal.close("end");
    test.apply(&widget("a", json!({}))).await;
    journal.wait_for(&test, "at work").await;
    proxy.hold_watches(true);
    delete(&test, DeleteParams::orphan()).await;
    test.wait_for("a", |parent: &Widget| parent.finalizers() == [FINALIZER]).await;
    // The handler's write meets a conflict, so the operator reads a version that no longer shows the cascade.
    journal.open("end");
    test.wait_for_json::<Widget>("a", |parent| parent["status"]["observedGeneration"] == 2).await;
    proxy.hold_watches(false);
    test.wait_gone::<Widget>("a").await;
    assert!(test.get::<ClusterRole>(test.namespace()).await.is_some());
}

#[on_create(after = role)]
async fn after_role(_: &Widget, journal: State<Journal>) {
    journal.note("at work");
    journal.pass("end").await;
}

#[tokio::test]
async fn children_out_of_an_owner_references_reach_go_under_the_finalizer() {
    let (mut test, _, other) = start_in_two_namespaces(only![far, role]).await;
    let (far, role) = (format!("{other}/a"), test.namespace().to_owned());
    test.apply(&widget("a", json!({}))).await;
    assert!(wait_text(&test, &far, "far").await["metadata"]["ownerReferences"].is_null());
    assert_eq!(test.get::<Widget>("a").await.unwrap().finalizers(), [FINALIZER]);
    let first = uid::<ClusterRole>(&test, &role).await;
    test.delete::<ClusterRole>(&role).await;
    test.wait_for_json::<ClusterRole>(&role, |role| role["metadata"]["uid"] != first).await;

    test.stop().await;
    test.delete::<Widget>("a").await;
    test.run().await;
    test.wait_gone::<Widget>("a").await;
    assert!(test.get::<ConfigMap>(&far).await.is_none() && test.get::<ClusterRole>(&role).await.is_none());
}

#[tokio::test]
async fn a_child_in_an_unwatched_namespace_is_refused_with_the_cure() {
    let (test, _) = start(only![far]).await;
    test.apply(&widget("a", json!({}))).await;
    assert!(reported(&test, "a", "does not watch").await.contains("-n"));
}

#[tokio::test]
async fn a_protected_child_that_is_no_longer_returned_goes_and_so_does_the_parents_finalizer() {
    let (test, _) = start(only![guarded]).await;
    test.apply(&widget("a", json!({}))).await;
    wait_text(&test, "guarded", "kept").await;
    assert_eq!(test.get::<Widget>("a").await.unwrap().finalizers(), [FINALIZER]);
    test.patch::<Widget>("a", json!({"metadata": {"labels": {"paused": "yes"}}})).await;
    test.wait_gone::<ConfigMap>("guarded").await;
    test.wait_for("a", |parent: &Widget| parent.finalizers().is_empty()).await;
}

#[timer(interval = "1h")]
async fn plant(widget: &Widget, maps: Children<ConfigMap>) -> Result<()> {
    maps.protect().apply(map("guarded", "kept")).await?;
    maps.apply(far(widget)).await.map(drop)
}

#[tokio::test]
async fn a_timers_children_keep_the_finalizer_on_and_are_cleaned_up_after_a_restart() {
    let (mut test, _, other) = start_in_two_namespaces(only![plant]).await;
    let far = format!("{other}/a");
    test.apply(&widget("a", json!({}))).await;
    wait_text(&test, &far, "far").await;
    test.settle().await;
    test.patch::<Widget>("a", json!({"metadata": {"finalizers": null}})).await;
    test.wait_for("a", |parent: &Widget| parent.finalizers() == [FINALIZER]).await;
    test.stop().await;
    test.delete::<Widget>("a").await;
    test.run().await;
    test.wait_gone::<Widget>("a").await;
    assert!(test.get::<ConfigMap>(&far).await.is_none());
    assert!(test.get::<ConfigMap>("guarded").await.is_none_or(|guarded| guarded.finalizers().is_empty()));
}

#[timer(interval = "1h")]
async fn plant_nearby(_: &Widget, maps: Children<ConfigMap>) -> Result<()> {
    maps.apply(map("near", "near")).await.map(drop)
}

#[on_delete(labels = "!free")]
async fn unless_free(_: &Widget) {}

#[tokio::test]
async fn a_timers_ordinary_children_need_no_finalizer() {
    let (test, _) = start(only![plant_nearby, unless_free]).await;
    test.apply(&widget("a", json!({}))).await;
    wait_text(&test, "near", "near").await;
    assert_eq!(test.get::<Widget>("a").await.unwrap().finalizers(), [FINALIZER]);
    test.patch::<Widget>("a", json!({"metadata": {"labels": {"free": "yes"}}})).await;
    test.wait_for("a", |parent: &Widget| parent.finalizers().is_empty()).await;
}

#[on_delete]
async fn remove_by_hand(_: &Widget, maps: Children<ConfigMap>) -> Result<()> {
    maps.delete("x").await
}

#[tokio::test]
async fn a_stranger_with_a_childs_name_stays_and_does_not_hold_up_the_cleanup() {
    let (test, _) = start(only![maps, remove_by_hand]).await;
    test.apply(&map("x", "theirs")).await;
    test.apply(&widget("a", json!({"items": ["x"]}))).await;
    reported(&test, "a", "is not ours").await;
    test.delete::<Widget>("a").await;
    test.wait_gone::<Widget>("a").await;
    assert_eq!(map_names(&test).await, ["x"]);
}

#[on_create]
fn dawdle(_: &Widget, journal: State<Journal>) {
    journal.note("at work");
    tokio::runtime::Handle::current().block_on(journal.pass("work"));
    journal.note("done");
}

#[on_delete]
async fn note_cleanup(_: &Widget, journal: State<Journal>) {
    journal.note("cleanup");
}

#[tokio::test]
async fn the_cleanup_waits_for_a_plain_fn_that_outlasts_its_grace_and_says_so() {
    let (test, journal) = start(only![dawdle, note_cleanup].deletion_grace(Duration::from_millis(100))).await;
    journal.close("work");
    test.apply(&widget("a", json!({}))).await;
    journal.wait_for(&test, "at work").await;
    test.delete::<Widget>("a").await;
    let message = event(&test, "a", "HandlerStuck").await;
    journal.open("work");
    assert!(message.contains("dawdle") && message.contains("`Stop`"), "{message}");
    test.wait_gone::<Widget>("a").await;
    assert_eq!(journal.take(), ["at work", "done", "cleanup"]);
}
