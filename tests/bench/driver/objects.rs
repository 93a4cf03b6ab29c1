//! Makes and edits the objects of a workload, and watches for the operator's answers.

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Object, Patch},
    runtime::{WatchStreamExt, watcher},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};
use std::{
    collections::HashMap,
    time::{Duration, Instant},
};
use tokio::{sync::watch, task::JoinSet};

const FIRST_SIZE: i64 = 1;

/// The spec and the status, less what would only cost the driver time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Size {
    size: Option<i64>,
}

/// By name, for the objects that have a `status.size` and, where asked for, a finalizer.
type Sizes = HashMap<String, i64>;

pub(crate) struct Objects {
    api: Api<DynamicObject>,
    pub(crate) count: u32,
    sizes: watch::Receiver<Sizes>,
    _watching: JoinSet<()>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Workload {
    Widget,
    App,
}

impl Workload {
    pub(crate) fn kind(self) -> &'static str {
        match self {
            Self::Widget => "Widget",
            Self::App => "App",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Finalizer {
    Required,
    Optional,
}

pub(crate) fn name(number: u32) -> String {
    format!("object-{number:06}")
}

impl Objects {
    pub(crate) async fn create(client: &Client, workload: Workload, count: u32, finalizer: Finalizer) -> Result<Self> {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("bench.example.com", "v1", workload.kind()));
        let api = Api::<DynamicObject>::default_namespaced_with(client.clone(), &kind);
        let create = async |number: u32| {
            // No two values are alike, so nothing is saved by sharing or compressing them.
            let value = || std::iter::repeat_with(fastrand::alphanumeric).take(40).collect::<String>();
            let settings: Map<_, _> = (0..20).map(|key| (format!("key-{key:02}"), value().into())).collect();
            let spec = json!({"spec": {"size": FIRST_SIZE, "settings": settings}});
            api.create(&Default::default(), &DynamicObject::new(&name(number), &kind).data(spec)).await.map(drop)
        };
        stream::iter(0..count).map(create).buffer_unordered(16).try_collect::<()>().await?;

        let watched = Api::<Object<Size, Size>>::default_namespaced_with(client.clone(), &kind);
        let mut events = watcher(watched, watcher::Config::default()).default_backoff().boxed();
        while !matches!(events.try_next().await?, Some(watcher::Event::InitDone)) {}
        let (sender, sizes) = watch::channel(Sizes::new());
        let mut watching = JoinSet::new();
        watching.spawn(events.applied_objects().for_each(move |widget| {
            if let Ok(widget) = widget
                && let Some(size) = widget.status.as_ref().and_then(|status| status.size)
                && (finalizer == Finalizer::Optional || !widget.finalizers().is_empty())
            {
                sender.send_modify(|sizes| sizes.extend([(widget.name_any(), size)]));
            }
            async {}
        }));
        Ok(Self { api, count, sizes, _watching: watching })
    }

    pub(crate) fn handled(&self) -> usize {
        self.sizes.borrow().len()
    }

    pub(crate) async fn until_handled(&self, count: u32) -> Result<()> {
        self.until(|sizes| sizes.len() >= count as usize).await
    }

    pub(crate) async fn until_size(&self, number: u32, size: i64) -> Result<()> {
        let name = name(number);
        self.until(|sizes| sizes.get(&name) == Some(&size)).await
    }

    async fn until(&self, condition: impl Fn(&Sizes) -> bool) -> Result<()> {
        self.sizes.clone().wait_for(condition).await.map(drop).context("the driver's watch has ended")
    }

    /// Returns the time from sending the edit to seeing its status.
    pub(crate) async fn edit(&self, number: u32) -> Result<Duration> {
        let size = self.sizes.borrow().get(&name(number)).unwrap_or(&FIRST_SIZE) + 1;
        self.resize(number, size).await
    }

    pub(crate) async fn resize(&self, number: u32, size: i64) -> Result<Duration> {
        let (name, sent) = (name(number), Instant::now());
        self.api.patch(&name, &Default::default(), &Patch::Merge(json!({"spec": {"size": size}}))).await?;
        self.until_size(number, size).await?;
        Ok(sent.elapsed())
    }
}
