//! Plays the part of the workload controllers, the kubelet and a volume provisioner, by writing their statuses.

mod claims;
mod patch;
mod status;

use crate::{
    client::{
        connection::Connection,
        error::ApiError,
        objects::{Endpoint, Objects},
    },
    object::{
        json,
        kind::KindRef,
        metadata::{is_terminating, other_finalizers},
    },
    time,
};
use futures::{StreamExt, future::join_all};
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
    batch::v1::Job,
    core::v1::{PersistentVolumeClaim, Pod},
};
use kube::core::{WatchEvent, params::WatchParams};
use serde_json::{Value, json};
use std::{pin::pin, sync::Arc, time::Duration};

use patch::patch_this_version;

pub(crate) use claims::add_default_class;
pub(super) use status::Fate;

pub(super) fn kinds() -> [KindRef; 7] {
    [
        KindRef::of::<Deployment>(),
        KindRef::of::<StatefulSet>(),
        KindRef::of::<DaemonSet>(),
        KindRef::of::<ReplicaSet>(),
        KindRef::of::<Job>(),
        KindRef::of::<Pod>(),
        KindRef::of::<PersistentVolumeClaim>(),
    ]
}

pub(crate) struct Workloads {
    pub(crate) connection: Arc<Connection>,
    pub(crate) has_controller_manager: bool,
}

impl Workloads {
    /// Brings up whatever appears in `namespace`, or anywhere. It never returns.
    pub(crate) async fn run(&self, namespace: Option<&str>, is_held: impl Fn(&KindRef) -> bool) {
        let follow = async |kind: &KindRef| loop {
            if let Err(error) = self.watch(kind, namespace, &is_held).await {
                tracing::warn!("cannot bring up {}, and will try again: {error}", kind.id());
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        join_all(kinds().iter().map(follow)).await;
    }

    async fn watch(
        &self,
        kind: &KindRef,
        namespace: Option<&str>,
        is_held: impl Fn(&KindRef) -> bool,
    ) -> Result<(), ApiError> {
        let (objects, mut existing) = (Objects { connection: &self.connection, kind }, Vec::new());
        let version = objects.list(namespace, "", |object| existing.push(object)).await?;
        for object in existing.iter().filter(|_| !is_held(kind)) {
            self.advance(kind, &object.value()?).await?;
        }
        let request = objects.request(namespace).watch(&WatchParams::default(), &version)?;
        let client = self.connection.client();
        let mut events =
            pin!(client.request_events::<Value>(request).await.map_err(|error| ApiError::unanswered(&error))?);
        while let Some(event) = events.next().await {
            match event.map_err(|error| ApiError::interrupted_body(&error))? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) if !is_held(kind) => {
                    self.advance(kind, &object).await?;
                }
                WatchEvent::Error(status) => return Err(ApiError::Refused(status)),
                _ => {}
            }
        }
        Ok(())
    }

    /// Does what `object` waits for, and says whether there was anything.
    pub(super) async fn advance(&self, kind: &KindRef, object: &Value) -> Result<bool, ApiError> {
        let done = if is_terminating(object) {
            // No pod uses a claim here, and none has to be orphaned.
            let is_built_in = |name: &Value| *name == "orphan" || *name == "kubernetes.io/pvc-protection";
            if self.has_controller_manager || !json::items(&object["metadata"]["finalizers"]).iter().any(is_built_in) {
                return Ok(false);
            }
            let patch = json!({"metadata": {"finalizers": other_finalizers(object, is_built_in)}});
            patch_this_version(&self.connection, kind, object, Endpoint::Main, patch).await.map(drop)
        } else if status::is_pending(kind, object) {
            self.set(kind, object, Fate::Up).await
        } else {
            return Ok(false);
        };
        match done {
            // There is a newer version to look at, or none.
            Err(error) if !error.is(409) && !error.is(404) => Err(error),
            _ => Ok(true),
        }
    }

    /// Fails with 409 unless `object` is the newest version.
    pub(super) async fn set(&self, kind: &KindRef, object: &Value, fate: Fate) -> Result<(), ApiError> {
        let mut object = object.clone();
        if kind.is("", "PersistentVolumeClaim") && fate == Fate::Up && object["status"]["phase"] != "Bound" {
            object = claims::bind(&self.connection, &object).await?;
        }
        let patch = json!({"status": status::of(kind, &object, fate, &time::rfc3339(time::now()))});
        patch_this_version(&self.connection, kind, &object, Endpoint::Status, patch).await.map(drop)
    }
}
