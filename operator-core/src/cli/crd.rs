//! The `crd` command.

use super::{output::print, rbac::InstallNamespace};
#[cfg(feature = "webhooks")]
use crate::webhook::deploy;
use crate::{
    crd::{compare::compare, yaml::to_yaml},
    error::{OperatorError, fatal},
    files::read_objects,
    manager::definition::OperatorDefinition,
};
use clap::Args;
use std::{path::PathBuf, process::ExitCode};

#[derive(Args)]
pub(super) struct Crd {
    /// Compare with a committed file. Exits with 1 if it is out of date, and with 3 if updating would break objects
    #[arg(long, value_name = "FILE")]
    check: Option<PathBuf>,
    #[command(flatten)]
    own_namespace: InstallNamespace,
}

/// The CRDs, with their conversion pointing at the operator in the namespace `own_namespace`.
#[cfg_attr(not(feature = "webhooks"), allow(unused))]
pub(super) fn definitions(
    definition: &OperatorDefinition,
    own_namespace: &str,
) -> Result<Vec<serde_json::Value>, OperatorError> {
    let mut definitions = definition.definitions()?;
    definition.crds.iter().filter_map(|crd| crd.status_warning()).for_each(|warning| tracing::warn!("{warning}"));
    #[cfg(feature = "webhooks")]
    deploy::add_conversion(&definition.webhooks, own_namespace, &mut definitions);
    Ok(definitions)
}

impl Crd {
    pub(super) fn run(&self, definition: &OperatorDefinition) -> Result<ExitCode, OperatorError> {
        let current = definitions(definition, &self.own_namespace.install_namespace)?;
        if current.is_empty() {
            return Err(fatal!("this operator owns no CRD. Put #[crd] above the derive of a custom resource"));
        }
        let Some(file) = &self.check else {
            return print(&to_yaml(&current)?).map(|()| ExitCode::SUCCESS);
        };
        let committed = read_objects(file)?.into_iter().map(|object| object.value);
        let (committed, others): (Vec<_>, Vec<_>) =
            committed.partition(|object| object["kind"] == "CustomResourceDefinition");
        if committed.is_empty() && !others.is_empty() {
            return Err(fatal!("{} has objects but no CRD. Name the file that `crd` has written", file.display()));
        }
        let (differences, file) = (compare(&committed, &current), file.display());
        for difference in &differences {
            print(&format!(
                "{:8}  {}: {}\n",
                if difference.breaking { "BREAKING" } else { "safe" },
                difference.place,
                difference.what
            ))?;
        }
        let (verdict, code) = match differences.iter().map(|difference| difference.breaking).max() {
            None => ("is up to date", 0),
            Some(false) => {
                ("is out of date, and the difference breaks no stored object. Write it again with the `crd` command", 1)
            }
            Some(true) => (
                "is out of date, and the difference would break stored objects. Undo that, or make it a new version",
                3,
            ),
        };
        print(&format!("{file} {verdict}.\n")).map(|()| code.into())
    }
}
