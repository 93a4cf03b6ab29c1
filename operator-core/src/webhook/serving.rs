//! The webhooks of a running process: their start and their end.

use super::{
    catalog::Catalog,
    configuration::Route,
    server,
    state::WebhookState,
    tls::{identity::Identity, rotation::Rotation},
};
use crate::{
    error::{OperatorError, fatal},
    extract::global::Global,
    serve::socket::bind,
};
use std::{sync::Arc, time::Duration};
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

/// What requests under way get when the operator stops.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
/// A Service goes on sending requests for a moment after its pod is told to stop.
const SERVICE_DELAY: Duration = Duration::from_secs(5);

/// Dropping this ends the server at once.
pub(crate) struct Serving {
    server: AbortOnDropHandle<()>,
    closing: CancellationToken,
    supply: watch::Sender<Global>,
    is_behind_service: bool,
    _rotation: AbortOnDropHandle<()>,
}

impl Serving {
    /// Returns once the API server can call the webhooks. An operator without any opens no port.
    pub(crate) async fn start(catalog: &Arc<Catalog>, global: &Global) -> Result<Option<Self>, OperatorError> {
        if catalog.is_empty() {
            return Ok(None);
        }
        let (connection, options, wanted) = (&global.connection, &catalog.options, catalog.options.address());
        let unheard = |error| {
            fatal!(
                "cannot listen for webhooks on {wanted}: {error}. Choose another with `Operator::webhook_listen` or --webhook-listen"
            )
        };
        let listener = bind(&wanted.to_string()).await.map_err(unheard)?;
        let address = listener.local_addr().map_err(unheard)?;
        let url = options.url.clone().or_else(|| options.local.as_ref().map(|_| format!("https://{address}")));
        let is_behind_service = url.is_none() && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let route = Route { namespace: connection.default_namespace(), url };

        let identity = Arc::new(Identity::new().ok_or_else(|| fatal!("rustls has no crypto provider; install one"))?);
        #[cfg(feature = "testing")]
        let installer = options.installer.as_ref().unwrap_or(connection);
        #[cfg(not(feature = "testing"))]
        let installer = connection;
        let mut rotation = Rotation::new(catalog.clone(), installer.clone(), identity.clone(), route);
        let (supply, dependencies) = watch::channel(global.clone());
        let state = Arc::new(WebhookState {
            catalog: catalog.clone(),
            connection: connection.clone(),
            dependencies,
            own_user: Default::default(),
        });
        let closing = CancellationToken::new();
        let server = server::serve(listener, server::acceptor(identity)?, state, closing.clone());
        // Until there is a certificate, connections wait in the listener's queue.
        rotation.begin().await?;
        let (server, rotation) = (tokio::spawn(server), tokio::spawn(rotation.run()));
        let serving = Self {
            server: AbortOnDropHandle::new(server),
            closing,
            supply,
            is_behind_service,
            _rotation: AbortOnDropHandle::new(rotation),
        };
        #[cfg(feature = "testing")]
        if options.local.is_some() {
            super::local::until_in_effect(catalog, installer, true).await?;
        }
        tracing::info!(%address, "serving webhooks");
        Ok(Some(serving))
    }

    pub(crate) fn set_dependencies(&self, dependencies: Global) {
        self.supply.send_replace(dependencies);
    }

    pub(crate) async fn stop(self) {
        if self.is_behind_service {
            tokio::time::sleep(SERVICE_DELAY).await;
        }
        self.closing.cancel();
        let _ = tokio::time::timeout(SHUTDOWN_GRACE, self.server).await;
    }
}
