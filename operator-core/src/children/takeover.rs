//! Makes the fields of whoever made a child ours, so that those which the handler does not return leave it.

use super::{
    managed_fields,
    set::{ChildSet, Live},
};
use crate::client::error::ApiError;
use serde_json::Value;

/// Returns the `managedFields` from before, if it has changed them.
pub(super) async fn take_fields(set: &ChildSet, live: &Live) -> Result<Option<Value>, ApiError> {
    let parent = set.parent();
    let Some(entries) = managed_fields::taking_over(&live.value, parent.names, parent.meta("uid")) else {
        return Ok(None);
    };
    set.set_managed_fields(&live.object.key, &live.value, entries).await?;
    Ok(Some(live.value["metadata"]["managedFields"].clone()))
}

/// For a child that cannot do without one of those fields, as a claim cannot without its storage class.
pub(super) async fn give_back(set: &ChildSet, live: &Live, entries: Value, refusal: &ApiError) -> Result<(), ApiError> {
    let key = &live.object.key;
    set.set_managed_fields(key, &live.value, entries).await?;
    let message = format!(
        "the fields that its maker set stay, also those that are not returned, as it cannot be updated without them. {}",
        set.failure(key, refusal)
    );
    set.attempt.warn("FieldsKept", &key.to_string(), &message);
    Ok(())
}
