//! What to do about one child. There is no I/O here: `apply`, `prune` and `cleanup` carry out the verdicts.

use super::{
    drift,
    ownership::{MadeBy, Origin, Ownership, Parent},
};
use crate::{
    config::handler::{ChildOptions, HandlerConfig},
    object::{
        cached::Key,
        kind::KindRef,
        metadata::{Cascade, has_finalizer, is_terminating},
    },
};
use serde_json::Value;
use std::sync::Arc;

/// What a handler wants at one name.
pub(crate) struct Wanted<'a> {
    pub(crate) key: &'a Key,
    /// From [`Parent::body`].
    pub(crate) body: &'a Value,
    pub(crate) made_by: MadeBy,
    pub(crate) options: ChildOptions,
    pub(crate) handler: &'a HandlerConfig,
    /// All handlers of the parent's kind.
    pub(crate) handlers: &'a [Arc<HandlerConfig>],
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Verdict {
    Keep,
    Create,
    /// Give it our labels and owner reference, and then decide again.
    Adopt,
    Apply,
    /// Delete it, and then decide again.
    Recreate,
    /// It is being deleted, and can be made again when it has gone.
    AwaitDeletion,
    Refuse(Refusal),
}

/// Why an object is left as it is. The text follows the object's name.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("belongs to another owner, and is left alone. Remove it, or choose another name")]
    Foreign,
    #[error("exists and is not ours, so it is left alone. Remove it, choose another name, or ask for `adopt`")]
    Unowned,
    #[error("is already returned by the handler {0}. Two handlers cannot keep one object: give it another name")]
    OtherHandler(String),
    /// With the options that would allow it.
    #[error("With {0} it would be deleted and made anew")]
    Immutable(&'static str),
}

/// `live` is the object that has the wanted name, if there is one.
pub(crate) fn decide(parent: &Parent<'_>, wanted: &Wanted<'_>, live: Option<&Value>) -> Verdict {
    let Some(live) = live else { return Verdict::Create };
    match decide_on_ownership(parent, wanted.key, live, wanted.options) {
        Verdict::Keep => {}
        other => return other,
    }
    if is_terminating_unprotected(parent, live) {
        return Verdict::AwaitDeletion;
    }
    let is_kept_by = |origin: &Origin<'_>, handler: &HandlerConfig| origin.is_by(handler) && handler.returns_children;
    let is_anothers = |origin: &Origin<'_>| {
        origin.made_by == MadeBy::Child
            && !origin.is_by(wanted.handler)
            && wanted.handlers.iter().any(|other| is_kept_by(origin, other))
    };
    if let Some(origin) = Origin::of(live, parent.names).filter(is_anothers) {
        return Verdict::Refuse(Refusal::OtherHandler(origin.handler.to_owned()));
    }
    let is_settled = wanted.made_by == MadeBy::Create || drift::is_settled(wanted.body, live, parent.names);
    if is_settled { Verdict::Keep } else { Verdict::Apply }
}

/// Whether a handler may use `live` as its child: `Keep`, `Adopt` or `Refuse`.
pub(crate) fn decide_on_ownership(parent: &Parent<'_>, key: &Key, live: &Value, options: ChildOptions) -> Verdict {
    match parent.ownership(key, live) {
        Ownership::Ours => Verdict::Keep,
        Ownership::Foreign => Verdict::Refuse(Refusal::Foreign),
        Ownership::Unowned if !options.adopt => Verdict::Refuse(Refusal::Unowned),
        // The user may have orphaned it on purpose. A delete handler can use it, but must not link it again.
        _ if is_terminating(parent.object) => Verdict::Keep,
        Ownership::Unlinked | Ownership::Unowned => Verdict::Adopt,
    }
}

/// For a child whose update the server refuses, although it would take the same body as a new object.
pub(crate) fn decide_on_immutable(kind: &KindRef, options: ChildOptions) -> Verdict {
    match (options.recreate, holds_data(kind)) {
        (true, false) => Verdict::Recreate,
        (true, true) if options.delete_data => Verdict::Recreate,
        (_, true) => Verdict::Refuse(Refusal::Immutable("`recreate` and `delete_data`")),
        (false, false) => Verdict::Refuse(Refusal::Immutable("`recreate`")),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PruneVerdict {
    Leave,
    /// It stays because it holds data, and the user is told.
    KeepData,
    Delete,
}

/// For a child of ours that the `#[child]` function `handler` has not returned.
pub(crate) fn decide_on_leftover(
    parent: &Parent<'_>,
    handler: &HandlerConfig,
    kind: &KindRef,
    live: &Value,
    options: ChildOptions,
) -> PruneVerdict {
    let origin = Origin::of(live, parent.names);
    if !origin.is_some_and(|origin| origin.made_by == MadeBy::Child && origin.is_by(handler))
        || is_terminating_unprotected(parent, live)
    {
        PruneVerdict::Leave
    } else if holds_data(kind) && !options.delete_data {
        PruneVerdict::KeepData
    } else {
        PruneVerdict::Delete
    }
}

/// Whether we must delete a child when its parent goes, as the garbage collector will not.
pub(crate) fn goes_with_parent(parent: &Parent<'_>, key: &Key, live: &Value, cascade: Cascade) -> bool {
    cascade == Cascade::Delete && !parent.can_own(key) && parent.ownership(key, live) == Ownership::Ours
}

/// It is being deleted, and our protection does not hold it.
fn is_terminating_unprotected(parent: &Parent<'_>, live: &Value) -> bool {
    is_terminating(live) && !has_finalizer(live, &parent.names.protection)
}

/// Deleting these kinds destroys data that no apply brings back.
fn holds_data(kind: &KindRef) -> bool {
    ["PersistentVolumeClaim", "PersistentVolume", "Namespace"].iter().any(|name| kind.is("", name))
        || kind.is("apiextensions.k8s.io", "CustomResourceDefinition")
}

#[cfg(test)]
mod tests;
