//! A fresh control plane with one contender's CRD.

use crate::{
    audit::{Audit, DRIVER_AGENT},
    contender::{Contender, Programs},
    distance::Relay,
    objects::{Finalizer, Objects, Workload},
    process::{Process, cpu_of_child},
};
use anyhow::{Context, Result};
use kube::Client;
use operator_core::testing::ControlPlane;
use std::{fs, ops::Range, path::PathBuf, time::Duration};

pub(crate) struct Cluster<'a> {
    /// More flags for the operator.
    pub(crate) flags: Vec<String>,
    pub(crate) plane: ControlPlane,
    pub(crate) client: Client,
    pub(crate) audit: Audit,
    programs: &'a Programs,
    contender: Contender,
    workload: Workload,
    /// The operator's. The driver itself is always near.
    kubeconfig: PathBuf,
    relay: Option<Relay>,
}

impl<'a> Cluster<'a> {
    pub(crate) async fn start(programs: &'a Programs, contender: Contender, workload: Workload) -> Result<Self> {
        let audit = Audit::new(&programs.folder)?;
        let plane = ControlPlane::start_with_server_flags(&audit.api_server_args()).await?;
        plane.install_crds(&[programs.crd(contender, workload)?]).await?;
        let (mut config, kubeconfig) = (plane.config(), plane.kubeconfig().to_owned());
        config.headers.push(("user-agent".parse()?, DRIVER_AGENT.parse()?));
        Ok(Self {
            flags: Vec::new(),
            client: Client::try_from(config)?,
            plane,
            audit,
            programs,
            contender,
            workload,
            kubeconfig,
            relay: None,
        })
    }

    /// For the operators that start from now on.
    pub(crate) fn add_round_trip(&mut self, round_trip: Duration) -> Result<()> {
        let url = self.plane.config().cluster_url;
        let server = url.authority().context("the API server has no address")?.as_str();
        let relay = self.relay.insert(Relay::start(server.parse()?, round_trip)?);
        self.kubeconfig.set_extension("distant");
        let text = fs::read_to_string(self.plane.kubeconfig())?;
        Ok(fs::write(&self.kubeconfig, text.replace(server, &relay.address.to_string()))?)
    }

    pub(crate) async fn create(&self, count: u32, finalizer: Finalizer) -> Result<Objects> {
        Objects::create(&self.client, self.workload, count, finalizer).await
    }

    pub(crate) fn start_operator(&self) -> Result<Process> {
        let mut command = self.programs.operator(self.contender, self.workload);
        command.args(&self.flags).env("KUBECONFIG", &self.kubeconfig);
        Process::spawn(command, self.programs.folder.join(format!("{}.log", self.contender.name())))
    }

    pub(crate) fn start_shards(&self, numbers: Range<usize>) -> Result<Vec<Process>> {
        let start = |number| {
            let mut command = self.programs.operator(self.contender, self.workload);
            command.args(&self.flags).arg("--sharded").env("KUBECONFIG", &self.kubeconfig);
            Process::spawn(command, self.programs.folder.join(format!("shard-{number}.log")))
        };
        numbers.map(start).collect()
    }

    pub(crate) fn server_cpu(&self) -> Result<Duration> {
        let folder = self.plane.kubeconfig().parent().context("the control plane has no folder")?;
        cpu_of_child("kube-apiserver", &folder.to_string_lossy())
    }
}
