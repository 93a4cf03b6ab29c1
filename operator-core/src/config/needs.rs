//! What a handler's signature asks of the engine.

use crate::object::kind::KindRef;
use std::any::{TypeId, type_name};

/// What a handler needs before it can run: what to watch, what to store and which rights to ask for.
///
/// Extractors fill it in through [`Extract::declare`](crate::Extract::declare).
#[derive(Clone, Debug, Default)]
pub struct Needs {
    pub(crate) caches: Vec<KindRef>,
    pub(crate) lookups: Vec<KindRef>,
    pub(crate) children: Vec<KindRef>,
    /// Those among `children` that it takes as `Children<T>`.
    pub(crate) read_children: Vec<KindRef>,
    pub(crate) states: Vec<(TypeId, &'static str)>,
    pub(crate) indexes: Vec<(TypeId, &'static str)>,
    pub(crate) permissions: Vec<Permission>,
    /// The `T` of a `Change<T>`.
    pub(crate) change: Option<TypeId>,
    pub(crate) diff: bool,
    pub(crate) writes_status: bool,
    pub(crate) edits: bool,
    pub(crate) events: bool,
    pub(crate) memo: bool,
    /// Also those that declare nothing, like `Client`.
    pub(crate) has_extractors: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Permission {
    pub(crate) group: String,
    /// A plural, with `/subresource` if there is one.
    pub(crate) resource: String,
    /// Whether a Role can grant it.
    pub(crate) namespaced: bool,
    pub(crate) verb: String,
}

impl Needs {
    pub(crate) fn state<T: 'static>(&mut self) {
        self.states.push((TypeId::of::<T>(), type_name::<T>()));
    }

    /// The kinds that it reads.
    pub(crate) fn reads(&self) -> impl Iterator<Item = &KindRef> {
        self.caches.iter().chain(&self.lookups)
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.caches.extend(other.caches);
        self.lookups.extend(other.lookups);
        self.children.extend(other.children);
        self.read_children.extend(other.read_children);
        self.states.extend(other.states);
        self.indexes.extend(other.indexes);
        self.permissions.extend(other.permissions);
        self.change = self.change.or(other.change);
        self.diff |= other.diff;
        self.writes_status |= other.writes_status;
        self.edits |= other.edits;
        self.events |= other.events;
        self.memo |= other.memo;
        self.has_extractors |= other.has_extractors;
    }
}

impl Permission {
    pub(crate) fn on(kind: &KindRef, subresource: &str, verbs: &[&str]) -> Vec<Self> {
        let slash = if subresource.is_empty() { "" } else { "/" };
        let resource = format!("{}{slash}{subresource}", kind.resource.plural);
        Self::named(&kind.resource.group, &resource, kind.namespaced, verbs)
    }

    /// From a name like `jobs.batch` or `pods/log`.
    pub(crate) fn parse(resource: &str, verbs: &[&str]) -> Vec<Self> {
        let (name, subresource) = resource.split_at(resource.find('/').unwrap_or(resource.len()));
        let (plural, group) = name.split_once('.').unwrap_or((name, ""));
        Self::named(group, &format!("{plural}{subresource}"), true, verbs)
    }

    pub(crate) fn named(group: &str, resource: &str, namespaced: bool, verbs: &[&str]) -> Vec<Self> {
        let permission =
            |verb: &&str| Self { group: group.into(), resource: resource.into(), namespaced, verb: (*verb).into() };
        verbs.iter().map(permission).collect()
    }
}
