//! A real Kubernetes control plane on loopback.

#[cfg(not(unix))]
compile_error!("the feature `testing` of operator-core needs Unix: on Windows, use WSL");

mod conda;
pub(super) mod crds;
mod credentials;
mod envtest;
#[cfg(test)]
mod fixtures;
mod folder;
mod probe;
mod process;
mod program_names;
mod programs;
mod servers;

use std::{
    fmt,
    path::{Path, PathBuf},
};

use serde::Serialize;
use tokio::sync::Mutex;

use crate::error::{OperatorError, fatal};
use crds::InstalledCrds;
use programs::{Programs, Sources};
use servers::Servers;

/// Real etcd, kube-apiserver and, where available, kube-controller-manager, on free ports of 127.0.0.1.
///
/// RBAC is on, and there are no nodes, so no pod ever runs. The programs and their files go when this value is
/// dropped, and when the process that owns it ends in any way. It belongs to no Tokio runtime, so many tests can
/// share one through a static.
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let plane = operator_core::testing::ControlPlane::start().await?;
/// let client = kube::Client::try_from(plane.config())?;
/// println!("{}", client.apiserver_version().await?.git_version);
/// # Ok(())
/// # }
/// ```
pub struct ControlPlane {
    config: kube::Config,
    kubeconfig: PathBuf,
    programs: Programs,
    state: Mutex<State>,
}

struct State {
    servers: Servers,
    crds: InstalledCrds,
}

impl ControlPlane {
    /// Starts an empty control plane, and waits until it serves.
    ///
    /// The programs come from the first of these that has them:
    ///
    /// 1. The folder that `KUBEBUILDER_ASSETS` names.
    /// 2. The cache, `OPERATOR_CACHE_DIR`, which the next two fill.
    /// 3. conda-forge, if micromamba, mamba or conda is on `PATH`.
    /// 4. The release archives of envtest, listed at `OPERATOR_ENVTEST_INDEX`.
    pub async fn start() -> Result<Self, OperatorError> {
        Self::start_with_server_flags([""; 0]).await
    }

    /// Like [`start`](Self::start), with more flags for kube-apiserver, such as those of an audit log.
    pub async fn start_with_server_flags(
        api_server_args: impl IntoIterator<Item: Into<String>>,
    ) -> Result<Self, OperatorError> {
        let api_server_args: Vec<String> = api_server_args.into_iter().map(Into::into).collect();
        crate::client::tls::choose_tls_provider();
        let programs = Sources::from_env().find_in_background().await?;
        let servers = Servers::start(&programs, &api_server_args).await?;
        Ok(Self {
            config: servers.config().clone(),
            kubeconfig: servers.kubeconfig(),
            programs,
            state: Mutex::new(State { servers, crds: InstalledCrds::default() }),
        })
    }

    /// How to reach the API server as an administrator.
    pub fn config(&self) -> kube::Config {
        self.config.clone()
    }

    /// The same as a kubeconfig file, which only this user can read.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The kubectl that came with the API server.
    pub fn kubectl(&self) -> &Path {
        &self.programs.kubectl
    }

    /// Whether kube-controller-manager runs. Without it, children outlive their owners, and the deletion of a
    /// namespace never ends.
    pub fn has_controller_manager(&self) -> bool {
        self.programs.controller_manager.is_some()
    }

    /// Creates or updates CustomResourceDefinitions, typed or as JSON, and waits until the API server serves their kinds.
    ///
    /// Calls may overlap. A CRD that is already installed as given costs one read.
    pub async fn install_crds(&self, crds: &[impl Serialize]) -> Result<(), OperatorError> {
        let crds: Result<Vec<_>, _> = crds.iter().map(serde_json::to_value).collect();
        let crds = crds.map_err(|error| fatal!("cannot encode a CRD: {error}"))?;
        let state = &mut *self.state.lock().await;
        state.crds.install(&state.servers.client()?, &crds).await?;
        // A running garbage collector takes up to a minute to learn of a new kind.
        if state.crds.has_new_kinds || !state.servers.controller_manager_runs() {
            state.servers.restart_controller_manager()?;
            state.crds.has_new_kinds = false;
        }
        Ok(())
    }

    /// Kills the API server, starts it on the same port and over the same data, and waits until it serves.
    pub async fn restart_api_server(&self) -> Result<(), OperatorError> {
        self.state.lock().await.servers.restart_api_server().await
    }

    /// Stops all programs, calls `meanwhile` with etcd's data folder, and starts them again.
    #[doc(hidden)]
    pub async fn restart_etcd(&self, meanwhile: impl FnOnce(&Path)) -> Result<(), OperatorError> {
        self.state.lock().await.servers.restart_etcd(meanwhile).await
    }
}

impl fmt::Debug for ControlPlane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ControlPlane")
            .field("url", &self.config.cluster_url)
            .field("kubeconfig", &self.kubeconfig)
            .finish_non_exhaustive()
    }
}
