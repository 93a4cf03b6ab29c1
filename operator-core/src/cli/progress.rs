//! How far a long command has got, on standard error.

use std::{
    io::{IsTerminal, Write},
    time::Duration,
};
use tokio::time::Instant;

const WIDTH: usize = 30;

/// A bar on a terminal, and elsewhere a line from time to time.
pub(super) struct Progress {
    what: String,
    done: usize,
    total: usize,
    shown_at: Instant,
}

impl Progress {
    pub(super) fn new(what: impl Into<String>, total: usize) -> Self {
        Self { what: what.into(), done: 0, total, shown_at: Instant::now() }
    }

    pub(super) fn advance(&mut self) {
        self.done += 1;
        let (Self { what, done, total, .. }, mut out) = (&*self, std::io::stderr());
        let pause = Duration::from_millis(if out.is_terminal() { 100 } else { 2000 });
        if done < total && self.shown_at.elapsed() < pause {
            return;
        }
        let (bar, end) = ("#".repeat(WIDTH * done / total), if done == total { "\n" } else { "" });
        // A reader that has gone is no reason to stop.
        let _ = match out.is_terminal() {
            true => write!(out, "\r[{bar:WIDTH$}] {what}: {done} of {total}{end}"),
            false => writeln!(out, "{what}: {done} of {total}"),
        };
        self.shown_at = Instant::now();
    }
}
