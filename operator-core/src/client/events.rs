//! Posting Kubernetes Events in the background, at a bounded rate.
//!
//! kube's recorder keeps the first of several messages. These are core/v1 Events, whose message can be updated, so a
//! handler that fails for ever has one Event that shows its newest error.

use super::{connection::Connection, error::ApiError, log_throttle::LogThrottle};
use crate::{
    config::settings::Backoff,
    object::{
        cached::{Key, Object},
        digest::fingerprint,
        kind::KindRef,
    },
    text::{MESSAGE_LIMIT, shorten},
    time,
};
use kube::core::{
    Request,
    params::{Patch, PatchParams, PostParams},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};
use tokio::{sync::Notify, time::Instant};

/// How many Events may wait, and how many counts are remembered.
const CAPACITY: usize = 4096;
/// A repeat of the same message within this time only adds to the count that the next one carries.
const QUIET: Duration = Duration::from_secs(10);

pub(crate) struct Event<'a> {
    pub(crate) kind: &'a KindRef,
    pub(crate) object: &'a Object,
    pub(crate) warning: bool,
    pub(crate) reason: &'a str,
    /// With the object and the reason, this decides which Event is updated.
    pub(crate) topic: &'a str,
    pub(crate) message: &'a str,
}

#[derive(Default)]
pub(crate) struct EventRecorder {
    state: Mutex<State>,
    queued: Notify,
}

#[derive(Default)]
struct State {
    order: VecDeque<Key>,
    waiting: HashMap<Key, Value>,
    series: HashMap<Key, Series>,
    overflow: LogThrottle,
    closed: bool,
}

struct Series {
    count: u32,
    message: String,
    posted: Instant,
}

impl EventRecorder {
    pub(crate) fn post(&self, operator: &str, event: &Event<'_>) {
        let Event { kind, object, reason, .. } = event;
        // An operator of Events would feed itself.
        if kind.name() == "Event" {
            return;
        }
        let name = fingerprint(&[operator, &object.uid, reason, event.topic]);
        let key = Key::new(object.key.namespace().or(Some("default")), &name);
        let message = shorten(event.message, MESSAGE_LIMIT);
        let digest = fingerprint(&[&message]);
        let state = &mut *self.state.lock();
        if state.series.len() >= CAPACITY {
            state.series.clear();
        }
        let series = state.series.entry(key.clone());
        let series = series.or_insert_with(|| Series { count: 0, message: String::new(), posted: Instant::now() });
        series.count = series.count.saturating_add(1);
        if series.message == digest && series.posted.elapsed() < QUIET {
            return;
        }
        if state.order.len() >= CAPACITY && !state.waiting.contains_key(&key) {
            if state.overflow.should_log(None) {
                tracing::warn!(
                    "Events come faster than they can be posted, and some are dropped; the log has them all"
                );
            }
            return;
        }
        (series.message, series.posted) = (digest, Instant::now());
        let now = time::rfc3339(time::now());
        let body = json!({
            "metadata": {"name": name},
            "involvedObject": {
                "apiVersion": kind.resource.api_version, "kind": kind.name(),
                "namespace": object.key.namespace(), "name": object.key.name(), "uid": object.uid,
            },
            "type": if event.warning { "Warning" } else { "Normal" },
            "reason": shorten(reason, 128), "message": message, "count": series.count,
            "firstTimestamp": now, "lastTimestamp": now,
            "source": {"component": operator}, "reportingComponent": operator,
        });
        if state.waiting.insert(key.clone(), body).is_none() {
            state.order.push_back(key);
            self.queued.notify_one();
        }
    }

    /// Makes `deliver` return once nothing waits.
    pub(crate) fn close(&self) {
        self.state.lock().closed = true;
        self.queued.notify_one();
    }

    pub(crate) async fn deliver(self: Arc<Self>, connection: Arc<Connection>) {
        const TRIES: u32 = 5;
        let mut throttle = LogThrottle::default();
        while let Some((key, body)) = self.next().await {
            for failures in 1..=TRIES {
                let Err(error) = send(&connection, &key, &body).await else {
                    throttle.recover();
                    break;
                };
                // A namespace that is going takes no Events, and needs none.
                if error.is(404) || error.has_cause("NamespaceTerminating") {
                    break;
                }
                if throttle.should_log(error.code()) {
                    let cure =
                        if error.is(403) { ". Grant create and patch on events, or use `.events(false)`" } else { "" };
                    tracing::warn!("cannot post Events: {error}{cure}");
                }
                if error.is_rejection() {
                    break;
                }
                tokio::time::sleep(Backoff::REQUESTS.delay(failures, fastrand::f64())).await;
            }
        }
    }

    pub(crate) async fn next(&self) -> Option<(Key, Value)> {
        loop {
            {
                let mut state = self.state.lock();
                match state.order.pop_front() {
                    Some(key) => return state.waiting.remove_entry(&key),
                    None if state.closed => return None,
                    None => {}
                }
            }
            self.queued.notified().await;
        }
    }
}

async fn send(connection: &Connection, key: &Key, body: &Value) -> Result<(), ApiError> {
    let events = Request::new(KindRef::of::<k8s_openapi::api::core::v1::Event>().url(key.namespace()));
    let update = json!({"message": body["message"], "count": body["count"], "lastTimestamp": body["lastTimestamp"]});
    let update = events.patch(key.name(), &PatchParams::default(), &Patch::Merge(update))?;
    let create = events.create(&PostParams::default(), body.to_string().into())?;
    // The Event may have expired, or may be left from an earlier process.
    let (likely, otherwise) = if body["count"] == 1 { (create, update) } else { (update, create) };
    match connection.send(likely).await {
        Err(error) if error.is(404) || error.is(409) => connection.send(otherwise).await.map(drop),
        sent => sent.map(drop),
    }
}
