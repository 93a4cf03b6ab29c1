//! Tells people why a handler does not run.

use super::memory::ObjectMemory;
use crate::{
    children::removed::removed_functions,
    config::handler::{On, Restored},
    context::{kind::KindContext, warnings::WarnOnce},
    object::{cached::Object, conditions::Health},
    plan::{Plan, input::Presence},
    writer::object_writer::ObjectWriter,
};
use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    mem::take,
};

/// Reports those of `problems` that are new since the last call.
pub(super) fn report_parked(
    context: &KindContext,
    memory: &mut ObjectMemory,
    object: &Object,
    mut problems: Vec<String>,
) {
    problems.dedup();
    let known = memory.extras.as_mut().map(|extras| take(&mut extras.parked)).unwrap_or_default();
    for (at, problem) in problems.iter().enumerate().filter(|(_, problem)| !known.contains(problem)) {
        tracing::error!("parked: {problem}");
        context.post_warning(object, Health::Parked.reason(), if at == 0 { "" } else { problem }, problem);
    }
    if !problems.is_empty() {
        (memory.extras().parked, memory.health) = (problems, Health::Parked);
    }
}

/// Says that the object is paused as that begins, and again if it holds up a deletion.
pub(super) fn report_paused(memory: &ObjectMemory, writer: &ObjectWriter, plan: &Plan) {
    let (context, now) = (writer.context(), writer.snapshot());
    let message = plan.health(&now.view).1;
    if now.presence == Presence::Gone {
        tracing::warn!("it went while it was paused, so no cleanup runs");
    } else if now.object.terminating
        && now.view.is_held()
        && context.warnings.is_first(WarnOnce::PausedDeletion, &now.object.uid)
    {
        context.warn(&now.object, Health::Paused.reason(), "", &message);
    } else if memory.health != Health::Paused {
        tracing::info!("paused: {message}");
    }
}

/// Says what the create handlers do about an object that came from a backup. Parked ones say that themselves.
pub(super) fn report_restore(writer: &ObjectWriter, plan: &Plan) {
    let (context, object) = (writer.context(), writer.object());
    for (handler, matches) in context.config.handlers.iter().zip(&plan.matches) {
        let mut triggers = handler.triggers.iter().enumerate();
        let creation = triggers.find(|(at, trigger)| matches.passes(*at) && matches!(trigger.on, On::Create));
        let id = &handler.id;
        match creation.map(|(_, trigger)| trigger.restored) {
            Some(None) => {
                let message = format!(
                    "the object came from a backup, and {id} runs as for a new one. If it must not, give it \
                     `restored = skip` or `restored = park`; otherwise `restored = run`"
                );
                context.warn(&object, "CreationRepeated", id, &message);
            }
            Some(Some(Restored::Skip)) => {
                let message = format!("the object came from a backup, so {id} counts as done. `retry --again` runs it");
                context.report(&object, "CreationSkipped", id, &message);
            }
            _ => {}
        }
    }
}

/// Says once for each `#[child]` function which this build lacks that its objects stay.
pub(super) fn warn_of_removed_child_functions(writer: &ObjectWriter) {
    let (context, object) = (writer.context(), writer.object());
    let removed = removed_functions(context, &object.key, writer.read_document(|document| document.makers.0.clone()));
    for (id, kind) in removed.iter().filter(|(id, _)| context.warnings.is_first(WarnOnce::RemovedChildFunction, id)) {
        let message = format!(
            "this build lacks the #[child] function {id}, so the {kind} that it made for this and other objects stay \
             until their parents go, and nothing keeps them up. If it was renamed, add `was = \"{id}\"`. Otherwise \
             add `.retired([\"{id}\"])` to the operator"
        );
        context.warn(&object, "ChildKept", id, &message);
    }
}

/// Says once for each `#[external]` function which this build lacks that nothing looks after its resources.
pub(super) fn warn_of_removed_external_function(writer: &ObjectWriter, plan: &Plan) {
    let context = writer.context();
    let message = plan.removed_external.as_ref().map(ToString::to_string);
    if let Some(message) =
        message.filter(|message| context.warnings.is_first(WarnOnce::RemovedExternalFunction, message))
    {
        let object = writer.object();
        context.warn(&object, "ExternalKept", "", &message);
    }
}

/// Says once why a plain `#[on_update]` did not run, as newcomers expect it to see the status.
pub(super) fn hint_at_status_change(memory: &mut ObjectMemory, writer: &ObjectWriter) {
    let context = writer.context();
    if let Some(((essence, status), (handler, now))) =
        memory.hashes.and_then(|earlier| Some((earlier, hashes(writer)?)))
        && essence == now.0
        && status != now.1
        && context.warnings.is_first(WarnOnce::StatusAlone, "")
    {
        let _span = context.handler_span(&writer.object().key, handler).entered();
        tracing::info!(
            "only the status changed, which #[on_update] does not follow. To react to it, write #[on_field(status.…)] or #[on_update(status)]"
        );
    }
}

/// Call this as a reconcile ends, so that the next one can tell what has changed.
pub(super) fn remember_hashes(memory: &mut ObjectMemory, writer: &ObjectWriter) {
    memory.hashes = hashes(writer).map(|(_, hashes)| hashes);
}

/// The first plain `#[on_update]`, with hashes of the essence and the status. `None` if there is no hint to give.
fn hashes(writer: &ObjectWriter) -> Option<(usize, (u32, u32))> {
    let (context, handlers) = (writer.context(), &writer.context().config.handlers);
    let is_plain = |on: &On| matches!(on, On::Update(watched) if watched.path.is_empty());
    let index = handlers.iter().position(|handler| handler.has(is_plain))?;
    let view = Some(writer.snapshot())
        .filter(|now| now.is_claimed && !context.warnings.was_issued(WarnOnce::StatusAlone))?
        .view;
    // Enough for a hint, and small enough to keep for every object.
    let short = |digest: &str| BuildHasherDefault::<DefaultHasher>::default().hash_one(digest) as u32;
    Some((index, (short(&view.essence(&handlers[index]).digest), short(&view.status_digest()))))
}
