//! What is tried when the server refuses to update a child.

use super::set::ChildSet;
use super::{drift, ownership::holds_data};
use crate::{
    client::{error::ApiError, objects::Endpoint},
    error::{Error, Result},
    object::{
        cached::{Key, Object},
        json,
    },
};
use kube::core::params::{Patch, PatchParams};
use serde_json::{Value, json};
use std::sync::Arc;

impl ChildSet {
    /// Clears away list items that may be why an apply was refused. Returns whether the apply is worth another try.
    pub(crate) async fn replace_same_named_items(&self, object: &Object, body: &Value) -> Result<bool> {
        let Some(patch) = drift::replacing_same_named_items(body, &object.value().map_err(Error::retry)?) else {
            return Ok(false);
        };
        match self.merge_unowned(&object.key, &patch).await {
            Err(error) if error.is(422) => Ok(false),
            Err(error) if !error.is(409) && !error.is(404) => Err(self.failure(&object.key, &error)),
            _ => Ok(true),
        }
    }

    /// A merge patch that leaves no owner on its fields, because a second owner would keep an apply from removing them.
    async fn merge_unowned(&self, key: &Key, patch: &Value) -> Result<(), ApiError> {
        let (objects, manager) = (self.objects(), format!("{}/repair", self.parent().names.operator));
        let params = PatchParams { field_manager: Some(manager.clone()), ..PatchParams::default() };
        let request = objects.request(key.namespace()).patch(key.name(), &params, &Patch::Merge(patch))?;
        let reply = objects.connection.send(request).await?;
        self.take_in(objects.parse(reply.text()?)?);
        let metadata = &serde_json::from_slice::<Value>(&reply.body)?["metadata"];
        let others: Vec<_> =
            json::items(&metadata["managedFields"]).iter().filter(|entry| entry["manager"] != manager).collect();
        let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "managedFields": others}});
        objects.merge(key, Endpoint::Main, &patch, false).await.map(drop)
    }

    /// Deletes a child whose update was refused, if that is allowed and its successor is sure to be accepted.
    pub(crate) async fn delete_for_recreation(
        &self,
        object: &Arc<Object>,
        body: &Value,
        refusal: &ApiError,
    ) -> Result<()> {
        let failure = self.failure(&object.key, refusal);
        if !self.objects().is_valid(&object.key, body).await {
            return Err(failure);
        }
        let is_precious = holds_data(&self.store.kind) && !self.options.delete_data;
        if !self.options.recreate || is_precious {
            let options = if holds_data(&self.store.kind) { "`recreate` and `delete_data`" } else { "`recreate`" };
            return Err(Error::retry(format_args!("{failure}. With {options} it would be deleted and made anew")));
        }
        tracing::info!("recreating {}, as a field that cannot be updated has changed", self.about(&object.key));
        self.delete(object).await
    }
}
