//! One kind's handlers, and what a worker needs to call them.

use super::{loops::Round, memory::ObjectMemory, task::acquire};
use crate::{
    cache::subscriptions::Subscriptions,
    children::unlabelled::UnlabelledChildren,
    context::{cluster::Cluster, kind::KindContext},
    invoke::{
        call::{Call, Turn},
        code::Code,
    },
    plan::job::{Job, Outcome},
    writer::object_writer::ObjectWriter,
};
use parking_lot::Mutex;
use std::{sync::Arc, task::Waker};
use tokio_util::sync::CancellationToken;

pub(crate) struct Handlers {
    pub(crate) context: Arc<KindContext>,
    /// In the order of the kind's configuration.
    pub(super) code: Vec<Code>,
    pub(super) unlabelled: Arc<UnlabelledChildren>,
}

impl Handlers {
    pub(crate) fn new(context: Arc<KindContext>, code: Vec<Code>) -> Arc<Self> {
        Arc::new(Self { context, code, unlabelled: Arc::default() })
    }

    pub(super) fn for_slot(&self, cluster: Arc<Cluster>) -> Arc<Self> {
        Arc::new(Self {
            context: self.context.for_slot(cluster),
            code: self.code.clone(),
            unlabelled: self.unlabelled.clone(),
        })
    }
}

/// A worker's hold on one name, from the moment that it takes it from the queue.
pub(super) struct Worker<'a> {
    pub(super) handlers: &'a Arc<Handlers>,
    /// Asks for another reconcile of this name.
    pub(super) waker: Waker,
    /// Fires when the object is being deleted, or has left the cache.
    pub(super) interrupt: CancellationToken,
    /// Fires only when it has left the cache.
    pub(super) removed: CancellationToken,
    pub(super) round: Mutex<Round>,
}

impl Worker<'_> {
    pub(super) fn context(&self) -> &Arc<KindContext> {
        &self.handlers.context
    }

    /// Makes one attempt, and returns its outcome with what the handler read.
    pub(super) fn call<'a>(
        &'a self,
        memory: &mut ObjectMemory,
        writer: &'a Arc<ObjectWriter>,
        job: &'a Job,
        turn: Turn,
    ) -> impl Future<Output = (Outcome, Arc<Subscriptions>)> + use<'a> {
        let (handler, code) = (&self.context().config.handlers[job.handler], &self.handlers.code[job.handler]);
        let (subscriptions, shared) = (Subscriptions::new(self.waker.clone()), memory.shared_for(handler, &self.waker));
        let (lock, interrupt, removed) = (memory.lock_for(job.handler, handler), &self.interrupt, &self.removed);
        async move {
            let _lock = acquire(lock).await;
            let call =
                Call { writer, code, job, subscriptions: subscriptions.clone(), shared, interrupt, removed, turn };
            let outcome = call.run().await;
            self.round.lock().add(job.handler, writer.take_targets());
            (outcome, subscriptions)
        }
    }
}
