//! An object as the caches hold it: compact JSON text, and the few facts that routing needs.

use super::{kind::KindRef, names::Names};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use std::{borrow::Cow, collections::HashMap, fmt, sync::Arc};

/// `namespace/name`, with an empty namespace for cluster-scoped objects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key(Arc<str>);

impl Key {
    pub(crate) fn new(namespace: Option<&str>, name: &str) -> Self {
        Self([namespace.unwrap_or_default(), name].join("/").into())
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.0.split_once('/').map(|(namespace, _)| namespace).filter(|namespace| !namespace.is_empty())
    }

    pub(crate) fn name(&self) -> &str {
        self.0.split_once('/').map_or("", |(_, name)| name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.strip_prefix('/').unwrap_or(&self.0))
    }
}

pub(crate) struct Object {
    pub(crate) key: Key,
    pub(crate) uid: Arc<str>,
    /// The resourceVersion; 0 from a server whose versions are not numbers.
    pub(crate) version: u64,
    pub(crate) terminating: bool,
    /// Deleted with `--cascade=orphan`. The garbage collector soon removes the sign of that.
    pub(crate) orphaning: bool,
    pub(crate) state_manager: StateManager,
    /// For our children, the value of the parent label.
    pub(crate) parent: Option<Box<str>>,
    json: Box<str>,
}

/// An object's text, scanned once and not copied.
pub(crate) struct Scanned<'a> {
    json: &'a str,
    head: Head<'a>,
}

/// The text as it is kept, before the rest of its object is made.
pub(crate) struct Compacted<'a> {
    json: Box<str>,
    parent: Option<Box<str>>,
    state_manager: StateManager,
    metadata: Metadata<'a>,
}

#[derive(Deserialize)]
struct Head<'a> {
    #[serde(borrow)]
    kind: Option<&'a RawValue>,
    #[serde(borrow)]
    metadata: Metadata<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    namespace: Option<&'a str>,
    #[serde(borrow)]
    uid: Cow<'a, str>,
    #[serde(borrow)]
    resource_version: Cow<'a, str>,
    deletion_timestamp: Option<&'a RawValue>,
    finalizers: Option<&'a RawValue>,
    labels: Option<&'a RawValue>,
    managed_fields: Option<&'a RawValue>,
}

impl<'a> Scanned<'a> {
    pub(crate) fn new(json: &'a str) -> serde_json::Result<Self> {
        let json = json.trim();
        Ok(Self { json, head: serde_json::from_str(json)? })
    }

    pub(crate) fn resource_version(&self) -> &str {
        &self.head.metadata.resource_version
    }

    pub(crate) fn into_object(self, kind: &KindRef, names: &Names) -> Object {
        self.compact(kind, names).into_object()
    }

    pub(crate) fn compact(self, kind: &KindRef, names: &Names) -> Compacted<'a> {
        let metadata = &self.head.metadata;
        let parent = metadata.labels.map(RawValue::get).filter(|labels| labels.contains(&names.parent));
        let parent = parent
            .and_then(|labels| serde_json::from_str::<HashMap<String, Box<str>>>(labels).ok()?.remove(&names.parent));

        // managedFields are often half of an object. Only our own entry on our own child is ever read.
        let (mut front, mut fields, mut back) = (self.json, String::new(), "");
        if let Some(managed) = metadata.managed_fields.map(RawValue::get) {
            let start = managed.as_ptr().addr() - self.json.as_ptr().addr();
            (front, back) = (&self.json[..start], &self.json[start + managed.len()..]);
            fields = parent.as_ref().and_then(|_| applied_by(&names.operator, managed)).unwrap_or("null".into());
        }
        // The items of a built-in kind's list do not say what they are.
        let mut types = String::new();
        if self.head.kind.is_none()
            && let Some(members) = front.strip_prefix('{')
        {
            let (version, kind) = (Value::from(&*kind.resource.api_version), Value::from(kind.name()));
            (types, front) = (format!(r#"{{"apiVersion":{version},"kind":{kind},"#), members);
        }
        let state_manager =
            metadata.managed_fields.map(|managed| StateManager::of(managed.get(), names)).unwrap_or_default();
        Compacted {
            json: [&types, front, &fields, back].concat().into(),
            parent,
            state_manager,
            metadata: self.head.metadata,
        }
    }
}

impl Compacted<'_> {
    pub(crate) fn into_object(self) -> Object {
        let Self { json, parent, state_manager, metadata } = self;
        let terminating = metadata.deletion_timestamp.is_some();
        Object {
            key: Key::new(metadata.namespace, &metadata.name),
            uid: metadata.uid.as_ref().into(),
            version: metadata.resource_version.parse().unwrap_or(0),
            terminating,
            orphaning: terminating && metadata.finalizers.is_some_and(|list| list.get().contains("\"orphan\"")),
            state_manager,
            parent,
            json,
        }
    }
}

/// Who last wrote the operator's state on an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum StateManager {
    Operator,
    Other,
    /// It has no state, or no `managedFields`.
    #[default]
    Unknown,
}

impl StateManager {
    /// Whoever changes a field takes it from the field manager that had it.
    pub(crate) fn of(managed_fields: &str, names: &Names) -> Self {
        #[derive(Deserialize)]
        struct Entry<'a> {
            #[serde(borrow, default)]
            manager: Cow<'a, str>,
            #[serde(rename = "fieldsV1")]
            fields: Option<&'a RawValue>,
        }
        let Some(key) = [&names.state, &names.managed_state].into_iter().find(|key| managed_fields.contains(*key))
        else {
            return Self::Unknown;
        };
        let is_ours = |entry: &Entry<'_>| {
            entry.manager == names.operator && entry.fields.is_some_and(|fields| fields.get().contains(key))
        };
        match serde_json::from_str::<Vec<_>>(managed_fields) {
            Ok(entries) if entries.iter().any(is_ours) => Self::Operator,
            Ok(_) => Self::Other,
            Err(_) => Self::Unknown,
        }
    }
}

fn applied_by(manager: &str, managed_fields: &str) -> Option<String> {
    let entries: Vec<Value> = serde_json::from_str(managed_fields).ok()?;
    let is_ours = |entry: &&Value| entry["manager"] == manager && entry["operation"] == "Apply";
    entries.iter().find(is_ours).map(|entry| format!("[{entry}]"))
}

/// The text has been scanned before, so this means that it is nested too deeply.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the object cannot be read: {0}")]
pub(crate) struct ParseError(String);

impl Object {
    pub(crate) fn value(&self) -> Result<Value, ParseError> {
        serde_json::from_str(&self.json).map_err(|error| ParseError(error.to_string()))
    }

    /// The object with null for what is nested too deeply, and the error that says so.
    pub(crate) fn value_within_limit(&self) -> (Value, Option<ParseError>) {
        // Each level scans the text again, so a part that is too deep is given up soon.
        fn shallow(json: &str, levels: u8) -> Value {
            let inner =
                |part: &RawValue| serde_json::from_str(part.get()).unwrap_or_else(|_| shallow(part.get(), levels - 1));
            match json.as_bytes().first().filter(|_| levels > 0) {
                Some(b'{') => {
                    let members: HashMap<String, &RawValue> = serde_json::from_str(json).unwrap_or_default();
                    members.into_iter().map(|(key, part)| (key, inner(part))).collect()
                }
                Some(b'[') => serde_json::from_str::<Vec<_>>(json).unwrap_or_default().into_iter().map(inner).collect(),
                _ => Value::Null,
            }
        }
        self.value().map_or_else(|error| (shallow(&self.json, 8), Some(error)), |value| (value, None))
    }

    pub(crate) fn has_same_text(&self, other: &Self) -> bool {
        self.json == other.json
    }

    /// False where the versions cannot be compared.
    pub(crate) fn is_older_than(&self, other: &Self) -> bool {
        self.version != 0 && self.version < other.version
    }

    pub(crate) fn is_newer_than(&self, other: &Self) -> bool {
        self.version == 0 || self.version > other.version
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::json;

    fn parse(value: &Value) -> Object {
        let text = serde_json::to_string_pretty(value).unwrap();
        Scanned::new(&text).unwrap().into_object(&KindRef::of::<Pod>(), &Names::new("op").unwrap())
    }

    #[test]
    fn managed_fields_go_and_the_type_is_added() {
        let object = parse(&json!({"metadata": {"name": "a", "managedFields": [{"manager": "op"}], "uid": "u"}}));
        let metadata = json!({"name": "a", "managedFields": null, "uid": "u"});
        assert_eq!(object.value(), Ok(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata})));
    }

    #[test]
    fn a_child_keeps_the_fields_that_we_applied() {
        let ours = json!({"manager": "op", "operation": "Apply"});
        let labels = json!({"op/operator-core.parent": "p"});
        let object = parse(&json!({"metadata": {"labels": labels, "managedFields": [{"manager": "kubectl"}, ours]}}));
        assert_eq!(object.parent.as_deref(), Some("p"));
        assert_eq!(object.value().unwrap()["metadata"]["managedFields"], json!([ours]));
    }
}
