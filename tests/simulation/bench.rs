//! One operator and one Widget, `a`, which exists from time 0. Times are milliseconds since then.

use crate::{
    cluster::{Cascade, Endpoint, Key},
    server::{Call, Delivery, Reply, Server, client, pause, paused_runtime},
    widget::OPERATOR,
};
use operator_core::{AnyHandler, Operator};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};
use tokio::time::{Instant, sleep_until};

#[derive(Clone)]
pub(crate) struct Bench {
    pub(crate) server: Server,
    start: Instant,
    marks: Arc<Mutex<Vec<(&'static str, u64)>>>,
    /// How many of the next writes get no answer.
    pub(crate) hanging_writes: Arc<AtomicUsize>,
    /// How many seconds each write takes to reach the server.
    pub(crate) write_delay: Arc<AtomicUsize>,
    /// How many watches, counted from the first, say nothing any more.
    pub(crate) silent_watches: Arc<AtomicUsize>,
}

pub(crate) fn run(handlers: impl IntoIterator<Item = AnyHandler>, test: impl AsyncFnOnce(&Bench)) {
    fastrand::seed(1);
    paused_runtime(Duration::ZERO).block_on(async {
        let (server, marks, hanging_writes, write_delay, silent_watches) = Default::default();
        let bench = Bench { server, start: Instant::now(), marks, hanging_writes, write_delay, silent_watches };
        bench.create("a");
        let network = bench.clone();
        let client = client(move |call| network.clone().carry(call));
        let operator = Operator::new(OPERATOR).standalone().only(handlers).state(bench.clone()).client(client);
        tokio::select! {
            biased;
            () = test(&bench) => {}
            ended = operator.run(std::future::pending()) => panic!("the operator ended: {ended:?}"),
        }
    });
}

impl Bench {
    async fn carry(self, call: Call) -> std::io::Result<Reply> {
        let watches = self.times("watch").len();
        match call {
            Call::Watch { .. } => drop(self.mark("watch")),
            Call::Write(..) => {
                self.mark("write");
                pause(Duration::from_secs(self.write_delay.load(SeqCst) as u64)).await;
                if self.hanging_writes.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
                    std::future::pending::<()>().await;
                }
            }
            _ => {}
        }
        let silent = self.silent_watches.clone();
        let delivery =
            move || if watches < silent.load(SeqCst) { Delivery::Never } else { Delivery::After(Duration::ZERO) };
        Ok(self.server.answer(&call, delivery))
    }

    /// Notes the time, and returns how often `what` has happened now.
    pub(crate) fn mark(&self, what: &'static str) -> usize {
        self.marks.lock().push((what, self.start.elapsed().as_millis() as u64));
        self.times(what).len()
    }

    pub(crate) fn times(&self, what: &str) -> Vec<u64> {
        self.marks.lock().iter().filter(|(mark, _)| *mark == what).map(|(_, time)| *time).collect()
    }

    /// The times at which `what` happened, which must be whole seconds.
    pub(crate) fn seconds(&self, what: &str) -> Vec<u64> {
        let times = self.times(what);
        assert!(times.iter().all(|time| time % 1000 == 0), "{what} at {times:?} ms");
        times.iter().map(|time| time / 1000).collect()
    }

    pub(crate) async fn until(&self, second: u64) {
        sleep_until(self.start + Duration::from_secs(second)).await;
    }

    pub(crate) fn widget(&self) -> Option<Arc<Value>> {
        self.server.get(&Key::widget("a"))
    }

    pub(crate) fn create(&self, name: &str) {
        self.server.with(|cluster| cluster.create(&Key::widget(name), json!({"spec": {"size": 10}}))).unwrap();
    }

    pub(crate) async fn patch_at(&self, second: u64, endpoint: Endpoint, patch: Value) {
        self.until(second).await;
        self.server.with(|cluster| cluster.patch(&Key::widget("a"), endpoint, &patch)).unwrap();
    }

    pub(crate) async fn resize_at(&self, second: u64, size: i32) {
        self.patch_at(second, Endpoint::Main, json!({"spec": {"size": size}})).await;
    }

    pub(crate) async fn delete_at(&self, second: u64) {
        self.until(second).await;
        self.server.with(|cluster| cluster.delete(&Key::widget("a"), Cascade::Background));
    }

    /// Marks `what` when it is dropped, which is all that a cancelled handler can do.
    pub(crate) fn mark_on_drop(&self, what: &'static str) -> impl Drop + use<> {
        struct Guard(Bench, &'static str);
        impl Drop for Guard {
            fn drop(&mut self) {
                self.0.mark(self.1);
            }
        }
        Guard(self.clone(), what)
    }
}
