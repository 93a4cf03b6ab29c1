//! Objects that came from a backup. The `database` example's tests have the whole of a restore by Velero.

use super::{annotate, retry};
use crate::support::*;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use operator_core::{Kind, prelude::*, testing::Harness};
use serde_json::{Value, json};

#[on_create]
async fn plain(widget: &Widget, cx: Context, journal: State<Journal>) {
    journal.note(format!("{} {}", widget.name_any(), cx.is_restored()));
}

#[on_create(restored = skip)]
#[on_field(spec.size)]
async fn skipped(_: &Widget) {}

#[on_create(restored = park)]
async fn parked(_: &Widget) {}

#[child(once)]
async fn password(_: &Widget) -> Secret {
    Secret { string_data: Some([("password".into(), fastrand::u64(..).to_string())].into()), ..Secret::default() }
}

#[child]
async fn copy_of_labels(widget: &Widget) -> ConfigMap {
    serde_json::from_value(json!({"metadata": {"labels": widget.labels(), "annotations": widget.annotations()}}))
        .unwrap()
}

fn by_velero(name: &str) -> Value {
    labelled(widget(name, json!({"size": 1})), json!({"velero.io/restore-name": "monday"}))
}

#[tokio::test]
async fn a_creation_runs_is_skipped_or_waits_for_a_decision() {
    let (mut test, journal, _proxy) = start_confined(only![plain, skipped, parked]).await;
    test.apply(&widget("new", json!({"size": 1}))).await;
    let status = test.wait_for_json::<Widget>("new", |widget| ready(widget)["status"] == "True").await["status"].take();
    test.stop().await;
    test.apply(&by_velero("labelled")).await;
    for name in ["annotated", "with-status"] {
        test.apply(&widget(name, json!({"size": 1}))).await;
    }
    annotate(&test, "annotated", "restored", "true".into()).await;
    test.patch::<Widget>("with-status", json!({"status": status})).await;
    test.run().await;
    for name in ["labelled", "annotated", "with-status"] {
        reported(&test, name, "`parked --skip`").await;
        assert!(event(&test, name, "CreationRepeated").await.contains("plain runs as for a new one"));
        assert!(event(&test, name, "CreationSkipped").await.contains("skipped counts as done"));
        assert_eq!((test.ran(name), journal.count(&format!("{name} true"))), (vec!["plain".into()], 1));
    }
    test.restart().await;
    retry(&test, "labelled", "!skip parked").await;
    retry(&test, "with-status", "!again parked").await;
    retry(&test, "annotated", "parked").await;
    test.wait_ready::<Widget>("labelled").await;
    test.wait_ready::<Widget>("with-status").await;
    test.settle().await;
    let ran = ["new", "labelled", "with-status", "annotated"].map(|name| test.ran(name).join(" "));
    assert_eq!(ran, ["plain skipped parked", "plain", "plain parked", "plain"]);
    assert_eq!(journal.count("new false"), 1);
}

#[tokio::test]
async fn a_once_child_that_the_backup_lacks_is_made_only_on_request() {
    let (test, _, _proxy) = start_confined(only![password, copy_of_labels]).await;
    test.apply(&by_velero("a")).await;
    reported(&test, "a", "`password --again` makes a new one").await;
    assert!(!test.get::<ConfigMap>("a").await.unwrap().labels().contains_key("velero.io/restore-name"));
    retry(&test, "a", "password").await;
    test.settle().await;
    assert!(test.get::<Secret>("a").await.is_none());
    retry(&test, "a", "!again password").await;
    test.wait_ready::<Widget>("a").await;

    // The restore is over, so from now on it comes back by itself.
    let made = test.get::<Secret>("a").await.unwrap().uid();
    test.delete::<Secret>("a").await;
    test.wait_for("a", |secret: &Secret| secret.uid() != made).await;
}

/// Copies `a` from the test's namespace, without its UID and its owners.
async fn copy<K: Kind<DynamicType = ()>>(test: &Harness, namespace: &str) -> Value {
    let mut object = test.get_json::<K>("a").await.unwrap();
    (object["metadata"]["namespace"], object["metadata"]["ownerReferences"]) = (namespace.into(), Value::Null);
    test.apply(&object).await;
    object
}

#[tokio::test]
async fn a_child_from_another_namespace_is_linked_only_if_its_parent_came_with_it() {
    let (mut test, _) = prepare(only![password]).await;
    let [marked, with_status] = ["marked", "with-status"].map(|end| format!("{}-{end}", test.namespace()));
    for name in [&marked, &with_status] {
        test.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await;
    }
    test.set_operator(only![password].namespaces([test.namespace(), &marked, &with_status])).await;
    test.use_generated_rights();
    test.run().await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    test.stop().await;
    copy::<Widget>(&test, &marked).await;
    let status = copy::<Widget>(&test, &with_status).await["status"].take();
    test.patch::<Widget>(&format!("{with_status}/a"), json!({"status": status})).await;
    copy::<Secret>(&test, &marked).await;
    let data = copy::<Secret>(&test, &with_status).await["data"].take();
    test.run().await;

    reported(&test, &format!("{marked}/a"), "give this object the annotation test.example.com/restored").await;
    annotate(&test, &format!("{marked}/a"), "restored", "true".into()).await;
    for name in [marked, with_status].map(|namespace| format!("{namespace}/a")) {
        let uid = test.get::<Widget>(&name).await.unwrap().uid().unwrap();
        let secret =
            test.wait_for_json::<Secret>(&name, |secret| secret["metadata"]["ownerReferences"][0]["uid"] == uid).await;
        assert_eq!(secret["data"], data);
        test.wait_ready::<Widget>(&name).await;
    }
}

#[on_create(restored = skip, when = |widget| widget.spec.size.unwrap() > 0)]
async fn filtered(_: &Widget) {}

#[tokio::test]
async fn an_object_that_is_parked_as_it_comes_is_still_known_as_restored() {
    let (test, _) = start(only![filtered]).await;
    test.apply(&labelled(widget("a", json!({})), json!({"velero.io/restore-name": "monday"}))).await;
    reported(&test, "a", "the filter of filtered").await;
    test.patch::<Widget>("a", json!({"spec": {"size": 1}})).await;
    test.wait_ready::<Widget>("a").await;
    assert_eq!(test.ran("a"), [""; 0]);
}
