//! Warns when someone deletes a child that `Children::create` made, because nothing brings it back.

use super::ownership::{MadeBy, Origin};
use crate::{
    cache::{
        store::{Listener, Store, Update},
        subscribers::Topic,
    },
    context::kind::KindContext,
    object::{
        cached::{Key, Object},
        json,
        kind::KindRef,
        names::Names,
        readiness,
    },
};
use serde_json::Value;
use std::sync::Arc;

pub(crate) struct ChildDeletionWarner {
    context: Arc<KindContext>,
    kind: KindRef,
    /// Whether this replica has the parent.
    is_ours: Arc<dyn Fn(&Key) -> bool + Send + Sync>,
}

impl ChildDeletionWarner {
    /// One for each kind of children. They listen for as long as they are kept.
    pub(crate) fn listen(
        context: &Arc<KindContext>,
        is_ours: impl Fn(&Key) -> bool + Send + Sync + 'static,
    ) -> Vec<Arc<Self>> {
        let is_ours = Arc::new(is_ours);
        let listen = |store: &Arc<Store>| {
            let warner =
                Arc::new(Self { context: context.clone(), kind: store.kind.clone(), is_ours: is_ours.clone() });
            store.listen(&warner, |_| {});
            warner
        };
        context.child_stores.iter().map(listen).collect()
    }

    async fn check(&self, child: &Object) -> Option<()> {
        let (context, value) = (&self.context, child.value().ok()?);
        let origin = Origin::of(&value, &context.config.names).filter(|origin| origin.made_by == MadeBy::Create)?;
        // A Job with a time to live is meant to go.
        (!readiness::has_finished(&self.kind, &value)).then_some(())?;
        let parent =
            live_parent(&context.store, &value, &context.config.names).filter(|parent| (self.is_ours)(&parent.key))?;
        // The parent's own deletion may not have reached its cache, and the child may only have lost its label.
        let on_server = context.cluster.objects(&context.store.kind).get(&parent.key).await.ok()?;
        on_server.filter(|live| live.uid == parent.uid && !live.terminating)?;
        if context.cluster.objects(&self.kind).get(&child.key).await.ok()?.is_some_and(|live| live.uid == child.uid) {
            return None;
        }
        let message = format!(
            "{} {}, which {} created, was deleted and is not restored. To keep a child in place, return it from a #[child]",
            self.kind.name(),
            child.key,
            origin.handler
        );
        context.warn(&parent, "ChildDeleted", &child.key.to_string(), &message);
        Some(())
    }
}

fn live_parent(parents: &Store, child: &Value, names: &Names) -> Option<Arc<Object>> {
    let uid = json::text(&child["metadata"]["labels"][&names.parent_uid]);
    parents.read(&Topic::Uid(uid.into())).pop().filter(|parent| !parent.terminating)
}

impl Listener for ChildDeletionWarner {
    fn update(self: Arc<Self>, update: &Update<'_>) {
        if let Update::Removed { object, by_us: false, .. } = update
            && object.parent.is_some()
        {
            let child = Arc::clone(object);
            tokio::spawn(async move { self.context.shutdown.stopping.run_until_cancelled(self.check(&child)).await });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::cached::Scanned;
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::json;

    #[test]
    fn finding_a_parent_copies_no_other_object_out_of_the_store() {
        let (kind, names) = (KindRef::of::<Pod>(), Names::new("op").unwrap());
        let parents = Store::new(kind.clone(), Default::default(), &[]);
        for number in 0..100 {
            let text = json!({"metadata": {"name": number.to_string(), "uid": format!("u{number}")}}).to_string();
            parents.written(&Arc::new(Scanned::new(&text).unwrap().into_object(&kind, &names)));
        }
        let child = json!({"metadata": {"labels": {&names.parent_uid: "u42"}}});
        assert_eq!(live_parent(&parents, &child, &names).unwrap().key.name(), "42");
        assert_eq!(parents.objects_read(), 1);
    }
}
