//! What all requests share.

use super::catalog::Catalog;
use crate::{
    cache::store::Store,
    client::connection::Connection,
    config::needs::Needs,
    error::{Error, Result},
    extract::global::Global,
};
use futures::FutureExt;
use serde_json::{Value, json};
use std::{any::TypeId, sync::Arc};
use tokio::sync::{OnceCell, watch};

pub(super) struct WebhookState {
    pub(super) catalog: Arc<Catalog>,
    pub(super) connection: Arc<Connection>,
    pub(super) dependencies: watch::Receiver<Dependencies>,
    pub(super) own_user: OnceCell<String>,
}

/// What extractors are made from. It grows as the operator starts, which may itself take webhooks.
#[derive(Clone)]
pub(crate) struct Dependencies {
    pub(crate) global: Global,
    /// By its table's type, the store that fills each index.
    pub(crate) indexes: Vec<(TypeId, Arc<Store>)>,
}

impl WebhookState {
    /// Who the API server takes this operator for. Everyone may ask that.
    pub(super) async fn own_user(&self) -> Option<&String> {
        let ask = async || {
            let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
            let reviews = kube::core::Request::new("/apis/authentication.k8s.io/v1/selfsubjectreviews");
            let request = reviews.create(&Default::default(), review.to_string().into()).ok()?;
            let reply: Value = serde_json::from_slice(&self.connection.send(request).await.ok()?.body).ok()?;
            reply["status"]["userInfo"]["username"].as_str().map(str::to_owned)
        };
        self.own_user.get_or_try_init(|| ask().map(|name| name.ok_or(()))).await.ok()
    }

    /// Waits until the states are there and the indexes are full: half an index would give wrong verdicts.
    pub(super) async fn global(&self, needs: &Needs) -> Result<Global> {
        let are_enough = |dependencies: &Dependencies| {
            needs.states.iter().all(|(state, _)| dependencies.global.states.contains(*state))
                && (needs.indexes.is_empty() || !dependencies.indexes.is_empty())
        };
        let dependencies =
            self.dependencies.clone().wait_for(are_enough).await.map(|dependencies| dependencies.clone());
        let dependencies = dependencies.map_err(|_| Error::retry("the operator is stopping; try again"))?;
        for (table, store) in &dependencies.indexes {
            if needs.indexes.iter().any(|(needed, _)| needed == table) {
                store.until_usable(None).await;
            }
        }
        Ok(dependencies.global)
    }
}
