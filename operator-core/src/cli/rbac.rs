//! The `rbac` command, and where an operator is installed.

use super::{flags::ScopeFlags, output::print};
use crate::{
    Operator,
    crd::yaml::to_yaml,
    error::{OperatorError, fatal},
    manager::{
        definition::OperatorDefinition,
        rbac::{Grant, Permissions},
    },
    object::{json::without_nulls, names::is_dns_label},
};
use clap::Args;
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(Args)]
pub(super) struct InstallNamespace {
    /// The namespace that the operator runs in
    #[arg(long, default_value = "default", value_name = "NAME", value_parser = dns_label)]
    pub(super) install_namespace: String,
}

#[derive(Args)]
pub(super) struct Installation {
    #[command(flatten)]
    pub(super) own_namespace: InstallNamespace,
    /// The name of its ServiceAccount, roles and Deployment [default: the operator's, with '-' for '.']
    #[arg(long, value_name = "NAME", value_parser = dns_label)]
    name: Option<String>,
    #[command(flatten)]
    pub(super) scope: ScopeFlags,
}

fn dns_label(text: &str) -> Result<String, &'static str> {
    if is_dns_label(text) { Ok(text.to_owned()) } else { Err("use up to 63 lower-case letters, digits and inner '-'") }
}

impl Installation {
    pub(super) fn name(&self, definition: &OperatorDefinition) -> String {
        self.name.clone().unwrap_or_else(|| definition.names.operator.replace('.', "-"))
    }

    pub(super) fn print_rights(&self, operator: Operator) -> Result<(), OperatorError> {
        print(&to_yaml(&self.permissions(&self.scope.apply(operator).definition()?)?)?)
    }

    /// The ServiceAccount, and a role with its binding for each place where it needs rights.
    pub(super) fn permissions(&self, definition: &OperatorDefinition) -> Result<Vec<Value>, OperatorError> {
        const API: &str = "rbac.authorization.k8s.io";
        let (name, own_namespace) = (self.name(definition), &self.own_namespace.install_namespace);
        let permissions = Permissions::of(definition, own_namespace);
        if let Some((id, resource)) = permissions.unknown.first() {
            return Err(fatal!(
                "only a cluster could tell which kind the handler {id} means by {resource:?}. Write its plural and its \
                 group, like \"jobs.batch\", or \"pods.v1\" for the core group"
            ));
        }
        let is_covered = |grant: &Grant| {
            grant.namespace.is_some() && permissions.grants.contains(&Grant { namespace: None, ..grant.clone() })
        };
        let mut places = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for Grant { namespace, group, resource, name, verb } in
            permissions.grants.iter().filter(|grant| !is_covered(grant))
        {
            places.entry(namespace).or_default().entry((group, resource, name)).or_default().push(verb);
        }
        let mut objects = vec![
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": own_namespace}}),
        ];
        for (namespace, rules) in places {
            let rule = |((group, resource, name), verbs): (_, Vec<&String>)| {
                let name: &Option<String> = name;
                json!({"apiGroups": [group], "resources": [resource], "resourceNames": name.as_ref().map(|name| [name]), "verbs": verbs})
            };
            let (kind, metadata) = (
                if namespace.is_some() { "Role" } else { "ClusterRole" },
                json!({"name": name, "namespace": namespace}),
            );
            objects.push(json!({"apiVersion": format!("{API}/v1"), "kind": kind, "metadata": metadata, "rules": Vec::from_iter(rules.into_iter().map(rule))}));
            objects.push(json!({
                "apiVersion": format!("{API}/v1"), "kind": format!("{kind}Binding"), "metadata": metadata,
                "roleRef": {"apiGroup": API, "kind": kind, "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": own_namespace}],
            }));
        }
        Ok(objects.into_iter().map(without_nulls).collect())
    }
}
