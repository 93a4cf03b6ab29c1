//! What the metrics and the test kit hear of each attempt.

use crate::{
    config::handler::Cause,
    object::{cached::Key, kind::KindRef},
    plan::job::Outcome,
};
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

    /// A handler has staged a change of this field of its object.
    fn staged(&self, _handler: &str, _kind: &KindRef, _key: &Key, _field: &[String]) {}

    /// A handler's own client sends a request.
    fn requested(&self, _handler: &str, _is_write: bool, _path: &str) {}
}
