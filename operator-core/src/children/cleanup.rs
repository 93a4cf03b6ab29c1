//! Letting go of children that the garbage collector cannot remove by itself.

use super::ownership::{Ownership, Parent, has_finalizer};
use crate::context::kind::KindContext;
use crate::{
    cache::store::Store,
    client::{error::ApiError, objects::Endpoint},
    object::{cached::Object, json},
};
use serde_json::{Value, json};
use std::sync::Arc;

const MAX_TRIES: usize = 10;

/// Takes our protection off `child`, and with `delete` also deletes it, unless it turns out to have changed hands.
/// `changed` hears of each version that this makes, and of none when the child goes.
pub(crate) async fn remove(
    context: &KindContext,
    parent: &Parent<'_>,
    store: &Arc<Store>,
    child: &Arc<Object>,
    delete: bool,
    changed: impl Fn(Option<u64>),
) -> Result<(), ApiError> {
    let (objects, stores, protection) =
        (context.objects(&store.kind), &context.cluster.stores, &parent.names.protection);
    if delete {
        stores.beside(store).for_each(|store| store.will_delete(child));
    }
    let (mut newest, mut judged, mut rounds) = (Some(child.clone()), None, 0..MAX_TRIES);
    while let Some(version) = newest.filter(|newest| newest.uid == child.uid) {
        rounds.next().ok_or_else(|| ApiError::Unanswered("it keeps changing under our writes".into()))?;
        let value = version.value().map_err(ApiError::Unanswered)?;
        let (ownership, is_protected) = (parent.ownership(&child.key, &value), has_finalizer(&value, protection));
        let is_as_judged = *judged.get_or_insert(ownership) == ownership;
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
pub(crate) async fn sweep(context: &KindContext, parent: &Value, orphan: bool) -> Result<(), ApiError> {
    let parent = Parent { kind: &context.kind_config.kind, names: &context.kind_config.names, object: parent };
    // By UID: a new parent of this name may have children already.
    let selector = format!("{}={}", parent.names.parent_uid, json::text(&parent.object["metadata"]["uid"]));
    for store in &context.child_stores {
        // The cache may lack a child whose creation was never confirmed.
        let mut children = Vec::new();
        for namespace in &store.namespaces {
            context.objects(&store.kind).list(namespace.as_deref(), &selector, |child| children.push(child)).await?;
        }
        for child in children {
            let ownership = parent.ownership(&child.key, &child.value().map_err(ApiError::Unanswered)?);
            let delete = !orphan && ownership == Ownership::Ours && !parent.can_own(&child.key);
            remove(context, &parent, store, &child, delete, |_| {}).await?;
        }
    }
    Ok(())
}
