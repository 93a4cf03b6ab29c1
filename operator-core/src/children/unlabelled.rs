//! Labels the children that a Kopf operator made, so that our watches see them.

use super::ownership::{Parent, is_copy};
use crate::{
    client::{error::ApiError, objects::Endpoint},
    context::kind::KindContext,
    object::{
        cached::{Key, Object},
        json,
        kind::KindRef,
    },
};
use serde_json::Value;
use std::{collections::HashMap, sync::Arc};
use tokio::sync::OnceCell;

/// By their owner's UID, the objects of the child kinds that lack our label: the index of their store, and their key.
type ByOwner = HashMap<String, Vec<(usize, Key)>>;

/// One listing serves all parents: Kopf has stopped, so it makes no more children.
#[derive(Default)]
pub(crate) struct UnlabelledChildren(OnceCell<ByOwner>);

impl UnlabelledChildren {
    pub(crate) async fn label(&self, context: &KindContext, parent: &Value) -> Result<(), ApiError> {
        let parent = Parent::new(&context.config, parent);
        let by_owner = self.0.get_or_try_init(|| list(context)).await?;
        for (store, key) in by_owner.get(json::text(&parent.object["metadata"]["uid"])).into_iter().flatten() {
            let store = &context.child_stores[*store];
            let objects = context.cluster.objects(store.resolved_kind());
            let Some(child) = objects.get(key).await? else { continue };
            let child = child.value()?;
            if parent.may_be_kopfs(&child) && !is_copy(key, &child, parent.names) {
                let linked = objects.merge(key, Endpoint::Main, &parent.link(key, &child, false), false).await?;
                context.cluster.stores.written(store, &linked.object);
            }
        }
        Ok(())
    }
}

async fn list(context: &KindContext) -> Result<ByOwner, ApiError> {
    let (mut by_owner, unlabelled) = (ByOwner::new(), format!("!{}", context.config.names.parent));
    for (at, store) in context.child_stores.iter().enumerate() {
        let kind = KindRef { metadata_only: true, ..store.resolved_kind().clone() };
        for namespace in &store.namespaces {
            let note = |child: Arc<Object>| {
                let value = child.value().unwrap_or_default();
                let owners = json::items(&value["metadata"]["ownerReferences"]).iter();
                for owner in owners.filter(|owner| owner["kind"] == context.config.kind.name()) {
                    by_owner.entry(json::text(&owner["uid"]).to_owned()).or_default().push((at, child.key.clone()));
                }
            };
            match context.cluster.objects(&kind).list(namespace.as_deref(), &unlabelled, note).await {
                Err(error) if error.is(404) => {}
                listed => drop(listed?),
            }
        }
    }
    Ok(by_owner)
}
