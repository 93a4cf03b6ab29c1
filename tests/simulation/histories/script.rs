//! What a seed stands for: the operator's make-up, how rough the world is, and what people do to the object.

use super::journal::Handler;
use crate::cluster::{Cluster, Endpoint, finalizers, is_terminating};
use fastrand::Rng;
use serde_json::{Value, json};
use std::{fmt, num::ParseIntError, str::FromStr};

pub(super) const NAME: &str = "a";
pub(super) const OTHER_FINALIZER: &str = "other.example.com/finalizer";

#[derive(Clone, Copy, Debug)]
pub(super) struct Seed {
    pub(super) number: u64,
    /// Where to crash: `2n` is before write `n` lands, and `2n + 1` after.
    pub(super) boundary: Option<usize>,
}

impl Seed {
    /// Whether it is also run with a crash at each of its write boundaries.
    pub(super) fn is_swept(self) -> bool {
        self.number % 32 == 31
    }
}

impl fmt::Display for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.number)?;
        self.boundary.map_or(Ok(()), |boundary| write!(f, ":{boundary}"))
    }
}

impl FromStr for Seed {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let (number, boundary) = text.split_once(':').map_or((text, None), |(number, rest)| (number, Some(rest)));
        Ok(Self { number: number.parse()?, boundary: boundary.map(str::parse).transpose()? })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Home {
    Status,
    Annotation,
}

#[derive(Clone, Debug)]
pub(super) struct Script {
    pub(super) home: Home,
    pub(super) handlers: Vec<Handler>,
    /// Percentages, per attempt, request or watch event, and write boundary.
    pub(super) handler_trouble: u8,
    pub(super) network_trouble: u8,
    pub(super) crashes: u8,
    /// By time in milliseconds.
    pub(super) actions: Vec<(u64, Action)>,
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

impl Script {
    pub(super) fn new(rng: &mut Rng) -> Self {
        let mut handlers: Vec<_> = Handler::ALL.into_iter().filter(|_| rng.u8(..100) < 40).collect();
        if handlers.is_empty() {
            handlers.extend(rng.choice(Handler::ALL));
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
        Self {
            home: if rng.bool() { Home::Status } else { Home::Annotation },
            handlers,
            handler_trouble: [0, 25, 50][rng.usize(..3)],
            network_trouble: [0, 15, 40][rng.usize(..3)],
            crashes: [0, 0, 5, 15][rng.usize(..4)],
            actions,
        }
    }

    /// From then on nothing new goes wrong, so that the object can come to rest.
    pub(super) fn calm_from(&self) -> u64 {
        self.actions.last().map_or(0, |(time, _)| *time) + 3000
    }
}

/// Milliseconds, on each of the scales that matter: a request, the flush, and a retry.
pub(super) fn span(rng: &mut Rng) -> u64 {
    let longest = [0, 30, 300, 300, 3000][rng.usize(..5)];
    rng.u64(..=longest)
}

impl Action {
    pub(super) fn random(rng: &mut Rng) -> Self {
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
    pub(super) fn apply(self, cluster: &mut Cluster) {
        let object = cluster.objects.get(NAME).cloned().unwrap_or_default();
        let mut patch = |endpoint, patch: Value| drop(cluster.patch(NAME, endpoint, &patch));
        match self {
            Self::Create(size) => drop(cluster.create(NAME, json!({"size": size}))),
            Self::Resize(size) => patch(Endpoint::Main, json!({"spec": {"size": size}})),
            Self::Paint(colour) => patch(Endpoint::Main, json!({"spec": {"colour": colour}})),
            Self::Revert => {
                let mut specs = cluster.changes.iter().rev().map(|(_, earlier)| &earlier["spec"]);
                if let Some(spec) = specs.find(|spec| **spec != object["spec"]) {
                    let patch = json!({"spec": {"size": spec["size"], "colour": spec["colour"]}});
                    drop(cluster.patch(NAME, Endpoint::Main, &patch));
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
            Self::Delete => cluster.delete(NAME),
            Self::Replace(size) => {
                patch(Endpoint::Main, json!({"metadata": {"finalizers": null}}));
                cluster.delete(NAME);
                Self::Create(size).apply(cluster);
            }
        }
    }
}
