//! What this build would do for one object. It makes the operator's own plan, and calls the `#[child]` and
//! `#[external]` functions.

use super::report::{Action, Finding};
use crate::{
    cache::subscriptions::Subscriptions,
    children::removed::removed_functions,
    config::handler::Cause,
    context::kind::KindContext,
    invoke::{
        attempt::ObjectShared,
        call::Call,
        code::Code,
        proposal::{ChildAction, Proposal, Proposals},
    },
    object::{
        cached::Object,
        conditions::{self, Health},
    },
    plan::{
        self, Plan,
        input::{PlanInput, Presence},
        job::Job,
        load::{History, load},
        status::HandlerStatus,
        view::View,
        volatile::VolatileState,
    },
    state::document::{Document, Progress, Purpose, State},
    time,
    writer::object_writer::ObjectWriter,
};
use std::{sync::Arc, task::Waker};
use tokio_util::sync::CancellationToken;
use tracing::{instrument::WithSubscriber, subscriber::NoSubscriber};

#[derive(Default)]
pub(crate) struct Found {
    pub(crate) findings: Vec<Finding>,
    /// What the functions have read by name, which may be Secrets.
    pub(crate) looked_up: Vec<Arc<Object>>,
}

struct Preview<'a> {
    context: &'a Arc<KindContext>,
    object: &'a Arc<Object>,
    found: Found,
}

pub(crate) async fn preview(context: &Arc<KindContext>, code: &[Code], object: &Arc<Object>) -> Found {
    let mut preview = Preview { context, object, found: Found::default() };
    preview.run(code).await;
    preview.found
}

impl Preview<'_> {
    async fn run(&mut self, code: &[Code]) {
        let (context, config) = (self.context, &self.context.config);
        let (value, too_deep) = self.object.value_within_limit();
        let view = View::new(config, Arc::new(value), true);
        let history = History { manager: self.object.state_manager, ..History::default() };
        let stored = match load(config, &view.object, history, time::now()) {
            Ok(loaded) => loaded.document,
            Err(problem) => return self.park(&view, "", problem.to_string()),
        };
        let input = PlanInput {
            view: &view,
            presence: Presence::Here,
            too_deep: too_deep.as_ref(),
            has_children: context.has_children(&self.object.key),
            installed_defaults: &context.store.installed_defaults(),
            states: &context.cluster.states,
            backoff: &context.cluster.settings.backoff,
            now: time::now(),
        };
        let mut document = stored.clone();
        let plan = plan::plan(&input, &mut document, &mut VolatileState::new(true));
        if plan.is_paused {
            return self.add(Action::Note, "", "paused, so nothing would run".into());
        }
        for (id, kind) in removed_functions(context, &self.object.key, document.makers.0.clone()) {
            self.add(Action::Note, &id, format!("this build lacks {id}, so nothing keeps up the {kind} that it made"));
        }
        if let Some(problem) = &plan.removed_external {
            self.add(Action::Note, "", problem.to_string());
        }
        self.note_handlers(&view, &plan, &stored, &document);
        for job in plan.statuses.iter().filter_map(HandlerStatus::job) {
            if config.handlers[job.handler].is_declarative() && !job.is_hook {
                self.call_function(&code[job.handler], job, &document).await;
            }
        }
    }

    fn note_handlers(&mut self, view: &View, plan: &Plan, stored: &Document, planned: &Document) {
        for (handler, status) in self.context.config.handlers.iter().zip(&plan.statuses) {
            if let HandlerStatus::Parked(problem) = status {
                self.park(view, &handler.id, problem.to_string());
            }
            let Some(job) = status.job().filter(|_| !handler.is_declarative()) else { continue };
            let key_in = |document: &Document| {
                let record = handler.ids().find_map(|id| document.handlers.get(id))?;
                let run = if job.purpose == Purpose::Delete { &record.cleanup } else { &record.run };
                Some(run.as_ref()?.key.clone())
            };
            let (action, detail) = match job.cause {
                _ if !job.purpose.outlives_process() => {
                    (Action::Note, format!("{} runs at each start, and is not previewed", handler.id))
                }
                _ if key_in(stored).is_some_and(|key| Some(key) == key_in(planned)) => {
                    (Action::Note, format!("{} has begun, and not finished", handler.id))
                }
                Cause::Create => (Action::Run, "as a creation".into()),
                Cause::Delete | Cause::Unmatched => (Action::Run, "as a cleanup".into()),
                _ => (Action::Run, "as a change".into()),
            };
            self.add(action, &handler.id, detail);
        }
    }

    fn park(&mut self, view: &View, handler: &str, problem: String) {
        let stalled = conditions::find(&view.object["status"]["conditions"], conditions::STALLED);
        match stalled
            .is_some_and(|stalled| stalled["reason"] == Health::Parked.reason() && stalled["message"] == problem)
        {
            true => self.add(Action::Note, "", format!("parked already: {problem}")),
            false => self.add(Action::Park, handler, problem),
        }
    }

    async fn call_function(&mut self, code: &Code, job: &Job, document: &Document) {
        let (context, handler) = (self.context, &self.context.config.handlers[job.handler]);
        let writer = &ObjectWriter::edits_only(context, self.object.clone(), Presence::Here);
        writer.set_document(document.clone());
        let (proposals, subscriptions, never) =
            (Proposals::default(), Subscriptions::new(Waker::noop().clone()), &CancellationToken::new());
        let shared =
            ObjectShared { memos: Some(Arc::default()), new_children: None, proposals: Some(proposals.clone()) };
        let call = Call {
            writer,
            code,
            job,
            subscriptions: subscriptions.clone(),
            shared,
            interrupt: never,
            removed: never,
            turn: Default::default(),
        };
        // The report has the failures, once for all objects.
        call.run().with_subscriber(NoSubscriber::new()).await;
        self.found.looked_up.extend(subscriptions.looked_up());
        let progress = |document: &Document| Some(document.handlers.get(&handler.id)?.run.as_ref()?.progress.clone());
        if let Some(Progress { state, message, .. }) = writer.read_document(progress) {
            match state {
                State::Waiting | State::Running => self.add(Action::Wait, &handler.id, message),
                _ if progress(document).is_some_and(|before| before.message == message) => {
                    self.add(Action::Note, &handler.id, format!("{} fails already: {message}", handler.id));
                }
                _ => self.add(Action::Fail, &handler.id, message),
            }
        }
        for Proposal { action, what, key, changes, is_sensitive } in proposals.lock().drain(..) {
            let budget = handler.rollout().filter(|_| action != ChildAction::Create);
            self.found.findings.push(Finding {
                action: match action {
                    ChildAction::Create => Action::Create,
                    ChildAction::Adopt => Action::Adopt,
                    ChildAction::Change => Action::Change,
                    ChildAction::Recreate => Action::Recreate,
                    ChildAction::Prune => Action::Prune,
                },
                kind: context.config.kind.name().into(),
                handler: handler.id.clone(),
                child: what,
                detail: budget.map(|budget| format!("rollout = {budget}")).unwrap_or_default(),
                object: Some(key),
                diff: changes,
                is_sensitive: is_sensitive || context.config.is_sensitive(),
            });
        }
    }

    fn add(&mut self, action: Action, handler: &str, detail: String) {
        let (kind, object) = (self.context.config.kind.name().into(), Some(self.object.key.clone()));
        self.found.findings.push(Finding {
            action,
            kind,
            handler: handler.into(),
            detail,
            object,
            ..Finding::default()
        });
    }
}
