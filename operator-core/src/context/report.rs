//! What the metrics and the test kit hear of each attempt.

use crate::{config::handler::Cause, plan::job::Outcome};
use std::time::Duration;

/// One finished attempt of a handler.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[cfg_attr(not(feature = "testing"), expect(unreachable_pub, reason = "only the test kit exports it"))]
pub struct Report {
    /// The object's kind, like `Database`.
    pub kind: String,
    /// The object's namespace, if its kind has them.
    pub namespace: Option<String>,
    /// The object's name.
    pub name: String,
    /// The handler's id.
    pub handler: String,
    /// Why it ran.
    pub cause: Cause,
    /// How it ended.
    pub outcome: Outcome,
    /// How long it took.
    pub duration: Duration,
}

pub(crate) trait Observer: Send + Sync {
    fn attempted(&self, report: &Report);
}
