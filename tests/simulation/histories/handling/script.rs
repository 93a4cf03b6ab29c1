//! What a seed stands for: the operator's make-up, how rough the world is, and what people do to the object.

use super::{handlers, promises};
use crate::{
    cluster::{Cascade, Cluster, Endpoint, Key, finalizers, is_terminating},
    histories::{
        Verdict,
        family::{Family, Home, NAME, Trouble, span},
        journal::{Handler, Journal},
        world::World,
    },
};
use fastrand::Rng;
use operator_core::Operator;
use serde_json::{Value, json};
use std::sync::Arc;

pub(super) const HANDLERS: [Handler; 7] = [
    Handler::Create,
    Handler::Resize,
    Handler::Follow,
    Handler::Update,
    Handler::Reconcile,
    Handler::Tick,
    Handler::Cleanup,
];
pub(super) const OTHER_FINALIZER: &str = "other.example.com/finalizer";

#[derive(Clone, Debug)]
pub(super) struct Script {
    pub(super) home: Home,
    pub(super) handlers: Vec<Handler>,
    pub(super) trouble: Trouble,
    actions: Vec<(u64, Action)>,
}

/// Values come from a small range, so that many edits are reverts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Create(i32),
    Resize(Option<i32>),
    Paint(i32),
    /// Undoes the last change of the spec.
    Revert,
    /// Another controller writes its part of the status.
    Report(u32),
    /// Another controller adds or removes its finalizer.
    Hold(bool),
    /// Puts the object into the handlers' filters, or takes it out.
    Match(bool),
    /// Wipes annotations and finalizers, as `kubectl replace` does.
    Wipe,
    Delete,
    /// Removes all finalizers, deletes the object and makes a new one.
    Replace(i32),
}

impl Family for Script {
    type Action = Action;

    const PREFIX: &str = "";
    const HISTORIES: usize = 10_000;
    const CATEGORIES: &[&str] = &[
        "attempts",
        "conflicts",
        "crashes",
        "failed requests",
        "late events",
        "lost events",
        "lost replies",
        "replayed steps",
        "silent watches",
        "timeouts",
        "writes",
    ];

    fn new(rng: &mut Rng) -> Self {
        let mut handlers: Vec<_> = HANDLERS.into_iter().filter(|_| rng.u8(..100) < 40).collect();
        if handlers.is_empty() {
            handlers.extend(rng.choice(HANDLERS));
        }
        let mut actions = vec![(0, Action::Create(rng.i32(1..=3)))];
        let mut time = 0;
        for _ in 0..rng.u8(1..=5) {
            time += span(rng);
            let action = Action::random(rng);
            actions.push((time, action));
            if action == Action::Match(false) && rng.u8(..4) > 0 {
                time += span(rng);
                actions.push((time, Action::Match(true)));
            } else if action == Action::Delete && rng.bool() {
                time += span(rng);
                actions.push((time, Action::Create(rng.i32(1..=3))));
            }
        }
        Self { home: Home::random(rng), handlers, trouble: Trouble::random(rng), actions }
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
        // A wiped annotation is restored from memory, which a crash takes away.
        let may_crash = world.script.trouble.crashes > 0 || world.seed.is_swept() || world.seed.boundary.is_some();
        if !(action == Action::Wipe && may_crash && world.script.home == Home::Annotation) {
            world.act(action, |cluster| action.apply(cluster));
        }
    }

    fn operator(world: &Arc<World<Self>>, operator: Operator) -> Operator {
        world.script.home.configure(operator.only(world.script.handlers.iter().flat_map(handlers::code)))
    }

    fn check(journal: &Journal<Self>) -> Verdict {
        promises::check(journal)
    }
}

impl Action {
    fn random(rng: &mut Rng) -> Self {
        match rng.u8(..26) {
            0..6 => Self::Resize(Some(rng.i32(1..=3))),
            6 => Self::Resize(None),
            7..9 => Self::Paint(rng.i32(1..=2)),
            9..13 => Self::Revert,
            13 => Self::Report(rng.u32(..1000)),
            14 => Self::Hold(rng.u8(..3) > 0),
            15..19 => Self::Delete,
            19..22 => Self::Match(false),
            22 => Self::Match(true),
            23 => Self::Wipe,
            _ => Self::Replace(rng.i32(1..=3)),
        }
    }

    /// The server may refuse it, as when the object is not there.
    fn apply(self, cluster: &mut Cluster) {
        let key = &Key::widget(NAME);
        let object = cluster.objects.get(key).cloned().unwrap_or_default();
        let mut patch = |endpoint, patch: Value| drop(cluster.patch(key, endpoint, &patch));
        match self {
            Self::Create(size) => drop(cluster.create(key, json!({"spec": {"size": size}}))),
            Self::Resize(size) => patch(Endpoint::Main, json!({"spec": {"size": size}})),
            Self::Paint(colour) => patch(Endpoint::Main, json!({"spec": {"colour": colour}})),
            Self::Revert => {
                let mut specs = cluster.changes.iter().rev().map(|change| &change.after["spec"]);
                if let Some(spec) = specs.find(|spec| **spec != object["spec"]) {
                    let patch = json!({"spec": {"size": spec["size"], "colour": spec["colour"]}});
                    drop(cluster.patch(key, Endpoint::Main, &patch));
                }
            }
            Self::Report(count) => patch(Endpoint::Status, json!({"status": {"other": count}})),
            Self::Hold(holds) => {
                let others = finalizers(&object).iter().filter(|name| *name != OTHER_FINALIZER).cloned();
                let list: Vec<_> = others.chain(holds.then(|| OTHER_FINALIZER.into())).collect();
                patch(Endpoint::Main, json!({"metadata": {"finalizers": list}}));
            }
            Self::Match(matches) => {
                patch(Endpoint::Main, json!({"metadata": {"labels": {"off": (!matches).then_some("")}}}))
            }
            Self::Wipe if is_terminating(&object) => {}
            Self::Wipe => patch(Endpoint::Main, json!({"metadata": {"annotations": null, "finalizers": null}})),
            Self::Delete => cluster.delete(key, Cascade::Background),
            Self::Replace(size) => {
                patch(Endpoint::Main, json!({"metadata": {"finalizers": null}}));
                cluster.delete(key, Cascade::Background);
                Self::Create(size).apply(cluster);
            }
        }
    }
}
