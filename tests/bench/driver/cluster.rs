//! A fresh control plane with one contender's CRD.

use crate::{
    audit::{Audit, DRIVER_AGENT},
    contender::{Contender, Programs},
    process::Process,
};
use anyhow::Result;
use kube::Client;
use operator_core::testing::ControlPlane;

pub(crate) struct Cluster<'a> {
    pub(crate) plane: ControlPlane,
    pub(crate) client: Client,
    pub(crate) audit: Audit,
    programs: &'a Programs,
    contender: Contender,
}

impl<'a> Cluster<'a> {
    pub(crate) async fn start(programs: &'a Programs, contender: Contender) -> Result<Self> {
        let audit = Audit::new(&programs.folder)?;
        let plane = ControlPlane::start_with_server_flags(&audit.api_server_args()).await?;
        plane.install_crds(&[programs.crd(contender)?]).await?;
        let mut config = plane.config();
        config.headers.push(("user-agent".parse()?, DRIVER_AGENT.parse()?));
        Ok(Self { client: Client::try_from(config)?, plane, audit, programs, contender })
    }

    pub(crate) fn start_operator(&self) -> Result<Process> {
        let mut command = self.programs.operator(self.contender);
        command.env("KUBECONFIG", self.plane.kubeconfig());
        Process::spawn(command, self.programs.folder.join(format!("{}.log", self.contender.name())))
    }
}
