//! The objects of a deployment whose namespace and scope are known.

use super::{
    deployment::{Place, deployment, pod_security_context, webhook_objects},
    extras::{Extra, spreading},
    options::Manifests,
};
use crate::{cli::crd::definitions, error::OperatorError, manager::definition::OperatorDefinition};
use clap::ValueEnum;
use serde_json::Value;

pub(super) struct Objects {
    pub(super) crds: Vec<Value>,
    /// In the order in which to apply them, by the name of their file.
    pub(super) others: Vec<(&'static str, Vec<Value>)>,
}

pub(super) fn objects(flags: &Manifests, definition: &OperatorDefinition) -> Result<Objects, OperatorError> {
    let installation = &flags.installation;
    let place =
        Place { name: &installation.name(definition), namespace: &installation.own_namespace.install_namespace };
    let arguments = installation.scope.to_args().chain(flags.sharded.then(|| "--sharded".into()));
    let mut deployment = deployment(definition, place, arguments.collect());
    deployment["spec"]["replicas"] = flags.replicas(definition).into();
    let pod = &mut deployment["spec"]["template"]["spec"];
    pod["containers"][0]["image"] = flags.image.clone().into();
    pod["securityContext"] = pod_security_context(flags.run_as_user);
    if flags.has(Extra::DisruptionBudget) {
        pod["topologySpreadConstraints"] = spreading(place);
    }

    let mut others = vec![
        ("rbac", installation.permissions(definition)?),
        ("deployment", vec![deployment]),
        ("webhooks", webhook_objects(definition, place)),
    ];
    let extras = Extra::value_variants().iter().filter(|extra| flags.has(**extra));
    others.extend(extras.map(|extra| (extra.names().0, extra.objects(definition, place))));
    others.retain(|(_, objects)| !objects.is_empty());
    Ok(Objects { crds: definitions(definition, place.namespace)?, others })
}
