//! Letting go of children that the garbage collector cannot remove by itself.

use super::served::Served;
use crate::{
    api::{error::ApiError, objects::Endpoint},
    cache::store::Store,
    model::{
        child::{Kinship, Parent, has_finalizer},
        json,
        object::Object,
    },
};
use serde_json::{Value, json};
use std::sync::Arc;

/// Takes our protection off `child`, and with `delete` also deletes it. `changed` hears of each version that this
/// makes, and of none when the child goes.
pub(super) async fn remove(
    served: &Served,
    store: &Arc<Store>,
    child: &Arc<Object>,
    delete: bool,
    changed: impl Fn(Option<u64>),
) -> Result<(), ApiError> {
    let (objects, stores, protection) =
        (served.objects(&store.kind), &served.env.stores, &served.rules.names.protection);
    let take_in = |object: &Arc<Object>| {
        stores.written(store, object);
        changed(Some(object.version));
    };
    if delete {
        stores.beside(store).for_each(|store| store.will_delete(child));
    }
    let mut newest = child.clone();
    for tries in 1.. {
        let value = newest.value().map_err(ApiError::Unanswered)?;
        if !has_finalizer(&value, protection) {
            break;
        }
        let others: Vec<_> =
            json::items(&value["metadata"]["finalizers"]).iter().filter(|name| *name != protection).collect();
        let patch =
            json!({"metadata": {"resourceVersion": value["metadata"]["resourceVersion"], "finalizers": others}});
        let found = match objects.merge(&child.key, Endpoint::Main, &patch, false).await {
            Ok(written) => Some(written.object),
            Err(error) if (error.is(409) || error.is(404)) && tries < 5 => objects.get(&child.key).await?,
            Err(error) => return Err(error),
        };
        let Some(found) = found.filter(|found| found.uid == child.uid) else { break };
        take_in(&found);
        newest = found;
    }
    if delete {
        if let Some(lingering) = objects.delete(child).await? {
            take_in(&lingering);
        } else {
            stores.beside(store).for_each(|store| store.deleted(child));
            changed(None);
        }
    }
    Ok(())
}

/// For a parent whose delete handlers are done. With `orphan` its children only lose their protection.
pub(super) async fn sweep(served: &Served, parent: &Value, orphan: bool) -> Result<(), ApiError> {
    let parent = Parent { kind: &served.rules.kind, names: &served.rules.names, object: parent };
    // By UID: a new parent of this name may have children already.
    let selector = format!("{}={}", parent.names.parent_uid, json::text(&parent.object["metadata"]["uid"]));
    for store in &served.child_stores {
        // The cache may lack a child whose creation was never confirmed.
        let mut children = Vec::new();
        for namespace in &store.namespaces {
            served.objects(&store.kind).list(namespace.as_deref(), &selector, |child| children.push(child)).await?;
        }
        for child in children {
            let kinship = parent.kinship(&child.key, &child.value().map_err(ApiError::Unanswered)?);
            let delete = !orphan && kinship == Kinship::Ours && !parent.can_own(&child.key);
            remove(served, store, &child, delete, |_| {}).await?;
        }
    }
    Ok(())
}
