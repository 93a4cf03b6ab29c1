//! The builder's options for webhooks.

use super::Operator;
use std::{net::SocketAddr, path::PathBuf, time::Duration};

impl Operator {
    /// Where to serve webhooks. The default is `0.0.0.0:9443`, and a free port of loopback under `dev` and in tests.
    pub fn webhook_listen(mut self, address: SocketAddr) -> Self {
        self.options.webhooks.listen = Some(address);
        self
    }

    /// Has the API server call a URL like `https://host:9443`, and not the operator's Service. The operator then
    /// installs its webhook configurations itself.
    pub fn webhook_url(mut self, url: impl Into<String>) -> Self {
        self.options.webhooks.url = Some(url.into());
        self
    }

    /// Serves `tls.crt` and `tls.key` from this folder, following their changes, and makes no certificates.
    pub fn webhook_cert_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.webhooks.cert_dir = Some(folder.into());
        self
    }

    /// How long the operator's own certificates last: at least 10 s, and 90 days by default. Each is replaced after a
    /// third of that.
    pub fn webhook_cert_lifetime(mut self, lifetime: Duration) -> Self {
        self.options.webhooks.lifetime = Some(lifetime);
        self
    }
}
