//! The threads of the process: those for handlers, and one that no handler can block, for the Lease and the signals.

use crate::error::{OperatorError, fatal};
use std::time::Duration;
use tokio::{
    runtime::{Builder, Handle, Runtime},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

pub(super) struct Runtimes {
    main: Runtime,
    auxiliary: Runtime,
}

impl Runtimes {
    pub(super) fn new() -> Result<Self, OperatorError> {
        Ok(Self { main: runtime(worker_threads()?)?, auxiliary: runtime(1)? })
    }

    pub(super) fn auxiliary(&self) -> &Handle {
        self.auxiliary.handle()
    }

    pub(super) fn finish<T>(self, work: impl Future<Output = T>) -> T {
        self.auxiliary.spawn(report_stalls(self.main.handle().clone()));
        let ended = self.main.block_on(work);
        // A blocking handler that outlasted the limit must not keep the process alive.
        self.auxiliary.shutdown_background();
        self.main.shutdown_background();
        ended
    }
}

/// An operator mostly waits, so one thread carries it. More would pass each object between their caches and heaps.
fn worker_threads() -> Result<usize, OperatorError> {
    let Some(text) = std::env::var_os("TOKIO_WORKER_THREADS") else { return Ok(1) };
    let count = text.to_str().and_then(|text| text.parse().ok()).filter(|count| (1..=1024).contains(count));
    count.ok_or_else(|| fatal!("TOKIO_WORKER_THREADS is {text:?}; choose a number from 1 to 1024, or unset it"))
}

fn runtime(threads: usize) -> Result<Runtime, OperatorError> {
    // As much as a main thread gets: in a debug build, Kubernetes' types make large frames.
    const STACK: usize = 8 << 20;
    let built = Builder::new_multi_thread().worker_threads(threads).thread_stack_size(STACK).enable_all().build();
    built.map_err(|error| fatal!("cannot start the runtime: {error}"))
}

/// A handler that blocks is named when it returns. This is for one that never does.
async fn report_stalls(runtime: Handle) {
    const TICK: Duration = Duration::from_secs(1);
    // Counted in ticks, so that a process which was frozen as a whole is not taken for blocked.
    const MAX_TICKS: u32 = 5;
    loop {
        sleep(TICK * MAX_TICKS).await;
        let (mut answer, mut ticks) = (runtime.spawn(async {}), 0);
        while timeout(TICK, &mut answer).await.is_err() {
            ticks += 1;
            if ticks == MAX_TICKS {
                tracing::error!(
                    "all work stands still, as async code has blocked its thread for over {MAX_TICKS}s. Make the \
                     handler that blocks a plain `fn`"
                );
            }
        }
    }
}

/// Completes at SIGTERM or Ctrl-C. A second signal ends the process at once.
pub(super) fn termination(auxiliary: &Handle) -> Result<impl Future<Output = ()> + use<>, OperatorError> {
    let _inside = auxiliary.enter();
    let unheard = |error| fatal!("cannot listen for signals: {error}");
    #[cfg(unix)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt()).map_err(unheard)?, signal(SignalKind::terminate()).map_err(unheard)?)
    };
    #[cfg(windows)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::windows::{ctrl_c, ctrl_close};
        (ctrl_c().map_err(unheard)?, ctrl_close().map_err(unheard)?)
    };
    let signalled = CancellationToken::new();
    let first = signalled.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if first.is_cancelled() {
                std::process::exit(130);
            }
            first.cancel();
        }
    });
    Ok(signalled.cancelled_owned())
}
