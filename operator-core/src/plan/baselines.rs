//! Which update and field triggers have a change to deliver.

use super::{
    error::PlanError,
    filters::Matches,
    input::PlanInput,
    view::{Input, View},
};
use crate::{
    config::handler::{HandlerConfig, On, Wanted, Watched},
    error::catch_panic,
    object::{digest::digest, json},
    state::document::{Baseline, Record, Run, State, Uncompared},
};
use serde_json::Value;
use std::sync::LazyLock;

/// Each path once, and the essence if a `Diff` needs its old value.
pub(super) fn followed(handler: &HandlerConfig) -> impl Iterator<Item = &Watched> {
    static ESSENCE: LazyLock<Watched> = LazyLock::new(Watched::default);
    let all = || handler.watched().chain(handler.needs.diff.then(|| &*ESSENCE));
    let is_first = move |(at, watched): &(usize, &Watched)| all().take(*at).all(|earlier| earlier.path != watched.path);
    all().enumerate().filter(is_first).map(|(_, watched)| watched)
}

pub(super) fn baseline(view: &View, handler: &HandlerConfig, path: &str, input: &Input) -> Baseline {
    let value = input.value.as_ref().filter(|_| handler.keeps_value(path)).cloned();
    let private = value.is_some() && view.kind_config.hides(path);
    Baseline {
        digest: input.digest.clone(),
        generation: Uncompared(view.generation),
        value,
        private,
        unknown: Default::default(),
    }
}

/// Counts the current value as seen, if it can be read.
pub(super) fn take_baseline(view: &View, handler: &HandlerConfig, watched: &Watched, record: &mut Record) {
    if let Ok(input) = view.input(handler, watched) {
        record.seen.insert(watched.path.clone(), baseline(view, handler, &watched.path, &input));
    }
}

/// Whether `run` goes on with the values that it began with. One that has failed for good gives way to an edit, which
/// may be the cure, and so does one whose values were not stored.
pub(super) fn keeps_target(view: &View, handler: &HandlerConfig, run: &Run) -> bool {
    let is_at_hand = |watched: &Watched| {
        run.target.get(&watched.path).is_some_and(|target| {
            let is_needed = !target.digest.is_empty() && handler.keeps_value(&watched.path);
            !is_needed
                || target.value.is_some()
                || view.input(handler, watched).is_ok_and(|now| now.digest == target.digest)
        })
    };
    !run.target.is_empty()
        && run.progress.state != State::Failed
        && handler.triggers.iter().any(|trigger| trigger.finish_first)
        && followed(handler).all(is_at_hand)
}

/// Brings the baselines up to date where no run is called for, and returns the triggers that call for one.
///
/// `is_claimed` lets an update trigger take its first baseline although its selectors do not match.
pub(super) fn fired(
    planned: &PlanInput<'_>,
    handler: &HandlerConfig,
    matches: Matches,
    is_claimed: bool,
    record: &mut Record,
) -> Result<Vec<usize>, PlanError> {
    let (view, mut fired) = (planned.view, Vec::new());
    if let Some(run) = record.run.as_ref().filter(|run| keeps_target(view, handler, run)) {
        let is_delivered =
            |at: &usize| handler.triggers[*at].on.watched().is_some_and(|watched| run.fired.contains(&watched.path));
        return Ok((0..handler.triggers.len()).filter(|at| matches.passes(*at)).filter(is_delivered).collect());
    }
    for watched in followed(handler) {
        let path = &watched.path;
        let on_path = || {
            handler
                .triggers
                .iter()
                .enumerate()
                .filter_map(|(at, trigger)| Some((at, trigger.on.watched().filter(|other| other.path == *path)?)))
        };
        let is_matched = on_path().any(|(at, _)| matches.passes(at));
        if !record.seen.contains_key(path) && !is_matched && !is_claimed && !matches.any_selected() {
            continue;
        }
        let input = match view.input(handler, watched) {
            Err(_) if !is_matched => continue,
            input => input?,
        };
        let current = || baseline(view, handler, path, &input);
        // For a field handler no baseline is an absent value, so first sight counts as an appearance.
        let starts_as_seen = handler.has(|on| matches!(on, On::Update(_)))
            && !handler.has(|on| matches!(on, On::Field(field) if field.path == *path));
        let nothing = Baseline::default();
        let seen = match record.seen.get(path) {
            None if starts_as_seen => {
                record.seen.insert(path.clone(), current());
                continue;
            }
            seen => seen.unwrap_or(&nothing),
        };
        let is_half_done = record.again || record.run.as_ref().is_some_and(|run| run.fired.contains(path));
        let is_unchanged = seen.digest == input.digest || is_new_default(planned, watched, seen, &input);
        let mut accepting = Vec::new();
        for (at, trigger) in on_path().filter(|(at, _)| matches.passes(*at) && (is_half_done || !is_unchanged)) {
            if (record.again || accepts(view, &trigger.from, &seen.digest, seen.value.as_ref())?)
                && accepts(view, &trigger.to, &input.digest, input.value.as_ref())?
            {
                accepting.push(at);
            }
        }
        if accepting.is_empty() && is_matched {
            record.run.iter_mut().for_each(|run| run.fired.retain(|other| other != path));
        }
        let is_rejected = accepting.is_empty() && is_matched && !is_unchanged;
        // An absent value needs a baseline only to tell a new default from an edit.
        let is_noted =
            record.seen.contains_key(path) || is_matched && view.generation.is_some() && watched.starts_with("spec");
        if is_rejected || is_unchanged && is_noted {
            let unknown = if seen.digest == input.digest { seen.unknown.clone() } else { Default::default() };
            record.seen.insert(path.clone(), Baseline { unknown, ..current() });
        }
        fired.extend(accepting);
    }
    fired.sort_unstable();
    Ok(fired)
}

/// Whether the value has only gained defaults. An equal generation alone does not show that: a newer Rust type can see
/// an edit that the last one was blind to, and a conversion can drop a field.
fn is_new_default(planned: &PlanInput<'_>, watched: &Watched, seen: &Baseline, input: &Input) -> bool {
    let view = planned.view;
    let defaults = match view.generation.zip(seen.generation.0) {
        None => return false,
        Some((now, then)) if now == then => view.kind_config.defaults.and(planned.installed_defaults),
        // Someone has edited the spec, but cannot have set what only the Rust type fills in.
        Some(_) => view.kind_config.defaults.absent_from(&view.object),
    };
    if watched.path.is_empty() {
        let Some(((old, old_rest), (_, rest))) = seen.digest.split_once('.').zip(input.digest.split_once('.')) else {
            return false;
        };
        let is_old = |spec: &Value| digest(view.uid(), spec) == old;
        return old_rest == rest && defaults.account_for(&["spec".into()], &view.object["spec"], is_old);
    }
    let is_old = |value: &Value| match value {
        Value::Null => seen.digest.is_empty(),
        value => digest(view.uid(), value) == seen.digest,
    };
    let found = json::parse_path(&watched.path).zip(input.value.as_ref());
    found.is_some_and(|(path, value)| defaults.account_for(&path, value, is_old))
}

fn accepts(view: &View, wanted: &Option<Wanted>, found: &str, value: Option<&Value>) -> Result<bool, PlanError> {
    Ok(match (wanted, value) {
        (None, _) => true,
        // Any of several values may have been the last that the handler completed.
        _ if found == Baseline::UNKNOWN => true,
        (Some(Wanted::Absent), _) => found.is_empty(),
        (Some(Wanted::Equal(wanted)), _) => digest(view.uid(), wanted) == found,
        (Some(Wanted::Passes(test)), Some(value)) => catch_panic(|| test(value))
            .map_err(|error| PlanError::Condition(view.redact_and_shorten(error.to_string())))?,
        // An old value that was not kept passes: a run too many is better than a change lost.
        (Some(Wanted::Present | Wanted::Passes(_)), _) => !found.is_empty(),
    })
}
