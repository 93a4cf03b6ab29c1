//! Warns when someone deletes a child that `Children::create` made, because nothing brings it back.

use crate::{
    cache::{
        store::{Listener, Store, Update},
        subscribers::Topic,
    },
    model::{
        child::{Maker, Origin},
        json,
        kind::KindRef,
        object::Object,
    },
    run::served::Served,
};
use std::sync::Arc;

pub(super) struct Mourner {
    served: Arc<Served>,
    kind: KindRef,
}

impl Mourner {
    /// They listen for as long as they are kept.
    pub(super) fn listen(served: &Arc<Served>) -> Vec<Arc<Self>> {
        let listen = |store: &Arc<Store>| {
            let mourner = Arc::new(Self { served: served.clone(), kind: store.kind.clone() });
            store.listen(&mourner, |_| {});
            mourner
        };
        served.child_stores.iter().map(listen).collect()
    }

    async fn mourn(&self, child: &Object) -> Option<()> {
        let (served, value) = (&self.served, child.value().ok()?);
        let origin = Origin::of(&value, &served.rules.names).filter(|origin| origin.maker == Maker::Create)?;
        let uid = json::text(&value["metadata"]["labels"][&served.rules.names.parent_uid]);
        let parent = served.store.read(&Topic::Uid(uid.into())).pop().filter(|parent| !parent.terminating)?;
        // The parent's own deletion may not have reached its cache, and the child may only have lost its label.
        served
            .objects(&served.store.kind)
            .get(&parent.key)
            .await
            .ok()?
            .filter(|live| live.uid == parent.uid && !live.terminating)?;
        if served.objects(&self.kind).get(&child.key).await.ok()?.is_some_and(|live| live.uid == child.uid) {
            return None;
        }
        let message = format!(
            "{} {}, which {} created, was deleted and is not restored. To keep a child in place, return it from a #[child]",
            self.kind.name(),
            child.key,
            origin.handler
        );
        served.span(&parent.key, None).in_scope(|| tracing::warn!("{message}"));
        served.warn(&parent, "ChildDeleted", &child.key.to_string(), &message);
        Some(())
    }
}

impl Listener for Mourner {
    fn update(self: Arc<Self>, update: &Update<'_>) {
        if let Update::Removed { object, by_us: false, .. } = update
            && object.parent.is_some()
        {
            let (child, env) = (Arc::clone(object), self.served.env.clone());
            tokio::spawn(async move { env.stopping.run_until_cancelled(self.mourn(&child)).await });
        }
    }
}
