//! The setters of the failure options, which handlers, steps and start-up handlers share.

/// `$policy` is the builder's `Policy`, and `$keep` turns a `$duration` into what that holds.
macro_rules! failure_setters {
    ($($policy:ident).+, $duration:ty, $keep:expr) => {
        /// Allows this many attempts in all, the first included.
        pub fn retries(mut self, attempts: u32) -> Self {
            self.$($policy).+.retries = Some(attempts);
            self
        }

        /// Sets a fixed delay after a failure, in place of the doubling one.
        pub fn backoff(mut self, delay: $duration) -> Self {
            self.$($policy).+.backoff = Some($keep(delay));
            self
        }

        /// Cancels an attempt that takes longer, which counts as a failure. A function that blocks cannot have one.
        pub fn timeout(mut self, limit: $duration) -> Self {
            self.$($policy).+.timeout = Some($keep(limit));
            self
        }

        /// Limits all attempts and waits of a run together.
        pub fn deadline(mut self, limit: $duration) -> Self {
            self.$($policy).+.deadline = Some($keep(limit));
            self
        }
    };
}
pub(crate) use failure_setters;
