//! What is tried when the server refuses to update a child: removing the fields in the way, and then recreating it.

use super::{
    body::Body,
    conflicts::Overlay,
    decide::decide_on_immutable,
    managed_fields,
    set::{ChildSet, Live, MAX_TRIES},
};
use crate::{
    client::{error::ApiError, objects::Endpoint},
    error::{Error, Result},
    object::{cached::Key, json, metadata::Cascade},
    text::listing,
};
use kube::core::params::{Patch, PatchParams};
use serde_json::{Value, json};

#[derive(PartialEq)]
pub(super) enum Repair {
    Done,
    /// The child has changed meanwhile.
    Outdated,
    /// No field of others is the cause.
    Impossible,
}

/// Removes the fewest fields that cannot stand beside ours, like a default `rollingUpdate` beside `type: Recreate`, or
/// a `valueFrom` beside our `value`. Dry runs tell which they are.
pub(super) async fn remove_conflicts(set: &ChildSet, live: &Live, body: &Body) -> Result<Repair, ApiError> {
    let (key, overlay) = (&live.object.key, Overlay::new(&body.onto(Some(&live.value), &set.parent()), &live.value));
    let patch_without = |removed: &[usize]| json::merge_patch(&live.value, &overlay.without(removed));
    let is_accepted = async |removed: &[usize]| match patch_without(removed) {
        Value::Null => Ok(true),
        patch => match set.objects().merge(key, Endpoint::Main, &patch, true).await {
            Err(error) if error.is(422) => Ok(false),
            reply => reply.map(|_| true),
        },
    };
    let mut removed: Vec<_> = (0..overlay.others.len()).collect();
    if removed.is_empty() || is_accepted(&[]).await? || !is_accepted(&removed).await? {
        return Ok(Repair::Impossible);
    }
    // Puts parts back, in ever smaller groups. One may need another, as a mount does its volume, so a round of single
    // parts is repeated until it brings none back.
    let mut size = removed.len();
    loop {
        let before = removed.clone();
        size = size.div_ceil(2);
        for group in before.chunks(size) {
            let rest: Vec<_> = removed.iter().copied().filter(|at| !group.contains(at)).collect();
            if !rest.is_empty() && is_accepted(&rest).await? {
                removed = rest;
            }
        }
        if size == 1 && removed == before {
            break;
        }
    }
    let mut patch = patch_without(&removed);
    json::set(&mut patch, &["metadata", "resourceVersion"], Some(live.value["metadata"]["resourceVersion"].clone()));
    match merge_unowned(set, key, &patch).await {
        Err(error) if error.is(409) => return Ok(Repair::Outdated),
        merged => merged?,
    }
    let fields = listing(removed.iter().map(|at| overlay.others[*at][1..].replace('/', ".")));
    set.report("ChildRepaired", key, &format!("lost {fields}, which could not stand beside the returned fields"));
    Ok(Repair::Done)
}

/// A merge patch that leaves no owner on its fields, because a second owner would keep an apply from removing them.
async fn merge_unowned(set: &ChildSet, key: &Key, patch: &Value) -> Result<(), ApiError> {
    let (objects, manager) = (set.objects(), format!("{}/repair", set.parent().names.operator));
    let params = PatchParams { field_manager: Some(manager.clone()), ..PatchParams::default() };
    let request = objects.request(key.namespace()).patch(key.name(), &params, &Patch::Merge(patch))?;
    set.cache_own_write(objects.parse(objects.connection.send(request).await?.text()?)?);
    // The child's controller reacts to the patch, and writes its status.
    for _ in 0..MAX_TRIES {
        let Some((_, value)) = objects.get_whole(key).await? else { break };
        let mut others = managed_fields::entries(&value).to_vec();
        others.retain(|entry| entry["manager"] != manager);
        if others.is_empty() {
            // An empty list would change nothing.
            others.push(json!({}));
        }
        match set.set_managed_fields(key, &value, others.into()).await {
            Err(error) if error.is(409) => {}
            written => return written,
        }
    }
    Ok(())
}

/// Deletes a child whose update the server has refused with `failure`, if the options allow that.
pub(super) async fn recreate(set: &ChildSet, live: &Live, body: &Body, failure: Error) -> Result<()> {
    let key = &live.object.key;
    let cascade = check_recreation(set, key, body, failure).await?;
    set.delete(&live.object, cascade).await?;
    set.report("ChildRecreated", key, "is made anew, as a field that cannot be updated has changed");
    Ok(())
}

/// How the child would be deleted. `failure`, if it must not be.
pub(super) async fn check_recreation(set: &ChildSet, key: &Key, body: &Body, failure: Error) -> Result<Cascade> {
    // A child is deleted only if its successor is sure to be accepted.
    if !set.objects().is_valid(key, &body.onto(None, &set.parent())).await {
        return Err(failure);
    }
    decide_on_immutable(set.kind(), &set.options).map_err(|cure| Error::retry(format_args!("{failure}. {cure}")))
}
