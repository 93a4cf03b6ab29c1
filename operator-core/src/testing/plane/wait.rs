//! Waiting for what the API server does not announce.

use std::time::{Duration, Instant};

use kube::Client;
use serde_json::Value;

/// Generous, because tests start many control planes at once on small machines.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Paces a polling loop, and ends it after [`PATIENCE`].
pub(super) struct Polling(Instant);

impl Polling {
    pub(super) fn start() -> Self {
        Self(Instant::now())
    }

    /// Pauses, and says whether there is time for another try.
    pub(super) async fn again(&self) -> bool {
        tokio::time::sleep(POLL_INTERVAL).await;
        self.0.elapsed() < PATIENCE
    }
}

/// The body at `path`, or `None` if it is not served now. A body that is not JSON reads as null.
pub(super) async fn probe(client: &Client, path: &str) -> Option<Value> {
    // `send` leaves error statuses alone, where `request` would log each one.
    let fetch = async {
        let response = client.send(http::Request::get(path).body(Vec::new().into()).ok()?).await.ok()?;
        let served = response.status().is_success();
        let body = response.into_body().collect_bytes().await.ok()?;
        served.then(|| serde_json::from_slice(&body).unwrap_or_default())
    };
    tokio::time::timeout(PROBE_TIMEOUT, fetch).await.ok()?
}
