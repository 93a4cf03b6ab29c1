//! Resources and Grants in an access service outside the cluster. Nothing leaks there, and nothing is made twice.
//!
//! Try it: `cargo run --bin access -- dev --apply examples/access/sample.yaml`

mod client;
mod service;

use client::{Access, RemoteGrant, RemoteResource};
use operator_core::prelude::*;
use std::time::Duration;

/// Something that people can be given access to.
#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "access.example.com", version = "v1", kind = "Resource", namespaced, status = "Remote")]
#[serde(rename_all = "camelCase")]
struct ResourceSpec {
    description: String,
    /// Takes over a resource that the service has already.
    existing_id: Option<String>,
}

/// One person's role in a Resource.
#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "access.example.com", version = "v1", kind = "Grant", namespaced, status = "Remote")]
struct GrantSpec {
    /// The name of a Resource in the same namespace.
    resource: String,
    user: String,
    role: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct Remote {
    /// What the service calls it.
    id: Option<String>,
}

// A real service wants a longer `resync`. This one is short, so that you can watch a repair.
#[external(result = status.id, import = |resource| resource.spec.existing_id.clone(), resync = "5s")]
fn resource(resource: &Resource) -> RemoteResource {
    RemoteResource { description: resource.spec.description.clone() }
}

// It runs again when the Resource changes, and so follows a new id.
#[external(result = status.id, resync = "5s")]
async fn grant(grant: &Grant, resources: Cache<Resource>) -> Result<RemoteGrant> {
    let GrantSpec { resource, user, role } = grant.spec.clone();
    let id_of = |resource: &Resource| resource.status.as_ref()?.id.clone();
    let resource = resources.wait_for(&resource, "to have an id", |resource| id_of(resource).is_some()).await?;
    Ok(RemoteGrant { resource: id_of(&resource).unwrap_or_default(), user, role })
}

// Outside resources are deleted once the delete handlers are done.
#[on_delete]
fn unused(resource: &Resource, grants: Cache<Grant>) -> Result<()> {
    let grants = grants.list_in(&resource.namespace().unwrap_or_default())?;
    match grants.iter().find(|grant| grant.spec.resource == resource.name_any()) {
        Some(grant) => Err(Error::wait(Duration::from_secs(3600), format!("the Grant {} needs it", grant.name_any()))),
        None => Ok(()),
    }
}

/// Uses the service at `ACCESS_URL`, or else starts one, which forgets everything when the operator ends.
#[on_startup]
async fn connect() -> Result<State<Access>> {
    let url = match std::env::var("ACCESS_URL") {
        Ok(url) => url,
        Err(_) => service::start().await?,
    };
    tracing::info!("the access service is at {url}");
    Ok(State::new(Access::new(url)?))
}

fn main() -> std::process::ExitCode {
    Operator::new("access.example.com").main()
}
