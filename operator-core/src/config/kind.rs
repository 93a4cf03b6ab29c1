//! Everything that is fixed about how one operator handles one kind.

use super::handler::{HandlerConfig, On};
use crate::{
    object::{
        bookkeeping::OwnedStatus,
        cached::Key,
        defaults::Defaults,
        json,
        kind::KindRef,
        names::Names,
        selector::Selector,
        slot::{Slot, slot_of},
    },
    state::kopf::Kopf,
};
use serde_json::Value;
use std::{borrow::Cow, sync::Arc};

pub(crate) struct KindConfig {
    pub(crate) kind: KindRef,
    pub(crate) names: Arc<Names>,
    /// In the order in which they run.
    pub(crate) handlers: Vec<Arc<HandlerConfig>>,
    pub(crate) owned: Option<OwnedStatus>,
    /// Those of the Rust type, if it is a `#[crd]`.
    pub(crate) defaults: Defaults,
    pub(crate) in_memory: bool,
    /// Set by `.sensitive::<K>()`.
    pub(crate) marked_sensitive: bool,
    /// With shards, one replica has all its objects.
    pub(crate) is_pinned: bool,
    /// A filter on all of the kind's handlers.
    pub(crate) select: Selector,
    pub(crate) retired: Vec<String>,
    pub(crate) kopf: Option<Kopf>,
}

/// Where the state document lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StateLocation {
    Status,
    Annotation,
    Memory,
}

impl KindConfig {
    pub(crate) fn state_location(&self) -> StateLocation {
        match (self.in_memory, &self.owned) {
            (true, _) => StateLocation::Memory,
            (false, Some(_)) => StateLocation::Status,
            (false, None) => StateLocation::Annotation,
        }
    }

    /// All objects of a pinned kind are in one slot.
    pub(crate) fn slot(&self, key: &Key) -> Slot {
        if self.is_pinned { slot_of(&self.kind, &Key::first()) } else { slot_of(&self.kind, key) }
    }

    pub(crate) fn is_our_finalizer(&self, name: &Value) -> bool {
        *name == self.names.finalizer || self.kopf.as_ref().is_some_and(|kopf| *name == kopf.finalizer)
    }

    pub(crate) fn is_sensitive(&self) -> bool {
        self.marked_sensitive || self.kind.is_secret()
    }

    /// Whether the old values of `path` must stay off the object.
    pub(crate) fn hides(&self, path: &str) -> bool {
        self.marked_sensitive || self.kind.is_secret() && !path.starts_with("metadata")
    }

    /// The annotation that holds the state of `object`. The Deployment controller overwrites a ReplicaSet's
    /// annotations with its Deployment's, so each ReplicaSet has a key that no other object has.
    pub(crate) fn state_key(&self, object: &Value) -> Cow<'_, str> {
        match self.kind.resource.group == "apps" && self.kind.name() == "ReplicaSet" {
            true => format!("{}.{:.8}", self.names.state, json::text(&object["metadata"]["uid"])).into(),
            false => self.names.state.as_str().into(),
        }
    }

    /// Whether each edit of the spec raises the generation. Some built-in kinds never count theirs.
    pub(crate) fn trusts_generation(&self) -> bool {
        self.kind.resource.group.contains('.')
    }

    pub(crate) fn observes(&self) -> bool {
        self.handlers.iter().any(|handler| handler.has(On::is_event))
    }

    /// Whether anything may be left to do when an object is gone.
    pub(crate) fn cleans_up(&self) -> bool {
        let is_delete = |on: &On| matches!(on, On::Delete { .. } | On::External(_));
        self.handlers.iter().any(|handler| handler.has(is_delete) || !handler.needs.children.is_empty())
    }

    /// Whether the operator may put its finalizer on objects of this kind.
    pub(crate) fn may_add_finalizer(&self) -> bool {
        !self.in_memory
            && self
                .handlers
                .iter()
                .any(|handler| handler.has(|on| on.wants_finalizer()) || !handler.needs.children.is_empty())
    }
}
