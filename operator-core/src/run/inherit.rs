//! Labels the children that a Kopf operator made, so that our watches see them.

use super::served::Served;
use crate::{
    api::{error::ApiError, objects::Endpoint},
    model::{
        child::{Kinship, Parent},
        json,
        kind::KindRef,
        object::{Key, Object},
    },
};
use serde_json::Value;
use std::{collections::HashMap, sync::Arc};

/// The unlabelled objects of the child kinds, as an index of their store and a key, by their owner's UID.
pub(crate) type Heirs = HashMap<String, Vec<(usize, Key)>>;

pub(super) async fn inherit(served: &Served, parent: &Value) -> Result<(), ApiError> {
    let parent = Parent { kind: &served.rules.kind, names: &served.rules.names, object: parent };
    // One listing serves all parents: Kopf has stopped, so no more of its children come.
    let heirs = served.heirs.get_or_try_init(|| list_heirs(served)).await?;
    for (store, key) in heirs.get(json::text(&parent.object["metadata"]["uid"])).into_iter().flatten() {
        let store = &served.child_stores[*store];
        let objects = served.objects(&store.kind);
        let Some(child) = objects.get(key).await? else { continue };
        let child = child.value().map_err(ApiError::Unanswered)?;
        if parent.kinship(key, &child) == Kinship::Estranged {
            let linked = objects.merge(key, Endpoint::Main, &parent.link(key, &child), false).await?;
            served.env.stores.written(store, &linked.object);
        }
    }
    Ok(())
}

async fn list_heirs(served: &Served) -> Result<Heirs, ApiError> {
    let (mut heirs, unlabelled) = (Heirs::new(), format!("!{}", served.rules.names.parent));
    for (at, store) in served.child_stores.iter().enumerate() {
        let kind = KindRef { metadata_only: true, ..store.kind.clone() };
        for namespace in &store.namespaces {
            let note = |child: Arc<Object>| {
                let value = child.value().unwrap_or_default();
                for owner in json::items(&value["metadata"]["ownerReferences"])
                    .iter()
                    .filter(|owner| owner["kind"] == served.rules.kind.name())
                {
                    heirs.entry(json::text(&owner["uid"]).to_owned()).or_default().push((at, child.key.clone()));
                }
            };
            served.objects(&kind).list(namespace.as_deref(), &unlabelled, note).await?;
        }
    }
    Ok(heirs)
}
