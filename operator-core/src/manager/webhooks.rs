//! The webhook server's place in a run. Without the cargo feature it does nothing.

#![cfg_attr(not(feature = "webhooks"), allow(unused_variables))]

use super::{definition::OperatorDefinition, watches::Watches};
#[cfg(feature = "webhooks")]
use crate::webhook::{serving::Serving, state::Dependencies};
use crate::{error::OperatorError, extract::global::Global};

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

    /// Hands over the start-up handlers' states and the indexes, once those follow their stores.
    pub(super) fn set_dependencies(&self, watches: &Watches, global: &Global) {
        #[cfg(feature = "webhooks")]
        if let Some(serving) = &self.serving {
            serving.set_dependencies(Dependencies { global: global.clone(), indexes: watches.stores.indexes.clone() });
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
