//! Keeps one kind's repeated warnings out of the log.

use crate::client::log_throttle::LogThrottle;
use parking_lot::Mutex;
use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
};

/// What is said only once about each subject.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum WarnOnce {
    Altered,
    Blocking,
    EventsDropped,
    EventsMissed,
    PausedDeletion,
    Pruned,
    RemovedChildFunction,
    RemovedExternalFunction,
    Skipped,
    StatusAlone,
}

#[derive(Default)]
pub(crate) struct Warnings {
    outage: Mutex<LogThrottle>,
    subjects: Mutex<HashMap<WarnOnce, HashSet<String>>>,
}

impl Warnings {
    pub(crate) fn is_new_outage(&self, code: Option<u16>) -> bool {
        self.outage.lock().should_log(code)
    }

    pub(crate) fn is_first(&self, warning: WarnOnce, subject: &str) -> bool {
        // Subjects come from users, so there could be any number of them.
        const MAX_SUBJECTS: usize = 1000;
        let mut all = self.subjects.lock();
        let subjects = all.entry(warning).or_default();
        subjects.len() < MAX_SUBJECTS && !subjects.contains(subject) && subjects.insert(subject.to_owned())
    }

    pub(crate) fn was_issued(&self, warning: WarnOnce) -> bool {
        self.subjects.lock().contains_key(&warning)
    }
}
