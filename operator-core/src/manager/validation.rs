//! What start-up checks, because the compiler cannot or the builder was used by hand.

use crate::{
    config::{
        child::ChildOptions,
        handler::{HandlerConfig, On, TriggerConfig},
        kind::{KindConfig, StateLocation},
        policy::{Errors, Policy},
        source::Source,
    },
    error::{OperatorError, fatal},
    handler::{
        global::{GlobalHandler, Phase},
        id::id_problem,
        index::AnyIndex,
        object::ObjectHandler,
    },
    object::{bookkeeping::Bookkeeping, json},
    plan::filters::Matches,
};

const ONLY_HANDLERS_READ: &str = "only handlers of objects, validators and mutators can take `Cache` or `Lookup`";

fn about(config: &HandlerConfig, problem: &str) -> OperatorError {
    named(&config.id, config.source, problem)
}

pub(super) fn named(id: &str, source: Source, problem: &str) -> OperatorError {
    fatal!("the handler {id} ({source}): {problem}")
}

pub(super) fn check_handler(handler: &ObjectHandler) -> Result<(), OperatorError> {
    let config = &handler.config;
    let paths: Vec<_> = config.watched().collect();
    let has_one_path =
        paths.first().is_some_and(|first| !first.path.is_empty() && paths.iter().all(|other| other.path == first.path));
    let is_child = |on: &On| matches!(on, On::Child(_));
    let problems = [
        (
            config.kind.is_none() && config.resources.is_none(),
            "`DynamicObject` needs to be told its kinds, as in `resource = \"jobs.batch\"`",
        ),
        (
            config.kind.is_some() && config.resources.is_some(),
            "its type names the kind, so `resource` is only for `DynamicObject`",
        ),
        (
            config.returns_children && config.child_kind.is_none(),
            "`DynamicObject` needs to be told its kind, as in `returns = \"jobs.v1.batch\"`",
        ),
        (
            config
                .child_options()
                .flat_map(ChildOptions::named_kinds)
                .any(|kind| config.child_kind.as_ref().is_some_and(|own| own.id() != kind.id())),
            "`ready`, `adopt` and `leave` are about the child, but one of them takes another kind",
        ),
        (config.triggers.len() > 1 && config.has(|on| matches!(on, On::Daemon(_))), "a daemon has no other trigger"),
        (config.concurrency.is_some_and(|limit| !(1..=10_000).contains(&limit)), "`concurrency` is from 1 to 10000"),
        (
            config.concurrency.is_some() && config.has(|on| matches!(on, On::Daemon(_) | On::Event)),
            "daemons and event handlers cannot wait for others, so they take no `concurrency`",
        ),
        (
            config.rollout().is_some() && config.child_options().any(|options| options.rollout != config.rollout()),
            "one function has one rollout, so give each of its `child` triggers the same",
        ),
        (
            (config.external_type.is_some() || config.external().is_some())
                && (config.external_type.is_none() || config.external().is_none() || config.triggers.len() > 1),
            "`external` goes with an `ExternalHandler`, as its only trigger",
        ),
        (config.triggers.is_empty(), "it has no trigger; add one with `on`"),
        (config.triggers.len() > Matches::MAX_TRIGGERS, "it has more than 64 triggers; split it"),
        (config.needs.change.is_some() && !has_one_path, "`Change` needs exactly one path; take `Diff` instead"),
        (
            config
                .needs
                .change
                .is_some_and(|taken| paths.iter().any(|path| path.value_type.is_some_and(|held| held != taken))),
            "its `Change` has another type than its path",
        ),
        (
            config.needs.diff && !config.has(|on| matches!(on, On::Create | On::Update(_) | On::Field(_))),
            "`Diff` needs a create, update or field trigger",
        ),
        (
            config.blocking && config.triggers.iter().any(|trigger| trigger.policy.timeout.is_some()),
            "`timeout` cannot cancel a plain fn; make it async",
        ),
        (
            if config.returns_children { config.has(|on| !is_child(on)) } else { config.has(is_child) },
            "`child` goes with a handler that returns children, and with no other trigger",
        ),
    ];
    let problem = (handler.problems.first().map(String::as_str))
        .or(config.ids().find_map(id_problem))
        .or(problems.iter().find(|(holds, _)| *holds).map(|(_, problem)| *problem))
        .or(config.triggers.iter().find_map(trigger_problem));
    problem.map_or(Ok(()), |problem| Err(about(config, problem)))
}

fn trigger_problem(trigger: &TriggerConfig) -> Option<&'static str> {
    let mismatch = match &trigger.on {
        On::Timer(timer) => timer.timing.problem(),
        On::Child(options) => options.problem(),
        On::External(options) if options.resync.as_millis() == 0 => Some("`resync` is zero; make it longer"),
        On::Event if shapes_retries(&trigger.policy) || trigger.has_hook || !trigger.after.is_empty() => {
            Some("an event handler keeps no state, so it takes neither `after` nor a failure option but `timeout`")
        }
        _ => None,
    };
    mismatch.or(policy_problem(&trigger.policy))
}

fn policy_problem<D>(policy: &Policy<D>) -> Option<&'static str> {
    (policy.retries == Some(0)).then_some("`retries` counts all attempts, so it is at least 1")
}

fn shapes_retries<D>(policy: &Policy<D>) -> bool {
    policy.retries.is_some() || policy.backoff.is_some() || policy.deadline.is_some() || policy.errors != Errors::Retry
}

pub(super) fn check_globals(globals: &[GlobalHandler]) -> Result<(), OperatorError> {
    let is_probe = |handler: &GlobalHandler| handler.phase == Phase::Probe;
    for (at, handler) in globals.iter().enumerate() {
        let refuse = |problem: &str| Err(named(&handler.id, handler.source, problem));
        if let Some(problem) = id_problem(&handler.id).or(policy_problem(&handler.policy)) {
            return refuse(problem);
        }
        if handler.needs.reads().next().is_some() {
            return refuse(ONLY_HANDLERS_READ);
        }
        if is_probe(handler) && shapes_retries(&handler.policy) {
            return refuse("a probe is never retried, so its only failure option is `timeout`");
        }
        let is_twin = |other: &&GlobalHandler| is_probe(handler) && is_probe(other) && other.id == handler.id;
        if let Some(twin) = globals[..at].iter().find(is_twin) {
            return refuse(&format!("the probe at {} has this id too. Give one another `id`", twin.source));
        }
    }
    Ok(())
}

pub(super) fn check_indexes(indexes: &[AnyIndex]) -> Result<(), OperatorError> {
    for (at, index) in indexes.iter().enumerate() {
        let config = &index.described.config;
        if config.needs.reads().next().is_some() {
            return Err(about(config, ONLY_HANDLERS_READ));
        }
        if !config.needs.indexes.is_empty() {
            return Err(about(config, "an index cannot read one, as they fill in no order. Read both in the handler"));
        }
        if let Some(twin) = indexes[..at].iter().find(|other| other.table == index.table) {
            let source = twin.described.config.source;
            return Err(about(config, &format!("the index at {source} has the same `Indexer`. Give each its own")));
        }
    }
    Ok(())
}

pub(super) fn check_kind(kind_config: &KindConfig) -> Result<(), OperatorError> {
    let (kind, handlers) = (kind_config.kind.name(), &kind_config.handlers);
    for (at, config) in handlers.iter().enumerate() {
        for other in &handlers[..at] {
            if let Some(id) = config.ids().find(|id| other.ids().any(|theirs| theirs == *id)) {
                return Err(fatal!(
                    "two handlers of {kind} have the id {id}: at {} and at {}. Give one another with `id = \"…\"`",
                    other.source,
                    config.source
                ));
            }
        }
        if kind_config.in_memory && config.external().is_some() {
            let problem = format!("a restart would forget its outside resources, so take `in_memory` off {kind}");
            return Err(about(config, &problem));
        }
        if config.was.contains(&config.id) {
            return Err(about(config, "`was` names its own id"));
        }
        if let Some(id) = afters(config).find(|id| handlers.iter().all(|other| other.id != **id)) {
            return Err(about(config, &format!("`after` names {id}, which is no handler of {kind} in this operator")));
        }
        let never_finishes = |other: &HandlerConfig| !other.has(|on| !on.is_background() && !matches!(on, On::Event));
        if let Some(id) =
            afters(config).find(|id| handlers.iter().any(|other| other.id == **id && never_finishes(other)))
        {
            let problem = format!("`after` names {id}, but nothing can wait for a timer, a daemon or an event handler");
            return Err(about(config, &problem));
        }
        if waits_for_itself(kind_config, config) {
            return Err(about(config, "it waits for itself through `after`; break the circle"));
        }
        if let Some(watched) = config.watched().find(|watched| is_hidden(&watched.path, kind_config)) {
            let problem = format!(
                "{} is bookkeeping, which no path sees, so it would never run. Follow another field, or read this one \
                 in an #[on_event]",
                watched.path
            );
            return Err(about(config, &problem));
        }
        // A Deployment counts a change of its annotations, ours too, as a new generation.
        if kind_config.kind.is("apps", "Deployment")
            && kind_config.state_location() == StateLocation::Annotation
            && config.watched().any(|watched| matches!(&*watched.path, "metadata" | "metadata.generation"))
        {
            return Err(about(
                config,
                "storing its progress would change a Deployment's generation without end; follow `spec` instead",
            ));
        }
    }
    Ok(())
}

fn is_hidden(path: &str, kind_config: &KindConfig) -> bool {
    // A typed path has Rust's names.
    let in_json = |key: String| match &*key {
        "resource_version" => "resourceVersion".into(),
        "managed_fields" => "managedFields".into(),
        "observed_generation" => "observedGeneration".into(),
        _ => key,
    };
    let keys: Vec<_> = json::parse_path(path).into_iter().flatten().map(in_json).collect();
    match Bookkeeping::at(&keys, |_| false) {
        None | Some(Bookkeeping::Generation | Bookkeeping::Finalizers | Bookkeeping::Conditions) => false,
        Some(Bookkeeping::ObservedGeneration) => kind_config.owned.is_some(),
        Some(_) => true,
    }
}

fn afters(config: &HandlerConfig) -> impl Iterator<Item = &String> {
    config.triggers.iter().flat_map(|trigger| &trigger.after)
}

/// Creation and cleanup never wait for each other, so they may well go in opposite orders.
fn waits_for_itself(kind_config: &KindConfig, config: &HandlerConfig) -> bool {
    [true, false].into_iter().any(|in_cleanup| {
        let (mut reached, mut next) = (Vec::new(), vec![config]);
        while let Some(waiter) = next.pop() {
            let triggers =
                waiter.triggers.iter().filter(|trigger| matches!(trigger.on, On::Delete { .. }) == in_cleanup);
            for id in triggers.flat_map(|trigger| &trigger.after) {
                if !reached.contains(&id) {
                    reached.push(id);
                    next.extend(kind_config.handlers.iter().find(|other| other.id == *id).map(|other| &**other));
                }
            }
        }
        reached.contains(&&config.id)
    })
}
