//! The flags for webhooks.

use crate::{Operator, time::parse_duration};
use clap::Args;
use std::{net::SocketAddr, path::PathBuf, time::Duration};

#[derive(Args)]
#[command(next_help_heading = "Webhooks")]
pub(super) struct WebhookFlags {
    /// Where to serve webhooks [default: 0.0.0.0:9443, and loopback under `dev`]
    #[arg(long, env = "OPERATOR_WEBHOOK_LISTEN", value_name = "ADDR")]
    webhook_listen: Option<SocketAddr>,
    /// Have the API server call this URL, like "https://host:9443", and not the Service
    #[arg(long, env = "OPERATOR_WEBHOOK_URL", value_name = "URL")]
    webhook_url: Option<String>,
    /// Serve tls.crt and tls.key from this folder, and make no certificates
    #[arg(long, env = "OPERATOR_WEBHOOK_CERT_DIR", value_name = "DIR")]
    webhook_cert_dir: Option<PathBuf>,
    /// How long the operator's own certificates last [default: 90d]
    #[arg(long, env = "OPERATOR_WEBHOOK_CERT_LIFETIME", value_name = "TIME", value_parser = parse_duration)]
    webhook_cert_lifetime: Option<Duration>,
}

impl WebhookFlags {
    pub(super) fn apply(&self, mut operator: Operator) -> Operator {
        let options = &mut operator.options.webhooks;
        options.listen = self.webhook_listen.or(options.listen);
        options.url = self.webhook_url.clone().or(options.url.take());
        options.cert_dir = self.webhook_cert_dir.clone().or(options.cert_dir.take());
        options.lifetime = self.webhook_cert_lifetime.or(options.lifetime);
        operator
    }
}

/// For `dev`, whose API server calls loopback.
#[cfg(feature = "testing")]
pub(super) fn served_locally(mut operator: Operator) -> Operator {
    operator.options.webhooks.local = Some("dev".into());
    operator
}
