//! What the server says about a kind: whether it serves it, and whether it would keep our state.

use super::{connection::Connection, error::ApiError};
use crate::object::{defaults::Defaults, json, kind::KindRef};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use std::collections::BTreeMap;

pub(crate) fn group_path(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

pub(crate) async fn resources(connection: &Connection, api_version: &str) -> Result<Vec<APIResource>, ApiError> {
    Ok(connection.get::<APIResourceList>(&group_path(api_version)).await?.resources)
}

/// The name and the scope of a kind that is known by its plural.
pub(crate) async fn resolve(connection: &Connection, kind: &KindRef) -> Result<KindRef, ApiError> {
    let listed = resources(connection, &kind.resource.api_version).await?;
    let found = listed.into_iter().find(|resource| resource.name == kind.resource.plural).ok_or(ApiError::NotServed)?;
    let mut resolved = kind.clone();
    (resolved.resource.kind, resolved.namespaced) = (found.kind, found.namespaced);
    Ok(resolved)
}

/// Whether `kind` has the status subresource.
pub(crate) async fn has_status_subresource(connection: &Connection, kind: &KindRef) -> Result<bool, ApiError> {
    let listed = resources(connection, &kind.resource.api_version).await?;
    let serves = |name: &str| listed.iter().any(|resource| resource.name == name);
    if !serves(&kind.resource.plural) {
        return Err(ApiError::NotServed);
    }
    Ok(serves(&format!("{}/status", kind.resource.plural)))
}

/// What matters of an installed CRD.
pub(crate) struct InstalledCrd {
    /// Whether it keeps `status.<operator>`.
    pub(crate) keeps_state: bool,
    pub(crate) defaults: Defaults,
}

/// `None` if the server will not tell yet.
///
/// An operator with only a Role cannot read CRDs, but everyone may read the schemas that the server publishes.
pub(crate) async fn installed_crd(
    connection: &Connection,
    kind: &KindRef,
    cluster_wide: bool,
) -> Result<Option<InstalledCrd>, ApiError> {
    let keeps = |schema: &Value| {
        let status = &schema["properties"]["status"];
        let keeps_unknown = |schema: &Value| schema["x-kubernetes-preserve-unknown-fields"] == true;
        let is_declared = status["properties"][&connection.names.operator].is_object();
        is_declared || keeps_unknown(status) || status.is_null() && keeps_unknown(schema)
    };
    if cluster_wide {
        match connection
            .get::<Value>(&format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}", kind.id()))
            .await
        {
            Ok(crd) => {
                let matters = |version: &&Value| version["storage"] == true || version["name"] == kind.resource.version;
                let versions = json::items(&crd["spec"]["versions"]).iter().filter(matters);
                let schemas: Vec<_> = versions.map(|version| &version["schema"]["openAPIV3Schema"]).collect();
                // The server fills in the defaults of the stored version too.
                let defaults = schemas.iter().fold(Defaults::default(), |all, schema| all.and(&Defaults::of(schema)));
                return Ok(Some(InstalledCrd { keeps_state: schemas.into_iter().all(keeps), defaults }));
            }
            Err(error) if error.is(403) => {}
            Err(error) => return Err(error),
        }
    }
    let schema = published_schema(connection, kind).await?;
    Ok(schema.map(|schema| InstalledCrd { keeps_state: keeps(&schema), defaults: Defaults::of(&schema) }))
}

async fn published_schema(connection: &Connection, kind: &KindRef) -> Result<Option<Value>, ApiError> {
    #[derive(Deserialize)]
    struct OpenApi {
        components: Components,
    }
    #[derive(Deserialize)]
    struct Components {
        schemas: BTreeMap<String, Box<RawValue>>,
    }
    let resource = &kind.resource;
    let published = match connection.get::<OpenApi>(&format!("/openapi/v3{}", group_path(&resource.api_version))).await
    {
        Err(error) if error.is(404) => return Ok(None),
        published => published?,
    };
    let name: Vec<_> = resource.group.split('.').rev().chain([&*resource.version, &resource.kind]).collect();
    Ok(published
        .components
        .schemas
        .get(&name.join("."))
        .map(|schema| serde_json::from_str(schema.get()))
        .transpose()?)
}
