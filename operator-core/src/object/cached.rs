//! An object as the caches hold it: compact JSON text, and the few facts that routing needs.

use super::{
    compression::{Compressor, Text},
    data_digest,
    header::Header,
    inclusion,
    kind::KindRef,
    names::Names,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use std::{
    borrow::Cow,
    collections::HashMap,
    fmt,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    num::NonZeroU64,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

/// No JSON text holds it.
const SEPARATOR: char = '\0';

/// `namespace/name`, with an empty namespace for cluster-scoped objects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key(Arc<str>);

impl Key {
    pub(crate) fn new(namespace: Option<&str>, name: &str) -> Self {
        Self([namespace.unwrap_or_default(), name].join("/").into())
    }

    pub(crate) fn of(header: &Header<'_>) -> Self {
        Self::new(header.namespace, &header.name)
    }

    /// It comes before every other.
    pub(crate) fn first() -> Self {
        Self(Arc::default())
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

/// Stands for the value of a parent label. Two may be equal by chance, so it only says where to look.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ParentId(NonZeroU64);

impl ParentId {
    pub(crate) fn of(label: &str) -> Self {
        let slot = label.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()).unwrap_or_default();
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(label);
        Self(NonZeroU64::MIN | (u64::from(slot) << 56) | (hash >> 8))
    }

    /// From the label of our child.
    pub(crate) fn in_header(header: &Header<'_>, names: &Names) -> Option<Self> {
        let labels = header.labels.map(RawValue::get).filter(|labels| labels.contains(&names.parent))?;
        serde_json::from_str::<HashMap<&str, &str>>(labels).ok()?.get(&*names.parent).copied().map(Self::of)
    }

    /// The parent's slot, which is the first byte of the fingerprint in the label.
    pub(crate) fn slot(self) -> u8 {
        self.0.get().to_be_bytes()[0]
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
    /// A [digest](data_digest) stands for its data.
    pub(crate) lacks_data: bool,
    /// For our children.
    pub(crate) parent: Option<ParentId>,
    pub(crate) checked: Checked,
    /// The object without `managedFields`. On our children, our own entry of those follows after [`SEPARATOR`].
    json: Text,
}

/// What a `#[child]` has found out about this version of its child, so that the next run need not read it again.
#[derive(Default)]
pub(crate) struct Checked {
    /// The hash of what was wanted when this version needed no write.
    settled_for: AtomicU64,
    is_ready: AtomicBool,
}

impl Checked {
    pub(crate) fn is_settled(&self) -> bool {
        self.settled_for.load(Relaxed) != 0
    }

    pub(crate) fn is_settled_for(&self, wanted: NonZeroU64) -> bool {
        self.settled_for.load(Relaxed) == wanted.get()
    }

    pub(crate) fn set_settled(&self, wanted: Option<NonZeroU64>) {
        self.is_ready.store(false, Relaxed);
        self.settled_for.store(wanted.map_or(0, NonZeroU64::get), Relaxed);
    }

    /// By the rule of the function that it is settled for.
    pub(crate) fn is_ready(&self) -> bool {
        self.is_ready.load(Relaxed)
    }

    pub(crate) fn set_ready(&self) {
        self.is_ready.store(self.is_settled(), Relaxed);
    }
}

/// An object's text, scanned once and not copied.
pub(crate) struct Scanned<'a> {
    json: &'a str,
    head: Head<'a>,
}

/// The text as it is kept, before the rest of its object is made.
pub(crate) struct Compacted<'a> {
    json: Text,
    parent: Option<ParentId>,
    state_manager: StateManager,
    metadata: Header<'a>,
}

#[derive(Deserialize)]
struct Head<'a> {
    #[serde(borrow)]
    kind: Option<&'a RawValue>,
    #[serde(borrow)]
    metadata: Header<'a>,
}

impl<'a> Scanned<'a> {
    pub(crate) fn new(json: &'a str) -> serde_json::Result<Self> {
        let json = json.trim();
        Ok(Self { json, head: serde_json::from_str(json)? })
    }

    pub(crate) fn header(&self) -> &Header<'a> {
        &self.head.metadata
    }

    pub(crate) fn into_header(self) -> Header<'a> {
        self.head.metadata
    }

    #[cfg(any(test, feature = "testing", fuzzing))]
    pub(crate) fn into_object(self, kind: &KindRef, names: &Names) -> Object {
        self.compact(kind, names, None).into_object()
    }

    pub(crate) fn compact(self, kind: &KindRef, names: &Names, compressor: Option<&Compressor>) -> Compacted<'a> {
        let (metadata, parent) = (self.header(), ParentId::in_header(self.header(), names));
        // managedFields are often half of an object. Only our own entry on our own child is ever read.
        let (mut front, mut hole, mut back, mut applied) = (self.json, "", "", None);
        if let Some(managed) = metadata.managed_fields.map(RawValue::get) {
            let start = managed.as_ptr().addr() - self.json.as_ptr().addr();
            (front, back) = (&self.json[..start], &self.json[start + managed.len()..]);
            (hole, applied) = ("null", parent.and_then(|_| applied_by(&names.operator, managed)));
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
        let text = joined(&[&types, front, hole, back], applied);
        Compacted {
            json: match compressor {
                Some(compressor) => compressor.compress(text),
                None => Text::Plain(text.into()),
            },
            parent,
            state_manager,
            metadata: self.head.metadata,
        }
    }
}

/// The parts of an object's text, and then our entry of its `managedFields`.
fn joined(parts: &[&str], applied: Option<&str>) -> String {
    let mut text = String::with_capacity(parts.iter().chain(&applied).map(|part| part.len()).sum::<usize>() + 1);
    text.extend(parts.iter().copied());
    text.extend(applied.map(|_| SEPARATOR));
    text + applied.unwrap_or_default()
}

impl Compacted<'_> {
    pub(crate) fn into_object(self) -> Object {
        let Self { json, parent, state_manager, metadata } = self;
        let terminating = metadata.deletion_timestamp.is_some();
        Object {
            key: Key::of(&metadata),
            uid: metadata.uid.as_ref().into(),
            version: metadata.resource_version.parse().unwrap_or(0),
            terminating,
            orphaning: terminating && metadata.finalizers.is_some_and(|list| list.get().contains("\"orphan\"")),
            state_manager,
            lacks_data: false,
            parent,
            checked: Checked::default(),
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

fn applied_by<'a>(manager: &str, managed_fields: &'a str) -> Option<&'a str> {
    #[derive(Deserialize)]
    struct Entry<'a> {
        #[serde(borrow, default)]
        manager: Cow<'a, str>,
        #[serde(borrow, default)]
        operation: Cow<'a, str>,
    }
    let entries: Vec<&RawValue> = serde_json::from_str(managed_fields).ok()?;
    let is_ours = |entry: &&str| {
        serde_json::from_str(entry).is_ok_and(|entry: Entry<'_>| entry.manager == manager && entry.operation == "Apply")
    };
    entries.into_iter().map(RawValue::get).find(is_ours)
}

/// The text has been scanned before, so this means that it is nested too deeply.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the object cannot be read: {0}")]
pub(crate) struct ParseError(String);

fn parse(text: &str) -> Result<Value, ParseError> {
    serde_json::from_str(text).map_err(|error| ParseError(error.to_string()))
}

impl Object {
    /// `read` gets the texts of the object and of our entry in its `managedFields`.
    fn with_text<T>(&self, read: impl FnOnce(&str, Option<&str>) -> T) -> T {
        let text = self.json.get();
        match self.parent.and_then(|_| text.split_once(SEPARATOR)) {
            Some((object, applied)) => read(object, Some(applied)),
            None => read(&text, None),
        }
    }

    /// Without `managedFields`.
    pub(crate) fn value(&self) -> Result<Value, ParseError> {
        self.with_text(|object, _| parse(object))
    }

    /// With our own entry in `managedFields`, if it is our child and we have applied it.
    pub(crate) fn value_as_applied(&self) -> Result<Value, ParseError> {
        self.with_text(|object, applied| {
            let mut value = parse(object)?;
            if let Some(applied) = applied {
                value["metadata"]["managedFields"] = vec![parse(applied)?].into();
            }
            Ok(value)
        })
    }

    /// Spares the tree of values. `None` if the text does not fit `T`, and [`value`](Self::value) then leads to the cause.
    pub(crate) fn decode<T: DeserializeOwned>(&self) -> Option<T> {
        self.with_text(|object, _| serde_json::from_str(object).ok())
    }

    /// See [`inclusion::includes`].
    pub(crate) fn includes(&self, part: &Value) -> bool {
        self.with_text(|object, _| inclusion::includes(object, part))
    }

    pub(crate) fn labels(&self) -> Option<Value> {
        self.with_text(|object, _| {
            Header::peek(object)?.labels.map_or(Some(Value::Null), |labels| parse(labels.get()).ok())
        })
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
        self.value()
            .map_or_else(|error| (self.with_text(|object, _| shallow(object, 8)), Some(error)), |value| (value, None))
    }

    /// A copy with a digest in the place of long data, if it has any.
    pub(crate) fn without_data(&self, compressor: &Compressor) -> Option<Self> {
        let text = self.with_text(|object, applied| Some(joined(&[&data_digest::replace(object)?], applied)))?;
        let (key, uid, json) = (self.key.clone(), self.uid.clone(), compressor.compress(text));
        Some(Self { key, uid, lacks_data: true, checked: Checked::default(), json, ..*self })
    }

    pub(crate) fn has_same_text(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.json.get() == other.json.get()
    }

    /// Whether `header` is of this very version. False where versions are not numbers.
    pub(crate) fn has_header(&self, header: &Header<'_>) -> bool {
        header.uid == *self.uid && self.version != 0 && header.resource_version.parse() == Ok(self.version)
    }

    /// False where the versions cannot be compared.
    pub(crate) fn is_same_version(&self, other: &Self) -> bool {
        self.version != 0 && self.version == other.version && self.uid == other.uid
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
        assert_eq!(object.parent, Some(ParentId::of("p")));
        assert_eq!(object.value_as_applied().unwrap()["metadata"]["managedFields"], json!([ours]));
        assert_eq!(object.value().unwrap()["metadata"]["managedFields"], Value::Null);
    }
}
