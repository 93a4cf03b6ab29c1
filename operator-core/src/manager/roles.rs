//! The operator's rights as RBAC objects.

use super::{
    definition::OperatorDefinition,
    rbac::{Grant, Permissions},
};
use crate::{
    error::{OperatorError, fatal},
    object::json::without_nulls,
};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// The ServiceAccount `name` in `own_namespace`, and a role with its binding for each place where it needs rights.
pub(crate) fn roles(
    definition: &OperatorDefinition,
    name: &str,
    own_namespace: &str,
) -> Result<Vec<Value>, OperatorError> {
    const API: &str = "rbac.authorization.k8s.io";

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
    for Grant { namespace, group, resource, name, verb } in permissions.grants.iter().filter(|grant| !is_covered(grant))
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
        let (kind, metadata) =
            (if namespace.is_some() { "Role" } else { "ClusterRole" }, json!({"name": name, "namespace": namespace}));
        objects.push(json!({"apiVersion": format!("{API}/v1"), "kind": kind, "metadata": metadata, "rules": Vec::from_iter(rules.into_iter().map(rule))}));
        objects.push(json!({
            "apiVersion": format!("{API}/v1"), "kind": format!("{kind}Binding"), "metadata": metadata,
            "roleRef": {"apiGroup": API, "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": own_namespace}],
        }));
    }
    Ok(objects.into_iter().map(without_nulls).collect())
}

/// For a served namespace, the operator's own, and any other. In a chart, two of those may turn out to be the same.
pub(crate) fn role_names_in_a_chart(name: &str, namespace: &str) -> [String; 3] {
    [name.to_owned(), format!("{name}-own"), format!("{name}-in-{namespace}")]
}
