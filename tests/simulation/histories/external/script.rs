//! What a seed stands for: edits and deletions of the Widget, and of its resources in the service.

use super::{
    promises,
    service::{Thing, existing},
};
use crate::{
    cluster::{Cascade, Endpoint, Key},
    histories::{
        Verdict,
        family::{Family, Home, NAME, Trouble, span},
        journal::{Entry, Journal, Resource},
        world::World,
    },
    widget::Widget,
};
use fastrand::Rng;
use operator_core::prelude::*;
use serde_json::json;
use std::{collections::BTreeMap, sync::Arc};

#[external(labels = "on", after = paint, resync = "30s")]
async fn parts(widget: &Widget) -> BTreeMap<String, Thing> {
    let size = widget.spec.size.unwrap_or_default();
    (0..size).map(|part| (part.to_string(), Thing::new(widget, &part.to_string(), size))).collect()
}

#[external(resync = "30s")]
async fn paint(widget: &Widget) -> Option<Thing> {
    Some(Thing::new(widget, "paint", widget.spec.colour?))
}

#[derive(Clone, Debug)]
pub(super) struct Script {
    home: Home,
    pub(super) trouble: Trouble,
    actions: Vec<(u64, Action)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Create,
    Resize(i32),
    Paint(Option<i32>),
    Match(bool),
    Delete,
    /// Someone changes one of the resources in the service, or with `None` deletes it.
    Tamper(usize, Option<i32>),
}

impl Family for Script {
    type Action = Action;
    const PREFIX: &str = "e";
    const HISTORIES: usize = 1500;
    const CATEGORIES: &[&str] = &[
        "conflicts",
        "crashes",
        "create",
        "delete",
        "find",
        "late creations",
        "lost answers",
        "lost replies",
        "update",
    ];

    fn new(rng: &mut Rng) -> Self {
        let (mut actions, mut time) = (vec![(0, Action::Create)], 0);
        for _ in 0..rng.u8(1..=6) {
            time += span(rng) + span(rng) + if rng.u8(..4) == 0 { 5000 } else { 0 };
            actions.push((time, Action::random(rng)));
        }
        Self { home: Home::random(rng), trouble: Trouble::random(rng), actions }
    }

    fn trouble(&self) -> Trouble {
        self.trouble
    }

    fn actions(&self) -> &[(u64, Action)] {
        &self.actions
    }

    fn random_action(&self, rng: &mut Rng) -> Action {
        Action::random(rng)
    }

    fn act(world: &World<Self>, action: Action) {
        let key = &Key::widget(NAME);
        let patch = |patch| world.act(action, |cluster| drop(cluster.patch(key, Endpoint::Main, &patch)));
        match action {
            Action::Create => {
                let widget = json!({"metadata": {"labels": {"on": ""}}, "spec": {"size": 1, "colour": 1}});
                world.act(action, |cluster| drop(cluster.create(key, widget)));
            }
            Action::Resize(size) => patch(json!({"spec": {"size": size}})),
            Action::Paint(colour) => patch(json!({"spec": {"colour": colour}})),
            Action::Match(is_on) => patch(json!({"metadata": {"labels": {"on": is_on.then_some("")}}})),
            Action::Delete => world.act(action, |cluster| cluster.delete(key, Cascade::Background)),
            Action::Tamper(which, value) => {
                world.act(action, |_| {});
                let all = existing(&world.state.lock().entries);
                if let Some((id, resource)) = all.iter().nth(which % all.len().max(1)) {
                    world.note(Entry::Outside(*id, value.map(|value| Resource { value, ..resource.clone() })));
                }
            }
        }
    }

    fn operator(world: &Arc<World<Self>>, operator: Operator) -> Operator {
        world.script.home.configure(operator.only(handlers![parts, paint]))
    }

    fn check(journal: &Journal<Self>) -> Verdict {
        promises::check(journal)
    }

    /// Long enough for the trouble to reach an attempt that waits for the service to settle.
    fn calm_from(&self) -> u64 {
        self.actions.last().map_or(0, |(time, _)| *time) + 8000
    }
}

impl Action {
    fn random(rng: &mut Rng) -> Self {
        match rng.u8(..14) {
            0..3 => Self::Resize(rng.i32(0..=3)),
            3..6 => Self::Paint([None, Some(1), Some(2)][rng.usize(..3)]),
            6 => Self::Match(rng.bool()),
            7..10 => Self::Delete,
            10..12 => Self::Create,
            _ => Self::Tamper(rng.usize(..4), rng.bool().then_some(9)),
        }
    }
}
