//! The state document: where it lives, what it holds, and that doubt never reads as "new".

use crate::support::*;
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use operator_core::{prelude::*, testing::Harness};
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[on_create]
async fn create(_: &Widget) {}

#[on_create]
async fn create_map(_: &ConfigMap) {}

#[on_delete]
async fn delete_map(_: &ConfigMap) {}

async fn annotation(test: &Harness, name: &str) -> String {
    test.wait_for(name, |map: &ConfigMap| {
        map.annotations().get(STATE_ANNOTATION).is_some_and(|state| state.contains("created"))
    })
    .await
    .annotations()[STATE_ANNOTATION]
        .clone()
}

#[tokio::test]
async fn a_copy_with_the_state_of_another_object_is_new() {
    let (test, _) = start(only![create_map]).await;
    test.apply(&config_map("a", json!({}))).await;
    let mut copy = config_map("copy", json!({}));
    copy["metadata"]["annotations"] = json!({STATE_ANNOTATION: annotation(&test, "a").await});
    test.apply(&copy).await;
    test.settle().await;
    assert_eq!(test.ran("copy"), ["create_map"]);
}

#[tokio::test]
async fn a_wiped_document_and_finalizer_are_restored_from_memory() {
    let (mut test, _) = start(only![create_map, delete_map]).await;
    test.apply(&config_map("a", json!({}))).await;
    annotation(&test, "a").await;
    test.patch::<ConfigMap>("a", json!({"metadata": {"annotations": null, "finalizers": null}})).await;
    annotation(&test, "a").await;
    test.restart().await;
    test.settle().await;
    assert_eq!(test.get::<ConfigMap>("a").await.unwrap().finalizers(), [FINALIZER]);
    assert_eq!(test.ran("a"), ["create_map"]);
}

#[tokio::test]
async fn a_client_that_strips_the_state_after_every_write_gets_few_writes_and_a_warning() {
    let (test, _, proxy) = start_behind_proxy(only![create_map]).await;
    test.apply(&config_map("a", json!({}))).await;
    let strip = async || {
        if test.get::<ConfigMap>("a").await.unwrap().annotations().contains_key(STATE_ANNOTATION) {
            test.patch::<ConfigMap>("a", json!({"metadata": {"annotations": null}})).await;
        }
        test.log().contains("keeps removing")
    };
    test.wait_until("the operator complains", strip).await;
    assert!(event(&test, "a", "StateRemoved").await.contains(STATE_ANNOTATION));
    // From here on it waits for seconds, so it comes to rest with the annotation still missing.
    test.settle().await;
    test.patch::<ConfigMap>("a", json!({"metadata": {"annotations": null}})).await;
    test.settle().await;
    assert!(writes(&proxy).len() <= 6, "{:?}", writes(&proxy));
    assert_eq!(test.ran("a"), ["create_map"]);
}

#[tokio::test]
async fn a_damaged_or_newer_document_parks_its_object_and_is_not_overwritten() {
    let (mut test, _) = start(only![create]).await;
    for name in ["damaged", "newer", "erased"] {
        test.apply(&widget(name, json!({}))).await;
        test.wait_ready::<Widget>(name).await;
    }
    test.stop().await;
    let uid = test.get::<Widget>("newer").await.unwrap().uid();
    let cases = [
        ("damaged", json!("{\"v\":1,"), "is damaged"),
        ("newer", json!(json!({"v": 2, "uid": uid}).to_string()), "newer build"),
        ("erased", Value::Null, "is gone"),
    ];
    for (name, text, _) in &cases {
        test.patch::<Widget>(name, json!({"status": {OPERATOR: text}})).await;
    }
    test.run().await;
    for (name, text, message) in &cases {
        assert!(event(&test, name, "HandlersParked").await.contains(message));
        let parked = test.wait_for_json::<Widget>(name, |widget| ready(widget)["reason"] == "HandlersParked").await;
        assert_eq!((&parked["status"][OPERATOR], test.ran(name).len()), (text, 1));
    }
    // What `retry --as-new` writes.
    test.patch::<Widget>(
        "damaged",
        json!({"metadata": {"annotations": {"test.example.com/operator-core.retry": "1 !new"}}}),
    )
    .await;
    test.wait_ready::<Widget>("damaged").await;
    test.wait_for("damaged", |widget: &Widget| widget.annotations().is_empty()).await;
    assert_eq!(test.ran("damaged").len(), 2);
}

#[on_create]
async fn renamed(_: &Widget) {}

#[on_create(was = "create")]
async fn renamed_with_was(_: &Widget) {}

#[tokio::test]
async fn a_renamed_create_handler_is_parked_until_was_or_retired_settles_it() {
    for (cure, runs) in
        [(only![renamed_with_was], &["create"][..]), (only![renamed].retired(["create"]), &["create", "renamed"])]
    {
        let (mut test, _) = start(only![create]).await;
        test.apply(&widget("a", json!({}))).await;
        test.wait_ready::<Widget>("a").await;
        test.set_operator(only![renamed]).await;
        test.restart().await;
        let message = event(&test, "a", "HandlersParked").await;
        assert!(message.contains("was = \"create\"") && message.contains(".retired([\"create\"])"), "{message}");
        test.settle().await;
        test.set_operator(cure).await;
        test.restart().await;
        test.wait_ready::<Widget>("a").await;
        assert_eq!(test.ran("a"), runs);
    }
}

#[on_delete]
async fn ask_by_old_id(_: &Widget, cx: Context, journal: State<Journal>) -> Result<()> {
    journal.note(format!("finished: {}", cx.creation("create")?.is_finished()));
    cx.creation("craete").map(drop)
}

#[tokio::test]
async fn a_cleanup_finds_a_creation_by_its_old_id_and_fails_for_a_wrong_one() {
    let (test, journal) = start(only![renamed_with_was, ask_by_old_id]).await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    test.delete::<Widget>("a").await;
    assert!(event(&test, "a", "HandlerFailed").await.ends_with("Name one of these: renamed_with_was"));
    assert_eq!(journal.notes(), ["finished: true"]);
}

#[tokio::test]
async fn adding_crd_moves_the_state_from_the_annotation_to_the_status() {
    let (mut test, _) = prepare(only![create]).await;
    test.set_operator(only![create].foreign::<Widget>()).await;
    test.run().await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_for("a", |widget: &Widget| widget.annotations().contains_key(STATE_ANNOTATION)).await;
    test.set_operator(only![create]).await;
    test.restart().await;
    test.wait_ready::<Widget>("a").await;
    assert!(test.get_json::<Widget>("a").await.unwrap()["status"][OPERATOR].as_str().unwrap().contains("created"));
    assert_eq!(test.ran("a"), ["create"]);
}

#[on_field(data, retries = 2)]
async fn secret_field(
    secret: &Secret,
    change: Change<BTreeMap<String, ByteString>>,
    diff: Diff,
    events: Events,
    journal: State<Journal>,
) -> Result<()> {
    let old = match change.old {
        Old::Value(_) => "known",
        Old::Absent => "absent",
        Old::Unknown => "unknown",
    };
    journal.note(old);
    tracing::info!(?diff, "changed");
    let password = String::from_utf8_lossy(&secret.data.as_ref().unwrap()["password"].0);
    events.normal("Careless", &password);
    journal.check("secret").map_err(|_| Error::retry(format!("cannot log in with {password}")))
}

#[tokio::test]
async fn a_900_kib_secret_is_handled_and_its_data_goes_nowhere() {
    let (mut test, journal) = start(only![secret_field]).await;
    let secret = |password: &str| {
        let data = json!({"password": password, "blob": "topsecret".repeat(100 * 1024)});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": data})
    };
    for password in ["topsecret-1", "topsecret-2"] {
        test.apply(&secret(password)).await;
        test.settle().await;
    }
    test.stop().await;
    journal.close("secret");
    test.apply(&secret("topsecret-3")).await;
    test.run().await;
    assert!(event(&test, "s", "HandlerFailed").await.contains("cannot log in with [redacted]"));
    test.settle().await;
    assert_eq!(journal.notes(), ["absent", "known", "unknown", "unknown"]);

    let annotations = format!("{:?}", test.get::<Secret>("s").await.unwrap().annotations());
    assert!(annotations.contains("digest") && annotations.len() < 4096);
    for text in [annotations, format!("{:?}", test.events("s").await), test.log(), test.explain::<Secret>("s").await] {
        assert!(!text.contains("topsecret") && !text.contains("dG9wc2VjcmV0"), "{text}");
    }
}

#[on_update(data["password"], errors = permanent)]
async fn rotate(secret: &Secret, change: Change<ByteString>, edit: Edit<Secret>, events: Events) -> Result<()> {
    let text = |bytes: &ByteString| String::from_utf8_lossy(&bytes.0).into_owned();
    let (old, given) = (text(change.old.value().unwrap()), text(&secret.data.as_ref().unwrap()["password"]));
    edit.set(|secret| secret.data = Some([("password".into(), ByteString("topsecret-3".into()))].into()));
    let message = format!("from {old} by {given} to topsecret-3");
    events.normal("Careless", &message);
    Err(message.into())
}

#[tokio::test]
async fn the_old_the_given_and_the_staged_value_of_a_secret_are_all_redacted() {
    let (test, _) = start(only![rotate]).await;
    for password in ["topsecret-1", "topsecret-2"] {
        let data = json!({"password": password});
        test.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": data})).await;
        test.settle().await;
    }
    for reason in ["Careless", "HandlerFailed"] {
        let message = event(&test, "s", reason).await;
        assert!(message.ends_with("from [redacted] by [redacted] to [redacted]"), "{message}");
    }
    assert!(!test.log().contains("topsecret") && !test.explain::<Secret>("s").await.contains("topsecret"));
}

#[on_field(data["key"])]
async fn map_value(_: &ConfigMap, change: Change<String>, journal: State<Journal>) {
    journal.note(format!("{:?}", change.old));
}

#[on_field(data["key"])]
async fn map_digest(_: &ConfigMap) {}

#[tokio::test]
async fn a_value_is_stored_only_if_a_handler_takes_it_and_it_is_neither_large_nor_sensitive() {
    let large = "visible".repeat(10_000);
    let cases = [
        (only![map_value], "visible", true, vec!["Absent", "Value(\"visible\")"]),
        (only![map_digest], "visible", false, vec![]),
        (only![map_value], &*large, false, vec!["Absent", "Unknown"]),
        (only![map_value].sensitive::<ConfigMap>(), "visible", false, vec!["Absent", "Unknown"]),
    ];
    for (operator, value, is_stored, olds) in cases {
        let (mut test, journal) = start(operator).await;
        test.apply(&config_map("a", json!({"key": value}))).await;
        test.settle().await;
        assert_eq!(
            test.get::<ConfigMap>("a").await.unwrap().annotations()[STATE_ANNOTATION].contains("visible"),
            is_stored
        );
        test.stop().await;
        test.apply(&config_map("a", json!({"key": "next"}))).await;
        test.run().await;
        test.settle().await;
        assert_eq!(journal.notes(), olds);
    }
}

#[on_create(id = "create")]
async fn same_id(_: &Widget) {}

#[on_create]
async fn phase(_: &Widget) -> String {
    String::new()
}

#[on_create]
async fn takes_state(_: &Widget, _: State<u32>) {}

#[on_create(after = create_map)]
async fn after_another_kind(_: &Widget) {}

#[on_field(metadata.annotations["deployment.kubernetes.io/revision"])]
async fn revision(_: &Widget) {}

#[on_update(metadata.resource_version)]
async fn version(_: &Widget) {}

#[tokio::test]
async fn start_up_names_what_the_compiler_cannot_see() {
    let cases = [
        (
            only![create, same_id],
            "two handlers of Widget have the id create: at tests/scenarios/state.rs:13 and at tests/scenarios/state.rs:",
        ),
        (only![phase], "would go to status.phase, which Widget already has"),
        (only![takes_state], "takes_state (tests/scenarios/state.rs:"),
        (only![after_another_kind, create_map], "`after` names create_map, which is no handler of Widget"),
        (only![revision], "revision\"] is bookkeeping, which no path sees"),
        (only![version], "metadata.resource_version is bookkeeping"),
        (only![create].namespaces(["Bad/Name"]), "is not a namespace pattern"),
        (only![create].select::<Widget>("a b"), "bad selector"),
        (Operator::new("Not A Name").only([]), "cannot be an operator's name"),
        (only![], "has no handlers"),
    ];
    for (operator, expected) in cases {
        // A configuration of its own, so that a check that is missing could not reach a real cluster.
        let nowhere = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
        let message = operator.config(nowhere).run(std::future::pending()).await.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
