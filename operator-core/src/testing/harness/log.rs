//! One test's log, kept apart from those of the tests beside it.

use parking_lot::Mutex;
use std::sync::{Arc, LazyLock};
use tracing::{Dispatch, subscriber::NoSubscriber};
use tracing_subscriber::EnvFilter;

#[derive(Clone, Default)]
pub(super) struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    pub(super) fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).into_owned()
    }

    pub(super) fn dispatch(&self) -> Dispatch {
        // With a single subscriber, tracing lets whichever thread first reaches a log line decide it for all.
        static SECOND: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(NoSubscriber::new()));
        LazyLock::force(&SECOND);
        let (log, filter) = (self.clone(), EnvFilter::new("info,operator_core=debug,kube_client=off"));
        tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_ansi(false)
            .with_target(false)
            .with_writer(move || log.clone())
            .into()
    }
}

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().extend(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
