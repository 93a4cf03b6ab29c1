//! Serves the kinds of `DynamicObject` handlers as they appear in the cluster, and lets go of them as they vanish.

use super::{
    controllers::{ControllerSet, Starting},
    definition::{KindDefinition, OperatorDefinition},
    watches::{follow, server_selector},
};
use crate::{
    cache::store::Store,
    client::{connection::Connection, discovery_cache::DiscoveryCache, log_throttle::LogThrottle},
    config::{
        handler::{HandlerConfig, On},
        kind::KindConfig,
        resources::Discovered,
    },
    controller::{kind::Controller, memory::ObjectMemory},
    error::{OperatorError, fatal},
    object::{cached::Key, kind::KindRef},
};
use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};
use tokio::task::JoinSet;

/// Asking needs no right, unlike watching CRDs, and an unchanged answer is a few bytes.
const POLL: Duration = Duration::from_secs(5);

impl OperatorDefinition {
    pub(crate) fn is_dynamic(&self) -> bool {
        self.handler_configs().any(|handler| handler.resources.is_some())
    }

    /// The kinds that have handlers in this cluster. Only `DynamicObject` handlers cost a request.
    pub(crate) async fn discover(&self, connection: &Connection) -> Result<Vec<KindDefinition>, OperatorError> {
        if !self.is_dynamic() {
            return Ok(self.kinds.clone());
        }
        let mut discovered = DiscoveryCache::default();
        discovered.refresh(connection).await.map_err(|error| fatal!("cannot discover the cluster's kinds: {error}"))?;
        Ok(self.kinds_to_serve(&discovered.kinds()).0)
    }

    /// The kinds to serve in a cluster that has `listed`, and what stands in the way of serving others.
    pub(crate) fn kinds_to_serve(&self, listed: &[Discovered]) -> (Vec<KindDefinition>, Vec<String>) {
        let is_listed = |kind: &&KindRef| listed.iter().any(|found| found.kind.resource == kind.resource);
        let typed = self.kinds.iter().map(|handled| &handled.kind_config.kind);
        let mut kinds: BTreeMap<_, _> =
            typed.clone().map(|kind| (kind.id(), (kind.clone(), Vec::<&HandlerConfig>::new()))).collect();
        let mut problems = Vec::new();
        let mut dynamic: Vec<_> =
            self.handler_configs().filter_map(|handler| Some((handler, handler.resources.as_ref()?))).collect();
        dynamic.sort_by_key(|(_, resources)| !resources.has_version());
        for (handler, resources) in dynamic {
            let mut report = |problem: &str| {
                problems.push(format!("the resource \"{resources}\" of the handler {} {problem}", handler.id))
            };
            let chosen = resources.choose(listed).inspect(|chosen| {
                if chosen.is_empty() {
                    report("matches no kind in the cluster yet; waiting for one");
                }
            });
            for found in chosen.inspect_err(|problem| report(&problem.to_string())).unwrap_or_default() {
                let (id, options) =
                    (found.kind.id(), self.options.kinds.get(&found.kind.id()).cloned().unwrap_or_default());
                // A wildcard reaches neither beyond an operator's Roles nor to kinds where no progress can be kept.
                let is_beyond = !found.kind.namespaced && !self.scope.literal().is_empty();
                let is_read_only = handler.has(|on| !matches!(on, On::Event))
                    && !options.in_memory
                    && !found.verbs.iter().any(|verb| verb == "patch");
                if options.skip || !resources.is_named() && (is_beyond || is_read_only) {
                    continue;
                }
                let (kind, handler_configs) = kinds.entry(id).or_insert_with(|| (found.kind.clone(), Vec::new()));
                if resources.has_version() && kind.resource != found.kind.resource {
                    report(&format!(
                        "is not served, as other handlers take that kind in {}. Give them all one version",
                        kind.resource.version
                    ));
                } else {
                    handler_configs.push(handler);
                }
            }
        }
        let served = kinds.into_values().filter(|(kind, _)| is_listed(&kind));
        let arranged = served.map(|(kind, handler_configs)| {
            self.build_kind(kind, |handler| handler_configs.iter().any(|chosen| std::ptr::eq(*chosen, handler)))
        });
        (arranged.filter_map(|handled| handled.map_err(|error| problems.push(error.0)).ok()).collect(), problems)
    }
}

struct ServedKind {
    controller: Arc<Controller>,
    _tasks: JoinSet<()>,
    /// The cluster no longer has the kind. The deletions of its last objects get one more round to be handled.
    was_missing: bool,
}

/// The kinds that are served, by their id.
struct ServedKinds {
    controllers: Arc<ControllerSet>,
    discovered: DiscoveryCache,
    kinds: BTreeMap<String, ServedKind>,
    /// What the log has said of the kinds that are not served.
    problems: Vec<String>,
}

pub(super) async fn serve(controllers: Arc<ControllerSet>, starting: Starting) {
    let (cluster, (discovered, kinds, problems)) = (controllers.cluster.clone(), Default::default());
    let mut served = ServedKinds { controllers, discovered, kinds, problems };
    let (mut throttle, mut starting) = (LogThrottle::default(), Some(starting));
    loop {
        match served.discovered.refresh(&cluster.connection).await {
            Err(error) if throttle.should_log(error.code()) => {
                tracing::error!("cannot discover the cluster's kinds: {error}. Trying again")
            }
            Err(_) => {}
            Ok(is_changed) => {
                throttle.recover();
                served.remove_missing();
                if is_changed {
                    served.update().await;
                }
                drop(starting.take());
            }
        }
        if served.kinds.values().any(|kind| kind.was_missing) {
            // A kind may come back in another version, which the next round must see as a change.
            served.discovered.forget_tags();
        }
        tokio::time::sleep(cluster.settings.backoff.scaled(POLL)).await;
    }
}

impl ServedKinds {
    fn remove_missing(&mut self) {
        self.kinds.retain(|id, served| {
            let is_missing = !self.discovered.may_have(&served.controller.context.config.kind);
            let is_over = std::mem::replace(&mut served.was_missing, is_missing) && is_missing;
            if is_over {
                tracing::info!("{id} is no longer served by the cluster");
                self.controllers.remove(&served.controller);
            }
            !is_over
        });
    }

    async fn update(&mut self) {
        let (wanted, problems) = self.controllers.definition.kinds_to_serve(&self.discovered.kinds());
        problems
            .iter()
            .filter(|problem| !self.problems.contains(problem))
            .for_each(|problem| tracing::warn!("{problem}"));
        self.problems = problems;
        let _restarting = self.controllers.starting();
        let mut memories = self.stop_changed(&wanted).await;
        for kind in wanted.into_iter().filter(|kind| !self.discovered.is_stale(&kind.kind_config.kind)) {
            let id = kind.kind_config.kind.id();
            let memories = memories.remove(&id).unwrap_or_default();
            self.kinds.entry(id).or_insert_with(|| start(&self.controllers, kind, memories));
        }
    }

    /// Stops the kinds that have other handlers in `wanted`, as when a CRD has gained a category. Returns their
    /// objects' memories.
    async fn stop_changed(&mut self, wanted: &[KindDefinition]) -> HashMap<String, HashMap<Key, ObjectMemory>> {
        let next = |id: &str| wanted.iter().map(|kind| &*kind.kind_config).find(|config| config.kind.id() == id);
        let handlers = |config: &KindConfig| {
            Vec::from_iter(config.handlers.iter().map(|handler| (handler.id.clone(), handler.source)))
        };
        let has_changed = |id: &String, served: &mut ServedKind| {
            let config = &served.controller.context.config;
            !served.was_missing
                && !self.discovered.is_stale(&config.kind)
                && next(id).map(handlers) != Some(handlers(config))
        };
        let mut memories = HashMap::new();
        for (id, old) in self.kinds.extract_if(.., has_changed).collect::<Vec<_>>() {
            tracing::info!("{id} has other handlers now, as its CRD has changed");
            memories.insert(id.clone(), old.controller.stop(next(&id)).await);
            self.controllers.remove(&old.controller);
        }
        memories
    }
}

fn start(controllers: &Arc<ControllerSet>, kind: KindDefinition, memories: HashMap<Key, ObjectMemory>) -> ServedKind {
    let ControllerSet { definition, watches, cluster, .. } = &**controllers;
    let (config, mut tasks) = (kind.kind_config.clone(), JoinSet::new());
    let selector = server_selector(definition, &config);
    // A typed kind's watch runs already, and has inspected it.
    let mut typed = definition.kinds.iter().map(|typed| &typed.kind_config);
    let is_typed = typed.any(|typed| typed.kind == config.kind && server_selector(definition, typed) == selector);
    let store = watches.find(&config.kind, &selector).filter(|_| is_typed).cloned().unwrap_or_else(|| {
        let store = Store::new(config.kind.clone(), selector.clone(), &definition.scope.literal());
        follow(definition, &cluster.connection, &store, Some(&config), &mut tasks);
        store
    });
    tracing::debug!("serving {}", config.kind.id());
    let (controller, running) = controllers.add(kind, store, memories);
    tasks.spawn(running);
    ServedKind { controller, _tasks: tasks, was_missing: false }
}
