//! Tells people why a handler does not run.

use super::reconcile::Visit;
use crate::{
    config::handler::On,
    object::{cached::Object, conditions::Health},
};
use crate::{context::kind::Advice, writer::object_writer::ObjectWriter};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

impl Visit<'_> {
    pub(crate) fn report_parked(&mut self, object: &Object, mut problems: Vec<String>) {
        problems.dedup();
        let known = self.life.extras.as_mut().map(|extras| std::mem::take(&mut extras.parked)).unwrap_or_default();
        for (at, problem) in problems.iter().enumerate().filter(|(_, problem)| !known.contains(problem)) {
            self.context.span(&object.key, None).in_scope(|| tracing::error!("parked: {problem}"));
            self.context.warn(object, Health::Parked.reason(), if at == 0 { "" } else { problem }, problem);
        }
        if !problems.is_empty() {
            (self.life.extras().parked, self.life.health) = (problems, Health::Parked);
        }
    }

    /// Says once why a plain `#[on_update]` did not run: newcomers expect it to see the status.
    pub(crate) fn advise_on_status_change(&mut self, writer: &ObjectWriter, compare: bool) {
        let context = self.context;
        let is_plain = |on: &On| matches!(on, On::Update(watched) if watched.path.is_empty());
        let Some(handler) = context.kind_config.handlers.iter().position(|config| config.has(is_plain)) else { return };
        let earlier = self.life.digests.take();
        let mut transaction = writer.transaction.lock();
        if context.said.lock().contains_key(&Advice::StatusAlone) || transaction.document.unclaimed {
            return;
        }
        let view = transaction.view();
        let digests =
            (brief(&view.essence(&context.kind_config.handlers[handler]).digest), brief(&view.status_digest()));
        if compare
            && earlier.is_some_and(|(essence, status)| essence == digests.0 && status != digests.1)
            && context.is_first(Advice::StatusAlone, "")
        {
            let _span = context.span(&transaction.object().key, Some(handler)).entered();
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
