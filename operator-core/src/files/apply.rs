//! Applying an object of any kind, as `kubectl apply --server-side` would.

use crate::{
    client::{connection::Connection, discovery, error::ApiError, objects::Objects},
    error::{OperatorError, fatal},
    object::{cached::Object, json, kind::KindRef},
    text::listing,
};
use kube::core::{
    ApiResource, GroupVersion,
    params::{Patch, PatchParams, PostParams},
};
use serde_json::Value;
use std::sync::Arc;

/// `namespace` is for an object that names none. A field that its kind does not have is an error.
pub(crate) async fn apply(
    connection: &Connection,
    namespace: &str,
    mut object: Value,
) -> Result<(KindRef, Arc<Object>), OperatorError> {
    let kind = kind_of(connection, &object).await?;
    // An export names the object that it was taken from.
    for field in ["uid", "resourceVersion", "managedFields", "creationTimestamp", "generation"] {
        json::set(&mut object, &["metadata", field], None);
    }
    let (objects, pruned) = (Objects { connection, kind: &kind }, json::without_nulls(object.clone()));
    let stored = match send(objects, namespace, &object).await {
        // For `kubectl apply`, the server drops a null that the schema does not allow. In an apply of ours it refuses it.
        Err(error) if error.is(422) && pruned != object => send(objects, namespace, &pruned).await,
        sent => sent,
    };
    let stored = stored.map_err(|error| OperatorError(refusal(&error, &kind)))?;
    Ok((kind, stored))
}

async fn send(objects: Objects<'_>, namespace: &str, object: &Value) -> Result<Arc<Object>, ApiError> {
    let request = objects.request(object["metadata"]["namespace"].as_str().or(Some(namespace)));
    let request = match object["metadata"]["name"].as_str() {
        Some(name) => {
            request.patch(name, &PatchParams::apply("kubectl").force().validation_strict(), &Patch::Apply(object))
        }
        None => request.create(&PostParams::default(), object.to_string().into()),
    };
    objects.parse(objects.connection.send(request?).await?.text()?)
}

pub(crate) async fn kind_of(connection: &Connection, object: &Value) -> Result<KindRef, OperatorError> {
    let (api_version, name) = (json::text(&object["apiVersion"]), json::text(&object["kind"]));
    let listed = match discovery::resources(connection, api_version).await {
        Err(error) if error.is(404) => {
            return Err(fatal!(
                "the cluster has no {api_version}. Correct the apiVersion, or apply its CRD too. A kind of the \
                 operator's own needs #[crd] above its derive"
            ));
        }
        listed => listed.map_err(|error| fatal!("{error}"))?,
    };
    let kinds = || listed.iter().filter(|resource| !resource.name.contains('/'));
    let found = kinds().find(|resource| resource.kind == name);
    let found = found.ok_or_else(|| {
        fatal!("{api_version} has no kind {name}. It has: {}", listing(kinds().map(|resource| &resource.kind)))
    })?;
    let version = api_version.parse::<GroupVersion>().map_err(|error| fatal!("{error}"))?;
    let resource = ApiResource::from_gvk_with_plural(&version.with_kind(name), &found.name);
    Ok(KindRef { resource, namespaced: found.namespaced, metadata_only: false })
}

/// The server reports a field that does not fit the schema as an internal error.
fn refusal(error: &ApiError, kind: &KindRef) -> String {
    let said = error.describe(kind.is_secret());
    match said.split_once("failed to create typed patch object").and_then(|(_, rest)| rest.split_once("): ")) {
        Some((_, mismatch)) => format!(
            "the object does not fit the schema of {}: {mismatch}. Check the field's type, and its name as JSON spells it",
            kind.name()
        ),
        None => said,
    }
}
