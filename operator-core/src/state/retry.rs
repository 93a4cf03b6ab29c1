//! The annotation by which the `retry` command reaches an operator.

use crate::object::names::Names;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retry<'a> {
    All,
    Handler(&'a str),
    /// Also if it has finished, or waits for a restore.
    Again(&'a str),
    /// A create handler that is parked on a restored object counts as done.
    Skip(&'a str),
    /// Someone decided that a lost or damaged document may be replaced by an empty one.
    AsNew,
}

impl<'a> Retry<'a> {
    /// The request on `object`, with the text that tells it from earlier ones.
    pub(crate) fn on(object: &'a Value, names: &Names) -> Option<(Self, &'a str)> {
        let text = object["metadata"]["annotations"][&names.retry].as_str()?;
        let request = match text.split_once(' ') {
            None => Self::All,
            Some((_, "!new")) => Self::AsNew,
            Some((_, rest)) => match rest.split_once(' ') {
                Some(("!again", id)) => Self::Again(id),
                Some(("!skip", id)) => Self::Skip(id),
                _ => Self::Handler(rest),
            },
        };
        Some((request, text))
    }

    #[cfg(any(feature = "cli", feature = "testing"))]
    pub(crate) fn to_annotation(self) -> String {
        let nonce = format!("{:x}", fastrand::u64(..));
        match self {
            Self::All => nonce,
            Self::Handler(id) => format!("{nonce} {id}"),
            Self::Again(id) => format!("{nonce} !again {id}"),
            Self::Skip(id) => format!("{nonce} !skip {id}"),
            Self::AsNew => format!("{nonce} !new"),
        }
    }
}
