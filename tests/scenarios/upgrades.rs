//! One build of an operator after another, forwards and back.

use crate::support::*;
use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd,
};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch};
use operator_core::{prelude::*, testing::Harness};
use serde_json::{Value, json};

async fn switch(test: &mut Harness, build: Operator) {
    test.set_operator(build).await;
    test.restart().await;
    test.settle().await;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct VaultStatus {}

/// A build whose `Backup` has these fields.
macro_rules! build {
    ($name:ident $group:literal { $($fields:tt)* }) => {
        mod $name {
            use super::*;

            #[crd]
            #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
            #[kube(group = $group, version = "v1", kind = "Vault", namespaced, status = "VaultStatus")]
            pub(super) struct VaultSpec {
                backup: Backup,
            }

            #[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
            struct Backup { $($fields)* }

            #[on_field(spec.backup)]
            async fn backup(_: &Vault) {}

            pub(super) fn operator() -> Operator {
                this_module!().crd::<Vault>()
            }
        }
    };
}

build!(narrow "grown.example.com" { to: String });
build!(wide "grown.example.com" { to: String, keep: Option<u32>, #[serde(default)] verify: bool });
build!(converted "converted.example.com" { to: String, keep: Option<u32> });

fn vault(group: &str, name: &str, backup: Value) -> Value {
    json!({"apiVersion": format!("{group}/v1"), "kind": "Vault", "metadata": {"name": name}, "spec": {"backup": backup}})
}

#[tokio::test]
async fn an_edit_that_only_the_new_type_can_see_is_handled_and_a_new_default_is_not() {
    let (mut test, _) = start(narrow::operator()).await;
    for name in ["edited", "untouched"] {
        test.apply(&vault("grown.example.com", name, json!({"to": "s3"}))).await;
        test.wait_ready::<narrow::Vault>(name).await;
    }
    test.set_operator(wide::operator()).await;
    let is_kept = async || {
        test.patch::<wide::Vault>("edited", json!({"spec": {"backup": {"keep": 7}}})).await;
        test.get_json::<wide::Vault>("edited").await.unwrap()["spec"]["backup"]["keep"] == 7
    };
    test.wait_until("the new CRD is in effect", is_kept).await;
    test.wait_ready::<narrow::Vault>("edited").await;
    assert_eq!(test.ran("edited").len(), 1);
    test.restart().await;
    test.settle().await;
    assert_eq!([test.ran("edited").len(), test.ran("untouched").len()], [2, 1]);
}

#[tokio::test]
async fn a_field_that_an_older_api_version_drops_under_the_same_generation_is_handled() {
    let (test, _) = start(converted::operator()).await;
    let (group, crd) = ("converted.example.com", "vaults.converted.example.com");
    let current = test.get_json::<Crd>(crd).await.unwrap()["spec"]["versions"][0].take();
    let mut alpha = current.clone();
    (alpha["name"], alpha["storage"]) = (json!("v1alpha1"), json!(false));
    let backup = alpha.pointer_mut("/schema/openAPIV3Schema/properties/spec/properties/backup/properties").unwrap();
    backup.as_object_mut().unwrap().remove("keep");
    test.patch::<Crd>(crd, json!({"spec": {"versions": [current, alpha]}})).await;
    test.apply(&vault(group, "a", json!({"to": "s3", "keep": 7}))).await;
    test.wait_ready::<converted::Vault>("a").await;

    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1alpha1", "Vault"));
    let old_api = Api::<DynamicObject>::default_namespaced_with(test.client(), &resource);
    let label = Patch::Merge(json!({"metadata": {"labels": {"a": "b"}}}));
    test.wait_until("it is labelled", async || old_api.patch("a", &Default::default(), &label).await.is_ok()).await;
    test.settle().await;
    let after = test.get_json::<converted::Vault>("a").await.unwrap();
    assert_eq!((&after["metadata"]["generation"], &after["spec"]["backup"]), (&json!(1), &json!({"to": "s3"})));
    assert_eq!(test.ran("a").len(), 2);
}

#[on_create]
async fn create(_: &Widget) {}

#[on_create(labels = "late")]
async fn late(_: &Widget) {}

#[on_create]
async fn added(_: &Widget) {}

#[on_create(was = "create")]
async fn renamed(_: &Widget) {}

#[child(protect)]
fn protected(_: &Widget) -> Secret {
    Secret::default()
}

#[child]
fn plain(_: &Widget) -> ConfigMap {
    ConfigMap::default()
}

async fn start_with_widget(build: Operator) -> Harness {
    let (test, _) = start(build).await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    test
}

#[tokio::test]
async fn an_older_build_releases_the_protected_children_of_a_newer_one() {
    let mut test = start_with_widget(only![create, protected]).await;
    switch(&mut test, only![create]).await;
    assert_eq!(test.get::<Widget>("a").await.unwrap().finalizers(), [FINALIZER]);
    test.delete::<Widget>("a").await;
    test.wait_gone::<Widget>("a").await;
    assert!(test.get::<Secret>("a").await.is_none_or(|child| child.finalizers().is_empty()));
}

#[tokio::test]
async fn a_create_handler_that_the_newer_build_had_too_is_not_taken_for_a_rename() {
    let mut test = start_with_widget(only![late, added]).await;
    switch(&mut test, only![late]).await;
    test.patch::<Widget>("a", json!({"metadata": {"labels": {"late": "yes"}}})).await;
    test.settle().await;
    assert_eq!(test.ran("a"), ["added", "late"]);
}

#[tokio::test]
async fn a_rename_can_be_rolled_back_and_forward_again() {
    let mut test = start_with_widget(only![create]).await;
    for build in [only![renamed], only![create], only![renamed]] {
        switch(&mut test, build).await;
        assert_eq!(ready(&test.get_json::<Widget>("a").await.unwrap())["status"], "True");
    }
    assert_eq!(test.ran("a"), ["create"]);
}

#[on_field(spec.size)]
async fn resize(_: &Widget) {}

#[tokio::test]
async fn members_of_the_state_that_only_a_newer_build_knows_are_kept() {
    let mut test = start_with_widget(only![create, resize]).await;
    test.stop().await;
    let state = |widget: Value| serde_json::from_str::<Value>(widget["status"][OPERATOR].as_str().unwrap()).unwrap();
    let mut document = state(test.get_json::<Widget>("a").await.unwrap());
    (document["later"], document["handlers"]["resize"]["later"]) = (json!({"a": [1]}), json!("b"));
    test.patch::<Widget>("a", json!({"spec": {"size": 2}, "status": {OPERATOR: document.to_string()}})).await;
    test.run().await;
    test.wait_ready::<Widget>("a").await;
    let document = state(test.get_json::<Widget>("a").await.unwrap());
    assert_eq!(test.ran("a"), ["create", "resize"]);
    assert_eq!((&document["later"], &document["handlers"]["resize"]["later"]), (&json!({"a": [1]}), &json!("b")));
}

#[tokio::test]
async fn the_objects_of_a_removed_child_function_are_named_until_it_is_retired() {
    let mut test = start_with_widget(only![create, plain]).await;
    switch(&mut test, only![create]).await;
    let message = event(&test, "a", "ChildKept").await;
    assert!(message.contains("function plain") && message.contains("configmaps"), "{message}");
    switch(&mut test, only![create].retired(["plain"])).await;
    assert_eq!(test.log().matches("lacks the #[child] function").count(), 1);
    assert!(test.get::<ConfigMap>("a").await.is_some());
}
