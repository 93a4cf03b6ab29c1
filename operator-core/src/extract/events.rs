//! `Events`: Kubernetes Events about the handled object.

use super::{Extract, Invocation};
use crate::{client::events::Event, config::needs::Needs, error::Result, invoke::attempt::Attempt};
use std::{fmt::Display, sync::Arc};

/// Posts Events that `kubectl describe` shows with the object. They go out in the background, and repeats are counted.
#[derive(Clone)]
pub struct Events(Arc<Attempt>);

impl Events {
    /// Posts a Normal Event. `reason` is one word in upper camel case, like `Scaled`.
    pub fn normal(&self, reason: &str, message: impl Display) {
        self.post(false, reason, &message);
    }

    /// Posts a Warning Event.
    pub fn warning(&self, reason: &str, message: impl Display) {
        self.post(true, reason, &message);
    }

    fn post(&self, warning: bool, reason: &str, message: &impl Display) {
        let (context, message) = (self.0.context(), &self.0.redact_and_shorten(message));
        let topic = &format!("{warning} {message}");
        context.cluster.post(&Event {
            kind: &context.config.kind,
            object: &self.0.object,
            warning,
            reason,
            topic,
            message,
        });
    }
}

#[diagnostic::do_not_recommend]
impl<K> Extract<K> for Events {
    fn declare(needs: &mut Needs) {
        needs.events = true;
    }

    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        Ok(Self(invocation.attempt.clone()))
    }
}
