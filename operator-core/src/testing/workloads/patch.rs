//! A write that holds only for the version that was read.

use crate::{
    client::{
        connection::Connection,
        error::ApiError,
        objects::{Endpoint, Objects},
    },
    object::{cached::Key, json, kind::KindRef},
};
use kube::core::params::{Patch, PatchParams};
use serde_json::Value;

/// Returns the new version, or fails with 409 if `object` is not the newest.
pub(super) async fn patch_this_version(
    connection: &Connection,
    kind: &KindRef,
    object: &Value,
    endpoint: Endpoint,
    mut patch: Value,
) -> Result<Value, ApiError> {
    let (metadata, objects) = (&object["metadata"], Objects { connection, kind });
    let key = Key::new(metadata["namespace"].as_str(), json::text(&metadata["name"]));
    patch["metadata"]["resourceVersion"] = metadata["resourceVersion"].clone();
    // Under another field manager than the operator's, whose fields these are not.
    let params = PatchParams { field_manager: Some("workloads".into()), ..Default::default() };
    let (request, patch) = (objects.request(key.namespace()), Patch::Merge(patch));
    let request = match endpoint {
        Endpoint::Main => request.patch(key.name(), &params, &patch)?,
        Endpoint::Status => request.patch_subresource("status", key.name(), &params, &patch)?,
    };
    Ok(serde_json::from_slice(&connection.send(request).await?.body)?)
}
