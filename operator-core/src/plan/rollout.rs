//! Whether a change of a parent's children comes from an edit of that parent, and so does not wait for a rollout.

use super::{view::View, volatile::VolatileState};
use crate::{
    config::{handler::HandlerConfig, kind::KindConfig},
    state::document::{Document, Purpose, Record, State},
};

/// Changes with the spec, the labels and the annotations.
pub(super) fn last_edit(view: &View, handler: &HandlerConfig) -> String {
    let essence = &view.essence(handler).digest;
    match view.generation.zip(essence.split_once('.')) {
        // A new default changes the digest of every spec, but no generation.
        Some((generation, (_, rest))) => format!("{generation}.{rest}"),
        None => essence.clone(),
    }
}

/// Whether the children have not been ready since the last edit, or an update or field handler is still at work on one.
///
/// In a process's first run only the spec counts: the tool that has deployed a build often relabels all objects too.
pub(crate) fn is_edited(view: &View, handler: &HandlerConfig, document: &Document, is_first_run: bool) -> bool {
    let is_at_work = |record: &Record| {
        delivers_edit(record)
            && record.run.as_ref().is_some_and(|run| matches!(run.progress.state, State::Running | State::Waiting))
    };
    let parts =
        |edit: &str| edit.split('.').take(if is_first_run { 1 } else { 2 }).map(str::to_owned).collect::<Vec<_>>();
    let rollout = document.handlers.get(&handler.id).and_then(|record| record.rollout.as_ref());
    rollout.is_none_or(|rollout| parts(&rollout.edit) != parts(&last_edit(view, handler)))
        || document.handlers.values().any(is_at_work)
}

/// Whether the unfinished run is for an edit of the spec. Without a baseline it is the handler that is new.
pub(crate) fn delivers_edit(record: &Record) -> bool {
    let is_edit = |path: &String| path.starts_with("spec") && record.seen.contains_key(path);
    record.run.as_ref().is_some_and(|run| run.purpose == Purpose::Change && run.fired.iter().any(is_edit))
}

/// Call this when a run for an edit has succeeded. What the functions make of its results belongs to that edit too.
pub(crate) fn extend_edit(config: &KindConfig, document: &mut Document, volatile: &mut VolatileState) {
    for (index, handler) in config.handlers.iter().enumerate() {
        if let Some(rollout) = document.handlers.get_mut(&handler.id).and_then(|record| record.rollout.as_mut()) {
            rollout.edit.clear();
            // Its next success ends the edit.
            volatile.update(index, |memory| memory.woken = true);
        }
    }
}
