//! Cleanup happens, and only for objects that are really going.

use crate::support::*;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use operator_core::{prelude::*, testing::Outcome};
use serde_json::json;
use std::time::Duration;

#[on_create]
async fn create(widget: &Widget, api: Api<Widget>, stop: Stop, journal: State<Journal>) -> Result<()> {
    journal.note(format!("finalizers {:?}", api.get(&widget.name_any()).await?.finalizers()));
    match widget.spec.colour.as_deref() {
        Some("waiting") => return Err(Error::wait(Duration::from_secs(36_000), "for ever")),
        Some("polite") => stop.requested().await,
        Some("deaf") => std::future::pending().await,
        _ => {}
    }
    Ok(())
}

#[on_delete]
async fn delete(widget: &Widget, cx: Context, journal: State<Journal>) -> Result<()> {
    journal.check("delete")?;
    journal.note(format!("{} created: {}", widget.name_any(), cx.creation("create")?.is_finished()));
    Ok(())
}

#[tokio::test]
async fn the_finalizer_comes_before_creation_and_goes_when_the_cleanup_has_succeeded() {
    let (test, journal) = start(only![create, delete]).await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    assert_eq!(journal.take(), [format!("finalizers [\"{FINALIZER}\"]")]);
    journal.close("delete");
    test.delete::<Widget>("a").await;
    test.wait_for_json::<Widget>("a", |widget| ready(widget)["reason"] == "HandlerRetrying").await;
    journal.open("delete");
    test.wait_gone::<Widget>("a").await;
    test.settle().await;
    assert_eq!(journal.take(), ["a created: true"]);
}

#[tokio::test]
async fn deletion_ends_waits_fires_stop_and_cancels_what_outlasts_the_grace() {
    let (test, journal) = start(only![create, delete].deletion_grace(Duration::from_millis(500))).await;
    for (name, outcome, is_created) in [
        ("waiting", Outcome::Waiting, false),
        ("polite", Outcome::Succeeded, true),
        ("deaf", Outcome::Cancelled, false),
    ] {
        test.apply(&widget(name, json!({"color": name}))).await;
        test.wait_until("the creation has begun", async || !journal.take().is_empty()).await;
        test.delete::<Widget>(name).await;
        test.wait_gone::<Widget>(name).await;
        assert_eq!(journal.take(), [format!("{name} created: {is_created}")]);
        assert_eq!(test.reports().iter().find(|report| report.name == name).unwrap().outcome, outcome);
    }
}

#[on_delete(labels = "kept", retries = 1)]
async fn fails_for_good(_: &Widget) -> Result<()> {
    Err(Error::retry("the backup is missing"))
}

#[on_delete(labels = "ignored", errors = ignore)]
async fn fails_and_is_ignored(_: &Widget) -> Result<()> {
    Err(Error::retry("never mind"))
}

#[tokio::test]
async fn a_cleanup_that_failed_for_good_keeps_the_finalizer_unless_it_is_ignored() {
    let (mut test, _) = start(only![create, fails_for_good, fails_and_is_ignored, delete]).await;
    for name in ["kept", "ignored"] {
        test.apply(&labelled(widget(name, json!({})), json!({name: ""}))).await;
        test.wait_ready::<Widget>(name).await;
        test.delete::<Widget>(name).await;
    }
    test.wait_gone::<Widget>("ignored").await;
    assert!(event(&test, "kept", "HandlerFailed").await.contains("the backup is missing"));
    test.restart().await;
    test.settle().await;
    assert_eq!(test.get::<Widget>("kept").await.unwrap().finalizers(), [FINALIZER]);
    assert_eq!(test.ran("kept"), ["create", "delete", "fails_for_good"]);
}

#[on_delete(labels = "app")]
async fn only_when_going(_: &ConfigMap) {}

#[on_delete(labels = "lease", unmatched)]
async fn also_when_leaving(_: &ConfigMap, cx: Context, journal: State<Journal>) {
    journal.note(format!("{:?}", cx.cause()));
}

#[on_create]
async fn needs_no_finalizer(_: &ConfigMap) {}

#[tokio::test]
async fn an_object_that_leaves_the_filters_is_released_and_cleaned_only_if_asked() {
    let (test, journal) = start(only![only_when_going, also_when_leaving]).await;
    for name in ["app", "lease"] {
        let mut map = labelled(config_map(name, json!({})), json!({name: ""}));
        map["metadata"]["finalizers"] = json!(["example.com/other"]);
        test.apply(&map).await;
        test.wait_for(name, |map: &ConfigMap| map.finalizers().len() == 2).await;
        test.patch::<ConfigMap>(name, json!({"metadata": {"labels": null}})).await;
        test.wait_for(name, |map: &ConfigMap| map.finalizers() == ["example.com/other"]).await;
        test.delete::<ConfigMap>(name).await;
    }
    test.settle().await;
    assert_eq!((test.ran("app").len(), journal.notes()), (0, vec!["Unmatched".to_owned()]));
}

#[tokio::test]
async fn a_finalizer_that_no_handler_needs_any_more_is_removed() {
    let (mut test, _) = start(only![only_when_going]).await;
    test.apply(&labelled(config_map("a", json!({})), json!({"app": ""}))).await;
    test.wait_for("a", |map: &ConfigMap| map.finalizers() == [FINALIZER]).await;
    test.set_operator(only![needs_no_finalizer]).await;
    test.restart().await;
    test.wait_for("a", |map: &ConfigMap| map.finalizers().is_empty()).await;
}

#[on_delete(optional)]
async fn last_known(map: &ConfigMap, journal: State<Journal>) {
    journal.note(format!("{} {:?}", map.name_any(), map.data));
}

#[tokio::test]
async fn an_optional_cleanup_adds_no_finalizer_and_runs_once_on_the_last_known_body() {
    let (test, journal) = start(only![last_known]).await;
    let mut held = config_map("held", json!({}));
    held["metadata"]["finalizers"] = json!(["example.com/other"]);
    test.apply(&held).await;
    test.apply(&config_map("a", json!({"k": "v"}))).await;
    test.settle().await;
    assert!(test.get::<ConfigMap>("a").await.unwrap().finalizers().is_empty());
    for name in ["a", "held"] {
        test.delete::<ConfigMap>(name).await;
        test.settle().await;
    }
    test.patch::<ConfigMap>("held", json!({"metadata": {"finalizers": null}})).await;
    test.settle().await;
    assert_eq!(journal.notes(), [r#"a Some({"k": "v"})"#, "held None"]);
}

#[on_delete]
async fn clean_map(_: &ConfigMap) {}

#[tokio::test]
async fn leaving_a_selector_is_no_deletion() {
    let both = || only![clean_map, last_known];
    for operator in [both().share("side=a"), both().select::<ConfigMap>("side=a")] {
        let (test, _) = start(operator).await;
        test.apply(&labelled(config_map("a", json!({})), json!({"side": "a"}))).await;
        test.wait_for("a", |map: &ConfigMap| map.finalizers() == [FINALIZER]).await;
        test.patch::<ConfigMap>("a", json!({"metadata": {"labels": {"side": "b"}}})).await;
        test.wait_for("a", |map: &ConfigMap| map.finalizers().is_empty()).await;
        test.settle().await;
        assert_eq!(test.ran("a"), [""; 0]);
    }
}

#[tokio::test]
async fn a_selector_goes_to_the_server_only_where_no_cleanup_depends_on_it() {
    for (operator, is_sent) in [(only![needs_no_finalizer], true), (only![clean_map], false)] {
        let (_test, _, proxy) = start_behind_proxy(operator.select::<ConfigMap>("side=a")).await;
        let watch = proxy.requests().into_iter().find(|seen| seen.is_watch()).unwrap();
        assert_eq!(watch.query.contains("labelSelector=side"), is_sent, "{}", watch.query);
    }
}

#[tokio::test]
async fn a_namespace_with_handled_objects_is_cleaned_up_and_goes() {
    let (test, journal) = start(only![create, delete]).await;
    if operator_tests::controllers::are_missing(test.control_plane().unwrap()) {
        return;
    }
    for name in ["a", "b"] {
        test.apply(&widget(name, json!({}))).await;
        test.wait_ready::<Widget>(name).await;
    }
    test.delete::<Namespace>(test.namespace()).await;
    test.wait_gone::<Namespace>(test.namespace()).await;
    assert_eq!((journal.count("a created: true"), journal.count("b created: true")), (1, 1));
}
