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

const MOST_ROUNDS: usize = 10;

/// Takes our protection off `child`, and with `delete` also deletes it, unless it turns out to have changed hands.
/// `changed` hears of each version that this makes, and of none when the child goes.
pub(super) async fn remove(
    served: &Served,
    parent: &Parent<'_>,
    store: &Arc<Store>,
    child: &Arc<Object>,
    delete: bool,
    changed: impl Fn(Option<u64>),
) -> Result<(), ApiError> {
    let (objects, stores, protection) = (served.objects(&store.kind), &served.env.stores, &parent.names.protection);
    if delete {
        stores.beside(store).for_each(|store| store.will_delete(child));
    }
    let (mut newest, mut judged, mut rounds) = (Some(child.clone()), None, 0..MOST_ROUNDS);
    while let Some(version) = newest.filter(|newest| newest.uid == child.uid) {
        rounds.next().ok_or_else(|| ApiError::Unanswered("it keeps changing under our writes".into()))?;
        let value = version.value().map_err(ApiError::Unanswered)?;
        let (kinship, is_protected) = (parent.kinship(&child.key, &value), has_finalizer(&value, protection));
        let is_as_judged = *judged.get_or_insert(kinship) == kinship;
        let reply = if is_protected {
            let others: Vec<_> =
                json::items(&value["metadata"]["finalizers"]).iter().filter(|name| *name != protection).collect();
            let patch =
                json!({"metadata": {"resourceVersion": value["metadata"]["resourceVersion"], "finalizers": others}});
            objects.merge(&child.key, Endpoint::Main, &patch, false).await.map(|written| Some(written.object))
        } else if delete && is_as_judged {
            objects.delete(&version).await
        } else {
            return Ok(());
        };
        newest = match reply {
            Ok(Some(written)) => {
                stores.written(store, &written);
                changed(Some(written.version));
                if !is_protected {
                    return Ok(());
                }
                Some(written)
            }
            Ok(None) => None,
            Err(error) if error.is(409) || error.is(404) => {
                objects.get(&child.key).await?.inspect(|found| stores.written(store, found))
            }
            Err(error) => return Err(error),
        };
    }
    if delete {
        stores.beside(store).for_each(|store| store.deleted(child));
        changed(None);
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
            remove(served, &parent, store, &child, delete, |_| {}).await?;
        }
    }
    Ok(())
}
