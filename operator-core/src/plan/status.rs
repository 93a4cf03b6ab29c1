//! What the plan says of one handler.

use super::{error::PlanError, job::Job};
use crate::state::document::{Purpose, State};
use jiff::Timestamp;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HandlerStatus {
    Idle {
        again_at: Option<Timestamp>,
    },
    Due(Job),
    /// Due, but the handler `by` has to finish first.
    Held {
        job: Job,
        by: usize,
    },
    /// Waiting, to be retried, or failed for good.
    Stopped {
        job: Job,
        state: State,
        until: Option<Timestamp>,
        message: String,
    },
    /// It cannot run until someone acts on the message.
    Parked(PlanError),
}

impl HandlerStatus {
    pub(crate) fn job(&self) -> Option<&Job> {
        match self {
            Self::Due(job) | Self::Held { job, .. } | Self::Stopped { job, .. } => Some(job),
            Self::Idle { .. } | Self::Parked(_) => None,
        }
    }

    pub(super) fn is_creating(&self) -> bool {
        self.job().is_some_and(|job| job.purpose == Purpose::Create)
            && !matches!(self, Self::Stopped { state: State::Failed, .. })
    }
}
