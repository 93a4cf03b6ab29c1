//! The least rights that an operator needs, derived from its handlers.

use super::blueprint::Blueprint;
#[cfg(feature = "webhooks")]
use crate::webhook::deploy;
use crate::{
    lease::place::Place,
    model::{
        kind::KindRef,
        needs::{Needs, Right},
        rules::{Home, Rules},
        spec::{On, Spec},
    },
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

pub(crate) struct Rights {
    pub(crate) grants: BTreeSet<Grant>,
    /// The `DynamicObject` handlers whose kind only a cluster could name, with what they select.
    pub(crate) unknown: Vec<(String, String)>,
    /// The namespaces in which a Role must grant what is namespaced; empty for a ClusterRole.
    served: Vec<String>,
}

impl Rights {
    /// `home` is the namespace that the operator runs in.
    pub(crate) fn of(blueprint: &Blueprint, home: &str) -> Self {
        let mut rights = Self { grants: BTreeSet::new(), unknown: Vec::new(), served: blueprint.scope.literal() };
        let options = &blueprint.options;
        for rules in blueprint.kinds.iter().map(|handled| &handled.rules) {
            rights.handle(blueprint, rules);
        }
        for spec in blueprint.specs() {
            if let Some(resources) = &spec.resources {
                match resources.as_kind() {
                    Some(kind) => rights.use_kind(blueprint, &kind, spec, Home::Annotation),
                    None => rights.unknown.push((spec.id.clone(), resources.to_string())),
                }
            }
            rights.meet(&spec.needs);
        }
        for (index, rules) in &blueprint.indexes {
            rights.on(&rules.kind, "", &["list", "watch"]);
            rights.meet(&index.described.spec.needs);
            rights.post_events(blueprint, &rules.kind, !rules.in_memory);
        }
        blueprint.globals.iter().for_each(|handler| rights.meet_at_home(&handler.needs, home));
        if !blueprint.scope.labels.is_empty() {
            rights.on(&KindRef::of::<Namespace>(), "", &["list", "watch"]);
        }
        if !options.election.standalone {
            let Place { namespace, name } =
                Place::new(&options.election, &blueprint.names.operator, &blueprint.scope, &options.share, home);
            for right in Right::named("coordination.k8s.io", "leases", true, &["get", "update", "create"]) {
                // RBAC cannot limit a creation to one name.
                rights.add(Some(&namespace), &right, Some(&*name).filter(|_| right.verb != "create"));
            }
        }
        #[cfg(feature = "webhooks")]
        rights.serve_webhooks(blueprint, home);
        rights
    }

    fn handle(&mut self, blueprint: &Blueprint, rules: &Rules) {
        for spec in &rules.handlers {
            self.use_kind(blueprint, &rules.kind, spec, rules.home());
        }
        if rules.home() == Home::Status && self.served.is_empty() {
            let crd = Right::named("apiextensions.k8s.io", "customresourcedefinitions", false, &["get"]);
            crd.iter().for_each(|right| self.add(None, right, Some(&rules.kind.id())));
        }
    }

    fn use_kind(&mut self, blueprint: &Blueprint, kind: &KindRef, spec: &Spec, home: Home) {
        let needs = &spec.needs;
        let keeps_state = home != Home::Memory && spec.has(|on| !matches!(on, On::Event));
        self.on(kind, "", &["list", "watch"]);
        // Nobody can tell here whether another operator's kind has the status subresource.
        if keeps_state || needs.edits || needs.writes_status && home != Home::Status {
            self.on(kind, "", &["patch"]);
        }
        if needs.writes_status || keeps_state && home == Home::Status {
            self.on(kind, "status", &["patch"]);
        }
        let is_selected = !blueprint.options.share.is_empty()
            || blueprint.options.kinds.get(&kind.id()).is_some_and(|kind| !kind.select.is_empty());
        if keeps_state || needs.edits || needs.writes_status || is_selected || !needs.children.is_empty() {
            self.on(kind, "", &["get"]);
        }
        if !needs.children.is_empty() {
            // Some clusters demand this for an owner reference that blocks the owner's deletion.
            self.on(kind, "finalizers", &["update"]);
        }
        self.post_events(blueprint, kind, home != Home::Memory || needs.events);
    }

    fn post_events(&mut self, blueprint: &Blueprint, kind: &KindRef, is_wanted: bool) {
        let rights = Right::on(&KindRef::of::<Event>(), "", &["create", "patch"]);
        for right in rights.iter().filter(|_| is_wanted && blueprint.options.settings.events) {
            match kind.namespaced {
                true => self.add_where_served(right),
                false => self.add(Some("default"), right, None),
            }
        }
    }

    fn meet(&mut self, needs: &Needs) {
        needs.caches.iter().for_each(|kind| self.on(kind, "", &["list", "watch"]));
        needs
            .children
            .iter()
            .for_each(|kind| self.on(kind, "", &["get", "list", "watch", "create", "patch", "delete"]));
        needs.rights.iter().for_each(|right| self.add_where_served(right));
    }

    /// The `Api` of a webhook, or of a function without an object, is in the operator's own namespace.
    fn meet_at_home(&mut self, needs: &Needs, home: &str) {
        needs.rights.iter().for_each(|right| self.add(Some(home).filter(|_| right.namespaced), right, None));
    }

    #[cfg(feature = "webhooks")]
    fn serve_webhooks(&mut self, blueprint: &Blueprint, home: &str) {
        for origin in blueprint.webhooks.origins() {
            self.meet(&origin.needs);
            self.meet_at_home(&origin.needs, home);
        }
        for rule in deploy::rights(&blueprint.webhooks) {
            let names: Vec<_> = rule.resource_names.iter().map(|name| Some(&**name)).collect();
            for right in Right::named(rule.group, &rule.resource, rule.in_own_namespace, rule.verbs) {
                for name in if names.is_empty() { &[None][..] } else { &names } {
                    self.add(Some(home).filter(|_| rule.in_own_namespace), &right, *name);
                }
            }
        }
    }

    fn on(&mut self, kind: &KindRef, subresource: &str, verbs: &[&str]) {
        Right::on(kind, subresource, verbs).iter().for_each(|right| self.add_where_served(right));
    }

    fn add_where_served(&mut self, right: &Right) {
        if !right.namespaced || self.served.is_empty() {
            return self.add(None, right, None);
        }
        self.served.clone().iter().for_each(|namespace| self.add(Some(namespace), right, None));
    }

    fn add(&mut self, namespace: Option<&str>, right: &Right, name: Option<&str>) {
        let Right { group, resource, verb, .. } = right.clone();
        self.grants.insert(Grant {
            namespace: namespace.map(Into::into),
            group,
            resource,
            name: name.map(Into::into),
            verb,
        });
    }
}

#[cfg(all(test, feature = "webhooks"))]
mod tests {
    use super::*;
    use crate::{
        engine::blueprint::Options,
        handler::{AnyHandler, global::GlobalHandler, rbac::Rbac},
        webhook::builder::Webhook,
    };
    use k8s_openapi::api::core::v1::{ConfigMap, Pod};

    /// Where an operator in `home` that serves `prod` may use `resource`.
    fn places(handler: impl Into<AnyHandler>, resource: &str) -> Vec<String> {
        let options = Options { namespaces: vec!["prod".into()], ..Options::default() };
        let blueprint = Blueprint::new("op", options, vec![handler.into().item], Vec::new()).unwrap();
        let grants = Rights::of(&blueprint, "home").grants.into_iter().filter(|grant| grant.resource == resource);
        grants.map(|grant| grant.namespace.unwrap_or("the cluster".into())).collect()
    }

    #[test]
    fn a_webhook_has_its_rights_where_its_api_is_too() {
        let webhook = Webhook::validate("check", |_: ConfigMap, _, ()| async { Ok(()) });
        assert_eq!(places(webhook.rbac(Rbac::on::<Pod>(&["get"]).subresource("log")), "pods/log"), ["home", "prod"]);
    }

    #[test]
    fn a_right_by_name_is_namespaced_unless_it_is_cluster_wide() {
        let start_up = |rights| GlobalHandler::startup("count", |()| async { Ok(()) }).rbac(rights);
        assert_eq!(places(start_up(Rbac::named("nodes", &["list"])), "nodes"), ["home"]);
        assert_eq!(places(start_up(Rbac::named("nodes", &["list"]).cluster_wide()), "nodes"), ["the cluster"]);
    }
}
