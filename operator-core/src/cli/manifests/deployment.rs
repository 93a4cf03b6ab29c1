//! The Deployment that runs the operator.

use crate::{manager::definition::OperatorDefinition, object::json::without_nulls};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const PORT: u16 = 8080;
pub(super) const NAME_LABEL: &str = "app.kubernetes.io/name";

/// What the objects are called, and where the operator runs.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) name: &'a str,
    pub(super) namespace: &'a str,
}

impl Place<'_> {
    /// They select the operator's pods.
    pub(super) fn labels(&self) -> BTreeMap<String, String> {
        [(NAME_LABEL.to_owned(), self.name.to_owned())].into()
    }

    pub(super) fn metadata(&self) -> Value {
        json!({"name": self.name, "namespace": self.namespace, "labels": self.labels()})
    }
}

pub(super) fn resources() -> Value {
    json!({"requests": {"cpu": "10m", "memory": "64Mi"}})
}

/// It names no user unless asked to, as OpenShift refuses all but the one that it assigns.
pub(super) fn pod_security_context(user: Option<i32>) -> Value {
    let seccomp = json!({"type": "RuntimeDefault"});
    without_nulls(json!({"runAsNonRoot": true, "runAsUser": user, "runAsGroup": user, "seccompProfile": seccomp}))
}

/// It still needs its image, replicas and pod security context. `arguments` are those of `run`.
pub(super) fn deployment(definition: &OperatorDefinition, place: Place<'_>, arguments: Vec<String>) -> Value {
    let probe = |path: &str, failures: u32| {
        let request = json!({"path": path, "port": "http"});
        json!({"httpGet": request, "timeoutSeconds": 5, "periodSeconds": 10, "failureThreshold": failures})
    };
    let container = json!({
        "name": "operator",
        "args": Vec::from_iter(["run".to_owned(), format!("--listen=[::]:{PORT}")].into_iter().chain(arguments)),
        "ports": [{"name": "http", "containerPort": PORT}],
        "livenessProbe": probe("/healthz", 6),
        "readinessProbe": probe("/readyz", 3),
        "resources": resources(),
        "securityContext": {
            "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]},
        },
    });
    let pod = json!({
        "serviceAccountName": place.name,
        // After the handlers come their last writes, the Lease's release, the cleanup handlers and the webhooks' end.
        "terminationGracePeriodSeconds": definition.options.settings.shutdown_timeout.as_secs().saturating_add(20),
        "containers": [container],
    });
    #[cfg(feature = "webhooks")]
    let pod = crate::webhook::deploy::serving(&definition.webhooks, pod);
    without_nulls(json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": place.metadata(),
        "spec": {
            // With no Lease, a new pod must not start before the old one has gone.
            "strategy": definition.options.election.standalone.then(|| json!({"type": "Recreate"})),
            "selector": {"matchLabels": place.labels()},
            "template": {"metadata": {"labels": place.labels()}, "spec": pod},
        },
    }))
}

/// The Service, Secret and configurations of the webhooks, if there are any.
#[cfg_attr(not(feature = "webhooks"), allow(unused_variables))]
pub(super) fn webhook_objects(definition: &OperatorDefinition, place: Place<'_>) -> Vec<Value> {
    #[cfg(feature = "webhooks")]
    return crate::webhook::deploy::objects(&definition.webhooks, place.namespace, &place.labels());
    #[cfg(not(feature = "webhooks"))]
    Vec::new()
}
