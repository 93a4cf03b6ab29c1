//! What counts as a change of an object: everything but the bookkeeping of tools and operators.

use super::{
    conditions,
    json::{self, Difference},
    kind::KindRef,
    metadata::other_finalizers,
    names::{Names, is_sdk_key, is_state_key},
};
use serde_json::{Map, Value, json};
use std::{any::TypeId, sync::Arc};

/// A field that the server, tools or operators write for their own use, so that a change of it is no user's edit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bookkeeping {
    /// `resourceVersion` and `managedFields`, which change with every write.
    Version,
    Generation,
    /// Only our own entries are bookkeeping.
    Finalizers,
    /// The state document of an operator built on this SDK.
    State,
    /// Any other label or annotation of such an operator.
    SdkKey,
    /// An annotation of kubectl, Kopf or the Deployment controller.
    ToolKey,
    /// This and the next count only in the status of a `#[crd]` kind.
    ObservedGeneration,
    /// Only our own conditions are bookkeeping.
    Conditions,
}

impl Bookkeeping {
    /// What the field at `path` is. `holds_state` tells the status fields that hold a state document.
    pub(crate) fn at(path: &[impl AsRef<str>], holds_state: impl Fn(&str) -> bool) -> Option<Self> {
        let key = |at: usize| path.get(at).map(AsRef::as_ref);
        Some(match (key(0)?, key(1)?, key(2), key(3)) {
            ("metadata", "resourceVersion" | "managedFields", None, _) => Self::Version,
            ("metadata", "generation", None, _) => Self::Generation,
            ("metadata", "finalizers", None, _) => Self::Finalizers,
            ("metadata", "labels" | "annotations", Some(key), None) => return Self::of_key(key),
            ("status", "observedGeneration", None, _) => Self::ObservedGeneration,
            ("status", "conditions", None, _) => Self::Conditions,
            ("status", field, None, _) if holds_state(field) => Self::State,
            _ => return None,
        })
    }

    /// For the key of a label or an annotation.
    fn of_key(key: &str) -> Option<Self> {
        let prefix = key.split_once('/').map_or("", |(prefix, _)| prefix);
        let is_tools =
            matches!(key, "kubectl.kubernetes.io/last-applied-configuration" | "deployment.kubernetes.io/revision")
                || prefix == "kopf.zalando.org"
                || prefix.ends_with(".kopf.zalando.org");
        match is_sdk_key(key) {
            true if is_state_key(key) => Some(Self::State),
            true => Some(Self::SdkKey),
            false => is_tools.then_some(Self::ToolKey),
        }
    }
}

/// What `#[crd]` tells about a kind's status.
#[derive(Clone)]
pub(crate) struct OwnedStatus {
    /// The Rust type of the kind.
    pub(crate) type_id: TypeId,
    /// Seeds the first write.
    pub(crate) default_status: Value,
    /// The part of the default without which a status does not decode.
    pub(crate) required_status: Value,
    /// False if the status type has `conditions` that could not hold ours.
    pub(crate) takes_ready: bool,
    /// What the server shows until a status is written, if the CRD has that default. kstatus would take an object
    /// without a status for ready.
    pub(crate) unwritten_status: Value,
    /// The fields that the status type has.
    pub(crate) fields: Vec<String>,
    /// It takes other fields too, as with a flattened map.
    pub(crate) is_open: bool,
    /// Handlers store their state there, so its objects get an `observedGeneration`.
    pub(crate) is_handled: bool,
}

impl OwnedStatus {
    pub(crate) fn find<'a>(all: &'a [(KindRef, Self)], kind: &KindRef) -> Option<&'a Self> {
        all.iter().find(|(known, _)| known.resource == kind.resource).map(|(_, owned)| owned)
    }

    /// Whether the status type is known not to have `field`.
    pub(crate) fn lacks(&self, field: &str) -> bool {
        !self.is_open && !self.fields.iter().any(|own| own == field)
    }

    /// `object` as users' functions see it, if it has no status but the CRD's default.
    pub(crate) fn without_unwritten(&self, object: &Value) -> Option<Value> {
        let (status, default) = (&object["status"], &self.unwritten_status);
        // The CRD may be another build's, whose status has fewer fields or more.
        let is_default = |(key, value): (&String, &Value)| default[key] == *value || !self.fields.contains(key);
        (status["observedGeneration"] == default["observedGeneration"] && json::members(status).all(is_default)).then(
            || {
                let mut shown = object.clone();
                json::set(&mut shown, &["status"], None);
                shown
            },
        )
    }
}

/// The fields of a status that hold the document of any operator.
pub(crate) fn state_fields(status: &Value) -> impl Iterator<Item = &String> {
    let is_document = |text: &str| text.starts_with(r#"{"v":"#) && text.contains(r#","uid":""#);
    json::members(status).filter(move |(_, value)| is_document(json::text(value))).map(|(key, _)| key)
}

/// The object less its type, status and metadata, plus its labels and annotations. That is the essence, once the spec
/// is added: it is most of an object, and seldom has to be copied.
pub(crate) fn essence_beside_spec(object: &Value, metadata_only: bool) -> Value {
    let is_content =
        |key: &str| !metadata_only && !matches!(key, "apiVersion" | "kind" | "status" | "metadata" | "spec");
    let content = json::members(object).filter(|(key, _)| is_content(key));
    let mut essence: Map<_, _> = content.map(|(key, value)| (key.clone(), value.clone())).collect();
    let metadata = &object["metadata"];
    let (labels, annotations) = (users_entries(&metadata["labels"]), users_entries(&metadata["annotations"]));
    essence.insert("metadata".into(), json!({"labels": labels, "annotations": annotations}));
    essence.into()
}

/// Leaves the object as paths see it: no write of ours changes that unless a handler asked for it.
pub(crate) fn remove_bookkeeping(
    object: &mut Value,
    owned: Option<&OwnedStatus>,
    is_our_finalizer: impl Fn(&Value) -> bool,
) {
    for key in ["labels", "annotations"] {
        let entries = Some(users_entries(&object["metadata"][key])).filter(|entries| !entries.is_empty());
        json::set(object, &["metadata", key], entries.map(Value::from));
    }
    let others = Some(other_finalizers(object, is_our_finalizer)).filter(|others| !others.is_empty());
    json::set(object, &["metadata", "finalizers"], others.map(Value::from));
    for key in ["resourceVersion", "managedFields"] {
        json::set(object, &["metadata", key], None);
    }
    let status = Some(status_without_bookkeeping(&object["status"], owned)).filter(|status| !status.is_null());
    json::set(object, &["status"], status);
}

pub(crate) fn status_without_bookkeeping(status: &Value, owned: Option<&OwnedStatus>) -> Value {
    let mut clean = status.clone();
    for key in state_fields(status) {
        json::set(&mut clean, &[key], None);
    }
    let Some(owned) = owned else { return clean };
    if !clean.is_object() {
        clean = json!({});
    }
    json::set(&mut clean, &["observedGeneration"], None);
    let theirs = json::items(&status["conditions"]).iter().filter(|condition| !conditions::is_ours(condition));
    let theirs = Some(theirs.cloned().collect::<Vec<_>>()).filter(|theirs| !theirs.is_empty());
    json::set(&mut clean, &["conditions"], theirs.map(Value::from));
    // The first write will add the defaults, and that must not look like a change.
    json::fill(&mut clean, if status.is_null() { &owned.default_status } else { &owned.required_status });
    if clean["conditions"] == json!([]) && owned.required_status["conditions"].is_null() {
        json::set(&mut clean, &["conditions"], None);
    }
    clean
}

/// How two versions of an object differ in more than state documents, which interest no reader.
pub(crate) fn differences_for_readers(old: &Value, new: &Value) -> Vec<Difference> {
    let holds_state = |field: &str| state_fields(&new["status"]).any(|state| state == field);
    let mut differences = json::differences(old, new);
    differences.retain(|difference| {
        !matches!(Bookkeeping::at(&difference.path, holds_state), Some(Bookkeeping::Version | Bookkeeping::State))
    });
    differences
}

/// The operator's further bookkeeping, which does not wake a handler that has read an object from a `Cache`.
pub(crate) struct Ignored {
    pub(crate) names: Arc<Names>,
    /// The fields that the operator writes in the status, where the reader's type lacks them.
    pub(crate) observed_generation: bool,
    pub(crate) conditions: bool,
}

impl Ignored {
    pub(crate) fn covers(&self, difference: &Difference) -> bool {
        let others = |list: &Option<Value>| {
            let all = list.iter().flat_map(json::items);
            all.filter(|name| **name != self.names.finalizer).cloned().collect::<Vec<_>>()
        };
        match Bookkeeping::at(&difference.path, |_| false) {
            Some(Bookkeeping::Finalizers) => others(&difference.old) == others(&difference.new),
            Some(Bookkeeping::SdkKey) => difference.path[1] == "annotations",
            Some(Bookkeeping::ObservedGeneration) => self.observed_generation,
            Some(Bookkeeping::Conditions) => self.conditions,
            _ => false,
        }
    }
}

/// Whether a label or annotation tells a deployment tool that the object is its own. On a copy, the tool would prune it.
pub(crate) fn is_tracking_key(key: &str) -> bool {
    match key.split_once('/').unwrap_or_default() {
        ("argocd.argoproj.io", name) => matches!(name, "tracking-id" | "installation-id" | "instance" | "hook"),
        ("kustomize.toolkit.fluxcd.io" | "helm.toolkit.fluxcd.io", name) => matches!(name, "name" | "namespace"),
        ("config.k8s.io", name) => name == "owning-inventory",
        // A new child would pass for a restored one.
        ("velero.io", name) => matches!(name, "restore-name" | "backup-name"),
        (prefix, _) => matches!(prefix, "applyset.kubernetes.io" | "meta.helm.sh" | "kapp.k14s.io"),
    }
}

/// The labels or annotations that are not bookkeeping.
pub(crate) fn users_entries(map: &Value) -> Map<String, Value> {
    let is_kopfs = |(prefix, _): (&str, &str)| map.get(format!("{prefix}/kopf-managed")).is_some();
    let is_bookkeeping = |key: &str| Bookkeeping::of_key(key).is_some() || key.split_once('/').is_some_and(is_kopfs);
    json::members(map)
        .filter(|(key, _)| !is_bookkeeping(key))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_of_any_build_is_no_status_and_a_written_field_is_one() {
        let (unwritten_status, fields) =
            (json!({"observedGeneration": -1, "count": 0}), vec!["count".into(), "phase".into()]);
        let owned = OwnedStatus {
            type_id: TypeId::of::<()>(),
            default_status: json!({}),
            required_status: json!({}),
            takes_ready: true,
            unwritten_status,
            fields,
            is_open: false,
            is_handled: true,
        };
        for (status, is_hidden) in [
            (json!({"observedGeneration": -1, "count": 0}), true),
            (json!({"observedGeneration": -1}), true),
            (json!({"observedGeneration": -1, "count": 0, "later": 0}), true),
            (json!({"observedGeneration": -1, "phase": "theirs"}), false),
            (json!({"observedGeneration": 1, "count": 0}), false),
        ] {
            assert_eq!(owned.without_unwritten(&json!({"status": status})).is_some(), is_hidden, "{status}");
        }
    }

    #[test]
    fn the_essence_leaves_out_status_and_bookkeeping() {
        let annotations = json!({
            "note": "kept",
            "kubectl.kubernetes.io/last-applied-configuration": "{}",
            "deployment.kubernetes.io/revision": "2",
            "kopf.zalando.org/last-handled-configuration": "{}",
            "custom.example.com/kopf-managed": "yes",
            "custom.example.com/create_fn": "{}",
            "other.example.com/operator-core.state": "{}",
        });
        let object =
            json!({"kind": "A", "metadata": {"name": "a", "annotations": annotations}, "data": 1, "status": 2});
        let metadata = json!({"labels": {}, "annotations": {"note": "kept"}});
        assert_eq!(essence_beside_spec(&object, false), json!({"data": 1, "metadata": metadata}));
        assert_eq!(essence_beside_spec(&object, true), json!({"metadata": metadata}));
    }
}
