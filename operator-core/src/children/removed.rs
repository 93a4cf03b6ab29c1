//! The `#[child]` functions that have made children, and that this build lacks.

use super::ownership::{MadeBy, Origin};
use crate::{
    context::kind::KindContext,
    object::{cached::Key, json},
};
use std::collections::BTreeMap;

/// By id, the kind that each returned. `makers` is the same from the parent's state.
pub(crate) fn removed_functions(
    context: &KindContext,
    parent: &Key,
    mut makers: BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let (config, children) = (&context.config, context.children_of(parent));
    // A parent may have no state.
    for child in children.iter().filter(|child| !child.checked.is_settled()).filter_map(|child| child.value().ok()) {
        let origin = Origin::of(&child, &config.names).filter(|origin| origin.made_by == MadeBy::Child);
        makers.extend(origin.map(|origin| (origin.handler.to_owned(), json::text(&child["kind"]).to_owned())));
    }
    let is_known = |id: &str| config.handlers.iter().any(|handler| handler.ids().any(|own| own == id));
    makers.retain(|id, _| !is_known(id) && !config.retired.contains(id));
    makers
}
