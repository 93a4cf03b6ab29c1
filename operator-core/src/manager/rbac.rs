//! The least rights that an operator needs, derived from its handlers.

use super::definition::OperatorDefinition;
#[cfg(feature = "webhooks")]
use crate::webhook::deploy;
use crate::{
    config::{
        handler::{HandlerConfig, On},
        kind::{KindConfig, StateLocation},
        needs::{Needs, Permission},
    },
    election::lease_ref::LeaseRef,
    object::kind::KindRef,
};
use k8s_openapi::api::core::v1::{Event, Namespace};
use std::collections::BTreeSet;

/// One verb on one resource in one place.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Grant {
    /// `None` is the whole cluster.
    pub(crate) namespace: Option<String>,
    pub(crate) group: String,
    pub(crate) resource: String,
    /// The one object that it is for.
    pub(crate) name: Option<String>,
    pub(crate) verb: String,
}

pub(crate) struct Permissions {
    pub(crate) grants: BTreeSet<Grant>,
    /// The `DynamicObject` handlers whose kind only a cluster could name, with what they select.
    pub(crate) unknown: Vec<(String, String)>,
    /// The namespaces in which a Role must grant what is namespaced; empty for a ClusterRole.
    served: Vec<String>,
}

impl Permissions {
    /// `own_namespace` is the namespace that the operator runs in.
    pub(crate) fn of(definition: &OperatorDefinition, own_namespace: &str) -> Self {
        let mut permissions = Self { grants: BTreeSet::new(), unknown: Vec::new(), served: definition.scope.literal() };
        let options = &definition.options;
        for kind_config in definition.kinds.iter().map(|handled| &handled.kind_config) {
            permissions.handle(definition, kind_config);
        }
        for config in definition.handler_configs() {
            if let Some(resources) = &config.resources {
                match resources.as_kind() {
                    Some(kind) => permissions.use_kind(definition, &kind, config, StateLocation::Annotation),
                    None => permissions.unknown.push((config.id.clone(), resources.to_string())),
                }
            }
            permissions.add_needs(&config.needs);
        }
        for (index, kind_config) in &definition.indexes {
            permissions.on(&kind_config.kind, "", &["list", "watch"]);
            permissions.add_needs(&index.described.config.needs);
            permissions.post_events(definition, &kind_config.kind, !kind_config.in_memory);
        }
        definition
            .globals
            .iter()
            .for_each(|handler| permissions.add_needs_in_own_namespace(&handler.needs, own_namespace));
        for crd in definition.crds.iter().filter(|_| definition.scope.literal().is_empty()) {
            if definition.crds.iter().any(|other| other.kind.id() == crd.kind.id() && other.kind != crd.kind) {
                permissions.grants.extend(migration(&crd.kind));
            }
        }
        if !definition.scope.labels.is_empty() {
            permissions.on(&KindRef::of::<Namespace>(), "", &["list", "watch"]);
        }
        if !options.election.standalone {
            let LeaseRef { namespace, name } = LeaseRef::new(
                &options.election,
                &definition.names.operator,
                &definition.scope,
                &options.share,
                own_namespace,
            );
            for permission in Permission::named("coordination.k8s.io", "leases", true, &["get", "update", "create"]) {
                // RBAC cannot limit a creation to one name.
                permissions.add(Some(&namespace), &permission, Some(&*name).filter(|_| permission.verb != "create"));
            }
        }
        #[cfg(feature = "webhooks")]
        permissions.serve_webhooks(definition, own_namespace);
        permissions
    }

    fn handle(&mut self, definition: &OperatorDefinition, kind_config: &KindConfig) {
        for config in &kind_config.handlers {
            self.use_kind(definition, &kind_config.kind, config, kind_config.state_location());
        }
        if kind_config.state_location() == StateLocation::Status && self.served.is_empty() {
            let crd = Permission::named("apiextensions.k8s.io", "customresourcedefinitions", false, &["get"]);
            crd.iter().for_each(|permission| self.add(None, permission, Some(&kind_config.kind.id())));
        }
    }

    fn use_kind(
        &mut self,
        definition: &OperatorDefinition,
        kind: &KindRef,
        config: &HandlerConfig,
        location: StateLocation,
    ) {
        let needs = &config.needs;
        let keeps_state = location != StateLocation::Memory && config.has(|on| !matches!(on, On::Event));
        self.on(kind, "", &["list", "watch"]);
        // Nobody can tell here whether another operator's kind has the status subresource.
        if keeps_state || needs.edits || needs.writes_status && location != StateLocation::Status {
            self.on(kind, "", &["patch"]);
        }
        if needs.writes_status || keeps_state && location == StateLocation::Status {
            self.on(kind, "status", &["patch"]);
        }
        let is_selected = !definition.options.share.is_empty()
            || definition.options.kinds.get(&kind.id()).is_some_and(|kind| !kind.select.is_empty());
        if keeps_state || needs.edits || needs.writes_status || is_selected || !needs.children.is_empty() {
            self.on(kind, "", &["get"]);
        }
        if !needs.children.is_empty() {
            // Some clusters demand this for an owner reference that blocks the owner's deletion.
            self.on(kind, "finalizers", &["update"]);
        }
        self.post_events(definition, kind, location != StateLocation::Memory || needs.events);
    }

    fn post_events(&mut self, definition: &OperatorDefinition, kind: &KindRef, is_wanted: bool) {
        let permissions = Permission::on(&KindRef::of::<Event>(), "", &["create", "patch"]);
        for permission in permissions.iter().filter(|_| is_wanted && definition.options.settings.events) {
            match kind.namespaced {
                true => self.add_where_served(permission),
                false => self.add(Some("default"), permission, None),
            }
        }
    }

    fn add_needs(&mut self, needs: &Needs) {
        needs.caches.iter().for_each(|kind| self.on(kind, "", &["list", "watch"]));
        needs
            .children
            .iter()
            .for_each(|kind| self.on(kind, "", &["get", "list", "watch", "create", "patch", "delete"]));
        needs.lookups.iter().for_each(|kind| self.on(kind, "", &["get", "list", "watch"]));
        needs.permissions.iter().chain(&escalations(needs)).for_each(|permission| self.add_where_served(permission));
    }

    /// The `Api` of a webhook, or of a function without an object, is in the operator's own namespace.
    fn add_needs_in_own_namespace(&mut self, needs: &Needs, own_namespace: &str) {
        needs
            .permissions
            .iter()
            .for_each(|permission| self.add(Some(own_namespace).filter(|_| permission.namespaced), permission, None));
    }

    #[cfg(feature = "webhooks")]
    fn serve_webhooks(&mut self, definition: &OperatorDefinition, own_namespace: &str) {
        for origin in definition.webhooks.origins() {
            // It reads each object anew, so it watches none.
            origin.needs.lookups.iter().for_each(|kind| self.on(kind, "", &["get"]));
            self.add_needs(&Needs { lookups: Vec::new(), ..origin.needs.clone() });
            self.add_needs_in_own_namespace(&origin.needs, own_namespace);
        }
        for rule in deploy::rights(&definition.webhooks) {
            let names: Vec<_> = rule.resource_names.iter().map(|name| Some(&**name)).collect();
            for permission in Permission::named(rule.group, &rule.resource, rule.in_own_namespace, rule.verbs) {
                for name in if names.is_empty() { &[None][..] } else { &names } {
                    self.add(Some(own_namespace).filter(|_| rule.in_own_namespace), &permission, *name);
                }
            }
        }
    }

    fn on(&mut self, kind: &KindRef, subresource: &str, verbs: &[&str]) {
        Permission::on(kind, subresource, verbs).iter().for_each(|permission| self.add_where_served(permission));
    }

    fn add_where_served(&mut self, permission: &Permission) {
        if !permission.namespaced || self.served.is_empty() {
            return self.add(None, permission, None);
        }
        self.served.clone().iter().for_each(|namespace| self.add(Some(namespace), permission, None));
    }

    fn add(&mut self, namespace: Option<&str>, permission: &Permission, name: Option<&str>) {
        let Permission { group, resource, verb, .. } = permission.clone();
        self.grants.insert(Grant {
            namespace: namespace.map(Into::into),
            group,
            resource,
            name: name.map(Into::into),
            verb,
        });
    }
}

/// What the `migrate` command needs for one kind.
pub(crate) fn migration(kind: &KindRef) -> BTreeSet<Grant> {
    let grant = |group: &str, resource: &str, name, verb: &str| Grant {
        namespace: None,
        group: group.into(),
        resource: resource.into(),
        name,
        verb: verb.into(),
    };
    let on_objects =
        ["get", "list", "patch"].map(|verb| grant(&kind.resource.group, &kind.resource.plural, None, verb));
    let on_crd = [("customresourcedefinitions", "get"), ("customresourcedefinitions/status", "patch")]
        .map(|(resource, verb)| grant("apiextensions.k8s.io", resource, Some(kind.id()), verb));
    on_objects.into_iter().chain(on_crd).collect()
}

/// The server lets a client grant only the rights that it has itself, unless it has these. A handler with `rbac(…)` is
/// taken to name what it grants.
pub(super) fn escalations(needs: &Needs) -> Vec<Permission> {
    const RBAC: &str = "rbac.authorization.k8s.io";
    let made = needs.children.iter().filter(|kind| kind.resource.group == RBAC && needs.permissions.is_empty());
    let on = |resource, namespaced, verb| Permission::named(RBAC, resource, namespaced, &[verb]);
    made.flat_map(|kind| match &*kind.resource.plural {
        "rolebindings" => [on("roles", true, "bind"), on("clusterroles", true, "bind")].concat(),
        "clusterrolebindings" => on("clusterroles", false, "bind"),
        roles => on(roles, kind.namespaced, "escalate"),
    })
    .collect()
}

#[cfg(all(test, feature = "webhooks"))]
mod tests {
    use super::*;
    use crate::{
        handler::{any::AnyHandler, global::GlobalHandler, rbac::Rbac},
        manager::definition::Options,
        webhook::builder::Webhook,
    };
    use k8s_openapi::api::core::v1::{ConfigMap, Pod};

    /// Where an operator in `own_namespace` that serves `prod` may use `resource`.
    fn places(handler: impl Into<AnyHandler>, resource: &str) -> Vec<String> {
        let options = Options { namespaces: vec!["prod".into()], ..Options::default() };
        let definition = OperatorDefinition::new("op", options, vec![handler.into().item], Vec::new()).unwrap();
        let grants = Permissions::of(&definition, "home").grants.into_iter().filter(|grant| grant.resource == resource);
        grants.map(|grant| grant.namespace.unwrap_or("the cluster".into())).collect()
    }

    #[test]
    fn a_webhook_has_its_rights_where_its_api_is_too() {
        let webhook = Webhook::validate("check", |_: ConfigMap, _, ()| async { Ok(()) });
        assert_eq!(places(webhook.rbac(Rbac::on::<Pod>(&["get"]).subresource("log")), "pods/log"), ["home", "prod"]);
    }

    #[test]
    fn a_right_by_name_is_namespaced_unless_it_is_cluster_wide() {
        let start_up = |permissions| GlobalHandler::startup("count", |()| async { Ok(()) }).rbac(permissions);
        assert_eq!(places(start_up(Rbac::named("nodes", &["list"])), "nodes"), ["home"]);
        assert_eq!(places(start_up(Rbac::named("nodes", &["list"]).cluster_wide()), "nodes"), ["the cluster"]);
    }
}
