//! Roles and bindings as children, which the server checks for escalation.

use super::{object, reported};
use crate::support::{Widget, only, start_confined, widget};
use k8s_openapi::api::{
    core::v1::Pod,
    rbac::v1::{ClusterRole, Role, RoleBinding},
};
use operator_core::prelude::*;
use serde_json::json;

fn role_for(widget: &Widget) -> Role {
    object(json!({"rules": [{"apiGroups": [""], "resources": widget.spec.items, "verbs": ["get"]}]}))
}

#[child]
fn role(widget: &Widget) -> Role {
    role_for(widget)
}

#[child(after = role)]
fn binding(widget: &Widget) -> RoleBinding {
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": widget.name_any()});
    object(json!({"roleRef": role, "subjects": [{"kind": "ServiceAccount", "name": "app"}]}))
}

#[tokio::test]
async fn the_generated_rights_let_it_grant_and_the_start_up_says_what_that_means() {
    let (test, _, _proxy) = start_confined(only![role, binding]).await;
    test.apply(&widget("a", json!({"items": ["pods"]}))).await;
    test.wait_ready::<Widget>("a").await;
    assert!(test.get::<RoleBinding>("a").await.is_some());
    assert_eq!(test.log().matches("can grant any right").count(), 2);
}

#[child(rbac(kind = Pod, verbs = "get"))]
fn narrow_role(widget: &Widget) -> Role {
    role_for(widget)
}

#[tokio::test]
async fn with_rbac_it_grants_only_what_that_names() {
    let (test, _, _proxy) = start_confined(only![narrow_role]).await;
    test.apply(&widget("a", json!({"items": ["pods"]}))).await;
    test.wait_ready::<Widget>("a").await;
    test.patch::<Widget>("a", json!({"spec": {"items": ["secrets"]}})).await;
    assert!(reported(&test, "a", "name each in the handler's `rbac(…)`").await.contains("secrets"));
    assert!(!test.log().contains("can grant any right"));
}

#[child]
fn aggregated(widget: &Widget) -> ClusterRole {
    let selectors = json!([{"matchLabels": {"part-of": widget.namespace()}}]);
    object(
        json!({"metadata": {"name": format!("{}-parts", widget.namespace().unwrap())}, "aggregationRule": {"clusterRoleSelectors": selectors}, "rules": []}),
    )
}

#[tokio::test]
async fn the_rules_of_an_aggregated_role_are_left_to_their_controller() {
    let (test, _, _proxy) = start_confined(only![aggregated]).await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    let name = format!("{}-parts", test.namespace());
    test.patch::<ClusterRole>(&name, json!({"rules": rules})).await;
    test.settle().await;
    assert_eq!(test.get_json::<ClusterRole>(&name).await.unwrap()["rules"], rules);
}
