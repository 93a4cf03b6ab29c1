//! The client, with the deadline, the limit and the fresh credentials that kube's own lacks.

use super::{
    build::{build, configure},
    dry_run::{dry_run, dry_run_options},
    error::ApiError,
    kubeconfig::infer,
    limiter::RequestLimiter,
    proxy_url::without_credentials,
    tls,
    write_fence::SlotFence,
};
use crate::{
    config::settings::Settings,
    error::{OperatorError, fatal},
    metrics::Metrics,
    object::{compression::Compressor, kind::KindRef, names::Names},
    time,
};
use bytes::Bytes;
use futures::FutureExt;
use http::{Method, Request, Response, header};
use http_body_util::BodyExt;
use kube::{Client, Config, client::Body, core::Status};
use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};
use tokio::time::Instant;
use tracing::{Level, Span, field::Empty, level_filters::LevelFilter};

/// Where the client comes from.
#[derive(Clone, Default)]
pub(crate) enum Access {
    /// The kubeconfig, or else the pod's service account.
    #[default]
    Inferred,
    /// Another context of the kubeconfig than its current one.
    #[cfg(feature = "cli")]
    Context(String),
    Config(Box<Config>),
    /// The user's own, which we cannot renew.
    Client(Client),
}

pub(crate) struct Connection {
    pub(crate) names: Arc<Names>,
    pub(crate) timeout: Duration,
    shared: Arc<SharedClient>,
    /// Without one, writes are always allowed.
    write_fence: Option<Arc<SlotFence>>,
}

/// What a connection shares with those made from it.
struct SharedClient {
    client: RwLock<Client>,
    config: Option<Config>,
    renewed: tokio::sync::Mutex<Option<Instant>>,
    limiter: RequestLimiter,
    /// By the plural of their kind.
    compressors: Mutex<HashMap<String, Arc<Compressor>>>,
    metrics: OnceLock<Arc<Metrics>>,
    is_dry_run: AtomicBool,
}

impl SharedClient {
    fn new(client: Client, config: Option<Config>, concurrency: usize) -> Arc<Self> {
        let (renewed, compressors, metrics, is_dry_run) = Default::default();
        Arc::new(Self {
            client: RwLock::new(client),
            config,
            renewed,
            limiter: RequestLimiter::new(concurrency),
            compressors,
            metrics,
            is_dry_run,
        })
    }

    async fn send(&self, mut request: Request<Body>) -> kube::Result<Response<Body>> {
        if self.is_dry_run.load(Ordering::Relaxed) {
            request = Box::pin(as_dry_run(request)).await.map_err(|error| kube::Error::Service(error.into()))?;
        }
        let (client, span) = (self.client.read().clone(), request_span(&request));
        let (method, began) = (request.method().clone(), Instant::now());
        let mut timer = self.metrics.get().map(|metrics| RequestTimer { metrics, method, began, code: None });
        let response = client.send(request).await;
        let code = response.as_ref().ok().map(|response| response.status().as_u16());
        timer.iter_mut().for_each(|timer| timer.code = code);
        span.record("http.response.status_code", code);
        response
    }
}

/// Only within a trace, or each renewal of the Lease would begin one. It has no query, which may quote users' values.
fn request_span(request: &Request<Body>) -> Span {
    if LevelFilter::current() < Level::DEBUG || Span::current().is_none() {
        return Span::none();
    }
    let (method, path) = (request.method().as_str(), request.uri().path());
    tracing::debug_span!(
        target: "operator_core::trace", "request", otel.name = method, otel.kind = "client",
        http.request.method = method, url.path = path, http.response.status_code = Empty,
    )
}

async fn as_dry_run(request: Request<Body>) -> Result<Request<Body>, ApiError> {
    let (head, mut body) = dry_run(request)?.into_parts();
    if head.method == Method::DELETE {
        body = dry_run_options(&collect(body).await?)?.into();
    }
    Ok(Request::from_parts(head, body))
}

/// Counts a request when it is dropped, so that one that times out counts too.
struct RequestTimer<'a> {
    metrics: &'a Metrics,
    method: Method,
    began: Instant,
    code: Option<u16>,
}

impl Drop for RequestTimer<'_> {
    fn drop(&mut self) {
        self.metrics.requested(self.method.as_str(), self.code, self.began.elapsed());
    }
}

fn is_fenced(method: &Method, write_fence: Option<&SlotFence>) -> bool {
    !method.is_safe() && write_fence.is_some_and(|write_fence| !write_fence.is_valid())
}

/// A 429 means that nothing was done, so any request may be sent again.
async fn send_for_user(
    shared: Arc<SharedClient>,
    write_fence: Option<Arc<SlotFence>>,
    request: Request<Body>,
) -> kube::Result<Response<Body>> {
    const TRIES: usize = 6;
    const LONGEST_PAUSE: Duration = Duration::from_secs(30);
    let ((head, mut body), mut tries) = (request.into_parts(), 1..TRIES);
    loop {
        if is_fenced(&head.method, write_fence.as_deref()) {
            return Err(kube::Error::Service(ApiError::NotLeading.into()));
        }
        let copy = body.try_clone();
        let response = shared.send(Request::from_parts(head.clone(), body)).await?;
        // An eviction that a disruption budget forbids gets a 429 too, and its caller has to see that.
        let is_throttled = response.status() == 429 && !head.uri.path().ends_with("/eviction");
        let pause = retry_after(&response).filter(|pause| is_throttled && *pause <= LONGEST_PAUSE);
        let Some(((pause, copy), _)) = pause.zip(copy).zip(tries.next()) else { return Ok(response) };
        tokio::time::sleep(pause).await;
        body = copy;
    }
}

fn retry_after(response: &Response<Body>) -> Option<Duration> {
    response.headers().get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok().map(Duration::from_secs)
}

pub(crate) struct Reply {
    pub(crate) body: Bytes,
    pub(crate) warnings: Vec<String>,
}

impl Reply {
    pub(crate) fn text(&self) -> Result<&str, ApiError> {
        std::str::from_utf8(&self.body).map_err(|_| ApiError::BadReply("is not UTF-8".into()))
    }

    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        Ok(serde_json::from_str(self.text()?)?)
    }
}

impl Connection {
    pub(crate) async fn new(
        access: Access,
        names: Arc<Names>,
        settings: &Settings,
    ) -> Result<Arc<Self>, OperatorError> {
        let (client, config) = match access {
            Access::Client(client) => (client, None),
            Access::Config(config) => configure(*config, &names).await?,
            Access::Inferred => configure(infer(None)?, &names).await?,
            #[cfg(feature = "cli")]
            Access::Context(context) => configure(infer(Some(&context))?, &names).await?,
        };
        let shared = SharedClient::new(client, config, settings.concurrency);
        Ok(Arc::new(Self { names, timeout: settings.request_timeout, shared, write_fence: None }))
    }

    /// The same, with a client that lives on the current runtime. A client that the user gave us has to be shared.
    pub(crate) async fn with_own_sockets(self: &Arc<Self>) -> Result<Arc<Self>, OperatorError> {
        let Some(config) = &self.shared.config else { return Ok(self.clone()) };
        let shared = SharedClient::new(build(config.clone()).await?, Some(config.clone()), 1);
        let other = Self { names: self.names.clone(), timeout: self.timeout, shared, write_fence: None };
        self.metrics().into_iter().for_each(|metrics| other.measure(metrics));
        Ok(Arc::new(other))
    }

    /// The connection for handlers. It sends no write while the write fence is closed, and neither does its client.
    pub(crate) fn with_write_fence(&self, write_fence: Option<Arc<SlotFence>>) -> Arc<Self> {
        Arc::new(Self { names: self.names.clone(), timeout: self.timeout, shared: self.shared.clone(), write_fence })
    }

    pub(crate) fn may_act(&self) -> bool {
        self.write_fence.as_ref().is_none_or(|write_fence| write_fence.is_valid())
    }

    /// Makes every write a dry run from now on, those of users' clients too.
    #[cfg(feature = "cli")]
    pub(crate) fn store_nothing(&self) {
        self.shared.is_dry_run.store(true, Ordering::Relaxed);
    }

    /// Counts all requests from now on.
    pub(crate) fn measure(&self, metrics: &Arc<Metrics>) {
        self.shared.metrics.get_or_init(|| metrics.clone());
    }

    pub(crate) fn metrics(&self) -> Option<&Arc<Metrics>> {
        self.shared.metrics.get()
    }

    /// Fails if nobody answers or the credentials are refused: at the start, that is a mistake and not an outage.
    pub(crate) async fn check(&self) -> Result<(), OperatorError> {
        let config = self.shared.config.as_ref();
        let mut place = config.map(|config| format!(" at {}", config.cluster_url)).unwrap_or_default();
        let proxy = config.and_then(|config| config.proxy_url.as_ref()).map(without_credentials);
        place.extend(proxy.map(|proxy| format!(" through the proxy {proxy}")));
        match self.get::<serde::de::IgnoredAny>("/version").await {
            Err(error) if error.code().is_none() => {
                let usual = match proxy {
                    Some(_) => "Check the proxy and its password, or name the server in NO_PROXY",
                    None => {
                        "Check that it runs and that `kubectl cluster-info` works, or use the `dev` command for a local one"
                    }
                };
                let advice = tls::advice(&error.to_string()).unwrap_or(usual);
                Err(fatal!("cannot reach the cluster{place}: {error}. {advice}"))
            }
            Err(error) if error.is(401) => {
                Err(fatal!("the cluster{place} refuses the credentials. Log in again, or correct the kubeconfig"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn compressor(&self, kind: &KindRef) -> Arc<Compressor> {
        let (mut all, plural) = (self.shared.compressors.lock(), &kind.resource.plural);
        all.get(plural).cloned().unwrap_or_else(|| all.entry(plural.clone()).or_default().clone())
    }

    pub(crate) fn default_namespace(&self) -> String {
        self.shared.client.read().default_namespace().to_owned()
    }

    /// A client for users' code. It obeys the write fence, is counted in the metrics, and retries after a 429.
    pub(crate) fn client(&self) -> Client {
        self.client_with(|_, _| {})
    }

    /// The same. `note` hears of each request: whether it may change something, and its path.
    pub(crate) fn client_with(&self, note: impl Fn(bool, &str) + Send + 'static) -> Client {
        let (shared, write_fence) = (self.shared.clone(), self.write_fence.clone());
        let service = tower::service_fn(move |request: Request<Body>| {
            note(!request.method().is_safe(), request.uri().path());
            send_for_user(shared.clone(), write_fence.clone(), request)
        });
        Client::new(service, self.default_namespace())
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, url: &str) -> Result<T, ApiError> {
        let request = Request::get(url).body(Vec::new()).map_err(kube::core::request::Error::BuildRequest)?;
        self.send(request).await?.json()
    }

    pub(crate) async fn send(&self, request: Request<Vec<u8>>) -> Result<Reply, ApiError> {
        // Boxed, or each async fn above this one would hold and copy the whole exchange. Without its type, or the
        // compiler's check that a handler with nested steps is `Send` would reach its recursion limit.
        self.shared.limiter.run(self.send_at_once(request).boxed()).await
    }

    /// In a backlog, this returns just after the next batch of replies, whose echoes a watch then finds in the store.
    pub(crate) async fn after_replies(&self) {
        if self.shared.limiter.until_line_is_empty().await {
            tokio::task::yield_now().await;
        }
    }

    /// For a reply that may be long. It times out only when nothing arrives.
    pub(crate) async fn download(&self, request: Request<Vec<u8>>) -> Result<Reply, ApiError> {
        let exchange = async {
            let (mut body, mut bytes) = (self.within(self.timeout, self.open(request)).await?.into_body(), Vec::new());
            let stalled = |_| ApiError::Interrupted(format!("nothing came for {}", time::show(self.timeout)));
            while let Some(frame) = tokio::time::timeout(self.timeout, body.frame()).await.map_err(stalled)? {
                let frame = frame.map_err(|error| ApiError::interrupted_body(&error))?;
                bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            }
            Ok(Reply { body: bytes.into(), warnings: Vec::new() })
        };
        self.shared.limiter.run(exchange.boxed()).await
    }

    /// Skips the limiter: the Lease must be renewed however busy the handlers are.
    pub(crate) async fn send_at_once(&self, request: Request<Vec<u8>>) -> Result<Reply, ApiError> {
        self.within(self.timeout, async {
            let (head, body) = self.open(request).await?.into_parts();
            let warnings = head.headers.get_all(header::WARNING).iter().filter_map(|warning| warning.to_str().ok());
            Ok(Reply { warnings: warnings.map(str::to_owned).collect(), body: collect(body).await? })
        })
        .await
    }

    pub(crate) async fn within<T>(
        &self,
        limit: Duration,
        exchange: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        let timed_out = |_| Err(ApiError::TimedOut(limit));
        tokio::time::timeout(limit, exchange).await.unwrap_or_else(timed_out)
    }

    /// Sends a request and returns a successful response's stream. The caller sets the deadline.
    pub(crate) async fn open(&self, request: Request<Vec<u8>>) -> Result<Response<Body>, ApiError> {
        let (head, body) = request.into_parts();
        let body = Bytes::from(body);
        let mut tries = 0;
        loop {
            tries += 1;
            if self.shared.client.read().valid_until().is_some_and(|end| end <= time::now()) {
                self.renew().await;
            }
            if is_fenced(&head.method, self.write_fence.as_deref()) {
                return Err(ApiError::NotLeading);
            }
            let request = Request::from_parts(head.clone(), Body::from(body.clone()));
            let response = self.shared.send(request).await.map_err(|error| ApiError::unanswered(&error))?;
            let code = response.status().as_u16();
            if response.status().is_success() {
                return Ok(response);
            }
            let pause = retry_after(&response).unwrap_or(Duration::from_secs(1));
            let text = collect(response.into_body()).await?;
            // Neither answer means that anything was done, so even a creation may be sent again.
            match code {
                401 if tries == 1 && self.renew().await => {}
                // A pause that outlasted the timeout would hide the answer.
                429 if tries < 4 && pause < self.timeout / 4 => tokio::time::sleep(pause).await,
                _ => {
                    let text = String::from_utf8_lossy(&text);
                    let status = serde_json::from_str(&text).unwrap_or_else(|_| Status::failure(&text, ""));
                    return Err(ApiError::Refused(status.with_code(code).boxed()));
                }
            }
        }
    }

    /// Builds a new client, which reads the token file or runs the exec plugin again.
    async fn renew(&self) -> bool {
        let Some(config) = &self.shared.config else { return false };
        let mut renewed = self.shared.renewed.lock().await;
        // Requests fail in crowds, and one login serves them all.
        if renewed.is_some_and(|at| at.elapsed() < Duration::from_secs(1)) {
            return true;
        }
        let client = build(config.clone()).await;
        *renewed = Some(Instant::now());
        client.map(|client| *self.shared.client.write() = client).inspect_err(|error| tracing::warn!("{error}")).is_ok()
    }
}

pub(super) async fn collect(body: Body) -> Result<Bytes, ApiError> {
    Ok(body.collect().await.map_err(|error| ApiError::interrupted_body(&error))?.to_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::write_fence::{Deadline, WriteFence};

    #[tokio::test(start_paused = true)]
    async fn behind_a_closed_fence_no_write_is_sent_by_us_or_by_a_handlers_client() {
        let seen = Arc::new(parking_lot::Mutex::new(Vec::new()));
        let noted = seen.clone();
        let server = tower::service_fn(move |request: Request<Body>| {
            noted.lock().push(request.method().to_string());
            async { Ok::<_, std::convert::Infallible>(Response::new(Body::empty())) }
        });
        let (access, names) = (Access::Client(Client::new(server, "ns")), Arc::new(Names::new("op").unwrap()));
        let write_fence = Arc::new(WriteFence::lapsed());
        let connection = Connection::new(access, names, &Settings::default())
            .await
            .unwrap()
            .with_write_fence(Some(SlotFence::new(write_fence.clone())));
        write_fence.grant(Deadline::after(Duration::from_secs(10)));
        for expected in [&["GET", "GET", "PATCH", "PATCH"][..], &["GET", "GET"]] {
            for method in [Method::GET, Method::PATCH] {
                let request = || Request::builder().method(&method).uri("/").body(Vec::new()).unwrap();
                let _ = (connection.send(request()).await, connection.client().request_text(request()).await);
            }
            assert_eq!(std::mem::take(&mut *seen.lock()), expected);
            tokio::time::advance(Duration::from_secs(10)).await;
        }
    }
}
