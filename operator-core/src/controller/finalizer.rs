//! When our finalizer goes onto an object, and when it comes off.

use super::memory::ObjectMemory;
use crate::{
    children::cleanup,
    context::kind::KindContext,
    object::{
        cached::Object,
        metadata::{Cascade, has_finalizer},
    },
    plan::{Plan, input::Presence},
    time,
    writer::{error::WriteError, object_writer::ObjectWriter, transaction::Snapshot},
};
use std::sync::Arc;

/// Whether the finalizer must be added before any handler runs.
pub(super) fn is_missing(memory: &ObjectMemory, writer: &ObjectWriter, plan: &Plan) -> bool {
    let Snapshot { view, presence, tracks_children, .. } = writer.snapshot();
    let is_wanted = !view.kind_config.in_memory && (plan.needs_finalizer || tracks_children);
    // If another client keeps removing it, back off before adding it again, unless a handler is due.
    let can_wait = || {
        let is_paused = memory.extras.as_ref().is_some_and(|extras| extras.wipes.pause_until(time::now()).is_some());
        is_paused && plan.due().next().is_none() && !memory.saved.had_finalizer()
    };
    is_wanted && presence == Presence::Here && !view.is_terminating() && !view.has_own_finalizer() && !can_wait()
}

/// Removes the finalizer once nothing needs it. If the object is going, its children are released first.
pub(super) async fn remove_if_unneeded(
    memory: &ObjectMemory,
    writer: &ObjectWriter,
    plan: &Plan,
) -> Result<(), WriteError> {
    let (context, now) = (writer.context(), writer.snapshot());
    let is_deleted = now.presence == Presence::Gone || now.view.is_terminating();
    if plan.needs_finalizer || is_deleted && memory.has_tasks() {
        return Ok(());
    }
    if now.tracks_children {
        let others = writer.read_document(|document| cleanup::other_kinds(context, document));
        if is_deleted {
            // The watch asks for another reconcile when it reports the deletion.
            let Some(cascade) = cascade(context, &now) else { return Ok(()) };
            cleanup::release_all(context, &now.object, &others, cascade).await.map_err(|error| writer.failed(error))?;
        } else if !others.is_empty() || may_have_children(context, &now.object, plan) {
            return Ok(());
        }
        writer.untrack_children();
    }
    // Kopf's finalizer on an object that none of our handlers match may be another operator's.
    let is_ours = now.view.has_own_finalizer() || now.view.is_held() && now.is_claimed;
    if is_ours && now.presence == Presence::Here && !context.config.in_memory {
        writer.set_finalizer(false).await?;
    }
    Ok(())
}

/// Removes the finalizer from an object that has left this operator's scope. Returns whether that is settled: it is
/// not if the object has changed meanwhile, and so may be back or going.
pub(super) async fn remove_for_scope(context: &Arc<KindContext>, object: Arc<Object>) -> Result<bool, WriteError> {
    // An unfinished cleanup keeps its finalizer, for whoever has the object in scope next.
    if object.terminating || context.config.in_memory {
        return Ok(true);
    }
    let writer = ObjectWriter::edits_only(context, object, Presence::Here);
    if writer.view().has_own_finalizer() {
        writer.set_finalizer(false).await?;
    } else if context.config.may_add_finalizer() {
        // A write whose reply was lost may have put it on.
        return Ok(!has_finalizer(&writer.fetch().await?.value_within_limit().0, &context.config.names.finalizer));
    }
    Ok(!writer.view().has_own_finalizer())
}

/// `None` while it is not known whether the deletion orphans the children.
fn cascade(context: &KindContext, now: &Snapshot) -> Option<Cascade> {
    match now.presence {
        _ if now.orphans_children => Some(Cascade::Orphan),
        Presence::Here => context.store.cascade(&now.object),
        Presence::Gone => Some(Cascade::Delete),
    }
}

fn may_have_children(context: &KindContext, object: &Object, plan: &Plan) -> bool {
    let is_matched = plan.matches.iter().any(|matches| matches.any());
    let is_unknown = context.child_stores.iter().any(|store| !store.is_usable(None) && !store.is_unserved());
    is_matched && !context.child_stores.is_empty() || is_unknown || context.has_children(&object.key)
}
