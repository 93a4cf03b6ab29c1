//! Builds that differ in every way that `plan` reports.

use crate::support::{Widget, only};
use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service, ServiceAccount};
use kube::api::{DeleteParams, PostParams};
use operator_core::{Kopf, prelude::*};
use serde_json::{from_value, json};

pub(crate) fn build(name: &str) -> Operator {
    let operator = match name {
        "old" => only![provision, maps, token, service, dropped],
        "new" => only![provision, register, resize, maps, token, service, account, tidy_up],
        "renamed" => only![register, invalid],
        _ => only![provision, register, settings].take_over_kopf(Kopf::default()),
    };
    operator.standalone().state(IsNew(name == "new"))
}

struct IsNew(bool);

#[on_create]
async fn provision(_: &Widget) {}

#[on_create(existing = run)]
async fn register(_: &Widget) {}

#[on_update(spec.size)]
async fn resize(_: &Widget) {}

#[on_startup(rbac(kind = Secret, verbs = "create,delete"))]
async fn tidy_up(secrets: Api<Secret>) -> Result<()> {
    secrets.create(&PostParams::default(), &from_value(json!({"metadata": {"generateName": "start-"}}))?).await?;
    secrets.delete("stale", &DeleteParams::default()).await?;
    Ok(())
}

#[child]
async fn maps(widget: &Widget, is_new: State<IsNew>, secrets: Lookup<Secret>) -> Result<Vec<ConfigMap>> {
    let password = String::from_utf8(
        secrets.wait_until("shared", |_| true).await?.data.unwrap_or_default()["password"].0.clone(),
    )?;
    let (size, extra) =
        (format!("{:?}", widget.spec.size), json!({"metadata": {"name": format!("{}-extra", widget.name_any())}}));
    Ok(from_value(match is_new.0 {
        false => json!([{"data": {"size": size, "legacy": "yes"}}, extra]),
        true => json!([{"data": {"size": size, "url": format!("db://{password}@host")}}]),
    })?)
}

#[child]
async fn token(_: &Widget, is_new: State<IsNew>) -> Result<Secret> {
    Ok(from_value(json!({"stringData": {"token": if is_new.0 { "hunter-new" } else { "hunter-old" }}}))?)
}

#[child(recreate)]
async fn service(_: &Widget, is_new: State<IsNew>) -> Result<Service> {
    Ok(from_value(
        json!({"spec": {"clusterIP": if is_new.0 { "" } else { "None" }, "type": if is_new.0 { "NodePort" } else { "ClusterIP" }, "ports": [{"port": 80}]}}),
    )?)
}

#[child]
async fn dropped(widget: &Widget) -> Result<ConfigMap> {
    Ok(from_value(json!({"metadata": {"name": format!("{}-dropped", widget.name_any())}}))?)
}

#[child]
async fn account(_: &Widget) -> ServiceAccount {
    ServiceAccount::default()
}

#[child]
async fn invalid(_: &Widget) -> Result<ConfigMap> {
    Ok(from_value(json!({"metadata": {"name": "no_such_name"}}))?)
}

#[child]
async fn settings(widget: &Widget) -> Result<ConfigMap> {
    Ok(from_value(json!({"data": {"a": widget.spec.settings.get("a")}}))?)
}
