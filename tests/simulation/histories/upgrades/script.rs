//! What a seed stands for: two builds of the operator, and what happens to them, to the store and to the object.

use super::{handlers, promises};
use crate::{
    cluster::{Cluster, Endpoint, Key},
    histories::{
        Verdict,
        family::{Family, Home, NAME, Trouble, span},
        journal::{Entry, Journal},
        world::World,
    },
    widget::STATE,
};
use fastrand::Rng;
use operator_core::Operator;
use serde_json::{Value, json};
use std::sync::Arc;

/// The Widget that gets a copy of the first one's annotations.
pub(super) const COPY: &str = "copy";

#[derive(Clone, Debug)]
pub(super) struct Script {
    pub(super) home: Home,
    /// The old one and the new one.
    builds: [Build; 2],
    pub(super) trouble: Trouble,
    actions: Vec<(u64, Action)>,
}

/// Every build has a create handler, and a field handler on the whole spec.
#[derive(Clone, Copy, Debug)]
pub(super) struct Build {
    /// The create handler has a new id, and names the old one.
    pub(super) is_renamed: bool,
    /// Its type of the spec has `colour` as well as `size`.
    pub(super) is_wide: bool,
    pub(super) has_added: bool,
    /// It says that the second create handler is gone for good.
    pub(super) retires_added: bool,
    pub(super) has_resize: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    /// Whether the first create handler matches from the start.
    Create(bool),
    Match,
    Resize(i32),
    Paint(Option<i32>),
    /// Kills the operator, and starts its other build.
    Swap,
    /// Goes back this many versions, and lets others write this many.
    Restore {
        back: usize,
        others: usize,
        bump: bool,
    },
    /// Puts back the spec and the annotations from this many versions ago, as `kubectl rollout undo` does.
    Undo(usize),
    /// Makes another Widget with the same spec and annotations.
    Copy,
}

impl Family for Script {
    type Action = Action;

    const PREFIX: &str = "u";
    const HISTORIES: usize = 3000;
    const CATEGORIES: &[&str] =
        &["annotations put back", "attempts", "conflicts", "copies", "crashes", "restores", "swaps", "writes"];

    fn new(rng: &mut Rng) -> Self {
        let (has_added, has_resize) = (rng.u8(..4) == 0, rng.bool());
        let old = Build { is_renamed: false, is_wide: false, has_added, retires_added: false, has_resize };
        let (has_added, has_resize) = (rng.bool(), rng.bool());
        let retires_added = old.has_added && !has_added;
        let new = Build { is_renamed: rng.bool(), is_wide: rng.u8(..4) > 0, has_added, retires_added, has_resize };
        let (mut actions, mut time) = (vec![(0, Action::Create(rng.u8(..4) > 0))], 0);
        for _ in 0..rng.u8(2..=6) {
            time += span(rng) + span(rng);
            let action = match rng.u8(..20) {
                0..5 => Action::Swap,
                5..8 => Action::Restore { back: rng.usize(1..6), others: rng.usize(..6), bump: rng.u8(..3) == 0 },
                _ => Action::random(rng),
            };
            actions.push((time, action));
        }
        Self { home: Home::random(rng), builds: [old, new], trouble: Trouble::random(rng), actions }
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
        world.act(action, |cluster| action.apply(cluster));
        match action {
            Action::Swap => world.crash(),
            Action::Restore { .. } => {
                let end = world.now() + 2000;
                world.state.lock().outage = end;
            }
            _ => {}
        }
    }

    fn operator(world: &Arc<World<Self>>, operator: Operator) -> Operator {
        let build = world.script.build_after(&world.state.lock().entries);
        world.script.home.configure(handlers::of(build, operator))
    }

    fn check(journal: &Journal<Self>) -> Verdict {
        promises::check(journal)
    }

    fn events(journal: &Journal<Self>) -> Vec<&'static str> {
        let is_put_back = |position: usize| {
            let state = |object: &Value| object["metadata"]["annotations"][STATE].clone();
            journal.changes.iter().any(|(at, change)| *at == position && state(&change.before) != state(&change.after))
        };
        let name = |(position, (_, entry)): (usize, &(u64, Entry<Action>))| match entry {
            Entry::Acted { action: Action::Swap, .. } => Some("swaps"),
            Entry::Acted { action: Action::Restore { .. }, .. } => Some("restores"),
            Entry::Acted { action: Action::Copy, .. } => Some("copies"),
            Entry::Acted { action: Action::Undo(_), .. } if is_put_back(position) => Some("annotations put back"),
            _ => None,
        };
        journal.entries.iter().enumerate().filter_map(name).collect()
    }
}

impl Script {
    /// The build that runs after `entries`.
    pub(super) fn build_after(&self, entries: &[(u64, Entry<Action>)]) -> Build {
        let swaps = entries.iter().filter(|(_, entry)| matches!(entry, Entry::Acted { action: Action::Swap, .. }));
        self.builds[swaps.count() % 2]
    }
}

impl Action {
    fn random(rng: &mut Rng) -> Self {
        match rng.u8(..12) {
            0..4 => Self::Resize(rng.i32(1..=3)),
            4..7 => Self::Paint([None, Some(1), Some(2)][rng.usize(..3)]),
            7 => Self::Match,
            8 => Self::Copy,
            _ => Self::Undo(rng.usize(1..6)),
        }
    }

    fn apply(self, cluster: &mut Cluster) {
        let key = &Key::widget(NAME);
        let object = cluster.objects.get(key).cloned().unwrap_or_default();
        let patch = match self {
            Self::Create(matches) => {
                let labels = if matches { json!({"on": ""}) } else { json!({"other": ""}) };
                return drop(cluster.create(key, json!({"metadata": {"labels": labels}, "spec": {"size": 1}})));
            }
            Self::Copy => {
                let metadata = json!({"labels": {"on": ""}, "annotations": object["metadata"]["annotations"]});
                return drop(cluster.create(&Key::widget(COPY), json!({"metadata": metadata, "spec": object["spec"]})));
            }
            Self::Swap => return,
            // The snapshot always has the first Widget.
            Self::Restore { back, others, bump } => {
                return cluster.restore(cluster.version().saturating_sub(back).max(1), others, bump);
            }
            Self::Match => json!({"metadata": {"labels": {"on": ""}}}),
            Self::Resize(size) => json!({"spec": {"size": size}}),
            Self::Paint(colour) => json!({"spec": {"colour": colour}}),
            Self::Undo(back) => {
                let versions = cluster.changes.iter().rev().filter(|change| change.key == *key);
                let old = &versions.take(back + 1).last().unwrap().after;
                let spec = json!({"size": old["spec"]["size"], "colour": old["spec"]["colour"]});
                // A version from before the first state would wipe it, which the `handling` histories do.
                let state = Some(&old["metadata"]["annotations"]).filter(|annotations| annotations.is_object());
                json!({"spec": spec, "metadata": state.map_or(json!({}), |state| json!({"annotations": state}))})
            }
        };
        drop(cluster.patch(key, Endpoint::Main, &patch));
    }
}
