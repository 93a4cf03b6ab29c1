//! What a `#[child]` or an `#[external]` would do to one thing. `plan` collects these in place of the writes.

use crate::object::{cached::Key, changes::FieldChange};
use parking_lot::Mutex;
use std::sync::Arc;

pub(crate) type Proposals = Arc<Mutex<Vec<Proposal>>>;

#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only `plan` reads them"))]
pub(crate) struct Proposal {
    pub(crate) action: ChildAction,
    /// The child's kind, or the outside resource's type and name.
    pub(crate) what: String,
    /// The child, or the parent of an outside resource.
    pub(crate) key: Key,
    pub(crate) changes: Vec<FieldChange>,
    /// The values in `changes` must not be shown.
    pub(crate) is_sensitive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ChildAction {
    Create,
    /// It gets our marks, and perhaps other changes.
    Adopt,
    Change,
    Recreate,
    Prune,
}
