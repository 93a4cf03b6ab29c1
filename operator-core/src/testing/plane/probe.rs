//! Asking an API server that may not be up yet.

use std::time::Duration;

use kube::Client;
use serde_json::Value;

/// Generous, because tests start many control planes at once on small machines.
pub(super) const START_TIMEOUT: Duration = Duration::from_secs(120);

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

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
