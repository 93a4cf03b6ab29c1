//! One test's webhooks on a control plane that other tests use too.

use crate::{
    client::connection::{Access, Connection},
    error::{OperatorError, fatal},
    manager::definition::OperatorDefinition,
    object::names::Names,
    webhook::{
        catalog::{Catalog, Options},
        local,
    },
};
use std::{net::Ipv4Addr, sync::Arc};

/// Dropping this removes them from the cluster.
#[derive(Default)]
pub(super) struct Installed {
    current: Option<(Arc<Catalog>, Arc<Names>, kube::Config)>,
}

/// Serves on loopback, under names of the test's own unless the operator has a URL.
pub(super) fn localize(options: &mut Options, namespace: &str, installer: Option<Arc<Connection>>) {
    options.installer = installer;
    options.listen.get_or_insert((Ipv4Addr::LOCALHOST, 0).into());
    options.local = options.url.is_none().then(|| namespace.to_owned());
}

impl Installed {
    /// Comes before the start of the operator, which installs them.
    pub(super) fn expect(&mut self, definition: &OperatorDefinition, admin: kube::Config) {
        let catalog = &definition.webhooks;
        if !catalog.is_empty() && definition.options.webhooks.local.is_some() {
            self.current = Some((catalog.clone(), definition.names.clone(), admin));
        }
    }

    /// Conversion stays, because reading without it would give wrong objects.
    pub(super) async fn remove_admission(&self, admin: &Connection) -> Result<(), OperatorError> {
        let Some((catalog, ..)) = &self.current else { return Ok(()) };
        local::remove_configurations(catalog, admin).await.map_err(|error| fatal!("{error}"))?;
        local::until_in_effect(catalog, admin, false).await.map_err(|error| fatal!("{error}"))
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        let Some((catalog, names, config)) = self.current.take() else { return };
        let remove = async move {
            let admin = Connection::new(Access::Config(Box::new(config)), names, &Default::default()).await.ok()?;
            let _ = local::remove_configurations(&catalog, &admin).await;
            local::remove_conversions(&catalog, &admin).await.ok()
        };
        // The test's own runtime is blocked by this very drop.
        let run = || tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?.block_on(remove);
        let _ = std::thread::spawn(run).join();
    }
}
