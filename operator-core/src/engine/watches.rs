//! Which stores an operator needs, so that each kind is watched once, and the tasks that fill them.

use super::blueprint::Blueprint;
use crate::{
    api::connection::Connection,
    cache::store::Store,
    model::{
        kind::KindRef,
        rules::{Home, Rules},
        selector::Selector,
        spec::On,
    },
    run::env::Stores,
    watch::{Inspection, Watch},
};
use k8s_openapi::api::core::v1::Namespace;
use kube::core::PartialObjectMeta;
use std::{sync::Arc, time::Duration};
use tokio::task::JoinSet;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

#[derive(Clone)]
pub(crate) struct Watches {
    pub(crate) stores: Stores,
    /// For a scope that goes by the namespaces' labels.
    pub(crate) namespaces: Option<Arc<Store>>,
}

/// What the server may leave out of a handled kind's watch.
pub(crate) fn server_selector(blueprint: &Blueprint, rules: &Rules) -> Selector {
    // An object that leaves a selector unseen would keep our finalizer and miss its cleanup.
    let is_safe = !rules.may_hold()
        && !rules.handlers.iter().any(|spec| spec.returns_children || spec.has(|on| matches!(on, On::Delete { .. })));
    if is_safe { blueprint.options.share.and(&rules.select) } else { blueprint.options.share.clone() }
}

impl Watches {
    pub(crate) fn new(blueprint: &Blueprint) -> Self {
        let unselected = Selector::default();
        let labelled = Selector::existing(&blueprint.names.parent);
        let specs = || blueprint.specs();
        let namespaces = (!blueprint.scope.labels.is_empty()).then(KindRef::of::<PartialObjectMeta<Namespace>>);
        let handled =
            blueprint.kinds.iter().map(|kind| (kind.rules.kind.clone(), server_selector(blueprint, &kind.rules)));
        let cached = specs()
            .flat_map(|spec| &spec.needs.caches)
            .chain(&namespaces)
            .chain(blueprint.indexes.iter().map(|(_, rules)| &rules.kind))
            .map(|kind| (kind.clone(), unselected.clone()));
        let children = specs().flat_map(|spec| &spec.needs.children).map(|kind| (whole(kind), labelled.clone()));
        // The widest first, so that the narrower ones can share them.
        let mut wanted: Vec<_> = handled.chain(cached).chain(children).collect();
        wanted.sort_by_key(|(kind, selector)| (kind.metadata_only, !selector.is_empty()));
        let mut watches = Self { stores: Stores::default(), namespaces: None };
        for (kind, selector) in wanted {
            let is_shared = watches.find(&kind, &selector).is_some()
                || selector == labelled && watches.find(&kind, &unselected).is_some();
            if !is_shared {
                watches.stores.all.push(Store::new(kind, selector, &blueprint.scope.literal()));
            }
        }
        let serving = |kind: &KindRef, selector: &Selector| {
            watches.find(kind, selector).or(watches.find(kind, &unselected)).cloned()
        };
        let caches = specs()
            .flat_map(|spec| &spec.needs.caches)
            .filter_map(|kind| Some((kind.clone(), serving(kind, &unselected)?)))
            .collect();
        let children = specs()
            .flat_map(|spec| &spec.needs.children)
            .filter_map(|kind| Some((kind.clone(), serving(&whole(kind), &labelled)?)))
            .collect();
        let namespaces = namespaces.and_then(|kind| serving(&kind, &unselected));
        Self { stores: Stores { caches, children, all: watches.stores.all }, namespaces }
    }

    /// A store of whole objects also serves those who want only the metadata.
    pub(crate) fn find(&self, kind: &KindRef, selector: &Selector) -> Option<&Arc<Store>> {
        let serves = |store: &&Arc<Store>| {
            store.kind.resource == kind.resource
                && (kind.metadata_only || !store.kind.metadata_only)
                && store.selector == *selector
        };
        self.stores.all.iter().find(serves)
    }

    /// Begins when the first term has, or once this looks like a standby. Dropping the task ends the watches.
    ///
    /// A list from before the Lease was won has to be checked by a second one, which a free Lease can spare.
    pub(super) fn start(
        &self,
        blueprint: &Arc<Blueprint>,
        connection: &Arc<Connection>,
        has_begun: CancellationToken,
    ) -> AbortOnDropHandle<()> {
        const ELECTION: Duration = Duration::from_millis(250);
        let (watches, blueprint, connection) = (self.clone(), blueprint.clone(), connection.clone());
        AbortOnDropHandle::new(tokio::spawn(async move {
            let _ = tokio::time::timeout(ELECTION, has_begun.cancelled()).await;
            let _tasks = watches.follow_all(&blueprint, &connection);
            std::future::pending().await
        }))
    }

    fn follow_all(&self, blueprint: &Blueprint, connection: &Arc<Connection>) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        for store in &self.stores.all {
            let is_served_here = |rules: &&Rules| {
                self.find(&rules.kind, &server_selector(blueprint, rules))
                    .is_some_and(|found| Arc::ptr_eq(found, store))
            };
            let rules = blueprint.kinds.iter().map(|kind| &*kind.rules).find(is_served_here);
            follow(blueprint, connection, store, rules, &mut tasks);
        }
        tasks
    }
}

/// Drift is judged on the whole child.
fn whole(kind: &KindRef) -> KindRef {
    KindRef { metadata_only: false, ..kind.clone() }
}

pub(super) fn follow(
    blueprint: &Blueprint,
    connection: &Arc<Connection>,
    store: &Arc<Store>,
    rules: Option<&Rules>,
    tasks: &mut JoinSet<()>,
) {
    let inspection = match rules.map(Rules::home) {
        None => Inspection::None,
        Some(Home::Status) => Inspection::StateField,
        Some(_) => Inspection::Subresources,
    };
    for part in 0..store.namespaces.len() {
        let (cluster_wide, silence_limit) =
            (blueprint.scope.literal().is_empty(), blueprint.options.settings.watch_timeout);
        tasks.spawn(
            Watch {
                connection: connection.clone(),
                store: store.clone(),
                part,
                inspection,
                cluster_wide,
                silence_limit,
            }
            .run(),
        );
    }
}
