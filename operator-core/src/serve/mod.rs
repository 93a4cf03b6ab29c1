//! /healthz, /readyz and /metrics, over plain HTTP.

mod health;
mod listener;
pub(crate) mod runs;

use crate::{
    api::trouble::Trouble,
    cache::store::Store,
    lease::elector::Seat,
    metrics::Metrics,
    model::error::{OperatorError, Result},
};
use bytes::Bytes;
use futures::future::BoxFuture;
use health::Question;
use http::{HeaderValue, Method, Response, StatusCode, header};
use http_body_util::Full;
use listener::Listener;
use parking_lot::Mutex;
use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};
use tokio_util::task::AbortOnDropHandle;

pub(crate) type Probe = Arc<dyn Fn() -> BoxFuture<'static, Result<serde_json::Value>> + Send + Sync>;

/// Dropping it closes the port.
pub(crate) struct Server {
    site: Arc<Site>,
    _accepting: AbortOnDropHandle<()>,
}

/// The parts of a started operator that the routes report on.
pub(crate) struct Subject {
    /// Asked each time, as kinds come and go.
    pub(crate) stores: Box<dyn Fn() -> Vec<Arc<Store>> + Send + Sync>,
    pub(crate) probes: Vec<(String, Probe)>,
    pub(crate) seat: Option<Arc<Seat>>,
    /// How long a watch may do nothing before it counts as stuck.
    pub(crate) stall_limit: Duration,
}

struct Site {
    metrics: Arc<Metrics>,
    subject: OnceLock<Subject>,
    /// One scrape must not see the gauges that another is replacing.
    scraping: Mutex<()>,
    liveness: Mutex<Trouble>,
}

impl Server {
    /// The operator is alive but not ready until [`report_on`](Self::report_on).
    pub(crate) async fn start(address: &str, operator: &str) -> Result<Self, OperatorError> {
        let listener = Listener::bind(address).await?;
        tracing::info!(address = %listener.address, "serving /healthz, /readyz and /metrics");
        let metrics = Arc::new(Metrics::new(operator));
        let site = Arc::new(Site {
            metrics,
            subject: OnceLock::new(),
            scraping: Mutex::default(),
            liveness: Mutex::default(),
        });
        let served = site.clone();
        let accepting = listener.serve(move |request| {
            let (site, (head, _)) = (served.clone(), request.into_parts());
            async move { site.answer(&head.method, head.uri.path()).await }
        });
        Ok(Self { site, _accepting: AbortOnDropHandle::new(tokio::spawn(accepting)) })
    }

    pub(crate) fn metrics(&self) -> &Arc<Metrics> {
        &self.site.metrics
    }

    pub(crate) fn report_on(&self, subject: Subject) {
        self.site.subject.get_or_init(|| subject);
    }
}

impl Site {
    async fn answer(&self, method: &Method, path: &str) -> Response<Full<Bytes>> {
        if ![Method::GET, Method::HEAD].contains(method) {
            let mut response = reply(StatusCode::METHOD_NOT_ALLOWED, "text/plain", "use GET\n".into());
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        let question = match path {
            "/healthz" => Question::IsAlive,
            "/readyz" => Question::IsReady,
            "/metrics" => return reply(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", self.scrape()),
            _ => return reply(StatusCode::NOT_FOUND, "text/plain", "try /healthz, /readyz or /metrics\n".into()),
        };
        let (is_ok, body) = health::check(self.subject.get(), question, &self.liveness).await;
        let status = if is_ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        reply(status, "application/json", format!("{body:#}\n"))
    }

    fn scrape(&self) -> String {
        let _scraping = self.scraping.lock();
        if let Some(subject) = self.subject.get() {
            let mut watches = Vec::new();
            for store in (subject.stores)() {
                for (part, pulse) in store.health.borrow().iter().zip(&store.pulses) {
                    let works = part.usable && part.problem.is_none();
                    watches.push((store.kind.name().to_owned(), works, pulse.lock().heard.elapsed()));
                }
            }
            self.metrics.set_watches(watches);
            if let Some(seat) = &subject.seat {
                self.metrics.set_leading(&seat.place.name, seat.mandate.is_valid());
            }
        }
        self.metrics.to_text()
    }
}

fn reply(status: StatusCode, content_type: &'static str, body: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
