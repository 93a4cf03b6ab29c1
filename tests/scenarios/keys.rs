//! Idempotency keys: the same after a crash, and another for each run.

use crate::support::*;
use k8s_openapi::api::apps::v1::Deployment;
use operator_core::{prelude::*, testing::Harness};
use serde_json::json;

/// Notes the key, as a request to an outside service that does not answer while the gate is closed.
#[subhandler]
async fn send(cx: &Context, journal: &Journal) -> Result<()> {
    journal.note(cx.idempotency_key());
    journal.pass("answer").await;
    Ok(())
}

macro_rules! senders {
    ($($(#[$attribute:meta])* $name:ident)*) => {$(
        $(#[$attribute])*
        async fn $name(_: &Widget, cx: Context, journal: State<Journal>) -> Result<()> {
            send(&cx, &journal).await
        }
    )*};
}

senders! {
    #[on_reconcile] reconcile
    #[on_resume] resume
    #[timer(interval = "1h")] timer
    #[daemon] daemon
    #[on_create] create
    #[on_create] #[on_field(spec.size)] create_or_resize
}

#[on_event]
async fn observe(_: &Widget, cx: Context, journal: State<Journal>) {
    journal.note(cx.idempotency_key());
    journal.pass("answer").await;
}

#[on_delete]
fn clean(_: &Widget, cx: Context, journal: State<Journal>) -> Result<()> {
    let creation = cx.creation("create").or_else(|_| cx.creation("create_or_resize"))?;
    journal.note(creation.step_key("send").unwrap_or_default());
    Ok(())
}

async fn next_key(test: &Harness, journal: &Journal) -> String {
    test.wait_until("a key is sent", async || !journal.notes().is_empty()).await;
    journal.take().remove(0)
}

/// Kills the operator during the first request, and returns its key.
async fn crash_in_request(operator: Operator) -> (Harness, Journal, String) {
    let (mut test, journal) = prepare(operator).await;
    journal.close("answer");
    test.apply(&widget("a", json!({"size": 1}))).await;
    test.run().await;
    let key = next_key(&test, &journal).await;
    test.kill().await;
    journal.open("answer");
    (test, journal, key)
}

#[tokio::test]
async fn a_run_that_a_crash_cut_short_keeps_its_key_and_the_next_gets_another() {
    for operator in [only![reconcile], only![resume], only![timer], only![daemon]] {
        let (mut test, journal, key) = crash_in_request(operator).await;
        test.run().await;
        assert_eq!(next_key(&test, &journal).await, key);
        let is_counted = |state: &str| state.contains(r#""runs":1"#) || state.contains(r#""counts":[1]"#);
        test.wait_for_json::<Widget>("a", |widget| widget["status"][OPERATOR].as_str().is_some_and(is_counted)).await;
        test.restart().await;
        assert_ne!(next_key(&test, &journal).await, key);
    }
}

#[tokio::test]
async fn an_edit_gets_another_key_also_when_it_is_taken_back() {
    for operator in [only![reconcile], only![observe]] {
        let (mut test, journal, key) = crash_in_request(operator).await;
        test.run().await;
        let mut keys = vec![next_key(&test, &journal).await];
        assert_eq!(keys[0], key);
        for size in [2, 1] {
            test.settle().await;
            test.patch::<Widget>("a", json!({"spec": {"size": size}})).await;
            let key = next_key(&test, &journal).await;
            assert!(!keys.contains(&key));
            keys.push(key);
        }
    }
}

#[tokio::test]
async fn a_cleanup_learns_the_key_of_a_step_that_a_crash_cut_short() {
    for (operator, is_stored) in
        [(only![create, clean], true), (only![create, clean], false), (only![create_or_resize, clean], true)]
    {
        let (mut test, journal, key) = crash_in_request(operator).await;
        if !is_stored {
            test.patch::<Widget>("a", json!({"status": {OPERATOR: null, "conditions": null}})).await;
        }
        test.patch::<Widget>("a", json!({"spec": {"size": 2}})).await;
        test.delete::<Widget>("a").await;
        test.run().await;
        assert_eq!(next_key(&test, &journal).await, key);
    }
}

#[timer(interval = "1h")]
async fn lasts_until_the_stop(_: &Widget, cx: Context, stop: Stop, journal: State<Journal>) {
    journal.note(cx.idempotency_key());
    stop.requested().await;
}

#[tokio::test]
async fn a_run_that_ends_during_an_orderly_stop_is_counted() {
    let (mut test, journal) = start(only![lasts_until_the_stop]).await;
    test.apply(&widget("a", json!({}))).await;
    let key = next_key(&test, &journal).await;
    test.restart().await;
    assert_ne!(next_key(&test, &journal).await, key);
}

#[on_reconcile]
fn deployed(_: &Deployment, cx: Context, journal: State<Journal>) {
    journal.note(cx.idempotency_key());
}

#[tokio::test]
async fn the_count_on_a_deployment_does_not_wake_its_own_handler() {
    let (test, journal) = start(only![deployed]).await;
    let (labels, containers) = (json!({"app": "a"}), json!([{"name": "a", "image": "a"}]));
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    test.apply(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}, "spec": spec})).await;
    for _ in 0..2 {
        test.settle().await;
        // As the Deployment controller does.
        let generation = test.get_json::<Deployment>("a").await.unwrap()["metadata"]["generation"].take();
        test.patch::<Deployment>("a", json!({"status": {"observedGeneration": generation, "replicas": 1}})).await;
        test.settle().await;
        assert_eq!(journal.notes().len(), 2, "one run for the object, and one for its replica");
    }
}
