//! The operator under test. Its handlers note all that they get and do, and behave as the dice say.

use super::script::Script;
use crate::{
    cluster::Endpoint,
    histories::{
        journal::{Ending, Entry, Given, Handler, token},
        world,
    },
    widget::Widget,
};
use operator_core::{AnyHandler, Extract, Invocation, Needs, prelude::*};
use std::{sync::Arc, time::Duration};

type World = world::World<Script>;

pub(super) fn code(handler: &Handler) -> impl IntoIterator<Item = AnyHandler> {
    match handler {
        Handler::Create => handlers![create],
        Handler::Resize => handlers![resize],
        Handler::Follow => handlers![follow],
        Handler::Update => handlers![update],
        Handler::Reconcile => handlers![reconcile],
        Handler::Tick => handlers![tick],
        Handler::Cleanup => handlers![cleanup],
        _ => unreachable!("no script has {handler:?}"),
    }
}

#[on_create(result = status.create, labels = "!off")]
async fn create(widget: &Widget, tools: Tools) -> Result<String> {
    tools.attempt(Handler::Create, widget, None, false).await
}

#[on_field(spec.size, result = status.resize, labels = "!off")]
async fn resize(widget: &Widget, change: Change<i32>, tools: Tools) -> Result<String> {
    tools.attempt(Handler::Resize, widget, Some(change.old.clone()), change.interrupted()).await
}

#[on_update(spec.size, result = status.follow, labels = "!off")]
async fn follow(widget: &Widget, change: Change<i32>, tools: Tools) -> Result<String> {
    tools.attempt(Handler::Follow, widget, Some(change.old.clone()), change.interrupted()).await
}

#[on_update(result = status.update, labels = "!off")]
async fn update(widget: &Widget, tools: Tools) -> Result<String> {
    tools.attempt(Handler::Update, widget, None, false).await
}

#[on_reconcile(labels = "!off")]
async fn reconcile(widget: &Widget, tools: Tools) -> Result<()> {
    tools.attempt(Handler::Reconcile, widget, None, false).await.map(drop)
}

#[timer(idle = "200ms", labels = "!off")]
async fn tick(widget: &Widget, tools: Tools) -> Result<()> {
    tools.attempt(Handler::Tick, widget, None, false).await.map(drop)
}

#[on_delete(result = status.cleanup, labels = "!off")]
async fn cleanup(widget: &Widget, tools: Tools) -> Result<String> {
    tools.attempt(Handler::Cleanup, widget, None, false).await
}

#[subhandler(key = step)]
async fn part(_cx: &Context, world: &World, attempt: usize, step: u8) -> Result<usize> {
    world.note(Entry::StepRan { attempt, step });
    world.dawdle().await;
    if world.goes_wrong(world.script.trouble.handlers / 2) { Err(Error::retry("the step failed")) } else { Ok(attempt) }
}

struct Tools {
    cx: Context,
    status: Status<Widget>,
    edit: Edit<Widget>,
    world: State<Arc<World>>,
}

impl Extract<Widget> for Tools {
    fn declare(needs: &mut Needs) {
        <Status<Widget> as Extract<Widget>>::declare(needs);
        <Edit<Widget> as Extract<Widget>>::declare(needs);
    }

    fn extract(call: &Invocation<Widget>) -> Result<Self> {
        let (cx, status, edit) = (Extract::extract(call)?, Extract::extract(call)?, Extract::extract(call)?);
        Ok(Self { cx, status, edit, world: Extract::extract(call)? })
    }
}

struct Running<'a>(&'a World, usize);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if !self.0.state.lock().is_down && !std::thread::panicking() {
            self.0.note(Entry::Dropped { attempt: self.1 });
        }
    }
}

impl Tools {
    async fn attempt(
        &self,
        handler: Handler,
        widget: &Widget,
        old: Option<Old<i32>>,
        interrupted: bool,
    ) -> Result<String> {
        let (world, cx): (&World, _) = (&self.world, &self.cx);
        let (object, key, number) = (serde_json::to_value(widget)?, cx.idempotency_key(), cx.attempt());
        let attempt = world.note(Entry::Began(Given { handler, object, key, number, old, interrupted }));
        let _running = Running(world, attempt);
        let token = token(&widget.uid().unwrap(), attempt);
        if world.chance(30) {
            world.note(Entry::Staged { attempt, endpoint: Endpoint::Status });
            self.status.set(|status| drop(status.notes.insert(handler.id().into(), token.clone())));
        }
        // Two handlers that answer each other's edits would never rest.
        if (handler.is_lasting() || world.goes_wrong(50)) && world.chance(25) {
            world.note(Entry::Staged { attempt, endpoint: Endpoint::Main });
            self.edit.set_label(handler.id(), &token);
        }
        // The same steps on each attempt, as in a real handler.
        let steps = [0, 0, 1, 2][(world.seed.number as usize / 3 + handler as usize) % 4];
        for step in (0..steps).filter(|_| handler.is_lasting()) {
            let made_by = part(cx, world, attempt, step).await.inspect_err(|_| {
                world.note(Entry::Ended { attempt, ending: Ending::StepError });
            })?;
            world.note(Entry::StepReturned { attempt, step, made_by });
        }
        world.dawdle().await;
        let (ending, result) =
            match world.goes_wrong(world.script.trouble.handlers).then(|| world.roll(|rng| rng.u8(..6))) {
                None => (Ending::Success, Ok(token)),
                Some(0..3) => (Ending::Retry, Err(Error::retry("it failed"))),
                Some(3..5) => (Ending::Wait, Err(Error::wait(Duration::from_millis(700), "it waits"))),
                Some(_) => (Ending::Permanent, Err(Error::permanent("it failed for good"))),
            };
        world.note(Entry::Ended { attempt, ending });
        result
    }
}
