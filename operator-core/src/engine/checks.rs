//! What start-up checks, because the compiler cannot or the builder was used by hand.

use super::blueprint::Blueprint;
use crate::{
    handler::{
        ObjectHandler,
        global::{GlobalHandler, Moment},
        id::id_problem,
        index::AnyIndex,
        path,
    },
    model::{
        error::{OperatorError, fatal},
        essence::is_bookkeeping_key,
        needs::Needs,
        policy::{Errors, Policy},
        rules::{Home, Rules},
        source::Source,
        spec::{On, Spec, TriggerSpec},
    },
    plan::filters::Matches,
};
use std::any::TypeId;

fn about(spec: &Spec, problem: &str) -> OperatorError {
    named(&spec.id, spec.source, problem)
}

fn named(id: &str, source: Source, problem: &str) -> OperatorError {
    fatal!("the handler {id} ({source}): {problem}")
}

pub(super) fn check_handler(handler: &ObjectHandler) -> Result<(), OperatorError> {
    let spec = &handler.spec;
    let paths: Vec<_> = spec.watched().collect();
    let has_one_path =
        paths.first().is_some_and(|first| !first.path.is_empty() && paths.iter().all(|other| other.path == first.path));
    let is_child = |on: &On| matches!(on, On::Child(_));
    let problems = [
        (
            spec.kind.is_none() && spec.resources.is_none(),
            "`DynamicObject` needs to be told its kinds, as in `resource = \"jobs.batch\"`",
        ),
        (
            spec.kind.is_some() && spec.resources.is_some(),
            "its type names the kind, so `resource` is only for `DynamicObject`",
        ),
        (spec.triggers.len() > 1 && spec.has(|on| matches!(on, On::Daemon(_))), "a daemon has no other trigger"),
        (spec.triggers.is_empty(), "it has no trigger; add one with `on`"),
        (spec.triggers.len() > Matches::MOST_TRIGGERS, "it has more than 64 triggers; split it"),
        (spec.needs.change.is_some() && !has_one_path, "`Change` needs exactly one path; take `Diff` instead"),
        (
            spec.needs
                .change
                .is_some_and(|taken| paths.iter().any(|path| path.value_type.is_some_and(|held| held != taken))),
            "its `Change` has another type than its path",
        ),
        (
            spec.needs.diff && !spec.has(|on| matches!(on, On::Create | On::Update(_) | On::Field(_))),
            "`Diff` needs a create, update or field trigger",
        ),
        (
            spec.blocking && spec.triggers.iter().any(|trigger| trigger.policy.timeout.is_some()),
            "`timeout` cannot cancel a plain fn; make it async",
        ),
        (
            if spec.returns_children { spec.has(|on| !is_child(on)) } else { spec.has(is_child) },
            "`child` goes with a handler that returns children, and with no other trigger",
        ),
    ];
    let problem = (handler.problems.first().map(String::as_str))
        .or(spec.ids().find_map(id_problem))
        .or(problems.iter().find(|(holds, _)| *holds).map(|(_, problem)| *problem))
        .or(spec.triggers.iter().find_map(trigger_problem));
    problem.map_or(Ok(()), |problem| Err(about(spec, problem)))
}

fn trigger_problem(trigger: &TriggerSpec) -> Option<&'static str> {
    let misfit = match &trigger.on {
        On::Timer(timer) => timer.timing.problem(),
        On::Event if shapes_retries(&trigger.policy) || trigger.has_hook || !trigger.after.is_empty() => {
            Some("an event handler keeps no state, so it takes neither `after` nor a failure option but `timeout`")
        }
        _ => None,
    };
    misfit.or(policy_problem(&trigger.policy))
}

fn policy_problem<D>(policy: &Policy<D>) -> Option<&'static str> {
    (policy.retries == Some(0)).then_some("`retries` counts all attempts, so it is at least 1")
}

fn shapes_retries<D>(policy: &Policy<D>) -> bool {
    policy.retries.is_some() || policy.backoff.is_some() || policy.deadline.is_some() || policy.errors != Errors::Retry
}

pub(super) fn check_globals(globals: &[GlobalHandler]) -> Result<(), OperatorError> {
    let is_probe = |handler: &GlobalHandler| handler.moment == Moment::Probe;
    for (at, handler) in globals.iter().enumerate() {
        let refuse = |problem: &str| Err(named(&handler.id, handler.source, problem));
        if let Some(problem) = id_problem(&handler.id).or(policy_problem(&handler.policy)) {
            return refuse(problem);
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
        let spec = &index.described.spec;
        if !spec.needs.indexes.is_empty() {
            return Err(about(spec, "an index cannot read one, as they fill in no order. Read both in the handler"));
        }
        if let Some(twin) = indexes[..at].iter().find(|other| other.table == index.table) {
            let source = twin.described.spec.source;
            return Err(about(spec, &format!("the index at {source} has the same `Indexer`. Give each its own")));
        }
    }
    Ok(())
}

pub(super) fn check_kind(rules: &Rules) -> Result<(), OperatorError> {
    let (kind, handlers) = (rules.kind.name(), &rules.handlers);
    for (at, spec) in handlers.iter().enumerate() {
        for other in &handlers[..at] {
            if let Some(id) = spec.ids().find(|id| other.ids().any(|theirs| theirs == *id)) {
                return Err(fatal!(
                    "two handlers of {kind} have the id {id}: at {} and at {}. Give one another with `id = \"…\"`",
                    other.source,
                    spec.source
                ));
            }
        }
        if spec.was.contains(&spec.id) {
            return Err(about(spec, "`was` names its own id"));
        }
        if let Some(id) = afters(spec).find(|id| handlers.iter().all(|other| other.id != **id)) {
            return Err(about(spec, &format!("`after` names {id}, which is no handler of {kind} in this operator")));
        }
        let never_finishes = |other: &Spec| !other.has(|on| !on.is_background() && !matches!(on, On::Event));
        if let Some(id) = afters(spec).find(|id| handlers.iter().any(|other| other.id == **id && never_finishes(other)))
        {
            let problem = format!("`after` names {id}, but nothing can wait for a timer, a daemon or an event handler");
            return Err(about(spec, &problem));
        }
        if waits_for_itself(rules, spec) {
            return Err(about(spec, "it waits for itself through `after`; break the circle"));
        }
        if let Some(watched) = spec.watched().find(|watched| is_hidden(&watched.path, rules)) {
            let problem = format!(
                "{} is bookkeeping, which no path sees, so it would never run. Follow another field, or read this one \
                 in an #[on_event]",
                watched.path
            );
            return Err(about(spec, &problem));
        }
        // A Deployment counts a change of its annotations, ours too, as a new generation.
        if rules.kind.is("apps", "Deployment")
            && rules.home() == Home::Annotation
            && spec.watched().any(|watched| matches!(&*watched.path, "metadata" | "metadata.generation"))
        {
            return Err(about(
                spec,
                "storing its progress would change a Deployment's generation without end; follow `spec` instead",
            ));
        }
    }
    Ok(())
}

fn is_hidden(path: &str, rules: &Rules) -> bool {
    let keys = path::parse(path).unwrap_or_default();
    match keys.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["metadata", "resource_version" | "resourceVersion" | "managed_fields" | "managedFields"] => true,
        ["metadata", "labels" | "annotations", key] => is_bookkeeping_key(key),
        ["status", "observed_generation" | "observedGeneration"] => rules.owned.is_some(),
        _ => false,
    }
}

fn afters(spec: &Spec) -> impl Iterator<Item = &String> {
    spec.triggers.iter().flat_map(|trigger| &trigger.after)
}

/// Creation and cleanup never wait for each other, so they may well go in opposite orders.
fn waits_for_itself(rules: &Rules, spec: &Spec) -> bool {
    [true, false].into_iter().any(|in_cleanup| {
        let (mut reached, mut next) = (Vec::new(), vec![spec]);
        while let Some(waiter) = next.pop() {
            let triggers =
                waiter.triggers.iter().filter(|trigger| matches!(trigger.on, On::Delete { .. }) == in_cleanup);
            for id in triggers.flat_map(|trigger| &trigger.after) {
                if !reached.contains(&id) {
                    reached.push(id);
                    next.extend(rules.handlers.iter().find(|other| other.id == *id).map(|other| &**other));
                }
            }
        }
        reached.contains(&&spec.id)
    })
}

/// Every `State` and `Index` that a function takes must be there by the time that it runs.
pub(super) fn check_supplies(blueprint: &Blueprint) -> Result<(), OperatorError> {
    let check = |id: &str, source: Source, needs: &Needs, provided: &[TypeId]| {
        let is_missing =
            |(state, _): &&(TypeId, &str)| !blueprint.options.states.contains(*state) && !provided.contains(state);
        if let Some((_, name)) = needs.states.iter().find(is_missing) {
            return Err(fatal!(
                "the handler {id} ({source}) takes a State<{name}>, which nobody provides before it runs. Pass one to \
                 `Operator::state`, or return it from an #[on_startup]"
            ));
        }
        match needs.indexes.iter().find(|(table, _)| blueprint.indexes.iter().all(|(index, _)| index.table != *table)) {
            Some((_, name)) => Err(fatal!(
                "the handler {id} ({source}) reads the index {name}, which this operator leaves out. Add it"
            )),
            None => Ok(()),
        }
    };
    let mut provided = Vec::new();
    for handler in blueprint.at(Moment::Startup).chain(blueprint.at(Moment::Cleanup)).chain(blueprint.at(Moment::Probe))
    {
        if handler.moment == Moment::Startup && !handler.needs.indexes.is_empty() {
            return Err(fatal!(
                "the start-up handler {} ({}) runs before any index is filled; use `Client`",
                handler.id,
                handler.source
            ));
        }
        check(&handler.id, handler.source, &handler.needs, &provided)?;
        for (state, name) in &handler.provides {
            // One that takes the state may well return a better one.
            let is_refined = handler.needs.states.iter().any(|(taken, _)| taken == state);
            if !is_refined && (provided.contains(state) || blueprint.options.states.contains(*state)) {
                let problem = format!("a State<{name}> is provided already, and would be lost. Wrap one in a new type");
                return Err(named(&handler.id, handler.source, &problem));
            }
            provided.push(*state);
        }
    }
    #[cfg(feature = "webhooks")]
    blueprint.webhooks.origins().try_for_each(|hook| check(&hook.id, hook.source, &hook.needs, &provided))?;
    let mut specs = blueprint.specs().chain(blueprint.indexes.iter().map(|(index, _)| &index.described.spec));
    specs.try_for_each(|spec| check(&spec.id, spec.source, &spec.needs, &provided))
}
