//! The outside service. Its state is in the journal, and a crash can come before and after each call.

use super::script::{Action, Script};
use crate::{
    histories::{
        family::Family,
        journal::{Entry, Resource},
        world,
    },
    widget::Widget,
};
use operator_core::prelude::*;
use std::{collections::BTreeMap, sync::Arc};

type World = world::World<Script>;

/// By id.
pub(super) fn existing(entries: &[(u64, Entry<Action>)]) -> BTreeMap<usize, Resource> {
    let mut all = BTreeMap::new();
    for (_, entry) in entries {
        match entry {
            Entry::Outside(id, Some(resource)) => drop(all.insert(*id, resource.clone())),
            Entry::Outside(id, None) => drop(all.remove(id)),
            _ => {}
        }
    }
    all
}

#[derive(PartialEq, Serialize)]
pub(super) struct Thing {
    owner: (String, String),
    value: i32,
}

impl Thing {
    pub(super) fn new(widget: &Widget, role: &str, value: i32) -> Self {
        Self { owner: (widget.uid().unwrap(), role.into()), value }
    }
}

/// `answer` gets the resources that the service shows.
async fn call<T>(
    world: &World,
    method: &'static str,
    answer: impl FnOnce(BTreeMap<usize, Resource>) -> Result<T>,
) -> Result<T> {
    let is_calm = world.now() >= world.script.calm_from();
    let shown = || {
        let (now, mut all) = (world.now(), existing(&world.state.lock().entries));
        all.retain(|_, resource| resource.shown_from <= now);
        all
    };
    // The reads of the resyncs go on for ever, and are no part of the history.
    if is_calm {
        return answer(shown());
    }
    world.note(Entry::Called(method));
    let (boundary, trouble) = (world.next_boundary(), world.script.trouble.handlers / 2);
    world.crash_at(boundary).await;
    world.dawdle().await;
    let answer = if world.goes_wrong(trouble) { Err(Error::retry("it is down")) } else { answer(shown()) };
    world.crash_at(boundary + 1).await;
    world.dawdle().await;
    if world.goes_wrong(trouble) {
        world.note(Entry::Fault("lost answers"));
        return Err(Error::retry("no answer came"));
    }
    answer
}

impl External for Thing {
    type Service = Arc<World>;
    type Id = usize;

    async fn find(world: &Arc<World>, key: &str) -> Result<Option<usize>> {
        call(world, "find", |all| Ok(all.into_iter().find(|(_, resource)| resource.key == key).map(|(id, _)| id))).await
    }

    async fn read(world: &Arc<World>, id: &usize) -> Result<Option<Self>> {
        call(world, "read", |mut all| Ok(all.remove(id).map(|Resource { owner, value, .. }| Self { owner, value })))
            .await
    }

    async fn create(&self, world: &Arc<World>, key: &str) -> Result<usize> {
        let make = |_| {
            let delay = if world.goes_wrong(25) { world.roll(|rng| rng.u64(1..4000)) } else { 0 };
            if delay > 0 {
                world.note(Entry::Fault("late creations"));
            }
            let (shown_from, id) = (world.now() + delay, world.state.lock().entries.len());
            let resource = Resource { key: key.into(), owner: self.owner.clone(), value: self.value, shown_from };
            world.note(Entry::Outside(id, Some(resource)));
            Ok(id)
        };
        call(world, "create", make).await
    }

    async fn update(&self, world: &Arc<World>, id: &usize) -> Result<()> {
        change(world, "update", *id, Some(self.value)).await
    }

    async fn delete(world: &Arc<World>, id: &usize) -> Result<()> {
        change(world, "delete", *id, None).await
    }
}

async fn change(world: &World, method: &'static str, id: usize, value: Option<i32>) -> Result<()> {
    call(world, method, |mut all| {
        let resource = all.remove(&id).ok_or("not found")?;
        world.note(Entry::Outside(id, value.map(|value| Resource { value, ..resource })));
        Ok(())
    })
    .await
}
