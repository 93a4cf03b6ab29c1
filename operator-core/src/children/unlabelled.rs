//! Labels the children that a Kopf operator made, so that our watches see them.

use super::ownership::{Ownership, Parent};
use crate::context::kind::KindContext;
use crate::{
    client::{error::ApiError, objects::Endpoint},
    object::{
        cached::{Key, Object},
        json,
        kind::KindRef,
    },
};
use serde_json::Value;
use std::{collections::HashMap, sync::Arc};

/// The unlabelled objects of the child kinds, as an index of their store and a key, by their owner's UID.
pub(crate) type UnlabelledChildren = HashMap<String, Vec<(usize, Key)>>;

pub(crate) async fn inherit(context: &KindContext, parent: &Value) -> Result<(), ApiError> {
    let parent = Parent { kind: &context.kind_config.kind, names: &context.kind_config.names, object: parent };
    // One listing serves all parents: Kopf has stopped, so no more of its children come.
    let heirs = context.heirs.get_or_try_init(|| list_heirs(context)).await?;
    for (store, key) in heirs.get(json::text(&parent.object["metadata"]["uid"])).into_iter().flatten() {
        let store = &context.child_stores[*store];
        let objects = context.objects(&store.kind);
        let Some(child) = objects.get(key).await? else { continue };
        let child = child.value().map_err(ApiError::Unanswered)?;
        if parent.ownership(key, &child) == Ownership::Unlinked {
            let linked = objects.merge(key, Endpoint::Main, &parent.link(key, &child), false).await?;
            context.cluster.stores.written(store, &linked.object);
        }
    }
    Ok(())
}

async fn list_heirs(context: &KindContext) -> Result<UnlabelledChildren, ApiError> {
    let (mut heirs, unlabelled) = (UnlabelledChildren::new(), format!("!{}", context.kind_config.names.parent));
    for (at, store) in context.child_stores.iter().enumerate() {
        let kind = KindRef { metadata_only: true, ..store.kind.clone() };
        for namespace in &store.namespaces {
            let note = |child: Arc<Object>| {
                let value = child.value().unwrap_or_default();
                for owner in json::items(&value["metadata"]["ownerReferences"])
                    .iter()
                    .filter(|owner| owner["kind"] == context.kind_config.kind.name())
                {
                    heirs.entry(json::text(&owner["uid"]).to_owned()).or_default().push((at, child.key.clone()));
                }
            };
            context.objects(&kind).list(namespace.as_deref(), &unlabelled, note).await?;
        }
    }
    Ok(heirs)
}
