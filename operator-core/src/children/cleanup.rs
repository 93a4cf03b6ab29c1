//! Releases the children that the garbage collector cannot remove by itself.

use super::{decide::goes_with_parent, ownership::Parent};
use crate::{
    cache::store::Store,
    client::{error::ApiError, objects::Endpoint},
    context::{cluster::Cluster, kind::KindContext},
    object::{
        cached::Object,
        json,
        metadata::{Cascade, removing_finalizers},
    },
};
use serde_json::Value;
use std::sync::Arc;

const MAX_TRIES: usize = 10;

/// For a parent whose delete handlers are done. Its children lose their protection, and some are deleted.
pub(crate) async fn release_all(context: &KindContext, parent: &Value, cascade: Cascade) -> Result<(), ApiError> {
    let parent = Parent::new(&context.config, parent);
    // By UID, as a new parent of this name may have children already.
    let selector = format!("{}={}", parent.names.parent_uid, json::text(&parent.object["metadata"]["uid"]));
    for store in &context.child_stores {
        // From the server, as the cache may lack a child whose creation was never confirmed.
        let (objects, mut children) = (context.cluster.objects(&store.kind), Vec::new());
        for namespace in &store.namespaces {
            objects.list(namespace.as_deref(), &selector, |child| children.push(child)).await?;
        }
        for child in children {
            let delete = goes_with_parent(&parent, &child.key, &child.value()?, cascade);
            release(&context.cluster, &parent, store, &child, delete, |_| {}).await?;
        }
    }
    Ok(())
}

/// Takes our protection off `child`. With `delete` it also deletes it, unless its ownership changes meanwhile.
///
/// `changed` is called with each version that this writes, and with `None` when the child is gone.
pub(super) async fn release(
    cluster: &Cluster,
    parent: &Parent<'_>,
    store: &Arc<Store>,
    child: &Arc<Object>,
    delete: bool,
    changed: impl Fn(Option<u64>),
) -> Result<(), ApiError> {
    let (objects, stores) = (cluster.objects(&store.kind), &cluster.stores);
    if delete {
        stores.beside(store).for_each(|store| store.will_delete(child));
    }
    let ownership = parent.ownership(&child.key, &child.value()?);
    let (mut newest, mut tries) = (Some(child.clone()), 0..MAX_TRIES);
    while let Some(version) = newest.filter(|newest| newest.uid == child.uid) {
        tries.next().ok_or(ApiError::Contended)?;
        let value = version.value()?;
        let unprotect = removing_finalizers(&value, &[&parent.names.protection]);
        let reply = match &unprotect {
            Some(patch) => {
                objects.merge(&child.key, Endpoint::Main, patch, false).await.map(|written| Some(written.object))
            }
            None if delete && parent.ownership(&child.key, &value) == ownership => objects.delete(&version).await,
            None => return Ok(()),
        };
        newest = match reply {
            Ok(Some(written)) => {
                stores.written(store, &written);
                changed(Some(written.version));
                if unprotect.is_none() {
                    // It is deleted, and someone else's finalizer holds it.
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
