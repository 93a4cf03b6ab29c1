//! Which changes wait for a rollout's budget, and which do not.

use crate::support::*;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use operator_core::{prelude::*, testing::Harness};
use serde_json::{from_value, json};

async fn maps(widget: &Widget, shared: &Lookup<Secret>) -> Result<Vec<ConfigMap>> {
    let build = shared.wait_until("shared", |_| true).await?.labels()["build"].clone();
    let phase = widget.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default();
    let map = |name: String| {
        from_value(
            json!({"metadata": {"name": name}, "data": {"build": build, "size": format!("{:?}", widget.spec.size), "phase": phase}}),
        )
    };
    let extra = (build == "extra").then(|| map(format!("{}-extra", widget.name_any())));
    Ok([map(widget.name_any())].into_iter().chain(extra).collect::<Result<_, _>>()?)
}

fn works(map: &ConfigMap) -> bool {
    map.data.as_ref().is_some_and(|data| data["build"] != "bad")
}

#[child(id = "maps", ready = works)]
async fn all_at_once(widget: &Widget, shared: Lookup<Secret>) -> Result<Vec<ConfigMap>> {
    maps(widget, &shared).await
}

#[child(id = "maps", ready = works, rollout = 1)]
async fn one_by_one(widget: &Widget, shared: Lookup<Secret>) -> Result<Vec<ConfigMap>> {
    maps(widget, &shared).await
}

#[on_update(spec.colour, result = status.phase)]
async fn repaint(widget: &Widget) -> Option<String> {
    widget.spec.colour.clone()
}

async fn set_build(test: &Harness, build: &str) {
    test.apply(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "shared", "labels": {"build": build}}}),
    )
    .await;
}

/// At rest, the names of the children with this build.
async fn with_build(test: &Harness, build: &str) -> Vec<String> {
    test.settle().await;
    let all = Api::<ConfigMap>::default_namespaced(test.client()).list(&Default::default()).await.unwrap();
    all.iter()
        .filter(|map| map.data.as_ref().is_some_and(|data| data.get("build").is_some_and(|own| own == build)))
        .map(ResourceExt::name_any)
        .collect()
}

#[tokio::test]
async fn edits_new_objects_and_deleted_children_never_wait_but_all_else_does() {
    let (mut test, _, proxy) = start_confined(only![all_at_once]).await;
    set_build(&test, "extra").await;
    let mut queued = vec!["a", "b", "c", "d", "e"];
    for name in &queued {
        test.apply(&widget(name, json!({}))).await;
        test.wait_ready::<Widget>(name).await;
    }
    // The build that adds the option meets a change too.
    test.stop().await;
    set_build(&test, "bad").await;
    for name in &queued {
        test.patch::<Widget>(name, json!({"metadata": {"labels": {"chart": "2"}}})).await;
    }
    test.set_operator(only![one_by_one].config(proxy.config())).await;
    test.scale_delays(0.002);
    test.run().await;
    test.wait_until("it is stalled", async || test.log().contains("the rollout of maps has stopped")).await;
    test.stop().await;
    test.patch::<Widget>("e", json!({"metadata": {"labels": {"chart": "3"}}})).await;
    test.scale_delays(1.0);
    test.run().await;
    let [first] = &with_build(&test, "bad").await[..] else { panic!("not one") };
    assert!(event(&test, first, "RolloutStalled").await.contains("at its budget of 1"));
    assert_eq!(with_build(&test, "extra").await.len(), 8);
    queued.retain(|name| name != first);

    test.patch::<Widget>(queued[0], json!({"spec": {"size": 2}})).await;
    test.delete::<ConfigMap>(queued[1]).await;
    test.patch::<Widget>(queued[2], json!({"metadata": {"labels": {"team": "shop"}}})).await;
    test.apply(&widget("new", json!({}))).await;
    let mut expected = [first, queued[0], queued[1], "new"];
    expected.sort_unstable();
    assert_eq!(with_build(&test, "bad").await, expected);
    test.wait_ready::<Widget>(queued[2]).await;

    // Its place is free once the parent has gone.
    test.delete::<Widget>(queued[1]).await;
    test.delete::<Widget>(first).await;
    let has_moved = async || with_build(&test, "bad").await.iter().any(|name| queued[2..].contains(&&**name));
    test.wait_until("the next has changed", has_moved).await;
    set_build(&test, "good").await;
    test.wait_until("all have changed", async || with_build(&test, "good").await.len() == 4).await;
}

#[tokio::test]
async fn no_child_changes_before_its_place_in_the_budget_is_stored() {
    let (test, _, proxy) = start_confined(only![one_by_one]).await;
    set_build(&test, "old").await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    proxy.clear();
    set_build(&test, "new").await;
    test.wait_until("it has changed", async || with_build(&test, "new").await.len() == 1).await;
    assert_eq!(writes(&proxy), ["PATCH widgets/a/status", "PATCH configmaps/a", "PATCH widgets/a/status"]);
    assert!(proxy.requests().iter().find(|seen| seen.is_write()).unwrap().body.contains("changing"));
}

#[tokio::test]
async fn what_a_handler_makes_of_an_edit_does_not_wait_either() {
    let (test, _) = start(only![one_by_one, repaint]).await;
    set_build(&test, "old").await;
    test.apply(&widget("holder", json!({}))).await;
    test.wait_ready::<Widget>("holder").await;
    set_build(&test, "bad").await;
    reported(&test, "holder", "counts against").await;
    test.patch::<Widget>("holder", json!({"metadata": {"annotations": {"test.example.com/paused": "true"}}})).await;
    set_build(&test, "good").await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    test.patch::<Widget>("a", json!({"spec": {"color": "red"}})).await;
    test.wait_for_json::<ConfigMap>("a", |map| map["data"]["phase"] == "red").await;
    test.settle().await;

    set_build(&test, "next").await;
    assert_eq!(with_build(&test, "next").await, [""; 0]);
}
