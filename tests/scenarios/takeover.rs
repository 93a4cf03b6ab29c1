//! Taking over objects that the real Kopf wrote. `fixtures/kopf/make.sh` makes them.

use crate::support::*;
use k8s_openapi::api::core::v1::ConfigMap;
use operator_core::{Kopf, prelude::*, testing::Harness};
use serde_json::{Value, json};

#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "kopf.example.com", version = "v1", kind = "Database", namespaced, status = "DatabaseStatus")]
struct DatabaseSpec {
    size: i32,
    stuck: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct DatabaseStatus {
    /// Where Kopf put its subhandler's result.
    #[serde(rename = "provision/provision.<locals>.claim")]
    claim: Option<String>,
}

#[on_create]
async fn configure_database(_: &Database) {}

#[on_create]
async fn provision(db: &Database, cx: Context, journal: State<Journal>) -> Result<()> {
    let claim = claim(&cx).await?;
    journal.note(format!("{} deploys on {claim}", db.name_any()));
    Ok(())
}

#[subhandler]
async fn claim(_: &Context) -> Result<String> {
    Ok("a new claim".into())
}

#[on_field(spec.size)]
async fn resize(db: &Database, change: Change<i32>, journal: State<Journal>) {
    journal.note(format!("{} {:?} {:?}", db.name_any(), change.old, change.new));
}

#[on_update]
async fn update(_: &Database) {}

#[on_delete]
async fn clean_up(db: &Database, maps: Children<ConfigMap>, journal: State<Journal>) -> Result<()> {
    journal.note(format!("{} has {} children", db.name_any(), maps.list()?.len()));
    Ok(())
}

fn fixture(flavour: &str, kind: &str, name: &str) -> Value {
    let text = if flavour == "custom" {
        include_str!("../fixtures/kopf/custom.json")
    } else {
        include_str!("../fixtures/kopf/default.json")
    };
    let list: Value = serde_json::from_str(text).unwrap();
    let mut object = list["items"]
        .as_array()
        .unwrap()
        .iter()
        .find(|item| item["kind"] == kind && item["metadata"]["name"] == name)
        .unwrap()
        .clone();
    object["metadata"]["namespace"] = Value::Null;
    object
}

/// Puts one of Kopf's objects and its child into the test's namespace, as `name`.
async fn restore(test: &Harness, flavour: &str, original: &str, name: &str) {
    let (mut parent, mut child) = (fixture(flavour, "Database", original), fixture(flavour, "ConfigMap", original));
    parent["metadata"]["name"] = name.into();
    test.apply(&parent).await;
    test.patch::<Database>(name, json!({"status": parent["status"]})).await;
    child["metadata"]["name"] = name.into();
    child["metadata"]["ownerReferences"][0]["name"] = name.into();
    child["metadata"]["ownerReferences"][0]["uid"] = test.get::<Database>(name).await.unwrap().uid().into();
    test.apply(&child).await;
}

async fn take_over(flavour: &str, operator: Operator) {
    let (mut test, journal, proxy) = start_behind_proxy(operator).await;
    test.stop().await;
    for (original, name) in
        [("handled", "handled"), ("handled", "edited"), ("handled", "going"), ("half-done", "half-done")]
    {
        restore(&test, flavour, original, name).await;
    }
    test.patch::<Database>("edited", json!({"spec": {"size": 2}})).await;
    test.delete::<Database>("going").await;
    test.run().await;
    test.wait_gone::<Database>("going").await;
    for name in ["handled", "edited", "half-done"] {
        assert_eq!(test.wait_ready::<Database>(name).await.finalizers(), [FINALIZER]);
    }
    test.restart().await;
    test.settle().await;
    assert_eq!(test.ran("handled"), [""; 0]);
    assert_eq!(test.ran("edited"), ["resize", "update"]);
    assert_eq!(test.ran("going"), ["clean_up"]);
    assert_eq!(test.ran("half-done"), ["provision", "resize"]);
    for note in ["edited Value(1) Some(2)", "half-done deploys on claim-by-kopf", "going has 1 children"] {
        assert_eq!(journal.count(note), 1, "{:?}", journal.notes());
    }
    let swaps =
        proxy.requests().into_iter().filter(|seen| seen.is_write() && seen.path.ends_with("/databases/handled"));
    assert_eq!(swaps.map(|seen| seen.body.contains(FINALIZER)).collect::<Vec<_>>(), [true]);

    // A copy carries Kopf's annotations, and is new all the same.
    let mut copy = test.get_json::<Database>("handled").await.unwrap();
    (copy["metadata"]["name"], copy["status"]) = ("copy".into(), Value::Null);
    test.apply(&copy).await;
    test.wait_ready::<Database>("copy").await;
    assert_eq!(test.ran("copy"), ["configure_database", "provision", "resize"]);

    test.delete::<Database>("handled").await;
    journal.wait_for(&test, "handled has 1 children").await;
}

#[tokio::test]
async fn kopfs_objects_are_taken_over_where_it_left_them() {
    take_over("default", this_module!().take_over_kopf(Kopf::default())).await;
}

#[tokio::test]
async fn so_are_those_with_a_custom_prefix_finalizer_and_ids() {
    let kopf = Kopf::default().prefix("kopf.databases.example.com").finalizer("example.com/old-finalizer");
    let kopf = kopf.id("configure_database", &"a_name_too_long_for_one_annotation_key_".repeat(2));
    take_over("custom", this_module!().take_over_kopf(kopf)).await;
}
