//! Tells people why a handler does not run.

use super::{pass::Visit, served::Advice, session::Session};
use crate::model::{conditions::Health, object::Object, spec::On};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

impl Visit<'_> {
    pub(super) fn report_parked(&mut self, object: &Object, mut problems: Vec<String>) {
        problems.dedup();
        let known = self.life.extras.as_mut().map(|extras| std::mem::take(&mut extras.parked)).unwrap_or_default();
        for (at, problem) in problems.iter().enumerate().filter(|(_, problem)| !known.contains(problem)) {
            self.served.span(&object.key, None).in_scope(|| tracing::error!("parked: {problem}"));
            self.served.warn(object, Health::Parked.reason(), if at == 0 { "" } else { problem }, problem);
        }
        if !problems.is_empty() {
            (self.life.extras().parked, self.life.health) = (problems, Health::Parked);
        }
    }

    /// Says once why a plain `#[on_update]` did not run: newcomers expect it to see the status.
    pub(super) fn advise_on_status_change(&mut self, session: &Session, compare: bool) {
        let served = self.served;
        let is_plain = |on: &On| matches!(on, On::Update(watched) if watched.path.is_empty());
        let Some(handler) = served.rules.handlers.iter().position(|spec| spec.has(is_plain)) else { return };
        let earlier = self.life.digests.take();
        let mut ledger = session.ledger.lock();
        if served.said.lock().contains_key(&Advice::StatusAlone) || ledger.document.unclaimed {
            return;
        }
        let view = ledger.view();
        let digests = (brief(&view.essence(&served.rules.handlers[handler]).digest), brief(&view.status_digest()));
        if compare
            && earlier.is_some_and(|(essence, status)| essence == digests.0 && status != digests.1)
            && served.is_first(Advice::StatusAlone, "")
        {
            let _span = served.span(&ledger.object().key, Some(handler)).entered();
            tracing::info!(
                "only the status changed, which #[on_update] does not follow. To react to it, write #[on_field(status.…)] or #[on_update(status)]"
            );
        }
        self.life.digests = Some(digests);
    }
}

/// Enough of a digest for advice, and small enough to keep for every object.
fn brief(digest: &str) -> u32 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(digest) as u32
}
