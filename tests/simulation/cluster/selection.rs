//! Which objects a list or a watch is for, and how a change looks through a label selector.

use super::{Change, Key, Kind};
use serde_json::Value;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub(crate) struct Selection {
    pub(crate) kind: Kind,
    /// Empty for all.
    pub(crate) namespace: String,
    /// Terms like `key` and `key=value`, with commas between them.
    pub(crate) labels: String,
}

impl Selection {
    pub(crate) fn contains(&self, key: &Key, object: &Value) -> bool {
        let labels = &object["metadata"]["labels"];
        let holds = |term: &str| {
            assert!(!term.contains(['!', '(']), "the model does not serve the selector {term}");
            term.split_once('=').map_or(labels[term].is_string(), |(key, value)| labels[key] == value)
        };
        key.kind == self.kind
            && (self.namespace.is_empty() || self.namespace == key.namespace)
            && !object.is_null()
            && self.labels.split_terminator(',').all(holds)
    }

    /// The watch event for `change`, if there is one.
    pub(crate) fn event(&self, change: &Change) -> Option<(&'static str, Arc<Value>)> {
        let Change { key, before, after, is_removal } = change;
        match (self.contains(key, before), !is_removal && self.contains(key, after)) {
            (false, false) => None,
            (false, true) => Some(("ADDED", after.clone())),
            (true, true) => Some(("MODIFIED", after.clone())),
            // One that leaves the selector looks just like one that is removed: its old body, with the new version.
            (true, false) => {
                let mut last = (**before).clone();
                last["metadata"]["resourceVersion"] = after["metadata"]["resourceVersion"].clone();
                Some(("DELETED", Arc::new(last)))
            }
        }
    }
}
