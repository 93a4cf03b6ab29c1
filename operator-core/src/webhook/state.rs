//! What all requests share.

use super::catalog::Catalog;
use crate::{
    client::connection::Connection,
    config::needs::Needs,
    error::{Error, Result},
    extract::global::Global,
};
use futures::FutureExt;
use serde_json::{Value, json};
use std::sync::Arc;
use tokio::sync::{OnceCell, watch};

pub(super) struct WebhookState {
    pub(super) catalog: Arc<Catalog>,
    pub(super) connection: Arc<Connection>,
    /// What extractors are made from. It grows as the operator starts, which may itself take webhooks.
    pub(super) dependencies: watch::Receiver<Global>,
    pub(super) own_user: OnceCell<String>,
}

impl WebhookState {
    /// Who the API server takes this operator for. Everyone may ask that.
    pub(super) async fn own_user(&self) -> Option<&String> {
        let ask = async || {
            let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
            let reviews = kube::core::Request::new("/apis/authentication.k8s.io/v1/selfsubjectreviews");
            let request = reviews.create(&Default::default(), review.to_string().into()).ok()?;
            let reply: Value = self.connection.send(request).await.ok()?.json().ok()?;
            reply["status"]["userInfo"]["username"].as_str().map(str::to_owned)
        };
        self.own_user.get_or_try_init(|| ask().map(|name| name.ok_or(()))).await.ok()
    }

    /// Waits until the states are there, and the indexes and caches are full: half of one would give wrong verdicts.
    pub(super) async fn global(&self, needs: &Needs) -> Result<Global> {
        let needs_cluster = !needs.indexes.is_empty() || needs.reads().next().is_some();
        let is_enough = |global: &Global| {
            needs.states.iter().all(|(state, _)| global.states.contains(*state))
                && (!needs_cluster || global.cluster.is_some())
        };
        let global = self.dependencies.clone().wait_for(is_enough).await.map(|global| global.clone());
        let global = global.map_err(|_| Error::retry("the operator is stopping; try again"))?;
        let stores: Vec<_> =
            global.cluster.iter().flat_map(|cluster| cluster.stores.read_whole(needs)).cloned().collect();
        for store in stores {
            store.until_usable(None).await;
        }
        Ok(global)
    }
}
