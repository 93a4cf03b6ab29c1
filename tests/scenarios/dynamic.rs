//! `DynamicObject` and `PartialObjectMeta` handlers.

use crate::support::*;
use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd,
};
use kube::core::{DynamicObject, PartialObjectMeta};
use operator_core::{
    prelude::*,
    testing::{ControlPlane, Harness},
};
use serde_json::{Value, json};

macro_rules! observers {
    ($($name:ident($($options:tt)*))*) => {$(
        #[on_event($($options)*, labels = "dynamic")]
        async fn $name(_: &DynamicObject, cx: Context, journal: State<Journal>) {
            journal.note(format!("{} {}", stringify!($name), cx.resource().kind));
        }
    )*};
}

observers! {
    by_kind(resource = "ConfigMap")
    by_plural(resource = "widgets.test.example.com")
    by_short_name(resource = "wg")
    by_group(group = "test.example.com")
    by_version(group = "", version = "v1")
    by_category(category = "all")
}

#[on_create]
async fn typed(_: &Widget) {}

fn marked(object: Value) -> Value {
    labelled(object, json!({"dynamic": ""}))
}

#[tokio::test]
async fn kinds_are_selected_by_name_group_version_and_category_beside_typed_handlers() {
    let (test, journal, proxy) =
        start_behind_proxy(only![by_kind, by_plural, by_short_name, by_group, by_version, by_category, typed]).await;
    let service =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a"}, "spec": {"ports": [{"port": 1}]}});
    for object in [config_map("a", json!({})), widget("a", json!({})), service] {
        test.apply(&marked(object)).await;
    }
    test.wait_ready::<Widget>("a").await;
    test.settle().await;
    let notes: std::collections::BTreeSet<_> = journal.notes().into_iter().collect();
    let expected = [
        "by_category Service",
        "by_group Widget",
        "by_kind ConfigMap",
        "by_plural Widget",
        "by_short_name Widget",
        "by_version ConfigMap",
        "by_version Service",
    ];
    assert_eq!(Vec::from_iter(notes), expected);
    assert_eq!(proxy.requests().iter().filter(|seen| seen.is_watch() && seen.path.ends_with("/widgets")).count(), 1);
}

#[on_field("spec.size", resource = "latecomers", to = 2)]
async fn late_field(object: &DynamicObject, change: Change<i32>, status: Status<DynamicObject>) {
    status.set(|status| {
        status.extend([("seen".into(), json!([object.types.as_ref().unwrap().kind, change.old.value()]))])
    });
}

fn open_crd(kind: &str, categories: &[&str]) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions =
        json!([{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}]);
    let spec = json!({"group": "late.example.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural, "categories": categories}, "versions": versions});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.late.example.com")}, "spec": spec})
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "late.example.com", version = "v1", kind = "Latecomer", namespaced)]
struct LatecomerSpec {
    size: i32,
}

#[tokio::test]
async fn a_crd_that_appears_later_is_served_and_again_after_it_has_gone() {
    let (test, _) = start(only![late_field]).await;
    assert!(test.log().contains("matches no kind in the cluster yet"));
    for round in 1..=2 {
        test.control_plane().unwrap().install_crds(&[open_crd("Latecomer", &[])]).await.unwrap();
        test.apply(&Latecomer::new("a", LatecomerSpec { size: 1 })).await;
        test.wait_for("a", |late: &Latecomer| late.annotations().contains_key(STATE_ANNOTATION)).await;
        test.apply(&Latecomer::new("a", LatecomerSpec { size: 2 })).await;
        test.wait_for_json::<Latecomer>("a", |late| late["status"]["seen"] == json!(["Latecomer", 1])).await;
        test.delete::<Crd>("latecomers.late.example.com").await;
        test.wait_until("the kind is let go", async || test.log().matches("no longer served").count() == round).await;
    }
}

#[on_create(resource = "joiners")]
#[on_resume(resource = "joiners")]
async fn by_name(_: &DynamicObject) {}

#[on_create(category = "joined")]
async fn by_new_category(_: &DynamicObject) {}

#[on_field("metadata.labels[\"seen\"]", category = "joined")]
async fn while_in_category(_: &DynamicObject) {}

#[tokio::test]
async fn a_served_crd_that_gains_or_loses_a_category_gains_or_loses_its_handlers() {
    let (mut test, _) = prepare(only![by_name, by_new_category, while_in_category]).await;
    let install = async |test: &Harness, categories| {
        test.control_plane().unwrap().install_crds(&[open_crd("Joiner", categories)]).await.unwrap();
    };
    let joiner = json!({"apiVersion": "late.example.com/v1", "kind": "Joiner", "metadata": {"name": "a"}});
    install(&test, &[]).await;
    test.apply(&joiner).await;
    test.run().await;
    test.wait_until("it is handled", async || test.ran("a") == ["by_name"]).await;

    install(&test, &["joined"]).await;
    test.wait_until("the category's handler has run", async || test.ran("a").len() > 1).await;
    install(&test, &[]).await;
    test.wait_until("the change is seen", async || test.log().matches("has other handlers").count() == 2).await;
    test.apply(&labelled(joiner, json!({"seen": "no"}))).await;
    test.settle().await;
    assert_eq!(test.ran("a"), ["by_name", "by_new_category"]);
}

#[on_event(resource = "*", labels = "dynamic")]
async fn everything(_: &PartialObjectMeta<DynamicObject>, cx: Context, journal: State<Journal>) {
    journal.note(&*cx.resource().kind);
}

#[tokio::test]
async fn everything_is_served_although_an_api_group_is_broken() {
    // A broken group holds up the deletion of namespaces, so it gets a control plane of its own.
    let plane = ControlPlane::start().await.unwrap();
    let journal = Journal::default();
    let mut test = Harness::prepare_on(plane, only![everything].state(journal.clone())).await;
    let spec = json!({"group": "broken.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "missing"}});
    test.apply(&json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.broken.example.com"}, "spec": spec})).await;
    let is_listed = async || {
        test.client()
            .list_api_groups_aggregated()
            .await
            .unwrap()
            .items
            .iter()
            .flat_map(|group| &group.versions)
            .any(|version| version.freshness.as_deref() == Some("Stale"))
    };
    test.wait_until("discovery shows the broken group", is_listed).await;
    test.run().await;
    test.apply(&marked(config_map("a", json!({})))).await;
    test.apply(&marked(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "a"}})))
        .await;
    journal.wait_for(&test, "ConfigMap").await;
    journal.wait_for(&test, "Lease").await;
}

#[on_create]
#[on_update]
async fn metadata_only(_: &PartialObjectMeta<Secret>) {}

#[on_create]
async fn whole(_: &ConfigMap) {}

#[on_update]
async fn beside_whole(_: &PartialObjectMeta<ConfigMap>) {}

#[tokio::test]
async fn a_metadata_handler_follows_labels_and_never_data() {
    let (test, _) = start(only![metadata_only, whole, beside_whole]).await;
    test.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}})).await;
    test.apply(&config_map("m", json!({}))).await;
    test.settle().await;
    for (patch, updates) in [(json!({"data": {"key": "YQ=="}}), 0), (json!({"metadata": {"labels": {"a": "b"}}}), 1)] {
        test.patch::<Secret>("s", patch.clone()).await;
        test.patch::<ConfigMap>("m", patch.clone()).await;
        test.settle().await;
        assert_eq!([test.ran("s").len(), test.ran("m").len()], [1 + updates; 2], "after {patch}");
    }
    assert_eq!(test.ran("s"), ["metadata_only"; 2]);
    assert_eq!(test.ran("m"), ["whole", "beside_whole"]);
}
