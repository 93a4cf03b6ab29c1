//! The commands that `Operator::main` gives every operator.

#[cfg(feature = "testing")]
mod check;
mod cluster;
mod crd;
#[cfg(feature = "testing")]
mod dev;
mod explain;
mod flags;
mod handlers;
mod lease;
mod log;
mod manifests;
mod migrate;
mod output;
mod pause;
mod plan;
mod progress;
mod rbac;
mod release;
mod retry;
mod runtimes;
#[cfg(feature = "webhooks")]
mod webhooks;

use crate::{
    Operator,
    error::{OperatorError, fatal},
    handler::registry::OPERATOR_CORE_HANDLERS,
    manager,
};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use cluster::OnCluster;
use flags::RunFlags;
use futures::FutureExt;
use log::LogFlags;
use parking_lot::Mutex;
use runtimes::{Runtimes, termination};
use std::{process::ExitCode, sync::Arc};
use tokio::runtime::Handle;
use tracing_subscriber::{Layer, Registry};

/// A Kubernetes operator
#[derive(Parser)]
#[command(arg_required_else_help = true)]
struct Arguments {
    #[command(flatten)]
    log: LogFlags,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run against the current cluster
    Run {
        #[command(flatten)]
        flags: OnCluster<RunFlags>,
        #[command(flatten)]
        lease: lease::LeaseFlags,
    },
    /// Start a local control plane, install the CRDs, and run against it
    #[cfg(feature = "testing")]
    Dev(dev::Dev),
    /// Not in this build: enable the cargo feature `testing` of operator-core
    #[cfg(not(feature = "testing"))]
    Dev {
        #[arg(hide = true, allow_hyphen_values = true)]
        ignored: Vec<String>,
    },
    /// Crash-test the operator on a local control plane. Exits with 1 if it finds a fault
    #[cfg(feature = "testing")]
    Check(check::CheckCommand),
    /// Not in this build: enable the cargo feature `testing` of operator-core
    #[cfg(not(feature = "testing"))]
    Check {
        #[arg(hide = true, allow_hyphen_values = true)]
        ignored: Vec<String>,
    },
    /// Print the CustomResourceDefinitions, or a reference of them
    Crd(crd::Crd),
    /// Print a ServiceAccount with the least rights that the operator needs
    Rbac(rbac::Installation),
    /// Print everything that deploys the operator, or write it as a Helm chart or for kustomize
    Manifests(manifests::Manifests),
    /// List the handlers
    Handlers(handlers::Handlers),
    /// Say what this build would do to the cluster, and change nothing. Exits with 3 if there are changes
    Plan(OnCluster<plan::PlanCommand>),
    /// Say for each handler how it stands with an object, or which objects are not ready
    Explain(OnCluster<explain::Explain>),
    /// Stop an object's handlers, timers and repairs, and leave its children as they are
    Pause(OnCluster<cluster::Target>),
    /// End a pause
    Unpause(OnCluster<cluster::Target>),
    /// Store every object in its CRD's storage version, so that older versions can be dropped
    Migrate(OnCluster<migrate::Migrate>),
    /// Have an object's unfinished handlers start over, or fire a timer
    Retry(OnCluster<retry::RetryCommand>),
    /// Remove this operator's finalizers, so that objects can go without cleanup
    Release(OnCluster<release::Release>),
}

impl Operator {
    /// Runs the command on the process's command line: `run`, `dev`, `crd` and the others that `--help` lists.
    ///
    /// It sets up the runtime, logging and signals, so call it from a plain `fn main`.
    pub fn main(self) -> ExitCode {
        let version = format!("{} (operator-core {})", self.own_version(), env!("CARGO_PKG_VERSION"));
        let command = Arguments::command().name(self.name.clone()).version(version);
        let command = flags::with_defaults(
            command.about(format!("The Kubernetes operator {}", self.name)),
            &self.options.settings,
        );
        let arguments = Arguments::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit());
        self.execute(arguments).unwrap_or_else(|error| output::fail(&error, 1))
    }

    /// Adds a layer beside the log that [`main`](Self::main) sets up, such as one that exports traces.
    ///
    /// It gets a span for each reconcile, handler, step and request, and all other spans and events from the level
    /// `INFO` up, whatever `--log` says.
    pub fn tracing_layer(mut self, layer: impl Layer<Registry> + Send + Sync) -> Self {
        self.tracing_layers.push(Arc::new(Mutex::new(Some(layer.boxed()))));
        self
    }

    /// What `--version` and a chart say. The default is the version of the package that has the annotated functions.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.version = Some(version.into());
        self
    }

    fn own_version(&self) -> &str {
        // Those of a library may be another author's.
        let of_package = || OPERATOR_CORE_HANDLERS.iter().max_by_key(|registered| registered.is_in_binary)?.version;
        self.version.as_deref().or_else(of_package).unwrap_or("0.0.0")
    }

    fn execute(mut self, arguments: Arguments) -> Result<ExitCode, OperatorError> {
        if Handle::try_current().is_ok() {
            return Err(fatal!(
                "`Operator::main` starts its own runtime. Remove #[tokio::main], or use `Operator::run`"
            ));
        }
        arguments.log.install(self.tracing_layers.iter().filter_map(|layer| layer.lock().take()).collect())?;
        let runtimes = Runtimes::new()?;
        self.options.election.runtime = Some(runtimes.auxiliary().clone());
        let auxiliary = runtimes.auxiliary().clone();
        // Boxed, as it is large, and each layer that it passes would get its own copy of the code that drops it.
        runtimes.finish(self.dispatch(arguments.command, &auxiliary).boxed_local())
    }

    async fn dispatch(mut self, command: Command, auxiliary: &Handle) -> Result<ExitCode, OperatorError> {
        match command {
            Command::Run { flags, lease } => {
                let flags = flags.choose_for(&mut self);
                manager::run(lease.apply(flags.apply(self))?.definition()?, Arc::default(), termination(auxiliary)?)
                    .await?
            }
            #[cfg(feature = "testing")]
            Command::Dev(dev) => return dev.run(self, auxiliary).await,
            #[cfg(not(feature = "testing"))]
            Command::Dev { .. } => return Err(needs_testing("dev")),
            #[cfg(feature = "testing")]
            Command::Check(check) => return check.run(self).await,
            #[cfg(not(feature = "testing"))]
            Command::Check { .. } => return Err(needs_testing("check")),
            Command::Crd(crd) => return crd.run(&self),
            Command::Rbac(installation) => installation.print_rights(self)?,
            Command::Manifests(manifests) => manifests::run(&manifests, self.clone(), self.own_version())?,
            Command::Handlers(handlers) => handlers.run(&self.definition()?)?,
            Command::Plan(plan) => return plan.choose_for(&mut self).run(self).await,
            Command::Explain(explain) => explain.choose_for(&mut self).run(&self.definition()?).await?,
            Command::Pause(target) => pause::run(&target.choose_for(&mut self), &self.definition()?, true).await?,
            Command::Unpause(target) => pause::run(&target.choose_for(&mut self), &self.definition()?, false).await?,
            Command::Migrate(migrate) => migrate.choose_for(&mut self).run(&self.definition()?).await?,
            Command::Retry(retry) => retry.choose_for(&mut self).run(&self.definition()?).await?,
            Command::Release(release) => release.choose_for(&mut self).run(&self.definition()?).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[cfg(not(feature = "testing"))]
fn needs_testing(command: &str) -> OperatorError {
    fatal!("`{command}` is not in this build. Add `features = [\"testing\"]` to operator-core in Cargo.toml")
}
