//! Calls the `#[on_event]` handlers for one watch event. They have no state and no retries.

use super::{
    attempt::{Setting, attempt},
    ledger::{Ledger, Role, Scope},
    pass::Visit,
    session::{Session, Unstored},
};
use crate::{
    cache::reads::Reads,
    model::{
        document::Purpose,
        object::Object,
        spec::{Cause, On, WatchEvent},
    },
    plan::{Job, Presence, filters},
    write::draft::Draft,
};
use std::sync::Arc;

impl Visit<'_> {
    pub(crate) async fn observe(&mut self, object: &Arc<Object>, event: WatchEvent) {
        let served = self.served;
        let presence = if event == WatchEvent::Deleted { Presence::Gone } else { Presence::Here };
        let draft = match Draft::new(object.clone()) {
            Ok(draft) => draft,
            Err(problem) => return self.report_parked(object, vec![problem]),
        };
        let handlers = served.rules.handlers.iter().enumerate();
        for (handler, spec) in handlers.filter(|(_, spec)| spec.has(|on| matches!(on, On::Event))) {
            let extras = self.life.extras();
            let is_echo = event == WatchEvent::Modified && extras.echoes.contains(&(handler, object.version));
            extras.echoes.retain(|(other, version)| *other != handler || *version > object.version);
            let mut ledger = Ledger::new(served, Role::Guest, draft.clone(), None, presence);
            let matches = match filters::matches(&ledger.view(), spec, &served.env.states) {
                Ok(matches) => matches,
                Err(problem) => {
                    served
                        .span(&object.key, Some(handler))
                        .in_scope(|| tracing::warn!("an event is skipped: {problem}"));
                    served.warn(object, "HandlersParked", "", &problem);
                    continue;
                }
            };
            let is_event = |at: &usize| matches!(spec.triggers[*at].on, On::Event);
            let passed = (0..spec.triggers.len()).filter(is_event).find(|at| matches.passes(*at));
            let had_passed = extras.observed_by.contains(&handler);
            extras.observed_by.retain(|other| *other != handler);
            extras.observed_by.extend(passed.map(|_| handler).filter(|_| event != WatchEvent::Unmatched));
            let (trigger, event) = match passed {
                _ if is_echo => continue,
                Some(trigger) if had_passed || event != WatchEvent::Unmatched => (trigger, event),
                _ if !had_passed => continue,
                _ => {
                    let first = (0..spec.triggers.len()).find(is_event).unwrap_or_default();
                    (first, if event == WatchEvent::Deleted { event } else { WatchEvent::Unmatched })
                }
            };
            let (cause, fired) = (Cause::Event(event), Default::default());
            let job = Job { handler, trigger, cause, purpose: Purpose::Background, matches, fired, is_hook: false };
            let session = Session::new(served, ledger);
            let setting = Setting {
                reads: Reads::new(self.waker.clone()),
                memos: self.life.memos_for(spec),
                interrupt: self.interrupt,
            };
            let turn = self.life.turn_for(handler, spec);
            let _turn = futures::future::OptionFuture::from(turn.as_ref().map(|turn| turn.lock())).await;
            attempt(&session, &job, setting).await;
            if let Err(problem @ (Unstored::Failed { .. } | Unstored::Unreadable(_))) =
                session.flush(Scope::Everything).await
            {
                let message = format!("the writes of {} are lost: {problem}", spec.id);
                served.span(&object.key, Some(handler)).in_scope(|| tracing::error!("{message}"));
                served.warn(object, "WriteFailed", &spec.id, &message);
            }
            let ledger = session.ledger.lock();
            let written = ledger.versions.iter().filter(|version| **version > object.version);
            self.life.extras().echoes.extend(written.map(|version| (handler, *version)));
        }
    }
}
