//! The `rbac` command, and where an operator is installed.

use super::{flags::ScopeFlags, output::print};
use crate::{
    Operator,
    crd::yaml::to_yaml,
    error::OperatorError,
    manager::{advice::escalation_warnings, definition::OperatorDefinition, roles::roles},
    object::names::is_dns_label,
};
use clap::Args;
use serde_json::Value;

#[derive(Args)]
pub(super) struct InstallNamespace {
    /// The namespace that the operator runs in
    #[arg(long, default_value = "default", value_name = "NAME", value_parser = dns_label)]
    pub(super) install_namespace: String,
}

#[derive(Args)]
pub(super) struct Installation {
    #[command(flatten)]
    pub(super) own_namespace: InstallNamespace,
    /// The name of its ServiceAccount, roles and Deployment [default: the operator's, with '-' for '.']
    #[arg(long, value_name = "NAME", value_parser = dns_label)]
    pub(super) name: Option<String>,
    #[command(flatten)]
    pub(super) scope: ScopeFlags,
}

fn dns_label(text: &str) -> Result<String, &'static str> {
    if is_dns_label(text) { Ok(text.to_owned()) } else { Err("use up to 63 lower-case letters, digits and inner '-'") }
}

impl Installation {
    pub(super) fn name(&self, definition: &OperatorDefinition) -> String {
        self.name.clone().unwrap_or_else(|| definition.names.operator.replace('.', "-"))
    }

    pub(super) fn print_rights(&self, operator: Operator) -> Result<(), OperatorError> {
        print(&to_yaml(&self.permissions(&self.scope.apply(operator).definition()?)?)?)
    }

    /// The ServiceAccount, and a role with its binding for each place where it needs rights.
    pub(super) fn permissions(&self, definition: &OperatorDefinition) -> Result<Vec<Value>, OperatorError> {
        escalation_warnings(definition).for_each(|warning| tracing::warn!("{warning}"));
        roles(definition, &self.name(definition), &self.own_namespace.install_namespace)
    }
}
