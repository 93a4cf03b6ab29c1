//! The log, and the user's tracing layers beside it.

use crate::{
    context::spans::{is_in_trace, is_log_context},
    error::{OperatorError, fatal},
    operator::TracingLayer,
};
use clap::{Args, ValueEnum};
use std::io::IsTerminal;
use tracing::{Level, Metadata};
use tracing_subscriber::{EnvFilter, Layer, filter::filter_fn, layer::SubscriberExt, util::SubscriberInitExt};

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
    pub(super) fn install(&self, layers: Vec<TracingLayer>) -> Result<(), OperatorError> {
        let filter = Some(self.log.trim()).filter(|filter| !filter.is_empty()).unwrap_or("info");
        // kube logs each failed request, and the whole of a body that does not decode, even a Secret's.
        // The span that names the object and the handler has to pass, whatever else does.
        let own = "kube_client=off,operator_core::handling=error,operator_core::trace=off";
        let filter = EnvFilter::try_new(format!("{own},{filter}"))
            .map_err(|error| fatal!("{:?} is not a log filter: {error}. Try \"info\" or \"debug\"", self.log))?;
        let log =
            tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
        let log = match self.log_format {
            LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).boxed(),
            LogFormat::Json => log.json().flatten_event(true).boxed(),
        };
        let registry = tracing_subscriber::registry();
        if layers.is_empty() {
            // The program may have installed a subscriber of its own, which then stands.
            let _ = registry.with(log).with(filter).try_init();
            return Ok(());
        }
        let layers = layers.with_filter(filter_fn(is_traced).with_max_level_hint(Level::DEBUG));
        registry.with(vec![layers.boxed(), log.with_filter(filter).boxed()]).try_init().map_err(|_| {
            fatal!(
                "the program has installed a tracing subscriber, so `tracing_layer` has no effect. Remove one of them"
            )
        })
    }
}

fn is_traced(metadata: &Metadata<'_>) -> bool {
    is_in_trace(metadata)
        || *metadata.level() <= Level::INFO
            && !is_log_context(metadata)
            && !metadata.target().starts_with("kube_client")
}
