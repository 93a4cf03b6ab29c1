//! The `manifests` command: everything that deploys the operator.

use super::{output::print, rbac::Installation};
#[cfg(feature = "webhooks")]
use crate::webhook::deploy;
use crate::{
    Operator, crd::yaml::to_yaml, error::OperatorError, manager::definition::OperatorDefinition,
    object::json::without_nulls,
};
use clap::{Args, builder::NonEmptyStringValueParser};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const PORT: u16 = 8080;
/// The user of distroless images. A number, so that the kubelet can tell that it is not root.
const USER: u32 = 65532;

#[derive(Args)]
pub(super) struct Manifests {
    /// The image whose entry point is this binary
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    image: String,
    /// How many pods to run [default: 2, or 1 for a standalone operator]
    #[arg(long, value_name = "N")]
    replicas: Option<u16>,
    /// Have every pod work, each on its share of the objects
    #[arg(long)]
    sharded: bool,
    #[command(flatten)]
    installation: Installation,
}

impl Manifests {
    pub(super) fn run(&self, mut operator: Operator) -> Result<(), OperatorError> {
        // As for `run`, asking for a Lease overrules the builder.
        operator.options.election.standalone &= !self.sharded;
        let definition = self.installation.scope.apply(operator).definition()?;
        if definition.options.election.standalone && self.replicas > Some(1) {
            return Err(OperatorError(
                "a standalone operator takes no Lease, so its replicas would all run the handlers. Use one".into(),
            ));
        }
        let (name, own_namespace) =
            (self.installation.name(&definition), &self.installation.own_namespace.install_namespace);
        let labels = BTreeMap::from([("app.kubernetes.io/name".to_owned(), name.clone())]);
        let mut objects = super::crd::definitions(&definition, own_namespace)?;
        objects.extend(self.installation.permissions(&definition)?);
        objects.push(self.deployment(&definition, &name, &labels));
        #[cfg(feature = "webhooks")]
        objects.extend(deploy::objects(&definition.webhooks, own_namespace, &labels));
        print(&to_yaml(&objects)?)
    }

    fn deployment(&self, definition: &OperatorDefinition, name: &str, labels: &BTreeMap<String, String>) -> Value {
        let is_alone = definition.options.election.standalone;
        let probe = |path: &str, failures: u32| json!({"httpGet": {"path": path, "port": "http"}, "timeoutSeconds": 5, "periodSeconds": 10, "failureThreshold": failures});
        let args = ["run".to_owned(), format!("--listen=0.0.0.0:{PORT}")]
            .into_iter()
            .chain(self.installation.scope.to_args())
            .chain(self.sharded.then(|| "--sharded".into()));
        let container = json!({
            "name": "operator",
            "image": self.image,
            "args": Vec::from_iter(args),
            "ports": [{"name": "http", "containerPort": PORT}],
            "livenessProbe": probe("/healthz", 6),
            "readinessProbe": probe("/readyz", 3),
            "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        });
        let pod = json!({
            "serviceAccountName": name,
            // After the handlers come their last writes, the Lease's release and the cleanup handlers.
            "terminationGracePeriodSeconds": definition.options.settings.shutdown_timeout.as_secs().saturating_add(20),
            "securityContext": {"runAsNonRoot": true, "runAsUser": USER, "runAsGroup": USER, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
        });
        #[cfg(feature = "webhooks")]
        let pod = deploy::serving(&definition.webhooks, pod);
        without_nulls(json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": name, "namespace": self.installation.own_namespace.install_namespace, "labels": labels},
            "spec": {
                "replicas": self.replicas.unwrap_or(if is_alone { 1 } else { 2 }),
                // With no Lease, a new pod must not start before the old one has gone.
                "strategy": is_alone.then(|| json!({"type": "Recreate"})),
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        }))
    }
}
