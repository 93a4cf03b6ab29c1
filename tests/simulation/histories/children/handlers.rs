//! The operator under test. Its handlers note when they begin and end, take their time, and fail now and then.

use super::{objects, script::Script};
use crate::{
    cluster::Key,
    histories::{
        journal::{Ending, Entry, Given, Handler},
        world,
    },
    widget::Widget,
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use operator_core::{AnyHandler, prelude::*};
use std::sync::Arc;

type World = world::World<Script>;

pub(super) fn code(handler: &Handler) -> impl IntoIterator<Item = AnyHandler> {
    match handler {
        Handler::Plain => handlers![plain],
        Handler::Protected => handlers![protected],
        Handler::Remote => handlers![remote],
        Handler::Tick => handlers![tick],
        Handler::Create => handlers![create],
        Handler::Cleanup => handlers![cleanup],
        _ => unreachable!("no script has {handler:?}"),
    }
}

#[child]
async fn plain(widget: &Widget, cx: Context, world: State<Arc<World>>) -> Result<Vec<ConfigMap>> {
    attempt(Handler::Plain, widget, &cx, &world).await
}

#[child(protect)]
async fn protected(widget: &Widget, cx: Context, world: State<Arc<World>>) -> Result<Vec<ConfigMap>> {
    attempt(Handler::Protected, widget, &cx, &world).await
}

#[child]
async fn remote(widget: &Widget, cx: Context, world: State<Arc<World>>) -> Result<Vec<ConfigMap>> {
    attempt(Handler::Remote, widget, &cx, &world).await
}

#[timer(idle = "200ms")]
async fn tick(widget: &Widget, cx: Context, world: State<Arc<World>>, maps: Children<ConfigMap>) -> Result<()> {
    let [remote, protected] = attempt(Handler::Tick, widget, &cx, &world).await?.try_into().unwrap();
    maps.apply(remote).await?;
    maps.protect().create(protected).await.map(drop)
}

#[on_create]
async fn create(widget: &Widget, cx: Context, world: State<Arc<World>>) -> Result<()> {
    attempt(Handler::Create, widget, &cx, &world).await?;
    // Always slow, so that deletions often come in the middle of a reconcile.
    world.linger().await;
    Ok(())
}

#[on_delete]
async fn cleanup(widget: &Widget, cx: Context, world: State<Arc<World>>, maps: Children<ConfigMap>) -> Result<()> {
    // It is not ours, so this must do nothing.
    maps.delete(&objects::foreign()[0].name).await?;
    attempt(Handler::Cleanup, widget, &cx, &world).await.map(drop)
}

/// Returns the children that `handler` wants.
async fn attempt(handler: Handler, widget: &Widget, cx: &Context, world: &World) -> Result<Vec<ConfigMap>> {
    let (object, key, number) = (serde_json::to_value(widget)?, cx.idempotency_key(), cx.attempt());
    let wanted = objects::wanted(handler, &object);
    let attempt = world.note(Entry::Began(Given { handler, object, key, number, old: None, interrupted: false }));
    world.dawdle().await;
    if world.goes_wrong(world.script.trouble.handlers / 2) {
        world.note(Entry::Ended { attempt, ending: Ending::Retry });
        return Err(Error::retry("it failed"));
    }
    world.note(Entry::Ended { attempt, ending: Ending::Success });
    let config_map = |key: Key| ConfigMap {
        metadata: ObjectMeta { name: Some(key.name), namespace: Some(key.namespace), ..Default::default() },
        data: Some([("colour".into(), widget.spec.colour.unwrap().to_string())].into()),
        ..Default::default()
    };
    Ok(wanted.into_iter().map(config_map).collect())
}
