//! The status as kubectl, Helm, Flux and Argo CD read it.

use crate::support::{Journal, OPERATOR, Widget, condition, only, prepare_confined, ready, start_confined, widget};
use kube::api::{Patch, PatchParams};
use operator_core::{prelude::*, testing::Harness};
use serde_json::{Value, json};

/// Each condition as `type=status reason`.
fn conditions(object: &Value) -> Vec<String> {
    let text =
        |condition: &Value| ["type", "status", "reason"].map(|field| condition[field].as_str().unwrap().to_owned());
    let all = object["status"]["conditions"].as_array().into_iter().flatten().map(text);
    let mut all: Vec<_> = all.map(|[type_, status, reason]| format!("{type_}={status} {reason}")).collect();
    all.sort();
    all
}

async fn wait_conditions(test: &Harness, expected: &[&str]) -> Value {
    test.wait_for_json::<Widget>("a", |widget| conditions(widget) == expected).await
}

#[on_create]
async fn look(widget: &Widget, widgets: Cache<Widget>, journal: State<Journal>) -> Result<()> {
    let cached = widgets.get("a")?.ok_or("it is not cached")?;
    journal.note(format!("handler {} {}", widget.status.is_some(), cached.status.is_some()));
    Ok(())
}

#[validate(operations = "create")]
fn admit(widget: &Widget, journal: State<Journal>) {
    journal.note(format!("validator {}", widget.status.is_some()));
}

#[tokio::test]
async fn a_new_object_is_not_current_and_functions_see_no_status() {
    let (mut test, journal, _proxy) = prepare_confined(only![look, admit]).await;
    test.apply(&widget("a", json!({}))).await;
    assert_eq!(test.get_json::<Widget>("a").await.unwrap()["status"]["observedGeneration"], -1);
    assert!(test.get::<Widget>("a").await.unwrap().status.is_none());
    test.run().await;
    test.wait_ready::<Widget>("a").await;
    assert_eq!(journal.take(), ["handler false false"]);
    test.apply(&widget("b", json!({}))).await;
    assert_eq!(journal.take()[0], "validator false");
}

#[on_field(spec.size)]
async fn resize(widget: &Widget, journal: State<Journal>) -> Result<()> {
    journal.check("resize")?;
    if widget.spec.size < Some(0) { Err(Error::permanent("a negative size")) } else { Ok(()) }
}

#[tokio::test]
async fn stalled_stands_while_a_handler_has_failed_for_good_or_the_object_is_parked() {
    let (mut test, _, _proxy) = start_confined(only![resize]).await;
    test.apply(&widget("a", json!({"size": -1}))).await;
    let failed = wait_conditions(&test, &["Ready=False HandlerFailed", "Stalled=True HandlerFailed"]).await;
    assert_eq!(condition(&failed, "Stalled")["message"], "resize: a negative size");
    test.patch::<Widget>("a", json!({"spec": {"size": 1}})).await;
    wait_conditions(&test, &["Ready=True HandlersSucceeded"]).await;
    test.stop().await;
    test.patch::<Widget>("a", json!({"status": {OPERATOR: "damaged"}})).await;
    test.run().await;
    wait_conditions(&test, &["Ready=False HandlersParked", "Stalled=True HandlersParked"]).await;
}

#[tokio::test]
async fn another_manager_applies_a_condition_of_its_own_without_force() {
    let (test, _, _proxy) = start_confined(only![resize]).await;
    test.apply(&widget("a", json!({"size": 1}))).await;
    test.wait_ready::<Widget>("a").await;
    let theirs = json!({"type": "Audited", "status": "True", "reason": "Passed", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"});
    let body = json!({"apiVersion": "test.example.com/v1", "kind": "Widget", "status": {"conditions": [theirs]}});
    let widgets = Api::<Widget>::default_namespaced(test.client());
    let applied = widgets.patch_status("a", &PatchParams::apply("auditor"), &Patch::Apply(body)).await.unwrap();
    assert_eq!(conditions(&json!(applied)), ["Audited=True Passed", "Ready=True HandlersSucceeded"]);
}

#[on_create]
async fn declare(_: &Widget, status: Status<Widget>) {
    status.set_condition("Ready", true, "Serving", "");
}

#[tokio::test]
async fn beside_a_users_ready_failures_show_and_it_is_taken_back_when_its_handler_goes() {
    let (mut test, journal, _proxy) = start_confined(only![declare, resize]).await;
    journal.close("resize");
    test.apply(&widget("a", json!({"size": -1}))).await;
    wait_conditions(&test, &["Ready=True Serving", "Reconciling=True HandlerRetrying"]).await;
    journal.open("resize");
    wait_conditions(&test, &["Ready=True Serving", "Stalled=True HandlerFailed"]).await;
    test.patch::<Widget>("a", json!({"spec": {"size": 1}})).await;
    wait_conditions(&test, &["Ready=True Serving"]).await;
    test.restart().await;
    test.settle().await;
    assert_eq!(ready(&test.get_json::<Widget>("a").await.unwrap())["reason"], "Serving");

    test.set_operator(only![resize].retired(["declare"]).state(journal)).await;
    test.restart().await;
    wait_conditions(&test, &["Ready=True HandlersSucceeded"]).await;
}

#[tokio::test]
async fn a_ready_that_no_handler_of_ours_has_set_is_left_alone() {
    let (mut test, _, _proxy) = prepare_confined(only![resize]).await;
    test.apply(&widget("a", json!({"size": -1}))).await;
    let theirs = json!({"type": "Ready", "status": "False", "reason": "Theirs", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"});
    test.patch::<Widget>("a", json!({"status": {"conditions": [theirs]}})).await;
    test.run().await;
    wait_conditions(&test, &["Ready=False Theirs", "Stalled=True HandlerFailed"]).await;
}
