//! Says for each handler what it does for an object, from the same plan that the operator follows.

#[cfg(feature = "cli")]
use crate::object::{
    cached::Object,
    conditions::{self, Health},
};
use crate::{
    client::{connection::Connection, error::ApiError},
    config::{
        handler::{HandlerConfig, On, TriggerConfig},
        kind::KindConfig,
        settings::Settings,
        values::Values,
    },
    object::{
        cached::{Key, StateManager},
        json,
        kind::KindRef,
    },
    plan::{
        self, Plan,
        filters::{self, Matches},
        input::{PlanInput, Presence},
        load::{History, load},
        order::awaited,
        status::HandlerStatus,
        view::View,
        volatile::VolatileState,
    },
    state::document::{Document, Purpose, Record, Run, Skipped, State, Step},
    text::listing,
    time,
};
use serde_json::Value;
use std::{fmt::Write, sync::Arc};

/// `object` should have its managedFields, which tell who changed what last.
pub(crate) fn explain(kind_config: &Arc<KindConfig>, object: Value, states: &Values) -> String {
    let view = View::new(kind_config, Arc::new(object), true);
    let metadata = &view.object["metadata"];
    let key = Key::new(metadata["namespace"].as_str(), json::text(&metadata["name"]));
    let mut text = format!("{} {key}", kind_config.kind.name());
    text += if view.is_terminating() { " is being deleted" } else { "" };
    text += if view.is_held() { " (held by our finalizer)\n" } else { "\n" };
    if kind_config.in_memory {
        return text + "  Its state is kept in the operator's memory, so only the operator's log can tell.\n";
    }
    let manager = StateManager::of(&metadata["managedFields"].to_string(), &kind_config.names);
    let mut document = match load(kind_config, &view.object, History { manager, ..History::default() }, time::now()) {
        Ok(loaded) => loaded.document,
        Err(problem) => return format!("{text}  parked: {problem}\n"),
    };
    let plan = plan_from_outside(&view, &mut document, states);
    if plan.is_paused {
        return format!("{text}  paused: {}\n", plan.health(&view).1);
    }
    let width = kind_config.handlers.iter().map(|handler| handler.id.chars().count()).max().unwrap_or_default();
    for ((handler, status), matches) in kind_config.handlers.iter().zip(&plan.statuses).zip(&plan.matches) {
        let record = document.record(&handler.id);
        let run = status.job().and_then(|job| record.run_for(job.purpose).clone());
        let (verdict, why) = match status {
            HandlerStatus::Parked(_) if needs_running_operator(&view, handler, states) => {
                ("unknown", "its `when` cannot be tried here, without the `State` of a start-up handler".into())
            }
            HandlerStatus::Parked(problem) => ("parked", problem.to_string()),
            HandlerStatus::Held { by, .. } => ("waits", format!("until {} has finished", kind_config.handlers[*by].id)),
            HandlerStatus::Idle { .. } => match blocker(&view, &plan.statuses, handler, *matches) {
                Some(id) => ("waits", format!("until {id} has finished")),
                None => at_rest(&view, handler, *matches, record),
            },
            HandlerStatus::Due(job) | HandlerStatus::Stopped { job, .. } => unfinished(job.purpose, run.as_deref()),
        };
        let _ = writeln!(text, "  {:width$}  {verdict:14}  {why}", handler.id);
        for (name, resource) in &record.external {
            let id = resource.id.as_ref().map_or("its creation has begun".into(), Value::to_string);
            let _ = writeln!(text, "  {:width$}  {:14}  {}: {id}", "", "", handler.external_label(name));
        }
        for (id, step) in run.iter().flat_map(|run| run.steps.iter()) {
            let state = match step {
                Step::Done(_) => "done".to_owned(),
                Step::Tried(tried) if tried.failures == 0 => "waits".to_owned(),
                Step::Tried(tried) => format!("failed {}", times(tried.failures)),
            };
            let _ = writeln!(text, "  {:width$}  {:14}  step {}/{id}: {state}", "", "", handler.id);
        }
    }
    let unknown: Vec<_> =
        document.handlers.keys().filter(|id| kind_config.handlers.iter().all(|handler| handler.id != **id)).collect();
    if let Some(problem) = &plan.removed_external {
        let _ = writeln!(text, "  {problem}");
    }
    if !unknown.is_empty() {
        let _ = writeln!(text, "  Records are kept of handlers that this build lacks: {}", listing(unknown));
    }
    text
}

fn plan_from_outside(view: &View, document: &mut Document, states: &Values) -> Plan {
    let mut volatile = VolatileState::default();
    volatile.is_explaining = true;
    let input = PlanInput {
        view,
        presence: Presence::Here,
        too_deep: None,
        has_children: false,
        installed_defaults: &Default::default(),
        states,
        backoff: &Settings::default().backoff,
        now: time::now(),
    };
    plan::plan(&input, document, &mut volatile)
}

/// How the handler that is worst off stands. `None` if the object is ready, or none of the operator's business.
#[cfg(feature = "cli")]
pub(crate) fn why_not_ready(
    kind_config: &Arc<KindConfig>,
    object: &Object,
    states: &Values,
) -> Option<(Health, String)> {
    let view = View::new(kind_config, Arc::new(object.value_within_limit().0), true);
    let history = History { manager: object.state_manager, ..History::default() };
    let mut document = match load(kind_config, &view.object, history, time::now()) {
        Ok(loaded) => loaded.document,
        Err(problem) => return Some((Health::Parked, problem.to_string())),
    };
    let mut plan = plan_from_outside(&view, &mut document, states);
    for (status, handler) in plan.statuses.iter_mut().zip(&kind_config.handlers) {
        if matches!(status, HandlerStatus::Parked(_)) && needs_running_operator(&view, handler, states) {
            *status = HandlerStatus::Idle { again_at: None };
        }
    }
    let status = &view.object["status"];
    let ready = conditions::find(&status["conditions"], "Ready").filter(|ready| ready["status"] != "True");
    match plan.health(&view) {
        (Health::Succeeded, _) if kind_config.owned.is_none() || document.unclaimed => None,
        (Health::Succeeded, _) if status["observedGeneration"] != view.object["metadata"]["generation"] => {
            Some((Health::Running, "the operator has not seen its newest version".into()))
        }
        (Health::Succeeded, _) => ready.map(|ready| (Health::Waiting, json::text(&ready["message"]).into())),
        worse => Some(worse),
    }
}

/// Whether the handler's filters fail only because no start-up handler has run in this process.
fn needs_running_operator(view: &View, handler: &HandlerConfig, states: &Values) -> bool {
    handler.needs.states.iter().any(|(state, _)| !states.contains(*state))
        && view.typed(&handler.decoder).is_ok()
        && filters::matches(view, handler, states).is_err()
}

/// The unfinished handler that a level-triggered one comes after. Its own runs leave no record to tell that from.
fn blocker(view: &View, statuses: &[HandlerStatus], handler: &HandlerConfig, matches: Matches) -> Option<String> {
    let triggers = handler.triggers.iter().enumerate();
    let mut level =
        triggers.filter(|(at, trigger)| matches.passes(*at) && trigger.on.is_level() && !view.is_terminating());
    let awaited = level.find_map(|(_, trigger)| awaited(&view.kind_config, statuses, trigger, Purpose::Reconcile))?;
    Some(view.kind_config.handlers[awaited].id.clone())
}

fn times(count: u32) -> String {
    if count == 1 { "once".into() } else { format!("{count} times") }
}

fn unfinished(purpose: Purpose, run: Option<&Run>) -> (&'static str, String) {
    let Some(progress) = run.map(|run| &run.progress) else {
        let why = match purpose {
            Purpose::Create => "it has not run for this object yet",
            Purpose::Delete => "its cleanup has not run yet",
            _ => "it has not seen the newest change yet",
        };
        return ("due", format!("{why}. If that lasts, check that the operator runs and serves this namespace"));
    };
    let (message, failed) = (&progress.message, times(progress.failures));
    match progress.state {
        State::Running => ("running", format!("since {}", time::rfc3339(progress.started))),
        State::Waiting => ("waits", message.clone()),
        State::Retrying => (
            "failed",
            format!("{failed}, and runs again at {}: {message}", progress.next.map(time::rfc3339).unwrap_or_default()),
        ),
        State::Failed => {
            ("failed", format!("{failed}, and is not retried until the object is edited or `retry` is run: {message}"))
        }
    }
}

fn at_rest(view: &View, handler: &HandlerConfig, matches: Matches, record: &Record) -> (&'static str, String) {
    if !record.ignored.is_empty() {
        return ("failed", format!("and `errors = ignore` let it pass: {}", record.ignored));
    }
    if let Some(failure) = &record.background {
        return (
            if failure.state == State::Waiting { "waits" } else { "failed" },
            format!("in its last run: {}", failure.message),
        );
    }
    let reasons: Vec<_> = handler
        .triggers
        .iter()
        .enumerate()
        .map(|(at, trigger)| match matches.passes(at) {
            true => at_rest_for(view, trigger, record),
            false => (DOES_NOT_APPLY, format!("the object does not match {}", mismatch(view, trigger))),
        })
        .collect();
    let verdict =
        reasons.iter().map(|(verdict, _)| *verdict).min_by_key(|verdict| (*verdict != RAN, *verdict == DOES_NOT_APPLY));
    (verdict.unwrap_or(DOES_NOT_APPLY), reasons.into_iter().map(|(_, why)| why).collect::<Vec<_>>().join("; "))
}

const RAN: &str = "ran";
const DOES_NOT_APPLY: &str = "does not apply";

fn at_rest_for(view: &View, trigger: &TriggerConfig, record: &Record) -> (&'static str, String) {
    let has_run = if record.runs > 0 || record.created { RAN } else { DOES_NOT_APPLY };
    match &trigger.on {
        On::Create if record.skipped == Some(Skipped::Existing) => {
            ("skipped", "the object is older than the handler".into())
        }
        On::Create if record.skipped == Some(Skipped::Restored) => ("skipped", "the object came from a backup".into()),
        On::Create if record.created => (RAN, "it has completed its creation".into()),
        On::Delete { .. } if record.cleaned => (RAN, "its cleanup is done".into()),
        On::Delete { .. } if view.is_terminating() => {
            (DOES_NOT_APPLY, "the object was released, or was going before it was handled".into())
        }
        On::Delete { .. } => (DOES_NOT_APPLY, "the object is not being deleted".into()),
        On::Event => ("keeps no record", "it runs for every watch event; see the log".into()),
        _ if view.is_terminating() => (DOES_NOT_APPLY, "the object is being deleted".into()),
        On::Update(watched) if watched.path.is_empty() && status_changed_last(view) => (
            has_run,
            "only the status changed, which #[on_update] does not follow. To react to it, write \
             #[on_field(status.…)] or #[on_update(status)]"
                .into(),
        ),
        On::Update(watched) | On::Field(watched) => {
            let what = if watched.path.is_empty() { "the spec, labels and annotations" } else { &watched.path };
            let is_absent = record.seen.get(&watched.path).is_none_or(|seen| seen.digest.is_empty());
            let conditions = [("from", &watched.from), ("to", &watched.to)]
                .into_iter()
                .filter_map(|(word, wanted)| Some(format!(" {word} {}", wanted.as_ref()?)));
            (
                has_run,
                if is_absent {
                    format!("{what} has no value")
                } else {
                    format!("there is no new change of {what}{}", conditions.collect::<String>())
                },
            )
        }
        On::Timer(_) | On::Daemon(_) => {
            ("no failure", "it runs in the background, once the create handlers are done".into())
        }
        On::Resume { .. } => ("no failure", "it runs once at each start of the operator".into()),
        _ => ("no failure", "it runs while the operator does, and only its failures are recorded".into()),
    }
}

fn mismatch(view: &View, trigger: &TriggerConfig) -> String {
    let (metadata, filter) = (&view.object["metadata"], &trigger.filter);
    if !view.kind_config.select.matches(&metadata["labels"]) {
        format!("the operator's selector \"{}\"", view.kind_config.select)
    } else if !filter.labels.matches(&metadata["labels"]) {
        format!("labels = \"{}\"", filter.labels)
    } else if !filter.annotations.matches(&metadata["annotations"]) {
        format!("annotations = \"{}\"", filter.annotations)
    } else {
        "its `when`".into()
    }
}

/// Whether the newest write by anyone else went to the status.
fn status_changed_last(view: &View) -> bool {
    let others = json::items(&view.object["metadata"]["managedFields"])
        .iter()
        .filter(|entry| entry["manager"] != view.kind_config.names.operator);
    let is_status = |entry: &Value| entry["fieldsV1"]["f:status"].is_object();
    others.max_by_key(|entry| (json::text(&entry["time"]), is_status(entry))).is_some_and(is_status)
}

/// The object as `explain` needs it.
pub(crate) async fn fetch(connection: &Connection, kind: &KindRef, key: &Key) -> Result<Value, ApiError> {
    let request = kube::core::Request::new(kind.url(key.namespace())).get(key.name(), &Default::default())?;
    connection.send(request).await?.json()
}
