//! What a `#[child]` would do to one child. `plan` collects these in place of the writes.

use crate::object::{cached::Key, changes::FieldChange, kind::KindRef};
use parking_lot::Mutex;
use std::sync::Arc;

pub(crate) type Proposals = Arc<Mutex<Vec<Proposal>>>;

#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only `plan` reads them"))]
pub(crate) struct Proposal {
    pub(crate) action: ChildAction,
    pub(crate) kind: KindRef,
    pub(crate) key: Key,
    pub(crate) changes: Vec<FieldChange>,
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
