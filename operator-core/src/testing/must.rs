//! How the test kit fails.

/// A test fails by a panic, so the kit's own failures are panics too.
#[track_caller]
pub(super) fn must<T>(what: &str, result: Result<T, impl std::fmt::Display>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("cannot {what}: {error}"),
    }
}
