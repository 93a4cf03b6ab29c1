//! A test's own reads and writes.

use super::Harness;
use crate::{
    client::objects::Objects,
    explain,
    files::{apply::apply, parse_objects},
    object::{
        bookkeeping::OwnedStatus,
        cached::Key,
        digest::to_value,
        json,
        kind::{DecodeError, Kind, KindRef, decode},
    },
    testing::must::{for_caller, must},
};
use kube::core::params::{DeleteParams, Patch, PatchParams};
use serde::Serialize;
use serde_json::{Value, json};

impl Harness {
    /// Creates or updates an object, in the test's namespace unless it names another.
    #[track_caller]
    pub fn apply(&self, object: &impl Serialize) -> impl Future<Output = ()> {
        for_caller(async move {
            let object = json::without_nulls(must("encode the object", to_value(object)));
            let (_, stored) = must("apply the object", apply(&self.admin, &self.namespace, object).await);
            self.applied.lock().insert(stored.key.name().to_owned());
        })
    }

    /// The same for the objects in a YAML or JSON text.
    #[track_caller]
    pub fn apply_yaml(&self, text: &str) -> impl Future<Output = ()> {
        for_caller(async move {
            for object in must("read the objects", parse_objects("the text", text.as_bytes())) {
                self.apply(&object.value).await;
            }
        })
    }

    /// Sends a JSON merge patch. Its `status`, if it has one, goes to the status subresource.
    #[track_caller]
    pub fn patch<K: Kind<DynamicType = ()>>(&self, name: &str, mut patch: Value) -> impl Future<Output = ()> {
        for_caller(async move {
            let (kind, key) = self.locate::<K>(name);
            let request = Objects { connection: &self.admin, kind: &kind }.request(key.namespace());
            let params = PatchParams { field_manager: Some("test".into()), ..PatchParams::default() };
            let status =
                patch.as_object_mut().and_then(|patch| patch.remove("status")).map(|status| json!({"status": status}));
            let main = (patch != json!({})).then(|| request.patch(key.name(), &params, &Patch::Merge(&patch)));
            for request in main.into_iter().chain(
                status.map(|status| request.patch_subresource("status", key.name(), &params, &Patch::Merge(status))),
            ) {
                must("patch the object", self.admin.send(must("patch the object", request)).await);
            }
        })
    }

    /// Asks for an object's deletion, and does not wait for it.
    #[track_caller]
    pub fn delete<K: Kind<DynamicType = ()>>(&self, name: &str) -> impl Future<Output = ()> {
        for_caller(async move {
            let (kind, key) = self.locate::<K>(name);
            let request = Objects { connection: &self.admin, kind: &kind }
                .request(key.namespace())
                .delete(key.name(), &DeleteParams::background());
            must("delete the object", self.admin.send(must("delete the object", request)).await);
        })
    }

    /// The object, if it exists. Here and elsewhere, `namespace/name` reaches into another namespace.
    #[track_caller]
    pub fn get<K: Kind<DynamicType = ()>>(&self, name: &str) -> impl Future<Output = Option<K>> {
        for_caller(async move {
            let object = self.get_json::<K>(name).await?;
            let is_sensitive = self.is_sensitive(&KindRef::of::<K>());
            Some(must("decode the object", self.typed(&object).map_err(|mismatch| mismatch.describe(is_sensitive))))
        })
    }

    /// As handlers see it.
    pub(super) fn typed<K: Kind<DynamicType = ()>>(&self, object: &Value) -> Result<K, DecodeError> {
        let owned = OwnedStatus::find(&self.owned, &KindRef::of::<K>());
        decode(owned.and_then(|owned| owned.without_unwritten(object)).as_ref().unwrap_or(object))
    }

    /// The object with all its fields, those that `K` lacks too.
    #[track_caller]
    pub fn get_json<K: Kind<DynamicType = ()>>(&self, name: &str) -> impl Future<Output = Option<Value>> {
        for_caller(async move {
            let (kind, key) = self.locate::<K>(name);
            match explain::fetch(&self.admin, &kind, &key).await {
                Err(error) if error.is(404) => None,
                found => Some(must("get the object", found)),
            }
        })
    }

    pub(super) fn split<'a>(&'a self, name: &'a str) -> (&'a str, &'a str) {
        name.split_once('/').unwrap_or((&self.namespace, name))
    }

    pub(super) fn locate<K: Kind<DynamicType = ()>>(&self, name: &str) -> (KindRef, Key) {
        let (kind, (namespace, name)) = (KindRef::of::<K>(), self.split(name));
        let key = Key::new(Some(namespace).filter(|_| kind.namespaced), name);
        (kind, key)
    }
}
