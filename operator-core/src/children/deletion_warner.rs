//! Warns when someone deletes a child that `Children::create` made, because nothing brings it back.

use super::ownership::{MadeBy, Origin};
use crate::{
    cache::{
        store::{Listener, Store, Update},
        subscribers::Topic,
    },
    context::kind::KindContext,
    object::{cached::Object, json, kind::KindRef},
};
use std::sync::Arc;

pub(crate) struct ChildDeletionWarner {
    context: Arc<KindContext>,
    kind: KindRef,
}

impl ChildDeletionWarner {
    /// They listen for as long as they are kept.
    pub(crate) fn listen(context: &Arc<KindContext>) -> Vec<Arc<Self>> {
        let listen = |store: &Arc<Store>| {
            let mourner = Arc::new(Self { context: context.clone(), kind: store.kind.clone() });
            store.listen(&mourner, |_| {});
            mourner
        };
        context.child_stores.iter().map(listen).collect()
    }

    async fn mourn(&self, child: &Object) -> Option<()> {
        let (context, value) = (&self.context, child.value().ok()?);
        let origin =
            Origin::of(&value, &context.kind_config.names).filter(|origin| origin.made_by == MadeBy::Create)?;
        let uid = json::text(&value["metadata"]["labels"][&context.kind_config.names.parent_uid]);
        let parent = context.store.read(&Topic::Uid(uid.into())).pop().filter(|parent| !parent.terminating)?;
        // The parent's own deletion may not have reached its cache, and the child may only have lost its label.
        context
            .objects(&context.store.kind)
            .get(&parent.key)
            .await
            .ok()?
            .filter(|live| live.uid == parent.uid && !live.terminating)?;
        if context.objects(&self.kind).get(&child.key).await.ok()?.is_some_and(|live| live.uid == child.uid) {
            return None;
        }
        let message = format!(
            "{} {}, which {} created, was deleted and is not restored. To keep a child in place, return it from a #[child]",
            self.kind.name(),
            child.key,
            origin.handler
        );
        context.span(&parent.key, None).in_scope(|| tracing::warn!("{message}"));
        context.warn(&parent, "ChildDeleted", &child.key.to_string(), &message);
        Some(())
    }
}

impl Listener for ChildDeletionWarner {
    fn update(self: Arc<Self>, update: &Update<'_>) {
        if let Update::Removed { object, by_us: false, .. } = update
            && object.parent.is_some()
        {
            let (child, cluster) = (Arc::clone(object), self.context.cluster.clone());
            tokio::spawn(async move { cluster.stopping.run_until_cancelled(self.mourn(&child)).await });
        }
    }
}
