//! Whether an object survives the other versions of its kind.

use super::Harness;
use crate::{
    client::{
        error::ApiError,
        objects::{Endpoint, Objects},
    },
    explain,
    object::{
        cached::Key,
        changes::{FieldChange, changes},
        digest::to_value,
        json,
        kind::{Kind, KindRef},
    },
    testing::{
        must::{fail, for_caller, must},
        polling::Polling,
    },
    text::listing,
};
use kube::{ResourceExt, core::params::PostParams};
use serde::Serialize;
use serde_json::{Value, json};

impl Harness {
    /// Applies `object`, and for each other version of its kind reads it and writes it back in that version, as a
    /// client of that version would. Fails if a value of its spec or its status is then lost or changed.
    #[track_caller]
    pub fn check_round_trip<K: Kind<DynamicType = ()> + Serialize>(&self, object: &K) -> impl Future<Output = ()> {
        for_caller(async move {
            let name =
                object.namespace().map_or(object.name_any(), |namespace| format!("{namespace}/{}", object.name_any()));
            let ((kind, key), given) =
                (self.locate::<K>(&name), json::without_nulls(must("encode the object", to_value(object))));
            let crd = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}", kind.id());
            let crd: Value = must("read the CRD", self.admin.get(&crd).await);
            let is_other = |version: &&Value| version["served"] == true && version["name"] != kind.resource.version;
            let others: Vec<_> = json::items(&crd["spec"]["versions"]).iter().filter(is_other).collect();
            if others.is_empty() {
                fail(format_args!("{} is served in one version only, so nothing is converted", kind.id()));
            }
            for version in others {
                let mut other = kind.clone();
                other.resource.version = json::text(&version["name"]).into();
                other.resource.api_version = format!("{}/{}", kind.resource.group, other.resource.version);
                let has_status = given["status"].is_object() && version["subresources"]["status"].is_object();
                self.apply(&given).await;
                if has_status {
                    let (objects, status) =
                        (Objects { connection: &self.admin, kind: &kind }, json!({"status": given["status"]}));
                    must("set the status", objects.merge(&key, Endpoint::Status, &status, false).await);
                }
                let before = must("get the object", explain::fetch(&self.admin, &kind, &key).await);
                let mut polling = Polling::within(self.timeout);
                while let Err(error) = self.write_back(&other, &key, has_status).await {
                    if !error.is(409) || !polling.again().await {
                        fail(format_args!(
                            "cannot write {name} as {}: {}",
                            other.resource.version,
                            error.describe(self.is_sensitive(&kind))
                        ));
                    }
                }
                let after = must("get the object", explain::fetch(&self.admin, &kind, &key).await);
                let show = |FieldChange { path, old, new }| match self.is_sensitive(&kind) {
                    true => path,
                    false => format!("{path} was {old} and is {new}"),
                };
                let damage = damage(&given, &before, &after);
                if !damage.is_empty() {
                    fail(format_args!(
                        "{} {name} does not survive {}: {}",
                        kind.name(),
                        other.resource.version,
                        listing(damage.into_iter().map(show))
                    ));
                }
            }
        })
    }

    async fn write_back(&self, kind: &KindRef, key: &Key, with_status: bool) -> Result<(), ApiError> {
        let (request, params) =
            (Objects { connection: &self.admin, kind }.request(key.namespace()), PostParams::default());
        let read = explain::fetch(&self.admin, kind, key).await?;
        let written = self.admin.send(request.replace(key.name(), &params, read.to_string().into())?).await?;
        if with_status {
            self.admin.send(request.replace_subresource("status", key.name(), &params, written.body.into())?).await?;
        }
        Ok(())
    }
}

/// The given values that are gone or changed, and those that the spec has gained since it was stored.
fn damage(given: &Value, stored: &Value, after: &Value) -> Vec<FieldChange> {
    let parts = |object: &Value| json!({"spec": object["spec"], "status": object["status"]});
    let lost = changes(&parts(given), &parts(after)).into_iter().filter(|change| !change.old.is_null());
    let gained = changes(&json!({"spec": stored["spec"]}), &json!({"spec": after["spec"]}));
    lost.chain(gained.into_iter().filter(|change| change.old.is_null())).collect()
}
