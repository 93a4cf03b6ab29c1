//! The model's HTTP face: a `kube::Client` whose requests never leave the process.

mod routes;

use crate::{
    cluster::{Cluster, Key, Selection, Write},
    widget::OPERATOR,
};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::Response;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{io, sync::Arc, time::Duration};
use tokio::{
    runtime::Runtime,
    sync::Notify,
    time::{sleep, timeout},
};

const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);

pub(crate) type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;

#[derive(Debug)]
pub(crate) enum Call {
    Version,
    AccessReview,
    Discovery,
    Crd,
    Schema,
    List(Selection),
    Watch { selection: Selection, from: usize },
    Get(Key),
    Write(Key, Write),
    Event(Value),
}

/// What becomes of the next line of a watch.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Delivery {
    After(Duration),
    /// The stream ends, and the server forgets the changes so far.
    Lost,
    /// The stream stays open, and says no more.
    Never,
}

#[derive(Clone, Default)]
pub(crate) struct Server {
    cluster: Arc<Mutex<Cluster>>,
    changed: Arc<Notify>,
}

impl Server {
    pub(crate) fn with<T>(&self, act: impl FnOnce(&mut Cluster) -> T) -> T {
        let mut cluster = self.cluster.lock();
        let before = (cluster.version(), cluster.restores);
        let outcome = act(&mut cluster);
        if (cluster.version(), cluster.restores) != before {
            self.changed.notify_waiters();
        }
        outcome
    }

    pub(crate) fn get(&self, key: &Key) -> Option<Arc<Value>> {
        self.cluster.lock().objects.get(key).cloned()
    }

    /// Waits until `find` finds something in the cluster.
    pub(crate) async fn until<T>(&self, mut find: impl FnMut(&Cluster) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = find(&self.cluster.lock()) {
                return found;
            }
            changed.await;
        }
    }

    /// `delivery` is asked for each line, if the call is a watch.
    pub(crate) fn answer(&self, call: &Call, delivery: impl Fn() -> Delivery + Send + 'static) -> Reply {
        match call {
            Call::Version | Call::Event(_) => reply(200, "{}".into()),
            // The operator then asks no further, which saves each start a dozen requests.
            Call::AccessReview => object_reply("", Err(404)),
            Call::Schema => object_reply("", Err(404)),
            Call::Discovery => {
                let resource =
                    |name| json!({"name": name, "singularName": "", "kind": "Widget", "namespaced": true, "verbs": []});
                let resources = ["widgets", "widgets/status"].map(resource);
                reply(200, json!({"groupVersion": "sim.example.com/v1", "resources": resources}).to_string())
            }
            Call::Crd => {
                let schema = json!({"properties": {"status": {"properties": {OPERATOR: {"type": "string"}}}}});
                let version = json!({"name": "v1", "storage": true, "schema": {"openAPIV3Schema": schema}});
                reply(200, json!({"spec": {"versions": [version]}}).to_string())
            }
            Call::List(selection) => self.with(|cluster| {
                let metadata = json!({"resourceVersion": cluster.version().to_string()});
                let selected = cluster.objects.iter().filter(|(key, object)| selection.contains(key, object));
                let items: Vec<_> = selected.map(|(_, object)| object).collect();
                reply(200, json!({"metadata": metadata, "items": items}).to_string())
            }),
            Call::Watch { selection, from } => self.watch(selection.clone(), *from, delivery),
            Call::Get(key) => object_reply(&key.name, self.get(key).ok_or(404)),
            Call::Write(key, write) => object_reply(&key.name, self.with(|cluster| cluster.write(key, write))),
        }
    }

    fn watch(&self, selection: Selection, from: usize, delivery: impl Fn() -> Delivery + Send + 'static) -> Reply {
        if from < self.cluster.lock().compacted {
            return reply(200, line("ERROR", &failure("", 410)));
        }
        let start = (self.clone(), selection, from, delivery);
        let restores = self.cluster.lock().restores;
        let lines = stream::unfold(start, move |(server, selection, mut seen, delivery)| async move {
            let next = server.until(|cluster| {
                if cluster.restores != restores {
                    return Some(("", Arc::default()));
                }
                // A watch from a version that the server has not reached is accepted, and stays silent.
                cluster.changes.get(seen..)?.iter().find_map(|change| {
                    seen += 1;
                    selection.event(change)
                })
            });
            let text = match timeout(BOOKMARK_PERIOD, next).await {
                Ok((event, object)) => line(event, &object),
                Err(_) => line("BOOKMARK", &json!({"metadata": {"resourceVersion": seen.to_string()}})),
            };
            match delivery() {
                Delivery::After(delay) => pause(delay).await,
                Delivery::Never => std::future::pending().await,
                Delivery::Lost if server.cluster.lock().restores != restores => {}
                Delivery::Lost => {
                    server.with(|cluster| cluster.compacted = cluster.version());
                    return None;
                }
            }
            let is_broken = server.cluster.lock().restores != restores;
            let text = if is_broken { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok(text) };
            Some((text, (server, selection, seen, delivery)))
        });
        Response::new(StreamBody::new(lines.map(|text| text.map(|text| Frame::data(Bytes::from(text))))).boxed_unsync())
    }
}

/// A sleep in which no time at all may pass.
pub(crate) async fn pause(delay: Duration) {
    if !delay.is_zero() {
        sleep(delay).await;
    }
}

fn line(event: &str, object: &Value) -> String {
    format!("{{\"type\":\"{event}\",\"object\":{}}}\n", serde_json::to_string(object).unwrap())
}

fn failure(name: &str, code: u16) -> Value {
    json!({"kind": "Status", "status": "Failure", "code": code, "message": "refused", "details": {"name": name}})
}

fn reply(code: u16, text: String) -> Reply {
    Response::builder().status(code).body(Full::from(text).map_err(io::Error::other).boxed_unsync()).unwrap()
}

pub(crate) fn object_reply(name: &str, outcome: Result<Arc<Value>, u16>) -> Reply {
    match outcome {
        Ok(object) => reply(200, serde_json::to_string(&object).unwrap()),
        Err(crate::cluster::FAILED_TEST) => object_reply(name, Err(422)),
        Err(code) => reply(code, failure(name, code).to_string()),
    }
}

/// `network` stands between the client and the server, and may delay, fail or drop what it likes.
pub(crate) fn client<F>(network: impl Fn(Call) -> F + Clone + Send + 'static) -> kube::Client
where
    F: Future<Output = io::Result<Reply>> + Send + 'static,
{
    let service = tower::service_fn(move |request| {
        let network = network.clone();
        async move {
            let call = routes::parse(request).await;
            network(call).await
        }
    });
    kube::Client::new(service, "default")
}

/// A runtime whose clock stands at `elapsed` after 2030-01-01T00:00:00Z, and jumps ahead when all tasks sleep.
pub(crate) fn paused_runtime(elapsed: Duration) -> Runtime {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let origin: k8s_openapi::jiff::Timestamp = "2030-01-01T00:00:00Z".parse().unwrap();
    runtime.block_on(async { operator_core::__private::set_clock(origin + elapsed) });
    runtime
}
