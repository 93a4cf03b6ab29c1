//! The flags for running. A flag overrules the environment, which overrules the builder.

use crate::{
    Operator,
    config::settings::Settings,
    time::{parse_duration, show},
};
use clap::{Args, Command};
use std::time::Duration;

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
