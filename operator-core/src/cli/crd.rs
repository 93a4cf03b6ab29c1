//! The `crd` command.

use super::{
    output::{fail, print},
    rbac::InstallNamespace,
};
#[cfg(feature = "webhooks")]
use crate::webhook::deploy;
use crate::{
    Operator,
    crd::{compare::compare, docs::to_markdown, yaml::to_yaml},
    error::{OperatorError, fatal},
    files::read_objects,
    manager::definition::OperatorDefinition,
    object::json,
};
use clap::Args;
use serde_json::Value;
use std::{path::PathBuf, process::ExitCode};

/// Deleting a CRD deletes its objects, so with these `manifests` tells Flux and Argo CD not to.
pub(super) const KEEP_FOR_GITOPS: [(&str, &str); 2] = [
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ("argocd.argoproj.io/sync-options", "Prune=false,Delete=false"),
];

#[derive(Args)]
pub(super) struct Crd {
    /// Compare with a committed file. Exits with 1 if it is out of date, with 3 if updating would break objects,
    /// and with 2 if it cannot compare
    #[arg(long, value_name = "FILE")]
    check: Option<PathBuf>,
    /// Print a reference of the API in Markdown
    #[arg(long, conflicts_with = "check")]
    docs: bool,
    #[command(flatten)]
    own_namespace: InstallNamespace,
}

/// The CRDs, with their conversion pointing at the operator in the namespace `own_namespace`.
#[cfg_attr(not(feature = "webhooks"), allow(unused))]
pub(super) fn definitions(definition: &OperatorDefinition, own_namespace: &str) -> Result<Vec<Value>, OperatorError> {
    let mut definitions = definition.definitions()?;
    definition.crds.iter().filter_map(|crd| crd.status_warning()).for_each(|warning| tracing::warn!("{warning}"));
    for kind in definition.crds.iter().filter(|crd| crd.lacks_schema()).map(|crd| crd.kind.name()) {
        tracing::warn!(
            "{kind} has no schema, so the server will take any fields. Derive `JsonSchema` and remove `schema = \
             \"disabled\"`, or remove #[crd] if the kind is another operator's"
        );
    }
    #[cfg(feature = "webhooks")]
    deploy::add_conversion(&definition.webhooks, own_namespace, &mut definitions);
    Ok(definitions)
}

impl Crd {
    pub(super) fn run(&self, operator: &Operator) -> Result<ExitCode, OperatorError> {
        match self.print_or_compare(operator) {
            // 1 would pass for a safe difference.
            Err(error) if self.check.is_some() => Ok(fail(&error, 2)),
            ended => ended,
        }
    }

    fn print_or_compare(&self, operator: &Operator) -> Result<ExitCode, OperatorError> {
        let definition = &operator.definition()?;
        let current = definitions(definition, &self.own_namespace.install_namespace)?;
        if current.is_empty() {
            return Err(fatal!("this operator owns no CRD. Put #[crd] above the derive of a custom resource"));
        }
        let Some(file) = &self.check else {
            let is_handled = |name: &str| definition.crds.iter().any(|crd| crd.is_handled && crd.kind.id() == name);
            let text = if self.docs { to_markdown(&current, &operator.name, is_handled) } else { to_yaml(&current)? };
            return print(&text).map(|()| ExitCode::SUCCESS);
        };
        let committed = read_objects(file)?.into_iter().map(|object| without_keep(object.value));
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

/// So that the file in a base for kustomize counts as up to date.
fn without_keep(mut crd: Value) -> Value {
    if let Some(annotations) = crd["metadata"]["annotations"].as_object().filter(|all| !all.is_empty()) {
        let mut others = annotations.clone();
        others.retain(|key, _| KEEP_FOR_GITOPS.iter().all(|(ours, _)| ours != key));
        json::set(&mut crd, &["metadata", "annotations"], (!others.is_empty()).then(|| others.into()));
    }
    crd
}
