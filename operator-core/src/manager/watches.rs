//! Which stores an operator needs, so that each kind is watched once, and the tasks that fill them.

use super::definition::OperatorDefinition;
use crate::{
    cache::{
        named::NamedObjects,
        store::Store,
        watcher::{Inspection, Watch},
    },
    client::connection::Connection,
    config::{
        child::ChildOptions,
        handler::{HandlerConfig, On},
        kind::{KindConfig, StateLocation},
    },
    context::stores::Stores,
    object::{kind::KindRef, selector::Selector},
};
use k8s_openapi::api::core::v1::Namespace;
use kube::core::PartialObjectMeta;
use std::{sync::Arc, time::Duration};
use tokio::task::JoinSet;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

#[derive(Clone)]
pub(crate) struct Watches {
    pub(crate) stores: Stores,
    pub(super) is_sharded: bool,
}

/// What the server may leave out of a handled kind's watch.
pub(crate) fn server_selector(definition: &OperatorDefinition, kind_config: &KindConfig) -> Selector {
    // An object that leaves a selector unseen would keep our finalizer and miss its cleanup.
    let is_safe = !kind_config.may_add_finalizer()
        && !kind_config
            .handlers
            .iter()
            .any(|handler| handler.is_declarative() || handler.has(|on| matches!(on, On::Delete { .. })));
    if is_safe { definition.options.share.and(&kind_config.select) } else { definition.options.share.clone() }
}

impl Watches {
    pub(crate) fn new(definition: &OperatorDefinition) -> Self {
        let unselected = Selector::default();
        let labelled = Selector::existing(&definition.names.parent);
        let handler_configs = || definition.handler_configs();
        let read_whole = || {
            handler_configs()
                .map(|handler| &handler.needs)
                .chain(definition.webhook_needs())
                .flat_map(|needs| &needs.caches)
        };
        let namespaces = (!definition.scope.labels.is_empty()).then(KindRef::of::<PartialObjectMeta<Namespace>>);
        let handled = definition
            .kinds
            .iter()
            .map(|kind| (kind.kind_config.kind.clone(), server_selector(definition, &kind.kind_config)));
        let cached = read_whole()
            .chain(&namespaces)
            .chain(definition.indexes.iter().map(|(_, kind_config)| &kind_config.kind))
            .map(|kind| (kind.clone(), unselected.clone()));
        let children =
            handler_configs().flat_map(|handler| &handler.needs.children).map(|kind| (whole(kind), labelled.clone()));
        // The widest first, so that the narrower ones can share them.
        let mut wanted: Vec<_> = handled.chain(cached).chain(children).collect();
        wanted.sort_by_key(|(kind, selector)| (kind.metadata_only, !selector.is_empty()));
        let mut watches = Self { stores: Stores::default(), is_sharded: false };
        for (kind, selector) in wanted {
            let is_shared = watches.find(&kind, &selector).is_some()
                || selector == labelled && watches.find(&kind, &unselected).is_some();
            if !is_shared {
                watches.stores.all.push(Store::new(kind, selector, &definition.scope.literal()));
            }
        }
        let serving = |kind: &KindRef, selector: &Selector| {
            watches.find(kind, selector).or(watches.find(kind, &unselected)).cloned()
        };
        let caches = read_whole().filter_map(|kind| Some((kind.clone(), serving(kind, &unselected)?))).collect();
        let children = handler_configs()
            .flat_map(|handler| &handler.needs.children)
            .filter_map(|kind| Some((kind.clone(), serving(&whole(kind), &labelled)?)))
            .collect();
        let namespaces = namespaces.and_then(|kind| serving(&kind, &unselected));
        let indexes = definition.indexes.iter();
        let indexes =
            indexes.filter_map(|(index, config)| Some((index.table, serving(&config.kind, &unselected)?))).collect();
        let mut stores = Stores { caches, children, indexes, all: watches.stores.all, namespaces, lookups: Vec::new() };
        for kind in handler_configs().flat_map(|handler| &handler.needs.lookups) {
            if stores.lookup(kind).is_none() {
                stores.lookups.push(NamedObjects::new(kind.clone(), &definition.scope.literal()));
            }
        }
        Self { stores, is_sharded: false }
    }

    /// Has the stores of ConfigMaps and Secrets keep only a digest of long data, if nothing but `#[child]` uses them.
    pub(super) fn leave_out_unread_data(&self, definition: &OperatorDefinition) {
        for (kind, store) in &self.stores.children {
            let is_it = |other: &KindRef| other.resource == kind.resource;
            let has_test = |options: &ChildOptions| options.adopt_when.is_some() || options.ready_when.is_some();
            let reads = |handler: &HandlerConfig| {
                handler.kind.iter().chain(&handler.needs.read_children).any(is_it)
                    || handler.child_kind.iter().any(is_it) && handler.child_options().any(has_test)
            };
            let is_read = store.selector.is_empty() || definition.handler_configs().any(reads);
            if !is_read && (kind.is_secret() || kind.is("", "ConfigMap")) {
                store.without_data.get_or_init(Default::default);
            }
        }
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

    /// Begins when this process first leads, or once this looks like a standby. Dropping the task ends the watches.
    ///
    /// A list from before the Lease was acquired must be checked by a second one, so a free Lease is acquired first.
    pub(super) fn start(
        &self,
        definition: &Arc<OperatorDefinition>,
        connection: &Arc<Connection>,
        has_begun: CancellationToken,
    ) -> AbortOnDropHandle<()> {
        const ELECTION: Duration = Duration::from_millis(250);
        let (watches, definition, connection) = (self.clone(), definition.clone(), connection.clone());
        AbortOnDropHandle::new(tokio::spawn(async move {
            let _ = tokio::time::timeout(ELECTION, has_begun.cancelled()).await;
            let _tasks = watches.follow_all(&definition, &connection, |_| true);
            std::future::pending().await
        }))
    }

    /// `is_inspected` chooses the handled kinds whose CRD and subresources are checked.
    pub(super) fn follow_all(
        &self,
        definition: &OperatorDefinition,
        connection: &Arc<Connection>,
        is_inspected: fn(&KindConfig) -> bool,
    ) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        for store in &self.stores.all {
            let is_served_here = |kind_config: &&KindConfig| {
                self.find(&kind_config.kind, &server_selector(definition, kind_config))
                    .is_some_and(|found| Arc::ptr_eq(found, store))
            };
            let kind_config = definition.kinds.iter().map(|kind| &*kind.kind_config).find(is_served_here);
            follow(definition, connection, store, kind_config.filter(|config| is_inspected(config)), &mut tasks);
        }
        for named in &self.stores.lookups {
            for watch in watches_of(definition, connection, &named.store) {
                tasks.spawn(Watch { named: Some(named.clone()), ..watch }.run());
            }
            tasks.spawn(named.clone().keep_current(connection.clone()));
        }
        tasks
    }
}

/// Drift is judged on the whole child.
fn whole(kind: &KindRef) -> KindRef {
    KindRef { metadata_only: false, ..kind.clone() }
}

pub(super) fn follow(
    definition: &OperatorDefinition,
    connection: &Arc<Connection>,
    store: &Arc<Store>,
    kind_config: Option<&KindConfig>,
    tasks: &mut JoinSet<()>,
) {
    let has_baselines = |config: &KindConfig| config.handlers.iter().any(|handler| handler.watched().next().is_some());
    let inspection = match kind_config {
        None => Inspection::None,
        Some(config) if config.state_location() == StateLocation::Status => Inspection::StateField,
        Some(config) if config.trusts_generation() && has_baselines(config) => Inspection::Defaults,
        Some(_) => Inspection::Subresources,
    };
    for watch in watches_of(definition, connection, store) {
        tasks.spawn(Watch { inspection, ..watch }.run());
    }
}

fn watches_of(definition: &OperatorDefinition, connection: &Arc<Connection>, store: &Arc<Store>) -> Vec<Watch> {
    let watch = |part| Watch {
        connection: connection.clone(),
        store: store.clone(),
        named: None,
        part,
        inspection: Inspection::None,
        cluster_wide: definition.scope.literal().is_empty(),
        silence_limit: definition.options.settings.watch_timeout,
    };
    (0..store.namespaces.len()).map(watch).collect()
}
