//! The commands that `Operator::main` gives every operator.

mod cluster;
mod crd;
#[cfg(feature = "testing")]
mod dev;
mod explain;
mod flags;
mod handlers;
mod lease;
mod manifests;
mod rbac;
mod release;
mod retry;
#[cfg(feature = "webhooks")]
mod webhooks;

use crate::{
    Operator, engine,
    model::error::{OperatorError, fatal},
};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use flags::{LogFlags, RunFlags};
use std::{io::Write, process::ExitCode, sync::Arc};
use tokio::runtime::{Builder, Runtime};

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
        flags: RunFlags,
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
    /// Print the CustomResourceDefinitions
    Crd(crd::Crd),
    /// Print a ServiceAccount with the least rights that the operator needs
    Rbac(rbac::Installation),
    /// Print everything that deploys the operator
    Manifests(manifests::Manifests),
    /// List the handlers
    Handlers(handlers::Handlers),
    /// Say for each handler how it stands with an object, and why
    Explain(cluster::Target),
    /// Have an object's unfinished handlers start over
    Retry(retry::RetryCommand),
    /// Remove this operator's finalizers, so that objects can go without cleanup
    Release(release::Release),
}

impl Operator {
    /// Runs the command on the process's command line: `run`, `dev`, `crd` and the others that `--help` lists.
    ///
    /// It sets up the runtime, logging and signals, so call it from a plain `fn main`.
    pub fn main(self) -> ExitCode {
        let command = flags::with_defaults(
            Arguments::command().about(format!("The Kubernetes operator {}", self.name)),
            &self.options.settings,
        );
        let arguments = Arguments::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit());
        self.execute(arguments).unwrap_or_else(|error| {
            let _ = writeln!(std::io::stderr(), "error: {error}");
            ExitCode::FAILURE
        })
    }

    fn execute(mut self, arguments: Arguments) -> Result<ExitCode, OperatorError> {
        if tokio::runtime::Handle::try_current().is_ok() {
            return Err(fatal!(
                "`Operator::main` starts its own runtime. Remove #[tokio::main], or use `Operator::run`"
            ));
        }
        arguments.log.install()?;
        let (runtime, for_lease) = (runtime(worker_threads()?)?, runtime(1)?);
        self.options.election.runtime = Some(for_lease.handle().clone());
        let ended = runtime.block_on(self.dispatch(arguments.command));
        // A blocking handler that outlasted the limit must not keep the process alive.
        runtime.shutdown_background();
        for_lease.shutdown_background();
        ended
    }

    async fn dispatch(self, command: Command) -> Result<ExitCode, OperatorError> {
        match command {
            Command::Run { flags, lease } => {
                engine::run(lease.apply(flags.apply(self))?.blueprint()?, Arc::default(), termination()?).await?
            }
            #[cfg(feature = "testing")]
            Command::Dev(dev) => return dev.run(self).await,
            #[cfg(not(feature = "testing"))]
            Command::Dev { .. } => {
                return Err(fatal!(
                    "`dev` is not in this build. Add `features = [\"testing\"]` to operator-core in Cargo.toml"
                ));
            }
            Command::Crd(crd) => return crd.run(&self.blueprint()?),
            Command::Rbac(installation) => installation.print_rights(self)?,
            Command::Manifests(manifests) => manifests.run(self)?,
            Command::Handlers(handlers) => handlers.run(&self.blueprint()?)?,
            Command::Explain(target) => explain::run(&target, &self.blueprint()?).await?,
            Command::Retry(retry) => retry.run(&self.blueprint()?).await?,
            Command::Release(release) => release.run(&self.blueprint()?).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// An operator mostly waits, so one thread carries it. More would pass each object between their caches and heaps.
fn worker_threads() -> Result<usize, OperatorError> {
    let Some(text) = std::env::var_os("TOKIO_WORKER_THREADS") else { return Ok(1) };
    let count = text.to_str().and_then(|text| text.parse().ok()).filter(|count| (1..=1024).contains(count));
    count.ok_or_else(|| fatal!("TOKIO_WORKER_THREADS is {text:?}; choose a number from 1 to 1024, or unset it"))
}

fn runtime(threads: usize) -> Result<Runtime, OperatorError> {
    let built = Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    built.map_err(|error| fatal!("cannot start the runtime: {error}"))
}

/// Writes to standard output. A reader that has seen enough, like `head`, is no error.
fn print(text: &str) -> Result<(), OperatorError> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(fatal!("cannot write the output: {error}")),
        _ => Ok(()),
    }
}

/// Completes at SIGTERM or Ctrl-C. A second signal ends the process at once.
fn termination() -> Result<impl Future<Output = ()>, OperatorError> {
    let unheard = |error| fatal!("cannot listen for signals: {error}");
    #[cfg(unix)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt()).map_err(unheard)?, signal(SignalKind::terminate()).map_err(unheard)?)
    };
    #[cfg(windows)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::windows::{ctrl_c, ctrl_close};
        (ctrl_c().map_err(unheard)?, ctrl_close().map_err(unheard)?)
    };
    let signalled = tokio_util::sync::CancellationToken::new();
    let first = signalled.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if first.is_cancelled() {
                std::process::exit(130);
            }
            first.cancel();
        }
    });
    Ok(signalled.cancelled_owned())
}
