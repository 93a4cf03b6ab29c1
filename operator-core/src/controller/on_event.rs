//! Calls the `#[on_event]` handlers for one watch event. They have no state and no retries.

use super::reconcile::Visit;
use crate::{
    cache::subscriptions::Subscriptions,
    config::handler::{Cause, On, WatchEvent},
    invoke::attempt::{Setting, attempt},
    object::cached::Object,
    plan::{filters, input::Presence, job::Job},
    state::document::Purpose,
    writer::{
        draft::Draft,
        object_writer::{ObjectWriter, WriteError},
        transaction::{Role, Scope, Transaction},
    },
};
use std::sync::Arc;

impl Visit<'_> {
    pub(crate) async fn observe(&mut self, object: &Arc<Object>, event: WatchEvent) {
        let context = self.context;
        let presence = if event == WatchEvent::Deleted { Presence::Gone } else { Presence::Here };
        let draft = match Draft::new(object.clone()) {
            Ok(draft) => draft,
            Err(problem) => return self.report_parked(object, vec![problem]),
        };
        let handlers = context.kind_config.handlers.iter().enumerate();
        for (handler, config) in handlers.filter(|(_, config)| config.has(|on| matches!(on, On::Event))) {
            let extras = self.life.extras();
            let is_echo = event == WatchEvent::Modified && extras.echoes.contains(&(handler, object.version));
            extras.echoes.retain(|(other, version)| *other != handler || *version > object.version);
            let mut transaction = Transaction::new(context, Role::EditsOnly, draft.clone(), None, presence);
            let matches = match filters::matches(&transaction.view(), config, &context.cluster.states) {
                Ok(matches) => matches,
                Err(problem) => {
                    context
                        .span(&object.key, Some(handler))
                        .in_scope(|| tracing::warn!("an event is skipped: {problem}"));
                    context.warn(object, "HandlersParked", "", &problem);
                    continue;
                }
            };
            let is_event = |at: &usize| matches!(config.triggers[*at].on, On::Event);
            let passed = (0..config.triggers.len()).filter(is_event).find(|at| matches.passes(*at));
            let had_passed = extras.observed_by.contains(&handler);
            extras.observed_by.retain(|other| *other != handler);
            extras.observed_by.extend(passed.map(|_| handler).filter(|_| event != WatchEvent::Unmatched));
            let (trigger, event) = match passed {
                _ if is_echo => continue,
                Some(trigger) if had_passed || event != WatchEvent::Unmatched => (trigger, event),
                _ if !had_passed => continue,
                _ => {
                    let first = (0..config.triggers.len()).find(is_event).unwrap_or_default();
                    (first, if event == WatchEvent::Deleted { event } else { WatchEvent::Unmatched })
                }
            };
            let (cause, fired) = (Cause::Event(event), Default::default());
            let job = Job { handler, trigger, cause, purpose: Purpose::Background, matches, fired, is_hook: false };
            let writer = ObjectWriter::new(context, transaction);
            let setting = Setting {
                subscriptions: Subscriptions::new(self.waker.clone()),
                memos: self.life.memos_for(config),
                interrupt: self.interrupt,
            };
            let turn = self.life.turn_for(handler, config);
            let _turn = futures::future::OptionFuture::from(turn.as_ref().map(|turn| turn.lock())).await;
            attempt(&writer, &job, setting).await;
            if let Err(problem @ (WriteError::Failed { .. } | WriteError::Unreadable(_))) =
                writer.flush(Scope::Everything).await
            {
                let message = format!("the writes of {} are lost: {problem}", config.id);
                context.span(&object.key, Some(handler)).in_scope(|| tracing::error!("{message}"));
                context.warn(object, "WriteFailed", &config.id, &message);
            }
            let transaction = writer.transaction.lock();
            let written = transaction.versions.iter().filter(|version| **version > object.version);
            self.life.extras().echoes.extend(written.map(|version| (handler, *version)));
        }
    }
}
