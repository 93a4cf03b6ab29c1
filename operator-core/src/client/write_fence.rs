//! The right to act, which a leader has for a limited time after each renewal of its Lease.

use crate::time;
use jiff::Timestamp;
use parking_lot::Mutex;
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};
use tokio::time::Instant;

/// It runs out by itself, so a process that was frozen knows before any of its tasks has run.
pub(crate) struct WriteFence(Mutex<Option<Deadline>>);

/// The right to act on the objects of one slot, or on all. It lasts while the replica's own does, and until it is closed.
pub(crate) struct SlotFence {
    write_fence: Arc<WriteFence>,
    is_closed: AtomicBool,
}

impl SlotFence {
    pub(crate) fn new(write_fence: Arc<WriteFence>) -> Arc<Self> {
        Arc::new(Self { write_fence, is_closed: AtomicBool::new(false) })
    }

    pub(crate) fn is_valid(&self) -> bool {
        !self.is_closed.load(Ordering::SeqCst) && self.write_fence.is_valid()
    }

    pub(crate) fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    pub(crate) at: Instant,
    /// The monotonic clock stands still while a laptop sleeps. This one can only bring the end forward.
    wall: Timestamp,
}

impl Deadline {
    pub(crate) fn after(span: Duration) -> Self {
        Self { at: Instant::now() + span, wall: time::later(time::now(), span) }
    }

    fn is_ahead(&self) -> bool {
        Instant::now() < self.at && time::now() < self.wall
    }
}

impl WriteFence {
    pub(crate) fn lapsed() -> Self {
        Self(Mutex::new(None))
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.end().is_some()
    }

    /// `None` once it has run out.
    pub(crate) fn end(&self) -> Option<Instant> {
        let mut deadline = self.0.lock();
        *deadline = deadline.filter(Deadline::is_ahead);
        deadline.map(|deadline| deadline.at)
    }

    pub(crate) fn grant(&self, until: Deadline) {
        *self.0.lock() = Some(until);
    }

    /// What has run out stays so: work may have been dropped meanwhile, and only a new period of leadership takes that up.
    pub(crate) fn extend(&self, until: Deadline) {
        let mut deadline = self.0.lock();
        *deadline = deadline.filter(Deadline::is_ahead).and(Some(until));
    }

    pub(crate) fn revoke(&self) {
        *self.0.lock() = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPAN: Duration = Duration::from_secs(10);

    #[tokio::test(start_paused = true)]
    async fn a_late_renewal_does_not_revive_it() {
        let write_fence = WriteFence::lapsed();
        write_fence.grant(Deadline::after(SPAN));
        for (pause, is_valid) in [(9, true), (9, true), (10, false)] {
            tokio::time::advance(Duration::from_secs(pause)).await;
            write_fence.extend(Deadline::after(SPAN));
            assert_eq!(write_fence.is_valid(), is_valid);
        }
    }

    #[test]
    fn it_runs_out_while_the_machine_sleeps() {
        let write_fence = WriteFence::lapsed();
        write_fence.grant(Deadline { wall: time::now(), ..Deadline::after(SPAN) });
        assert!(!write_fence.is_valid());
    }
}
