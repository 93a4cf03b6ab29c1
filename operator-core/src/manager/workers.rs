//! The time during which this process runs handlers: its controllers, its workers, and their orderly end.

use super::{
    definition::{KindDefinition, OperatorDefinition},
    watches::{Watches, server_selector},
};
use crate::controller::{entry::ObjectEntry, kind::Controller};
use crate::{
    cache::store::Store,
    context::{
        cluster::{Cluster, Stores},
        kind::KindContext,
    },
    controller::{memory::ObjectMemory, queue::Queue},
    error::Error,
    object::cached::Key,
    time,
};
use futures::FutureExt;
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};
use tokio::{task::JoinSet, time::timeout};

/// What cancelled handlers get to store their progress in.
const LAST_WRITES: Duration = Duration::from_secs(3);

pub(crate) struct ControllerSet {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) queue: Arc<Queue<ObjectEntry>>,
    pub(crate) controllers: Mutex<Vec<Arc<Controller>>>,
    /// The controllers that still wait for their caches.
    starting: AtomicUsize,
}

/// Dropping this cancels all of the term's work at once.
pub(super) struct Workers {
    pub(super) term: Arc<ControllerSet>,
    workers: JoinSet<()>,
    helpers: JoinSet<()>,
}

impl ControllerSet {
    pub(crate) fn has_started(&self) -> bool {
        self.starting.load(Ordering::SeqCst) == 0
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.has_started() && self.queue.load() == (0, 0)
    }

    pub(super) fn serve(
        self: &Arc<Self>,
        definition: &OperatorDefinition,
        watches: &Watches,
        handled: KindDefinition,
        store: Arc<Store>,
        carried: HashMap<Key, ObjectMemory>,
    ) -> (Arc<Controller>, impl Future<Output = ()> + use<>) {
        let mut child_stores: Vec<Arc<Store>> = Vec::new();
        let kinds = handled.kind_config.handlers.iter().flat_map(|handler| &handler.needs.children);
        for store in kinds.filter_map(|kind| Stores::find(&self.cluster.stores.children, kind)) {
            if !child_stores.iter().any(|known| Arc::ptr_eq(known, store)) {
                child_stores.push(store.clone());
            }
        }
        let KindDefinition { kind_config, code } = handled;
        let needs = || kind_config.handlers.iter().map(|handler| &handler.needs);
        let caches =
            needs().flat_map(|needs| &needs.caches).filter_map(|kind| Stores::find(&self.cluster.stores.caches, kind));
        let indexes = definition
            .indexes
            .iter()
            .filter(|(index, _)| needs().flat_map(|needs| &needs.indexes).any(|(table, _)| *table == index.table));
        let needed = caches
            .chain(indexes.filter_map(|(_, kind_config)| watches.find(&kind_config.kind, &Default::default())))
            .cloned()
            .collect();
        let context = KindContext {
            kind_config,
            cluster: Arc::new(Cluster {
                stopping: self.cluster.stopping.child_token(),
                aborting: self.cluster.aborting.child_token(),
                ..(*self.cluster).clone()
            }),
            store,
            code,
            child_stores,
            needed,
            heirs: Default::default(),
            outage: Mutex::default(),
            announced_children: Mutex::default(),
            said: Mutex::default(),
        };
        let controller = Controller::new(Arc::new(context), self.queue.clone(), watches.namespaces.clone());
        self.controllers.lock().push(controller.clone());
        let starting = self.starting();
        (controller.clone(), controller.run(carried, move || drop(starting)))
    }

    pub(super) fn dismiss(&self, controller: &Arc<Controller>) {
        self.controllers.lock().retain(|other| !Arc::ptr_eq(other, controller));
        controller.close();
    }

    fn starting(self: &Arc<Self>) -> Starting {
        self.starting.fetch_add(1, Ordering::SeqCst);
        Starting(self.clone())
    }
}

struct Starting(Arc<ControllerSet>);

impl Drop for Starting {
    fn drop(&mut self) {
        self.0.starting.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Workers {
    pub(super) fn begin(definition: &Arc<OperatorDefinition>, watches: &Watches, cluster: Cluster) -> Self {
        let queue = Arc::new(Queue::new(cluster.connection.metrics().map(|metrics| metrics.queue.clone())));
        let term = Arc::new(ControllerSet {
            cluster: Arc::new(cluster),
            queue: queue.clone(),
            controllers: Mutex::default(),
            starting: AtomicUsize::new(0),
        });
        let (mut workers, mut helpers) = (JoinSet::new(), JoinSet::new());
        // A typed kind may get dynamic handlers too, so with any of those, discovery starts all kinds.
        if definition.is_dynamic() {
            helpers.spawn(crate::manager::discovery::serve(
                definition.clone(),
                watches.clone(),
                term.clone(),
                term.starting(),
            ));
        }
        for handled in definition.kinds.iter().filter(|_| !definition.is_dynamic()) {
            if let Some(store) =
                watches.find(&handled.kind_config.kind, &server_selector(definition, &handled.kind_config))
            {
                helpers.spawn(term.serve(definition, watches, handled.clone(), store.clone(), HashMap::new()).1);
            }
        }
        for _ in 0..term.cluster.settings.concurrency {
            workers.spawn(work(term.clone()));
        }
        helpers.spawn(async move { queue.run_timers().await });
        Self { term, workers, helpers }
    }

    /// Lets running handlers finish, within the limit, and stores their progress.
    pub(super) async fn shut_down(&mut self) {
        let cluster = self.term.cluster.clone();
        cluster.stopping.cancel();
        cluster.tasks.close();
        let limit = cluster.settings.shutdown_timeout;
        if timeout(limit, self.finish()).await.is_err() {
            tracing::warn!(
                "handlers are still at work after {}; they are cancelled, and run again at the next start",
                time::show(limit)
            );
            cluster.aborting.cancel();
            let _ = timeout(LAST_WRITES, self.join_workers()).await;
        }
        self.helpers.abort_all();
        let controllers = self.term.controllers.lock().clone();
        let slots =
            controllers.iter().flat_map(|controller| controller.slots.lock().values().cloned().collect::<Vec<_>>());
        let unstored: Vec<_> = slots.filter(|slot| slot.has_unstored_work()).collect();
        let _ = timeout(
            LAST_WRITES,
            futures::future::join_all(unstored.iter().inspect(|slot| slot.poke()).map(ObjectEntry::turn)),
        )
        .await;
    }

    /// Cancels all work at once. Returns whether it has ended within `limit`: a thread cannot be made to.
    pub(super) async fn halt(mut self, limit: Duration) -> bool {
        let cluster = self.term.cluster.clone();
        cluster.stopping.cancel();
        cluster.aborting.cancel();
        cluster.tasks.close();
        self.helpers.abort_all();
        self.workers.abort_all();
        timeout(limit, self.finish()).await.is_ok()
    }

    async fn join_workers(&mut self) {
        while self.workers.join_next().await.is_some() {}
    }

    async fn finish(&mut self) {
        self.join_workers().await;
        self.term.cluster.tasks.wait().await;
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.term.cluster.stopping.cancel();
        self.term.cluster.aborting.cancel();
        std::mem::take(&mut *self.term.controllers.lock()).iter().for_each(|controller| controller.close());
        self.term.queue.close();
    }
}

async fn work(term: Arc<ControllerSet>) {
    while let Some(slot) = term.cluster.stopping.run_until_cancelled(term.queue.next()).await {
        let wake_at = AssertUnwindSafe(slot.turn()).catch_unwind().await.unwrap_or_else(|panic| {
            tracing::error!(object = %slot.key, "a bug in operator-core: it {}", Error::from_panic(&*panic));
            Some(time::later(time::now(), Duration::from_secs(60)))
        });
        term.queue.done(&slot, wake_at.map(time::instant));
        // Turns that never wait must not keep the watches, webhooks and probes from the thread.
        tokio::task::yield_now().await;
    }
}
