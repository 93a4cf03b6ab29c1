//! What makes an object a parent's child: our labels, annotation and owner reference, and how they are read back.

use super::managed_fields;
use crate::{
    config::{handler::HandlerConfig, kind::KindConfig},
    object::{
        cached::Key,
        digest::fingerprint,
        json,
        kind::KindRef,
        metadata::parent_label,
        names::{Names, is_dns_label, is_parent_key, is_path_segment},
    },
    state::restore,
};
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

    /// The annotation for the child at `key`.
    pub(super) fn text(self, digest: &str, key: &Key) -> String {
        [self.made_by.word(), self.handler, digest, &location_hash(key)].join(" ")
    }

    pub(crate) fn is_by(self, handler: &HandlerConfig) -> bool {
        handler.ids().any(|id| id == self.handler)
    }
}

fn location_hash(key: &Key) -> String {
    fingerprint(&[key.namespace().unwrap_or_default(), key.name()])[..8].to_owned()
}

/// Someone copied our child with its labels and annotations, under another name or in another namespace.
pub(super) fn is_copy(key: &Key, child: &Value, names: &Names) -> bool {
    let origin = json::text(&child["metadata"]["annotations"][&names.origin]);
    origin.split(' ').nth(3).is_some_and(|place| place != location_hash(key))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ownership {
    /// It has this parent's labels, and its owner reference unless it is kept or out of reach.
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

    pub(super) fn meta(&self, field: &str) -> &str {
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

    pub(super) fn reference(&self) -> Value {
        json!({
            "apiVersion": self.kind.resource.api_version, "kind": self.kind.name(),
            "name": self.meta("name"), "uid": self.meta("uid"), "controller": true, "blockOwnerDeletion": true,
        })
    }

    fn has_parent_name(&self, reference: &Value) -> bool {
        self.kind.is_named_by(reference) && reference["name"] == self.meta("name")
    }

    pub(super) fn is_owner_of(&self, child: &Value) -> bool {
        json::items(&child["metadata"]["ownerReferences"]).iter().any(|reference| reference["uid"] == self.meta("uid"))
    }

    pub(super) fn is_controller_of(&self, child: &Value) -> bool {
        let is_ours = |reference: &Value| reference["uid"] == self.meta("uid") && reference["controller"] == true;
        json::items(&child["metadata"]["ownerReferences"]).iter().any(is_ours)
    }

    /// An object with none of our marks needs its `managedFields` here, which the caches do not keep.
    pub(crate) fn ownership(&self, key: &Key, child: &Value) -> Ownership {
        let (metadata, names, uid) = (&child["metadata"], self.names, self.meta("uid"));
        let (labels, references) = (&metadata["labels"], json::items(&metadata["ownerReferences"]));
        let is_referenced = self.is_owner_of(child);
        let is_labelled = labels[&names.parent] == self.label();
        let is_other_controller = |reference: &Value| {
            reference["controller"] == true
                && reference["uid"] != uid
                && !(is_labelled && self.has_parent_name(reference))
        };
        // Other controllers, too, give what they make for an object an owner reference to it.
        let is_our_work = || {
            let marks = [&labels[&names.parent], &labels[&names.parent_uid], &metadata["annotations"][&names.origin]];
            marks.into_iter().any(Value::is_string) || managed_fields::has_set_owner(child, &names.operator, uid)
        };
        if !is_labelled && self.has_moved_with(key, child) {
            Ownership::Unlinked
        } else if references.iter().any(is_other_controller)
            || !is_labelled && labels[&names.parent].is_string() && !self.is_controller_of(child)
        {
            Ownership::Foreign
        } else if is_copy(key, child, names) {
            Ownership::Unowned
        } else if is_labelled
            && labels[&names.parent_uid] == uid
            && (is_referenced || !self.can_own(key) || self.keeps(child))
        {
            Ownership::Ours
        } else if is_labelled || is_referenced && is_our_work() {
            Ownership::Unlinked
        } else {
            Ownership::Unowned
        }
    }

    /// Whether `child` and this parent were restored together, in another namespace than the one that its marks are for.
    fn has_moved_with(&self, key: &Key, child: &Value) -> bool {
        let is_from_same_backup = || match restore::earlier_uid(self.object, self.names) {
            Some(uid) => child["metadata"]["labels"][&self.names.parent_uid] == uid,
            None if restore::is_marked(self.object, self.names) => true,
            None => {
                restore::velero_restore(child).is_some_and(|name| restore::velero_restore(self.object) == Some(name))
            }
        };
        self.is_unclaimed_copy(key, child) && is_from_same_backup()
    }

    /// Whether `child` has the marks of a child in another place, and no controller but one of this parent's name.
    pub(super) fn is_unclaimed_copy(&self, key: &Key, child: &Value) -> bool {
        let mut references = json::items(&child["metadata"]["ownerReferences"]).iter();
        is_copy(key, child, self.names)
            && references.all(|reference| reference["controller"] != true || self.has_parent_name(reference))
    }

    /// Whether `child` looks as `kopf.adopt` leaves one.
    pub(super) fn may_be_kopfs(&self, child: &Value) -> bool {
        self.is_controller_of(child) && !json::members(&child["metadata"]["labels"]).any(|(key, _)| is_parent_key(key))
    }

    /// Whether we applied `child` in this parent's lifetime, and it has lost all our marks since, as by `kubectl replace`.
    pub(super) fn has_lost_marks(&self, child: &Value) -> bool {
        let created = child["metadata"]["creationTimestamp"].as_str();
        child["metadata"]["annotations"][&self.names.origin].is_null()
            && managed_fields::applied(child, &self.names.operator).is_some()
            && created.is_some_and(|created| created >= self.meta("creationTimestamp"))
    }

    /// Whether `child` is marked to outlive its parent.
    pub(crate) fn keeps(&self, child: &Value) -> bool {
        child["metadata"]["annotations"][&self.names.keep].is_string()
    }

    /// The merge patch that gives an existing object our labels, and our owner reference unless we `keep` it.
    pub(crate) fn link(&self, key: &Key, child: &Value, keep: bool) -> Value {
        let others =
            json::items(&child["metadata"]["ownerReferences"]).iter().filter(|other| !self.has_parent_name(other));
        let own = (self.can_own(key) && !keep).then(|| self.reference());
        let mut patch = json!({"metadata": {
            "resourceVersion": child["metadata"]["resourceVersion"],
            "labels": {&self.names.parent: self.label(), &self.names.parent_uid: self.meta("uid")},
            "ownerReferences": Vec::from_iter(others.cloned().chain(own)),
        }});
        if keep != self.keeps(child) {
            patch["metadata"]["annotations"][&self.names.keep] = keep.then_some("true").into();
        }
        if is_copy(key, child, self.names) {
            patch["metadata"]["annotations"][&self.names.origin] = Value::Null;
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
        if !is_path_segment(name) {
            return Err(NameError::Invalid { kind: kind.name().into(), name: name.into() });
        }
        Ok(Key::new(namespace, name))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::body::Body, *};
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
        let child = Body::plain(&parent(&old), &KindRef::of::<Deployment>(), &key, copied, origin).applied;

        assert!(!child.to_string().contains(&names.state));
        assert_eq!(Origin::of(&child, &names), Some(origin));
        assert_eq!(parent(&old).ownership(&key, &child), Ownership::Ours);
        assert_eq!(parent(&new).ownership(&key, &child), Ownership::Unlinked);
        assert_eq!(parent(&old).ownership(&key, &json!({"metadata": {}})), Ownership::Unowned);
        let rival = json!({"metadata": {"ownerReferences": [{"uid": "x", "controller": true}]}});
        assert_eq!(parent(&old).ownership(&key, &rival), Ownership::Foreign);
    }

    #[test]
    fn an_owner_reference_alone_counts_only_if_we_wrote_it() {
        let (kind, names) = (KindRef::of::<ConfigMap>(), Names::new("op").unwrap());
        let others_label = json!({"other/operator-core.parent": "p"});
        for (manager, labels, taken_over, expected) in [
            ("cert-manager", json!({}), None, Ownership::Unowned),
            ("op", json!({}), None, Ownership::Unlinked),
            ("OpenAPI-Generator", json!({}), Some("u"), Ownership::Unowned),
            ("other", others_label, Some("u"), Ownership::Unowned),
        ] {
            let object = json!({"metadata": {"name": "p", "uid": "u", "annotations": {&names.taken_over: taken_over}}});
            let fields = json!({"f:metadata": {"f:ownerReferences": {r#"k:{"uid":"u"}"#: {}}}});
            // We may also handle the object's kind, and so have written to it.
            let entries =
                json!([{"manager": manager, "fieldsV1": fields}, {"manager": "op", "fieldsV1": {"f:metadata": {}}}]);
            let references = json!([{"uid": "u", "controller": true}]);
            let child =
                json!({"metadata": {"labels": labels, "ownerReferences": references, "managedFields": entries}});
            let parent = Parent { kind: &kind, names: &names, object: &object };
            assert_eq!(parent.ownership(&Key::new(None, "c"), &child), expected, "{manager} {taken_over:?}");
        }
    }

    #[test]
    fn linking_replaces_an_earlier_parent_but_not_its_namesake_in_another_group() {
        let (kind, names) = (KindRef::of::<Deployment>(), Names::new("op").unwrap());
        let object = json!({"metadata": {"name": "p", "namespace": "ns", "uid": "new"}});
        let owner = |version, uid| json!({"apiVersion": version, "kind": "Deployment", "name": "p", "uid": uid});
        let child = json!({"metadata": {"ownerReferences": [owner("apps/v1", "old"), owner("other.io/v1", "theirs")]}});
        let patch =
            Parent { kind: &kind, names: &names, object: &object }.link(&Key::new(Some("ns"), "c"), &child, false);
        let owners = json::items(&patch["metadata"]["ownerReferences"]).iter().map(|owner| json::text(&owner["uid"]));
        assert_eq!(owners.collect::<Vec<_>>(), ["theirs", "new"]);
    }
}
