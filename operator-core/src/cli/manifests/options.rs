//! The flags of `manifests`.

use super::extras::Extra;
use crate::{cli::rbac::Installation, manager::definition::OperatorDefinition};
use clap::{Args, ValueEnum, builder::NonEmptyStringValueParser, value_parser};
use std::path::PathBuf;

#[derive(Args)]
pub(in crate::cli) struct Manifests {
    /// The image whose entry point is this binary
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub(super) image: String,
    /// How many pods to run [default: 2, or 1 for a standalone operator]
    #[arg(long, value_name = "N")]
    pub(super) replicas: Option<u16>,
    /// Have every pod work, each on its share of the objects
    #[arg(long)]
    pub(super) sharded: bool,
    /// For an image whose own user is root, or is no number [default: the image's, or what OpenShift assigns]
    #[arg(long, value_name = "UID", value_parser = value_parser!(i32).range(1..))]
    pub(super) run_as_user: Option<i32>,
    /// Add these parts. In a chart they are values, and this turns them on
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    pub(super) with: Vec<Extra>,
    /// What to write
    #[arg(long, default_value = "yaml")]
    pub(super) format: Format,
    /// The folder for a chart or for kustomize
    #[arg(long, value_name = "DIR")]
    pub(super) out: Option<PathBuf>,
    #[command(flatten)]
    pub(super) installation: Installation,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Format {
    Yaml,
    Helm,
    Kustomize,
}

impl Manifests {
    /// The alerts would fire at once if nothing scraped the pods.
    pub(super) fn has(&self, extra: Extra) -> bool {
        self.with.contains(&extra) || extra == Extra::ServiceMonitor && self.with.contains(&Extra::Alerts)
    }

    pub(super) fn replicas(&self, definition: &OperatorDefinition) -> u16 {
        self.replicas.unwrap_or(if definition.options.election.standalone { 1 } else { 2 })
    }
}
