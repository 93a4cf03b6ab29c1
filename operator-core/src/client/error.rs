//! How a request can fail.

use crate::{
    error::describe,
    object::cached::ParseError,
    text::{MESSAGE_LIMIT, listing, shorten},
    time,
};
use kube::{client::AuthError, core::Status};
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("the API server answered {}: {}", .0.code, shorten(.0.message.trim(), MESSAGE_LIMIT))]
    Refused(Box<Status>),
    /// The request may have been carried out all the same. That holds for the next three as well.
    #[error("no answer from the API server: {0}")]
    Unanswered(String),
    #[error("the request to the API server timed out after {}", time::show(*.0))]
    TimedOut(Duration),
    #[error("the API server's reply {0}")]
    BadReply(String),
    #[error("the API server's reply broke off: {0}")]
    Interrupted(String),
    #[error(transparent)]
    Unparsable(#[from] ParseError),
    /// Every try met a conflict.
    #[error("other clients keep changing it")]
    Contended,
    #[error("the API server does not list the kind among those that it serves")]
    NotServed,
    #[error("the request cannot be made: {0}")]
    InvalidRequest(#[from] kube::core::request::Error),
    #[error("the credentials could not be obtained: {0}")]
    NoCredentials(String),
    #[error("the write was not sent, as this replica does not hold the Lease")]
    NotLeading,
    #[error("the request was not sent, as `plan` changes nothing and the server has no dry run for it")]
    NoDryRun,
}

impl ApiError {
    /// For a request that got no response.
    pub(crate) fn unanswered(error: &kube::Error) -> Self {
        match error {
            kube::Error::Auth(error) => Self::NoCredentials(auth_problem(error)),
            // Its own text quotes the URL, with the password.
            kube::Error::ProxyProtocolUnsupported { .. } => {
                Self::Unanswered("the proxy's scheme is none of http, https and socks5".into())
            }
            _ => Self::Unanswered(describe(error)),
        }
    }

    /// For a response whose body did not arrive whole.
    pub(crate) fn interrupted_body(error: &kube::Error) -> Self {
        Self::Interrupted(describe(error))
    }

    /// The HTTP code that the server answered with.
    pub(crate) fn code(&self) -> Option<u16> {
        if let Self::Refused(status) = self { Some(status.code) } else { None }
    }

    pub(crate) fn is(&self, code: u16) -> bool {
        self.code() == Some(code)
    }

    /// Whether the server gives this `reason` among the causes of its refusal.
    pub(crate) fn has_cause(&self, reason: &str) -> bool {
        let Self::Refused(status) = self else { return false };
        status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == reason)
    }

    /// Whether a `test` of a JSON Patch failed. The server gives no cause for that, as it does for an invalid object.
    pub(crate) fn is_failed_test(&self) -> bool {
        let Self::Refused(status) = self else { return false };
        status.code == 422
            && status.details.iter().all(|details| details.causes.is_empty())
            && !status.message.contains("admission webhook")
    }

    /// Whether something is wrong with what was to be sent, so that sending it again cannot help.
    pub(crate) fn is_rejection(&self) -> bool {
        match self {
            // etcd's size limit comes as an internal error without causes, so only the text tells.
            Self::Refused(status) if status.code == 500 => {
                ["too large", "larger than max"].iter().any(|text| status.message.contains(text))
            }
            Self::InvalidRequest(_) => true,
            _ => matches!(self.code(), Some(400 | 403 | 413 | 422)),
        }
    }

    /// Whether it is likely to pass by itself.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Refused(status) => matches!(status.code, 409 | 429 | 500..),
            Self::Unparsable(_) | Self::NotServed | Self::NoDryRun | Self::InvalidRequest(_) => false,
            _ => true,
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

/// The errors that are left out here may quote an exec plugin's output, which may be a credential.
fn auth_problem(error: &AuthError) -> String {
    match error {
        AuthError::ReadTokenFile(error, path) => {
            format!("the tokenFile {} cannot be read: {error}. Correct its path", path.display())
        }
        AuthError::InvalidBearerToken(_) | AuthError::InvalidBasicAuth(_) => {
            "the token has a character that no header can hold, such as a line break. Remove it".into()
        }
        AuthError::AuthExecStart(error) => format!("the kubeconfig's exec plugin does not start: {error}. Install it"),
        _ => "run the kubeconfig's exec plugin by hand to see why".into(),
    }
}

impl From<serde_json::Error> for ApiError {
    // serde's own text may quote the body, which may be a Secret.
    fn from(error: serde_json::Error) -> Self {
        Self::BadReply(format!("is not the expected JSON (line {}, column {})", error.line(), error.column()))
    }
}
