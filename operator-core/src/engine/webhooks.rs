//! The webhook server's place in a run. Without the cargo feature it does nothing.

#![cfg_attr(not(feature = "webhooks"), allow(unused_variables))]

use super::{blueprint::Blueprint, watches::Watches};
#[cfg(feature = "webhooks")]
use crate::webhook::{serving::Serving, site::Supplies};
use crate::{extract::global::Global, model::error::OperatorError};

pub(super) struct Webhooks {
    #[cfg(feature = "webhooks")]
    serving: Option<Serving>,
}

impl Webhooks {
    /// Comes before the start-up handlers and the watches, whose own requests may need them.
    pub(super) async fn start(blueprint: &Blueprint, global: &Global) -> Result<Self, OperatorError> {
        Ok(Self {
            #[cfg(feature = "webhooks")]
            serving: Serving::start(&blueprint.webhooks, global).await?,
        })
    }

    /// Hands over the start-up handlers' states and the indexes, once those follow their stores.
    pub(super) fn supply(&self, blueprint: &Blueprint, watches: &Watches, global: &Global) {
        #[cfg(feature = "webhooks")]
        if let Some(serving) = &self.serving {
            let indexes = blueprint.indexes.iter().filter_map(|(index, rules)| {
                Some((index.table, watches.find(&rules.kind, &Default::default())?.clone()))
            });
            serving.supply(Supplies { global: global.clone(), indexes: indexes.collect() });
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
