//! The builds under test. Each handler's result is in the same write as its success.

use super::script::{Build, Script};
use crate::{
    histories::{
        family::Home,
        journal::{Ending, Entry, Given, Handler, token},
        world,
    },
    widget::{Widget, WidgetStatus},
};
use operator_core::{Extract, Invocation, Needs, prelude::*};
use std::{sync::Arc, time::Duration};

type World = world::World<Script>;

/// A Widget as the builds from before `colour` see it.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "sim.example.com", version = "v1", kind = "Widget", root = "Narrow", namespaced)]
#[kube(status = "WidgetStatus")]
struct NarrowSpec {
    size: Option<i32>,
}

pub(super) fn of(build: Build, operator: Operator) -> Operator {
    let mut operator = operator.only(if build.is_renamed { handlers![provision] } else { handlers![create] });
    operator = operator.only(if build.is_wide { handlers![wide::follow] } else { handlers![follow] });
    for (has, handler) in [(build.has_added, handlers![added]), (build.has_resize, handlers![resize])] {
        operator = if has { operator.only(handler) } else { operator };
    }
    operator.retired(build.retires_added.then_some("added"))
}

#[on_create]
async fn added(widget: &Widget, tools: Tools<Widget>) -> Result<()> {
    tools.attempt(Handler::Added, widget, false).await
}

#[on_create(labels = "on")]
async fn create(widget: &Widget, tools: Tools<Widget>) -> Result<()> {
    tools.attempt(Handler::Create, widget, false).await
}

#[on_create(labels = "on", was = "create")]
async fn provision(widget: &Widget, tools: Tools<Widget>) -> Result<()> {
    tools.attempt(Handler::Create, widget, false).await
}

#[on_field(spec.size)]
async fn resize(widget: &Widget, change: Change<i32>, tools: Tools<Widget>) -> Result<()> {
    tools.attempt(Handler::Resize, widget, change.interrupted()).await
}

#[on_field(spec)]
async fn follow(widget: &Narrow, tools: Tools<Narrow>) -> Result<()> {
    tools.attempt(Handler::Follow, widget, false).await
}

mod wide {
    use super::*;

    #[on_field(spec)]
    pub(super) async fn follow(widget: &Widget, tools: Tools<Widget>) -> Result<()> {
        tools.attempt(Handler::Follow, widget, false).await
    }
}

type StoreResult = dyn Fn(Home, &str, String) + Send + Sync;

struct Tools<K> {
    cx: Context,
    store_result: Box<StoreResult>,
    world: State<Arc<World>>,
    kind: std::marker::PhantomData<K>,
}

macro_rules! extract_tools {
    ($($kind:ty),*) => {$(
        impl Extract<$kind> for Tools<$kind> {
            fn declare(needs: &mut Needs) {
                <(Status<$kind>, Edit<$kind>) as Extract<$kind>>::declare(needs);
            }

            fn extract(call: &Invocation<$kind>) -> Result<Self> {
                let (cx, world, status, edit): (_, _, Status<$kind>, Edit<$kind>) = Extract::extract(call)?;
                let store_result = Box::new(move |home, id: &str, token: String| match home {
                    Home::Status => status.set(|status| drop(status.notes.insert(id.into(), token))),
                    Home::Annotation => edit.set_label(id, &token),
                });
                Ok(Self { cx, store_result, world, kind: Default::default() })
            }
        }
    )*};
}
extract_tools!(Widget, Narrow);

impl<K: Serialize + ResourceExt> Tools<K> {
    async fn attempt(&self, handler: Handler, widget: &K, interrupted: bool) -> Result<()> {
        let world: &World = &self.world;
        let (object, key, number) = (serde_json::to_value(widget)?, self.cx.idempotency_key(), self.cx.attempt());
        let attempt = world.note(Entry::Began(Given { handler, object, key, number, old: None, interrupted }));
        world.dawdle().await;
        let (ending, result) = match world.goes_wrong(world.script.trouble.handlers).then(|| world.chance(50)) {
            None => (Ending::Success, Ok(())),
            Some(true) => (Ending::Retry, Err(Error::retry("it failed"))),
            Some(false) => (Ending::Wait, Err(Error::wait(Duration::from_millis(700), "it waits"))),
        };
        if ending == Ending::Success {
            (self.store_result)(world.script.home, handler.id(), token(&widget.uid().unwrap(), attempt));
        }
        world.note(Entry::Ended { attempt, ending });
        result
    }
}
