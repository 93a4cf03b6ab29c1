//! What the two controllers on kube-runtime have in common. They keep no progress, take no Lease and log only errors.
//!
//! With `BENCH_VARIANT=tuned`, the peer drops `managedFields` from its caches, skips an apply whose hash is unchanged,
//! and writes `Ready` and `observedGeneration`.

use futures::{Stream, StreamExt};
use k8s_openapi::{NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::Condition, jiff::Timestamp};
use kube::{
    Api, Client, CustomResourceExt, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{Config, Controller, WatchStreamExt, controller::Action, reflector, watcher},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use std::{env, error::Error, fmt::Debug, sync::Arc, time::Duration};

pub(crate) trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

impl<K> Kind for K where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Status {
    size: Option<i32>,
    observed_generation: Option<i64>,
    conditions: Option<Vec<Condition>>,
}

#[derive(Clone)]
pub(crate) struct Peer {
    pub(crate) client: Client,
    pub(crate) is_tuned: bool,
}

impl Peer {
    pub(crate) fn api<K: Kind>(&self, beside: &impl Kind) -> Api<K> {
        Api::namespaced(self.client.clone(), &beside.namespace().unwrap_or_default())
    }

    pub(crate) fn controller<K: Kind>(&self) -> Controller<K> {
        let controller = match self.is_tuned {
            false => Controller::new(Api::all(self.client.clone()), watcher::Config::default()),
            true => {
                let (store, events) = self.lean_cache(watcher::Config::default());
                Controller::for_stream(events.applied_objects(), store)
            }
        };
        controller.with_config(Config::default().concurrency(32)).shutdown_on_signal()
    }

    pub(crate) fn lean_cache<K: Kind>(
        &self,
        config: watcher::Config,
    ) -> (reflector::Store<K>, impl Stream<Item = watcher::Result<watcher::Event<K>>> + use<K>) {
        let (store, writer) = reflector::store();
        let events = watcher(Api::<K>::all(self.client.clone()), config).default_backoff();
        (store, events.modify(|object| object.meta_mut().managed_fields = None).reflect(writer))
    }

    /// Sends nothing if the status is right.
    pub(crate) async fn set_size<K: Kind>(
        &self,
        object: &K,
        old: Option<&Status>,
        size: Option<i32>,
    ) -> kube::Result<()> {
        let generation = object.meta().generation;
        if old.is_some_and(|old| old.size == size && (!self.is_tuned || old.observed_generation == generation)) {
            return Ok(());
        }
        let mut status = json!({"size": size});
        if self.is_tuned {
            let since = old.and_then(|old| Some(old.conditions.as_ref()?.first()?.last_transition_time.0));
            let since = since.unwrap_or_else(Timestamp::now).strftime("%FT%TZ").to_string();
            status["observedGeneration"] = generation.into();
            status["conditions"] = json!([{
                "type": "Ready", "status": "True", "reason": "Reconciled", "message": "",
                "observedGeneration": generation, "lastTransitionTime": since,
            }]);
        }
        let patch = Patch::Merge(json!({"status": status}));
        self.api::<K>(object).patch_status(&object.name_any(), &PatchParams::default(), &patch).await.map(drop)
    }
}

pub(crate) async fn drive<K: Kind, C: Send + Sync + 'static, E: Error + Send + 'static, W>(
    controller: Controller<K>,
    reconcile: fn(Arc<K>, Arc<C>) -> W,
    context: C,
) where
    W: Future<Output = Result<Action, E>> + Send + 'static,
{
    let outcomes = controller.run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(1)), Arc::new(context));
    outcomes.for_each(async |outcome| outcome.err().into_iter().for_each(|error| eprintln!("{error}"))).await;
}

/// Prints the CRD of `K` for the argument `crd`, and otherwise runs the controller.
pub(crate) async fn main<K: CustomResourceExt>(run: impl AsyncFnOnce(Peer)) -> Result<(), Box<dyn Error>> {
    if env::args().nth(1).as_deref() == Some("crd") {
        println!("{}", serde_json::to_string(&K::crd())?);
        return Ok(());
    }
    let is_tuned = env::var("BENCH_VARIANT").is_ok_and(|variant| variant == "tuned");
    run(Peer { client: Client::try_default().await?, is_tuned }).await;
    Ok(())
}
