//! The App controller: three children, and a copy of the Deployment's replicas.

#[path = "../app_children.rs"]
mod app_children;
mod shared;

use crate::shared::{Kind, Peer, Status, drive};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};
use kube::{
    Api, CustomResource, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{
        Controller, WatchStreamExt,
        controller::Action,
        reflector::{ObjectRef, Store},
        watcher,
    },
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

const LABEL: &str = "bench.example.com/managed";
const HASH: &str = "bench.example.com/hash";

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "bench.example.com", version = "v1", kind = "App", namespaced, status = "Status")]
struct AppSpec {
    size: i32,
    settings: BTreeMap<String, String>,
}

/// Only the tuned peer has caches of its children.
struct Context {
    peer: Peer,
    maps: Option<Store<ConfigMap>>,
    services: Option<Store<Service>>,
    deployments: Option<Store<Deployment>>,
}

async fn apply<K: Kind>(peer: &Peer, cache: Option<&Store<K>>, app: &App, mut child: K) -> kube::Result<Arc<K>> {
    let (name, metadata) = (app.name_any(), child.meta_mut());
    (metadata.name, metadata.namespace) = (Some(name.clone()), app.namespace());
    metadata.owner_references = Some(Vec::from_iter(app.controller_owner_ref(&())));
    child.labels_mut().insert(LABEL.into(), "true".into());
    if let Some(cache) = cache {
        let text = serde_json::to_vec(&child).map_err(kube::Error::SerdeError)?;
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(text).to_string();
        // It fails only when the controller stops.
        let _ = cache.wait_until_ready().await;
        if let Some(live) =
            cache.get(&ObjectRef::from_obj(&child)).filter(|live| live.annotations().get(HASH) == Some(&hash))
        {
            return Ok(live);
        }
        child.annotations_mut().insert(HASH.into(), hash);
    }
    peer.api(app).patch(&name, &PatchParams::apply("bench").force(), &Patch::Apply(&child)).await.map(Arc::new)
}

async fn reconcile(app: Arc<App>, context: Arc<Context>) -> kube::Result<Action> {
    let (Context { peer, maps, services, deployments }, name) = (&*context, app.name_any());
    apply(peer, maps.as_ref(), &app, app_children::config_map(&app.spec.settings)).await?;
    apply(peer, services.as_ref(), &app, app_children::service(&name)).await?;
    let deployment = apply(peer, deployments.as_ref(), &app, app_children::deployment(&name, app.spec.size)).await?;
    peer.set_size(&*app, app.status.as_ref(), deployment.spec.replicas).await?;
    Ok(Action::await_change())
}

fn owning<K: Kind>(peer: &Peer, controller: Controller<App>) -> (Controller<App>, Option<Store<K>>) {
    let config = watcher::Config::default().labels(LABEL);
    if !peer.is_tuned {
        return (controller.owns(Api::<K>::all(peer.client.clone()), config), None);
    }
    let (store, events) = peer.lean_cache(config);
    (controller.owns_stream(events.touched_objects()), Some(store))
}

async fn run(peer: Peer) {
    let (controller, maps) = owning(&peer, peer.controller());
    let (controller, services) = owning(&peer, controller);
    let (controller, deployments) = owning(&peer, controller);
    drive(controller, reconcile, Context { peer, maps, services, deployments }).await;
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    shared::main::<App>(run).await
}
