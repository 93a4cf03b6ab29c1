//! /healthz, /readyz and /metrics, over plain HTTP.

pub(crate) mod health;
mod listener;
pub(crate) mod runs;
pub(crate) mod socket;

use crate::{
    client::log_throttle::LogThrottle,
    error::{OperatorError, Result},
    metrics::Metrics,
};
use bytes::Bytes;
use health::{Check, HealthSources};
use http::{HeaderValue, Method, Response, StatusCode, header};
use http_body_util::Full;
use listener::Listener;
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock};
use tokio_util::task::AbortOnDropHandle;

/// Dropping it closes the port.
pub(crate) struct Server {
    routes: Arc<Routes>,
    _accepting: AbortOnDropHandle<()>,
}

struct Routes {
    metrics: Arc<Metrics>,
    sources: OnceLock<HealthSources>,
    /// One scrape must not see the gauges that another is replacing.
    scraping: Mutex<()>,
    liveness: Mutex<LogThrottle>,
}

impl Server {
    /// The operator is alive but not ready until [`report_on`](Self::report_on).
    pub(crate) async fn start(address: &str, operator: &str) -> Result<Self, OperatorError> {
        let listener = Listener::bind(address).await?;
        tracing::info!(address = %listener.address, "serving /healthz, /readyz and /metrics");
        let metrics = Arc::new(Metrics::new(operator));
        let routes = Arc::new(Routes {
            metrics,
            sources: OnceLock::new(),
            scraping: Mutex::default(),
            liveness: Mutex::default(),
        });
        let served = routes.clone();
        let accepting = listener.serve(move |request| {
            let (routes, (head, _)) = (served.clone(), request.into_parts());
            async move { routes.answer(&head.method, head.uri.path()).await }
        });
        Ok(Self { routes, _accepting: AbortOnDropHandle::new(tokio::spawn(accepting)) })
    }

    pub(crate) fn metrics(&self) -> &Arc<Metrics> {
        &self.routes.metrics
    }

    pub(crate) fn report_on(&self, sources: HealthSources) {
        self.routes.sources.get_or_init(|| sources);
    }
}

impl Routes {
    async fn answer(&self, method: &Method, path: &str) -> Response<Full<Bytes>> {
        if ![Method::GET, Method::HEAD].contains(method) {
            let mut response = reply(StatusCode::METHOD_NOT_ALLOWED, "text/plain", "use GET\n".into());
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        let which = match path {
            "/healthz" => Check::Liveness,
            "/readyz" => Check::Readiness,
            "/metrics" => return reply(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", self.scrape()),
            _ => return reply(StatusCode::NOT_FOUND, "text/plain", "try /healthz, /readyz or /metrics\n".into()),
        };
        let (is_ok, body) = health::check(self.sources.get(), which, &self.liveness).await;
        let status = if is_ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        reply(status, "application/json", format!("{body:#}\n"))
    }

    fn scrape(&self) -> String {
        let _scraping = self.scraping.lock();
        if let Some(sources) = self.sources.get() {
            let mut watches = Vec::new();
            for store in (sources.stores)() {
                for (part, activity) in store.health.borrow().iter().zip(&store.activity) {
                    let works = part.usable && part.problem.is_none();
                    watches.push((store.kind.name().to_owned(), works, activity.lock().heard.elapsed()));
                }
            }
            self.metrics.set_watches(watches);
            (sources.count_objects)(&self.metrics);
            if let Some(election_status) = &sources.election_status {
                self.metrics.set_leading(&election_status.lease.name, election_status.write_fence.is_valid());
                election_status.slots.iter().for_each(|slots| self.metrics.set_slots(slots.lock().iter().copied()));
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
