//! What to do for an object: a pure function of the object, its state, the handlers and the time.

mod baselines;
mod builds;
pub(crate) mod error;
pub(crate) mod filters;
mod first_sight;
mod handler;
pub(crate) mod input;
pub(crate) mod job;
pub(crate) mod load;
pub(crate) mod order;
pub(crate) mod progress;
mod retry;
pub(crate) mod rollout;
pub(crate) mod status;
pub(crate) mod takeover;
pub(crate) mod view;
pub(crate) mod volatile;

use crate::{
    config::handler::{HandlerConfig, On},
    object::conditions::Health,
    state::{
        document::{Document, Progress, Purpose, Record, State},
        restore::is_restored,
    },
};
use error::PlanError;
use filters::Matches;
use first_sight::Past;
use handler::HandlerPlanner;
use input::{PlanInput, Presence};
use jiff::Timestamp;
use job::Job;
use retry::Retried;
use status::HandlerStatus;
use std::sync::Arc;
use view::View;
use volatile::VolatileState;

#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    /// One for each handler.
    pub(crate) statuses: Vec<HandlerStatus>,
    pub(crate) matches: Vec<Matches>,
    /// A handler needs the finalizer: for later, or to finish its cleanup.
    pub(crate) needs_finalizer: bool,
    /// The timers and daemons that the object calls for.
    pub(crate) background: Vec<Background>,
    pub(crate) retried: Retried,
    /// Nothing is due for that reason, and the finalizer stays as it is.
    pub(crate) is_paused: bool,
    /// This is the first plan for an object that came from a backup.
    pub(crate) is_newly_restored: bool,
    /// Outside resources have to go with the object, and this build lacks their function.
    pub(crate) removed_external: Option<PlanError>,
    /// That holds up the object's deletion.
    is_blocked: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Background {
    pub(crate) handler: usize,
    pub(crate) trigger: usize,
    /// False while it waits for creation or for `after`. That does not stop one that runs.
    pub(crate) may_start: bool,
    /// How its last run failed.
    pub(crate) failure: Option<Box<Progress>>,
    /// The times up to this one have had their run.
    pub(crate) covered: Option<Timestamp>,
    /// How many of its runs have used their idempotency key.
    pub(crate) count: u64,
}

/// Also updates `document` and `volatile` wherever that needs no handler, as for a change that a filter rejects.
pub(crate) fn plan(input: &PlanInput<'_>, document: &mut Document, volatile: &mut VolatileState) -> Plan {
    let (view, config) = (input.view, &*input.view.kind_config);
    let filter = |handler: &Arc<HandlerConfig>| match input.too_deep.filter(|_| input.is_alive()) {
        Some(error) => Err(PlanError::Undecodable(error.to_string())),
        None => filters::matches(view, handler, input.states),
    };
    let filtered: Vec<_> = config.handlers.iter().map(filter).collect();
    let matches: Vec<_> = filtered.iter().map(|filtered| filtered.clone().unwrap_or_default()).collect();
    let any_matches = |is_sort: &dyn Fn(&On) -> bool| {
        config.handlers.iter().zip(&matches).any(|(handler, matches)| {
            handler.triggers.iter().enumerate().any(|(at, trigger)| matches.passes(at) && is_sort(&trigger.on))
        })
    };

    document.held |= view.is_terminating() && view.is_held();
    if view.is_paused() && (!document.unclaimed || any_matches(&|_| true) || filtered.iter().any(Result::is_err)) {
        let statuses = vec![HandlerStatus::Idle { again_at: None }; matches.len()];
        return Plan { statuses, matches, is_paused: true, ..Plan::default() };
    }
    builds::follow_renames(config, document);
    let was_unclaimed = document.unclaimed;
    let is_taken_over = was_unclaimed
        && document.handlers.values().any(|record| record.created || record.again || record.run.is_some());
    let retried = retry::carry_out(input, document, volatile);
    let is_held = input.presence == Presence::Here && view.is_held();
    // Without our finalizer the cleanup is still owed if we had the object, unless someone removed the finalizer from
    // an object that it was holding.
    let owes_cleanup = is_held || config.in_memory || !document.unclaimed && !document.held;
    if document.unclaimed && any_matches(&|on| !on.is_event() && (input.is_alive() || is_held || !on.wants_finalizer()))
    {
        document.unclaimed = false;

        if any_matches(&|on| matches!(on, On::Create)) && !is_taken_over {
            // To us the object is new, so the edit that made it match is no update.
            document.handlers.clear();
        }
    }
    // An object of our own kind shows in its status that it is parked, so it is written to although nothing matches.
    document.unclaimed &= config.owned.is_none() || filtered.iter().all(Result::is_ok);
    let past = match was_unclaimed {
        false => Past::Handled,
        true if is_taken_over || takeover::applies(config, &view.object) => Past::TakenOver,
        true if is_restored(&view.object, &config.names) => Past::Restored,
        true => Past::New,
    };
    let is_served = !document.unclaimed && input.is_alive();
    if is_served {
        first_sight::note(input, &filtered, past, document);
    }

    let (unknown_creator, is_claimed) = (builds::unknown_creator(config, document), !document.unclaimed);
    let unknown_externals = builds::unknown_externals(config, document);
    let mut statuses = Vec::with_capacity(filtered.len());
    for (index, (handler, filtered)) in config.handlers.iter().zip(filtered).enumerate() {
        statuses.push(match filtered {
            _ if !handler.has(|on| !on.is_event()) => HandlerStatus::Idle { again_at: None },
            Err(error) => HandlerStatus::Parked(error),
            Ok(matches) => {
                let unknown_creator =
                    unknown_creator.as_deref().filter(|_| !handler.ids().any(|id| document.uncreated.0.contains(id)));
                let planner = HandlerPlanner {
                    input,
                    index,
                    handler,
                    matches,
                    is_claimed,
                    owes_cleanup,
                    unknown_creator,
                    unknown_external: unknown_externals.first().map(String::as_str),
                };
                let mut blank = Record::default();
                let status = planner.status(document.handlers.get_mut(&handler.id).unwrap_or(&mut blank), volatile);
                if blank != Record::default() {
                    *document.record(&handler.id) = blank;
                }
                status.unwrap_or_else(HandlerStatus::Parked)
            }
        });
    }
    document.handlers.retain(|_, record| *record != Default::default());
    builds::describe_handlers(config, &matches, document);
    order::hold_back(config, &mut statuses);

    let is_busy = statuses.iter().any(|status| matches!(status, HandlerStatus::Due(_)));
    let is_needed_now = config.handlers.iter().zip(&statuses).any(|(handler, status)| match status {
        // Nobody can tell whether its filters match.
        HandlerStatus::Parked(_) => handler.has(On::wants_finalizer) && (is_held || is_busy),
        HandlerStatus::Due(job) if !input.is_alive() => {
            job.purpose == Purpose::Delete || job.purpose == Purpose::Resume
        }
        _ => status.job().is_some_and(|job| handler.triggers[job.trigger].on.wants_finalizer()),
    });
    let is_undeleted = |id: &String| document.handlers.get(id).is_some_and(Record::has_external_to_delete);
    let removed_external = unknown_externals.into_iter().find(is_undeleted).map(PlanError::ExternalRemoved);
    let is_kept_held = removed_external.is_some() && is_held;
    let needs_finalizer = is_needed_now || is_kept_held || input.is_alive() && any_matches(&On::wants_finalizer);
    let background = background(input, &statuses, &matches, document);
    let is_newly_restored = is_served && past == Past::Restored;
    Plan {
        statuses,
        matches,
        needs_finalizer,
        background,
        retried,
        is_paused: false,
        is_newly_restored,
        removed_external,
        is_blocked: is_kept_held && view.is_terminating(),
    }
}

fn background(
    input: &PlanInput<'_>,
    statuses: &[HandlerStatus],
    matches: &[Matches],
    document: &mut Document,
) -> Vec<Background> {
    let config = &input.view.kind_config;
    let is_uncreated = |(status, handler): (&HandlerStatus, &Arc<HandlerConfig>)| match status {
        HandlerStatus::Parked(_) => handler.has(|on| matches!(on, On::Create)),
        _ => status.job().is_some_and(|job| job.purpose == Purpose::Create),
    };
    let mut wanted = Vec::new();
    for (index, handler) in config.handlers.iter().enumerate() {
        let (before, record) = (wanted.len(), document.handlers.get_mut(&handler.id));
        for (at, trigger) in handler.triggers.iter().enumerate() {
            if trigger.on.is_background() && matches[index].passes(at) && input.is_alive() {
                let may_start = !statuses.iter().zip(&config.handlers).any(is_uncreated)
                    && order::awaited(config, statuses, trigger, Purpose::Background).is_none();
                let failure = record.as_ref().and_then(|record| record.background.clone());
                let covered = record.as_ref().and_then(|record| record.covered);
                let count = record.as_ref().and_then(|record| record.counts.get(at).copied()).unwrap_or_default();
                wanted.push(Background { handler: index, trigger: at, may_start, failure, covered, count });
            }
        }
        if let Some(record) = record.filter(|_| wanted.len() == before) {
            record.background = None;
        }
    }
    wanted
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

    /// The health of the handler that is worst off, with a line about it.
    pub(crate) fn health(&self, view: &View) -> (Health, String) {
        if self.is_paused {
            let held = if view.is_terminating() { "its deletion waits" } else { "no handler runs" };
            return (Health::Paused, format!("{held} while it has the annotation {}", view.kind_config.names.paused));
        }
        let handlers = &view.kind_config.handlers;
        let stopped = |state: State| match state {
            State::Failed => Health::Failed,
            State::Retrying => Health::Retrying,
            State::Waiting | State::Running => Health::Waiting,
        };
        let failures = self.background.iter().filter_map(|wanted| {
            let failure = wanted.failure.as_ref()?;
            Some((stopped(failure.state), format!("{}: {}", handlers[wanted.handler].id, failure.message)))
        });
        // Reversed, so that the first of equally bad ones is named.
        let statuses = self.statuses.iter().zip(handlers).rev().filter_map(|(status, handler)| match status {
            HandlerStatus::Idle { .. } => None,
            HandlerStatus::Due(_) | HandlerStatus::Held { .. } => {
                Some((Health::Running, format!("{} is at work", handler.id)))
            }
            HandlerStatus::Stopped { state, message, .. } => {
                Some((stopped(*state), format!("{}: {message}", handler.id)))
            }
            HandlerStatus::Parked(error) => Some((Health::Parked, error.to_string())),
        });
        let blocked = self.blocked().map(|error| (Health::Parked, error.to_string()));
        failures.chain(statuses).chain(blocked).max_by_key(|(health, _)| *health).unwrap_or_default()
    }

    fn blocked(&self) -> Option<&PlanError> {
        self.removed_external.as_ref().filter(|_| self.is_blocked)
    }

    pub(crate) fn parked(&self) -> impl Iterator<Item = &PlanError> {
        self.statuses
            .iter()
            .filter_map(|status| if let HandlerStatus::Parked(error) = status { Some(error) } else { None })
            .chain(self.blocked())
    }
}

#[cfg(test)]
mod tests;
