//! What the state must say so that another build of the operator, older or newer, can go on from it.

use super::filters::Matches;
use crate::{
    config::{
        handler::{HandlerConfig, On},
        kind::KindConfig,
    },
    state::document::Document,
};

fn is_known(config: &KindConfig, id: &str) -> bool {
    config.handlers.iter().any(|handler| handler.id == id) || config.retired.iter().any(|retired| retired == id)
}

/// Moves records to the ids that this build has for them: forwards by its `was`, and back by a newer build's.
pub(super) fn follow_renames(config: &KindConfig, document: &mut Document) {
    for handler in &config.handlers {
        let records = document.handlers.iter();
        let newer = records.filter(|(id, record)| record.was.0.contains(&handler.id) && !is_known(config, id));
        let others: Vec<_> = handler.was.iter().chain(newer.map(|(id, _)| id)).cloned().collect();
        for other in others {
            document.makers.0.remove(&other);
            // Of two resources with one name, neither may be forgotten. The old record stays, and is reported.
            let names = |id: &String| document.handlers.get(id).into_iter().flat_map(|record| record.external.keys());
            if names(&other).any(|name| names(&handler.id).any(|own| own == name)) {
                continue;
            }
            if let Some(mut record) = document.handlers.remove(&other) {
                // A parked handler may have a record already, but with nothing in it that a run made.
                let current = document.record(&handler.id);
                current.cleaned &= record.external.is_empty();
                let mut external = std::mem::take(&mut current.external);
                external.append(&mut record.external);
                if !current.created && current.runs == 0 {
                    *current = record;
                }
                current.external = external;
            }
        }
    }
}

/// An id that this build lacks, and whose creation has finished.
pub(super) fn unknown_creator(config: &KindConfig, document: &Document) -> Option<String> {
    document.handlers.iter().find(|(id, record)| record.created && !is_known(config, id)).map(|(id, _)| id.clone())
}

/// The ids that have outside resources, and no `#[external]` function in this build.
pub(super) fn unknown_externals(config: &KindConfig, document: &Document) -> Vec<String> {
    let is_served =
        |id: &String| config.handlers.iter().any(|handler| handler.id == *id && handler.external().is_some());
    let records = document.handlers.iter().filter(|(_, record)| !record.external.is_empty());
    records.map(|(id, _)| id).filter(|id| !is_served(id) && !config.retired.contains(id)).cloned().collect()
}

/// Notes this build's handlers in the document. None of this is the reason for a write.
pub(super) fn describe_handlers(config: &KindConfig, matches: &[Matches], document: &mut Document) {
    let is_sure = unknown_creator(config, document).is_none();
    let earlier = std::mem::take(&mut document.uncreated.0);
    document.makers.0.retain(|id, _| !config.retired.contains(id));
    for (handler, matches) in config.handlers.iter().zip(matches) {
        let mut triggers = handler.triggers.iter().enumerate();
        let is_maker = triggers.any(|(at, trigger)| matches.passes(at) && matches!(trigger.on, On::Child(_)));
        let record = document.handlers.get_mut(&handler.id);
        let is_uncreated = is_creator(handler) && !record.as_ref().is_some_and(|record| record.created);
        record.into_iter().for_each(|record| record.was.0.clone_from(&handler.was));
        // Beside an unknown creator, this handler may be its new name, unless the build that had both said otherwise.
        if is_uncreated && (is_sure || handler.ids().any(|id| earlier.contains(id))) {
            document.uncreated.0.extend(handler.ids().map(str::to_owned));
        }
        if let Some(kind) = handler.child_kind.as_ref().filter(|_| is_maker) {
            document.makers.0.insert(handler.id.clone(), kind.id());
        }
    }
}

fn is_creator(handler: &HandlerConfig) -> bool {
    handler.has(|on| matches!(on, On::Create))
}
