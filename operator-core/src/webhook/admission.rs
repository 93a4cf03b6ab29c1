//! `Admission<K>`: what a validator or a mutator may know about the request.

use k8s_openapi::api::authentication::v1::UserInfo;
use parking_lot::Mutex;
use std::{fmt, sync::Arc};

/// What a request does to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// The object is new.
    Create,
    /// The object is replaced, patched or applied.
    Update,
    /// The object is deleted. A validator gets it as it stands.
    Delete,
}

impl Operation {
    pub(super) fn parse(name: &str) -> Option<Self> {
        [Self::Create, Self::Update, Self::Delete].into_iter().find(|known| known.name() == name)
    }

    /// As the API server writes it.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
        }
    }
}

/// The request that a validator or a mutator is asked about.
pub struct Admission<K> {
    pub(super) old: Option<Arc<K>>,
    pub(super) facts: Arc<Facts>,
}

/// The part of a request that has no type.
pub(super) struct Facts {
    pub(super) operation: Operation,
    pub(super) user: UserInfo,
    pub(super) is_dry_run: bool,
    pub(super) warnings: Mutex<Vec<String>>,
}

impl<K> Admission<K> {
    /// A request by nobody in particular, to call a webhook's function in a unit test.
    pub fn new(operation: Operation, old: Option<K>) -> Self {
        let facts = Facts { operation, user: UserInfo::default(), is_dry_run: false, warnings: Mutex::default() };
        Self { old: old.map(Arc::new), facts: Arc::new(facts) }
    }

    /// The stored object. `None` for a creation, and for an update that repairs an object which does not fit `K`.
    pub fn old(&self) -> Option<&K> {
        self.old.as_deref()
    }

    /// What the request does.
    pub fn operation(&self) -> Operation {
        self.facts.operation
    }

    /// Who sent the request.
    pub fn user(&self) -> &UserInfo {
        &self.facts.user
    }

    /// Whether nothing will be stored. A webhook with `side_effects` must then have none.
    pub fn is_dry_run(&self) -> bool {
        self.facts.is_dry_run
    }

    /// Shows the user a warning, whether the request is allowed or not.
    pub fn warn(&self, text: impl fmt::Display) {
        let text = text.to_string();
        self.facts.warnings.lock().push(text);
    }

    /// The warnings so far.
    pub fn warnings(&self) -> Vec<String> {
        self.facts.warnings.lock().clone()
    }
}

impl<K> Clone for Admission<K> {
    fn clone(&self) -> Self {
        Self { old: self.old.clone(), facts: self.facts.clone() }
    }
}

// The old object is left out, because it may be a Secret.
impl<K> fmt::Debug for Admission<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admission")
            .field("operation", &self.facts.operation)
            .field("user", &self.facts.user.username)
            .field("is_dry_run", &self.facts.is_dry_run)
            .finish_non_exhaustive()
    }
}
