//! The kinds that the model serves, and the address of an object.

use serde_json::{Value, json};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Widget,
    ConfigMap,
    Namespace,
}

impl Kind {
    const ALL: [Self; 3] = [Self::Widget, Self::ConfigMap, Self::Namespace];

    /// Its `apiVersion`, `kind` and plural.
    fn names(self) -> [&'static str; 3] {
        match self {
            Self::Widget => ["sim.example.com/v1", "Widget", "widgets"],
            Self::ConfigMap => ["v1", "ConfigMap", "configmaps"],
            Self::Namespace => ["v1", "Namespace", "namespaces"],
        }
    }

    pub(crate) fn from_plural(plural: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.names()[2] == plural)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) kind: Kind,
    /// Empty for a Namespace.
    pub(crate) namespace: String,
    pub(crate) name: String,
}

impl Key {
    pub(crate) fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.into(), name: name.into() }
    }

    pub(crate) fn widget(name: &str) -> Self {
        Self::new(Kind::Widget, "default", name)
    }

    /// The fields that say which object this is.
    pub(super) fn identity(&self) -> Value {
        let ([api_version, kind, _], namespace) = (self.kind.names(), Some(&self.namespace).filter(|n| !n.is_empty()));
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": self.name, "namespace": namespace}})
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}/{}", self.kind, self.namespace, self.name)
    }
}
