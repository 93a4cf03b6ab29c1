//! Gathers what an operator takes from the registries, and has it checked.

use super::Operator;
use crate::{
    crd::{Crd, OPERATOR_CORE_CRDS, RegisteredCrd},
    error::{OperatorError, fatal},
    handler::{any::Item, registry::OPERATOR_CORE_HANDLERS},
    manager::definition::OperatorDefinition,
    object::kind::KindRef,
    text::listing,
};
use std::collections::{BTreeSet, HashSet};

impl Operator {
    pub(crate) fn definition(&self) -> Result<OperatorDefinition, OperatorError> {
        let (settings, election) = (&self.options.settings, &self.options.election);
        if let Some(problem) = self.problems.first().cloned().or(settings.problem()).or(election.problem()) {
            return Err(OperatorError(problem));
        }
        self.check_modules()?;
        let items = self.items();
        let crds = self.crds_for(&items);
        OperatorDefinition::new(&self.name, self.options.clone(), items, crds)
    }

    /// A misspelt module would leave its handlers out in silence.
    fn check_modules(&self) -> Result<(), OperatorError> {
        let of_handlers = OPERATOR_CORE_HANDLERS.iter().map(|registered| registered.module);
        let known: BTreeSet<_> = of_handlers.chain(OPERATOR_CORE_CRDS.iter().map(|registered| registered.1)).collect();
        match self.modules.iter().flatten().find(|root| !known.iter().any(|module| is_within(module, root))) {
            Some(root) => Err(fatal!(
                "the module {root:?} has no annotated function and no #[crd]. These have some: {}. If it is in a \
                 library crate, add `use that_crate as _;` so that it is linked",
                listing(known)
            )),
            None => Ok(()),
        }
    }

    fn takes(&self, module: &str) -> bool {
        self.modules.as_ref().is_none_or(|roots| roots.iter().any(|root| is_within(module, root)))
    }

    fn items(&self) -> Vec<Item> {
        let registered = OPERATOR_CORE_HANDLERS.iter().filter(|registered| self.takes(registered.module));
        let handlers = registered.map(|registered| (registered.handler)()).chain(self.handlers.iter().cloned());
        let mut functions = HashSet::new();
        handlers
            .filter(|handler| handler.function.is_none_or(|function| functions.insert(function)))
            .map(|handler| handler.item)
            .collect()
    }

    fn crds_for(&self, items: &[Item]) -> Vec<Crd> {
        let used: Vec<_> = items.iter().flat_map(Item::kinds).map(KindRef::id).collect();
        let mut crds = self.crds.clone();
        for RegisteredCrd(crd, module) in OPERATOR_CORE_CRDS {
            let crd = crd();
            let is_given = self.crds.iter().any(|given| given.kind == crd.kind);
            if (self.takes(module) || used.contains(&crd.kind.id())) && !is_given {
                crds.push(crd);
            }
        }
        crds
    }
}

/// Whether `module` is `root` or lies inside it.
fn is_within(module: &str, root: &str) -> bool {
    module.strip_prefix(root).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}
