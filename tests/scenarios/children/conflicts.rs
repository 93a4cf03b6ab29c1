//! Children that a plain apply cannot bring in line: empty lists, fields that exclude ours, and webhooks.

use super::{assert_writes_have_stopped, deployment_with, map, object, reported, uid, wait_text};
use crate::support::{Journal, Widget, event, only, start_confined, widget, writes};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap, networking::v1::NetworkPolicy};
use operator_core::prelude::*;
use serde_json::{Value, json};

#[child]
fn deny_all(_: &Widget) -> NetworkPolicy {
    object(json!({"spec": {"podSelector": {}, "policyTypes": ["Ingress"], "ingress": []}}))
}

#[tokio::test]
async fn a_deny_all_policy_that_someone_opens_is_closed_again() {
    let (mut test, _, proxy) = start_confined(only![deny_all]).await;
    test.apply(&widget("a", json!({}))).await;
    let closed = test.wait_for_json::<NetworkPolicy>("a", Value::is_object).await["spec"].clone();
    for opening in
        [json!({"ingress": [{}]}), json!({"ingress": [{}]}), json!({"podSelector": {"matchLabels": {"no": "pod"}}})]
    {
        test.patch::<NetworkPolicy>("a", json!({"spec": opening})).await;
        test.wait_for_json::<NetworkPolicy>("a", |policy| policy["spec"] == closed).await;
    }
    assert_writes_have_stopped(&mut test, &proxy).await;
}

fn wanted(widget: &Widget) -> Deployment {
    let strategy = widget.spec.colour.as_ref().map(|type_| json!({"type": type_}));
    deployment_with(&json!({"strategy": strategy, "replicas": widget.spec.size}))
}

#[child(ready = false, recreate, adopt)]
fn servers(widget: &Widget) -> Deployment {
    wanted(widget)
}

#[tokio::test]
async fn fields_that_exclude_ours_go_and_the_child_stays() {
    let (mut test, _, proxy) = start_confined(only![servers]).await;
    test.apply(&widget("a", json!({}))).await;
    let first = uid::<Deployment>(&test, "a").await;
    test.patch::<Deployment>("a", json!({"spec": {"minReadySeconds": 5}})).await;
    test.patch::<Widget>("a", json!({"spec": {"color": "Recreate"}})).await;
    let live =
        test.wait_for_json::<Deployment>("a", |live| live["spec"]["strategy"] == json!({"type": "Recreate"})).await;
    assert!(event(&test, "a", "ChildRepaired").await.contains("spec.strategy.rollingUpdate"));

    let mut containers = live["spec"]["template"]["spec"]["containers"].clone();
    containers[0]["env"] = json!([{"name": "MODE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]);
    test.patch::<Deployment>("a", json!({"spec": {"template": {"spec": {"containers": containers}}}})).await;
    let healed = test.wait_for_json::<Deployment>("a", |now| now["spec"] == live["spec"]).await;
    assert_eq!((&healed["metadata"]["uid"], &healed["spec"]["minReadySeconds"]), (&first, &json!(5)));
    assert_writes_have_stopped(&mut test, &proxy).await;
}

#[tokio::test]
async fn on_an_adopted_child_they_go_too_and_a_true_refusal_is_reported() {
    let (test, _, proxy) = start_confined(only![servers]).await;
    let deployments = Api::<Deployment>::default_namespaced(test.client());
    for (name, spec) in [("a", json!({"color": "Recreate"})), ("invalid", json!({"size": -1}))] {
        let mut theirs = deployment_with(&json!({}));
        theirs.metadata.name = Some(name.into());
        deployments.create(&Default::default(), &theirs).await.unwrap();
        let first = uid::<Deployment>(&test, name).await;
        test.apply(&widget(name, spec)).await;
        if name == "a" {
            test.wait_for_json::<Deployment>(name, |live| live["spec"]["strategy"] == json!({"type": "Recreate"}))
                .await;
        } else {
            assert!(reported(&test, name, "422").await.contains("spec.replicas"));
            let sent = writes(&proxy).into_iter().filter(|write| write.contains("deployments/invalid")).count();
            assert!(sent <= 10 * (test.ran(name).len() + 1), "{sent} requests");
        }
        assert_eq!(uid::<Deployment>(&test, name).await, first);
    }
}

// With a label of its own, as the SDK's mutators are not asked about a change of the SDK's labels alone.
#[child]
fn plain(_: &Widget) -> ConfigMap {
    let mut map = map("x", "ours");
    map.labels_mut().insert("app".into(), "a".into());
    map
}

#[mutate]
fn meddle(map: &mut ConfigMap, journal: State<Journal>) {
    if journal.check("text").is_err() {
        map.data = Some([("text".into(), "rewritten".into())].into());
    }
    if journal.check("labels").is_err() {
        map.metadata.labels = None;
    }
}

#[tokio::test]
async fn a_value_that_a_webhook_rewrote_returns_when_the_webhook_stops() {
    let (mut test, journal, _proxy) = start_confined(only![plain, meddle]).await;
    test.apply(&widget("a", json!({}))).await;
    for is_restarted in [false, true] {
        journal.close("text");
        test.wait_ready::<Widget>("a").await;
        test.delete::<ConfigMap>("x").await;
        wait_text(&test, "x", "rewritten").await;
        assert!(event(&test, "a", "ChildAltered").await.contains("data.text"));
        if is_restarted {
            test.stop().await;
        }
        journal.open("text");
        if is_restarted {
            test.run().await;
        }
        wait_text(&test, "x", "ours").await;
    }
}

#[tokio::test]
async fn a_child_whose_labels_a_webhook_drops_is_reported_and_still_restored() {
    let (test, journal, _proxy) = start_confined(only![plain, meddle]).await;
    journal.close("labels");
    test.apply(&widget("a", json!({}))).await;
    reported(&test, "a", "without the operator's labels").await;
    let first = uid::<ConfigMap>(&test, "x").await;
    test.delete::<ConfigMap>("x").await;
    test.wait_for_json::<ConfigMap>("x", |map| map["metadata"]["uid"] != first).await;
    journal.open("labels");
    test.wait_ready::<Widget>("a").await;
    assert!(test.get_json::<ConfigMap>("x").await.unwrap()["metadata"]["labels"].is_object());
}
