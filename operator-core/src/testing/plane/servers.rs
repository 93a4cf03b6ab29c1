//! Starts and restarts etcd, kube-apiserver and kube-controller-manager.

use std::{
    env,
    net::{Ipv4Addr, SocketAddr, TcpListener},
    ops::Range,
    path::{Path, PathBuf},
    process::Command,
};

use kube::Client;

use super::{
    credentials::{
        self, KUBECONFIG, SERVICE_ACCOUNT_KEY, SERVICE_ACCOUNT_PUBLIC_KEY, SERVING_CERTIFICATE, SERVING_KEY, TOKENS,
    },
    folder::Folder,
    probe::{START_TIMEOUT, probe},
    process::Process,
    programs::Programs,
};
use crate::{
    error::{OperatorError, describe, fatal},
    testing::polling::Polling,
};

/// Below the ports that systems give to outgoing connections, so none takes the API server's during a restart.
const PORTS: Range<u16> = 20_000..32_768;
const START_ATTEMPTS: usize = 5;
const CONTROLLERS: &str =
    "garbagecollector,namespace,serviceaccount,pvc-protection,pv-protection,persistentvolume-binder";

/// The fields drop in order: each server before what it uses.
pub(super) struct Servers {
    controller_manager: Option<Process>,
    api_server: Option<Process>,
    etcd: Option<Process>,
    folder: Folder,
    programs: Programs,
    config: kube::Config,
    etcd_address: SocketAddr,
    peer_address: SocketAddr,
    api_address: SocketAddr,
    api_server_args: Vec<String>,
}

impl Servers {
    pub(super) async fn start(programs: &Programs, api_server_args: &[String]) -> Result<Self, OperatorError> {
        retry_lost_ports(|| async { Self::start_at(free_addresses()?, programs, api_server_args).await }).await
    }

    async fn start_at(
        [etcd_address, peer_address, api_address]: [SocketAddr; 3],
        programs: &Programs,
        api_server_args: &[String],
    ) -> Result<Self, OperatorError> {
        let parent = env::temp_dir();
        let folder = Folder::new_in(&parent).map_err(|error| {
            fatal!("cannot make a folder in {}: {error}. Set TMPDIR to a writable folder", parent.display())
        })?;
        let mut servers = Self {
            controller_manager: None,
            api_server: None,
            config: credentials::issue(&folder, api_address)?,
            etcd: Some(spawn_etcd(programs, &folder, etcd_address, peer_address)?),
            folder,
            programs: programs.clone(),
            etcd_address,
            peer_address,
            api_address,
            api_server_args: api_server_args.to_vec(),
        };
        servers.restart_api_server().await?;
        Ok(servers)
    }

    pub(super) fn config(&self) -> &kube::Config {
        &self.config
    }

    pub(super) fn kubeconfig(&self) -> PathBuf {
        self.folder.join(KUBECONFIG)
    }

    /// A client belongs to the runtime that made it, so none is kept.
    pub(super) fn client(&self) -> Result<Client, OperatorError> {
        Client::try_from(self.config.clone())
            .map_err(|error| fatal!("cannot make a client for the control plane: {}", describe(&error)))
    }

    pub(super) async fn restart_api_server(&mut self) -> Result<(), OperatorError> {
        // The controller manager goes too: after an outage, its watches would back off for up to a minute.
        self.controller_manager = None;
        self.api_server = None;
        self.api_server = Some(self.spawn_api_server()?);
        self.wait_until_served("/readyz").await?;
        self.wait_until_served("/api/v1/namespaces/default").await?;
        self.restart_controller_manager()?;
        if self.controller_manager.is_some() {
            // It has no port to probe, but this is its first piece of work.
            self.wait_until_served("/api/v1/namespaces/default/serviceaccounts/default").await?;
        }
        Ok(())
    }

    pub(super) async fn restart_etcd(&mut self, meanwhile: impl FnOnce(&Path)) -> Result<(), OperatorError> {
        (self.controller_manager, self.api_server, self.etcd) = (None, None, None);
        // A killed program takes a moment to free its ports.
        let mut polling = Polling::within(START_TIMEOUT);
        let addresses = [self.etcd_address, self.peer_address];
        while addresses.iter().any(|address| TcpListener::bind(address).is_err()) && polling.again().await {}
        meanwhile(&self.folder.join("etcd"));
        self.etcd = Some(spawn_etcd(&self.programs, &self.folder, self.etcd_address, self.peer_address)?);
        self.restart_api_server().await
    }

    pub(super) fn controller_manager_runs(&mut self) -> bool {
        self.controller_manager.as_mut().is_some_and(|process| process.exit_status().is_none())
    }

    /// Does nothing where the programs include no controller manager.
    pub(super) fn restart_controller_manager(&mut self) -> Result<(), OperatorError> {
        let Some(program) = &self.programs.controller_manager else { return Ok(()) };
        self.controller_manager = None;
        self.controller_manager = Some(Process::spawn(program, &self.folder, |command| {
            isolated(command)
                .arg("--kubeconfig")
                .arg(self.kubeconfig())
                .args(["--controllers", CONTROLLERS, "--pvclaimbinder-sync-period=1s"])
                .args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000"])
                // The default is a folder under /usr, which it would create.
                .arg("--flex-volume-plugin-dir")
                .arg(self.folder.join("volume-plugins"))
        })?);
        Ok(())
    }

    fn spawn_api_server(&self) -> Result<Process, OperatorError> {
        Process::spawn(&self.programs.api_server, &self.folder, |command| {
            for (flag, file) in [
                ("--tls-cert-file", SERVING_CERTIFICATE),
                ("--tls-private-key-file", SERVING_KEY),
                ("--service-account-key-file", SERVICE_ACCOUNT_PUBLIC_KEY),
                ("--service-account-signing-key-file", SERVICE_ACCOUNT_KEY),
                ("--token-auth-file", TOKENS),
            ] {
                command.arg(flag).arg(self.folder.join(file));
            }
            isolated(command)
                .arg(format!("--etcd-servers=http://{}", self.etcd_address))
                .arg(format!("--bind-address={}", self.api_address.ip()))
                .arg(format!("--secure-port={}", self.api_address.port()))
                // Only without the endpoint reconciler does it accept a loopback address as its own.
                .arg(format!("--advertise-address={}", self.api_address.ip()))
                .arg("--endpoint-reconciler-type=none")
                .args(["--authorization-mode=RBAC", "--service-cluster-ip-range=10.0.0.0/16"])
                .arg("--service-account-issuer=https://kubernetes.default.svc")
                // Or a pod is refused until a controller has made its namespace's service account.
                .arg("--disable-admission-plugins=ServiceAccount")
                .args(&self.api_server_args)
        })
    }

    async fn wait_until_served(&mut self, path: &str) -> Result<(), OperatorError> {
        let client = self.client()?;
        let mut polling = Polling::within(START_TIMEOUT);
        loop {
            let served = probe(&client, path).await.is_some();
            let mut started: Vec<_> =
                [&mut self.etcd, &mut self.api_server, &mut self.controller_manager].into_iter().flatten().collect();
            started.iter_mut().try_for_each(|process| process.ensure_running())?;
            if served {
                return Ok(());
            }
            if !polling.again().await
                && let Some(newest) = started.last()
            {
                return Err(newest.failure(&format!("was not ready after {START_TIMEOUT:?}")));
            }
        }
    }
}

fn spawn_etcd(
    programs: &Programs,
    folder: &Folder,
    client: SocketAddr,
    peer: SocketAddr,
) -> Result<Process, OperatorError> {
    Process::spawn(&programs.etcd, folder, |command| {
        isolated(command)
            // etcd 3.4 refuses to start on Arm without this.
            .envs(cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64")))
            .arg("--data-dir")
            .arg(folder.join("etcd"))
            .arg("--unsafe-no-fsync")
            .arg(format!("--listen-client-urls=http://{client}"))
            .arg(format!("--advertise-client-urls=http://{client}"))
            .arg(format!("--listen-peer-urls=http://{peer}"))
            // A lone member still sits out one election timeout before it leads.
            .args(["--heartbeat-interval=20", "--election-timeout=200"])
    })
}

/// Keeps `ETCD_*`, proxy and in-cluster variables from the servers.
fn isolated(command: &mut Command) -> &mut Command {
    command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)))
}

/// Another process can take a port between our check and the server's start.
async fn retry_lost_ports<T, F>(mut start: impl FnMut() -> F) -> Result<T, OperatorError>
where
    F: Future<Output = Result<T, OperatorError>>,
{
    for _ in 1..START_ATTEMPTS {
        match start().await {
            Err(error) if error.0.contains("address already in use") => {}
            outcome => return outcome,
        }
    }
    start().await
}

fn free_addresses() -> Result<[SocketAddr; 3], OperatorError> {
    // Each listener stays open until all are chosen, so that no port is chosen twice.
    let listeners: Vec<TcpListener> =
        (0..1000).filter_map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, fastrand::u16(PORTS))).ok()).take(3).collect();
    let addresses: Vec<SocketAddr> = listeners.iter().filter_map(|listener| listener.local_addr().ok()).collect();
    addresses.try_into().map_err(|_| {
        fatal!("cannot listen on 127.0.0.1 at any port in {PORTS:?}. Check that this process may open loopback ports")
    })
}

#[cfg(test)]
mod tests {
    use super::{super::programs::Sources, *};

    #[tokio::test]
    async fn a_port_lost_by_either_server_starts_another_attempt() {
        crate::client::tls::choose_tls_provider();
        let programs = Sources::from_env().find_in_background().await.unwrap();
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut losers = [0, 2].into_iter();
        let servers = retry_lost_ports(|| {
            let mut addresses = free_addresses().unwrap();
            if let Some(loser) = losers.next() {
                addresses[loser] = taken.local_addr().unwrap();
            }
            Servers::start_at(addresses, &programs, &[])
        });
        servers.await.unwrap();
        assert_eq!(losers.next(), None);
    }
}
