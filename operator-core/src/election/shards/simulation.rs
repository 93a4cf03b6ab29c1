//! The members' rules under joins, leaves, kills, freezes, partitions, lost replies and skewed clocks.
//!
//! Builds without shards take part too, and a rollout with one parent in each slot.

use super::{
    member::{Member, Proposal},
    permits::{Counts, Demand},
};
use crate::{
    config::child::Budget,
    election::{
        Timing,
        record::{Candidate, Record, Write},
        state::ElectionState,
    },
    object::{
        names::Names,
        slot::{SLOT_COUNT, Slot, Slots},
    },
};
use fastrand::Rng;
use serde_json::{Value, json};
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::time::Instant;

/// Times are in milliseconds of the true clock.
const TICK: u64 = 20;
const STORM: u64 = 60_000;
const CALM: u64 = 45_000;
const BUDGET: usize = 5;

#[derive(Clone, Copy, PartialEq)]
enum Parent {
    Queued,
    Changing { until: u64 },
    Done,
}

struct World {
    rng: Rng,
    now: u64,
    names: Arc<Names>,
    lease: Option<Value>,
    /// Writes on their way, each with when it arrives and its number.
    sent: Vec<(u64, u64, Value)>,
    /// Whether each write that has arrived was stored.
    stored: BTreeMap<u64, bool>,
    parents: [Parent; SLOT_COUNT],
    /// The planted fault: replicas read a third of the Lease's duration.
    evicts_early: bool,
}

enum Rules {
    Shard(Box<Member>),
    Leader(Box<ElectionState>),
}

enum Request {
    Read(Option<Value>),
    Write { number: u64, proposal: Option<Proposal>, began: Instant, leads: bool },
    Unanswered,
    None,
}

struct Replica {
    rules: Rules,
    clock: (Instant, f64),
    /// The write fence, on its own clock.
    deadline: Option<Instant>,
    request: Request,
    next: u64,
    stops: BTreeMap<Slot, u64>,
    permits: Counts,
    frozen_until: u64,
    cut_off_until: u64,
    is_leaving: bool,
    has_left: bool,
}

impl World {
    fn deliver(&mut self) {
        for (_, number, mut lease) in self.sent.extract_if(.., |(at, ..)| *at <= self.now).collect::<Vec<_>>() {
            let version = |lease: &Value| lease["metadata"]["resourceVersion"].as_u64();
            let is_current = version(&lease) == self.lease.as_ref().and_then(version);
            if is_current {
                // The real time would be the same for many of these writes.
                if lease["spec"]["renewTime"] != self.lease.as_ref().unwrap_or(&Value::Null)["spec"]["renewTime"] {
                    lease["spec"]["renewTime"] = number.to_string().into();
                }
                lease["metadata"]["resourceVersion"] = number.into();
                self.lease = Some(lease);
            }
            self.stored.insert(number, is_current);
        }
    }

    fn read(&self) -> Option<Value> {
        let early = |lease: &Value| {
            serde_json::from_str(&lease.to_string().replace(r#"seconds\":15"#, r#"seconds\":5"#)).unwrap()
        };
        if self.evicts_early { self.lease.as_ref().map(early) } else { self.lease.clone() }
    }

    /// Most requests are quick. During the storm, a few arrive after their sender has given up.
    fn delay(&mut self) -> u64 {
        if self.now < STORM && self.rng.u8(..50) == 0 { self.rng.u64(..8_000) } else { self.rng.u64(..TICK * 2) }
    }
}

impl Replica {
    fn new(world: &mut World, is_sharded: bool) -> Self {
        let timing = Timing::default();
        let me = Candidate { identity: format!("{:x}", world.rng.u64(..)), priority: 0, duration: timing.duration };
        let rules = if is_sharded {
            Rules::Shard(Box::new(Member::new(me, timing, world.names.clone())))
        } else {
            Rules::Leader(Box::new(ElectionState::new(me)))
        };
        let clock = (Instant::now() + Duration::from_secs(world.rng.u64(..100_000)), 0.85 + 0.3 * world.rng.f64());
        let (deadline, stops, permits, frozen_until, cut_off_until, is_leaving, has_left) = Default::default();
        Self {
            rules,
            clock,
            deadline,
            request: Request::None,
            next: world.now,
            stops,
            permits,
            frozen_until,
            cut_off_until,
            is_leaving,
            has_left,
        }
    }

    fn time(&self, world: &World) -> Instant {
        self.clock.0 + Duration::from_millis(world.now).mul_f64(self.clock.1)
    }

    /// The slots whose write fence is open.
    fn slots(&self, world: &World) -> Vec<Slot> {
        match &self.rules {
            _ if self.deadline.is_none_or(|deadline| self.time(world) >= deadline) => Vec::new(),
            Rules::Shard(member) => member.open.iter().chain(&member.stopping).copied().collect(),
            Rules::Leader(_) => (0..=Slot::MAX).collect(),
        }
    }

    fn lose(&mut self) {
        (self.deadline, self.stops, self.permits, self.request) = (None, BTreeMap::new(), Counts::new(), Request::None);
        if let Rules::Shard(member) = &mut self.rules {
            member.deactivate();
        }
    }

    fn step(&mut self, world: &mut World) {
        let now = self.time(world);
        if world.now < self.frozen_until {
            return;
        }
        if self.deadline.is_some_and(|deadline| now >= deadline) {
            self.lose();
        }
        for slot in self.permits.keys() {
            let parent = &mut world.parents[usize::from(*slot)];
            if *parent == Parent::Queued {
                *parent = Parent::Changing { until: world.now + world.rng.u64(..3_000) };
            }
        }
        if world.now < self.next {
            return;
        }
        let (is_cut_off, pause) = (world.now < self.cut_off_until, world.rng.u64(400..600));
        (self.request, self.next) = match std::mem::replace(&mut self.request, Request::None) {
            Request::None if is_cut_off => (Request::Unanswered, world.now + 5_000),
            Request::None => (Request::Read(world.read()), world.now + world.delay()),
            Request::Read(lease) => match self.decide(lease, world) {
                Some((lease, proposal, leads)) => {
                    let (number, arrives) = ((world.sent.len() + world.stored.len()) as u64, world.now + world.delay());
                    world.sent.push((arrives, number, lease));
                    (
                        Request::Write { number, proposal, began: now, leads },
                        (arrives + world.delay()).min(world.now + 5_000),
                    )
                }
                None => (Request::None, world.now + pause),
            },
            Request::Write { number, proposal, began, leads } => {
                let is_lost = is_cut_off || world.now < STORM && world.rng.u8(..15) == 0;
                match world.stored.get(&number).filter(|_| !is_lost) {
                    Some(true) => self.confirm(proposal, began, leads, now),
                    Some(false) if world.rng.u8(..3) > 0 => return,
                    _ => {}
                }
                (Request::None, world.now + pause)
            }
            Request::Unanswered => (Request::None, world.now + pause),
        };
    }

    /// The Lease to write, a member's proposal, and whether a build without shards leads by it.
    fn decide(&mut self, found: Option<Value>, world: &mut World) -> Option<(Value, Option<Proposal>, bool)> {
        let (now, blank) = (self.time(world), json!({"metadata": {}}));
        let member = match &mut self.rules {
            Rules::Shard(member) => member,
            Rules::Leader(state) => {
                state.observe(found.as_ref().map(|lease| Record::read(lease, &world.names)), now);
                let write = match self.deadline {
                    _ if self.is_leaving => state.on_leaving(),
                    Some(_) => state.as_leader(),
                    None => state.as_standby(now),
                };
                self.deadline.take_if(|_| self.is_leaving || write.is_none());
                self.has_left = self.is_leaving && write.is_none();
                let mut lease = found.unwrap_or(blank);
                write?.apply(&mut lease, &state.me, &world.names);
                return Some((lease, None, write != Some(Write::Withdraw)));
            }
        };
        member.is_leaving = self.is_leaving;
        if member.observe(found.as_ref(), now).is_some() {
            self.lose();
            return None;
        }
        self.stops.extend(member.shed().into_iter().map(|slot| (slot, world.now + world.rng.u64(..1_500))));
        for (slot, _) in self.stops.extract_if(.., |_, at| *at <= world.now) {
            member.stopping.remove(&slot);
            self.permits.remove(&slot);
        }
        let known: Slots = member.open.union(&member.stopping).copied().collect();
        let with = |is_it: fn(Parent) -> bool| {
            known.iter().filter(|slot| is_it(world.parents[usize::from(**slot)])).map(|slot| (*slot, 1)).collect()
        };
        let (changing, queued): (Counts, Counts) =
            (with(|parent| matches!(parent, Parent::Changing { .. })), with(|parent| parent == Parent::Queued));
        self.permits.retain(|slot, _| changing.contains_key(slot) || queued.contains_key(slot));
        let demand =
            Demand { id: "r".into(), budget: Budget::Parents(BUDGET), parents: known.len(), known, changing, queued };
        let proposal = member.propose(found.unwrap_or(blank), &[demand], now);
        self.has_left = self.is_leaving && !member.is_active() && proposal.is_none();
        proposal.map(|proposal| (proposal.lease.clone(), Some(proposal), false))
    }

    fn confirm(&mut self, proposal: Option<Proposal>, began: Instant, leads: bool, now: Instant) {
        let mut is_active = leads;
        if let (Rules::Shard(member), Some(proposal)) = (&mut self.rules, proposal) {
            is_active = member.confirm(&proposal, now).is_some();
            self.permits = member.permits("r");
        }
        self.deadline = is_active.then(|| began + Timing::default().renew_deadline);
    }
}

/// What has gone wrong, if anything.
fn history(seed: u64, most: usize, evicts_early: bool) -> Option<String> {
    let (names, parents) = (Arc::new(Names::new("op").unwrap()), [Parent::Queued; SLOT_COUNT]);
    let mut world = World {
        rng: Rng::with_seed(seed),
        now: 0,
        names,
        lease: None,
        sent: Vec::new(),
        stored: BTreeMap::new(),
        parents,
        evicts_early,
    };
    let is_mixed = seed % 3 == 2;
    let mut replicas: Vec<_> = (0..most).map(|at| Replica::new(&mut world, !is_mixed || at % 2 == 1)).collect();
    while world.now < STORM + CALM {
        world.now += TICK;
        if world.now < STORM && world.rng.u64(..3_000 / TICK) == 0 {
            let (at, until) =
                (world.rng.usize(..replicas.len().max(1)), (world.now + world.rng.u64(..25_000)).min(STORM));
            match (world.rng.u8(..6), replicas.get_mut(at)) {
                (0, Some(_)) => drop(replicas.remove(at)),
                (1, Some(replica)) => replica.is_leaving = true,
                (2, Some(replica)) => replica.frozen_until = until,
                (3, Some(replica)) => replica.cut_off_until = until,
                _ => {
                    let is_sharded = !is_mixed || world.rng.bool();
                    replicas.extend((replicas.len() < most).then(|| Replica::new(&mut world, is_sharded)));
                }
            }
        }
        if world.now == STORM {
            replicas.iter_mut().for_each(|replica| replica.is_leaving |= matches!(replica.rules, Rules::Leader(_)));
            let staying = replicas.iter().filter(|replica| !replica.is_leaving).count();
            replicas.extend((staying..most).map(|_| Replica::new(&mut world, true)));
        }
        world.deliver();
        replicas.iter_mut().for_each(|replica| replica.step(&mut world));
        replicas.retain(|replica| !replica.has_left);

        let mut is_open = [false; SLOT_COUNT];
        for slot in replicas.iter().flat_map(|replica| replica.slots(&world)) {
            if std::mem::replace(&mut is_open[usize::from(slot)], true) {
                return Some(format!("slot {slot} has two open write fences at {} ms", world.now));
            }
        }
        let mut changing = 0;
        for parent in &mut world.parents {
            match *parent {
                Parent::Changing { until } if until <= world.now => *parent = Parent::Done,
                Parent::Changing { .. } => changing += 1,
                _ => {}
            }
        }
        if changing > BUDGET {
            return Some(format!("{changing} parents are changing at {} ms", world.now));
        }
    }
    let shares: Vec<_> = replicas.iter().map(|replica| replica.slots(&world).len()).collect();
    let is_even = shares.iter().sum::<usize>() == SLOT_COUNT && shares.iter().max()? - shares.iter().min()? <= 1;
    let done = world.parents.iter().filter(|parent| **parent == Parent::Done).count();
    (!is_even || done < 2 * BUDGET).then(|| format!("at rest the shares are {shares:?}, and {done} parents are done"))
}

/// `SHARD_HISTORIES` sets how many there are of each size.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("SHARD_HISTORIES").map_or(usual, |count| count.parse().unwrap())
}

#[test]
fn no_slot_is_open_twice_and_at_rest_the_shares_are_even() {
    for (most, usual) in [(2, 6), (7, 3), (50, 1)] {
        for seed in seeds(usual) {
            assert_eq!(history(seed, most, false), None, "seed {seed} with {most} replicas");
        }
    }
}

#[test]
fn an_early_eviction_is_caught() {
    assert!(
        (0..20).any(|seed| history(seed, 4, true).is_some_and(|problem| problem.contains("two open write fences")))
    );
}
