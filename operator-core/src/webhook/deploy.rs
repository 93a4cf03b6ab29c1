//! What a deployment needs for its webhooks. All of it is empty for an operator that has none.

use super::{
    catalog::Catalog,
    configuration::{GROUP, Route, SERVICE_PORT, configuration, conversion},
};
use crate::object::json;
use serde_json::{Value, json};
use std::collections::BTreeMap;

const PORT_NAME: &str = "webhooks";

/// A rule of a Role or a ClusterRole.
#[derive(Debug, PartialEq)]
pub(crate) struct Rule {
    pub(crate) group: &'static str,
    pub(crate) resource: String,
    pub(crate) verbs: &'static [&'static str],
    /// Empty for all.
    pub(crate) resource_names: Vec<String>,
    /// Whether it belongs in a Role in the operator's namespace. Otherwise it takes a ClusterRole.
    pub(crate) in_own_namespace: bool,
}

/// The Service, the empty Secret and the configurations. They leave out the CA bundles and the Secret's data, so
/// that applying them again keeps those.
pub(crate) fn objects(catalog: &Catalog, namespace: &str, pod_labels: &BTreeMap<String, String>) -> Vec<Value> {
    if catalog.is_empty() {
        return Vec::new();
    }
    let metadata = json!({"name": catalog.service_name(), "namespace": namespace, "labels": pod_labels});
    let ports = json!([{"name": PORT_NAME, "port": SERVICE_PORT, "targetPort": PORT_NAME}]);
    let mut spec = json!({"selector": pod_labels, "ports": ports});
    // A pod is ready once its watches are, and they may need conversion first.
    json::set(&mut spec, &["publishNotReadyAddresses"], (!catalog.conversions.is_empty()).then_some(true.into()));
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
    let configurations = catalog.roles().map(|role| configuration(catalog, role, &route(namespace), pod_labels));
    [service].into_iter().chain(catalog.options.cert_dir.is_none().then_some(secret)).chain(configurations).collect()
}

/// Adds `spec.conversion` to those of `crds` that have converters.
pub(crate) fn add_conversion(catalog: &Catalog, namespace: &str, crds: &mut [Value]) {
    for crd in crds {
        if let Some(versions) = catalog.conversions.iter().find(|versions| crd["metadata"]["name"] == versions.id) {
            json::set(crd, &["spec", "conversion"], Some(conversion(catalog, versions, &route(namespace))));
        }
    }
}

/// Has the first container of a pod's spec serve the webhooks.
pub(crate) fn serving(catalog: &Catalog, mut pod: Value) -> Value {
    if catalog.is_empty() {
        return pod;
    }
    let port = Some(catalog.options.address().port()).filter(|port| *port != 0).unwrap_or(9443);
    let container = &mut pod["containers"][0];
    let mut append = |list: &str, item: Value| {
        container[list] = json::items(&container[list]).iter().cloned().chain([item]).collect()
    };
    append("args", format!("--webhook-listen=[::]:{port}").into());
    append("ports", json!({"name": PORT_NAME, "containerPort": port}));
    if let Some(folder) = &catalog.options.cert_dir {
        container["volumeMounts"] =
            json!([{"name": PORT_NAME, "mountPath": folder.to_string_lossy(), "readOnly": true}]);
        pod["volumes"] = json!([{"name": PORT_NAME, "secret": {"secretName": catalog.service_name()}}]);
    }
    pod
}

/// What serving takes. The rights that the webhooks' own functions ask for are in [`Catalog::origins`].
pub(crate) fn rights(catalog: &Catalog) -> Vec<Rule> {
    let rule = |group, resource: &str, resource_names| Rule {
        group,
        resource: resource.to_owned(),
        verbs: &["get", "patch"],
        resource_names,
        in_own_namespace: false,
    };
    let mut rules = Vec::new();
    if !catalog.is_empty() && catalog.options.cert_dir.is_none() {
        rules.push(Rule { in_own_namespace: true, ..rule("", "secrets", vec![catalog.service_name()]) });
        let name = || vec![catalog.configuration_name()];
        rules.extend(catalog.roles().map(|role| rule(GROUP, &role.configuration_plural(), name())));
        let crds: Vec<_> = catalog.conversions.iter().map(|versions| versions.id.clone()).collect();
        rules.extend((!crds.is_empty()).then(|| rule("apiextensions.k8s.io", "customresourcedefinitions", crds)));
    }
    if !catalog.admitters.is_empty() && !catalog.scope.labels.is_empty() {
        rules.push(Rule { verbs: &["get"], ..rule("", "namespaces", Vec::new()) });
    }
    rules
}

fn route(namespace: &str) -> Route {
    Route { namespace: namespace.to_owned(), url: None }
}

#[cfg(all(test, feature = "testing"))]
mod tests;
