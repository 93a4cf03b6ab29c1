//! What the API server does to stored objects: versions, generations, the status subresource and finalizers.

use serde_json::{Value, json};
use std::{collections::BTreeMap, sync::Arc};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Endpoint {
    Main,
    Status,
}

#[derive(Default)]
pub(crate) struct Cluster {
    pub(crate) objects: BTreeMap<String, Arc<Value>>,
    /// Every change as a watch reports it. The one at index `n` made version `n + 1`.
    pub(crate) changes: Vec<(&'static str, Arc<Value>)>,
    /// A watch from before this version gets a 410.
    pub(crate) compacted: usize,
}

impl Cluster {
    pub(crate) fn version(&self) -> usize {
        self.changes.len()
    }

    pub(crate) fn create(&mut self, name: &str, spec: Value) -> Result<Arc<Value>, u16> {
        if self.objects.contains_key(name) {
            return Err(409);
        }
        let metadata =
            json!({"name": name, "namespace": "default", "uid": format!("u{}", self.version()), "generation": 1});
        let object = json!({"apiVersion": "sim.example.com/v1", "kind": "Widget", "metadata": metadata, "spec": spec});
        Ok(self.commit("ADDED", name, object))
    }

    pub(crate) fn patch(&mut self, name: &str, endpoint: Endpoint, patch: &Value) -> Result<Arc<Value>, u16> {
        let old = self.objects.get(name).ok_or(404_u16)?.clone();
        let differs = |field| patch["metadata"].get(field).is_some_and(|given| *given != old["metadata"][field]);
        if differs("resourceVersion") {
            return Err(409);
        }
        // The real server, too, ignores a wrong UID on `/status`.
        if endpoint == Endpoint::Main && differs("uid") {
            return Err(422);
        }
        let mut new = (*old).clone();
        for (field, change) in patch.as_object().ok_or(400_u16)? {
            if (field == "status") == (endpoint == Endpoint::Status) {
                merge(&mut new[field], change);
            }
        }
        if let Some(metadata) = new["metadata"].as_object_mut() {
            metadata.retain(|_, value| {
                !value.as_array().is_some_and(Vec::is_empty) && !value.as_object().is_some_and(|map| map.is_empty())
            });
        }
        if is_terminating(&old) && finalizers(&new).iter().any(|name| !finalizers(&old).contains(name)) {
            return Err(422);
        }
        if new == *old {
            return Ok(old);
        }
        if new["spec"] != old["spec"] {
            next_generation(&mut new);
        }
        if is_terminating(&new) && finalizers(&new).is_empty() {
            // The last update is never stored: the watch shows the object as it was, and the reply has its old version.
            self.commit("DELETED", name, (*old).clone());
            return Ok(Arc::new(new));
        }
        Ok(self.commit("MODIFIED", name, new))
    }

    pub(crate) fn delete(&mut self, name: &str) {
        let Some(mut object) = self.objects.get(name).map(|object| (**object).clone()) else { return };
        if finalizers(&object).is_empty() {
            self.commit("DELETED", name, object);
        } else if !is_terminating(&object) {
            object["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z".into();
            next_generation(&mut object);
            self.commit("MODIFIED", name, object);
        }
    }

    fn commit(&mut self, event: &'static str, name: &str, mut object: Value) -> Arc<Value> {
        object["metadata"]["resourceVersion"] = (self.version() + 1).to_string().into();
        let object = Arc::new(object);
        match event {
            "DELETED" => self.objects.remove(name),
            _ => self.objects.insert(name.to_owned(), object.clone()),
        };
        self.changes.push((event, object.clone()));
        object
    }
}

pub(crate) fn finalizers(object: &Value) -> &[Value] {
    object["metadata"]["finalizers"].as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

fn next_generation(object: &mut Value) {
    let generation = &mut object["metadata"]["generation"];
    *generation = (generation.as_i64().unwrap() + 1).into();
}

/// RFC 7386.
fn merge(target: &mut Value, patch: &Value) {
    let Some(changes) = patch.as_object() else { return target.clone_from(patch) };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, change) in changes {
        match change {
            Value::Null => drop(target.as_object_mut().unwrap().remove(key)),
            _ => merge(&mut target[key], change),
        }
    }
}
