//! The webhook server's place in a run. Without the cargo feature it does nothing.

#![cfg_attr(not(feature = "webhooks"), allow(unused_variables))]

use super::definition::OperatorDefinition;
#[cfg(feature = "webhooks")]
use crate::webhook::serving::Serving;
use crate::{context::cluster::Cluster, error::OperatorError, extract::global::Global};
use std::sync::Arc;

pub(super) struct Webhooks {
    #[cfg(feature = "webhooks")]
    serving: Option<Serving>,
}

impl Webhooks {
    /// Comes before the start-up handlers and the watches, whose own requests may need them.
    pub(super) async fn start(definition: &OperatorDefinition, global: &Global) -> Result<Self, OperatorError> {
        Ok(Self {
            #[cfg(feature = "webhooks")]
            serving: Serving::start(&definition.webhooks, global).await?,
        })
    }

    /// Hands over the start-up handlers' states and the stores, once the indexes follow those.
    pub(super) fn set_dependencies(&self, cluster: &Arc<Cluster>, global: &Global) {
        #[cfg(feature = "webhooks")]
        if let Some(serving) = &self.serving {
            serving.set_dependencies(Global { cluster: Some(cluster.clone()), ..global.clone() });
        }
    }

    /// Comes after the handlers' last writes.
    pub(super) async fn stop(self) {
        #[cfg(feature = "webhooks")]
        if let Some(serving) = self.serving {
            serving.stop().await;
        }
    }
}
