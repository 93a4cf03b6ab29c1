//! Firing a timer ahead of its time.

use super::Harness;
use crate::{
    config::handler::{Cause, On},
    context::report::Report,
    object::kind::Kind,
    state::retry::Retry,
    testing::must::{fail, for_caller},
    text::listing,
};
use serde_json::json;

impl Harness {
    /// Fires the `#[timer]` with this id for one object, as the `retry` command does, and waits until it has run.
    #[track_caller]
    pub fn fire_timer<K: Kind<DynamicType = ()>>(&self, name: &str, id: &str) -> impl Future<Output = ()> {
        for_caller(async move {
            let ((kind, key), handled) = (self.locate::<K>(name), self.kind_configs().await);
            let handlers =
                handled.iter().filter(|config| config.kind.id() == kind.id()).flat_map(|config| &config.handlers);
            let timers: Vec<_> = handlers
                .filter(|handler| handler.has(|on| matches!(on, On::Timer(_))))
                .map(|timer| &*timer.id)
                .collect();
            if !timers.contains(&id) {
                fail(format_args!("{} has no timer {id}. It has: {}", kind.name(), listing(timers)));
            }
            let is_firing = |report: &&Report| {
                (report.cause, &*report.handler, &*report.kind) == (Cause::Timer, id, kind.name())
                    && (report.namespace.as_deref(), &*report.name) == (key.namespace(), key.name())
            };
            let firings = || self.reports.lock().iter().filter(is_firing).count();
            let before = firings();
            let request = json!({&self.admin.names.retry: Retry::Handler(id).to_annotation()});
            self.patch::<K>(name, json!({"metadata": {"annotations": request}})).await;
            self.wait_until(&format!("the timer {id} has run for {name}"), async || firings() > before).await;
        })
    }
}
