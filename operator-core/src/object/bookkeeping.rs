//! What counts as a change of an object: everything but the bookkeeping of tools and operators.

use super::{
    conditions, json,
    names::{is_sdk_key, is_state_key},
};
use crate::{config::kind::KindConfig, state::document};
use serde_json::{Map, Value, json};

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

/// The whole object as paths see it: no write of ours changes this unless a handler asked for it.
pub(crate) fn without_bookkeeping(object: &Value, kind_config: &KindConfig) -> Value {
    let mut clean = object.clone();
    let metadata = &object["metadata"];
    for key in ["labels", "annotations"] {
        let entries = Some(users_entries(&metadata[key])).filter(|entries| !entries.is_empty());
        json::set(&mut clean, &["metadata", key], entries.map(Value::from));
    }
    let others = json::items(&metadata["finalizers"]).iter().filter(|name| !kind_config.is_our_finalizer(name));
    let others = Some(others.cloned().collect::<Vec<_>>()).filter(|others| !others.is_empty());
    json::set(&mut clean, &["metadata", "finalizers"], others.map(Value::from));
    for key in ["resourceVersion", "managedFields"] {
        json::set(&mut clean, &["metadata", key], None);
    }
    let status = Some(status_without_bookkeeping(&object["status"], kind_config)).filter(|status| !status.is_null());
    json::set(&mut clean, &["status"], status);
    clean
}

pub(crate) fn status_without_bookkeeping(status: &Value, kind_config: &KindConfig) -> Value {
    let mut clean = status.clone();
    for key in document::keys_in(status) {
        json::set(&mut clean, &[key], None);
    }
    let Some(owned) = &kind_config.owned else { return clean };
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

/// Whether two versions of an object differ in more than state documents, which interest no reader.
pub(crate) fn differ_for_readers(old: &Value, new: &Value) -> bool {
    json::differences(old, new).iter().any(|difference| match &difference.path[..] {
        [root, key] if root == "status" => !document::keys_in(&new["status"]).any(|document| document == key),
        [root, key] if root == "metadata" => key != "resourceVersion",
        [root, _, key] if root == "metadata" => !is_state_key(key),
        _ => true,
    })
}

pub(crate) fn is_bookkeeping_key(key: &str) -> bool {
    let prefix = key.split_once('/').map_or("", |(prefix, _)| prefix);
    is_sdk_key(key)
        || key == "kubectl.kubernetes.io/last-applied-configuration"
        || key == "deployment.kubernetes.io/revision"
        || prefix == "kopf.zalando.org"
        || prefix.ends_with(".kopf.zalando.org")
}

/// The labels or annotations that are not bookkeeping.
pub(crate) fn users_entries(map: &Value) -> Map<String, Value> {
    let is_kopfs = |(prefix, _): (&str, &str)| map.get(format!("{prefix}/kopf-managed")).is_some();
    let is_bookkeeping = |key: &str| is_bookkeeping_key(key) || key.split_once('/').is_some_and(is_kopfs);
    json::members(map)
        .filter(|(key, _)| !is_bookkeeping(key))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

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
