//! How the test kit fails.

use std::{fmt::Display, panic::Location};

tokio::task_local! {
    static CALLER: &'static Location<'static>;
}

/// Has a failure in `work` name the test's line, which `#[track_caller]` cannot do for an `async fn`.
#[track_caller]
pub(super) fn for_caller<F: Future>(work: F) -> impl Future<Output = F::Output> {
    // Boxed, or each method would hold the future of the one that it calls twice.
    let (caller, work) = (Location::caller(), Box::pin(work));
    async move { CALLER.scope(CALLER.try_with(|outer| *outer).unwrap_or(caller), work).await }
}

/// A test fails by a panic, so the kit's own failures are panics too.
#[track_caller]
pub(super) fn fail(message: impl Display) -> ! {
    let message = message.to_string();
    let (headline, rest) = message.split_at(message.find("\n\n").unwrap_or(message.len()));
    let place = CALLER.try_with(|caller| format!("\n  at {caller}")).unwrap_or_default();
    panic!("{headline}{place}{rest}")
}

#[track_caller]
pub(super) fn must<T>(what: &str, result: Result<T, impl Display>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => fail(format_args!("cannot {what}: {error}")),
    }
}
