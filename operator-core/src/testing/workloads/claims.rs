//! Finds or makes a volume for a claim.

use super::patch::patch_this_version;
use crate::{
    client::{
        connection::Connection,
        error::ApiError,
        objects::{Endpoint, Objects},
    },
    object::{json, kind::KindRef},
};
use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use kube::core::params::PostParams;
use serde_json::{Value, json};

const PROVISIONER: &str = "operator-core.test";

/// Gives a new control plane what most clusters have: a default storage class, whose volumes can grow.
pub(crate) async fn add_default_class(connection: &Connection) -> Result<(), ApiError> {
    let annotations = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    add_class(connection, json!({"name": PROVISIONER, "annotations": annotations})).await
}

async fn add_class(connection: &Connection, metadata: Value) -> Result<(), ApiError> {
    let class = json!({"metadata": metadata, "provisioner": PROVISIONER, "allowVolumeExpansion": true});
    create(connection, &KindRef::of::<StorageClass>(), &class)
        .await
        .or_else(|error| if error.is(409) { Ok(()) } else { Err(error) })
}

async fn create(connection: &Connection, kind: &KindRef, object: &Value) -> Result<(), ApiError> {
    let request =
        Objects { connection, kind }.request(None).create(&PostParams::default(), object.to_string().into())?;
    connection.send(request).await.map(drop)
}

/// Links the claim with a free volume of its class, or else with a new one. Returns the claim.
pub(super) async fn bind(connection: &Connection, claim: &Value) -> Result<Value, ApiError> {
    let (metadata, spec, kind) = (&claim["metadata"], &claim["spec"], &KindRef::of::<PersistentVolume>());
    let class = json::text(&spec["storageClassName"]);
    let link = json!({"kind": "PersistentVolumeClaim", "namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"]});
    let volumes: Value = connection.get(&kind.url(None)).await?;
    let is_linked = |volume: &&Value| volume["spec"]["claimRef"]["uid"] == metadata["uid"];
    let is_free = |volume: &&Value| {
        let is_wanted = match spec["volumeName"].as_str() {
            Some(name) => volume["metadata"]["name"] == name,
            None => !class.is_empty() && volume["spec"]["storageClassName"] == class,
        };
        is_wanted && volume["spec"]["claimRef"].is_null()
    };
    let volumes = json::items(&volumes["items"]);
    let name = if let Some(volume) = volumes.iter().find(is_linked) {
        volume["metadata"]["name"].clone()
    } else if let Some(volume) = volumes.iter().find(is_free) {
        patch_this_version(connection, kind, volume, Endpoint::Main, json!({"spec": {"claimRef": link}})).await?;
        volume["metadata"]["name"].clone()
    } else {
        // The server lets a claim grow only if its class says so.
        if !class.is_empty() {
            add_class(connection, json!({"name": class})).await?;
        }
        let name =
            spec["volumeName"].as_str().map_or_else(|| format!("pvc-{}", json::text(&metadata["uid"])), Into::into);
        let volume = json!({"metadata": {"name": name}, "spec": {
            "capacity": spec["resources"]["requests"],
            "accessModes": spec["accessModes"],
            "volumeMode": spec["volumeMode"],
            "storageClassName": class,
            "claimRef": link,
            "csi": {"driver": PROVISIONER, "volumeHandle": name},
        }});
        create(connection, kind, &volume).await?;
        name.into()
    };
    let patch =
        json!({"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}, "spec": {"volumeName": name}});
    patch_this_version(connection, &KindRef::of::<PersistentVolumeClaim>(), claim, Endpoint::Main, patch).await
}
