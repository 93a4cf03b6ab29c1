//! Checks that every `State` and `Index` that a function takes is there by the time that it runs.

use super::{definition::OperatorDefinition, validation::named};
use crate::{
    config::{needs::Needs, source::Source},
    error::{OperatorError, fatal},
    handler::global::Phase,
};
use std::any::TypeId;

pub(super) fn check_states_and_indexes(definition: &OperatorDefinition) -> Result<(), OperatorError> {
    let check = |id: &str, source: Source, needs: &Needs, provided: &[TypeId]| {
        let is_missing =
            |(state, _): &&(TypeId, &str)| !definition.options.states.contains(*state) && !provided.contains(state);
        if let Some((_, name)) = needs.states.iter().find(is_missing) {
            return Err(fatal!(
                "the handler {id} ({source}) takes a State<{name}>, which nobody provides before it runs. Pass one to \
                 `Operator::state`, or return it from an #[on_startup]"
            ));
        }
        match needs.indexes.iter().find(|(table, _)| definition.indexes.iter().all(|(index, _)| index.table != *table))
        {
            Some((_, name)) => Err(fatal!(
                "the handler {id} ({source}) reads the index {name}, which this operator leaves out. Add it"
            )),
            None => Ok(()),
        }
    };
    let mut provided = Vec::new();
    for handler in definition.at(Phase::Startup).chain(definition.at(Phase::Cleanup)).chain(definition.at(Phase::Probe))
    {
        if handler.phase == Phase::Startup && !handler.needs.indexes.is_empty() {
            return Err(fatal!(
                "the start-up handler {} ({}) runs before any index is filled; use `Client`",
                handler.id,
                handler.source
            ));
        }
        check(&handler.id, handler.source, &handler.needs, &provided)?;
        for (state, name) in &handler.provides {
            // One that takes the state may well return a better one.
            let is_refined = handler.needs.states.iter().any(|(taken, _)| taken == state);
            if !is_refined && (provided.contains(state) || definition.options.states.contains(*state)) {
                let problem = format!("a State<{name}> is provided already, and would be lost. Wrap one in a new type");
                return Err(named(&handler.id, handler.source, &problem));
            }
            provided.push(*state);
        }
    }
    #[cfg(feature = "webhooks")]
    definition.webhooks.origins().try_for_each(|hook| check(&hook.id, hook.source, &hook.needs, &provided))?;
    let mut handler_configs =
        definition.handler_configs().chain(definition.indexes.iter().map(|(index, _)| &index.described.config));
    handler_configs.try_for_each(|config| check(&config.id, config.source, &config.needs, &provided))
}
