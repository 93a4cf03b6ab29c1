//! What a seed stands for: the operator's make-up, and what people do to the parent, its children and its scope.

use super::{
    handlers,
    objects::{self, CLASHING_SIZE, MAKERS, NAMESPACES},
    promises,
};
use crate::{
    cluster::{Cascade, Cluster, Endpoint, Key, Kind, Write},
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

const SELECTOR: &str = "served=yes";

#[derive(Clone, Debug)]
pub(super) struct Script {
    home: Home,
    pub(super) scope: Scope,
    pub(super) handlers: Vec<Handler>,
    pub(super) trouble: Trouble,
    actions: Vec<(u64, Action)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scope {
    Everything,
    Share,
    NamespaceLabels,
}

impl Scope {
    /// The object whose label decides whether the parent is served.
    pub(super) fn labelled(self) -> Option<Key> {
        match self {
            Self::Everything => None,
            Self::Share => Some(Key::widget(NAME)),
            Self::NamespaceLabels => Some(Key::new(Kind::Namespace, "", NAMESPACES[0])),
        }
    }

    pub(super) fn selects(labelled: &Value) -> bool {
        labelled["metadata"]["labels"]["served"] == "yes"
    }
}

/// Children go by their position among those that exist, so that most actions find one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    /// Makes the Namespaces and the foreign ConfigMaps.
    Prepare,
    Create(i32),
    /// Changes how many children each `#[child]` returns.
    Resize(i32),
    /// Changes their data.
    Paint(i32),
    Delete(Cascade),
    /// Puts the parent into the operator's scope, or takes it out.
    Serve(bool),
    DeleteChild(u8),
    EditChild(u8),
}

impl Family for Script {
    type Action = Action;

    const PREFIX: &str = "c";
    const HISTORIES: usize = 3000;
    const CATEGORIES: &[&str] = promises::CATEGORIES;

    fn new(rng: &mut Rng) -> Self {
        let mut handlers: Vec<_> = MAKERS.into_iter().filter(|_| rng.u8(..100) < 45).collect();
        if handlers.is_empty() {
            handlers.extend(rng.choice(MAKERS));
        }
        handlers.extend([Handler::Create, Handler::Cleanup].into_iter().filter(|_| rng.bool()));
        rng.shuffle(&mut handlers);
        let scope = [Scope::Everything, Scope::Share, Scope::NamespaceLabels][rng.usize(..3)];
        let mut trouble = Trouble::random(rng);
        // These histories have several times as many writes.
        trouble.crashes /= 2;
        let actions = vec![(0, Action::Prepare), (0, Action::Create(rng.i32(1..CLASHING_SIZE)))];
        let mut script = Self { home: Home::random(rng), scope, handlers, trouble, actions };
        // Mostly there are children by the first action.
        let mut time = rng.u64(..2000);
        for _ in 0..rng.u8(1..=4) {
            for action in script.episode(rng) {
                // The name is not free until the last parent has gone.
                time += if matches!(action, Action::Create(_)) { rng.u64(..5000) } else { span(rng) };
                script.actions.push((time, action));
            }
        }
        script
    }

    fn trouble(&self) -> Trouble {
        self.trouble
    }

    fn actions(&self) -> &[(u64, Action)] {
        &self.actions
    }

    fn random_action(&self, rng: &mut Rng) -> Action {
        match rng.u8(..if self.scope == Scope::Everything { 13 } else { 18 }) {
            0..2 => Action::Resize(rng.i32(0..CLASHING_SIZE)),
            2..4 => Action::Paint(rng.i32(1..=3)),
            4..6 => Action::DeleteChild(rng.u8(..)),
            6..8 => Action::EditChild(rng.u8(..)),
            8 => Action::Create(rng.i32(1..CLASHING_SIZE)),
            9..13 => Action::random_deletion(rng),
            13..16 => Action::Serve(false),
            _ => Action::Serve(true),
        }
    }

    fn act(world: &World<Self>, action: Action) {
        world.act(action, |cluster| action.apply(cluster, world.script.scope));
    }

    /// Deletes the parent just ahead of some of its releases.
    fn before_write(world: &World<Self>, key: &Key, write: &Write) {
        let labelled = world.script.scope.labelled().and_then(|key| world.server.get(&key));
        let is_release = key.kind == Kind::Widget
            && matches!(write, Write::Merge(_, patch) if patch["metadata"]["finalizers"] == json!([]))
            && labelled.is_some_and(|labelled| !Scope::selects(&labelled));
        if is_release && world.goes_wrong(20) {
            Self::act(world, world.roll(Action::random_deletion));
        }
    }

    fn operator(world: &Arc<World<Self>>, operator: Operator) -> Operator {
        let script = &world.script;
        let operator = script.home.configure(operator.only(script.handlers.iter().flat_map(handlers::code)));
        match script.scope {
            Scope::Everything => operator,
            Scope::Share => operator.share(SELECTOR),
            Scope::NamespaceLabels => operator.namespace_labels(SELECTOR),
        }
    }

    fn check(journal: &Journal<Self>) -> Verdict {
        promises::check(journal)
    }

    fn events(journal: &Journal<Self>) -> Vec<&'static str> {
        promises::events(journal)
    }
}

impl Script {
    /// An action, and those that are most telling just after it.
    fn episode(&self, rng: &mut Rng) -> Vec<Action> {
        let first = self.random_action(rng);
        match first {
            // A clash is retried for ever, so it must end before the operator can rest.
            Action::Resize(_) if rng.bool() => vec![Action::Resize(CLASHING_SIZE), first],
            Action::Delete(_) if rng.bool() => vec![first, Action::Create(rng.i32(1..CLASHING_SIZE))],
            Action::Serve(false) => {
                let deletion = (rng.u8(..3) == 0).then(|| Action::random_deletion(rng));
                [first].into_iter().chain(deletion).chain((rng.u8(..3) > 0).then_some(Action::Serve(true))).collect()
            }
            _ => vec![first],
        }
    }
}

impl Action {
    fn random_deletion(rng: &mut Rng) -> Self {
        Self::Delete([Cascade::Background, Cascade::Foreground, Cascade::Orphan, Cascade::Orphan][rng.usize(..4)])
    }

    /// The server may refuse it, as when the object is not there.
    fn apply(self, cluster: &mut Cluster, scope: Scope) {
        let parent = Key::widget(NAME);
        let served = |is_served: bool| json!({"labels": {"served": if is_served { "yes" } else { "no" }}});
        let children: Vec<_> = cluster.objects.keys().filter(|key| objects::is_child(key)).cloned().collect();
        let child = |position: u8| children.get(usize::from(position) % children.len().max(1));
        let mut patch = |key: Option<&Key>, patch: Value| {
            key.and_then(|key| cluster.patch(key, Endpoint::Main, &patch).ok());
        };
        match self {
            Self::Prepare => {
                for name in NAMESPACES {
                    cluster.create(&Key::new(Kind::Namespace, "", name), json!({"metadata": served(true)})).unwrap();
                }
                for key in objects::foreign() {
                    cluster.create(&key, json!({"data": {"colour": "theirs"}})).unwrap();
                }
            }
            Self::Create(size) => {
                drop(cluster.create(&parent, json!({"metadata": served(true), "spec": {"size": size, "colour": 1}})))
            }
            Self::Resize(size) => patch(Some(&parent), json!({"spec": {"size": size}})),
            Self::Paint(colour) => patch(Some(&parent), json!({"spec": {"colour": colour}})),
            Self::Delete(cascade) => cluster.delete(&parent, cascade),
            Self::Serve(is_served) => patch(scope.labelled().as_ref(), json!({"metadata": served(is_served)})),
            Self::DeleteChild(position) => {
                child(position).into_iter().for_each(|key| cluster.delete(key, Cascade::Background))
            }
            Self::EditChild(position) => patch(child(position), json!({"data": {"colour": "edited"}})),
        }
    }
}
