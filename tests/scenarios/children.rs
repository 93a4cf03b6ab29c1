//! Children, and the other things that wake a level-triggered handler.

mod by_hand;
mod conflicts;
mod deletion;
mod drift;
mod foreign_edits;
mod options;
mod ownership;
mod readiness;
mod reads;
mod returns;
mod roles;
mod strangers;

use crate::support::{Journal, Widget, prepare, reported, writes};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use operator_core::{Kind, prelude::*, testing::Harness};
use operator_tests::proxy::Proxy;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

fn object<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn map(name: &str, text: &str) -> ConfigMap {
    object(json!({"metadata": {"name": name}, "data": {"text": text}}))
}

/// A ConfigMap for each item, which holds the colour.
fn maps_of(widget: &Widget) -> Vec<ConfigMap> {
    widget.spec.items.iter().map(|item| map(item, widget.spec.colour.as_deref().unwrap_or("none"))).collect()
}

#[child(labels = "!paused")]
async fn maps(widget: &Widget, journal: State<Journal>) -> Result<Vec<ConfigMap>> {
    journal.check("maps").map(|()| maps_of(widget))
}

async fn map_names(test: &Harness) -> Vec<String> {
    let maps = Api::<ConfigMap>::default_namespaced(test.client()).list(&Default::default()).await.unwrap();
    maps.iter().map(ResourceExt::name_any).collect()
}

/// Waits until the object exists.
async fn uid<K: Kind<DynamicType = ()>>(test: &Harness, name: &str) -> Value {
    test.wait_for_json::<K>(name, Value::is_object).await["metadata"]["uid"].clone()
}

async fn wait_text(test: &Harness, name: &str, text: &str) -> Value {
    test.wait_for_json::<ConfigMap>(name, |map| map["data"]["text"] == text).await
}

/// Waits until the operator is at rest, and checks that a restart then costs no write.
async fn assert_writes_have_stopped(test: &mut Harness, proxy: &Proxy) {
    test.settle().await;
    proxy.clear();
    test.restart().await;
    test.settle().await;
    assert_eq!(writes(proxy), [""; 0]);
}

/// A Deployment with one container, after the merge of `more` into its spec.
fn deployment_with(more: &Value) -> Deployment {
    let labels = json!({"app": "a"});
    let pod = json!({"containers": [{"name": "main", "image": "app:1", "env": [{"name": "MODE", "value": "safe"}]}]});
    let mut spec =
        json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    json_patch::merge(&mut spec, more);
    object(json!({"spec": spec}))
}

fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// Starts an operator that also serves a second namespace, whose name is returned.
async fn start_in_two_namespaces(operator: Operator) -> (Harness, Journal, String) {
    let (mut test, journal) = prepare(operator.clone()).await;
    let other = format!("{}-far", test.namespace());
    test.apply(&namespace(&other)).await;
    let operator = operator.state(journal.clone()).namespaces([test.namespace(), &other]);
    test.set_operator(operator).await;
    test.run().await;
    (test, journal, other)
}
