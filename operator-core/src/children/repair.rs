//! What is tried when the server refuses to update a child.

use super::{
    decide::{Verdict, decide_on_immutable},
    drift,
    set::ChildSet,
};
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

/// Removes what may be in the way of `body`. Returns the object that has the child's name afterwards.
pub(super) async fn repair(
    set: &ChildSet,
    child: &Arc<Object>,
    body: &Value,
    refusal: &ApiError,
) -> Result<Option<Arc<Object>>> {
    let key = &child.key;
    let live = set.fetch(key).await?;
    // A wrong UID is a 422 too.
    if live.as_ref().is_none_or(|live| live.uid != child.uid) {
        return Ok(live);
    }
    if let Some(patch) = drift::replacing_same_named_items(body, &child.value()?) {
        match merge_unowned(set, key, &patch).await {
            Err(error) if error.is(422) => {}
            Err(error) if !error.is(409) && !error.is(404) => return Err(set.failure(key, &error)),
            _ => return set.fetch(key).await,
        }
    }
    let failure = set.failure(key, refusal);
    // A child is deleted only if its successor is sure to be accepted.
    if !set.objects().is_valid(key, body).await {
        return Err(failure);
    }
    if let Verdict::Refuse(cure) = decide_on_immutable(&set.store.kind, set.options) {
        return Err(Error::retry(format_args!("{failure}. {cure}")));
    }
    tracing::info!("recreating {}, as a field that cannot be updated has changed", set.describe(key));
    set.delete(child).await?;
    Ok(set.store.get(key))
}

/// A merge patch that leaves no owner on its fields, because a second owner would keep an apply from removing them.
async fn merge_unowned(set: &ChildSet, key: &Key, patch: &Value) -> Result<(), ApiError> {
    let (objects, manager) = (set.objects(), format!("{}/repair", set.parent().names.operator));
    let params = PatchParams { field_manager: Some(manager.clone()), ..PatchParams::default() };
    let request = objects.request(key.namespace()).patch(key.name(), &params, &Patch::Merge(patch))?;
    let reply = objects.connection.send(request).await?;
    set.cache_own_write(objects.parse(reply.text()?)?);
    let metadata = &serde_json::from_slice::<Value>(&reply.body)?["metadata"];
    let others: Vec<_> =
        json::items(&metadata["managedFields"]).iter().filter(|entry| entry["manager"] != manager).collect();
    let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "managedFields": others}});
    objects.merge(key, Endpoint::Main, &patch, false).await.map(drop)
}
