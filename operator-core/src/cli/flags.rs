//! The flags for logging and running. A flag overrules the environment, which overrules the builder.

use crate::{
    Operator,
    config::settings::Settings,
    error::{OperatorError, fatal},
    time::{parse_duration, show},
};
use clap::{Args, Command, ValueEnum};
use std::{io::IsTerminal, time::Duration};
use tracing_subscriber::EnvFilter;

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub(super) struct LogFlags {
    /// What to log, like "debug" or "warn,my_operator=info"
    #[arg(long, global = true, env = "RUST_LOG", default_value = "info", value_name = "FILTER")]
    log: String,
    /// The form of the log, which goes to standard error
    #[arg(long, global = true, env = "OPERATOR_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl LogFlags {
    pub(super) fn install(&self) -> Result<(), OperatorError> {
        let filter = Some(self.log.trim()).filter(|filter| !filter.is_empty()).unwrap_or("info");
        // kube logs each failed request, and the whole of a body that does not decode, even a Secret's.
        // The span that names the object and the handler has to pass, whatever else does.
        let filter = EnvFilter::try_new(format!("kube_client=off,operator_core::handling=error,{filter}"));
        let filter =
            filter.map_err(|error| fatal!("{:?} is not a log filter: {error}. Try \"info\" or \"debug\"", self.log))?;
        let log = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(std::io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        // The program may have installed a subscriber of its own, which then stands.
        let _ = match self.log_format {
            LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).try_init(),
            LogFormat::Json => log.json().flatten_event(true).try_init(),
        };
        Ok(())
    }
}

#[derive(Args)]
pub(super) struct ScopeFlags {
    /// Serve only the namespaces that match, like "prod" or "team-*,!team-test"; may be repeated [default: all]
    #[arg(short, long = "namespace", env = "OPERATOR_NAMESPACE", value_name = "PATTERN")]
    pub(super) namespaces: Vec<String>,
    /// Serve only the namespaces with such labels [default: all]
    #[arg(long, env = "OPERATOR_NAMESPACE_LABELS", value_name = "SELECTOR")]
    pub(super) namespace_labels: Option<String>,
    /// Serve only the objects with such labels, so that several deployments can split them [default: all]
    #[arg(long, env = "OPERATOR_SELECTOR", value_name = "SELECTOR")]
    pub(super) selector: Option<String>,
}

impl ScopeFlags {
    /// The same flags again, for `run`.
    pub(super) fn to_args(&self) -> impl Iterator<Item = String> {
        let namespaces = self.namespaces.iter().map(|pattern| format!("--namespace={pattern}"));
        let labels = self.namespace_labels.iter().map(|selector| format!("--namespace-labels={selector}"));
        namespaces.chain(labels).chain(self.selector.iter().map(|selector| format!("--selector={selector}")))
    }

    pub(super) fn apply(&self, mut operator: Operator) -> Operator {
        if !self.namespaces.is_empty() {
            operator = operator.namespaces(&self.namespaces);
        }
        if let Some(selector) = &self.namespace_labels {
            operator = operator.namespace_labels(selector);
        }
        match &self.selector {
            Some(selector) => operator.share(selector),
            None => operator,
        }
    }
}

#[derive(Args)]
pub(super) struct RunFlags {
    #[command(flatten)]
    scope: ScopeFlags,
    /// Serve /healthz, /readyz and /metrics here, like "0.0.0.0:8080" [default: nowhere]
    #[arg(long, env = "OPERATOR_LISTEN", value_name = "ADDR")]
    listen: Option<String>,
    /// How many objects are handled at once
    #[arg(long, env = "OPERATOR_CONCURRENCY", value_name = "N", required = false)]
    concurrency: usize,
    /// The delay of the first retry, which then doubles
    #[arg(long, env = "OPERATOR_FIRST_BACKOFF", value_name = "TIME", value_parser = parse_duration, required = false)]
    first_backoff: Duration,
    /// The longest delay of a retry
    #[arg(long, env = "OPERATOR_LONGEST_BACKOFF", value_name = "TIME", value_parser = parse_duration, required = false)]
    longest_backoff: Duration,
    /// How long a request may take
    #[arg(long, env = "OPERATOR_REQUEST_TIMEOUT", value_name = "TIME", value_parser = parse_duration, required = false)]
    request_timeout: Duration,
    /// How long a watch may be silent before it is replaced
    #[arg(long, env = "OPERATOR_WATCH_TIMEOUT", value_name = "TIME", value_parser = parse_duration, required = false)]
    watch_timeout: Duration,
    /// How long running handlers get when the operator stops
    #[arg(long, env = "OPERATOR_SHUTDOWN_TIMEOUT", value_name = "TIME", value_parser = parse_duration, required = false)]
    shutdown_timeout: Duration,
    /// How long a running handler gets when its object is deleted
    #[arg(long, env = "OPERATOR_DELETION_GRACE", value_name = "TIME", value_parser = parse_duration, required = false)]
    deletion_grace: Duration,
    #[cfg(feature = "webhooks")]
    #[command(flatten)]
    webhooks: super::webhooks::WebhookFlags,
}

impl RunFlags {
    pub(super) fn apply(&self, mut operator: Operator) -> Operator {
        if let Some(address) = &self.listen {
            operator = operator.listen(address);
        }
        #[cfg(feature = "webhooks")]
        let operator = self.webhooks.apply(operator);
        self.scope
            .apply(operator)
            .concurrency(self.concurrency)
            .backoff(self.first_backoff, self.longest_backoff)
            .request_timeout(self.request_timeout)
            .watch_timeout(self.watch_timeout)
            .shutdown_timeout(self.shutdown_timeout)
            .deletion_grace(self.deletion_grace)
    }
}

/// Makes the builder's settings the flags' defaults, so that `--help` shows those that hold.
pub(super) fn with_defaults(command: Command, settings: &Settings) -> Command {
    let defaults = [
        ("concurrency", settings.concurrency.to_string()),
        ("first_backoff", show(settings.backoff.first)),
        ("longest_backoff", show(settings.backoff.longest)),
        ("request_timeout", show(settings.request_timeout)),
        ("watch_timeout", show(settings.watch_timeout)),
        ("shutdown_timeout", show(settings.shutdown_timeout)),
        ("deletion_grace", show(settings.deletion_grace)),
    ];
    command.mut_subcommands(|command| {
        command.mut_args(|arg| match defaults.iter().find(|(id, _)| arg.get_id() == id) {
            Some((_, default)) => arg.default_value(default.clone()),
            None => arg,
        })
    })
}
