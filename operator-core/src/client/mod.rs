//! Requests to the API server, as raw JSON.

mod build;
pub(crate) mod connection;
pub(crate) mod discovery;
pub(crate) mod discovery_cache;
mod dry_run;
pub(crate) mod error;
pub(crate) mod events;
mod kubeconfig;
pub(crate) mod limiter;
pub(crate) mod log_throttle;
pub(crate) mod objects;
mod proxy_url;
pub(crate) mod tls;
pub(crate) mod write_fence;
