//! The `manifests` command: everything that deploys the operator, as plain YAML, a Helm chart or for kustomize.

mod chart;
mod deployment;
mod extras;
mod folder;
mod kustomize;
mod options;
mod plain;
mod template;
mod values;

use super::output::print;
use crate::{
    Operator,
    crd::yaml::to_yaml,
    error::{OperatorError, fatal},
};
use options::Format;
pub(super) use options::Manifests;

pub(super) fn run(flags: &Manifests, mut operator: Operator, version: &str) -> Result<(), OperatorError> {
    // As for `run`, asking for a Lease overrules the builder.
    operator.options.election.standalone &= !flags.sharded;
    let operator = flags.installation.scope.apply(operator);
    let definition = operator.definition()?;
    if definition.options.election.standalone && flags.replicas > Some(1) {
        return Err(fatal!(
            "a standalone operator takes no Lease, so its replicas would all run the handlers. Use one"
        ));
    }
    match (flags.format, &flags.out) {
        (Format::Yaml, None) => {
            let plain::Objects { crds, others } = plain::objects(flags, &definition)?;
            let others = others.into_iter().flat_map(|(_, objects)| objects);
            print(&to_yaml(&Vec::from_iter(crds.into_iter().chain(others)))?)
        }
        (Format::Yaml, Some(_)) => Err(fatal!("plain YAML goes to the standard output. Remove --out, or add --format")),
        (_, None) => Err(fatal!("this format is a folder of files. Name it with --out")),
        (Format::Helm, Some(out)) => folder::write(out, &chart::files(flags, &operator, &definition, version)?),
        (Format::Kustomize, Some(out)) => folder::write(out, &kustomize::files(plain::objects(flags, &definition)?)?),
    }
}
