//! What a family of histories provides, so that it can share the world, the network, the journal and the run.

use super::{Verdict, journal::Journal, world::World};
use crate::{
    cluster::{Key, Write},
    widget::Widget,
};
use fastrand::Rng;
use operator_core::Operator;
use std::{fmt::Debug, sync::Arc};

/// The name of the one Widget.
pub(super) const NAME: &str = "a";

/// A family's script implements this. It is what a seed stands for: the operator's make-up, how often things go wrong,
/// and what people do.
pub(super) trait Family: Clone + Debug + Send + Sync + 'static {
    type Action: Copy + Debug + Send + Sync;

    /// Starts the text of its seeds.
    const PREFIX: &str;
    /// How many to run by default.
    const HISTORIES: usize;
    /// What must happen often, by the names that `Entry::category` and `events` give.
    const CATEGORIES: &[&str];

    fn new(rng: &mut Rng) -> Self;

    fn trouble(&self) -> Trouble;

    /// By time in milliseconds.
    fn actions(&self) -> &[(u64, Self::Action)];

    /// One that can come at any moment, just ahead of a request.
    fn random_action(&self, rng: &mut Rng) -> Self::Action;

    fn act(world: &World<Self>, action: Self::Action);

    /// Called as a write reaches the server, for races that chance alone would hit too seldom.
    fn before_write(_: &World<Self>, _: &Key, _: &Write) {}

    /// Adds the handlers and the options.
    fn operator(world: &Arc<World<Self>>, operator: Operator) -> Operator;

    fn check(journal: &Journal<Self>) -> Verdict;

    /// What happened that no single entry shows.
    fn events(_: &Journal<Self>) -> Vec<&'static str> {
        Vec::new()
    }

    /// From then on nothing new goes wrong, so that the object can come to rest.
    fn calm_from(&self) -> u64 {
        self.actions().last().map_or(0, |(time, _)| *time) + 3000
    }
}

/// Percentages.
#[derive(Clone, Copy, Debug)]
pub(super) struct Trouble {
    /// Per attempt.
    pub(super) handlers: u8,
    /// Per request or watch event.
    pub(super) network: u8,
    /// Per write boundary.
    pub(super) crashes: u8,
}

impl Trouble {
    pub(super) fn random(rng: &mut Rng) -> Self {
        Self {
            handlers: [0, 25, 50][rng.usize(..3)],
            network: [0, 15, 40][rng.usize(..3)],
            crashes: [0, 0, 5, 15][rng.usize(..4)],
        }
    }
}

/// Where the operator keeps its state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Home {
    Status,
    Annotation,
}

impl Home {
    pub(super) fn random(rng: &mut Rng) -> Self {
        if rng.bool() { Self::Status } else { Self::Annotation }
    }

    pub(super) fn configure(self, operator: Operator) -> Operator {
        match self {
            Self::Status => operator,
            Self::Annotation => operator.foreign::<Widget>(),
        }
    }
}

/// Milliseconds, on each of the scales that matter: a request, the flush, and a retry.
pub(super) fn span(rng: &mut Rng) -> u64 {
    let longest = [0, 30, 300, 300, 3000][rng.usize(..5)];
    rng.u64(..=longest)
}
