//! When our finalizer goes onto an object, and when it comes off.

use super::{
    ledger::{Ledger, Role, Scope},
    pass::Visit,
    session::{Session, Unstored},
    sweep::sweep,
};
use crate::{
    cache::store::Cascade,
    model::{
        child::{Parent, has_finalizer},
        clock,
        object::Object,
        spec::WatchEvent,
    },
    plan::{Plan, Presence},
    write::draft::Draft,
};
use std::sync::Arc;

impl Visit<'_> {
    /// Puts on record the children that timers, daemons and event handlers have made, and that only we can remove.
    pub(super) fn hear_of_children(&self, ledger: &mut Ledger) {
        let (served, rules, object) = (self.served, &self.served.rules, ledger.object());
        if !rules.has_unrecorded_children() {
            return;
        }
        let parent = Parent { kind: &rules.kind, names: &rules.names, object: &ledger.draft.base };
        let needs_us = |child: &Arc<Object>| {
            !parent.can_own(&child.key)
                || child.value().is_ok_and(|child| has_finalizer(&child, &rules.names.protection))
        };
        // The announcement covers a child that is yet to be made, and the cache one from before a restart.
        let is_announced = served.announced_children.lock().remove(&object.uid);
        ledger.document.children =
            ledger.document.children || is_announced || served.children_of(&object.key).iter().any(needs_us);
    }

    pub(super) fn lacks_finalizer(&self, session: &Session, plan: &Plan) -> bool {
        let mut ledger = session.ledger.lock();
        let view = ledger.view();
        let is_wanted = !self.served.rules.in_memory && (plan.holds || ledger.document.children);
        let is_fought_over = || {
            self.life.extras.as_ref().and_then(|extras| extras.wipes.until).is_some_and(|until| clock::now() < until)
        };
        let can_wait = || plan.due().next().is_none() && is_fought_over() && !self.life.was_held;
        is_wanted
            && ledger.presence == Presence::Here
            && !view.is_terminating()
            && !view.has_own_finalizer()
            && !can_wait()
    }

    pub(super) async fn set_finalizer(&self, session: &Session, wanted: bool) -> Result<(), Unstored> {
        session.ledger.lock().finalizer = Some(wanted);
        session.flush(Scope::Finalizer).await?;
        let mut ledger = session.ledger.lock();
        ledger.finalizer = None;
        let view = ledger.view();
        if wanted && !view.has_own_finalizer() && !view.is_terminating() {
            return Err(Unstored::Failed {
                code: Some(200),
                message: "the API server did not keep the finalizer; a webhook removes it".into(),
            });
        }
        Ok(())
    }

    /// Removes the finalizer once nothing needs it, and on the way out first the children that depend on it.
    pub(super) async fn let_go(&mut self, session: &Session, plan: &Plan) -> Result<(), Unstored> {
        let (view, presence, has_children, orphan) = {
            let mut ledger = session.ledger.lock();
            (ledger.view(), ledger.presence, ledger.document.children, ledger.document.orphan)
        };
        if plan.holds || (presence == Presence::Gone || view.is_terminating()) && self.life.has_tasks() {
            return Ok(());
        }
        if has_children {
            if presence == Presence::Gone || view.is_terminating() {
                let reported = self.served.store.cascade(&session.object());
                if reported.is_none() && presence == Presence::Here {
                    return Ok(());
                }
                let orphan = orphan || reported == Some(Cascade::Orphan);
                sweep(self.served, &view.object, orphan).await.map_err(|error| session.failed(&error))?;
            } else if plan.matches.iter().any(|matches| matches.any()) && !self.served.child_stores.is_empty()
                || !self.served.children_of(&session.object().key).is_empty()
            {
                return Ok(());
            }
            session.ledger.lock().document.children = false;
        }
        // Kopf's finalizer on an object that none of our handlers match may be another operator's.
        let is_ours = view.has_own_finalizer() || view.is_held() && !session.ledger.lock().document.unclaimed;
        if is_ours && presence == Presence::Here && !self.served.rules.in_memory {
            self.set_finalizer(session, false).await?;
        }
        Ok(())
    }

    /// Takes the interest of this operator off an object that has left its namespaces or its share of the objects.
    pub(crate) async fn leave(&mut self, object: &Arc<Object>, observes: bool) -> Result<(), Unstored> {
        self.life.wake_at = None;
        self.life.stop_tasks();
        if observes {
            self.observe(object, WatchEvent::Unmatched).await;
        }
        // An unfinished cleanup keeps its hold, for whoever has the object in scope next.
        let Some(draft) = Draft::new(object.clone()).ok().filter(|_| !object.terminating && self.life.was_held) else {
            return Ok(());
        };
        if let Some(unstored) = self.life.extras.as_ref().and_then(|extras| extras.unstored.clone()) {
            unstored.flush(Scope::Everything).await?;
        }
        let session = Session::new(self.served, Ledger::new(self.served, Role::Guest, draft, None, Presence::Here));
        self.set_finalizer(&session, false).await?;
        if session.ledger.lock().view().has_own_finalizer() {
            // It changed before the release landed, and may be back or going.
            self.life.wake_at = Some(clock::now());
        }
        Ok(())
    }
}
