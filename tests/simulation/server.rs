//! The model's HTTP face: a `kube::Client` whose requests never leave the process.

use crate::{
    cluster::{Cluster, Endpoint},
    widget::OPERATOR,
};
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{convert::Infallible, io, sync::Arc, time::Duration};
use tokio::{
    runtime::Runtime,
    sync::Notify,
    time::{sleep, timeout},
};

const BOOKMARK_PERIOD: Duration = Duration::from_secs(60);

pub(crate) type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

#[derive(Debug)]
pub(crate) enum Call {
    Version,
    AccessReview,
    Discovery,
    Crd,
    List,
    Watch { from: usize },
    Get { name: String },
    Patch { name: String, endpoint: Endpoint, patch: Value },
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
        let version = cluster.version();
        let outcome = act(&mut cluster);
        if cluster.version() != version {
            self.changed.notify_waiters();
        }
        outcome
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Value>> {
        self.cluster.lock().objects.get(name).cloned()
    }

    /// `delivery` is asked for each line, if the call is a watch.
    pub(crate) fn answer(&self, call: &Call, delivery: impl Fn() -> Delivery + Send + 'static) -> Reply {
        match call {
            Call::Version | Call::Event(_) => reply(200, "{}".into()),
            // The operator then asks no further, which saves each start a dozen requests.
            Call::AccessReview => object_reply("", Err(404)),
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
            Call::List => self.with(|cluster| {
                let metadata = json!({"resourceVersion": cluster.version().to_string()});
                reply(200, json!({"metadata": metadata, "items": Vec::from_iter(cluster.objects.values())}).to_string())
            }),
            Call::Watch { from } => self.watch(*from, delivery),
            Call::Get { name } => object_reply(name, self.get(name).ok_or(404)),
            Call::Patch { name, endpoint, patch } => {
                object_reply(name, self.with(|cluster| cluster.patch(name, *endpoint, patch)))
            }
        }
    }

    fn watch(&self, from: usize, delivery: impl Fn() -> Delivery + Send + 'static) -> Reply {
        if from < self.cluster.lock().compacted {
            return reply(200, line("ERROR", &failure("", 410)));
        }
        let lines = stream::unfold((self.clone(), from, delivery), |(server, seen, delivery)| async move {
            let changed = server.changed.notified();
            let next = || server.cluster.lock().changes.get(seen).cloned();
            if next().is_none() {
                let _ = timeout(BOOKMARK_PERIOD, changed).await;
            } else {
                drop(changed);
            }
            let (text, seen) = match next() {
                Some((event, object)) => (line(event, &object), seen + 1),
                None => (line("BOOKMARK", &json!({"metadata": {"resourceVersion": seen.to_string()}})), seen),
            };
            match delivery() {
                Delivery::After(delay) => pause(delay).await,
                Delivery::Never => std::future::pending().await,
                Delivery::Lost => {
                    server.with(|cluster| cluster.compacted = cluster.version());
                    return None;
                }
            }
            Some((text, (server, seen, delivery)))
        });
        Response::new(StreamBody::new(lines.map(|text| Ok(Frame::data(Bytes::from(text))))).boxed_unsync())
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
    Response::builder().status(code).body(Full::from(text).boxed_unsync()).unwrap()
}

pub(crate) fn object_reply(name: &str, outcome: Result<Arc<Value>, u16>) -> Reply {
    match outcome {
        Ok(object) => reply(200, serde_json::to_string(&object).unwrap()),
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
            let call = parse(request).await;
            network(call).await
        }
    });
    kube::Client::new(service, "default")
}

async fn parse(request: Request<kube::client::Body>) -> Call {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    let body = || serde_json::from_slice(&body).unwrap();
    let query = |key: &str| head.uri.query()?.split('&').find_map(|pair| pair.strip_prefix(key));
    let path: Vec<_> = head.uri.path().split('/').skip(1).collect();
    match (&head.method, &path[..]) {
        (&Method::GET, ["version"]) => Call::Version,
        (&Method::POST, [.., "selfsubjectaccessreviews"]) => Call::AccessReview,
        (&Method::GET, ["apis", _, _]) => Call::Discovery,
        (&Method::GET, [.., "customresourcedefinitions", _]) => Call::Crd,
        (&Method::GET, [.., "widgets"]) if query("watch=").is_some() => {
            Call::Watch { from: query("resourceVersion=").unwrap().parse().unwrap() }
        }
        (&Method::GET, [.., "widgets"]) => Call::List,
        (&Method::GET, [.., "widgets", name]) => Call::Get { name: name.to_string() },
        (&Method::PATCH, [.., "widgets", name]) if query("dryRun=").is_none() => {
            Call::Patch { name: name.to_string(), endpoint: Endpoint::Main, patch: body() }
        }
        (&Method::PATCH, [.., "widgets", name, "status"]) if query("dryRun=").is_none() => {
            Call::Patch { name: name.to_string(), endpoint: Endpoint::Status, patch: body() }
        }
        (_, [.., "events"] | [.., "events", _]) => Call::Event(body()),
        _ => panic!("the model does not serve {} {}", head.method, head.uri),
    }
}

/// A runtime whose clock stands at `elapsed` after 2030-01-01T00:00:00Z, and jumps ahead when all tasks sleep.
pub(crate) fn paused_runtime(elapsed: Duration) -> Runtime {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let origin: k8s_openapi::jiff::Timestamp = "2030-01-01T00:00:00Z".parse().unwrap();
    runtime.block_on(async { operator_core::__private::set_clock(origin + elapsed) });
    runtime
}
