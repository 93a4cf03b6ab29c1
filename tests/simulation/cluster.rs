//! What the API server does to stored objects: versions, generations, the status subresource and finalizers.

pub(crate) mod collector;
mod fields;
mod key;
mod restore;
mod selection;

pub(crate) use key::{Key, Kind};
pub(crate) use selection::Selection;
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

/// A JSON Patch no longer fits the object. That is a conflict, although the server answers 422.
pub(crate) const FAILED_TEST: u16 = 412;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Endpoint {
    Main,
    Status,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cascade {
    Background,
    Foreground,
    Orphan,
}

impl Cascade {
    /// What the server adds for the garbage collector.
    fn finalizer(self) -> Option<&'static str> {
        match self {
            Self::Background => None,
            Self::Foreground => Some("foregroundDeletion"),
            Self::Orphan => Some("orphan"),
        }
    }

    /// The cascade whose finalizer is on `object`.
    pub(crate) fn shown_by(object: &Value) -> Option<Self> {
        let is_shown = |cascade: &Self| cascade.finalizer().is_some_and(|name| has_finalizer(object, name));
        [Self::Foreground, Self::Orphan].into_iter().find(is_shown)
    }
}

/// A request of the operator's that changes an object.
#[derive(Clone, Debug)]
pub(crate) enum Write {
    Merge(Endpoint, Value),
    Json(Endpoint, Value),
    Apply(Value),
    /// In the background, with these preconditions.
    Delete(Value),
}

#[derive(Clone, Debug)]
pub(crate) struct Change {
    pub(crate) key: Key,
    /// Null for a creation.
    pub(crate) before: Arc<Value>,
    pub(crate) after: Arc<Value>,
    pub(crate) is_removal: bool,
}

#[derive(Default)]
pub(crate) struct Cluster {
    pub(crate) objects: BTreeMap<Key, Arc<Value>>,
    /// The one at index `n` made version `n + 1`.
    pub(crate) changes: Vec<Change>,
    /// A watch from before this version gets a 410.
    pub(crate) compacted: usize,
    /// How often it was restored from a snapshot.
    pub(crate) restores: usize,
    /// The versions that objects had in the histories that restores have undone.
    undone: BTreeSet<(Key, usize)>,
    /// The write under way is the operator's.
    is_operator: bool,
}

impl Cluster {
    pub(crate) fn version(&self) -> usize {
        self.changes.len()
    }

    pub(crate) fn create(&mut self, key: &Key, mut object: Value) -> Result<Arc<Value>, u16> {
        if self.objects.contains_key(key) {
            return Err(409);
        }
        merge(&mut object, &key.identity());
        object["metadata"]["uid"] = format!("u{}", self.version() + 1000 * self.restores).into();
        if key.kind == Kind::Widget {
            object["metadata"]["generation"] = 1.into();
        }
        Ok(self.commit(key, object, false))
    }

    pub(crate) fn write(&mut self, key: &Key, write: &Write) -> Result<Arc<Value>, u16> {
        self.is_operator = true;
        let outcome = self.carry_out(key, write);
        self.is_operator = false;
        outcome
    }

    fn carry_out(&mut self, key: &Key, write: &Write) -> Result<Arc<Value>, u16> {
        match write {
            Write::Merge(endpoint, patch) => self.patch(key, *endpoint, patch),
            Write::Json(endpoint, operations) => self.json_patch(key, *endpoint, operations),
            Write::Apply(body) => self.apply(key, body),
            Write::Delete(preconditions) => {
                let old = self.objects.get(key).ok_or(404_u16)?;
                if differs(preconditions, old, "uid") || differs(preconditions, old, "resourceVersion") {
                    return Err(409);
                }
                self.delete(key, Cascade::Background);
                let gone = || Arc::new(json!({"kind": "Status", "metadata": {}, "status": "Success"}));
                Ok(self.objects.get(key).cloned().unwrap_or_else(gone))
            }
        }
    }

    pub(crate) fn patch(&mut self, key: &Key, endpoint: Endpoint, patch: &Value) -> Result<Arc<Value>, u16> {
        let old = self.objects.get(key).ok_or(404_u16)?.clone();
        if differs(&patch["metadata"], &old, "resourceVersion") {
            return Err(409);
        }
        // The real server, too, ignores a wrong UID on `/status`.
        if endpoint == Endpoint::Main && differs(&patch["metadata"], &old, "uid") {
            return Err(422);
        }
        let mut new = (*old).clone();
        for (field, change) in patch.as_object().ok_or(400_u16)? {
            if (field == "status") == (endpoint == Endpoint::Status) {
                merge(&mut new[field], change);
            }
        }
        fields::disown_changed(&old, &mut new);
        self.update(key, old, new)
    }

    fn json_patch(&mut self, key: &Key, endpoint: Endpoint, operations: &Value) -> Result<Arc<Value>, u16> {
        let old = self.objects.get(key).ok_or(404_u16)?.clone();
        let mut new = (*old).clone();
        for operation in operations.as_array().ok_or(400_u16)? {
            let (path, value) = (operation["path"].as_str().unwrap(), operation["value"].clone());
            assert!(operation["op"] == "test" || path.starts_with("/status") == (endpoint == Endpoint::Status));
            let (parent, last) = path.rsplit_once('/').unwrap();
            let (found, name) = (new.pointer(path).cloned(), last.replace("~1", "/").replace("~0", "~"));
            // As on the real server, a missing member equals null, and a missing parent is an error.
            match (operation["op"].as_str().unwrap(), new.pointer_mut(parent).ok_or(FAILED_TEST)?) {
                ("test", _) if found.unwrap_or_default() == value => {}
                ("test", _) => return Err(FAILED_TEST),
                ("add", Value::Object(members)) => drop(members.insert(name, value)),
                ("add", Value::Array(items)) if last == "-" => items.push(value),
                ("replace", Value::Array(items)) => items[last.parse::<usize>().unwrap()] = value,
                ("remove", Value::Object(members)) => drop(members.remove(&name).ok_or(422_u16)?),
                _ => return Err(422),
            }
        }
        fields::disown_changed(&old, &mut new);
        self.update(key, old, new)
    }

    fn apply(&mut self, key: &Key, body: &Value) -> Result<Arc<Value>, u16> {
        assert_eq!(key.kind, Kind::ConfigMap, "the model applies nothing else");
        let old = self.objects.get(key).cloned();
        let mut new = old.as_deref().cloned().unwrap_or_default();
        fields::apply(&mut new, body);
        match old {
            // An apply that creates ignores the version that it was given, but not a UID.
            None if body["metadata"]["uid"].is_null() => self.create(key, new),
            None => Err(409),
            Some(old) if differs(&body["metadata"], &old, "resourceVersion") => Err(409),
            Some(old) if differs(&body["metadata"], &old, "uid") => Err(422),
            Some(old) => self.update(key, old, new),
        }
    }

    fn update(&mut self, key: &Key, old: Arc<Value>, mut new: Value) -> Result<Arc<Value>, u16> {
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
            self.commit(key, (*old).clone(), true);
            return Ok(Arc::new(new));
        }
        Ok(self.commit(key, new, false))
    }

    /// A second deletion changes nothing.
    pub(crate) fn delete(&mut self, key: &Key, cascade: Cascade) {
        let Some(old) = self.objects.get(key).filter(|object| !is_terminating(object)) else { return };
        let mut object = (**old).clone();
        let finalizers: Vec<_> = finalizers(old).iter().cloned().chain(cascade.finalizer().map(Value::from)).collect();
        let is_removal = finalizers.is_empty();
        if !is_removal {
            object["metadata"]["finalizers"] = finalizers.into();
            object["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z".into();
            next_generation(&mut object);
        }
        self.commit(key, object, is_removal);
    }

    fn commit(&mut self, key: &Key, mut object: Value, is_removal: bool) -> Arc<Value> {
        self.skip_undone_versions(key);
        if key.kind == Kind::Widget {
            fields::note_state_manager(self.objects.get(key), &mut object, self.is_operator);
        }
        object["metadata"]["resourceVersion"] = (self.version() + 1).to_string().into();
        let after = Arc::new(object);
        let before =
            if is_removal { self.objects.remove(key) } else { self.objects.insert(key.clone(), after.clone()) };
        self.changes.push(Change {
            key: key.clone(),
            before: before.unwrap_or_default(),
            after: after.clone(),
            is_removal,
        });
        after
    }
}

/// Whether a request names another `field` than the metadata of `object` has.
fn differs(given: &Value, object: &Value, field: &str) -> bool {
    given.get(field).is_some_and(|given| *given != object["metadata"][field])
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap_or_default()
}

pub(crate) fn finalizers(object: &Value) -> &[Value] {
    items(&object["metadata"]["finalizers"])
}

pub(crate) fn has_finalizer(object: &Value, finalizer: &str) -> bool {
    finalizers(object).iter().any(|name| name == finalizer)
}

pub(crate) fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

fn next_generation(object: &mut Value) {
    if let Some(generation) = object["metadata"].get_mut("generation") {
        *generation = (generation.as_i64().unwrap() + 1).into();
    }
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
