//! What makes an object a parent's child: our labels, annotation and owner reference, and how they are read back.

use crate::{
    config::{handler::HandlerConfig, kind::KindConfig},
    object::{
        bookkeeping::users_entries,
        cached::Key,
        digest::{digest, fingerprint},
        json,
        kind::KindRef,
        metadata::parent_label,
        names::{Names, is_dns_label, is_sdk_key},
    },
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

pub(crate) struct Parent<'a> {
    pub(crate) kind: &'a KindRef,
    pub(crate) names: &'a Names,
    pub(crate) object: &'a Value,
}

/// Why a child has no place in the cluster.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NameError {
    #[error("a {kind} that is applied needs a name, not a generateName")]
    Generated { kind: String },
    #[error("{kind} {name:?} has no valid namespace: set metadata.namespace, or use `in_namespace`")]
    NoNamespace { kind: String, name: String },
    #[error("{name:?} cannot be the name of a {kind}: it must not be empty, \".\" or \"..\", nor hold /, %, ? or #")]
    Invalid { kind: String, name: String },
}

/// How a child was made. The annotation reads `<how> <handler> <digest of what was applied> <hash of its namespace and name>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin<'a> {
    pub(crate) made_by: MadeBy,
    pub(crate) handler: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MadeBy {
    Child,
    Apply,
    Create,
}

impl MadeBy {
    fn word(self) -> &'static str {
        match self {
            Self::Child => "child",
            Self::Apply => "apply",
            Self::Create => "create",
        }
    }
}

impl<'a> Origin<'a> {
    pub(crate) fn of(child: &'a Value, names: &Names) -> Option<Self> {
        let mut words = child["metadata"]["annotations"][&names.origin].as_str()?.split(' ');
        let (word, handler) = (words.next()?, words.next()?);
        let made_by =
            [MadeBy::Child, MadeBy::Apply, MadeBy::Create].into_iter().find(|made_by| made_by.word() == word)?;
        Some(Self { made_by, handler })
    }

    pub(crate) fn is_by(self, handler: &HandlerConfig) -> bool {
        handler.ids().any(|id| id == self.handler)
    }
}

fn location_hash(key: &Key) -> String {
    fingerprint(&[key.namespace().unwrap_or_default(), key.name()])[..8].to_owned()
}

/// Someone copied our child with its labels and annotations, under another name or in another namespace.
fn is_copy(key: &Key, child: &Value, names: &Names) -> bool {
    let origin = json::text(&child["metadata"]["annotations"][&names.origin]);
    origin.split(' ').nth(3).is_some_and(|place| place != location_hash(key))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ownership {
    /// It has this parent's labels, and its owner reference where one can reach.
    Ours,
    /// It is ours, but a label or the owner reference is missing, or names an earlier parent of this name.
    Unlinked,
    Unowned,
    /// Another owner controls it.
    Foreign,
}

impl<'a> Parent<'a> {
    pub(crate) fn new(config: &'a KindConfig, object: &'a Value) -> Self {
        Self { kind: &config.kind, names: &config.names, object }
    }

    fn meta(&self, field: &str) -> &str {
        json::text(&self.object["metadata"][field])
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.object["metadata"]["namespace"].as_str()
    }

    pub(crate) fn label(&self) -> String {
        parent_label(self.kind, &Key::new(self.namespace(), self.meta("name")))
    }

    /// Whether an owner reference to this parent is valid in the child's namespace.
    pub(crate) fn can_own(&self, child: &Key) -> bool {
        self.namespace().is_none() || self.namespace() == child.namespace()
    }

    fn reference(&self) -> Value {
        json!({
            "apiVersion": self.kind.resource.api_version, "kind": self.kind.name(),
            "name": self.meta("name"), "uid": self.meta("uid"), "controller": true, "blockOwnerDeletion": true,
        })
    }

    fn has_parent_name(&self, reference: &Value) -> bool {
        self.kind.is_named_by(reference) && reference["name"] == self.meta("name")
    }

    pub(crate) fn ownership(&self, key: &Key, child: &Value) -> Ownership {
        let (labels, references) = (&child["metadata"]["labels"], json::items(&child["metadata"]["ownerReferences"]));
        let is_referenced = references.iter().any(|reference| reference["uid"] == self.meta("uid"));
        let is_labelled = labels[&self.names.parent] == self.label();
        let is_other_controller = |reference: &Value| {
            reference["controller"] == true
                && reference["uid"] != self.meta("uid")
                && !(is_labelled && self.has_parent_name(reference))
        };
        if references.iter().any(is_other_controller)
            || !is_labelled && !is_referenced && labels[&self.names.parent].is_string()
        {
            Ownership::Foreign
        } else if is_copy(key, child, self.names) {
            Ownership::Unowned
        } else if is_labelled
            && labels[&self.names.parent_uid] == self.meta("uid")
            && (is_referenced || !self.can_own(key))
        {
            Ownership::Ours
        } else if is_labelled || is_referenced {
            Ownership::Unlinked
        } else {
            Ownership::Unowned
        }
    }

    /// The merge patch that gives an existing object our labels and owner reference.
    pub(crate) fn link(&self, key: &Key, child: &Value) -> Value {
        let others =
            json::items(&child["metadata"]["ownerReferences"]).iter().filter(|other| !self.has_parent_name(other));
        let references: Vec<_> = others.cloned().chain(self.can_own(key).then(|| self.reference())).collect();
        let mut patch = json!({"metadata": {
            "resourceVersion": child["metadata"]["resourceVersion"],
            "labels": {&self.names.parent: self.label(), &self.names.parent_uid: self.meta("uid")},
            "ownerReferences": references,
        }});
        if is_copy(key, child, self.names) {
            patch["metadata"]["annotations"] = json!({&self.names.origin: null});
        }
        patch
    }

    /// Where `wanted` goes. `namespace` is the default, and `suffix` completes a `generateName`.
    pub(crate) fn key_for(
        &self,
        kind: &KindRef,
        wanted: &Value,
        namespace: Option<&str>,
        suffix: impl FnOnce(&str) -> Option<String>,
    ) -> Result<Key, NameError> {
        let metadata = &wanted["metadata"];
        let name = match (metadata["name"].as_str(), metadata["generateName"].as_str()) {
            (Some(name), _) => name.to_owned(),
            (None, None) => self.meta("name").to_owned(),
            (None, Some(prefix)) => match suffix(prefix) {
                Some(suffix) => format!("{}{suffix}", &prefix[..prefix.floor_char_boundary(63 - suffix.len())]),
                None => return Err(NameError::Generated { kind: kind.name().into() }),
            },
        };
        self.key(kind, metadata["namespace"].as_str().or(namespace), &name)
    }

    pub(crate) fn key(&self, kind: &KindRef, namespace: Option<&str>, name: &str) -> Result<Key, NameError> {
        let namespace = namespace.or(self.namespace()).filter(|_| kind.namespaced);
        if kind.namespaced && namespace.is_none_or(|namespace| !is_dns_label(namespace)) {
            return Err(NameError::NoNamespace { kind: kind.name().into(), name: name.into() });
        }
        // Names often come from a spec, and go into a URL.
        if matches!(name, "" | "." | "..") || name.contains(['/', '%', '?', '#']) {
            return Err(NameError::Invalid { kind: kind.name().into(), name: name.into() });
        }
        Ok(Key::new(namespace, name))
    }

    /// The body to apply for `wanted`: without the server's fields and the parent's bookkeeping, and with ours.
    pub(crate) fn body(&self, kind: &KindRef, key: &Key, wanted: Value, origin: Origin<'_>, protect: bool) -> Value {
        let mut body = json::without_nulls(wanted);
        drop_sdk_keys(&mut body);
        json::set(&mut body, &["status"], None);
        if kind.is_secret() {
            // The server would record us as the owner of `stringData`, and edits of `data` would go unnoticed.
            for (name, text) in json::members(&body["stringData"].clone()) {
                json::set(&mut body, &["data", name], Some(BASE64_STANDARD.encode(json::text(text)).into()));
            }
            json::set(&mut body, &["stringData"], None);
        }
        let given = &body["metadata"];
        let own = |field: &str| -> Vec<Value> {
            let inherited = json::items(&self.object["metadata"][field]);
            let is_own = |item: &&Value| !inherited.contains(item) && item["uid"] != self.meta("uid");
            json::items(&given[field]).iter().filter(is_own).cloned().collect()
        };
        let (mut references, mut finalizers) = (own("ownerReferences"), own("finalizers"));
        references.extend(self.can_own(key).then(|| self.reference()));
        finalizers.extend(protect.then(|| self.names.protection.clone().into()));
        let mut metadata = json::without_nulls(json!({
            "name": key.name(),
            "namespace": key.namespace(),
            "labels": users_entries(&given["labels"]),
            "annotations": users_entries(&given["annotations"]),
            "ownerReferences": (!references.is_empty()).then_some(references),
            "finalizers": (!finalizers.is_empty()).then_some(finalizers),
        }));
        metadata["labels"][&self.names.parent] = self.label().into();
        metadata["labels"][&self.names.parent_uid] = self.meta("uid").into();
        json::set(&mut body, &["metadata"], Some(metadata));
        body["apiVersion"] = kind.resource.api_version.clone().into();
        body["kind"] = kind.name().into();
        let origin =
            [origin.made_by.word(), origin.handler, &digest(self.meta("uid"), &body), &location_hash(key)].join(" ");
        body["metadata"]["annotations"][&self.names.origin] = origin.into();
        body
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};

    #[test]
    fn only_marked_objects_are_ours() {
        let (kind, names) = (KindRef::of::<ConfigMap>(), Names::new("op").unwrap());
        let object = |uid: &str| json!({"metadata": {"name": "p", "namespace": "ns", "uid": uid, "annotations": {&names.state: "{}"}}});
        let (old, new) = (object("old"), object("new"));
        let parent = |object| Parent { kind: &kind, names: &names, object };
        let key = Key::new(Some("ns"), "c");
        let copied = json!({"metadata": old["metadata"], "spec": {"template": {"metadata": old["metadata"]}}});
        let origin = Origin { made_by: MadeBy::Child, handler: "h" };
        let child = parent(&old).body(&KindRef::of::<Deployment>(), &key, copied, origin, false);

        assert!(!child.to_string().contains(&names.state));
        assert_eq!(Origin::of(&child, &names), Some(origin));
        assert_eq!(parent(&old).ownership(&key, &child), Ownership::Ours);
        assert_eq!(parent(&new).ownership(&key, &child), Ownership::Unlinked);
        assert_eq!(parent(&old).ownership(&key, &json!({"metadata": {}})), Ownership::Unowned);
        let rival = json!({"metadata": {"ownerReferences": [{"uid": "x", "controller": true}]}});
        assert_eq!(parent(&old).ownership(&key, &rival), Ownership::Foreign);
    }

    #[test]
    fn linking_replaces_an_earlier_parent_but_not_its_namesake_in_another_group() {
        let (kind, names) = (KindRef::of::<Deployment>(), Names::new("op").unwrap());
        let object = json!({"metadata": {"name": "p", "namespace": "ns", "uid": "new"}});
        let owner = |version, uid| json!({"apiVersion": version, "kind": "Deployment", "name": "p", "uid": uid});
        let child = json!({"metadata": {"ownerReferences": [owner("apps/v1", "old"), owner("other.io/v1", "theirs")]}});
        let patch = Parent { kind: &kind, names: &names, object: &object }.link(&Key::new(Some("ns"), "c"), &child);
        let owners = json::items(&patch["metadata"]["ownerReferences"]).iter().map(|owner| json::text(&owner["uid"]));
        assert_eq!(owners.collect::<Vec<_>>(), ["theirs", "new"]);
    }
}
