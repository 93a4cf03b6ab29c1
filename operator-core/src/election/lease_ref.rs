//! Which Lease a process competes for.

use super::Election;
use crate::{
    client::connection::Connection,
    config::scope::Scope,
    object::{digest::fingerprint, json, selector::Selector},
};
use serde_json::Value;
use std::fmt;

pub(crate) const API: &str = "/apis/coordination.k8s.io/v1";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LeaseRef {
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl LeaseRef {
    /// `own_namespace` is the client's default namespace: in a pod, the pod's own.
    pub(crate) fn new(
        election: &Election,
        operator: &str,
        scope: &Scope,
        share: &Selector,
        own_namespace: &str,
    ) -> Self {
        // With plain names, the operator may have Roles in those namespaces alone.
        let literal = scope.literal();
        let context = literal.first().filter(|_| !literal.iter().any(|name| name == own_namespace));
        let namespace = election.namespace.as_ref().or(context).map_or(own_namespace, String::as_str).to_owned();
        let work = [scope.canonical(), scope.labels.canonical(), share.canonical()];
        let name = election.name.clone().unwrap_or_else(|| {
            if work.iter().all(String::is_empty) {
                return operator.to_owned();
            }
            format!("{operator}-{:.10}", fingerprint(&work.each_ref().map(String::as_str)))
        });
        Self { namespace, name }
    }

    /// Moves to where a Lease of this name was last renewed, as a developer's default namespace is seldom the pod's.
    pub(crate) async fn follow_deployment(&mut self, connection: &Connection) {
        let url = format!("{API}/leases?fieldSelector=metadata.name%3D{}", self.name);
        let found = connection.get::<Value>(&url).await.unwrap_or_else(|error| {
            tracing::info!("cannot look for the Lease {} in other namespaces: {error}", self.name);
            Value::Null
        });
        let leases = found["items"].as_array().into_iter().flatten();
        let newest = leases.max_by_key(|lease| json::text(&lease["spec"]["renewTime"]));
        if let Some(namespace) = newest.and_then(|lease| lease["metadata"]["namespace"].as_str()) {
            namespace.clone_into(&mut self.namespace);
        }
    }
}

impl fmt::Display for LeaseRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    fn lease(namespaces: &[&str], labels: &str, share: &str) -> LeaseRef {
        let [labels, share] = [labels, share].map(|text| Selector::parse(text, true).unwrap());
        let scope = Scope::new(&namespaces.iter().map(|text| text.to_string()).collect::<Vec<_>>(), labels).unwrap();
        LeaseRef::new(&Election::default(), "op", &scope, &share, "home")
    }

    #[test]
    fn the_lease_is_where_a_role_reaches() {
        assert_eq!(lease(&[], "", "").to_string(), "home/op");
        let scopes: [&[&str]; 3] = [&["b", "a"], &["a", "home"], &["a*"]];
        assert_eq!(scopes.map(|scope| lease(scope, "", "").namespace), ["a", "home", "home"]);
    }

    #[test]
    fn other_work_has_another_lease_and_other_spelling_does_not() {
        let places = [
            lease(&[], "", ""),
            lease(&["a"], "", ""),
            lease(&["a*"], "", ""),
            lease(&["!a*"], "", ""),
            lease(&[], "a=1", ""),
            lease(&[], "", "a=1"),
            lease(&[], "", "a=2"),
        ];
        assert_eq!(places.iter().map(|lease| &lease.name).collect::<HashSet<_>>().len(), places.len());
        assert_eq!(lease(&["a,b"], "", "x=1,y in (1,2)"), lease(&["b", "a"], "", "y in (2, 1), x==1"));
    }

    /// Two releases of an operator must meet at one Lease during an upgrade.
    #[test]
    fn the_suffix_never_changes() {
        assert_eq!(lease(&["a"], "b=1", "c=2").name, "op-5a7d64bc22");
    }
}
