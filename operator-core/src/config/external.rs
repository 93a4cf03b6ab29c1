//! The options of an `#[external]`.

use crate::time;
use std::{fmt, time::Duration};

#[derive(Clone, Copy)]
pub(crate) struct ExternalOptions {
    pub(crate) keep: bool,
    pub(crate) resync: Duration,
}

impl Default for ExternalOptions {
    fn default() -> Self {
        Self { keep: false, resync: Duration::from_secs(600) }
    }
}

impl fmt::Display for ExternalOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "resync {}{}", time::show(self.resync), if self.keep { ", keep" } else { "" })
    }
}
