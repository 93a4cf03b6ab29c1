//! The App operator on this SDK, with the default settings.

#[path = "../app_children.rs"]
mod app_children;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};
use operator_core::prelude::*;
use std::collections::BTreeMap;

#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "bench.example.com", version = "v1", kind = "App", namespaced, status = "AppStatus")]
struct AppSpec {
    size: i32,
    settings: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct AppStatus {
    size: Option<i32>,
}

#[child]
async fn settings(app: &App) -> ConfigMap {
    app_children::config_map(&app.spec.settings)
}

#[child]
async fn service(app: &App) -> Service {
    app_children::service(&app.name_any())
}

#[child(ready = false)]
async fn deployment(app: &App) -> Deployment {
    app_children::deployment(&app.name_any(), app.spec.size)
}

#[on_reconcile(result = status.size)]
async fn copy_replicas(app: &App, deployments: Children<Deployment>) -> Result<Option<i32>> {
    Ok(deployments.get(&app.name_any())?.and_then(|deployment| deployment.spec.replicas))
}

fn main() -> std::process::ExitCode {
    Operator::new("bench.example.com").main()
}
