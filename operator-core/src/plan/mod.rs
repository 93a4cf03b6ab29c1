//! What to do for an object: a pure function of the object, its state, the handlers and the time.

mod baselines;
pub(crate) mod filters;
pub(crate) mod load;
pub(crate) mod progress;
pub(crate) mod recall;
mod standing;
pub(crate) mod takeover;
pub(crate) mod view;

use crate::model::{
    conditions::Health,
    document::{Document, Progress, Purpose, Record, State},
    retry::Retry,
    settings::Backoff,
    spec::{Cause, On, Spec},
    values::Values,
};
use filters::Matches;
use jiff::Timestamp;
use recall::Recall;
use standing::Subject;
use std::{collections::BTreeSet, sync::Arc};
use view::View;

#[derive(Clone, Copy)]
pub(crate) struct Situation<'a> {
    pub(crate) view: &'a View,
    pub(crate) presence: Presence,
    pub(crate) has_children: bool,
    pub(crate) states: &'a Values,
    pub(crate) backoff: &'a Backoff,
    pub(crate) now: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    Here,
    /// The view is the last that was known of it.
    Gone,
}

impl Situation<'_> {
    fn is_alive(&self) -> bool {
        self.presence == Presence::Here && !self.view.is_terminating()
    }
}

/// An attempt to make.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Job {
    pub(crate) handler: usize,
    /// The trigger whose options hold.
    pub(crate) trigger: usize,
    pub(crate) cause: Cause,
    pub(crate) purpose: Purpose,
    pub(crate) matches: Matches,
    pub(crate) fired: BTreeSet<String>,
    /// Call the `on_failure` hook in place of the handler.
    pub(crate) is_hook: bool,
}

impl Job {
    /// A `#[child]` whose object has left its filters counts as returning nothing.
    pub(crate) fn is_vacating(&self) -> bool {
        self.purpose == Purpose::Reconcile && !self.matches.passes(self.trigger)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Standing {
    Idle {
        again_at: Option<Timestamp>,
    },
    Due(Job),
    /// Due, but the handler `by` has to finish first.
    Held {
        job: Job,
        by: usize,
    },
    /// Waiting, to be retried, or failed for good.
    Stopped {
        job: Job,
        state: State,
        until: Option<Timestamp>,
        message: String,
    },
    /// It cannot run until someone acts on the message.
    Parked(String),
}

impl Standing {
    pub(crate) fn job(&self) -> Option<&Job> {
        match self {
            Self::Due(job) | Self::Held { job, .. } | Self::Stopped { job, .. } => Some(job),
            Self::Idle { .. } | Self::Parked(_) => None,
        }
    }

    fn is_creating(&self) -> bool {
        self.job().is_some_and(|job| job.purpose == Purpose::Create)
            && !matches!(self, Self::Stopped { state: State::Failed, .. })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    /// One for each handler.
    pub(crate) standings: Vec<Standing>,
    pub(crate) matches: Vec<Matches>,
    /// A handler needs the finalizer: for later, or to finish its cleanup.
    pub(crate) holds: bool,
    /// The timers and daemons that the object calls for.
    pub(crate) background: Vec<Background>,
}

#[derive(Clone, Debug)]
pub(crate) struct Background {
    pub(crate) handler: usize,
    pub(crate) trigger: usize,
    /// False while it waits for creation or for `after`. That does not stop one that runs.
    pub(crate) may_start: bool,
    /// How its last run went wrong.
    pub(crate) trouble: Option<Box<Progress>>,
}

/// Also moves `document` and `recall` on wherever that takes no handler.
pub(crate) fn plan(situation: &Situation<'_>, document: &mut Document, recall: &mut Recall) -> Plan {
    let (view, rules) = (situation.view, &*situation.view.rules);
    let found: Vec<_> = rules.handlers.iter().map(|spec| filters::matches(view, spec, situation.states)).collect();
    let matches: Vec<_> = found.iter().map(|found| found.clone().unwrap_or_default()).collect();
    let any_matches = |is_sort: &dyn Fn(&On) -> bool| {
        let mut triggers =
            rules.handlers.iter().zip(&matches).flat_map(|(spec, matches)| {
                spec.triggers.iter().enumerate().filter(move |(at, _)| matches.passes(*at))
            });
        triggers.any(|(_, trigger)| is_sort(&trigger.on))
    };

    follow_renames(situation, document);
    carry_out_retry(situation, document, recall);
    document.held |= view.is_terminating() && view.is_held();
    let is_held = situation.presence == Presence::Here && view.is_held();
    // Without our finalizer the cleanup is still owed if we had the object, unless someone released it on its way out.
    let owes_cleanup = is_held || rules.in_memory || !document.unclaimed && !document.held;
    if document.unclaimed
        && any_matches(&|on| !matches!(on, On::Event) && (situation.is_alive() || is_held || !on.wants_finalizer()))
    {
        document.unclaimed = false;
        let is_taken_over = document.handlers.values().any(|record| record.created || record.run.is_some());
        if any_matches(&|on| matches!(on, On::Create)) && !is_taken_over {
            // To us the object is new, so the edit that made it match is no update.
            document.handlers.clear();
        }
    }

    // An object of our own kind shows in its status that it is parked.
    document.unclaimed &= rules.owned.is_none() || found.iter().all(Result::is_ok);

    let is_known = |id: &String| rules.handlers.iter().any(|spec| spec.id == *id) || rules.retired.contains(id);
    let stranger =
        document.handlers.iter().find(|(id, record)| record.created && !is_known(id)).map(|(id, _)| id.clone());
    let is_claimed = !document.unclaimed;
    let mut standings = Vec::with_capacity(found.len());
    for (handler, (spec, found)) in rules.handlers.iter().zip(found).enumerate() {
        standings.push(match found {
            _ if !spec.has(|on| !matches!(on, On::Event)) => Standing::Idle { again_at: None },
            Err(problem) => Standing::Parked(problem),
            Ok(matches) => {
                let subject = Subject {
                    situation,
                    handler,
                    spec,
                    matches,
                    is_claimed,
                    owes_cleanup,
                    stranger: stranger.as_deref(),
                };
                let mut blank = Record::default();
                let standing = subject.standing(document.handlers.get_mut(&spec.id).unwrap_or(&mut blank), recall);
                if blank != Record::default() {
                    *document.record(&spec.id) = blank;
                }
                standing.unwrap_or_else(Standing::Parked)
            }
        });
    }
    document.handlers.retain(|_, record| *record != Default::default());
    hold_back(situation, &mut standings);

    let is_busy = standings.iter().any(|standing| matches!(standing, Standing::Due(_)));
    let needs_finalizer = rules.handlers.iter().zip(&standings).any(|(spec, standing)| match standing {
        // Nobody can tell whether its filters match.
        Standing::Parked(_) => spec.has(On::wants_finalizer) && (is_held || is_busy),
        Standing::Due(job) if !situation.is_alive() => job.purpose == Purpose::Delete || job.purpose == Purpose::Resume,
        _ => standing.job().is_some_and(|job| spec.triggers[job.trigger].on.wants_finalizer()),
    });
    let holds = needs_finalizer || situation.is_alive() && any_matches(&On::wants_finalizer);
    let background = background(situation, &standings, &matches, document);
    Plan { standings, matches, holds, background }
}

fn background(
    situation: &Situation<'_>,
    standings: &[Standing],
    matches: &[Matches],
    document: &mut Document,
) -> Vec<Background> {
    let handlers = &situation.view.rules.handlers;
    let is_uncreated = |(standing, spec): (&Standing, &Arc<Spec>)| match standing {
        Standing::Parked(_) => spec.has(|on| matches!(on, On::Create)),
        _ => standing.job().is_some_and(|job| job.purpose == Purpose::Create),
    };
    let is_idle = |id: &String| {
        handlers
            .iter()
            .zip(standings)
            .all(|(spec, standing)| spec.id != *id || matches!(standing, Standing::Idle { .. }))
    };
    let mut wanted = Vec::new();
    for (handler, spec) in handlers.iter().enumerate() {
        let (before, record) = (wanted.len(), document.handlers.get_mut(&spec.id));
        for (at, trigger) in spec.triggers.iter().enumerate() {
            if trigger.on.is_background() && matches[handler].passes(at) && situation.is_alive() {
                let may_start = !standings.iter().zip(handlers).any(is_uncreated) && trigger.after.iter().all(is_idle);
                wanted.push(Background {
                    handler,
                    trigger: at,
                    may_start,
                    trouble: record.as_ref().and_then(|record| record.background.clone()),
                });
            }
        }
        if let Some(record) = record.filter(|_| wanted.len() == before) {
            record.background = None;
        }
    }
    wanted
}

fn follow_renames(situation: &Situation<'_>, document: &mut Document) {
    for spec in &situation.view.rules.handlers {
        for old in &spec.was {
            if let Some(record) = document.handlers.remove(old) {
                // A parked handler may have a record already, but with nothing in it that a run made.
                let current = document.record(&spec.id);
                if !current.created && current.runs == 0 {
                    *current = record;
                }
            }
        }
    }
}

fn carry_out_retry(situation: &Situation<'_>, document: &mut Document, recall: &mut Recall) {
    let view = situation.view;
    let Some((request, text)) =
        Retry::on(&view.object, &view.rules.names).filter(|(_, text)| *text != document.retried)
    else {
        return;
    };
    text.clone_into(&mut document.retried);
    for (handler, spec) in view.rules.handlers.iter().enumerate() {
        if request != Retry::All && request != Retry::Handler(&spec.id) {
            continue;
        }
        recall.update(handler, |notes| notes.level = None);
        let record = document.record(&spec.id);
        // Delete handlers read an unfinished creation's steps, so on the way out only the cleanup starts over.
        let run = if situation.is_alive() && record.cleanup.is_none() { &mut record.run } else { &mut record.cleanup };
        if let Some(run) = run {
            (run.progress, run.notified) = (Progress::new(situation.now), false);
            run.steps.clear();
        }
    }
}

/// Holds updates back during creation, and handlers behind those that they name in `after`.
fn hold_back(situation: &Situation<'_>, standings: &mut [Standing]) {
    let handlers = &situation.view.rules.handlers;
    let creating = standings.iter().position(Standing::is_creating);
    for at in 0..standings.len() {
        let Standing::Due(job) = &standings[at] else { continue };
        let is_unfinished = |by: &usize| match &standings[*by] {
            Standing::Idle { .. } => false,
            // An update waits for every creation, so no creation can wait for one.
            other => job.purpose != Purpose::Create || other.job().is_none_or(|other| other.cause != Cause::Update),
        };
        let after = handlers[at].triggers[job.trigger].after.iter();
        let by = after.filter_map(|id| handlers.iter().position(|spec| spec.id == *id)).find(is_unfinished);
        if let Some(by) = by.or(creating.filter(|_| job.cause == Cause::Update)).filter(|_| !job.is_hook) {
            standings[at] = Standing::Held { job: job.clone(), by };
        }
    }
}

impl Plan {
    pub(crate) fn due(&self) -> impl Iterator<Item = &Job> {
        self.standings.iter().filter_map(|standing| if let Standing::Due(job) = standing { Some(job) } else { None })
    }

    pub(crate) fn wake_at(&self) -> Option<Timestamp> {
        let time = |standing: &Standing| match standing {
            Standing::Idle { again_at: time } | Standing::Stopped { until: time, .. } => *time,
            _ => None,
        };
        self.standings.iter().filter_map(time).min()
    }

    /// The worst standing, with a line about it.
    pub(crate) fn health(&self, view: &View) -> (Health, String) {
        let handlers = &view.rules.handlers;
        let stopped = |state: State| match state {
            State::Failed => Health::Failed,
            State::Retrying => Health::Retrying,
            State::Waiting | State::Running => Health::Waiting,
        };
        let troubles = self.background.iter().filter_map(|wanted| {
            let trouble = wanted.trouble.as_ref()?;
            Some((stopped(trouble.state), [&*handlers[wanted.handler].id, ": ", &trouble.message]))
        });
        // Reversed, so that the first of equally bad ones is named.
        let standings = self.standings.iter().zip(handlers).rev().map(|(standing, spec)| match standing {
            Standing::Idle { .. } => (Health::Succeeded, [""; 3]),
            Standing::Due(_) | Standing::Held { .. } => (Health::Running, [&*spec.id, " is at work", ""]),
            Standing::Stopped { state, message, .. } => (stopped(*state), [&*spec.id, ": ", message]),
            Standing::Parked(message) => (Health::Parked, [message, "", ""]),
        });
        let (health, line) = troubles.chain(standings).max_by_key(|(health, _)| *health).unwrap_or_default();
        (health, line.concat())
    }
}
