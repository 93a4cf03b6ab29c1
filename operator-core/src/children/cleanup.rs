//! Releases the children that the garbage collector cannot remove by itself.

use super::{decide::goes_with_parent, ownership::Parent};
use crate::{
    cache::store::Store,
    client::{error::ApiError, objects::Endpoint},
    context::{cluster::Cluster, kind::KindContext},
    object::{
        cached::Object,
        kind::KindRef,
        metadata::{Cascade, removing_finalizers},
    },
    state::document::Document,
};
use serde_json::Value;
use std::sync::Arc;

const MAX_TRIES: usize = 10;

/// The kinds of tracked children that another build of the operator made, and this one does not watch.
pub(crate) fn other_kinds(context: &KindContext, document: &Document) -> Vec<KindRef> {
    let kinds = document.kinds.iter().filter_map(|kind| KindRef::from_stored(kind));
    kinds.filter(|kind| context.child_stores.iter().all(|store| store.kind.id() != kind.id())).collect()
}

/// For a parent whose delete handlers are done. Its children lose their protection, and some are deleted.
pub(crate) async fn release_all(
    context: &KindContext,
    object: &Object,
    other_kinds: &[KindRef],
    cascade: Cascade,
) -> Result<(), ApiError> {
    let value = object.value_within_limit().0;
    let parent = Parent::new(&context.config, &value);
    // By UID, as a new parent of this name may have children already.
    let selector = format!("{}={}", parent.names.parent_uid, object.uid);
    let unwatched = |kind: &KindRef| Store::new(kind.clone(), Default::default(), &context.cluster.scope.literal());
    for store in &context.child_stores.iter().cloned().chain(other_kinds.iter().map(unwatched)).collect::<Vec<_>>() {
        // From the server, as the cache may lack a child whose creation was never confirmed.
        let (objects, mut children) = (context.cluster.objects(store.resolved_kind()), Vec::new());
        for namespace in store.namespaces.iter().map(Option::as_deref) {
            match objects.list(namespace, &selector, |child| children.push(child)).await {
                Ok(_) => {}
                // Its objects went with their CRD.
                Err(error) if error.is(404) => {}
                // A namespace that was deleted took our Role with it. It must not hold the parents of all others.
                Err(error) if error.is(403) && is_elsewhere_and_unseen(store, namespace, object) => {
                    let message = format!("any child in that namespace is left behind: {error}");
                    context.warn(object, "ChildKept", namespace.unwrap_or_default(), &message);
                }
                Err(error) => return Err(error),
            }
        }
        for child in children {
            let delete = goes_with_parent(&parent, &child.key, &child.value()?, cascade).then_some(Cascade::Delete);
            release(&context.cluster, &parent, store, &child, delete, |_| {}).await?;
        }
    }
    Ok(())
}

/// Whether `namespace` is not the parent's, and the cache has never had its children.
fn is_elsewhere_and_unseen(store: &Store, namespace: Option<&str>, parent: &Object) -> bool {
    namespace.is_some() && namespace != parent.key.namespace() && !store.is_usable(namespace)
}

/// Takes our protection off `child`. With `delete` it also deletes it, unless its ownership changes meanwhile.
///
/// `changed` is called with each version that this writes, and with `None` when the child is gone.
pub(super) async fn release(
    cluster: &Cluster,
    parent: &Parent<'_>,
    store: &Arc<Store>,
    child: &Arc<Object>,
    delete: Option<Cascade>,
    changed: impl Fn(Option<u64>),
) -> Result<(), ApiError> {
    let (objects, stores) = (cluster.objects(store.resolved_kind()), &cluster.stores);
    if delete.is_some() {
        stores.beside(store).for_each(|store| store.will_delete(child));
    }
    let standing = |value: &Value| (parent.ownership(&child.key, value), parent.keeps(value));
    let before = standing(&child.value()?);
    let (mut newest, mut tries) = (Some(child.clone()), 0..MAX_TRIES);
    while let Some(version) = newest.filter(|newest| newest.uid == child.uid) {
        tries.next().ok_or(ApiError::Contended)?;
        let value = version.value()?;
        let unprotect = removing_finalizers(&value, &[&parent.names.protection]);
        let reply = match &unprotect {
            Some(patch) => {
                objects.merge(&child.key, Endpoint::Main, patch, false).await.map(|written| Some(written.object))
            }
            None => match delete.filter(|_| standing(&value) == before) {
                Some(cascade) => objects.delete(&version, cascade).await,
                None => return Ok(()),
            },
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
    if delete.is_some() {
        stores.beside(store).for_each(|store| store.deleted(child));
        changed(None);
    }
    Ok(())
}
