//! The parts of a deployment that are added on request.

use super::deployment::Place;
use crate::manager::definition::OperatorDefinition;
use clap::ValueEnum;
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Extra {
    /// A PodDisruptionBudget, and pods that spread over nodes and zones
    DisruptionBudget,
    /// A Service for the metrics, and a ServiceMonitor
    ServiceMonitor,
    /// A PrometheusRule, and the ServiceMonitor that it needs
    Alerts,
    /// Roles that add the operator's kinds to Kubernetes' view, edit and admin
    UserRoles,
}

impl Extra {
    /// The name of its file, and of its value in a chart.
    pub(super) fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::DisruptionBudget => ("disruption-budget", "disruptionBudget"),
            Self::ServiceMonitor => ("service-monitor", "serviceMonitor"),
            Self::Alerts => ("alerts", "alerts"),
            Self::UserRoles => ("user-roles", "userRoles"),
        }
    }

    pub(super) fn objects(self, definition: &OperatorDefinition, place: Place<'_>) -> Vec<Value> {
        match self {
            Self::DisruptionBudget => vec![disruption_budget(place)],
            Self::ServiceMonitor => service_monitor(place).into(),
            Self::Alerts => vec![alerts(definition, place)],
            Self::UserRoles => user_roles(definition, place),
        }
    }
}

/// One pod may always go, and so may a broken one, or it would block the drain of its node.
fn disruption_budget(place: Place<'_>) -> Value {
    let spec = json!({
        "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": {"matchLabels": place.labels()},
    });
    json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": place.metadata(), "spec": spec})
}

/// A preference, so that a cluster of one node still runs all pods.
pub(super) fn spreading(place: Place<'_>) -> Value {
    let over = |topology| {
        let selector = json!({"matchLabels": place.labels()});
        json!({"topologyKey": topology, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector})
    };
    json!([over("kubernetes.io/hostname"), over("topology.kubernetes.io/zone")])
}

/// It is also the name of Prometheus' job. A Service's name starts with a letter.
fn metrics_service_name(place: Place<'_>) -> String {
    format!("metrics-{:.55}", place.name).trim_end_matches('-').to_owned()
}

fn service_monitor(place: Place<'_>) -> [Value; 2] {
    let mut metadata = place.metadata();
    metadata["name"] = metrics_service_name(place).into();
    let ports = json!([{"name": "metrics", "port": 8080, "targetPort": "http"}]);
    let service = json!({"selector": place.labels(), "ports": ports});
    let monitor = json!({"selector": {"matchLabels": place.labels()}, "endpoints": [{"port": "metrics"}]});
    [
        json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service}),
        json!({"apiVersion": "monitoring.coreos.com/v1", "kind": "ServiceMonitor", "metadata": metadata, "spec": monitor}),
    ]
}

fn alerts(definition: &OperatorDefinition, place: Place<'_>) -> Value {
    let ours = format!(r#"job="{}",namespace="{}""#, metrics_service_name(place), place.namespace);
    let objects = |states: &str| format!(r#"sum by (kind) (operator_objects{{{ours},state=~"{states}"}}) > 0"#);
    let rule = |name: &str, expression: String, duration: &str, severity: &str, summary: &str| {
        let labels = json!({"severity": severity, "namespace": place.namespace, "operator": definition.names.operator});
        json!({"alert": name, "expr": expression, "for": duration, "labels": labels, "annotations": {"summary": summary}})
    };
    let mut rules = vec![
        rule(
            "OperatorDown",
            format!("absent(up{{{ours}}} == 1)"),
            "5m",
            "critical",
            "No pod answers. Look at its pods.",
        ),
        rule(
            "OperatorWatchFailing",
            format!("min by (kind) (operator_watch_up{{{ours}}}) == 0"),
            "10m",
            "critical",
            "It cannot watch {{ $labels.kind }}. Its log and /readyz say why.",
        ),
        rule(
            "OperatorObjectsStalled",
            objects("failed|parked"),
            "15m",
            "warning",
            "{{ $value }} objects of {{ $labels.kind }} need someone's help. Its `explain --all` command lists them.",
        ),
        rule(
            "OperatorObjectsRetrying",
            objects("retrying"),
            "30m",
            "warning",
            "{{ $value }} objects of {{ $labels.kind }} keep failing. Its `explain --all` command lists them.",
        ),
        rule(
            "OperatorQueueNotDraining",
            format!("min_over_time(workqueue_depth{{{ours}}}[15m]) > 0"),
            "15m",
            "warning",
            "Objects keep waiting for a worker. Look for slow handlers, or raise --concurrency.",
        ),
    ];
    if !definition.options.election.standalone {
        let expression = format!("max(leader_election_master_status{{{ours}}}) == 0");
        rules.push(rule("OperatorNoLeader", expression, "5m", "critical", "No pod holds the Lease. Its log says why."));
    }
    let spec = json!({"groups": [{"name": definition.names.operator, "rules": rules}]});
    json!({"apiVersion": "monitoring.coreos.com/v1", "kind": "PrometheusRule", "metadata": place.metadata(), "spec": spec})
}

/// Neither may write a status, which holds the operator's state. As with Secrets, a viewer cannot read sensitive kinds.
fn user_roles(definition: &OperatorDefinition, place: Place<'_>) -> Vec<Value> {
    const READ: [&str; 3] = ["get", "list", "watch"];
    let kinds: BTreeMap<_, _> = definition.crds.iter().map(|crd| (crd.kind.id(), &crd.kind.resource)).collect();
    let (mut viewing, mut editing) = (Vec::new(), Vec::new());
    for (id, resource) in kinds {
        let rule = |resource_name: &str, verbs: &[&str]| json!({"apiGroups": [resource.group], "resources": [resource_name], "verbs": verbs});
        if !definition.options.kinds.get(&id).is_some_and(|kind| kind.sensitive) {
            viewing.push(rule(&resource.plural, &READ));
        }
        editing.push(rule(
            &resource.plural,
            &[&READ[..], &["create", "update", "patch", "delete", "deletecollection"]].concat(),
        ));
        editing.push(rule(&format!("{}/scale", resource.plural), &["get", "update", "patch"]));
    }
    let role = |(access, rules): (&str, Vec<Value>)| {
        let mut labels = place.labels();
        labels.insert(format!("rbac.authorization.k8s.io/aggregate-to-{access}"), "true".into());
        let metadata = json!({"name": format!("{}-{access}", place.name), "labels": labels});
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata, "rules": rules})
    };
    [("view", viewing), ("edit", editing)].into_iter().filter(|(_, rules)| !rules.is_empty()).map(role).collect()
}
