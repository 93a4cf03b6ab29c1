//! What start-up checks, because the compiler cannot or the builder was used by hand.

use super::blueprint::Blueprint;
use crate::{
    handler::{ObjectHandler, global::Moment},
    model::{
        error::{OperatorError, fatal},
        needs::Needs,
        rules::{Home, Rules},
        spec::{On, Spec},
    },
    plan::filters::Matches,
};
use std::any::TypeId;

fn about(spec: &Spec, problem: &str) -> OperatorError {
    fatal!("the handler {} ({}): {problem}", spec.id, spec.source())
}

pub(super) fn check_handler(handler: &ObjectHandler) -> Result<(), OperatorError> {
    let spec = &handler.spec;
    let is_id = |id: &String| {
        (1..=63).contains(&id.len()) && id.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-' | '.'))
    };
    let paths: Vec<_> = spec.watched().collect();
    let has_one_path =
        paths.first().is_some_and(|first| !first.path.is_empty() && paths.iter().all(|other| other.path == first.path));
    let is_child = |on: &On| matches!(on, On::Child(_));
    let problems = [
        (!is_id(&spec.id) || !spec.was.iter().all(is_id), "an id is up to 63 letters, digits, '_', '-' and '.'"),
        (
            spec.kind.is_none() && spec.resources.is_none(),
            "`DynamicObject` needs to be told its kinds, as in `resource = \"jobs.batch\"`",
        ),
        (
            spec.kind.is_some() && spec.resources.is_some(),
            "its type names the kind, so `resource` is only for `DynamicObject`",
        ),
        (
            spec.triggers.len() > 1 && spec.has(|on| matches!(on, On::Daemon(_) | On::Index)),
            "a daemon or an index has no other trigger",
        ),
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
    let first = handler
        .problems
        .first()
        .map(String::as_str)
        .or(problems.iter().find(|(holds, _)| *holds).map(|(_, problem)| *problem));
    let timing = |trigger: &crate::model::spec::TriggerSpec| {
        if let On::Timer(timer) = &trigger.on { timer.timing.problem() } else { None }
    };
    first.or(spec.triggers.iter().find_map(timing)).map_or(Ok(()), |problem| Err(about(spec, problem)))
}

pub(super) fn check_kind(rules: &Rules) -> Result<(), OperatorError> {
    let (kind, handlers) = (rules.kind.name(), &rules.handlers);
    for (at, spec) in handlers.iter().enumerate() {
        let ids = |spec: &'_ Spec| std::iter::once(&spec.id).chain(&spec.was).cloned().collect::<Vec<_>>();
        for other in &handlers[..at] {
            if let Some(id) = ids(spec).into_iter().find(|id| ids(other).contains(id)) {
                return Err(fatal!(
                    "two handlers of {kind} have the id {id}: at {} and at {}. Give one another with `id = \"…\"`",
                    other.source(),
                    spec.source()
                ));
            }
        }
        if spec.was.contains(&spec.id) {
            return Err(about(spec, "`was` names its own id"));
        }
        if let Some(id) = afters(spec).find(|id| handlers.iter().all(|other| other.id != **id)) {
            return Err(about(spec, &format!("`after` names {id}, which is no handler of {kind} in this operator")));
        }
        if waits_for_itself(rules, spec) {
            return Err(about(spec, "it waits for itself through `after`; break the circle"));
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
    let check = |id: &str, source: String, needs: &Needs, provided: &[TypeId]| {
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
                handler.source()
            ));
        }
        check(&handler.id, handler.source(), &handler.needs, &provided)?;
        provided.extend(&handler.provides);
    }
    #[cfg(feature = "webhooks")]
    blueprint.webhooks.origins().try_for_each(|hook| check(&hook.id, hook.source(), &hook.needs, &provided))?;
    let mut specs = blueprint.specs().chain(blueprint.indexes.iter().map(|(index, _)| &index.described.spec));
    specs.try_for_each(|spec| check(&spec.id, spec.source(), &spec.needs, &provided))
}
