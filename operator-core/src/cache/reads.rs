//! The subscriptions of one attempt. They last until the next attempt, or until the object goes.

use super::{
    store::Store,
    subscribers::{Signal, Topic},
};
use parking_lot::Mutex;
use std::{sync::Arc, task::Waker};

pub(crate) struct Reads {
    pub(crate) signal: Arc<Signal>,
    topics: Mutex<Vec<(Arc<Store>, Topic)>>,
}

impl Reads {
    pub(crate) fn new(waker: Waker) -> Arc<Self> {
        Arc::new(Self { signal: Signal::new(waker), topics: Mutex::default() })
    }

    /// Call this before reading, so that no change falls in between.
    pub(crate) fn subscribe(&self, store: &Arc<Store>, topic: Topic) {
        if store.with_subscribers(|subscribers| subscribers.add(topic.clone(), &self.signal)) {
            self.topics.lock().push((store.clone(), topic));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.topics.lock().is_empty()
    }
}

impl Drop for Reads {
    fn drop(&mut self) {
        for (store, topic) in self.topics.get_mut().drain(..) {
            store.with_subscribers(|subscribers| subscribers.remove(&topic, &self.signal));
        }
    }
}
