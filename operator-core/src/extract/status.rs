//! `Status<K>`: staged writes to an object's status.

use super::{Extract, Invocation};
use crate::{
    config::needs::Needs,
    error::{Error, Result},
    invoke::attempt::Attempt,
    object::{
        conditions::{self, Condition},
        digest::to_value,
        json::{self, Difference},
        kind::decode,
    },
    time,
};
use k8s_openapi::api::{apps, autoscaling, batch, certificates, core, networking, policy, storage};
use kube::core::{DynamicObject, object::HasStatus};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use std::{marker::PhantomData, sync::Arc};

/// Changes the object's status.
///
/// Changes are staged, and go out by themselves: when the reconcile ends, or after 100 ms if the handler is still at work.
/// They are stored even if the handler then fails.
pub struct Status<K> {
    attempt: Arc<Attempt>,
    kind: PhantomData<fn() -> K>,
}

impl<K> Clone for Status<K> {
    fn clone(&self) -> Self {
        Self { attempt: self.attempt.clone(), kind: PhantomData }
    }
}

impl<K> Status<K> {
    /// Edits the newest status, or its default if there is none. Only what `edit` changes is sent.
    pub fn set<M>(&self, edit: impl FnOnce(&mut K::Status))
    where
        K: WithStatus<M>,
    {
        edit_status(&self.attempt, edit);
    }

    /// Sets one of `status.conditions`, where `None` is "Unknown". The others stay, whoever wrote them.
    pub fn set_condition(&self, type_: &str, status: impl Into<Option<bool>>, reason: &str, message: &str) {
        let status = status.into().map_or("Unknown", |status| if status { "True" } else { "False" });
        let (message, generation) =
            (&self.attempt.redact_and_shorten(&message), self.attempt.view.object["metadata"]["generation"].as_i64());
        let condition = Condition { type_, status, reason, message, generation };
        if type_ == "Ready" {
            note_ready_setter(&self.attempt);
        }
        self.edit_conditions(|list| conditions::with(list, &condition, time::now()));
    }

    /// Removes one of `status.conditions`.
    pub fn remove_condition(&self, type_: &str) {
        self.edit_conditions(|list| {
            json::items(list).iter().filter(|condition| condition["type"] != type_).cloned().collect()
        });
    }

    fn edit_conditions(&self, edit: impl FnOnce(&Value) -> Value) {
        self.attempt.stage(|object| {
            let old = &object["status"]["conditions"];
            let new = edit(old);
            Ok(if json::items(old) == json::items(&new) { Vec::new() } else { replace(object, "conditions", new) })
        });
    }

    /// Stores all that is staged, now. Use it before an action that must not happen unannounced.
    pub async fn flush(&self) -> Result<()> {
        self.attempt.flush().await
    }
}

#[diagnostic::do_not_recommend]
impl<K: 'static> Extract<K> for Status<K> {
    fn declare(needs: &mut Needs) {
        needs.writes_status = true;
    }

    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        Ok(Self { attempt: invocation.attempt.clone(), kind: PhantomData })
    }
}

fn note_ready_setter(attempt: &Attempt) {
    attempt.context().ready_setters.lock().insert(attempt.handler().id.clone());
}

/// The differences that make `status.<field>` exactly `new`.
pub(crate) fn replace(object: &Value, field: &str, new: Value) -> Vec<Difference> {
    let only_field = |value: Value| json!({"status": {field: value}});
    json::differences(&only_field(object["status"][field].clone()), &only_field(json::without_nulls(new)))
}

pub(crate) fn edit_status<S: Default + Serialize + DeserializeOwned>(attempt: &Attempt, edit: impl FnOnce(&mut S)) {
    let kind_config = &attempt.context().config;
    let encode = |status: &S| {
        to_value(status)
            .map(json::without_nulls)
            .map_err(|error| Error::retry(format_args!("the status cannot be stored: {error}")))
    };
    attempt.stage(|object| {
        let raw = &object["status"];
        let decoded = Some(raw).filter(|raw| !raw.is_null()).and_then(|raw| decode::<S>(raw).ok());
        let (mut status, before) = match decoded {
            Some(status) => {
                let before = encode(&status)?;
                (status, before)
            }
            // The defaults are part of this edit, or the server would miss the fields that are required.
            None => {
                let mut seeded = encode(&S::default())?;
                json::members(raw).for_each(|(key, value)| json::set(&mut seeded, &[key], Some(value.clone())));
                let status = decode::<S>(&seeded).map_err(|mismatch| {
                    Error::retry(format_args!("in the status, {}", mismatch.describe(kind_config.is_sensitive())))
                })?;
                let mut before = encode(&status)?;
                before.as_object_mut().into_iter().for_each(|before| before.retain(|key, _| !raw[key].is_null()));
                (status, before)
            }
        };
        edit(&mut status);
        let after = encode(&status)?;
        if conditions::find(&before["conditions"], "Ready") != conditions::find(&after["conditions"], "Ready") {
            note_ready_setter(attempt);
        }
        let mut edits = json::typed_edit(raw, &before, &after);
        edits.retain(|edit| edit.path.first().is_some_and(|field| *field != kind_config.names.operator));
        edits.iter_mut().for_each(|edit| edit.path.insert(0, "status".into()));
        Ok(edits)
    });
}

/// A kind whose status has a known type. `M` only keeps the implementations apart.
///
/// A hand-written kind gets it by implementing kube's `HasStatus`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no status type that is `Default`",
    note = "add `status = \"…\"` to `#[kube(…)]` and derive `Default` for that type, or implement `HasStatus`"
)]
pub trait WithStatus<M> {
    /// The status.
    type Status: Default + Serialize + DeserializeOwned;
}

pub struct Custom;
pub struct BuiltIn;

#[diagnostic::do_not_recommend]
impl<K: HasStatus<Status: Default + Serialize + DeserializeOwned>> WithStatus<Custom> for K {
    type Status = K::Status;
}

#[diagnostic::do_not_recommend]
impl WithStatus<BuiltIn> for DynamicObject {
    type Status = serde_json::Map<String, Value>;
}

macro_rules! built_in {
    ($($group:ident::$version:ident { $($kind:ident $status:ident),* })*) => {$($(
        #[diagnostic::do_not_recommend]
        impl WithStatus<BuiltIn> for $group::$version::$kind {
            type Status = $group::$version::$status;
        }
    )*)*};
}

built_in! {
    apps::v1 {
        DaemonSet DaemonSetStatus, Deployment DeploymentStatus, ReplicaSet ReplicaSetStatus,
        StatefulSet StatefulSetStatus
    }
    autoscaling::v2 { HorizontalPodAutoscaler HorizontalPodAutoscalerStatus }
    batch::v1 { CronJob CronJobStatus, Job JobStatus }
    certificates::v1 { CertificateSigningRequest CertificateSigningRequestStatus }
    core::v1 {
        Namespace NamespaceStatus, Node NodeStatus, PersistentVolume PersistentVolumeStatus,
        PersistentVolumeClaim PersistentVolumeClaimStatus, Pod PodStatus, ResourceQuota ResourceQuotaStatus,
        Service ServiceStatus
    }
    networking::v1 { Ingress IngressStatus }
    policy::v1 { PodDisruptionBudget PodDisruptionBudgetStatus }
    storage::v1 { VolumeAttachment VolumeAttachmentStatus }
}
