//! No webhook keeps an object from going.

use super::tools::kubectl;
use crate::support::{FINALIZER, Journal, OPERATOR, Widget, config_map, prepare, this_module, widget};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use operator_core::prelude::*;
use serde_json::json;

#[on_create]
async fn create(_: &Widget) {}

#[on_delete]
async fn clean_up(_: &Widget, status: Status<Widget>, edit: Edit<Widget>, journal: State<Journal>) {
    journal.pass("clean_up").await;
    edit.set_label("cleaned", "yes");
    status.set(|status| status.phase = Some("Gone".into()));
}

#[on_delete]
async fn clean_up_map(_: &ConfigMap) {}

#[mutate]
fn paint(widget: &mut Widget) {
    widget.spec.colour = Some("grey".into());
}

#[validate]
fn refuse(_: &Widget) -> Result<()> {
    Err(Error::permanent("no longer allowed"))
}

#[validate(subresource = "status")]
fn refuse_status(_: &Widget) -> Result<()> {
    Err(Error::permanent("no longer allowed"))
}

#[derive(kube::Resource, Clone, Debug, Deserialize)]
#[resource(inherit = ConfigMap)]
struct Numbers {
    metadata: ObjectMeta,
    data: std::collections::BTreeMap<String, u8>,
}

#[validate(operations = "update,delete")]
fn has_numbers(numbers: &Numbers) -> Result<()> {
    if numbers.data.is_empty() { Err(Error::permanent("no numbers")) } else { Ok(()) }
}

#[tokio::test]
async fn an_object_that_no_longer_passes_is_handled_and_goes() {
    let (mut test, journal) = prepare(this_module!()).await;
    test.apply(&widget("a", json!({}))).await;
    test.run().await;
    let handled = test.wait_ready::<Widget>("a").await;
    assert_eq!((handled.finalizers(), &handled.spec.colour), (&[FINALIZER.to_owned()][..], &None));
    assert!(kubectl(&test, "label widget a b=c", "").await.unwrap_err().contains("no longer allowed"));
    journal.close("clean_up");
    test.delete::<Widget>("a").await;
    let posing = format!("label widget a b=c --as=other --as-group=system:masters --field-manager={OPERATOR}");
    assert!(kubectl(&test, &posing, "").await.unwrap_err().contains("no longer allowed"));
    journal.open("clean_up");
    test.wait_gone::<Widget>("a").await;
    assert_eq!(test.ran("a"), ["create", "clean_up"]);
}

#[tokio::test]
async fn an_object_that_no_longer_decodes_goes() {
    let (mut test, _) = prepare(this_module!()).await;
    test.apply(&config_map("a", json!({"size": "large"}))).await;
    test.run().await;
    test.wait_for("a", |map: &ConfigMap| map.finalizers() == [FINALIZER]).await;
    assert!(kubectl(&test, "label configmap a b=c", "").await.unwrap_err().contains("data.size does not fit"));
    test.delete::<ConfigMap>("a").await;
    test.wait_gone::<ConfigMap>("a").await;
}

#[tokio::test]
async fn finalizers_come_off_while_the_operator_is_down_but_take_no_edit_along() {
    let (mut test, _) = prepare(this_module!()).await;
    test.apply(&widget("a", json!({}))).await;
    test.run().await;
    test.wait_ready::<Widget>("a").await;
    test.kill().await;
    test.delete::<Widget>("a").await;
    for edit in [r#"},"spec":{"size":1}"#, r#","labels":{"b":"c"}}"#] {
        let patch = format!(r#"patch widget a --type=merge -p {{"metadata":{{"finalizers":null{edit}}}"#);
        assert!(kubectl(&test, &patch, "").await.unwrap_err().contains("failed calling webhook"));
    }
    test.patch::<Widget>("a", json!({"metadata": {"finalizers": null}})).await;
    test.wait_gone::<Widget>("a").await;
}
