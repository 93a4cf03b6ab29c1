//! The tasks of one period of leadership, and their orderly end.

use super::{controllers::ControllerSet, discovery, watches::server_selector};
use crate::{
    controller::{entry::ObjectEntry, kind::FINAL_FLUSH_TIMEOUT},
    error::Error,
    time,
};
use futures::{FutureExt, future::join_all};
use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};
use tokio::{task::JoinSet, time::timeout};

/// Dropping this cancels all work at once.
pub(super) struct Workers {
    pub(super) controllers: Arc<ControllerSet>,
    workers: JoinSet<()>,
    /// The controllers' own tasks, discovery, and the queue's timers.
    helpers: JoinSet<()>,
}

impl Workers {
    pub(super) fn start(controllers: Arc<ControllerSet>) -> Self {
        let ControllerSet { definition, watches, cluster, queue, .. } = &*controllers;
        let (mut workers, mut helpers) = (JoinSet::new(), JoinSet::new());
        // A typed kind may get dynamic handlers too, so with any of those, discovery starts all kinds.
        if definition.is_dynamic() {
            helpers.spawn(discovery::serve(controllers.clone(), controllers.starting()));
        }
        for kind in definition.kinds.iter().filter(|_| !definition.is_dynamic()) {
            if let Some(store) = watches.find(&kind.kind_config.kind, &server_selector(definition, &kind.kind_config)) {
                helpers.spawn(controllers.add(kind.clone(), store.clone(), HashMap::new()).1);
            }
        }
        for _ in 0..cluster.settings.concurrency {
            workers.spawn(work(controllers.clone()));
        }
        let queue = queue.clone();
        helpers.spawn(async move { queue.run_timers().await });
        Self { controllers, workers, helpers }
    }

    /// Lets running handlers finish, within the limit, and stores their progress.
    pub(super) async fn shut_down(&mut self) {
        let limit = self.controllers.cluster.settings.shutdown_timeout;
        if timeout(limit, self.stop()).await.is_err() {
            tracing::warn!(
                "handlers are still at work after {}; they are cancelled, and run again at the next start",
                time::show(limit)
            );
            self.controllers.shutdown.aborting.cancel();
            let _ = timeout(FINAL_FLUSH_TIMEOUT, self.join_workers()).await;
        }
        self.helpers.abort_all();
        let entries = self.controllers.all().into_iter().flat_map(|controller| controller.entries());
        let _ = timeout(FINAL_FLUSH_TIMEOUT, join_all(entries.filter_map(ObjectEntry::store_finished_work))).await;
    }

    /// Cancels all work at once. Returns whether it has ended within `limit`, as a thread cannot be made to.
    pub(super) async fn abort(mut self, limit: Duration) -> bool {
        self.controllers.shutdown.stopping.cancel();
        self.controllers.shutdown.aborting.cancel();
        self.helpers.abort_all();
        self.workers.abort_all();
        timeout(limit, self.stop()).await.is_ok()
    }

    async fn join_workers(&mut self) {
        while self.workers.join_next().await.is_some() {}
    }

    async fn stop(&mut self) {
        self.controllers.shutdown.stop().await;
        self.join_workers().await;
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.controllers.close();
    }
}

async fn work(controllers: Arc<ControllerSet>) {
    let ControllerSet { queue, shutdown, .. } = &*controllers;
    while let Some(entry) = shutdown.stopping.run_until_cancelled(queue.next()).await {
        let wake_at = AssertUnwindSafe(entry.work()).catch_unwind().await.unwrap_or_else(|panic| {
            tracing::error!(object = %entry.key(), "a bug in operator-core: it {}", Error::from_panic(&*panic));
            entry.recover();
            Some(time::later(time::now(), Duration::from_secs(60)))
        });
        queue.done(&entry, wake_at.map(time::instant));
        // Reconciles that never wait must not keep the watches, webhooks and probes from the thread.
        tokio::task::yield_now().await;
    }
}
