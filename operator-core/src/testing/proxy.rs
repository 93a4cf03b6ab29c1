//! A loopback proxy in front of the API server, which records requests and injects faults.

use std::{future::pending, io, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

type Body = UnsyncBoxBody<Bytes, io::Error>;
type FaultRule = Arc<dyn Fn(&Seen) -> Option<Fault> + Send + Sync>;

/// A request that reached the proxy.
#[derive(Clone, Debug)]
pub struct Seen {
    pub method: Method,
    pub path: String,
    /// Still percent-encoded.
    pub query: String,
    pub body: String,
    /// What the API server or a fault answered, even if the reply was then lost. `None` while there is no answer.
    pub status: Option<u16>,
    /// The body of a 201 or a 403, which names what was made or refused. Otherwise it is empty.
    pub reply: String,
}

impl Seen {
    pub fn is_write(&self) -> bool {
        !self.method.is_safe() && !self.is_review()
    }

    /// A question about the caller's own rights, which is a POST but stores nothing.
    pub fn is_review(&self) -> bool {
        self.path.ends_with("/selfsubjectaccessreviews")
    }

    pub fn is_watch(&self) -> bool {
        self.query.split('&').any(|pair| matches!(pair, "watch=true" | "watch=1"))
    }
}

/// What happens to a request in place of plain forwarding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Answers with this code and a `Status` body. A 429 comes with `Retry-After: 1`.
    Status(u16),
    /// Answers 200, then an `ERROR` event with code 410, as for a watch from too far back.
    Expired,
    /// Closes the connection without forwarding.
    Drop,
    /// Forwards, then closes the connection without a reply.
    LoseReply,
    /// Neither forwards nor answers.
    Hang,
    /// Forwards this much later, unless the client has given up by then.
    Delay(Duration),
    /// Passes the reply on at this many bytes a second, and breaks it off after `cut_after`.
    Slow { rate: u32, cut_after: Duration },
}

/// Speaks plain HTTP/1 to its clients, and adds the upstream's credentials.
///
/// It runs on the runtime that started it, which a test must not block, and stops when dropped.
pub struct Proxy {
    address: SocketAddr,
    namespace: String,
    shared: Arc<Shared>,
    _listener: AbortOnDropHandle<()>,
}

struct Shared {
    upstream: kube::Client,
    requests: Mutex<Vec<Arc<Mutex<Seen>>>>,
    fault: Mutex<Option<FaultRule>>,
    /// As the API server knows them, and as clients see them.
    uids: Mutex<Vec<(String, String)>>,
    watch_delay: Mutex<Duration>,
    watches_held: watch::Sender<bool>,
    writes_held: watch::Sender<bool>,
    // These two are cancelled and replaced, so they reach only what was open at that moment.
    silence: Mutex<CancellationToken>,
    cut: Mutex<CancellationToken>,
}

impl Proxy {
    pub async fn start(mut upstream: kube::Config) -> Self {
        upstream.default_retry = false;
        let namespace = upstream.default_namespace.clone();
        let shared = Arc::new(Shared {
            upstream: upstream.try_into().expect("a client for the API server"),
            requests: Mutex::default(),
            fault: Mutex::default(),
            uids: Mutex::default(),
            watch_delay: Mutex::default(),
            watches_held: watch::Sender::new(false),
            writes_held: watch::Sender::new(false),
            silence: Mutex::default(),
            cut: Mutex::default(),
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free loopback port");
        let address = listener.local_addr().expect("the listener's address");
        let task = tokio::spawn(shared.clone().accept(listener));
        Self { address, namespace, shared, _listener: AbortOnDropHandle::new(task) }
    }

    /// A configuration that points at the proxy.
    pub fn config(&self) -> kube::Config {
        let mut config = kube::Config::new(self.url().parse().expect("a valid URL"));
        config.default_namespace.clone_from(&self.namespace);
        config
    }

    /// Writes [`config`](Self::config) as a file, for another process.
    pub fn write_kubeconfig(&self, path: &Path) {
        self.write_kubeconfig_as(path, None);
    }

    /// The same, with only the rights of `user`.
    pub fn write_kubeconfig_as(&self, path: &Path, user: Option<&str>) {
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "proxy",
            "clusters": [{ "name": "proxy", "cluster": { "server": self.url() } }],
            "users": [{ "name": "proxy", "user": { "as": user } }],
            "contexts": [{
                "name": "proxy",
                "context": { "cluster": "proxy", "user": "proxy", "namespace": self.namespace },
            }],
        });
        std::fs::write(path, kubeconfig.to_string()).expect("a writable path for the kubeconfig");
    }

    /// The requests since the last [`clear`](Self::clear), in the order of their arrival.
    pub fn requests(&self) -> Vec<Seen> {
        self.shared.requests.lock().iter().map(|seen| seen.lock().clone()).collect()
    }

    pub fn clear(&self) {
        self.shared.requests.lock().clear();
    }

    /// From now on, watch data arrives this much later than the API server sent it, and in order.
    pub fn delay_watches(&self, delay: Duration) {
        *self.shared.watch_delay.lock() = delay;
    }

    /// While held, watch data piles up in the proxy.
    pub fn hold_watches(&self, held: bool) {
        self.shared.watches_held.send_replace(held);
    }

    /// While held, writes are recorded and wait in the proxy.
    pub fn hold_writes(&self, held: bool) {
        self.shared.writes_held.send_replace(held);
    }

    /// The watches that are open now stay open, and never send again.
    pub fn silence_open_watches(&self) {
        std::mem::take(&mut *self.shared.silence.lock()).cancel();
    }

    /// Closes the connections that are open now.
    pub fn cut_connections(&self) {
        std::mem::take(&mut *self.shared.cut.lock()).cancel();
    }

    /// Asks `rule` about each request from now on.
    pub fn set_fault(&self, rule: impl Fn(&Seen) -> Option<Fault> + Send + Sync + 'static) {
        *self.shared.fault.lock() = Some(Arc::new(rule));
    }

    pub fn clear_fault(&self) {
        *self.shared.fault.lock() = None;
    }

    /// Has clients see the UID `real` as `shown`, because the API server lets nobody choose one.
    pub fn disguise_uid(&self, real: &str, shown: &str) {
        assert_eq!(real.len(), shown.len(), "bodies must keep their length");
        self.shared.uids.lock().push((real.into(), shown.into()));
    }

    fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        // Dropped with this task, and the connections with it.
        let mut connections = tokio::task::JoinSet::new();
        loop {
            let (socket, _) = listener.accept().await.expect("the proxy accepts connections");
            let _ = socket.set_nodelay(true);
            let shared = self.clone();
            let service = service_fn(move |request| shared.clone().answer(request));
            let connection = http1::Builder::new().serve_connection(TokioIo::new(socket), service);
            connections.spawn(self.cut.lock().clone().run_until_cancelled_owned(connection));
            while connections.try_join_next().is_some() {}
        }
    }

    /// An error closes the connection, which is also how an unreachable API server shows.
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> io::Result<Response<Body>> {
        let silence = self.silence.lock().clone();
        let (mut head, body) = request.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        let seen = Seen {
            method: head.method.clone(),
            path: head.uri.path().to_owned(),
            query: head.uri.query().unwrap_or_default().to_owned(),
            body: String::from_utf8_lossy(&body).into_owned(),
            status: None,
            reply: String::new(),
        };
        let rule = self.fault.lock().clone();
        let fault = rule.and_then(|rule| rule(&seen));
        let (is_watch, is_write) = (seen.is_watch(), seen.is_write());
        let record = Arc::new(Mutex::new(seen));
        self.requests.lock().push(record.clone());
        let _ = self.writes_held.subscribe().wait_for(|held| !held || !is_write).await;

        let response = match fault {
            Some(Fault::Status(code)) => reply(code, &status(code)),
            Some(Fault::Expired) => reply(200, &json!({ "type": "ERROR", "object": status(410) })),
            Some(Fault::Drop) => return Err(io::Error::other("dropped on purpose")),
            Some(Fault::Hang) => pending().await,
            Some(Fault::Delay(_) | Fault::LoseReply | Fault::Slow { .. }) | None => {
                if let Some(Fault::Delay(delay)) = fault {
                    sleep(delay).await;
                }
                for own in [header::HOST, header::AUTHORIZATION, header::CONNECTION, header::TRANSFER_ENCODING] {
                    head.headers.remove(own);
                }
                head.uri = self.reveal(head.uri.to_string().into()).as_ref().try_into().map_err(io::Error::other)?;
                let response = self.upstream.send(Request::from_parts(head, self.reveal(body).into())).await;
                let response = response.map_err(io::Error::other)?;
                let mut response = response.map(|body| self.disguise(body.map_err(io::Error::other).boxed_unsync()));
                if matches!(response.status(), StatusCode::CREATED | StatusCode::FORBIDDEN) {
                    let whole = response.body_mut().collect().await?.to_bytes();
                    record.lock().reply = String::from_utf8_lossy(&whole).into_owned();
                    *response.body_mut() = Full::from(whole).map_err(|never| match never {}).boxed_unsync();
                }
                if is_watch && response.status().is_success() {
                    response.map(|body| self.relay_watch(body, silence))
                } else if let Some(Fault::Slow { rate, cut_after }) = fault {
                    response.map(|body| slow_down(body, rate, Instant::now() + cut_after))
                } else {
                    response
                }
            }
        };
        record.lock().status = Some(response.status().as_u16());
        if fault == Some(Fault::LoseReply) { Err(io::Error::other("lost on purpose")) } else { Ok(response) }
    }

    fn reveal(&self, text: Bytes) -> Bytes {
        self.uids.lock().iter().fold(text, |text, (real, shown)| replace(&text, shown, real))
    }

    fn disguise(&self, body: Body) -> Body {
        let (uids, mut pending) = (self.uids.lock().clone(), Vec::new());
        if uids.is_empty() {
            return body;
        }
        // By whole lines, because a chunk may end inside a UID.
        let chunks = body.into_data_stream().map_ok(Some).chain(stream::iter([Ok(None)]));
        let lines = chunks.map_ok(move |chunk| {
            pending.extend(chunk.iter().flatten());
            let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
            let lines = Bytes::from_iter(pending.drain(..if chunk.is_some() { whole } else { pending.len() }));
            Frame::data(uids.iter().fold(lines, |text, (real, shown)| replace(&text, real, shown)))
        });
        StreamBody::new(lines).boxed_unsync()
    }

    /// Reads ahead of the client and stamps each chunk on arrival, so that delays do not add up.
    fn relay_watch(self: Arc<Self>, mut upstream: Body, silence: CancellationToken) -> Body {
        let (sender, chunks) = mpsc::unbounded_channel::<(Instant, io::Result<Frame<Bytes>>)>();
        let held = self.watches_held.subscribe();
        let reader = AbortOnDropHandle::new(tokio::spawn(silence.clone().run_until_cancelled_owned(async move {
            while let Some(chunk) = upstream.frame().await {
                let is_last = chunk.is_err();
                if sender.send((Instant::now() + *self.watch_delay.lock(), chunk)).is_err() || is_last {
                    break;
                }
            }
        })));
        let relayed =
            stream::unfold((chunks, held, silence, reader), async |(mut chunks, mut held, silence, reader)| {
                let next = chunks.recv().await;
                if let Some((due, _)) = next.as_ref().filter(|(due, _)| *due > Instant::now()) {
                    sleep_until(*due).await;
                }
                let _ = held.wait_for(|held| !held).await;
                if silence.is_cancelled() {
                    pending::<()>().await;
                }
                Some((next?.1, (chunks, held, silence, reader)))
            });
        StreamBody::new(relayed).boxed_unsync()
    }
}

fn replace(text: &[u8], from: &str, to: &str) -> Bytes {
    String::from_utf8_lossy(text).replace(from, to).into()
}

fn status(code: u16) -> Value {
    let reason = match code {
        410 => "Expired".to_owned(),
        422 => "Invalid".to_owned(),
        500 => "InternalError".to_owned(),
        504 => "Timeout".to_owned(),
        _ => StatusCode::from_u16(code).ok().and_then(|code| code.canonical_reason()).unwrap_or("").replace(' ', ""),
    };
    json!({
        "apiVersion": "v1",
        "kind": "Status",
        "metadata": {},
        "status": "Failure",
        "message": "a fault injected by the test proxy",
        "reason": reason,
        "code": code,
    })
}

fn reply(code: u16, body: &Value) -> Response<Body> {
    let mut response = Response::builder().status(code).header(header::CONTENT_TYPE, "application/json");
    if code == 429 {
        response = response.header(header::RETRY_AFTER, 1);
    }
    let body = Full::from(format!("{body}\n")).map_err(|never| match never {});
    response.body(body.boxed_unsync()).expect("a valid status code")
}

fn slow_down(body: Body, rate: u32, cut_at: Instant) -> Body {
    let frames = body.into_data_stream().and_then(move |chunk| async move {
        sleep(Duration::from_secs(chunk.len() as u64) / rate).await;
        if Instant::now() < cut_at { Ok(Frame::data(chunk)) } else { Err(io::Error::other("cut off on purpose")) }
    });
    StreamBody::new(frames).boxed_unsync()
}
