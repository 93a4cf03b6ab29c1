//! What this build would do to a live cluster, for the `plan` command. It stores nothing.

pub(crate) mod installation;
pub(crate) mod object;
pub(crate) mod report;
mod text;
