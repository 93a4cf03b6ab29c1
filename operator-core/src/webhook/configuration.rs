//! What tells the API server to call us: the two webhook configurations, and a CRD's `spec.conversion`.

use super::{
    admission::Operation,
    catalog::{Catalog, host_of},
    description::{Admitter, Role},
    versions::Versions,
};
use crate::object::json;
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub(super) const GROUP: &str = "admissionregistration.k8s.io";
pub(super) const SERVICE_PORT: u16 = 443;
/// On a local control plane, this webhook denies marked ConfigMaps, which shows that a configuration is in force.
pub(super) const ECHO_PATH: &str = "/echo";
pub(super) const ECHO: &str = "the webhooks are in force";

/// Lets finalizers come off an object that is going even while the operator is down, if nothing else changes.
const NOT_A_RELEASE: &str = "!(request.operation == 'UPDATE' && has(oldObject.metadata.deletionTimestamp) \
    && size(object.metadata.?finalizers.orValue([])) < size(oldObject.metadata.?finalizers.orValue([])) \
    && ['labels', 'annotations', 'ownerReferences'].all(key, object.metadata[?key] == oldObject.metadata[?key]) \
    && size(object) == size(oldObject) && object.all(key, key == 'metadata' || object[?key] == oldObject[?key]))";

const NOT_THE_SYSTEM: &str = "!(request.namespace in ['kube-system', 'kube-node-lease'])";

/// How the API server reaches the operator.
#[derive(Clone)]
pub(super) struct Route {
    /// The operator's own, which holds its Service and its Secret.
    pub(super) namespace: String,
    /// Without one, through the Service.
    pub(super) url: Option<String>,
}

impl Route {
    pub(super) fn host(&self, catalog: &Catalog) -> String {
        let service = || format!("{}.{}.svc", catalog.service_name(), self.namespace);
        self.url.as_deref().and_then(host_of).unwrap_or_else(service)
    }

    fn client_config(&self, catalog: &Catalog, path: &str) -> Value {
        let (name, namespace) = (catalog.service_name(), &self.namespace);
        match &self.url {
            Some(url) => json!({"url": format!("{}{path}", url.trim_end_matches('/'))}),
            None => json!({"service": {"name": name, "namespace": namespace, "path": path, "port": SERVICE_PORT}}),
        }
    }
}

/// Objects in the operator's namespace that have all of `own_labels` are the operator itself, and are left alone.
pub(super) fn configuration(
    catalog: &Catalog,
    role: Role,
    route: &Route,
    own_labels: &BTreeMap<String, String>,
) -> Value {
    let admitters = catalog.admitters.iter().filter(|admitter| admitter.role == role);
    let entries = admitters.map(|admitter| entry(catalog, admitter, route, own_labels));
    let echo = catalog.options.local.as_ref().map(|_| echo(catalog, role, route));
    json!({
        "apiVersion": format!("{GROUP}/v1"),
        "kind": role.configuration_kind(),
        "metadata": {"name": catalog.configuration_name()},
        "webhooks": entries.chain(echo).collect::<Value>(),
    })
}

pub(super) fn conversion(catalog: &Catalog, versions: &Versions, route: &Route) -> Value {
    let client_config = route.client_config(catalog, &versions.path());
    json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client_config}})
}

fn entry(catalog: &Catalog, admitter: &Admitter, route: &Route, own_labels: &BTreeMap<String, String>) -> Value {
    let (kind, scope) = (&admitter.origin.kind, &catalog.scope);
    let slash = if admitter.subresource.is_empty() { "" } else { "/" };
    let mut operations: Vec<_> = admitter.operations.iter().map(|operation| operation.name()).collect();
    operations.sort_unstable();
    operations.dedup();
    let mut entry = json!({
        "name": format!("{}.{}", admitter.name(), catalog.names.operator),
        "admissionReviewVersions": ["v1"],
        "clientConfig": route.client_config(catalog, &admitter.path()),
        "rules": [{
            "apiGroups": [kind.resource.group],
            "apiVersions": [kind.resource.version],
            "resources": [format!("{}{slash}{}", kind.resource.plural, admitter.subresource)],
            "operations": operations,
        }],
        "matchPolicy": "Equivalent",
        "failurePolicy": if admitter.ignores_failures { "Ignore" } else { "Fail" },
        "sideEffects": if admitter.has_side_effects { "NoneOnDryRun" } else { "None" },
        "timeoutSeconds": admitter.timeout.as_secs(),
    });
    let mut set = |path: &[&str], list: Vec<Value>| {
        json::set(&mut entry, path, Some(list).filter(|list| !list.is_empty()).map(Value::from));
    };
    set(&["objectSelector", "matchExpressions"], admitter.filter.labels.requirements());
    if kind.namespaced {
        let named = Some(scope.literal()).filter(|names| !names.is_empty());
        let named = named.map(|names| json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": names}));
        set(&["namespaceSelector", "matchExpressions"], named.into_iter().chain(scope.labels.requirements()).collect());
    }
    set(&["matchConditions"], conditions(catalog, admitter, route, own_labels));
    entry
}

/// What selectors cannot say. It has to hold while the operator is down, so the API server decides it.
fn conditions(
    catalog: &Catalog,
    admitter: &Admitter,
    route: &Route,
    own_labels: &BTreeMap<String, String>,
) -> Vec<Value> {
    let (kind, quoted) = (&admitter.origin.kind, |text: &str| Value::from(text).to_string());
    let elsewhere = format!("request.namespace != {}", quoted(&route.namespace));
    let is_custom = catalog.crds.iter().any(|crd| crd.kind.id() == kind.id());
    let lacks_label = |(key, value): (&String, &String)| {
        let object = "(object == null ? oldObject : object)";
        format!(" || {object}.metadata.?labels[?{}].orValue('') != {}", quoted(key), quoted(value))
    };
    // One that lets requests through while the operator is down locks nothing out, and neither does an own kind.
    let spares_system = !admitter.covers_system && !admitter.ignores_failures && !is_custom && kind.namespaced;
    let conditions = [
        ("not-the-system", spares_system.then(|| NOT_THE_SYSTEM.to_owned())),
        ("not-our-lease", (spares_system && kind.id() == "leases.coordination.k8s.io").then(|| not_our_lease(catalog))),
        ("served-namespace", catalog.scope.as_cel("request.namespace").filter(|_| kind.namespaced)),
        ("not-a-release", admitter.operations.contains(&Operation::Update).then(|| NOT_A_RELEASE.to_owned())),
        (
            "not-our-certificates",
            kind.is_secret()
                .then(|| format!("{elsewhere} || request.?name.orValue('') != '{}'", catalog.service_name())),
        ),
        (
            "not-the-operator-itself",
            (kind.namespaced && !is_custom && !own_labels.is_empty())
                .then(|| elsewhere.clone() + &own_labels.iter().map(lacks_label).collect::<String>()),
        ),
    ];
    conditions.into_iter().filter_map(|(name, cel)| Some(json!({"name": name, "expression": cel?}))).collect()
}

/// The Lease can be anywhere and have any name, but it always has our annotation.
fn not_our_lease(catalog: &Catalog) -> String {
    let key = Value::from(&*catalog.names.priority);
    format!("[object, oldObject].all(lease, lease == null || !lease.metadata.?annotations[?{key}].hasValue())")
}

/// The labels of the ConfigMaps that one configuration's echo denies.
pub(super) fn echo_labels(catalog: &Catalog, role: Role) -> Value {
    json!({format!("{}/echo-{}", catalog.names.operator, role.verb()): catalog.options.local})
}

fn echo(catalog: &Catalog, role: Role, route: &Route) -> Value {
    json!({
        "name": format!("echo.operator-core.{}", catalog.names.operator),
        "admissionReviewVersions": ["v1"],
        "clientConfig": route.client_config(catalog, ECHO_PATH),
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
        "objectSelector": {"matchLabels": echo_labels(catalog, role)},
        "sideEffects": "None",
    })
}
