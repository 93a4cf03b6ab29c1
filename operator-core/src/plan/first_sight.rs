//! What a handler notes when it first meets an object: a new one, a restored one, or one that is older than the handler.

use super::{baselines::take_baseline, error::PlanError, filters::Matches, input::PlanInput, rollout, view::View};
use crate::{
    config::handler::{Existing, HandlerConfig, On, Restored, TriggerConfig},
    state::document::{Document, Record, Rollout, Skipped},
    time,
};
use jiff::Timestamp;
use std::time::Duration;

/// No more children come for an object that was restored longer ago than this when the operator first saw it.
const LONGEST_RESTORE: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Past {
    /// No handler has matched it until now.
    New,
    /// The same, but it came from a backup.
    Restored,
    /// Kopf has had it until now.
    TakenOver,
    Handled,
}

pub(super) fn note(
    input: &PlanInput<'_>,
    filtered: &[Result<Matches, PlanError>],
    past: Past,
    document: &mut Document,
) {
    for (handler, matches) in input.view.kind_config.handlers.iter().zip(filtered) {
        // The filters of a parked handler may pass once the object is put right.
        let may_match = |at: usize| matches.as_ref().ok().is_none_or(|matches| matches.passes(at));
        let matching =
            || handler.triggers.iter().enumerate().filter(|(at, _)| may_match(*at)).map(|(_, trigger)| trigger);
        if past == Past::Restored && matching().any(|trigger| is_held_by_restore(input, trigger)) {
            let record = document.record(&handler.id);
            (record.restoring, record.known) = (true, true);
        }
        if matching().any(|trigger| trigger.on.background().is_some_and(|timer| timer.timing.catch_up.is_some())) {
            // An earlier build has had its runs without a record of them.
            let since = created(input.view).filter(|_| matches!(past, Past::New | Past::Restored));
            document.record(&handler.id).covered.get_or_insert(since.unwrap_or(input.now));
        }
        if handler.triggers.iter().any(|trigger| trigger.existing == Some(Existing::Skip)) {
            let was_there = past != Past::Handled || handler.ids().any(|id| document.uncreated.0.contains(id));
            skip_if_existing(input.view, handler, was_there, document.record(&handler.id));
        }
        let is_skipped = handler.triggers.iter().any(|trigger| trigger.restored == Some(Restored::Skip));
        if let Some(record) = document.handlers.get_mut(&handler.id).filter(|record| is_skipped && record.restoring) {
            skip_creation(input.view, handler, Skipped::Restored, record);
        }
        if handler.rollout().is_some() && (matching().next().is_some() || input.has_children) {
            document.record(&handler.id).rollout.get_or_insert_with(|| first_rollout(input, handler, past));
        } else if let Some(record) = document.handlers.get_mut(&handler.id) {
            record.rollout = None;
        }
    }
}

fn created(view: &View) -> Option<Timestamp> {
    view.object["metadata"]["creationTimestamp"].as_str()?.parse().ok()
}

/// Whether the trigger must not start from nothing on a restored object.
fn is_held_by_restore(input: &PlanInput<'_>, trigger: &TriggerConfig) -> bool {
    let may_go_on = || created(input.view).is_none_or(|created| time::between(created, input.now) < LONGEST_RESTORE);
    match &trigger.on {
        On::Child(options) => (options.once || options.keep) && may_go_on(),
        _ => matches!(trigger.restored, Some(Restored::Skip | Restored::Park)),
    }
}

/// `was_there` says that the object is known not to be older than the handler.
fn skip_if_existing(view: &View, handler: &HandlerConfig, was_there: bool, record: &mut Record) {
    if record.known {
        return;
    }
    if !was_there && *record == Record::default() {
        // The baselines need its values.
        if handler.watched().next().is_some() && view.typed(&handler.decoder).is_err() {
            return;
        }
        for trigger in handler.triggers.iter().filter(|trigger| trigger.existing == Some(Existing::Skip)) {
            match trigger.on.watched() {
                Some(watched) => take_baseline(view, handler, watched, record),
                None => skip_creation(view, handler, Skipped::Existing, record),
            }
        }
    }
    record.known = true;
}

pub(super) fn skip_creation(view: &View, handler: &HandlerConfig, why: Skipped, record: &mut Record) {
    (record.created, record.skipped, record.restoring) = (true, Some(why), false);
    // Or a field trigger of the same function would run it all the same.
    handler.watched().for_each(|watched| take_baseline(view, handler, watched, record));
}

/// The build that adds `rollout` may well change the children too, which must not pass for an edit.
fn first_rollout(input: &PlanInput<'_>, handler: &HandlerConfig, past: Past) -> Rollout {
    let (view, object) = (input.view, &input.view.object);
    let is_unedited = match (past, &view.kind_config.owned) {
        (Past::TakenOver, _) => true,
        (Past::Handled, Some(_)) => object["status"]["observedGeneration"] == object["metadata"]["generation"],
        // With nothing but `#[child]` functions, an object of another's kind has had no state.
        (Past::Handled | Past::New, None) => input.has_children,
        (Past::New | Past::Restored, _) => false,
    };
    Rollout { edit: if is_unedited { rollout::last_edit(view, handler) } else { String::new() }, ..Rollout::default() }
}
