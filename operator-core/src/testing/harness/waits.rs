//! Waiting for the operator, with a time limit.

use super::{Harness, running::Running};
use crate::{
    object::{
        conditions,
        kind::{Kind, decode},
    },
    testing::polling::Polling,
};
use serde_json::Value;

impl Harness {
    /// Waits until the object exists and passes `condition`.
    pub async fn wait_for<K: Kind<DynamicType = ()>>(&self, name: &str, condition: impl Fn(&K) -> bool) -> K {
        self.wait_on::<K, _>(name, "to pass the condition", |object| self.typed(object?).ok().filter(&condition)).await
    }

    /// The same on the object's JSON.
    pub async fn wait_for_json<K: Kind<DynamicType = ()>>(
        &self,
        name: &str,
        condition: impl Fn(&Value) -> bool,
    ) -> Value {
        self.wait_on::<K, _>(name, "to pass the condition", |object| object.filter(|object| condition(object)).cloned())
            .await
    }

    /// Waits until an object of a `#[crd]` kind is `Ready` in its newest generation.
    pub async fn wait_ready<K: Kind<DynamicType = ()>>(&self, name: &str) -> K {
        let is_ready = |object: &&Value| {
            let ready = conditions::find(&object["status"]["conditions"], "Ready");
            ready.is_some_and(|ready| ready["status"] == "True")
                && object["status"]["observedGeneration"] == object["metadata"]["generation"]
        };
        self.wait_on::<K, _>(name, "to be Ready", |object| decode(object.filter(is_ready)?).ok()).await
    }

    /// Waits until the object does not exist.
    pub async fn wait_gone<K: Kind<DynamicType = ()>>(&self, name: &str) {
        self.wait_on::<K, _>(name, "to go", |object| object.is_none().then_some(())).await;
    }

    /// Waits until the operator has seen everything that is in the cluster, and has nothing to do about it right now.
    /// After this, a handler that has not run is not merely late.
    pub async fn settle(&self) {
        let monitor =
            &self.running.as_ref().expect("the operator is not running, so it cannot settle; call `run` first").monitor;
        self.wait_until("the operator is at rest", async || monitor.is_at_rest(&self.admin).await).await;
    }

    /// Waits until `condition` holds. `what` describes it in the message of a time-out.
    pub async fn wait_until(&self, what: &str, mut condition: impl AsyncFnMut() -> bool) {
        if self.poll(async || condition().await.then_some(())).await.is_none() {
            panic!("timed out waiting until {what}\n\n{}", self.diagnosis(None).await);
        }
    }

    async fn wait_on<K: Kind<DynamicType = ()>, T>(
        &self,
        name: &str,
        what: &str,
        pick: impl Fn(Option<&Value>) -> Option<T>,
    ) -> T {
        if let Some(found) = self.poll(async || pick(self.get_json::<K>(name).await.as_ref())).await {
            return found;
        }
        let (kind, key) = self.locate::<K>(name);
        let mismatch = self.get_json::<K>(name).await.and_then(|object| decode::<K>(&object).err());
        let mismatch =
            mismatch.map(|mismatch| format!(": {}", mismatch.describe(self.is_sensitive(&kind)))).unwrap_or_default();
        let headline = format!("timed out waiting for {} {name} {what}{mismatch}", kind.name());
        panic!("{headline}\n\n{}", self.diagnosis(Some((kind, key))).await);
    }

    async fn poll<T>(&self, mut look: impl AsyncFnMut() -> Option<T>) -> Option<T> {
        let mut polling = Polling::within(self.timeout);
        loop {
            if let Some(error) = self.running.as_ref().and_then(Running::failure) {
                panic!("the operator has stopped: {error}");
            }
            let found = look().await;
            if found.is_some() || !polling.again().await {
                return found;
            }
        }
    }
}
