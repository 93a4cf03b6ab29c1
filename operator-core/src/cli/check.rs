//! The `check` command: crash-tests the operator on a control plane of its own.

use super::{output::print, progress::Progress};
use crate::{
    Operator,
    error::OperatorError,
    files::read_objects,
    testing::{Check, check::Caller},
};
use clap::Args;
use std::{path::PathBuf, process::ExitCode};

#[derive(Args)]
pub(super) struct CheckCommand {
    /// Begin with the objects in this YAML or JSON file; may be repeated
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    apply: Vec<PathBuf>,
    /// Go on with the objects in this file, once the operator is at rest; may be repeated
    #[arg(long, value_name = "FILE")]
    then: Vec<PathBuf>,
    /// Never edit this field, like spec.region; may be repeated
    #[arg(long, value_name = "FIELD")]
    create_only: Vec<String>,
    /// Leave this field or kind out of all comparisons, like status.lastSeen; may be repeated
    #[arg(long, value_name = "FIELD")]
    ignore: Vec<String>,
    /// Let objects of this kind outlive the deletion; may be repeated
    #[arg(long, value_name = "KIND")]
    keep: Vec<String>,
    /// Run only the case that a report has named
    #[arg(long)]
    seed: Option<String>,
}

impl CheckCommand {
    pub(super) async fn run(self, operator: Operator) -> Result<ExitCode, OperatorError> {
        let mut check = Check::new(operator);
        for file in &self.apply {
            check = check.apply(read_objects(file)?);
        }
        for file in &self.then {
            check = check.then(read_objects(file)?);
        }
        check = self.create_only.into_iter().fold(check, Check::create_only);
        check = self.ignore.into_iter().fold(check, Check::ignore);
        check = self.keep.into_iter().fold(check, Check::keep);
        check = self.seed.into_iter().fold(check, Check::seed);
        tracing::info!("starting a local control plane, and running the scenario undisturbed");
        let mut progress = None;
        let verdict =
            check.verdict(|cases| progress.get_or_insert_with(|| Progress::new("cases", cases)).advance()).await?;
        print(&(verdict.report(Caller::Command) + "\n"))?;
        Ok(if verdict.is_pass() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
