//! Objects that leave an operator's share or namespaces while it holds them with its finalizer.

use crate::support::*;
use k8s_openapi::api::core::v1::Namespace;
use operator_core::prelude::*;
use operator_tests::proxy::{Fault, Proxy};
use serde_json::json;

#[on_delete]
async fn clean_up(_: &Widget) {}

#[tokio::test]
async fn an_object_that_is_deleted_before_its_release_lands_keeps_the_finalizer_for_its_cleanup() {
    let (test, _, proxy) = start_behind_proxy(only![clean_up].share("side=left")).await;
    test.apply(&labelled(widget("a", json!({})), json!({"side": "left"}))).await;
    test.wait_ready::<Widget>("a").await;
    test.settle().await;
    proxy.clear();
    proxy.hold_writes(true);
    test.patch::<Widget>("a", json!({"metadata": {"labels": {"side": "right"}}})).await;
    test.wait_until("the release is sent", async || !writes(&proxy).is_empty()).await;
    test.delete::<Widget>("a").await;
    proxy.hold_writes(false);
    test.settle().await;
    assert_eq!(test.get::<Widget>("a").await.expect("it waits for its cleanup").finalizers(), [FINALIZER]);

    let (right, _) = start(only![clean_up].share("side=right").namespaces([test.namespace()])).await;
    test.wait_gone::<Widget>("a").await;
    assert_eq!((test.ran("a").len(), right.ran("a").len()), (0, 1));
}

#[tokio::test]
async fn a_release_that_is_forbidden_is_reported_and_goes_through_later() {
    let (mut test, journal) = prepare(only![clean_up]).await;
    let (proxy, namespace) = (Proxy::start(test.config()).await, test.namespace().to_owned());
    let operator = only![clean_up].namespace_labels(&format!("served-by={namespace}"));
    test.set_operator(operator.state(journal).config(proxy.config())).await;
    test.patch::<Namespace>(&namespace, json!({"metadata": {"labels": {"served-by": namespace}}})).await;
    test.run().await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;

    proxy.set_fault(|seen| (seen.is_write() && seen.path.contains("/widgets/")).then_some(Fault::Status(403)));
    test.patch::<Namespace>(&namespace, json!({"metadata": {"labels": {"served-by": null}}})).await;
    let message = event(&test, "a", "WriteFailed").await;
    assert!(message.contains("403") && message.contains("rights"), "{message}");
    assert!(test.log().contains("cannot release the object"));
    proxy.clear_fault();
    test.wait_for("a", |widget: &Widget| widget.finalizers().is_empty()).await;
}
