//! Serves the kinds of `DynamicObject` handlers as they appear in the cluster, and lets go of them as they vanish.

use super::{
    definition::{KindDefinition, OperatorDefinition},
    watches::{Watches, follow, server_selector},
    workers::ControllerSet,
};
use crate::controller::kind::Controller;
use crate::{
    cache::store::Store,
    client::{connection::Connection, discovery_cache::DiscoveryCache, log_throttle::LogThrottle},
    config::{
        handler::{HandlerConfig, On},
        kind::KindConfig,
        resources::Discovered,
    },
    controller::memory::ObjectMemory,
    error::{OperatorError, fatal},
    object::{cached::Key, kind::KindRef},
};
use std::{
    collections::{BTreeMap, HashMap, HashSet},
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
            let mut complain = |problem: &str| {
                problems.push(format!("the resource \"{resources}\" of the handler {} {problem}", handler.id))
            };
            let chosen = resources.choose(listed).inspect(|chosen| {
                if chosen.is_empty() {
                    complain("matches no kind in the cluster yet; waiting for one");
                }
            });
            for found in chosen.inspect_err(|problem| complain(problem)).unwrap_or_default() {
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
                    complain(&format!(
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
            self.arrange(kind, |handler| handler_configs.iter().any(|chosen| std::ptr::eq(*chosen, handler)))
        });
        (arranged.filter_map(|handled| handled.map_err(|error| problems.push(error.0)).ok()).collect(), problems)
    }
}

struct Serving {
    controller: Arc<Controller>,
    _tasks: JoinSet<()>,
    /// Its last objects' deletions get one more round to be handled.
    was_missing: bool,
}

pub(super) async fn serve(
    definition: Arc<OperatorDefinition>,
    watches: Watches,
    term: Arc<ControllerSet>,
    started: impl Send,
) {
    let (mut discovered, mut throttle, mut started) =
        (DiscoveryCache::default(), LogThrottle::default(), Some(started));
    let (mut serving, mut said) = (BTreeMap::<String, Serving>::new(), HashSet::new());
    loop {
        match discovered.refresh(&term.cluster.connection).await {
            Err(error) if throttle.should_log(error.code()) => {
                tracing::error!("cannot discover the cluster's kinds: {error}. Trying again")
            }
            Err(_) => {}
            Ok(is_changed) => {
                throttle.recover();
                serving.retain(|id, serving| {
                    let is_missing = !discovered.may_have(&serving.controller.context.kind_config.kind);
                    let is_over = is_missing && std::mem::replace(&mut serving.was_missing, is_missing);
                    serving.was_missing = is_missing;
                    if is_over {
                        tracing::info!("{id} is no longer served by the cluster");
                        term.dismiss(&serving.controller);
                    }
                    !is_over
                });
                if is_changed {
                    let (kinds, problems) = definition.kinds_to_serve(&discovered.kinds());
                    problems
                        .iter()
                        .filter(|problem| !said.contains(*problem))
                        .for_each(|problem| tracing::warn!("{problem}"));
                    said = problems.into_iter().collect();
                    let mut carried = stop_changed(&mut serving, &kinds, &discovered, &term).await;
                    for handled in kinds.into_iter().filter(|handled| !discovered.is_stale(&handled.kind_config.kind)) {
                        let carried = carried.remove(&handled.kind_config.kind.id()).unwrap_or_default();
                        serving
                            .entry(handled.kind_config.kind.id())
                            .or_insert_with(|| begin(&definition, &watches, &term, handled, carried));
                    }
                }
                drop(started.take());
            }
        }
        if serving.values().any(|serving| serving.was_missing) {
            // A kind may come back in another version, which the next round must see as a change.
            discovered.forget_tags();
        }
        tokio::time::sleep(term.cluster.settings.backoff.scaled(POLL)).await;
    }
}

/// Stops the kinds whose handlers are others in `kinds`, as when a CRD has gained a category.
async fn stop_changed(
    serving: &mut BTreeMap<String, Serving>,
    kinds: &[KindDefinition],
    discovered: &DiscoveryCache,
    term: &ControllerSet,
) -> HashMap<String, HashMap<Key, ObjectMemory>> {
    let next =
        |id: &str| kinds.iter().map(|handled| &*handled.kind_config).find(|kind_config| kind_config.kind.id() == id);
    let ids = |kind_config: &KindConfig| {
        kind_config.handlers.iter().map(|handler| (handler.id.clone(), handler.source)).collect::<Vec<_>>()
    };
    let has_changed = |id: &String, serving: &mut Serving| {
        let kind_config = &serving.controller.context.kind_config;
        !serving.was_missing && !discovered.is_stale(&kind_config.kind) && next(id).map(ids) != Some(ids(kind_config))
    };
    let mut carried = HashMap::new();
    for (id, old) in serving.extract_if(.., has_changed).collect::<Vec<_>>() {
        tracing::info!("{id} has other handlers now, as its CRD has changed");
        carried.insert(id.clone(), old.controller.drain(next(&id)).await);
        term.dismiss(&old.controller);
    }
    carried
}

fn begin(
    definition: &OperatorDefinition,
    watches: &Watches,
    term: &Arc<ControllerSet>,
    handled: KindDefinition,
    carried: HashMap<Key, ObjectMemory>,
) -> Serving {
    let (kind_config, mut tasks) = (handled.kind_config.clone(), JoinSet::new());
    let selector = server_selector(definition, &kind_config);
    // A typed kind's watch runs already, and has inspected it.
    let is_typed = definition.kinds.iter().any(|typed| {
        typed.kind_config.kind == kind_config.kind && server_selector(definition, &typed.kind_config) == selector
    });
    let store = watches.find(&kind_config.kind, &selector).filter(|_| is_typed).cloned().unwrap_or_else(|| {
        let store = Store::new(kind_config.kind.clone(), selector.clone(), &definition.scope.literal());
        follow(definition, &term.cluster.connection, &store, Some(&kind_config), &mut tasks);
        store
    });
    tracing::debug!("serving {}", kind_config.kind.id());
    let (controller, running) = term.serve(definition, watches, handled, store, carried);
    tasks.spawn(running);
    Serving { controller, _tasks: tasks, was_missing: false }
}
