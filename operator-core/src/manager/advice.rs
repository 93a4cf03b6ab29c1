//! Defaults that are likely not what the author wants. Each gets one line at start-up.

use super::{definition::OperatorDefinition, rbac::escalations};
use crate::object::readiness::is_workload;

pub(super) fn advice(definition: &OperatorDefinition) -> Vec<String> {
    let mut lines: Vec<_> = definition.crds.iter().filter_map(|crd| crd.status_warning()).collect();
    for config in definition
        .kinds
        .iter()
        .filter(|kind| kind.kind_config.owned.is_some())
        .flat_map(|kind| &kind.kind_config.handlers)
    {
        let is_undecided = config.child_options().all(|options| options.ready.is_none());
        if let Some(kind) = config.child_kind.as_ref().filter(|kind| is_workload(kind) && is_undecided) {
            lines.push(format!(
                "a {} is Ready whether or not the {} that {} returns is. To wait for it, write #[child(ready)]; \
                 otherwise #[child(ready = false)]",
                config.target(),
                kind.name(),
                config.id
            ));
        }
    }
    lines.extend(escalation_warnings(definition));
    lines
}

pub(crate) fn escalation_warnings(definition: &OperatorDefinition) -> impl Iterator<Item = String> {
    definition.handler_configs().filter(|config| !escalations(&config.needs).is_empty()).map(|config| {
        format!(
            "{} makes roles or bindings, so the generated rights include `escalate` or `bind`, with which the operator \
             can grant any right. To avoid that, name the rights that it grants in the handler's `rbac(…)`",
            config.id
        )
    })
}
