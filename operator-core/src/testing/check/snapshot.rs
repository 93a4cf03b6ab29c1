//! The objects and the fakes at one moment, without what tells one run from another.

use super::{compare::Path, fake::is_fake, field::Field};
use crate::object::{
    json,
    metadata::is_terminating,
    names::{Names, is_sdk_key},
};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

/// As the server has them, by resource and name.
pub(super) type Stored = BTreeMap<Path, Value>;

pub(super) struct Snapshot {
    /// A map of resources to maps of objects, with the fakes beside them.
    pub(super) state: Value,
    /// The children that are made once, and those that outlive what asked for them.
    pub(super) once: BTreeSet<Path>,
    pub(super) kept: BTreeSet<Path>,
}

impl Snapshot {
    /// `namespace` is the run's own, whose name is random.
    pub(super) fn new(objects: &Stored, mut fakes: Value, names: &Names, namespace: &str, ignored: &[Field]) -> Self {
        let marked = |key: &str| {
            objects
                .iter()
                .filter(|(_, object)| object["metadata"]["annotations"][key].is_string())
                .map(|(id, _)| id.clone())
                .collect()
        };
        for field in ignored.iter().filter(|field| field.keys.first().is_some_and(|root| is_fake(root))) {
            remove(&mut fakes, &field.keys);
        }
        let mut state = fakes;
        for (id, object) in objects {
            let (kind, mut object) = (json::text(&object["kind"]), comparable(object.clone(), names));
            ignored.iter().filter(|field| field.is_of(kind)).for_each(|field| remove(&mut object, &field.keys));
            json::set(&mut state, id, Some(object).filter(|object| !object.is_null()));
        }
        Self { state: renamed(state, namespace), once: marked(&names.once), kept: marked(&names.keep) }
    }
}

/// A key that meets a list goes to each of its items.
fn remove(value: &mut Value, keys: &[String]) {
    match (value, keys) {
        (value, []) => *value = Value::Null,
        (Value::Array(items), _) => items.iter_mut().for_each(|item| remove(item, keys)),
        (Value::Object(map), [key]) => drop(map.remove(key)),
        (Value::Object(map), [key, rest @ ..]) => map.get_mut(key).into_iter().for_each(|member| remove(member, rest)),
        _ => {}
    }
}

fn comparable(mut object: Value, names: &Names) -> Value {
    const OF_ONE_RUN: [&str; 13] = [
        "metadata.uid",
        "metadata.resourceVersion",
        "metadata.generation",
        "metadata.creationTimestamp",
        "metadata.deletionTimestamp",
        "metadata.managedFields",
        "metadata.ownerReferences.uid",
        "status.observedGeneration",
        "status.conditions.observedGeneration",
        "status.conditions.lastTransitionTime",
        "status.conditions.lastUpdateTime",
        "status.conditions.lastProbeTime",
        "status.conditions.lastHeartbeatTime",
    ];
    object["metadata"]["isTerminating"] = is_terminating(&object).into();
    OF_ONE_RUN.iter().for_each(|path| remove(&mut object, &Vec::from_iter(path.split('.').map(str::to_owned))));
    json::set(&mut object, &["status", &names.operator], None);
    // The control plane's own controllers write these, each in its own time.
    let is_built_in = object["apiVersion"] == "v1" && json::text(&object["kind"]).starts_with("PersistentVolume");
    let is_noise = |key: &str| is_sdk_key(key) || is_built_in && key.contains("kubernetes.io/");
    for part in ["labels", "annotations"] {
        object["metadata"][part].as_object_mut().into_iter().for_each(|map| map.retain(|key, _| !is_noise(key)));
    }
    if is_built_in || matches!(json::text(&object["apiVersion"]), "apps/v1" | "batch/v1") {
        json::set(&mut object, &["status"], None);
        json::set(&mut object, &["spec", "claimRef"], None);
    }
    // Writers append to these in any order.
    for (list, key) in [("/status/conditions", Some("type")), ("/metadata/finalizers", None)] {
        if let Some(Value::Array(items)) = object.pointer_mut(list) {
            items.sort_by_key(|item| key.map_or(item, |key| &item[key]).to_string());
        }
    }
    object
}

fn renamed(value: Value, namespace: &str) -> Value {
    let rename = |text: &str| text.replace(namespace, "<namespace>");
    match value {
        Value::String(text) => json!(rename(&text)),
        Value::Array(items) => items.into_iter().map(|item| renamed(item, namespace)).collect(),
        Value::Object(map) => map.into_iter().map(|(key, member)| (rename(&key), renamed(member, namespace))).collect(),
        other => other,
    }
}
