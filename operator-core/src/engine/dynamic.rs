//! Serves the kinds of `DynamicObject` handlers as they appear in the cluster, and lets go of them as they vanish.

use super::{
    blueprint::{Blueprint, Handled},
    controller::Controller,
    term::Term,
    watches::{Watches, follow, server_selector},
};
use crate::{
    api::{catalogue::Catalogue, connection::Connection, trouble::Trouble},
    cache::store::Store,
    model::{
        error::{OperatorError, fatal},
        kind::KindRef,
        object::Key,
        resources::Discovered,
        rules::Rules,
        spec::{On, Spec},
    },
    run::life::Life,
};
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};
use tokio::task::JoinSet;

/// Asking needs no right, unlike watching CRDs, and an unchanged answer is a few bytes.
const POLL: Duration = Duration::from_secs(5);

impl Blueprint {
    pub(crate) fn is_dynamic(&self) -> bool {
        self.specs().any(|spec| spec.resources.is_some())
    }

    /// The kinds that have handlers in this cluster. Only `DynamicObject` handlers cost a request.
    pub(crate) async fn discover(&self, connection: &Connection) -> Result<Vec<Handled>, OperatorError> {
        if !self.is_dynamic() {
            return Ok(self.kinds.clone());
        }
        let mut catalogue = Catalogue::default();
        catalogue.refresh(connection).await.map_err(|error| fatal!("cannot discover the cluster's kinds: {error}"))?;
        Ok(self.arrange_all(&catalogue.kinds()).0)
    }

    /// The kinds to serve in a cluster that has `listed`, and what stands in the way of serving others.
    pub(crate) fn arrange_all(&self, listed: &[Discovered]) -> (Vec<Handled>, Vec<String>) {
        let is_listed = |kind: &&KindRef| listed.iter().any(|found| found.kind.resource == kind.resource);
        let typed = self.kinds.iter().map(|handled| &handled.rules.kind);
        let mut kinds: BTreeMap<_, _> =
            typed.clone().map(|kind| (kind.id(), (kind.clone(), Vec::<&Spec>::new()))).collect();
        let mut problems = Vec::new();
        let mut dynamic: Vec<_> = self.specs().filter_map(|spec| Some((spec, spec.resources.as_ref()?))).collect();
        dynamic.sort_by_key(|(_, resources)| !resources.has_version());
        for (spec, resources) in dynamic {
            let mut complain = |problem: &str| {
                problems.push(format!("the resource \"{resources}\" of the handler {} {problem}", spec.id))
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
                let is_read_only = spec.has(|on| !matches!(on, On::Event))
                    && !options.in_memory
                    && !found.verbs.iter().any(|verb| verb == "patch");
                if options.skip || !resources.is_named() && (is_beyond || is_read_only) {
                    continue;
                }
                let (kind, specs) = kinds.entry(id).or_insert_with(|| (found.kind.clone(), Vec::new()));
                if resources.has_version() && kind.resource != found.kind.resource {
                    complain(&format!(
                        "is not served, as other handlers take that kind in {}. Give them all one version",
                        kind.resource.version
                    ));
                } else {
                    specs.push(spec);
                }
            }
        }
        let served = kinds.into_values().filter(|(kind, _)| is_listed(&kind));
        let arranged = served
            .map(|(kind, specs)| self.arrange(kind, |spec| specs.iter().any(|chosen| std::ptr::eq(*chosen, spec))));
        (arranged.filter_map(|handled| handled.map_err(|error| problems.push(error.0)).ok()).collect(), problems)
    }
}

struct Serving {
    controller: Arc<Controller>,
    _tasks: JoinSet<()>,
    /// Its last objects' deletions get one more round to be handled.
    was_missing: bool,
}

pub(super) async fn serve(blueprint: Arc<Blueprint>, watches: Watches, term: Arc<Term>, started: impl Send) {
    let (mut catalogue, mut trouble, mut started) = (Catalogue::default(), Trouble::default(), Some(started));
    let (mut serving, mut said) = (BTreeMap::<String, Serving>::new(), HashSet::new());
    loop {
        match catalogue.refresh(&term.env.connection).await {
            Err(error) if trouble.is_news(error.code()) => {
                tracing::error!("cannot discover the cluster's kinds: {error}. Trying again")
            }
            Err(_) => {}
            Ok(is_changed) => {
                trouble.recover();
                serving.retain(|id, serving| {
                    let is_missing = !catalogue.may_have(&serving.controller.served.rules.kind);
                    let is_over = is_missing && std::mem::replace(&mut serving.was_missing, is_missing);
                    serving.was_missing = is_missing;
                    if is_over {
                        tracing::info!("{id} is no longer served by the cluster");
                        term.dismiss(&serving.controller);
                    }
                    !is_over
                });
                if is_changed {
                    let (kinds, problems) = blueprint.arrange_all(&catalogue.kinds());
                    problems
                        .iter()
                        .filter(|problem| !said.contains(*problem))
                        .for_each(|problem| tracing::warn!("{problem}"));
                    said = problems.into_iter().collect();
                    let mut carried = stop_changed(&mut serving, &kinds, &catalogue, &term).await;
                    for handled in kinds.into_iter().filter(|handled| !catalogue.is_stale(&handled.rules.kind)) {
                        let carried = carried.remove(&handled.rules.kind.id()).unwrap_or_default();
                        serving
                            .entry(handled.rules.kind.id())
                            .or_insert_with(|| begin(&blueprint, &watches, &term, handled, carried));
                    }
                }
                drop(started.take());
            }
        }
        if serving.values().any(|serving| serving.was_missing) {
            // A kind may come back in another version, which the next round must see as a change.
            catalogue.forget_tags();
        }
        tokio::time::sleep(term.env.settings.backoff.scaled(POLL)).await;
    }
}

/// Stops the kinds whose handlers are others in `kinds`, as when a CRD has gained a category.
async fn stop_changed(
    serving: &mut BTreeMap<String, Serving>,
    kinds: &[Handled],
    catalogue: &Catalogue,
    term: &Term,
) -> HashMap<String, HashMap<Key, Life>> {
    let next = |id: &str| kinds.iter().map(|handled| &*handled.rules).find(|rules| rules.kind.id() == id);
    let ids = |rules: &Rules| rules.handlers.iter().map(|spec| (spec.id.clone(), spec.source)).collect::<Vec<_>>();
    let has_changed = |id: &String, serving: &mut Serving| {
        let rules = &serving.controller.served.rules;
        !serving.was_missing && !catalogue.is_stale(&rules.kind) && next(id).map(ids) != Some(ids(rules))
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
    blueprint: &Blueprint,
    watches: &Watches,
    term: &Arc<Term>,
    handled: Handled,
    carried: HashMap<Key, Life>,
) -> Serving {
    let (rules, mut tasks) = (handled.rules.clone(), JoinSet::new());
    let selector = server_selector(blueprint, &rules);
    // A typed kind's watch runs already, and has inspected it.
    let is_typed = blueprint
        .kinds
        .iter()
        .any(|typed| typed.rules.kind == rules.kind && server_selector(blueprint, &typed.rules) == selector);
    let store = watches.find(&rules.kind, &selector).filter(|_| is_typed).cloned().unwrap_or_else(|| {
        let store = Store::new(rules.kind.clone(), selector.clone(), &blueprint.scope.literal());
        follow(blueprint, &term.env.connection, &store, Some(&rules), &mut tasks);
        store
    });
    tracing::debug!("serving {}", rules.kind.id());
    let (controller, running) = term.serve(blueprint, watches, handled, store, carried);
    tasks.spawn(running);
    Serving { controller, _tasks: tasks, was_missing: false }
}
