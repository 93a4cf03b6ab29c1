//! How a request can fail.

use crate::text::{MESSAGE_LIMIT, listing, shorten};
use kube::core::Status;
use std::fmt;

#[derive(Debug)]
pub(crate) enum ApiError {
    Refused(Box<Status>),
    /// No usable answer came. The request may have been carried out all the same.
    Unanswered(String),
}

impl ApiError {
    pub(crate) fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            Self::Unanswered(_) => None,
        }
    }

    pub(crate) fn is(&self, code: u16) -> bool {
        self.code() == Some(code)
    }

    /// Whether the server objects to what was sent, so that sending it again cannot help.
    pub(crate) fn is_rejection(&self) -> bool {
        match self {
            // etcd's size limit surfaces as an internal error.
            Self::Refused(status) if status.code == 500 => {
                ["too large", "larger than max"].iter().any(|text| status.message.contains(text))
            }
            _ => matches!(self.code(), Some(400 | 403 | 413 | 422)),
        }
    }

    /// The server quotes the values that it refuses, so a sensitive kind gets only the fields' names.
    pub(crate) fn describe(&self, sensitive: bool) -> String {
        match self {
            Self::Refused(status) if sensitive && matches!(status.code, 400 | 422 | 500) => {
                let causes = status.details.iter().flat_map(|details| &details.causes);
                let fields = listing(causes.map(|cause| format!("{} ({})", cause.field, cause.reason)));
                format!("the API server answered {} {}; fields at fault: {fields}", status.code, status.reason)
            }
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(status) => {
                write!(f, "the API server answered {}: {}", status.code, shorten(status.message.trim(), MESSAGE_LIMIT))
            }
            Self::Unanswered(reason) => write!(f, "no answer from the API server: {reason}"),
        }
    }
}

impl std::error::Error for ApiError {}

impl From<kube::core::request::Error> for ApiError {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Refused(Status::failure(&error.to_string(), "BadRequest").with_code(400).boxed())
    }
}

impl From<serde_json::Error> for ApiError {
    // serde's own text may quote the body, which may be a Secret.
    fn from(error: serde_json::Error) -> Self {
        Self::Unanswered(format!(
            "the reply is not the expected JSON (line {}, column {})",
            error.line(),
            error.column()
        ))
    }
}
