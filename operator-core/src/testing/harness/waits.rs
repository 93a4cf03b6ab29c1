//! Waiting for the operator, with a time limit.

use super::Harness;
use crate::{
    object::{
        conditions, json,
        kind::{Kind, decode},
    },
    testing::{
        must::{fail, for_caller},
        polling::Polling,
    },
};
use serde_json::Value;

impl Harness {
    /// Waits until the object exists and passes `condition`.
    #[track_caller]
    pub fn wait_for<K: Kind<DynamicType = ()>>(
        &self,
        name: &str,
        condition: impl Fn(&K) -> bool,
    ) -> impl Future<Output = K> {
        for_caller(async move {
            self.wait_on::<K, _>(name, "to pass the condition", |object| self.typed(object?).ok().filter(&condition))
                .await
        })
    }

    /// The same on the object's JSON.
    #[track_caller]
    pub fn wait_for_json<K: Kind<DynamicType = ()>>(
        &self,
        name: &str,
        condition: impl Fn(&Value) -> bool,
    ) -> impl Future<Output = Value> {
        for_caller(async move {
            self.wait_on::<K, _>(name, "to pass the condition", |object| {
                object.filter(|object| condition(object)).cloned()
            })
            .await
        })
    }

    /// Waits until an object of a `#[crd]` kind is `Ready` in its newest generation. After
    /// [`fail_fast`](Self::fail_fast), it fails as soon as that generation is `Stalled`.
    #[track_caller]
    pub fn wait_ready<K: Kind<DynamicType = ()>>(&self, name: &str) -> impl Future<Output = K> {
        for_caller(async move {
            let pick = |object: Option<&Value>| {
                let object = object
                    .filter(|object| object["status"]["observedGeneration"] == object["metadata"]["generation"])?;
                let holding = |type_| {
                    conditions::find(&object["status"]["conditions"], type_).filter(|found| found["status"] == "True")
                };
                match holding(conditions::STALLED).filter(|_| self.fails_fast) {
                    Some(stalled) => Some(Err(json::text(&stalled["message"]).to_owned())),
                    None => holding("Ready").and_then(|_| decode(object).ok()).map(Ok),
                }
            };
            match self.wait_on::<K, _>(name, "to be Ready", pick).await {
                Ok(ready) => ready,
                Err(why) => {
                    let (kind, key) = self.locate::<K>(name);
                    let headline = format!("{} {name} is Stalled, and will not get Ready: {why}", kind.name());
                    fail(format!("{headline}\n\n{}", self.diagnosis(Some((kind, key))).await))
                }
            }
        })
    }

    /// Waits until the object does not exist.
    #[track_caller]
    pub fn wait_gone<K: Kind<DynamicType = ()>>(&self, name: &str) -> impl Future<Output = ()> {
        for_caller(async move {
            self.wait_on::<K, _>(name, "to go", |object| object.is_none().then_some(())).await;
        })
    }

    /// Waits until the operator has seen everything that is in the cluster, and has nothing to do about it right now.
    /// After this, a handler that has not run is not merely late.
    #[track_caller]
    pub fn settle(&self) -> impl Future<Output = ()> {
        for_caller(async move {
            let monitor = self
                .monitor()
                .unwrap_or_else(|| fail("the operator is not running, so it cannot settle; call `run` first"));
            self.wait_until("the operator is at rest", async || monitor.is_at_rest(&self.admin).await).await;
        })
    }

    /// Waits until `condition` holds. `what` describes it in the message of a time-out.
    #[track_caller]
    pub fn wait_until(&self, what: &str, mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
        for_caller(async move {
            if self.poll(async || condition().await.then_some(())).await.is_none() {
                fail(format!("timed out waiting until {what}\n\n{}", self.diagnosis(None).await));
            }
        })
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
        fail(format!("{headline}\n\n{}", self.diagnosis(Some((kind, key))).await));
    }

    async fn poll<T>(&self, mut look: impl AsyncFnMut() -> Option<T>) -> Option<T> {
        let mut polling = Polling::within(self.timeout);
        loop {
            if let Some(error) = self.failure() {
                fail(format_args!("the operator has stopped: {error}"));
            }
            let found = look().await;
            if found.is_some() || !polling.again().await {
                return found;
            }
        }
    }
}
