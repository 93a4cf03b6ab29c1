//! A Database gets a volume claim, waits until that is bound, and then gets a Deployment in the volume's zone.
//!
//! Try it: `cargo run --bin steps -- dev --apply examples/steps/sample.yaml`

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{PersistentVolume as Volume, PersistentVolumeClaim as Claim},
};
use operator_core::prelude::*;
use serde_json::{from_value, json};

const ZONE: &str = "topology.kubernetes.io/zone";

/// A database server and its disk.
#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "steps.example.com", version = "v1", kind = "Database", namespaced, status = "DatabaseStatus")]
#[serde(rename_all = "camelCase")]
struct DatabaseSpec {
    size: String,
    storage_class: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct DatabaseStatus {
    zone: Option<String>,
}

// After a wait, a failure or a crash this runs again from the top, and finished steps return their stored results.
#[on_create(result = status.zone, rbac(kind = Volume, verbs = "get"))]
async fn provision(
    db: &Database,
    cx: Context,
    claims: Children<Claim>,
    volumes: Api<Volume>,
    deployments: Children<Deployment>,
) -> Result<String> {
    let name = create_claim(&cx, &claims, db).await?;
    let claim = claims.wait_until(&name, is_bound).await?;
    let zone = find_zone(&cx, &volumes, &claim).await?;
    create_deployment(&cx, &deployments, &name, &zone).await?;
    Ok(zone)
}

#[subhandler]
async fn create_claim(cx: &Context, claims: &Children<Claim>, db: &Database) -> Result<String> {
    let claim = from_value(json!({"spec": {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": db.spec.storage_class,
        "resources": {"requests": {"storage": db.spec.size}},
    }}))?;
    Ok(claims.create(claim).await?.name_any())
}

fn is_bound(claim: &Claim) -> bool {
    claim.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Bound"))
}

#[subhandler]
async fn find_zone(cx: &Context, volumes: &Api<Volume>, claim: &Claim) -> Result<String> {
    let name = claim.spec.as_ref().and_then(|spec| spec.volume_name.as_ref()).ok_or("the claim names no volume")?;
    let zone = volumes.get(name).await?.labels().get(ZONE).cloned();
    zone.ok_or_else(|| Error::retry(format!("the volume {name} has no label {ZONE}")))
}

#[subhandler]
async fn create_deployment(cx: &Context, deployments: &Children<Deployment>, claim: &str, zone: &str) -> Result<()> {
    let deployment = from_value(json!({"spec": {
        "selector": {"matchLabels": {"database": claim}},
        "template": {
            "metadata": {"labels": {"database": claim}},
            "spec": {
                "nodeSelector": {ZONE: zone},
                "containers": [{
                    "name": "server",
                    "image": "redis:8",
                    "volumeMounts": [{"name": "data", "mountPath": "/data"}],
                }],
                "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}],
            },
        },
    }}))?;
    deployments.create(deployment).await?;
    Ok(())
}

fn main() -> std::process::ExitCode {
    Operator::new("steps.example.com").main()
}
