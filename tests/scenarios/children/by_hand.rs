//! `Children<T>`: children that a handler makes one call at a time.

use super::{map, map_names, object, reported, start_in_two_namespaces, uid, wait_text};
use crate::support::{Journal, Widget, config_map, event, only, start, start_behind_proxy, widget, writes};
use k8s_openapi::api::core::v1::ConfigMap;
use operator_core::{prelude::*, testing::Outcome};
use operator_tests::proxy::Fault;
use serde_json::json;
use std::sync::atomic::{AtomicBool, Ordering};

#[on_create]
async fn tour(_: &Widget, maps: Children<ConfigMap>, journal: State<Journal>) -> Result<()> {
    journal.note("at the gate");
    journal.pass("gate").await;
    let look = |what: &str| -> Result<()> {
        let names: Vec<_> = maps.list()?.iter().map(ResourceExt::name_any).collect();
        let text = maps.get("x")?.map(|map| map.data.unwrap()["text"].clone());
        journal.note(format!("{what}: {} {}", names.join("+"), text.unwrap_or_default()));
        Ok(())
    };
    maps.create(map("x", "one")).await?;
    maps.create(map("y", "one")).await?;
    look("created")?;
    maps.create(map("x", "two")).await?;
    look("created again")?;
    maps.apply(map("x", "three")).await?;
    maps.apply(map("x", "three")).await?;
    look("applied")?;
    maps.delete("x").await?;
    maps.delete("x").await?;
    look("deleted")?;
    journal.note(format!("stranger: {} {}", maps.get("stranger")?.is_some(), maps.delete("stranger").await.is_ok()));
    Ok(())
}

#[tokio::test]
async fn a_handler_sees_its_own_children_while_the_watch_is_held_back() {
    let (test, journal, proxy) = start_behind_proxy(only![tour]).await;
    journal.close("gate");
    test.apply(&config_map("stranger", json!({}))).await;
    test.apply(&widget("a", json!({}))).await;
    journal.wait_for(&test, "at the gate").await;
    proxy.hold_watches(true);
    journal.open("gate");
    test.wait_ready::<Widget>("a").await;
    assert_eq!(
        journal.take()[1..],
        ["created: x+y one", "created again: x+y one", "applied: x+y three", "deleted: y ", "stranger: false false"]
    );
    proxy.hold_watches(false);
    test.settle().await;
    let mut made = writes(&proxy);
    made.retain(|write| write.contains("configmaps"));
    assert_eq!(made, ["PATCH configmaps/x", "PATCH configmaps/y", "PATCH configmaps/x", "DELETE configmaps/x"]);
    assert_eq!(map_names(&test).await, ["stranger", "y"]);
    assert!(!test.log().contains("was deleted and is not restored"));
}

#[on_create]
async fn generate(_: &Widget, maps: Children<ConfigMap>, journal: State<Journal>) -> Result<()> {
    for _ in 0..2 {
        journal.note(maps.create(object(json!({"metadata": {"generateName": "part-"}}))).await?.name_any());
    }
    journal.check("end")
}

#[tokio::test]
async fn a_generated_name_is_made_once_despite_a_lost_reply_retries_and_a_crash() {
    let (mut test, journal, proxy) = start_behind_proxy(only![generate]).await;
    let is_first = AtomicBool::new(true);
    proxy.set_fault(move |seen| {
        (seen.path.contains("/part-") && is_first.swap(false, Ordering::SeqCst)).then_some(Fault::LoseReply)
    });
    journal.close("end");
    test.apply(&widget("a", json!({}))).await;
    reported(&test, "a", "end is closed").await;
    test.kill().await;
    journal.open("end");
    test.run().await;
    test.wait_ready::<Widget>("a").await;

    let mut seen = journal.notes();
    seen.sort();
    seen.dedup();
    assert_eq!((seen.len(), map_names(&test).await), (2, seen));
}

#[on_create]
async fn wait_for_go(_: &Widget, cx: Context, maps: Children<ConfigMap>) -> Result<()> {
    #[subhandler]
    async fn make(cx: &Context, maps: &Children<ConfigMap>) -> Result<String> {
        Ok(maps.create(map("x", "stop")).await?.name_any())
    }
    let name = make(&cx, &maps).await?;
    maps.wait_until(&name, |map| map.data.as_ref().is_some_and(|data| data["text"] == "go")).await.map(drop)
}

#[tokio::test]
async fn wait_until_runs_again_only_when_the_child_changes_also_after_a_restart() {
    let (mut test, _) = start(only![wait_for_go]).await;
    test.apply(&widget("a", json!({}))).await;
    reported(&test, "a", "waiting for ConfigMap").await;
    test.settle().await;
    assert_eq!(test.ran("a").len(), 1);
    test.patch::<ConfigMap>("x", json!({"data": {"text": "steady"}})).await;
    test.settle().await;
    assert_eq!(test.reports().iter().map(|report| report.outcome).collect::<Vec<_>>(), [Outcome::Waiting; 2]);

    test.restart().await;
    test.settle().await;
    test.patch::<ConfigMap>("x", json!({"data": {"text": "go"}})).await;
    test.wait_ready::<Widget>("a").await;
}

#[tokio::test]
async fn a_created_child_that_is_deleted_is_reported_and_not_restored() {
    let (test, _) = start(only![wait_for_go]).await;
    test.apply(&widget("a", json!({}))).await;
    reported(&test, "a", "waiting for ConfigMap").await;
    test.delete::<ConfigMap>("x").await;
    let message = event(&test, "a", "ChildDeleted").await;
    assert!(message.contains("wait_for_go") && message.contains("#[child]"), "{message}");
    reported(&test, "a", "is gone").await;
    assert_eq!(map_names(&test).await, [""; 0]);
}

#[on_create]
async fn with_options(widget: &Widget, maps: Children<ConfigMap>, journal: State<Journal>) -> Result<()> {
    let far = maps.in_namespace(&format!("{}-far", widget.namespace().unwrap()));
    far.create(map("far", "made")).await?;
    maps.protect().create(map("guarded", "made")).await?;
    maps.adopt().apply(map("found", "made")).await?;
    journal.note(format!("{} of {}", far.list()?.len(), maps.list()?.len()));
    Ok(())
}

#[tokio::test]
async fn in_namespace_protect_and_adopt_work_by_hand_too() {
    let (test, journal, other) = start_in_two_namespaces(only![with_options]).await;
    if operator_tests::controllers::are_missing(test.control_plane().unwrap()) {
        return;
    }
    test.apply(&config_map("found", json!({}))).await;
    let found = uid::<ConfigMap>(&test, "found").await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    assert_eq!(journal.notes(), ["1 of 3"]);
    assert_eq!(wait_text(&test, "found", "made").await["metadata"]["uid"], found);
    test.delete::<ConfigMap>("guarded").await;
    test.settle().await;
    assert_eq!(map_names(&test).await, ["found", "guarded"]);

    test.delete::<Widget>("a").await;
    for name in ["found", "guarded", &format!("{other}/far")] {
        test.wait_gone::<ConfigMap>(name).await;
    }
}
