//! Why an object's staged writes are not stored.

use crate::{client::error::ApiError, error::Error, plan::error::LoadError};
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    #[error("the object is gone")]
    Gone,
    #[error("the object has gone back to an earlier version, as after a restore")]
    WentBack,
    /// The state on the object can no longer be read, so it must not be overwritten.
    #[error(transparent)]
    Unreadable(#[from] LoadError),
    #[error("{}", error.describe(*is_sensitive))]
    Request { error: ApiError, is_sensitive: bool },
    #[error("the API server did not keep the operator's state: a CRD prunes it, or a webhook removes it")]
    StateNotKept,
    #[error("the API server did not keep the finalizer; a webhook removes it")]
    FinalizerNotKept,
}

impl WriteError {
    /// Whether the same writes may go through later.
    pub(crate) fn is_retried(&self) -> bool {
        matches!(self, Self::Request { .. } | Self::StateNotKept | Self::FinalizerNotKept)
    }

    pub(super) fn request(&self) -> Option<&ApiError> {
        if let Self::Request { error, .. } = self { Some(error) } else { None }
    }

    /// What a handler gets that asked for a write. An outage is not its failure, so this is a wait.
    pub(crate) fn into_wait(self) -> Error {
        Error::wait(Duration::from_secs(1), format_args!("cannot store its progress yet: {self}"))
    }
}
