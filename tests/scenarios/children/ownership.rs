//! Which objects are ours, and that no other is touched.

use super::{map, map_names, maps, maps_of, namespace, object, reported, uid, wait_text};
use crate::support::{Journal, OPERATOR, Widget, config_map, only, ready, start, start_behind_proxy, widget, writes};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::api::{DeleteParams, ObjectMeta};
use operator_core::{prelude::*, testing::Harness};
use serde_json::{Value, json};

#[tokio::test]
async fn a_child_gets_its_parents_marks() {
    let (test, _) = start(only![maps]).await;
    test.apply(&widget("a", json!({"items": ["x"]}))).await;
    let (child, parent) = (wait_text(&test, "x", "none").await, uid::<Widget>(&test, "a").await);
    let owner = &child["metadata"]["ownerReferences"][0];
    assert_eq!((&owner["kind"], &owner["uid"], &owner["controller"]), (&json!("Widget"), &parent, &json!(true)));
    assert_eq!(child["metadata"]["labels"][format!("{OPERATOR}/operator-core.parent-uid")], parent);
}

#[tokio::test]
async fn the_apply_that_creates_a_child_cannot_land_on_a_strangers_object() {
    let (test, _, proxy) = start_behind_proxy(only![maps]).await;
    test.apply(&config_map("taken", json!({"text": "theirs"}))).await;
    let before = test.get_json::<ConfigMap>("taken").await;
    test.apply(&widget("a", json!({"items": ["taken", "free"]}))).await;

    assert!(reported(&test, "a", "is not ours").await.contains("`adopt`"));
    let answer = |name| proxy.requests().into_iter().find(|seen| seen.path.ends_with(name)).unwrap().status;
    assert_eq!((answer("/configmaps/taken"), answer("/configmaps/free")), (Some(409), Some(201)));
    assert_eq!(test.get_json::<ConfigMap>("taken").await, before);

    test.delete::<ConfigMap>("taken").await;
    wait_text(&test, "taken", "none").await;
}

#[child(adopt)]
fn adopting(widget: &Widget) -> Vec<ConfigMap> {
    maps_of(widget)
}

#[tokio::test]
async fn adopt_takes_over_what_nobody_controls_and_nothing_else() {
    let (test, _) = start(only![adopting]).await;
    test.apply(&config_map("x", json!({"text": "theirs", "extra": "goes"}))).await;
    let original = uid::<ConfigMap>(&test, "x").await;
    test.apply(&widget("a", json!({"items": ["x"], "color": "red"}))).await;
    let adopted = wait_text(&test, "x", "red").await;
    assert_eq!((&adopted["metadata"]["uid"], &adopted["data"]["extra"]), (&original, &Value::Null));
    assert_eq!(adopted["metadata"]["ownerReferences"][0]["name"], "a");

    test.apply(&widget("b", json!({"items": ["x"], "color": "blue"}))).await;
    reported(&test, "b", "belongs to another owner").await;
    assert_eq!(test.get_json::<ConfigMap>("x").await.unwrap(), adopted);
}

#[tokio::test]
async fn a_copy_of_a_child_is_not_pruned_and_is_taken_over_only_by_adopt() {
    for (operator, adopts) in [(only![maps], false), (only![adopting], true)] {
        let (test, _) = start(operator).await;
        test.apply(&widget("a", json!({"items": ["x"]}))).await;
        let mut copy: ConfigMap = object(wait_text(&test, "x", "none").await);
        copy.metadata = ObjectMeta {
            name: Some("copy".into()),
            uid: None,
            resource_version: None,
            managed_fields: None,
            ..copy.metadata
        };
        let copy = Api::default_namespaced(test.client()).create(&Default::default(), &copy).await.unwrap();
        test.patch::<Widget>("a", json!({"spec": {"items": []}})).await;
        test.wait_gone::<ConfigMap>("x").await;
        test.settle().await;
        assert_eq!(test.get::<ConfigMap>("copy").await, Some(copy));

        test.patch::<Widget>("a", json!({"spec": {"items": ["copy"], "color": "red"}})).await;
        if adopts {
            wait_text(&test, "copy", "red").await;
            test.patch::<Widget>("a", json!({"spec": {"items": []}})).await;
            test.wait_gone::<ConfigMap>("copy").await;
        } else {
            reported(&test, "a", "is not ours").await;
        }
    }
}

#[tokio::test]
async fn a_child_that_was_taken_from_us_is_not_pruned_however_late_the_watch_is() {
    let (test, journal, proxy) = start_behind_proxy(only![stalling]).await;
    test.apply(&widget("a", json!({"items": ["edited", "taken"]}))).await;
    test.settle().await;
    journal.close("stalling");
    test.patch::<Widget>("a", json!({"spec": {"items": []}})).await;
    journal.wait_for(&test, "0 items").await;
    proxy.hold_watches(true);
    test.patch::<ConfigMap>("edited", json!({"data": {"more": "theirs"}})).await;
    test.patch::<ConfigMap>("taken", json!({"metadata": {"labels": null, "ownerReferences": null}})).await;
    let runs = test.ran("a").len();
    journal.open("stalling");
    test.wait_until("the handler has pruned", async || test.ran("a").len() > runs).await;
    assert_eq!(map_names(&test).await, ["taken"]);
}

#[child]
async fn stalling(widget: &Widget, journal: State<Journal>) -> Vec<ConfigMap> {
    journal.note(format!("{} items", widget.spec.items.len()));
    journal.pass("stalling").await;
    maps_of(widget)
}

#[child]
fn rival(_: &Widget) -> ConfigMap {
    map("x", "rival")
}

#[tokio::test]
async fn two_handlers_cannot_return_one_object_nor_one_handler_twice() {
    let (test, _) = start(only![maps, rival]).await;
    test.apply(&widget("a", json!({"items": ["x"]}))).await;
    reported(&test, "a", "is already returned by the handler").await;
    let before = test.get_json::<ConfigMap>("x").await.unwrap();
    let runs = test.ran("a").len();
    test.wait_until("the loser has tried again", async || test.ran("a").len() > runs + 1).await;
    assert_eq!(test.get_json::<ConfigMap>("x").await.unwrap(), before);

    test.patch::<Widget>("a", json!({"spec": {"items": ["y", "y"]}})).await;
    reported(&test, "a", "/y is returned twice").await;
}

#[tokio::test]
async fn a_parent_restored_under_a_new_uid_gets_its_children_back() {
    let (mut test, _) = start(only![maps]).await;
    if operator_tests::controllers::are_missing(test.control_plane().unwrap()) {
        return;
    }
    test.apply(&widget("a", json!({"items": ["x", "y"]}))).await;
    test.wait_ready::<Widget>("a").await;
    let child = uid::<ConfigMap>(&test, "x").await;
    test.stop().await;
    Api::<Widget>::default_namespaced(test.client()).delete("a", &DeleteParams::orphan()).await.unwrap();
    test.wait_gone::<Widget>("a").await;
    test.apply(&widget("a", json!({"items": ["x"], "color": "red"}))).await;
    test.run().await;

    let metadata = &wait_text(&test, "x", "red").await["metadata"];
    assert_eq!((&metadata["uid"], &metadata["ownerReferences"][0]["uid"]), (&child, &uid::<Widget>(&test, "a").await));
    test.wait_gone::<ConfigMap>("y").await;
}

/// Copies a Secret into every namespace whose name starts with that of the Secret's own.
#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "children.example.com", version = "v1", kind = "Mirror")]
struct MirrorSpec {
    home: String,
}

#[child(backoff = "1h")]
fn copies(mirror: &Mirror, secrets: Cache<Secret>, namespaces: Cache<Namespace>) -> Result<Vec<Secret>> {
    let source = secrets.get_in(&mirror.spec.home, "source")?.ok_or("there is no source")?;
    let copy = |namespace| Secret {
        metadata: ObjectMeta { name: Some("copy".into()), namespace: Some(namespace), ..ObjectMeta::default() },
        data: source.data.clone(),
        ..Secret::default()
    };
    Ok(namespaces
        .list()
        .iter()
        .map(Namespace::name_any)
        .filter(|name| name.starts_with(&mirror.spec.home))
        .map(copy)
        .collect())
}

#[tokio::test]
async fn a_cluster_scoped_parent_copies_a_secret_into_every_namespace() {
    let operator = Operator::new("mirrors.example.com").only(handlers![copies]);
    let mut test = Harness::prepare(operator.clone()).await;
    let home = test.namespace().to_owned();
    test.set_operator(operator.namespaces([format!("{home}*")])).await;
    let secret = |namespace: &str, name, data| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name}, "data": {"key": data}});
    let [taken, old, new] = ["a", "b", "c"].map(|end| format!("{home}-{end}"));
    for object in [namespace(&taken), namespace(&old), secret(&home, "source", "b25l"), secret(&taken, "copy", "eA==")]
    {
        test.apply(&object).await;
    }
    let strangers = test.get_json::<Secret>(&format!("{taken}/copy")).await;
    test.run().await;
    test.apply(&json!({"apiVersion": "children.example.com/v1", "kind": "Mirror", "metadata": {"name": home}, "spec": {"home": home}})).await;
    let copied = async |namespace: &str, data: &str| {
        test.wait_for_json::<Secret>(&format!("{namespace}/copy"), |copy: &Value| copy["data"]["key"] == data).await;
    };
    copied(&old, "b25l").await;
    test.wait_for_json::<Mirror>(&home, |mirror| ready(mirror).to_string().contains("is not ours")).await;

    // The stranger's Secret keeps the handler failing, with its next retry an hour away.
    test.apply(&namespace(&new)).await;
    copied(&new, "b25l").await;
    test.apply(&secret(&home, "source", "dHdv")).await;
    for namespace in [&home, &old, &new] {
        copied(namespace, "dHdv").await;
    }
    test.delete::<Mirror>(&home).await;
    if !operator_tests::controllers::are_missing(test.control_plane().unwrap()) {
        test.wait_gone::<Secret>(&format!("{new}/copy")).await;
    }
    assert_eq!(test.get_json::<Secret>(&format!("{taken}/copy")).await, strangers);
}

#[tokio::test]
async fn a_name_that_would_change_the_url_is_refused_and_nothing_is_sent() {
    let (test, _, proxy) = start_behind_proxy(only![maps]).await;
    for (at, name) in ["../secrets/x", "x?dryRun=All", "x%2Fy", "x#y", ".."].into_iter().enumerate() {
        test.apply(&widget(&format!("w{at}"), json!({"items": [name]}))).await;
        reported(&test, &format!("w{at}"), "cannot be the name of a ConfigMap").await;
    }
    assert!(writes(&proxy).iter().all(|write| write.contains("widgets/")), "{:?}", writes(&proxy));
}
