//! Children of a kind that has no Rust type, or that the cluster may lack.

use super::{assert_writes_have_stopped, object, reported};
use crate::support::{Widget, only, start_confined, widget};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use operator_core::prelude::*;
use serde_json::json;

#[child(returns = "monitors.v1.returns.example.com", leave = "spec.interval")]
fn monitor(widget: &Widget) -> Option<DynamicObject> {
    let kind = widget.spec.items.first();
    let spec = json!({"port": widget.spec.colour.as_ref()?, "interval": 30});
    Some(object(
        json!({"apiVersion": "returns.example.com/v1", "kind": kind.map_or("Monitor", |kind| kind), "metadata": {}, "spec": spec}),
    ))
}

#[tokio::test]
async fn only_parents_that_return_one_wait_for_the_kind_to_be_installed() {
    let (mut test, _, proxy) = start_confined(only![monitor]).await;
    test.apply(&widget("without", json!({}))).await;
    test.apply(&widget("with", json!({"color": "red"}))).await;
    test.wait_ready::<Widget>("without").await;
    reported(&test, "with", "does not serve monitors.returns.example.com").await;
    test.settle().await;
    assert!(!test.log().contains("ERROR"), "{}", test.log());

    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "monitors.returns.example.com"},
        "spec": {
            "group": "returns.example.com",
            "scope": "Namespaced",
            "names": {"kind": "Monitor", "plural": "monitors"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    test.control_plane().unwrap().install_crds(&[crd]).await.unwrap();
    test.wait_ready::<Widget>("with").await;
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("returns.example.com", "v1", "Monitor"));
    let monitors = Api::<DynamicObject>::default_namespaced_with(test.client(), &kind);
    let spec = async || monitors.get_opt("with").await.unwrap().map(|found| found.data["spec"].clone());
    let edit = kube::api::Patch::Merge(json!({"spec": {"port": "other", "interval": 5}}));
    monitors.patch("with", &Default::default(), &edit).await.unwrap();
    test.wait_until("it is restored", async || spec().await == Some(json!({"port": "red", "interval": 5}))).await;
    assert_writes_have_stopped(&mut test, &proxy).await;

    test.patch::<Widget>("with", json!({"spec": {"items": ["Other"]}})).await;
    reported(&test, "with", "is no Monitor of returns.example.com/v1").await;
    assert!(spec().await.is_some());
    test.patch::<Widget>("with", json!({"spec": {"color": null}})).await;
    test.wait_until("it is pruned", async || spec().await.is_none()).await;
}
