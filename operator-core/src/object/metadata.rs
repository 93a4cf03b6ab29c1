//! Deletion, finalizers, and the label that names a child's parent.

use super::{cached::Key, digest::fingerprint, json, kind::KindRef, names::Names};
use serde_json::{Value, json};

/// The value of the parent label.
pub(crate) fn parent_label(kind: &KindRef, key: &Key) -> String {
    fingerprint(&[&kind.resource.group, kind.name(), key.namespace().unwrap_or_default(), key.name()])
}

pub(crate) fn has_finalizer(object: &Value, finalizer: &str) -> bool {
    json::items(&object["metadata"]["finalizers"]).iter().any(|name| name == finalizer)
}

/// The object's finalizers without those that pass `is_ours`.
pub(crate) fn other_finalizers(object: &Value, is_ours: impl Fn(&Value) -> bool) -> Vec<Value> {
    json::items(&object["metadata"]["finalizers"]).iter().filter(|name| !is_ours(name)).cloned().collect()
}

/// The merge patch that removes `finalizers` from this very version. `None` if it has none of them.
pub(crate) fn removing_finalizers(object: &Value, finalizers: &[&str]) -> Option<Value> {
    let (metadata, others) =
        (&object["metadata"], other_finalizers(object, |name| finalizers.contains(&json::text(name))));
    let has_any = others.len() < json::items(&metadata["finalizers"]).len();
    has_any.then(|| json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": others}}))
}

pub(crate) fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// What a deletion means for the object's children.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cascade {
    Delete,
    Orphan,
}

pub(crate) fn is_paused(object: &Value, names: &Names) -> bool {
    object["metadata"]["annotations"][&names.paused].as_str().is_some_and(|value| value != "false")
}
