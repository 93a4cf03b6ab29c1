//! What to do about one child. There is no I/O here: `apply`, `prune` and `cleanup` carry out the verdicts.

use super::{
    alterations, drift, managed_fields,
    ownership::{MadeBy, Origin, Ownership, Parent},
};
use crate::{
    config::{child::ChildOptions, handler::HandlerConfig},
    object::{
        cached::Key,
        kind::KindRef,
        metadata::{Cascade, has_finalizer, is_terminating},
    },
    state::restore::earlier_uid,
};
use serde_json::Value;
use std::sync::Arc;

/// What a handler wants at one name.
pub(crate) struct Wanted<'a> {
    pub(crate) key: &'a Key,
    pub(crate) body: &'a Value,
    pub(crate) made_by: MadeBy,
    pub(crate) options: &'a ChildOptions,
    pub(crate) handler: &'a HandlerConfig,
    /// All handlers of the parent's kind.
    pub(crate) handlers: &'a [Arc<HandlerConfig>],
    /// The digest of the alterations that our last apply led to, unless it is time to try again.
    pub(crate) accepted: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Verdict {
    Keep,
    /// Give it our marks, and then decide again.
    Link,
    /// Make the fields of its maker ours, and then apply.
    TakeOver,
    Apply,
    /// It is being deleted, and can be made again when it has gone.
    AwaitDeletion,
    Refuse(Refusal),
}

/// Why an object is left as it is. The text follows the object's name.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("belongs to another owner, and is left alone. Choose another name")]
    Foreign,
    /// With the parent's annotation that would link it.
    #[error(
        "has the marks of a child in another place, and is left alone. If it was restored with this object, give this object the annotation {0}"
    )]
    Moved(String),
    #[error("exists and is not ours, so it is left alone. Choose another name, or ask for `adopt`")]
    Unowned,
    #[error("exists and does not pass the predicate of `adopt`, so it is left alone. Choose another name")]
    Unadoptable,
    #[error("is already returned by the handler {0}. Two handlers cannot keep one object: give it another name")]
    OtherHandler(String),
    #[error("With `recreate` it would be deleted and made anew")]
    Immutable,
    #[error("It holds data, so it is not made anew: take the change back")]
    HoldsData,
}

/// `live` is the object that has the wanted name.
pub(crate) fn decide(parent: &Parent<'_>, wanted: &Wanted<'_>, live: &Value) -> Verdict {
    let (options, is_created) = (wanted.options, wanted.made_by == MadeBy::Create);
    let on_ownership = match decide_on_ownership(parent, wanted.key, live, options) {
        Verdict::Refuse(Refusal::Unowned | Refusal::Unadoptable)
            if wanted.made_by == MadeBy::Child && parent.has_lost_marks(live) =>
        {
            Verdict::Link
        }
        refused @ Verdict::Refuse(_) => return refused,
        other => other,
    };
    let origin = Origin::of(live, parent.names).filter(|_| parent.ownership(wanted.key, live) != Ownership::Unowned);
    let is_kept_by = |origin: &Origin<'_>, handler: &HandlerConfig| origin.is_by(handler) && handler.returns_children;
    let is_anothers = |origin: &Origin<'_>| {
        origin.made_by == MadeBy::Child
            && !origin.is_by(wanted.handler)
            && wanted.handlers.iter().any(|other| is_kept_by(origin, other))
    };
    let is_going = is_terminating_unprotected(parent, live);
    if let Some(origin) = origin.filter(is_anothers).filter(|_| !is_going) {
        return Verdict::Refuse(Refusal::OtherHandler(origin.handler.to_owned()));
    }
    let count = |child: &Value| child["metadata"]["annotations"][&parent.names.once].clone();
    let has_other_count = options.once && count(live) != count(wanted.body);
    let has_other_marks = !is_created && (has_other_count || !has_marks_of(options, parent, wanted.handler, live));
    if on_ownership == Verdict::Link || has_other_marks && !is_going && !is_terminating(parent.object) {
        Verdict::Link
    } else if is_going {
        Verdict::AwaitDeletion
    } else if is_created || options.once {
        Verdict::Keep
    } else if managed_fields::applied(live, &parent.names.operator).is_none() {
        Verdict::TakeOver
    } else {
        let is_as_returned =
            || alterations::find(wanted.body, live).is_none_or(|found| Some(&*found.digest) == wanted.accepted);
        if drift::is_settled(wanted.body, live, parent.names) && is_as_returned() {
            Verdict::Keep
        } else {
            Verdict::Apply
        }
    }
}

/// Whether `live` is marked as the options say. A `once` child gets no apply that would see to that.
pub(super) fn has_marks_of(options: &ChildOptions, parent: &Parent<'_>, handler: &HandlerConfig, live: &Value) -> bool {
    let is_protected = has_finalizer(live, &parent.names.protection);
    let is_marked = || is_returned_by(handler, parent, live) && is_protected == options.protect;
    parent.keeps(live) == options.keep && (!options.once || is_marked())
}

pub(super) fn is_returned_by(handler: &HandlerConfig, parent: &Parent<'_>, live: &Value) -> bool {
    Origin::of(live, parent.names).is_some_and(|origin| origin.made_by == MadeBy::Child && origin.is_by(handler))
}

/// Whether a handler may use `live` as its child: `Keep`, `Link` or `Refuse`.
pub(crate) fn decide_on_ownership(parent: &Parent<'_>, key: &Key, live: &Value, options: &ChildOptions) -> Verdict {
    let is_adoptable = || options.adopt_when.as_ref().is_none_or(|test| test.passes(live).unwrap_or(false));
    match parent.ownership(key, live) {
        Ownership::Ours if !options.keep || parent.keeps(live) => Verdict::Keep,
        Ownership::Foreign
            if parent.is_unclaimed_copy(key, live) && earlier_uid(parent.object, parent.names).is_none() =>
        {
            Verdict::Refuse(Refusal::Moved(parent.names.restored.clone()))
        }
        Ownership::Foreign => Verdict::Refuse(Refusal::Foreign),
        Ownership::Unowned if !options.adopt => Verdict::Refuse(Refusal::Unowned),
        Ownership::Unowned if !is_adoptable() => Verdict::Refuse(Refusal::Unadoptable),
        // The user may have orphaned it on purpose. A delete handler can use it, but must not link it again.
        _ if is_terminating(parent.object) && !options.keep => Verdict::Keep,
        _ => Verdict::Link,
    }
}

/// How to delete a child whose update the server refuses, although it would take the same body as a new object.
pub(crate) fn decide_on_immutable(kind: &KindRef, options: &ChildOptions) -> Result<Cascade, Refusal> {
    match holds_data(kind) {
        true => options.recreate.filter(|_| options.delete_data).ok_or(Refusal::HoldsData),
        false => options.recreate.ok_or(Refusal::Immutable),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PruneVerdict {
    Leave,
    /// It stays because it holds data, and the user is told.
    KeepData,
    /// It is from before the function had `keep`, and would still go with its parent.
    MarkKept,
    Delete,
}

/// For a child of ours that the `#[child]` function `handler` has not returned.
pub(crate) fn decide_on_leftover(
    parent: &Parent<'_>,
    handler: &HandlerConfig,
    kind: &KindRef,
    live: &Value,
    options: &ChildOptions,
) -> PruneVerdict {
    if !is_returned_by(handler, parent, live) || parent.keeps(live) || is_terminating_unprotected(parent, live) {
        PruneVerdict::Leave
    } else if options.keep {
        PruneVerdict::MarkKept
    } else if holds_data(kind) && !options.delete_data {
        PruneVerdict::KeepData
    } else {
        PruneVerdict::Delete
    }
}

/// Whether we must delete a child when its parent goes, as the garbage collector will not.
pub(crate) fn goes_with_parent(parent: &Parent<'_>, key: &Key, live: &Value, cascade: Cascade) -> bool {
    cascade == Cascade::Delete
        && !parent.can_own(key)
        && !parent.keeps(live)
        && parent.ownership(key, live) == Ownership::Ours
}

/// It is being deleted, and our protection does not hold it.
pub(super) fn is_terminating_unprotected(parent: &Parent<'_>, live: &Value) -> bool {
    is_terminating(live) && !has_finalizer(live, &parent.names.protection)
}

/// Deleting these kinds destroys data that no apply brings back.
fn holds_data(kind: &KindRef) -> bool {
    ["PersistentVolumeClaim", "PersistentVolume", "Namespace"].iter().any(|name| kind.is("", name))
        || kind.is("apiextensions.k8s.io", "CustomResourceDefinition")
}

#[cfg(test)]
mod tests;
