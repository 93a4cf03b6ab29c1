//! One of our objects in the cluster, read and written by name.

use super::{configuration::GROUP, description::Role};
use crate::{
    client::{connection::Connection, error::ApiError},
    object::json,
};
use kube::core::{
    Request,
    params::{Patch, PatchParams, PostParams},
};
use serde_json::Value;
use std::fmt;

pub(super) struct Remote {
    pub(super) collection: String,
    pub(super) name: String,
    kind: &'static str,
}

impl Remote {
    pub(super) fn secret(namespace: &str, name: String) -> Self {
        Self { collection: format!("/api/v1/namespaces/{namespace}/secrets"), name, kind: "Secret" }
    }

    pub(super) fn configuration(role: Role, name: String) -> Self {
        let collection = format!("/apis/{GROUP}/v1/{}", role.configuration_plural());
        Self { collection, name, kind: role.configuration_kind() }
    }

    pub(super) fn crd(name: String) -> Self {
        Self { collection: "/apis/apiextensions.k8s.io/v1/customresourcedefinitions".into(), name, kind: "CRD" }
    }

    /// Null if it does not exist.
    pub(super) async fn get(&self, connection: &Connection) -> Result<Value, Failure> {
        match connection.get(&format!("{}/{}", self.collection, self.name)).await {
            Err(error) if error.is(404) => Ok(Value::Null),
            found => found.map_err(|error| self.failure("read", &error)),
        }
    }

    /// Creates `body` if `seen` is null, and otherwise merges it in. It fails if the object is no longer as seen.
    pub(super) async fn write(&self, connection: &Connection, seen: &Value, mut body: Value) -> Result<Value, Failure> {
        let (request, field_manager) = (Request::new(&self.collection), Some(connection.names.operator.clone()));
        let request = if seen.is_null() {
            request.create(&PostParams { dry_run: false, field_manager }, body.to_string().into())
        } else {
            json::set(&mut body, &["metadata", "resourceVersion"], Some(seen["metadata"]["resourceVersion"].clone()));
            request.patch(&self.name, &PatchParams { field_manager, ..PatchParams::default() }, &Patch::Merge(body))
        };
        let written = async { connection.send(request?).await?.json() };
        written.await.map_err(|error: ApiError| self.failure("write", &error))
    }

    pub(super) fn failure(&self, verb: &str, error: &ApiError) -> Failure {
        let cure = if error.is(403) { ". Apply the output of `manifests`, in the operator's namespace" } else { "" };
        let reason = error.describe(self.kind == "Secret");
        let is_lasting = error.is_rejection() || error.is(404);
        Failure { code: error.code(), is_lasting, message: format!("cannot {verb} {self}: {reason}{cure}") }
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {}", self.kind, self.name)
    }
}

pub(super) struct Failure {
    /// The API server's, if it answered.
    pub(super) code: Option<u16>,
    /// Trying again will not help until someone acts.
    pub(super) is_lasting: bool,
    pub(super) message: String,
}

impl Failure {
    /// A mistake on our side, which trying again does not mend.
    pub(super) fn permanent(message: impl fmt::Display) -> Self {
        Self { code: None, is_lasting: true, message: message.to_string() }
    }

    /// Whether another replica wrote first.
    pub(super) fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }
}
