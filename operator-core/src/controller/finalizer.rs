//! When our finalizer goes onto an object, and when it comes off.

use super::reconcile::Visit;
use crate::{
    cache::store::Cascade,
    children::{
        cleanup::sweep,
        ownership::{Parent, has_finalizer},
    },
    config::handler::WatchEvent,
    object::cached::Object,
    plan::{Plan, input::Presence},
    time,
    writer::{
        draft::Draft,
        object_writer::{ObjectWriter, WriteError},
        transaction::{Role, Scope, Transaction},
    },
};
use std::sync::Arc;

impl Visit<'_> {
    /// Puts on record the children that timers, daemons and event handlers have made, and that only we can remove.
    pub(crate) fn hear_of_children(&self, transaction: &mut Transaction) {
        let (context, kind_config, object) = (self.context, &self.context.kind_config, transaction.object());
        if !kind_config.has_unrecorded_children() {
            return;
        }
        let parent = Parent { kind: &kind_config.kind, names: &kind_config.names, object: &transaction.draft.base };
        let needs_us = |child: &Arc<Object>| {
            !parent.can_own(&child.key)
                || child.value().is_ok_and(|child| has_finalizer(&child, &kind_config.names.protection))
        };
        // The announcement covers a child that is yet to be made, and the cache one from before a restart.
        let is_announced = context.announced_children.lock().remove(&object.uid);
        transaction.document.children =
            transaction.document.children || is_announced || context.children_of(&object.key).iter().any(needs_us);
    }

    pub(crate) fn lacks_finalizer(&self, writer: &ObjectWriter, plan: &Plan) -> bool {
        let mut transaction = writer.transaction.lock();
        let view = transaction.view();
        let is_wanted = !self.context.kind_config.in_memory && (plan.holds || transaction.document.children);
        let is_fought_over =
            || self.life.extras.as_ref().and_then(|extras| extras.wipes.until).is_some_and(|until| time::now() < until);
        let can_wait = || plan.due().next().is_none() && is_fought_over() && !self.life.was_held;
        is_wanted
            && transaction.presence == Presence::Here
            && !view.is_terminating()
            && !view.has_own_finalizer()
            && !can_wait()
    }

    pub(crate) async fn set_finalizer(&self, writer: &ObjectWriter, wanted: bool) -> Result<(), WriteError> {
        writer.transaction.lock().finalizer = Some(wanted);
        writer.flush(Scope::Finalizer).await?;
        let mut transaction = writer.transaction.lock();
        transaction.finalizer = None;
        let view = transaction.view();
        if wanted && !view.has_own_finalizer() && !view.is_terminating() {
            return Err(WriteError::Failed {
                code: Some(200),
                message: "the API server did not keep the finalizer; a webhook removes it".into(),
            });
        }
        Ok(())
    }

    /// Removes the finalizer once nothing needs it, and on the way out first the children that depend on it.
    pub(crate) async fn let_go(&mut self, writer: &ObjectWriter, plan: &Plan) -> Result<(), WriteError> {
        let (view, presence, has_children, orphan) = {
            let mut transaction = writer.transaction.lock();
            (transaction.view(), transaction.presence, transaction.document.children, transaction.document.orphan)
        };
        if plan.holds || (presence == Presence::Gone || view.is_terminating()) && self.life.has_tasks() {
            return Ok(());
        }
        if has_children {
            if presence == Presence::Gone || view.is_terminating() {
                let reported = self.context.store.cascade(&writer.object());
                if reported.is_none() && presence == Presence::Here {
                    return Ok(());
                }
                let orphan = orphan || reported == Some(Cascade::Orphan);
                sweep(self.context, &view.object, orphan).await.map_err(|error| writer.failed(&error))?;
            } else if plan.matches.iter().any(|matches| matches.any()) && !self.context.child_stores.is_empty()
                || !self.context.children_of(&writer.object().key).is_empty()
            {
                return Ok(());
            }
            writer.transaction.lock().document.children = false;
        }
        // Kopf's finalizer on an object that none of our handlers match may be another operator's.
        let is_ours = view.has_own_finalizer() || view.is_held() && !writer.transaction.lock().document.unclaimed;
        if is_ours && presence == Presence::Here && !self.context.kind_config.in_memory {
            self.set_finalizer(writer, false).await?;
        }
        Ok(())
    }

    /// Takes the interest of this operator off an object that has left its namespaces or its share of the objects.
    pub(crate) async fn leave(&mut self, object: &Arc<Object>, observes: bool) -> Result<(), WriteError> {
        self.life.wake_at = None;
        self.life.stop_tasks();
        if observes {
            self.observe(object, WatchEvent::Unmatched).await;
        }
        // An unfinished cleanup keeps its hold, for whoever has the object in scope next.
        let Some(draft) = Draft::new(object.clone()).ok().filter(|_| !object.terminating && self.life.was_held) else {
            return Ok(());
        };
        if let Some(unstored) = self.life.extras.as_ref().and_then(|extras| extras.unstored.clone()) {
            unstored.flush(Scope::Everything).await?;
        }
        let writer = ObjectWriter::new(
            self.context,
            Transaction::new(self.context, Role::EditsOnly, draft, None, Presence::Here),
        );
        self.set_finalizer(&writer, false).await?;
        if writer.transaction.lock().view().has_own_finalizer() {
            // It changed before the release landed, and may be back or going.
            self.life.wake_at = Some(time::now());
        }
        Ok(())
    }
}
