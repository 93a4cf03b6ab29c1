//! Kinds of objects: the Rust types, and what the engine needs to know of them without the type.

use super::{json, names::is_dns_label};
use crate::{
    error::{Error, Result},
    text::shorten,
};
use kube::{
    Resource,
    core::{ApiResource, ClusterResourceScope, DynamicObject, GroupVersionKind},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::{
    any::{Any, TypeId},
    sync::Arc,
};

/// A type that handlers can take: any kube resource, `PartialObjectMeta<K>` or `DynamicObject`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a Kubernetes resource",
    label = "expected a type that implements `kube::Resource` and `Deserialize`",
    note = "with `#[derive(CustomResource)]`, name the generated kind and not its spec"
)]
pub trait Kind: Resource<DynamicType: Describe, Scope: 'static> + DeserializeOwned + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<K> Kind for K where K: Resource<DynamicType: Describe, Scope: 'static> + DeserializeOwned + Send + Sync + 'static {}

/// Tells kinds that are known at compile time from those that discovery finds.
pub trait Describe: Sized {
    fn known() -> Option<Self>;
}

impl Describe for () {
    fn known() -> Option<Self> {
        Some(())
    }
}

impl Describe for ApiResource {
    fn known() -> Option<Self> {
        None
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KindRef {
    pub(crate) resource: ApiResource,
    pub(crate) namespaced: bool,
    pub(crate) metadata_only: bool,
}

impl KindRef {
    pub(crate) fn of<K: Kind<DynamicType = ()>>() -> Self {
        Self::with::<K>(&())
    }

    /// From a name like `servicemonitors.v1.monitoring.coreos.com`. Until discovery tells, the plural stands for the
    /// kind's name, and it counts as namespaced.
    pub(crate) fn unresolved(name: &str) -> Self {
        let mut parts = name.splitn(3, '.');
        let [plural, version, group] = [(); 3].map(|()| parts.next().unwrap_or_default());
        let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, plural), plural);
        Self { resource, namespaced: true, metadata_only: false }
    }

    pub(crate) fn is_unresolved(&self) -> bool {
        self.resource.kind == self.resource.plural
    }

    /// All that it takes to list the kind, as the state stores it: `apps/v1 Deployment deployments Namespaced`.
    pub(crate) fn to_stored(&self) -> String {
        let ApiResource { api_version, kind, plural, .. } = &self.resource;
        format!("{api_version} {kind} {plural} {}", if self.namespaced { "Namespaced" } else { "Cluster" })
    }

    pub(crate) fn from_stored(text: &str) -> Option<Self> {
        let [api_version, kind, plural, scope] = text.split(' ').collect::<Vec<_>>()[..] else { return None };
        // The words go into a URL, and users can write annotations.
        let is_name = |name: &str| name.split('.').all(is_dns_label);
        (api_version.splitn(2, '/').all(is_name) && is_name(plural)).then_some(())?;
        let version = api_version.parse::<kube::core::GroupVersion>().ok()?;
        let resource = ApiResource::from_gvk_with_plural(&version.with_kind(kind), plural);
        Some(Self { resource, namespaced: scope == "Namespaced", metadata_only: false })
    }

    /// `None` for `DynamicObject`.
    pub(crate) fn if_known<K: Kind>() -> Option<Self> {
        K::DynamicType::known().map(|known| Self::with::<K>(&known))
    }

    fn with<K: Kind>(known: &K::DynamicType) -> Self {
        Self {
            resource: ApiResource::erase::<K>(known),
            namespaced: TypeId::of::<K::Scope>() != TypeId::of::<ClusterResourceScope>(),
            metadata_only: K::metadata_api(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.resource.kind
    }

    /// The name that RBAC and CRDs use, like `jobs.batch`. It is the same in every version.
    pub(crate) fn id(&self) -> String {
        let ApiResource { plural, group, .. } = &self.resource;
        if group.is_empty() { plural.clone() } else { format!("{plural}.{group}") }
    }

    pub(crate) fn is(&self, group: &str, kind: &str) -> bool {
        self.resource.group == group && self.resource.kind == kind
    }

    /// Whether an owner reference is to this kind, in whatever version.
    pub(crate) fn is_named_by(&self, reference: &Value) -> bool {
        let version = json::text(&reference["apiVersion"]).parse::<kube::core::GroupVersion>();
        version.is_ok_and(|version| self.is(&version.group, json::text(&reference["kind"])))
    }

    pub(crate) fn is_secret(&self) -> bool {
        self.is("", "Secret")
    }

    pub(crate) fn url(&self, namespace: Option<&str>) -> String {
        DynamicObject::url_path(&self.resource, namespace.filter(|_| self.namespaced))
    }
}

/// Whether `name` is fit for `returns`. It is `const`, so that the macros can check a literal.
pub const fn returns_problem(name: &str) -> Option<&'static str> {
    let (bytes, mut at, mut dots, mut is_valid) = (name.as_bytes(), 0, 0, !name.is_empty());
    while at < bytes.len() {
        is_valid &= matches!(bytes[at], b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
        if bytes[at] == b'.' {
            is_valid &= at > 0 && at + 1 < bytes.len() && bytes[at + 1] != b'.';
            is_valid &= dots > 0 || at + 2 < bytes.len() && bytes[at + 1] == b'v' && bytes[at + 2].is_ascii_digit();
            dots += 1;
        }
        at += 1;
    }
    if is_valid && dots > 0 {
        return None;
    }
    Some("`returns` takes a plural, a version and a group, like \"servicemonitors.v1.monitoring.coreos.com\"")
}

/// A decoded object whose type only its handler knows.
pub(crate) type Typed = Arc<dyn Any + Send + Sync>;

#[derive(Clone, Copy)]
pub(crate) struct Decoder {
    pub(crate) type_id: TypeId,
    pub(crate) decode: fn(&Value) -> Result<Typed, DecodeError>,
}

impl Decoder {
    pub(crate) fn of<K: Kind>() -> Self {
        Self { type_id: TypeId::of::<K>(), decode: |value| Ok(Arc::new(decode::<K>(value)?)) }
    }
}

/// Where and why JSON does not fit a Rust type.
#[derive(Clone, Debug)]
pub(crate) struct DecodeError {
    path: String,
    reason: String,
}

impl DecodeError {
    /// serde's reason quotes the value, so a sensitive kind gets the path alone.
    pub(crate) fn describe(&self, sensitive: bool) -> String {
        let reason = if sensitive { "the value is not shown" } else { &self.reason };
        format!("{} does not fit the operator's type ({})", self.path, shorten(reason, 300))
    }
}

pub(crate) fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, DecodeError> {
    // A first try without the path would be a little faster, but make a second copy of each type's decoder.
    serde_path_to_error::deserialize(value).map_err(|error| DecodeError {
        path: if error.path().iter().next().is_some() { error.path().to_string() } else { "the object".into() },
        reason: error.into_inner().to_string(),
    })
}

pub(crate) fn downcast<K: 'static>(object: &dyn Any) -> Result<&K> {
    object.downcast_ref().ok_or_else(|| Error::permanent("the object has another type"))
}
