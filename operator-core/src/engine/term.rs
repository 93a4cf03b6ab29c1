//! The time during which this process runs handlers: its controllers, its workers, and their orderly end.

use super::{
    blueprint::{Blueprint, Handled},
    controller::Controller,
    slot::Slot,
    watches::{Watches, server_selector},
};
use crate::{
    cache::store::Store,
    model::{clock, error::Error, object::Key},
    queue::Queue,
    run::{
        env::{Env, Stores},
        life::Life,
        served::Served,
    },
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

pub(crate) struct Term {
    pub(crate) env: Arc<Env>,
    pub(crate) queue: Arc<Queue<Slot>>,
    pub(crate) controllers: Mutex<Vec<Arc<Controller>>>,
    /// The controllers that still wait for their caches.
    starting: AtomicUsize,
}

/// Dropping this cancels all of the term's work at once.
pub(super) struct Working {
    pub(super) term: Arc<Term>,
    workers: JoinSet<()>,
    helpers: JoinSet<()>,
}

impl Term {
    pub(crate) fn has_started(&self) -> bool {
        self.starting.load(Ordering::SeqCst) == 0
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.has_started() && self.queue.load() == (0, 0)
    }

    pub(super) fn serve(
        self: &Arc<Self>,
        blueprint: &Blueprint,
        watches: &Watches,
        handled: Handled,
        store: Arc<Store>,
        carried: HashMap<Key, Life>,
    ) -> (Arc<Controller>, impl Future<Output = ()> + use<>) {
        let mut child_stores: Vec<Arc<Store>> = Vec::new();
        let kinds = handled.rules.handlers.iter().flat_map(|spec| &spec.needs.children);
        for store in kinds.filter_map(|kind| Stores::find(&self.env.stores.children, kind)) {
            if !child_stores.iter().any(|known| Arc::ptr_eq(known, store)) {
                child_stores.push(store.clone());
            }
        }
        let Handled { rules, code } = handled;
        let needs = || rules.handlers.iter().map(|spec| &spec.needs);
        let caches =
            needs().flat_map(|needs| &needs.caches).filter_map(|kind| Stores::find(&self.env.stores.caches, kind));
        let indexes = blueprint
            .indexes
            .iter()
            .filter(|(index, _)| needs().flat_map(|needs| &needs.indexes).any(|(table, _)| *table == index.table));
        let needed = caches
            .chain(indexes.filter_map(|(_, rules)| watches.find(&rules.kind, &Default::default())))
            .cloned()
            .collect();
        let served = Served {
            rules,
            env: Arc::new(Env {
                stopping: self.env.stopping.child_token(),
                aborting: self.env.aborting.child_token(),
                ..(*self.env).clone()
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
        let controller = Controller::new(Arc::new(served), self.queue.clone(), watches.namespaces.clone());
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

struct Starting(Arc<Term>);

impl Drop for Starting {
    fn drop(&mut self) {
        self.0.starting.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Working {
    pub(super) fn begin(blueprint: &Arc<Blueprint>, watches: &Watches, env: Env) -> Self {
        let queue = Arc::new(Queue::new(env.connection.metrics().map(|metrics| metrics.queue.clone())));
        let term = Arc::new(Term {
            env: Arc::new(env),
            queue: queue.clone(),
            controllers: Mutex::default(),
            starting: AtomicUsize::new(0),
        });
        let (mut workers, mut helpers) = (JoinSet::new(), JoinSet::new());
        // A typed kind may get dynamic handlers too, so with any of those, discovery starts all kinds.
        if blueprint.is_dynamic() {
            helpers.spawn(super::dynamic::serve(blueprint.clone(), watches.clone(), term.clone(), term.starting()));
        }
        for handled in blueprint.kinds.iter().filter(|_| !blueprint.is_dynamic()) {
            if let Some(store) = watches.find(&handled.rules.kind, &server_selector(blueprint, &handled.rules)) {
                helpers.spawn(term.serve(blueprint, watches, handled.clone(), store.clone(), HashMap::new()).1);
            }
        }
        for _ in 0..term.env.settings.concurrency {
            workers.spawn(work(term.clone()));
        }
        helpers.spawn(async move { queue.ring_alarms().await });
        Self { term, workers, helpers }
    }

    /// Lets running handlers finish, within the limit, and stores their progress.
    pub(super) async fn wind_up(&mut self) {
        let env = self.term.env.clone();
        env.stopping.cancel();
        env.tasks.close();
        let limit = env.settings.shutdown_timeout;
        if timeout(limit, self.finish()).await.is_err() {
            tracing::warn!(
                "handlers are still at work after {}; they are cancelled, and run again at the next start",
                clock::show(limit)
            );
            env.aborting.cancel();
            let _ = timeout(LAST_WRITES, self.join_workers()).await;
        }
        self.helpers.abort_all();
        let controllers = self.term.controllers.lock().clone();
        let slots =
            controllers.iter().flat_map(|controller| controller.slots.lock().values().cloned().collect::<Vec<_>>());
        let unstored: Vec<_> = slots.filter(|slot| slot.has_unstored_work()).collect();
        let _ = timeout(
            LAST_WRITES,
            futures::future::join_all(unstored.iter().inspect(|slot| slot.poke()).map(Slot::turn)),
        )
        .await;
    }

    /// Cancels all work at once. Returns whether it has ended within `limit`: a thread cannot be made to.
    pub(super) async fn halt(mut self, limit: Duration) -> bool {
        let env = self.term.env.clone();
        env.stopping.cancel();
        env.aborting.cancel();
        env.tasks.close();
        self.helpers.abort_all();
        self.workers.abort_all();
        timeout(limit, self.finish()).await.is_ok()
    }

    async fn join_workers(&mut self) {
        while self.workers.join_next().await.is_some() {}
    }

    async fn finish(&mut self) {
        self.join_workers().await;
        self.term.env.tasks.wait().await;
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        self.term.env.stopping.cancel();
        self.term.env.aborting.cancel();
        std::mem::take(&mut *self.term.controllers.lock()).iter().for_each(|controller| controller.close());
        self.term.queue.close();
    }
}

async fn work(term: Arc<Term>) {
    while let Some(slot) = term.env.stopping.run_until_cancelled(term.queue.next()).await {
        let wake_at = AssertUnwindSafe(slot.turn()).catch_unwind().await.unwrap_or_else(|panic| {
            tracing::error!(object = %slot.key, "a bug in operator-core: it {}", Error::from_panic(&*panic));
            Some(clock::later(clock::now(), Duration::from_secs(60)))
        });
        term.queue.done(&slot, wake_at.map(clock::instant));
        // Turns that never wait must not keep the watches, webhooks and probes from the thread.
        tokio::task::yield_now().await;
    }
}
