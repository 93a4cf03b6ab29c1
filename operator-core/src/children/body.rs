//! What is applied for a child that a handler wants.

use super::{
    leave::LeftValues,
    ownership::{Origin, Parent},
};
use crate::{
    config::child::ChildOptions,
    error::Result,
    object::{
        bookkeeping::{is_tracking_key, users_entries},
        cached::Key,
        digest::digest,
        json,
        kind::KindRef,
        names::{Names, is_sdk_key},
    },
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::{Value, json};
use std::borrow::Cow;

pub(super) struct Body {
    /// All that we keep in line: without the server's fields and the parent's bookkeeping, and with our marks.
    pub(super) applied: Value,
    left: LeftValues,
}

/// How a child is wanted, apart from its content.
pub(super) struct Terms<'a> {
    pub(super) origin: Origin<'a>,
    pub(super) options: &'a ChildOptions,
    /// How many children the handler has returned, this one included.
    pub(super) returned: usize,
}

impl Body {
    pub(super) fn new(
        parent: &Parent<'_>,
        kind: &KindRef,
        key: &Key,
        wanted: Value,
        terms: &Terms<'_>,
    ) -> Result<Self> {
        let (names, uid, options) = (parent.names, parent.meta("uid"), terms.options);
        let mut body = json::without_nulls(wanted);
        body["apiVersion"] = kind.resource.api_version.clone().into();
        body["kind"] = kind.name().into();
        let is_set = options.leave.iter().map(|field| field.is_set.passes(&body)).collect::<Result<Vec<_>>>()?;
        drop_sdk_keys(&mut body);
        json::set(&mut body, &["status"], None);
        if kind.is_secret() {
            // The server would record us as the owner of `stringData`, and edits of `data` would go unnoticed.
            for (name, text) in json::members(&body["stringData"].clone()) {
                json::set(&mut body, &["data", name], Some(BASE64_STANDARD.encode(json::text(text)).into()));
            }
            json::set(&mut body, &["stringData"], None);
        }
        if kind.is("rbac.authorization.k8s.io", "ClusterRole") && body["aggregationRule"].is_object() {
            // They are the aggregation controller's, which would fight us for an empty list.
            json::set(&mut body, &["rules"], None);
        }
        body["metadata"] = metadata(parent, key, &body["metadata"], options);
        // Not salted with the UID: after a restore, an unchanged value must not look new.
        let left = LeftValues::take(&mut body, options.leave.iter().zip(is_set), key.name())?;
        let marks = [
            (&names.keep, options.keep.then(|| "true".to_owned())),
            (&names.once, options.once.then(|| terms.returned.to_string())),
            (&names.left, left.annotation()),
        ];
        for (name, text) in marks {
            json::set(&mut body, &["metadata", "annotations", name], text.map(Value::from));
        }
        let origin = terms.origin.text(&digest(uid, &body), key);
        body["metadata"]["annotations"][&names.origin] = origin.into();
        Ok(Self { applied: body, left })
    }

    /// Whether something else was last applied to `live`. If not, an apply only undoes others' edits.
    pub(super) fn is_new_to(&self, live: &Value, names: &Names) -> bool {
        self.applied["metadata"]["annotations"][&names.origin] != live["metadata"]["annotations"][&names.origin]
    }

    /// The whole body for an apply onto `live`, or without one for a new object.
    pub(super) fn onto(&self, live: Option<&Value>, parent: &Parent<'_>) -> Cow<'_, Value> {
        let mut body = Cow::Borrowed(&self.applied);
        if !self.left.is_empty() {
            self.left.put(body.to_mut(), live, parent.names);
        }
        body
    }

    #[cfg(test)]
    pub(super) fn plain(parent: &Parent<'_>, kind: &KindRef, key: &Key, wanted: Value, origin: Origin<'_>) -> Self {
        Self::new(parent, kind, key, wanted, &Terms { origin, options: &ChildOptions::default(), returned: 1 }).unwrap()
    }
}

/// A body with further members in its metadata, which spares a copy of it.
pub(super) struct Guarded<'a> {
    pub(super) body: Cow<'a, Value>,
    pub(super) guards: Value,
}

impl Serialize for Guarded<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Metadata<'a>(&'a Guarded<'a>);
        impl Serialize for Metadata<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_map(json::members(&self.0.body["metadata"]).chain(json::members(&self.0.guards)))
            }
        }
        let mut map = serializer.serialize_map(None)?;
        for (key, member) in json::members(&self.body).filter(|(key, _)| *key != "metadata") {
            map.serialize_entry(key, member)?;
        }
        map.serialize_entry("metadata", &Metadata(self))?;
        map.end()
    }
}

/// `given` may be a copy of the parent's metadata.
fn metadata(parent: &Parent<'_>, key: &Key, given: &Value, options: &ChildOptions) -> Value {
    let (names, uid, inherited) = (parent.names, parent.meta("uid"), &parent.object["metadata"]);
    let own_items = |field: &str| -> Vec<Value> {
        let is_own = |item: &&Value| !json::items(&inherited[field]).contains(item) && item["uid"] != uid;
        json::items(&given[field]).iter().filter(is_own).cloned().collect()
    };
    let own_entries = |field: &str| {
        let mut entries = users_entries(&given[field]);
        let is_parents_own = |key: &str| is_tracking_key(key) || key == names.restored;
        entries.retain(|key, value| !is_parents_own(key) || inherited[field][key] != *value);
        entries
    };
    let (mut references, mut finalizers) = (own_items("ownerReferences"), own_items("finalizers"));
    references.extend((parent.can_own(key) && !options.keep).then(|| parent.reference()));
    finalizers.extend(options.protect.then(|| names.protection.clone().into()));
    let mut metadata = json::without_nulls(json!({
        "name": key.name(),
        "namespace": key.namespace(),
        "labels": own_entries("labels"),
        "annotations": own_entries("annotations"),
        "ownerReferences": (!references.is_empty()).then_some(references),
        "finalizers": (!finalizers.is_empty()).then_some(finalizers),
    }));
    metadata["labels"][&names.parent] = parent.label().into();
    metadata["labels"][&names.parent_uid] = uid.into();
    metadata
}

/// At any depth: our state in a pod template would roll the pods at each of our writes.
fn drop_sdk_keys(value: &mut Value) {
    match value {
        Value::Object(map) => map.retain(|key, member| {
            drop_sdk_keys(member);
            !is_sdk_key(key)
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_sdk_keys),
        _ => {}
    }
}
