//! The errors of handlers, and of the operator as a whole.

use futures::FutureExt;
use std::{any::Any, fmt, panic::AssertUnwindSafe, time::Duration};

type Source = Box<dyn std::error::Error + Send + Sync>;

/// What handlers and steps return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an attempt ended early, and what should happen next.
///
/// `?` turns any error into one that is retried with backoff. For that to include boxed and `anyhow` errors, this
/// type cannot implement [`std::error::Error`] itself.
pub struct Error {
    message: String,
    pub(crate) next: Next,
    source: Option<Source>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Retry,
    RetryAfter(Duration),
    GiveUp,
    /// Without a duration, only a change ends the wait.
    Wait(Option<Duration>),
}

impl Error {
    /// A failure that is retried with backoff.
    pub fn retry(message: impl fmt::Display) -> Self {
        Self::new(Next::Retry, message)
    }

    /// A failure that is retried after `delay`.
    pub fn retry_after(delay: Duration, message: impl fmt::Display) -> Self {
        Self::new(Next::RetryAfter(delay), message)
    }

    /// A failure that is not retried until someone edits the object or runs `retry`.
    pub fn permanent(message: impl fmt::Display) -> Self {
        Self::new(Next::GiveUp, message)
    }

    /// No failure: the handler runs again after `delay`, and this attempt does not count.
    pub fn wait(delay: Duration, message: impl fmt::Display) -> Self {
        Self::new(Next::Wait(Some(delay)), message)
    }

    /// Whether this ends the retries.
    pub fn is_permanent(&self) -> bool {
        self.next == Next::GiveUp
    }

    /// Whether this is a wait, and so no failure.
    pub fn is_wait(&self) -> bool {
        matches!(self.next, Next::Wait(_))
    }

    /// The error that `?` converted, if it is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.source.as_ref()?.downcast_ref()
    }

    pub(crate) fn new(next: Next, message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), next, source: None }
    }

    pub(crate) fn prefixed(mut self, prefix: impl fmt::Display) -> Self {
        self.message = format!("{prefix}: {}", self.message);
        self
    }

    pub(crate) fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Self::retry(format_args!("panicked: {}", text.unwrap_or("(no message)")))
    }
}

impl<E: Into<Source>> From<E> for Error {
    fn from(error: E) -> Self {
        let source = error.into();
        Self { message: describe(source.as_ref()), next: Next::Retry, source: Some(source) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sort = match self.next {
            Next::Retry => "retry",
            Next::RetryAfter(_) => "retry_after",
            Next::GiveUp => "permanent",
            Next::Wait(_) => "wait",
        };
        write!(f, "{} ({sort})", self.message)
    }
}

/// An error and its causes on one line, each said once.
pub(crate) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut line = String::new();
    for cause in std::iter::successors(Some(error), |cause| cause.source()) {
        let text = match cause.downcast_ref() {
            Some(kube::Error::Api(status)) => format!("{}: {}", status.message, status.reason),
            _ => cause.to_string(),
        };
        if line.is_empty() {
            line = text;
        } else if !line.contains(&text) {
            line = format!("{line}: {text}");
        }
    }
    line
}

/// Calls a user's closure, whose panic must stay with one object.
pub(crate) fn catch_panic<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
}

/// The same for a user's future.
pub(crate) fn catch_panic_async<T>(work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
    AssertUnwindSafe(work).catch_unwind().map(|ended| ended.unwrap_or_else(|panic| Err(Error::from_panic(&*panic))))
}

/// Why an operator could not start or go on. The message names the cause and the cure.
#[derive(Clone, thiserror::Error)]
#[error("{0}")]
pub struct OperatorError(pub(crate) String);

// `main` and `unwrap` print with Debug, and the message is all there is to see.
impl fmt::Debug for OperatorError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Builds an [`OperatorError`] from a format string.
macro_rules! fatal {
    ($($text:tt)*) => { $crate::error::OperatorError(format!($($text)*)) };
}
pub(crate) use fatal;
