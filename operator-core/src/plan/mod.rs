//! What to do for an object: a pure function of the object, its state, the handlers and the time.

mod baselines;
pub(crate) mod filters;
mod handler;
pub(crate) mod input;
pub(crate) mod job;
pub(crate) mod load;
pub(crate) mod progress;
pub(crate) mod status;
pub(crate) mod takeover;
pub(crate) mod view;
pub(crate) mod volatile;

use crate::{
    config::handler::{Cause, HandlerConfig, On},
    object::conditions::Health,
    state::{
        document::{Document, Progress, Purpose, Record, State},
        retry::Retry,
    },
};
use filters::Matches;
use handler::HandlerPlanner;
use input::{PlanInput, Presence};
use jiff::Timestamp;
use job::Job;
use status::HandlerStatus;
use std::sync::Arc;
use view::View;
use volatile::VolatileState;

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    /// One for each handler.
    pub(crate) statuses: Vec<HandlerStatus>,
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
    pub(crate) failure: Option<Box<Progress>>,
}

/// Also moves `document` and `recall` on wherever that takes no handler.
pub(crate) fn plan(input: &PlanInput<'_>, document: &mut Document, volatile: &mut VolatileState) -> Plan {
    let (view, kind_config) = (input.view, &*input.view.kind_config);
    let found: Vec<_> =
        kind_config.handlers.iter().map(|config| filters::matches(view, config, input.states)).collect();
    let matches: Vec<_> = found.iter().map(|found| found.clone().unwrap_or_default()).collect();
    let any_matches = |is_sort: &dyn Fn(&On) -> bool| {
        let mut triggers = kind_config.handlers.iter().zip(&matches).flat_map(|(config, matches)| {
            config.triggers.iter().enumerate().filter(move |(at, _)| matches.passes(*at))
        });
        triggers.any(|(_, trigger)| is_sort(&trigger.on))
    };

    follow_renames(input, document);
    carry_out_retry(input, document, volatile);
    document.held |= view.is_terminating() && view.is_held();
    let is_held = input.presence == Presence::Here && view.is_held();
    // Without our finalizer the cleanup is still owed if we had the object, unless someone released it on its way out.
    let owes_cleanup = is_held || kind_config.in_memory || !document.unclaimed && !document.held;
    if document.unclaimed
        && any_matches(&|on| !matches!(on, On::Event) && (input.is_alive() || is_held || !on.wants_finalizer()))
    {
        document.unclaimed = false;
        let is_taken_over = document.handlers.values().any(|record| record.created || record.run.is_some());
        if any_matches(&|on| matches!(on, On::Create)) && !is_taken_over {
            // To us the object is new, so the edit that made it match is no update.
            document.handlers.clear();
        }
    }

    // An object of our own kind shows in its status that it is parked.
    document.unclaimed &= kind_config.owned.is_none() || found.iter().all(Result::is_ok);

    let is_known =
        |id: &String| kind_config.handlers.iter().any(|config| config.id == *id) || kind_config.retired.contains(id);
    let unknown_creator =
        document.handlers.iter().find(|(id, record)| record.created && !is_known(id)).map(|(id, _)| id.clone());
    let is_claimed = !document.unclaimed;
    let mut statuses = Vec::with_capacity(found.len());
    for (handler, (config, found)) in kind_config.handlers.iter().zip(found).enumerate() {
        statuses.push(match found {
            _ if !config.has(|on| !matches!(on, On::Event)) => HandlerStatus::Idle { again_at: None },
            Err(problem) => HandlerStatus::Parked(problem),
            Ok(matches) => {
                let planner = HandlerPlanner {
                    input,
                    handler,
                    config,
                    matches,
                    is_claimed,
                    owes_cleanup,
                    unknown_creator: unknown_creator.as_deref(),
                };
                let mut blank = Record::default();
                let status = planner.status(document.handlers.get_mut(&config.id).unwrap_or(&mut blank), volatile);
                if blank != Record::default() {
                    *document.record(&config.id) = blank;
                }
                status.unwrap_or_else(HandlerStatus::Parked)
            }
        });
    }
    document.handlers.retain(|_, record| *record != Default::default());
    hold_back(input, &mut statuses);

    let is_busy = statuses.iter().any(|status| matches!(status, HandlerStatus::Due(_)));
    let needs_finalizer = kind_config.handlers.iter().zip(&statuses).any(|(config, status)| match status {
        // Nobody can tell whether its filters match.
        HandlerStatus::Parked(_) => config.has(On::wants_finalizer) && (is_held || is_busy),
        HandlerStatus::Due(job) if !input.is_alive() => {
            job.purpose == Purpose::Delete || job.purpose == Purpose::Resume
        }
        _ => status.job().is_some_and(|job| config.triggers[job.trigger].on.wants_finalizer()),
    });
    let holds = needs_finalizer || input.is_alive() && any_matches(&On::wants_finalizer);
    let background = background(input, &statuses, &matches, document);
    Plan { statuses, matches, holds, background }
}

fn background(
    input: &PlanInput<'_>,
    statuses: &[HandlerStatus],
    matches: &[Matches],
    document: &mut Document,
) -> Vec<Background> {
    let handlers = &input.view.kind_config.handlers;
    let is_uncreated = |(status, config): (&HandlerStatus, &Arc<HandlerConfig>)| match status {
        HandlerStatus::Parked(_) => config.has(|on| matches!(on, On::Create)),
        _ => status.job().is_some_and(|job| job.purpose == Purpose::Create),
    };
    let is_idle = |id: &String| {
        handlers
            .iter()
            .zip(statuses)
            .all(|(config, status)| config.id != *id || matches!(status, HandlerStatus::Idle { .. }))
    };
    let mut wanted = Vec::new();
    for (handler, config) in handlers.iter().enumerate() {
        let (before, record) = (wanted.len(), document.handlers.get_mut(&config.id));
        for (at, trigger) in config.triggers.iter().enumerate() {
            if trigger.on.is_background() && matches[handler].passes(at) && input.is_alive() {
                let may_start = !statuses.iter().zip(handlers).any(is_uncreated) && trigger.after.iter().all(is_idle);
                wanted.push(Background {
                    handler,
                    trigger: at,
                    may_start,
                    failure: record.as_ref().and_then(|record| record.background.clone()),
                });
            }
        }
        if let Some(record) = record.filter(|_| wanted.len() == before) {
            record.background = None;
        }
    }
    wanted
}

fn follow_renames(input: &PlanInput<'_>, document: &mut Document) {
    for config in &input.view.kind_config.handlers {
        for old in &config.was {
            if let Some(record) = document.handlers.remove(old) {
                // A parked handler may have a record already, but with nothing in it that a run made.
                let current = document.record(&config.id);
                if !current.created && current.runs == 0 {
                    *current = record;
                }
            }
        }
    }
}

fn carry_out_retry(input: &PlanInput<'_>, document: &mut Document, volatile: &mut VolatileState) {
    let view = input.view;
    let Some((request, text)) =
        Retry::on(&view.object, &view.kind_config.names).filter(|(_, text)| *text != document.retried)
    else {
        return;
    };
    text.clone_into(&mut document.retried);
    for (handler, config) in view.kind_config.handlers.iter().enumerate() {
        if request != Retry::All && request != Retry::Handler(&config.id) {
            continue;
        }
        volatile.update(handler, |memory| memory.level = None);
        let record = document.record(&config.id);
        // Delete handlers read an unfinished creation's steps, so on the way out only the cleanup starts over.
        let run = if input.is_alive() && record.cleanup.is_none() { &mut record.run } else { &mut record.cleanup };
        if let Some(run) = run {
            (run.progress, run.notified) = (Progress::new(input.now), false);
            run.steps.clear();
        }
    }
}

/// Holds updates back during creation, and handlers behind those that they name in `after`.
fn hold_back(input: &PlanInput<'_>, statuses: &mut [HandlerStatus]) {
    let handlers = &input.view.kind_config.handlers;
    let creating = statuses.iter().position(HandlerStatus::is_creating);
    for at in 0..statuses.len() {
        let HandlerStatus::Due(job) = &statuses[at] else { continue };
        let is_unfinished = |by: &usize| match &statuses[*by] {
            HandlerStatus::Idle { .. } => false,
            // An update waits for every creation, so no creation can wait for one.
            other => job.purpose != Purpose::Create || other.job().is_none_or(|other| other.cause != Cause::Update),
        };
        let after = handlers[at].triggers[job.trigger].after.iter();
        let by = after.filter_map(|id| handlers.iter().position(|config| config.id == *id)).find(is_unfinished);
        if let Some(by) = by.or(creating.filter(|_| job.cause == Cause::Update)).filter(|_| !job.is_hook) {
            statuses[at] = HandlerStatus::Held { job: job.clone(), by };
        }
    }
}

impl Plan {
    pub(crate) fn due(&self) -> impl Iterator<Item = &Job> {
        self.statuses.iter().filter_map(|status| if let HandlerStatus::Due(job) = status { Some(job) } else { None })
    }

    pub(crate) fn wake_at(&self) -> Option<Timestamp> {
        let time = |status: &HandlerStatus| match status {
            HandlerStatus::Idle { again_at: time } | HandlerStatus::Stopped { until: time, .. } => *time,
            _ => None,
        };
        self.statuses.iter().filter_map(time).min()
    }

    /// The worst standing, with a line about it.
    pub(crate) fn health(&self, view: &View) -> (Health, String) {
        let handlers = &view.kind_config.handlers;
        let stopped = |state: State| match state {
            State::Failed => Health::Failed,
            State::Retrying => Health::Retrying,
            State::Waiting | State::Running => Health::Waiting,
        };
        let failures = self.background.iter().filter_map(|wanted| {
            let failure = wanted.failure.as_ref()?;
            Some((stopped(failure.state), [&*handlers[wanted.handler].id, ": ", &failure.message]))
        });
        // Reversed, so that the first of equally bad ones is named.
        let statuses = self.statuses.iter().zip(handlers).rev().map(|(status, config)| match status {
            HandlerStatus::Idle { .. } => (Health::Succeeded, [""; 3]),
            HandlerStatus::Due(_) | HandlerStatus::Held { .. } => (Health::Running, [&*config.id, " is at work", ""]),
            HandlerStatus::Stopped { state, message, .. } => (stopped(*state), [&*config.id, ": ", message]),
            HandlerStatus::Parked(message) => (Health::Parked, [message, "", ""]),
        });
        let (health, line) = failures.chain(statuses).max_by_key(|(health, _)| *health).unwrap_or_default();
        (health, line.concat())
    }
}
