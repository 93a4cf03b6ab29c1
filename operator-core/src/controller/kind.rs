//! The controller of one kind: turns the updates of its store into work in the queue.

use super::{
    entry::{Entries, Notification, ObjectEntry},
    handlers::Handlers,
    memories::Queued,
    memory::ObjectMemory,
    queue::{Lane, Queue},
};
use crate::{
    cache::store::{Listener, Store, Update},
    children::deletion_warner::ChildDeletionWarner,
    config::{handler::WatchEvent, kind::KindConfig},
    context::kind::KindContext,
    invoke::code::Code,
    object::{
        cached::{Key, Object},
        conditions::Health,
    },
};
use std::{collections::HashMap, sync::Arc};
use tokio::time::timeout;

pub(crate) struct Controller {
    pub(crate) context: Arc<KindContext>,
    entries: Arc<Entries>,
    /// Whether any handler wants every watch event.
    observes: bool,
}

impl Controller {
    pub(crate) fn new(context: Arc<KindContext>, code: Vec<Code>, queue: &Arc<Queue<ObjectEntry>>) -> Arc<Self> {
        let entries = Entries::new(Handlers::new(context.clone(), code), queue);
        Arc::new(Self { observes: context.config.observes(), context, entries })
    }

    /// Waits until its stores and those in `read` are full, queues every object, and goes on until it is dropped.
    ///
    /// `memories` are from an earlier controller of this kind.
    pub(crate) async fn run(
        self: Arc<Self>,
        read: Vec<Arc<Store>>,
        mut memories: HashMap<Key, ObjectMemory>,
        started: impl FnOnce(),
    ) {
        let KindContext { config, cluster, store, child_stores, .. } = &*self.context;
        for store in read.iter().chain(child_stores).chain(&cluster.stores.namespaces).chain([store]) {
            store.until_usable().await;
        }
        if config.owned.as_ref().is_some_and(|owned| !owned.takes_ready) {
            tracing::warn!(
                kind = config.kind.name(),
                "its objects get no `Ready` condition, as `conditions` in its status cannot hold one. Make that a \
                 `Vec<Condition>`, or give the field another name"
            );
        }
        let mut status = store.health.subscribe();
        store.listen(&self, |object| {
            self.notify(object, Lane::Listed, Notification::AtStart(object.clone(), memories.remove(&object.key)));
            self.notify_event_handlers(object, Lane::Listed, WatchEvent::Listed);
        });
        drop(memories);
        let namespace_listener = Arc::new(NamespaceListener(self.entries.clone()));
        cluster.stores.namespaces.iter().for_each(|namespaces| namespaces.listen(&namespace_listener, |_| {}));
        let _warners = ChildDeletionWarner::listen(&self.context);
        started();
        while status.changed().await.is_ok() {
            if store.is_usable() {
                // A reconcile that found the kind paused has not asked for another.
                self.entries.recheck(|_| true);
            }
        }
    }

    fn notify(&self, object: &Object, lane: Lane, notification: Notification) {
        if self.context.cluster.scope.admits(&object.key) {
            self.entries.notify(&object.key, lane, notification);
        }
    }

    fn notify_event_handlers(&self, object: &Arc<Object>, lane: Lane, event: WatchEvent) {
        if self.observes {
            self.notify(object, lane, Notification::Queued(Queued::Event(object.clone(), event)));
        }
    }

    /// Whether an object that exists is in this controller's scope.
    pub(crate) fn serves(&self, key: &Key) -> bool {
        self.context.cluster.is_in_scope(key) && self.entries.contains(key)
    }

    pub(crate) fn entries(&self) -> Vec<Arc<ObjectEntry>> {
        self.entries.all()
    }

    /// The objects whose handlers have not all succeeded.
    pub(crate) fn unhealthy(&self) -> Vec<(Key, Health)> {
        let all = self.entries().into_iter().map(|entry| (entry.key().clone(), entry.health()));
        all.filter(|(_, health)| *health != Health::Succeeded).collect()
    }

    /// Stops the kind's handlers, and returns what a controller with the handlers of `next` should go on from.
    pub(crate) async fn stop(&self, next: Option<&KindConfig>) -> HashMap<Key, ObjectMemory> {
        let KindContext { config, cluster, shutdown, .. } = &*self.context;
        if timeout(cluster.settings.shutdown_timeout, shutdown.stop()).await.is_err() {
            shutdown.aborting.cancel();
            shutdown.stop().await;
        }
        let convert = |(key, memory): (Key, ObjectMemory)| Some((key, memory.for_other_handlers(config, next?)));
        self.entries.close().into_iter().filter_map(convert).collect()
    }

    /// Forgets every object. A memory's wakers point back at its entry, so dropping the controller is not enough.
    pub(crate) fn close(&self) {
        self.entries.close();
    }
}

impl Listener for Controller {
    fn update(self: Arc<Self>, update: &Update<'_>) {
        match *update {
            Update::Present { object, event, fresh } => {
                let lane = match event {
                    Some(WatchEvent::Listed) => Lane::Listed,
                    Some(WatchEvent::Added) => Lane::Added,
                    _ => Lane::Changed,
                };
                event.into_iter().for_each(|event| self.notify_event_handlers(object, lane, event));
                if fresh {
                    self.notify(object, lane, Notification::Version(object.clone()));
                }
            }
            Update::Removed { object, orphaned, .. } => {
                let removed = Queued::Removed { last: object.clone(), is_orphaning: orphaned };
                self.notify(object, Lane::Changed, Notification::Queued(removed));
            }
            Update::Cascade { object } => self.notify(object, Lane::Changed, Notification::Recheck),
        }
    }
}

/// Rechecks the objects of a namespace when that changes, as it may have entered or left the scope.
struct NamespaceListener(Arc<Entries>);

impl Listener for NamespaceListener {
    fn update(self: Arc<Self>, update: &Update<'_>) {
        if let Update::Present { object, fresh: true, .. } = update {
            self.0.recheck(|key| key.namespace() == Some(object.key.name()));
        }
    }
}
