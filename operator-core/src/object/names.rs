//! Every key that an operator puts on objects, derived from its name.

use crate::error::{OperatorError, fatal};

/// Starts the name part of our labels and annotations, so that operators know each other's without knowing each other.
const MARK: &str = "operator-core.";

#[derive(Clone, Debug)]
pub(crate) struct Names {
    /// Also the field manager, and the status field that holds the state.
    pub(crate) operator: String,
    pub(crate) finalizer: String,
    /// The finalizer on protected children.
    pub(crate) protection: String,
    pub(crate) state: String,
    /// The status field that holds the state, as the text of `managedFields` spells it.
    pub(crate) managed_state: String,
    pub(crate) retry: String,
    /// Annotations that people set.
    pub(crate) paused: String,
    pub(crate) restored: String,
    /// On a child: a label for the parent's kind, namespace and name, which outlives a restore.
    pub(crate) parent: String,
    pub(crate) parent_uid: String,
    /// On a child: an annotation that says which handler made it, and from what.
    pub(crate) origin: String,
    /// On a child: an annotation that says that it outlives its parent.
    pub(crate) keep: String,
    /// On a `once` child: an annotation with the number of children that its function returned.
    pub(crate) once: String,
    /// On a child: an annotation with the digests of our last values for the fields that are left to others.
    pub(crate) left: String,
    /// An annotation with the ids of the outside resources, for a backup that leaves out the status.
    pub(crate) external: String,
    /// The UID of the object that the annotations of Kopf beside it were about.
    pub(crate) taken_over: String,
    /// On the Lease: annotations for its holder's priority, and for a higher one that asks for it.
    pub(crate) priority: String,
    pub(crate) claim: String,
    /// On the Lease: an annotation that says which replica has which slots, and a label to find that by.
    pub(crate) shards: String,
}

impl Names {
    pub(crate) fn new(operator: &str) -> Result<Self, OperatorError> {
        if operator.len() > 63 || !operator.split('.').all(is_dns_label) {
            return Err(fatal!(
                "{operator:?} cannot be an operator's name: use up to 63 lower-case letters, digits, '-' and '.', \
                 like \"databases.example.com\""
            ));
        }
        let key = |name: &str| format!("{operator}/{MARK}{name}");
        Ok(Self {
            operator: operator.to_owned(),
            finalizer: format!("{operator}/finalizer"),
            protection: format!("{operator}/protection"),
            state: key("state"),
            managed_state: format!("\"f:{operator}\""),
            retry: key("retry"),
            paused: format!("{operator}/paused"),
            restored: format!("{operator}/restored"),
            parent: key("parent"),
            parent_uid: key("parent-uid"),
            origin: key("origin"),
            keep: key("keep"),
            once: key("once"),
            left: key("left"),
            external: key("external"),
            taken_over: key("taken-over"),
            priority: key("priority"),
            claim: key("claim"),
            shards: key("shards"),
        })
    }
}

/// Whether `text` can be a namespace's name, or a part of a dotted name.
pub(crate) fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.trim_matches('-') == text
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// Whether `name` can go into a URL as an object's name. Names often come from a spec.
pub(crate) fn is_path_segment(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '%', '?', '#'])
}

/// Whether a label is the parent label of any operator built on this SDK.
pub(crate) fn is_parent_key(key: &str) -> bool {
    key.split_once('/').is_some_and(|(_, name)| name.strip_prefix(MARK) == Some("parent"))
}

/// Whether a label or annotation is the bookkeeping of any operator built on this SDK.
pub(crate) fn is_sdk_key(key: &str) -> bool {
    key.split_once('/').is_some_and(|(_, name)| name.starts_with(MARK))
}

/// Whether an annotation is the state of any operator built on this SDK.
pub(crate) fn is_state_key(key: &str) -> bool {
    key.split_once('/')
        .is_some_and(|(_, name)| name.strip_prefix(MARK).is_some_and(|name| name.split('.').next() == Some("state")))
}
