//! Handlers and webhooks that read other objects, through `Cache` and `Lookup`.

use crate::support::{
    Journal, Widget, config_map, labelled, only, prepare_confined, refusal, reported, start_confined, widget,
};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use operator_core::{builder::GlobalHandler, prelude::*, testing::Harness};
use operator_tests::proxy::{Fault, Proxy};
use serde_json::{Value, json};
use std::time::Duration;

const NEVER: Duration = Duration::from_secs(1_000_000);

fn secret(name: &str, text: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"text": text}})
}

#[on_create]
async fn begin(_: &Widget, maps: Cache<ConfigMap>) -> Result<()> {
    maps.get("go")?.map(drop).ok_or_else(|| Error::wait(NEVER, "no go"))
}

#[timer(interval = "1h")]
async fn tick(_: &Widget, secrets: Lookup<Secret>, journal: State<Journal>) -> Result<()> {
    secrets.get("go").await?.ok_or_else(|| Error::wait(NEVER, "no secret"))?;
    journal.note("tick");
    Ok(())
}

#[index]
fn by_lock(map: &ConfigMap) -> Option<(String, ())> {
    Some((map.labels().get("locks")?.clone(), ()))
}

#[on_delete]
async fn end(widget: &Widget, locks: Index<by_lock>) -> Result<()> {
    if locks.get(&widget.name_any()).is_empty() { Ok(()) } else { Err(Error::wait(NEVER, "it is locked")) }
}

#[tokio::test]
async fn any_handler_that_waits_is_woken_by_what_it_read() {
    let (test, journal, _proxy) = start_confined(only![begin, tick, by_lock, end]).await;
    test.apply(&widget("a", json!({}))).await;
    reported(&test, "a", "no go").await;
    test.apply(&labelled(config_map("go", json!({})), json!({"locks": "a"}))).await;
    reported(&test, "a", "no secret").await;
    test.apply(&secret("go", "")).await;
    journal.wait_for(&test, "tick").await;
    test.delete::<Widget>("a").await;
    reported(&test, "a", "it is locked").await;
    test.delete::<ConfigMap>("go").await;
    test.wait_gone::<Widget>("a").await;
}

#[on_create]
async fn follow(widget: &Widget, maps: Cache<ConfigMap>, widgets: Cache<Widget>) -> Result<()> {
    match &widget.spec.colour {
        Some(leader) => widgets.wait_ready(leader).await.map(drop),
        None if widget.spec.size.is_some() => Err(Error::permanent("it has a size")),
        None => {
            maps.wait_until("map", |map| map.data.is_some()).await?;
            maps.wait_for("map", "to be signed", |map| map.labels().contains_key("signed")).await.map(drop)
        }
    }
}

#[tokio::test]
async fn a_wait_on_the_cache_says_what_it_is_for_and_outlasts_a_failure() {
    let (test, _, _proxy) = start_confined(only![follow]).await;
    test.apply(&widget("follower", json!({"color": "leader"}))).await;
    reported(&test, "follower", "/leader to exist").await;
    test.apply(&widget("leader", json!({"size": 1}))).await;
    reported(&test, "follower", "/leader has failed: follow: it has a size").await;
    test.patch::<Widget>("leader", json!({"spec": {"size": null}})).await;
    test.apply(&config_map("map", json!({}))).await;
    reported(&test, "leader", "/map to be ready").await;
    test.patch::<ConfigMap>("map", json!({"data": {"a": "b"}})).await;
    reported(&test, "follower", "/map to be signed").await;
    test.patch::<ConfigMap>("map", json!({"metadata": {"labels": {"signed": "yes"}}})).await;
    test.wait_ready::<Widget>("follower").await;
}

#[on_reconcile(result = status.phase)]
async fn copy(widget: &Widget, secrets: Lookup<Secret>) -> Result<String> {
    let name = widget.spec.colour.as_deref().unwrap_or("shared");
    let found = match widget.spec.items.first() {
        Some(namespace) => secrets.get_in(namespace, name).await?,
        None => secrets.get(name).await?,
    };
    Ok(found
        .and_then(|secret| secret.data)
        .map_or(Ok("none".into()), |data| String::from_utf8(data["text"].0.clone()))?)
}

async fn wait_phase(test: &Harness, name: &str, phase: &str) {
    test.wait_for_json::<Widget>(name, |widget| widget["status"]["phase"] == phase).await;
}

/// The names of the Secrets that were fetched.
fn fetched(proxy: &Proxy) -> Vec<String> {
    proxy.requests().iter().filter_map(|seen| Some(seen.path.split_once("/secrets/")?.1.to_owned())).collect()
}

#[tokio::test]
async fn a_lookup_fetches_only_what_is_read_and_follows_it() {
    let (test, _, proxy) = start_confined(only![copy]).await;
    for name in ["a", "b"] {
        test.apply(&widget(name, json!({}))).await;
        wait_phase(&test, name, "none").await;
    }
    for text in ["one", "two"] {
        test.settle().await;
        proxy.clear();
        test.apply(&secret("unrelated", text)).await;
        test.apply(&secret("shared", text)).await;
        wait_phase(&test, "a", text).await;
        wait_phase(&test, "b", text).await;
        test.patch::<Widget>("a", json!({"metadata": {"labels": {"edit": text}}})).await;
        test.settle().await;
        assert_eq!(fetched(&proxy), ["shared"]);
    }
    test.delete::<Secret>("shared").await;
    wait_phase(&test, "a", "none").await;

    test.patch::<Widget>("a", json!({"spec": {"color": "unrelated"}})).await;
    test.delete::<Widget>("b").await;
    wait_phase(&test, "a", "two").await;
    test.settle().await;
    proxy.clear();
    test.apply(&secret("shared", "three")).await;
    test.apply(&secret("unrelated", "three")).await;
    wait_phase(&test, "a", "three").await;
    assert_eq!(fetched(&proxy), ["unrelated"]);
}

#[tokio::test]
async fn a_change_during_a_gap_or_a_failed_fetch_is_not_lost() {
    let (test, _, proxy) = start_confined(only![copy]).await;
    test.apply(&secret("shared", "one")).await;
    test.apply(&widget("a", json!({}))).await;
    wait_phase(&test, "a", "one").await;
    proxy.silence_open_watches();
    test.apply(&secret("shared", "two")).await;
    proxy.cut_connections();
    wait_phase(&test, "a", "two").await;

    proxy.set_fault(|seen| seen.path.ends_with("/secrets/shared").then_some(Fault::Status(403)));
    test.apply(&secret("shared", "three")).await;
    reported(&test, "a", "cannot read Secret").await;
    proxy.clear_fault();
    wait_phase(&test, "a", "three").await;
}

#[tokio::test]
async fn a_lookup_that_cannot_follow_changes_says_so() {
    let (mut test, _, proxy) = prepare_confined(only![copy]).await;
    proxy.set_fault(|seen| (seen.is_watch() && seen.path.ends_with("/secrets")).then_some(Fault::Status(403)));
    test.run().await;
    test.apply(&widget("a", json!({}))).await;
    reported(&test, "a", "may not watch secrets").await;
    proxy.clear_fault();
    wait_phase(&test, "a", "none").await;
}

#[tokio::test]
async fn a_name_from_a_spec_stays_a_name_and_an_unwatched_namespace_is_an_error() {
    let (test, _, proxy) = start_confined(only![copy]).await;
    for (at, name) in ["../configmaps/x", "x?watch=true", "", "x y", "Köln"].into_iter().enumerate() {
        test.apply(&widget(&format!("w{at}"), json!({"color": name}))).await;
        wait_phase(&test, &format!("w{at}"), "none").await;
    }
    assert!(fetched(&proxy).iter().all(|name| !name.contains('/')));
    test.apply(&widget("far", json!({"items": ["kube-system"]}))).await;
    reported(&test, "far", "does not watch the namespace kube-system").await;
}

#[validate]
async fn has_secret(widget: &Widget, secrets: Lookup<Secret>) -> Result<()> {
    secrets.get(&widget.name_any()).await?.map(drop).ok_or(Error::permanent("its Secret is missing"))
}

#[mutate]
fn count_maps(widget: &mut Widget, maps: Cache<ConfigMap>) -> Result<()> {
    widget.spec.colour = maps.get("palette")?.and_then(|map| map.data?.remove("colour"));
    Ok(())
}

#[tokio::test]
async fn validators_and_mutators_read_other_objects() {
    let (mut test, _, proxy) = prepare_confined(only![has_secret, count_maps]).await;
    test.apply(&config_map("palette", json!({"colour": "red"}))).await;
    test.run().await;
    let (widgets, new) = (Api::<Widget>::default_namespaced(test.client()), Widget::new("a", Default::default()));
    let refusal = widgets.create(&Default::default(), &new).await.unwrap_err().to_string();
    assert!(refusal.contains("its Secret is missing"), "{refusal}");
    test.apply(&secret("a", "")).await;
    assert_eq!(widgets.create(&Default::default(), &new).await.unwrap().spec.colour.as_deref(), Some("red"));
    assert!(!proxy.requests().iter().any(|seen| seen.is_watch() && seen.path.ends_with("/secrets")));
}

#[tokio::test]
async fn a_function_without_an_object_cannot_take_one() {
    let start_up = GlobalHandler::startup("read", async |_: Lookup<Secret>| Ok(()));
    let error = refusal(only![].handler(start_up)).await;
    assert!(error.contains("can take `Cache` or `Lookup`"), "{error}");
}
