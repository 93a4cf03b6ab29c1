//! What is still owed to an object that is gone, or has left the operator's scope.

use super::{finalizer, handlers::Worker, memory::ObjectMemory, on_event, reconcile::reconcile};
use crate::{
    config::handler::WatchEvent,
    object::{
        cached::Object,
        conditions::Health,
        metadata::{Cascade, has_finalizer},
    },
    plan::input::Presence,
    time,
    writer::{error::WriteError, object_writer::ObjectWriter},
};
use jiff::Timestamp;
use std::sync::Arc;

/// An object that has left the cache.
pub(super) struct Departed {
    pub(super) memory: ObjectMemory,
    last: Arc<Object>,
    reason: Option<Reason>,
}

#[derive(Clone, Copy, PartialEq)]
enum Reason {
    Deleted,
    LeftSelector,
}

pub(super) enum Departure {
    /// It needs another reconcile.
    Pending(Departed),
    /// It is in the cache again.
    Returned(ObjectMemory),
    Done,
}

impl Departed {
    pub(super) fn new(mut memory: ObjectMemory, last: Arc<Object>, is_orphaning: bool) -> Self {
        memory.wake_at = Some(Timestamp::MIN);
        memory.is_orphaning |= is_orphaning;
        memory.stop_tasks();
        Self { memory, last, reason: None }
    }

    /// Whether `object` is this one, back in the cache.
    pub(super) fn is_back_as(&self, object: &Object) -> bool {
        self.memory.uid == object.uid && self.reason != Some(Reason::Deleted)
    }

    pub(super) async fn process(mut self, worker: &Worker<'_>) -> Departure {
        self.memory.wake_at = None;
        self.memory.reap_tasks();
        match self.settle(worker).await {
            Ok(true) => return Departure::Returned(self.memory),
            Err(error) if error.is_retried() => self.memory.retry_later(&error, RELEASE, worker.context(), &self.last),
            Ok(false) | Err(_) => {}
        }
        let is_waiting =
            self.reason == Some(Reason::Deleted) && (self.memory.health == Health::Waiting || self.memory.owes_event());
        if self.memory.wake_at.is_some() || self.memory.has_tasks() || is_waiting {
            Departure::Pending(self)
        } else {
            Departure::Done
        }
    }

    /// Returns whether the object has come back.
    async fn settle(&mut self, worker: &Worker<'_>) -> Result<bool, WriteError> {
        let (context, memory) = (worker.context(), &mut self.memory);
        let (config, store) = (&context.config, &context.store);
        if self.reason != Some(Reason::Deleted) {
            // To a watch, leaving its selector looks just like a deletion.
            if !store.selector.is_empty() && (config.cleans_up() || config.observes() || config.may_add_finalizer()) {
                let found = context.cluster.objects(&store.kind).get(&self.last.key).await;
                let found =
                    found.map_err(|error| WriteError::Request { error, is_sensitive: config.is_sensitive() })?;
                match found.filter(|live| live.uid == self.last.uid) {
                    Some(live) if store.selects(&live) => {
                        store.written(&live);
                        return Ok(true);
                    }
                    Some(live) => {
                        self.reason = Some(Reason::LeftSelector);
                        return stop_managing(worker, memory, live).await.map(|()| false);
                    }
                    // It was deleted outside our scope, so the cleanup is not ours.
                    None if self.reason.is_some() => return Ok(false),
                    None => {}
                }
            }
            (self.reason, memory.health) = (Some(Reason::Deleted), Health::Succeeded);
            on_event::deliver(worker, memory, &self.last, WatchEvent::Deleted).await;
        } else {
            on_event::deliver_missed(worker, memory, &self.last, WatchEvent::Deleted).await;
        }
        if config.cleans_up() && memory.saved.has_gone_back() {
            // Nobody asked for its deletion, and whoever restored the cluster may be about to apply it again.
            tracing::warn!(
                "it is gone with a restore of the cluster, so no cleanup runs, and what it made outside stays"
            );
        } else if config.cleans_up() {
            reconcile(worker, memory, &self.last, Presence::Gone).await;
        }
        Ok(false)
    }
}

const RELEASE: &str = "cannot release the object";

/// For an object that is still in the cache, but whose namespace has lost the labels of `--namespace-labels`.
pub(super) async fn leave_namespace(worker: &Worker<'_>, memory: &mut ObjectMemory, object: &Arc<Object>) {
    match stop_managing(worker, memory, object.clone()).await {
        Err(error) if error.is_retried() => memory.retry_later(&error, RELEASE, worker.context(), object),
        Ok(()) if memory.wake_at.is_some() => {}
        // Its tasks ask for a reconcile as they end, and must not run beside their successors.
        _ if memory.has_tasks() => {}
        _ => *memory = ObjectMemory::new(object.uid.clone(), false),
    }
}

/// Ends this operator's work on an object that exists outside its scope. There is no cleanup.
async fn stop_managing(
    worker: &Worker<'_>,
    memory: &mut ObjectMemory,
    mut object: Arc<Object>,
) -> Result<(), WriteError> {
    memory.wake_at = None;
    memory.stop_tasks();
    on_event::deliver(worker, memory, &object, WatchEvent::Unmatched).await;
    let context = worker.context();
    memory.is_orphaning |= object.orphaning || context.store.cascade(&object) == Some(Cascade::Orphan);
    if memory.is_orphaning
        && !memory.has_unstored_work()
        && has_finalizer(&object.value_within_limit().0, &context.config.names.finalizer)
    {
        let (writer, _) = ObjectWriter::open(context, object.clone(), Presence::Here, &mut memory.saved);
        memory.extras().unstored = Some(writer);
    }
    if let Some(writer) = memory.extras.as_ref().and_then(|extras| extras.unstored.clone()) {
        if memory.is_orphaning {
            // Whoever cleans up later will find no other sign of it.
            writer.orphan_children();
        }
        writer.flush().await?;
        writer.close(&mut memory.saved);
        memory.take_unstored();
        object = std::cmp::max_by_key(object, writer.object(), |object| object.version);
    }
    // A timer that makes a child could put the finalizer back. Each asks for a reconcile as it ends.
    if memory.has_tasks() && context.config.handlers.iter().any(|handler| handler.makes_unrecorded_children()) {
        return Ok(());
    }
    memory.saved.forget_finalizer();
    if !finalizer::remove_for_scope(context, object).await? {
        memory.wake_at = Some(time::now());
    }
    Ok(())
}
