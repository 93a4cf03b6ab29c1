//! The controller of one kind: turns the updates of its store into work in the queue.

use super::{
    entry::{Entries, ObjectEntry},
    handlers::Handlers,
    held_slot::HeldSlots,
    inbox::Notification,
    memories::Queued,
    memory::ObjectMemory,
    queue::{Lane, Queue},
    wakers::Wakers,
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
        slot::Slots,
    },
};
use futures::future::join_all;
use parking_lot::Mutex;
use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};

/// What cancelled handlers get to store their progress.
pub(crate) const FINAL_FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Controller {
    pub(crate) context: Arc<KindContext>,
    pub(super) entries: Arc<Entries>,
    /// Whether any handler wants every watch event.
    observes: bool,
    /// One for each namespace whose caches have been filled.
    pub(super) listeners: Mutex<Vec<Weak<WatchListener>>>,
    pub(super) has_new_listener: Notify,
}

impl Controller {
    pub(crate) fn new(context: Arc<KindContext>, code: Vec<Code>, queue: &Arc<Queue<ObjectEntry>>) -> Arc<Self> {
        let entries = Entries::new(Handlers::new(context.clone(), code), queue);
        if let Some(wakers) = context.cluster.states.get::<Wakers>() {
            wakers.add(&context.config.kind, &entries);
        }
        Arc::new(Self {
            observes: context.config.observes(),
            context,
            entries,
            listeners: Mutex::default(),
            has_new_listener: Notify::new(),
        })
    }

    /// Queues the objects of each namespace as its caches fill, and goes on until it is dropped.
    ///
    /// `memories` are from an earlier controller of this kind. `started` is called once all caches are full.
    pub(crate) async fn run(
        self: Arc<Self>,
        memories: HashMap<Key, ObjectMemory>,
        slots: watch::Receiver<HeldSlots>,
        started: impl FnOnce(),
    ) {
        let KindContext { config, cluster, store, .. } = &*self.context;
        if let Some(namespaces) = &cluster.stores.namespaces {
            namespaces.until_usable(None).await;
        }
        if config.owned.as_ref().is_some_and(|owned| !owned.takes_ready) {
            tracing::warn!(
                kind = config.kind.name(),
                "its objects get no `Ready` condition, as `conditions` in its status cannot hold one. Make that a \
                 `Vec<Condition>`, or give the field another name"
            );
        }
        let namespace_listener = Arc::new(NamespaceListener(self.entries.clone()));
        cluster.stores.namespaces.iter().for_each(|namespaces| namespaces.listen(&namespace_listener, |_| {}));
        let (kind, held) = (config.clone(), cluster.is_sharded.then(|| slots.clone()));
        let is_ours = move |key: &Key| held.as_ref().is_none_or(|held| held.borrow().contains_key(&kind.slot(key)));
        let _warners = ChildDeletionWarner::listen(&self.context, is_ours);
        let memories = Mutex::new(memories);
        let begin = store.namespaces.iter().map(|namespace| self.begin(namespace.as_deref(), &memories));
        let all_begun = async {
            let listeners = join_all(begin).await;
            *memories.lock() = HashMap::new();
            for store in self.needed() {
                store.until_usable_or_absent().await;
            }
            started();
            listeners
        };
        // A reconcile that found its own kind paused, or its children's cache empty, has not asked for another.
        let stores = self.context.child_stores.iter().chain([store]);
        let rechecks = join_all(stores.map(|store| self.recheck_when_usable_again(store)));
        let _listeners = tokio::join!(self.follow_slots(slots), all_begun, rechecks);
    }

    fn needed(&self) -> Vec<&Arc<Store>> {
        let KindContext { config, cluster, .. } = &*self.context;
        let needed = config.handlers.iter().flat_map(|handler| cluster.stores.needed_by(&handler.needs, None));
        needed.map(|(store, _)| store).collect()
    }

    /// Queues the objects of one watch. A cache that cannot be filled holds up only the handlers that read it.
    async fn begin(
        self: &Arc<Self>,
        namespace: Option<&str>,
        memories: &Mutex<HashMap<Key, ObjectMemory>>,
    ) -> Arc<WatchListener> {
        for store in self.needed() {
            store.until_usable_or_failing().await;
        }
        self.context.store.until_usable(namespace).await;
        let (controller, namespace) = (self.clone(), namespace.map(str::to_owned));
        let listener = Arc::new(WatchListener { controller, namespace, slots: Mutex::default() });
        self.context.store.listen(&listener, |object| {
            if listener.covers(object) {
                let memory = memories.lock().remove(&object.key);
                self.queue_existing(object, memory);
            }
        });
        self.listeners.lock().push(Arc::downgrade(&listener));
        self.has_new_listener.notify_one();
        listener
    }

    pub(super) fn queue_existing(&self, object: &Arc<Object>, memory: Option<ObjectMemory>) {
        let lane = if object.terminating { Lane::Deleted } else { Lane::Listed };
        self.notify(object, lane, Notification::AtStart(object.clone(), memory));
        self.notify_event_handlers(object, Lane::Listed, WatchEvent::Listed);
    }

    async fn recheck_when_usable_again(&self, store: &Store) {
        let mut status = store.health.subscribe();
        let mut has_failed = vec![false; store.namespaces.len()];
        loop {
            let parts = status.borrow_and_update().clone();
            for ((part, has_failed), namespace) in parts.iter().zip(&mut has_failed).zip(&store.namespaces) {
                *has_failed |= part.problem.is_some();
                if part.is_current() && std::mem::take(has_failed) {
                    self.entries.recheck(|key| key.namespace().zip(namespace.as_deref()).is_none_or(|(a, b)| a == b));
                }
            }
            if status.changed().await.is_err() {
                return;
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

    /// One for each object. One that no worker has had yet counts as succeeded.
    pub(crate) fn healths(&self) -> Vec<Health> {
        self.entries().iter().map(|entry| entry.health()).collect()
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
        let mut memories = HashMap::new();
        self.entries
            .close(|key, memory| memories.extend(next.map(|next| (key, memory.for_other_handlers(config, next)))));
        memories
    }

    /// Forgets every object. A memory's wakers point back at its entry, so dropping the controller is not enough.
    pub(crate) fn close(&self) {
        self.entries.close(|_, _| {});
    }
}

/// Tells the controller about the objects of one watch.
pub(super) struct WatchListener {
    controller: Arc<Controller>,
    pub(super) namespace: Option<String>,
    /// With shards, it passes on only the objects of these.
    pub(super) slots: Mutex<Slots>,
}

impl WatchListener {
    fn covers(&self, object: &Object) -> bool {
        let KindContext { config, cluster, .. } = &*self.controller.context;
        self.is_in_namespace(object) && (!cluster.is_sharded || self.slots.lock().contains(&config.slot(&object.key)))
    }

    pub(super) fn is_in_namespace(&self, object: &Object) -> bool {
        self.namespace.is_none() || self.namespace.as_deref() == object.key.namespace()
    }
}

impl Listener for WatchListener {
    fn update(self: Arc<Self>, update: &Update<'_>) {
        let (Update::Present { object, .. }
        | Update::Removed { object, .. }
        | Update::WentBack { object }
        | Update::Cascade { object }) = *update;
        if !self.covers(object) {
            return;
        }
        let notify = |lane, notification| self.controller.notify(object, lane, notification);
        match *update {
            Update::Present { event, fresh, .. } => {
                let lane = match event {
                    _ if object.terminating => Lane::Deleted,
                    Some(WatchEvent::Listed) => Lane::Listed,
                    Some(WatchEvent::Added) => Lane::Added,
                    _ => Lane::Changed,
                };
                event.into_iter().for_each(|event| self.controller.notify_event_handlers(object, lane, event));
                if fresh {
                    notify(lane, Notification::Version(object.clone()));
                }
            }
            Update::Removed { orphaned: is_orphaning, .. } => {
                notify(Lane::Deleted, Notification::Queued(Queued::Removed { last: object.clone(), is_orphaning }));
            }
            Update::WentBack { .. } => {
                notify(Lane::Changed, Notification::Queued(Queued::WentBack(object.uid.clone())))
            }
            Update::Cascade { .. } => notify(Lane::Deleted, Notification::Recheck),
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
