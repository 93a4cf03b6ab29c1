//! The subscriptions of one attempt. They last until the next attempt, or until the object goes.

use super::{
    named::{NamedEntry, NamedObjects},
    store::Store,
    subscribers::{PendingChanges, Subscribers, Topic, TopicId},
};
use crate::{
    client::{connection::Connection, error::ApiError},
    error::{Error, Next, Result},
    object::{
        bookkeeping::Ignored,
        cached::{Key, Object},
    },
};
use parking_lot::Mutex;
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Wake, Waker},
};
use tokio::sync::Notify;

pub(crate) struct Subscriptions {
    pub(crate) changes: Arc<PendingChanges>,
    topics: Mutex<Vec<Subscription>>,
}

struct Subscription {
    among: Arc<Mutex<Subscribers>>,
    topic: TopicId,
    /// Keeps an object that was read by name in memory, and followed.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    named: Option<Arc<NamedEntry>>,
}

impl Subscriptions {
    pub(crate) fn new(waker: Waker) -> Arc<Self> {
        Arc::new(Self { changes: PendingChanges::new(waker), topics: Mutex::default() })
    }

    /// Call this before reading, so that no change falls in between.
    pub(crate) fn subscribe(&self, store: &Store, topic: Topic) {
        self.subscribe_among(&store.subscribers, topic);
    }

    /// Returns whether the subscription is new.
    pub(crate) fn subscribe_among(&self, subscribers: &Arc<Mutex<Subscribers>>, topic: Topic) -> bool {
        self.add(Subscription { among: subscribers.clone(), topic: topic.id(), named: None }, None)
    }

    pub(crate) fn subscribe_ignoring(&self, store: &Store, topic: Topic, ignored: &Arc<Ignored>) {
        self.add(Subscription { among: store.subscribers.clone(), topic: topic.id(), named: None }, Some(ignored));
    }

    fn add(&self, subscription: Subscription, ignored: Option<&Arc<Ignored>>) -> bool {
        let is_new = subscription.among.lock().add(subscription.topic, &self.changes, ignored);
        if is_new {
            let mut topics = self.topics.lock();
            // Most have one or two, and there is a list for each handler of each object.
            if topics.len() < 4 {
                topics.reserve_exact(1);
            }
            topics.push(subscription);
        }
        is_new
    }

    /// Reads an object by name, and subscribes to it.
    pub(crate) async fn look_up(
        &self,
        named: &Arc<NamedObjects>,
        key: &Key,
        connection: &Connection,
    ) -> Result<Option<Arc<Object>>, ApiError> {
        let entry = named.entry(key);
        let subscribe = || {
            let (among, topic) = (named.store.subscribers.clone(), Topic::Object(key.clone()).id());
            self.add(Subscription { among, topic, named: Some(entry.clone()) }, None);
        };
        entry.get(connection, subscribe).await
    }

    /// The objects that were read by name.
    #[cfg(feature = "cli")]
    pub(crate) fn looked_up(&self) -> Vec<Arc<Object>> {
        let entries: Vec<_> = self.topics.lock().iter().filter_map(|one| one.named.clone()).collect();
        entries.iter().filter_map(|entry| entry.known()).collect()
    }

    /// A wait that ends when `store` is usable for `namespace`, unless it is so now.
    pub(crate) fn require(&self, store: &Store, namespace: Option<&str>) -> Result<()> {
        if store.problem(namespace).is_some() {
            self.subscribe(store, Topic::Usable);
        }
        store.problem(namespace).map_or(Ok(()), |problem| Err(Error::new(Next::Wait(None), problem)))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.topics.lock().is_empty()
    }
}

impl Drop for Subscriptions {
    fn drop(&mut self) {
        for subscription in self.topics.get_mut().drain(..) {
            subscription.among.lock().remove(subscription.topic, &self.changes);
        }
    }
}

/// Subscriptions that a task waits for, and that cause no reconcile.
pub(crate) struct ChangeWaiter {
    pub(crate) subscriptions: Arc<Subscriptions>,
    waker: Arc<WaiterWaker>,
}

#[derive(Default)]
struct WaiterWaker(Notify);

impl Wake for WaiterWaker {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl ChangeWaiter {
    pub(crate) fn new() -> Self {
        let waker = Arc::<WaiterWaker>::default();
        Self { subscriptions: Subscriptions::new(waker.clone().into()), waker }
    }

    pub(crate) fn wake(&self) {
        self.waker.0.notify_one();
    }

    /// Returns at once if there was a change since the last call.
    pub(crate) async fn changed(&self) {
        self.waker.0.notified().await;
        self.subscriptions.changes.clear();
    }
}

/// A flag for an object's next reconcile. Raising it asks for one.
pub(crate) struct WakeFlag {
    is_raised: AtomicBool,
    waker: Waker,
}

impl WakeFlag {
    pub(crate) fn new(waker: &Waker) -> Arc<Self> {
        Arc::new(Self { is_raised: false.into(), waker: waker.clone() })
    }

    pub(crate) fn raise(&self) {
        self.is_raised.store(true, Ordering::SeqCst);
        self.waker.wake_by_ref();
    }

    pub(crate) fn is_raised(&self) -> bool {
        self.is_raised.load(Ordering::SeqCst)
    }

    /// Lowers the flag, and returns whether it was raised.
    pub(crate) fn take(&self) -> bool {
        self.is_raised.swap(false, Ordering::SeqCst)
    }
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.raise();
    }
}
