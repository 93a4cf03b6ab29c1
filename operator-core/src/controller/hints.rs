//! Tells people why a handler does not run.

use super::memory::ObjectMemory;
use crate::{
    children::ownership::{MadeBy, Origin},
    config::handler::On,
    context::{kind::KindContext, warnings::WarnOnce},
    object::{cached::Object, conditions::Health, json},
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

/// Says once for each `#[child]` function which this build lacks that its objects stay.
pub(super) fn warn_of_removed_child_functions(writer: &ObjectWriter) {
    let (context, object) = (writer.context(), writer.object());
    let config = &context.config;
    let is_removed = |id: &str| {
        !config.handlers.iter().any(|handler| handler.ids().any(|own| own == id))
            && !config.retired.iter().any(|own| own == id)
    };
    let mut removed = writer.read_document(|document| document.makers.0.clone());
    // A parent may have no state.
    for child in context
        .children_of(&object.key)
        .iter()
        .filter(|child| !child.checked.is_settled())
        .filter_map(|child| child.value().ok())
    {
        let origin = Origin::of(&child, &config.names).filter(|origin| origin.made_by == MadeBy::Child);
        removed.extend(origin.map(|origin| (origin.handler.to_owned(), json::text(&child["kind"]).to_owned())));
    }
    for (id, kind) in
        removed.iter().filter(|(id, _)| is_removed(id) && context.warnings.is_first(WarnOnce::RemovedChildFunction, id))
    {
        let message = format!(
            "this build lacks the #[child] function {id}, so the {kind} that it made for this and other objects stay \
             until their parents go, and nothing keeps them up. If it was renamed, add `was = \"{id}\"`. Otherwise \
             delete them if you like, and add `.retired([\"{id}\"])` to the operator"
        );
        context.warn(&object, "ChildKept", id, &message);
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
