//! Timers and daemons on the real server. Their timing rules are in `timing`, on a paused clock.

use crate::support::*;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use operator_core::{prelude::*, testing::Harness};
use operator_tests::proxy::{Fault, Proxy};
use serde_json::json;
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    time::Duration,
};

#[on_create]
async fn create(_: &Widget, journal: State<Journal>) -> Result<()> {
    journal.check("create")
}

#[timer(interval = "20ms", labels = "!off", result = status.size)]
async fn tick(widget: &Widget, count: Memo<i32>) -> i32 {
    assert_ne!(widget.spec.size, Some(13), "unlucky");
    count.with(|count| {
        *count = (*count + 1).min(999);
        *count
    })
}

#[daemon(labels = "!off")]
async fn attend(widget: &Widget, stop: Stop, journal: State<Journal>) {
    assert_ne!(widget.spec.size, Some(13), "unlucky");
    journal.note(format!("{} starts", widget.name_any()));
    stop.requested().await;
    journal.note(format!("{} stops", widget.name_any()));
}

async fn ticks(test: &Harness, name: &str, more: usize) {
    let count = || test.ran(name).iter().filter(|id| *id == "tick").count();
    let goal = count() + more;
    test.wait_until("the timer has run again", async || count() >= goal).await;
}

#[tokio::test]
async fn they_start_after_creation_and_follow_the_filters() {
    let (test, journal) = start(only![create, tick, attend]).await;
    journal.close("create");
    test.apply(&widget("a", json!({}))).await;
    test.wait_until("the creation has failed thrice", async || test.ran("a").len() >= 3).await;
    assert!(test.ran("a").iter().all(|id| id == "create") && journal.notes().is_empty());
    journal.open("create");
    let widget =
        test.wait_for("a", |widget: &Widget| widget.status.as_ref().is_some_and(|status| status.size > Some(2))).await;
    assert!(widget.finalizers().is_empty());

    test.patch::<Widget>("a", json!({"metadata": {"labels": {"off": ""}}})).await;
    journal.wait_for(&test, "a stops").await;
    test.patch::<Widget>("a", json!({"metadata": {"labels": null}})).await;
    ticks(&test, "a", 2).await;
    test.wait_until("the daemon is back", async || journal.count("a starts") == 2).await;
}

/// Makes the operator miss all that `change` does, and find out by listing.
async fn during_a_gap(proxy: &Proxy, change: impl AsyncFnOnce()) {
    proxy.silence_open_watches();
    change().await;
    let is_spent = AtomicBool::new(false);
    proxy.set_fault(move |seen| (seen.is_watch() && !is_spent.swap(true, Ordering::SeqCst)).then_some(Fault::Expired));
    proxy.cut_connections();
}

#[tokio::test]
async fn they_stop_when_only_a_listing_shows_that_the_object_went_left_or_was_replaced() {
    let (test, journal, proxy) = start_behind_proxy(only![create, tick, attend]).await;
    for name in ["gone", "left", "replaced"] {
        test.apply(&widget(name, json!({}))).await;
        journal.wait_for(&test, &format!("{name} starts")).await;
    }
    during_a_gap(&proxy, async || {
        test.delete::<Widget>("gone").await;
        test.patch::<Widget>("left", json!({"metadata": {"labels": {"off": ""}}})).await;
        test.delete::<Widget>("replaced").await;
        test.apply(&labelled(widget("replaced", json!({})), json!({"off": ""}))).await;
    })
    .await;
    for name in ["gone", "left", "replaced"] {
        journal.wait_for(&test, &format!("{name} stops")).await;
    }
    assert_eq!(test.wait_ready::<Widget>("replaced").await.status.unwrap().size, None);
    assert_eq!(test.ran("replaced").iter().filter(|id| *id == "create").count(), 2);

    // Another object's timer is the clock by which the stopped ones are seen to stay still.
    test.settle().await;
    let before = ["gone", "left", "replaced"].map(|name| test.ran(name).len());
    test.apply(&widget("clock", json!({}))).await;
    ticks(&test, "clock", 5).await;
    assert_eq!(["gone", "left", "replaced"].map(|name| test.ran(name).len()), before);
}

#[index]
fn sizes(widget: &Widget) -> (String, i32) {
    assert_ne!(widget.spec.size, Some(13), "unlucky");
    (widget.name_any(), widget.spec.size.unwrap_or_default())
}

#[tokio::test]
async fn a_panic_is_that_objects_failure_alone_and_an_edit_cures_it() {
    let (test, journal) = start(only![tick, attend, sizes]).await;
    test.apply(&widget("bad", json!({"size": 13}))).await;
    test.apply(&widget("good", json!({}))).await;
    test.wait_for_json::<Widget>("bad", |widget| ready(widget)["reason"] == "HandlerRetrying").await;
    test.wait_until("both were retried", async || {
        ["tick", "attend"].iter().all(|id| test.ran("bad").iter().filter(|ran| ran == id).count() > 1)
    })
    .await;
    assert!(event(&test, "bad", "IndexFailed").await.contains("unlucky"));
    assert!(test.explain::<Widget>("bad").await.contains("unlucky"));
    ticks(&test, "good", 3).await;
    test.patch::<Widget>("bad", json!({"spec": {"size": 1}})).await;
    journal.wait_for(&test, "bad starts").await;
    test.wait_ready::<Widget>("bad").await;
}

#[tokio::test]
async fn a_failed_write_does_not_end_a_timer() {
    let (test, _, proxy) = start_behind_proxy(only![tick]).await;
    test.apply(&widget("a", json!({}))).await;
    ticks(&test, "a", 1).await;
    for code in [500, 422] {
        proxy.set_fault(move |seen| seen.is_write().then_some(Fault::Status(code)));
        test.wait_until("writes have failed", async || {
            proxy.requests().iter().filter(|seen| seen.status == Some(code) && seen.path.ends_with("/status")).count()
                > 1
        })
        .await;
        let stored = test.get::<Widget>("a").await.unwrap().status.and_then(|status| status.size);
        proxy.clear_fault();
        test.wait_for("a", |widget: &Widget| {
            widget.status.as_ref().is_some_and(|status| status.size > Some(stored.unwrap_or(0) + 2))
        })
        .await;
    }
}

#[timer(cron = |widget| widget.spec.colour.as_deref().unwrap(), time_zone = "Europe/Berlin")]
async fn by_cron(_: &Widget) {}

#[timer(interval = |widget| &widget.spec.settings["every"])]
async fn by_interval(_: &Widget) {}

#[tokio::test]
async fn a_bad_schedule_is_the_objects_warning_and_an_edit_reschedules() {
    let (test, _) = start(only![by_cron, by_interval]).await;
    test.apply(&widget("a", json!({"color": "at noon", "settings": {"every": "10h"}}))).await;
    assert!(event(&test, "a", "BadSchedule").await.contains("\"at noon\" is not a cron schedule"));
    test.wait_for_json::<Widget>("a", |widget| ready(widget)["reason"] == "HandlerFailed").await;
    test.wait_until("the first run is over", async || test.ran("a") == ["by_interval"]).await;
    test.patch::<Widget>("a", json!({"spec": {"color": "0 12 29 2 *", "settings": {"every": "10ms"}}})).await;
    test.wait_ready::<Widget>("a").await;
    test.wait_until("it runs often", async || test.ran("a").len() > 3).await;
}

fn minute_now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() / 60
}

#[timer(cron = "* * * * *", result = status.phase)]
async fn every_minute(_: &Widget) -> String {
    minute_now().to_string()
}

/// Cron has no seconds, so this waits for up to a minute.
#[tokio::test]
async fn a_cron_timer_runs_when_the_real_clock_next_matches() {
    let (mut test, _) = start(only![every_minute]).await;
    test.set_timeout(Duration::from_secs(120));
    let applied = minute_now();
    test.apply(&widget("a", json!({}))).await;
    let widget = test.wait_for_json::<Widget>("a", |widget| widget["status"]["phase"].is_string()).await;
    let ran: u64 = widget["status"]["phase"].as_str().unwrap().parse().unwrap();
    assert!(ran > applied, "it ran at once, and not at the next match");
    test.settle().await;
    assert_eq!(test.ran("a"), ["every_minute"]);
}

#[daemon(finalizer, grace = "200ms")]
async fn mirror(
    _: &Widget,
    mut latest: Latest<Widget>,
    status: Status<Widget>,
    stop: Stop,
    journal: State<Journal>,
) -> Result<()> {
    struct Cancelled(State<Journal>, Stop);
    impl Drop for Cancelled {
        fn drop(&mut self) {
            self.0.note(format!("dropped after stop: {}", self.1.is_requested()));
        }
    }
    let _cancelled = Cancelled(journal, stop);
    let mut widget = latest.get()?;
    loop {
        status.set(|status| status.size = widget.spec.size);
        widget = latest.changed().await?;
    }
}

#[on_delete(optional)]
async fn clean_up(_: &Widget, journal: State<Journal>) {
    journal.note("cleanup");
}

#[tokio::test]
async fn a_daemon_sees_the_newest_object_writes_as_it_goes_and_is_cancelled_before_the_cleanup() {
    let (test, journal) = start(only![mirror, clean_up]).await;
    for size in [1, 2, 3] {
        test.apply(&widget("a", json!({"size": size}))).await;
        test.wait_for_json::<Widget>("a", |widget| widget["status"]["size"] == size).await;
    }
    assert_eq!(test.get::<Widget>("a").await.unwrap().finalizers(), [FINALIZER]);
    test.delete::<Widget>("a").await;
    test.wait_gone::<Widget>("a").await;
    assert_eq!(journal.notes(), ["dropped after stop: true", "cleanup"]);
}

#[tokio::test]
async fn a_daemon_whose_write_is_refused_fails_visibly_and_starts_again() {
    let (test, _) = start(only![mirror]).await;
    test.apply(&widget("a", json!({"size": 5000}))).await;
    assert!(event(&test, "a", "HandlerRetrying").await.contains("status.size"));
    test.patch::<Widget>("a", json!({"spec": {"size": 5}})).await;
    test.wait_for_json::<Widget>("a", |widget| widget["status"]["size"] == 5).await;
}

#[timer(interval = "10ms")]
#[on_field(spec.size)]
async fn shared(_: &Widget, busy: Memo<bool>, journal: State<Journal>) {
    if busy.with(|busy| std::mem::replace(busy, true)) {
        journal.note("overlap");
    }
    tokio::time::sleep(Duration::from_millis(30)).await;
    busy.with(|busy| *busy = false);
}

#[tokio::test]
async fn a_function_with_a_timer_and_another_trigger_never_runs_twice_at_once() {
    let (test, journal) = start(only![shared]).await;
    for size in 0..8 {
        test.apply(&widget("a", json!({"size": size}))).await;
        test.wait_ready::<Widget>("a").await;
    }
    assert!(test.reports().iter().any(|report| report.cause == Cause::Timer));
    assert_eq!(journal.notes(), [""; 0]);
}

#[timer(interval = "10ms")]
async fn audit(_: &Secret) {}

#[tokio::test]
async fn a_timer_on_secrets_writes_nothing() {
    let (test, _, proxy) = start_behind_proxy(only![audit]).await;
    test.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}})).await;
    test.wait_until("it has run thrice", async || test.ran("s").len() >= 3).await;
    assert!(test.get::<Secret>("s").await.unwrap().finalizers().is_empty() && writes(&proxy).is_empty());
}

/// Everything that is kept for an object holds a clone, so the count of clones is the count of such things.
#[derive(Clone, Default)]
struct Token(Arc<()>);

impl PartialEq for Token {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

#[derive(Default)]
struct Tally {
    token: Token,
    running: AtomicUsize,
    timers: AtomicUsize,
    started: tokio::sync::watch::Sender<std::collections::HashSet<String>>,
}

#[index]
fn counted(map: &ConfigMap, tally: State<Arc<Tally>>) -> (String, Token) {
    (map.name_any(), tally.token.clone())
}

#[timer(interval = "1h")]
async fn counted_timer(map: &ConfigMap, memo: Memo<Token>, tally: State<Arc<Tally>>) {
    memo.with(|memo| *memo = tally.token.clone());
    tally.timers.fetch_add(1, Ordering::SeqCst);
    tally.started.send_modify(|started| started.extend([format!("timer {}", map.name_any())]));
}

#[daemon]
async fn counted_daemon(map: &ConfigMap, index: Index<counted>, stop: Stop, tally: State<Arc<Tally>>) {
    let _token = index.get(&map.name_any()).pop().unwrap();
    tally.started.send_modify(|started| started.extend([format!("daemon {}", map.name_any())]));
    stop.requested().await;
}

#[on_event(labels = "gauge")]
async fn gauge(_: &Widget, tally: State<Arc<Tally>>) {
    tally.running.store(tokio::runtime::Handle::current().metrics().num_alive_tasks(), Ordering::SeqCst);
}

#[tokio::test]
async fn after_2000_objects_have_come_and_gone_no_task_or_entry_is_left() {
    let tally = Arc::new(Tally::default());
    let (test, _) = start(only![counted, counted_timer, counted_daemon, gauge].state(tally.clone())).await;
    let tasks = async || {
        test.apply(&labelled(widget("gauge", json!({"size": test.ran("gauge").len()})), json!({"gauge": ""}))).await;
        test.settle().await;
        tally.running.load(Ordering::SeqCst)
    };
    let baseline = tasks().await;
    let maps = Api::<ConfigMap>::default_namespaced(test.client());
    let round = async |number: usize| {
        let name = format!("m{number}");
        maps.create(&Default::default(), &serde_json::from_value(config_map(&name, json!({}))).unwrap()).await.unwrap();
        let (both, mut started) = ([format!("timer {name}"), format!("daemon {name}")], tally.started.subscribe());
        let running =
            async { started.wait_for(|started| both.iter().all(|task| started.contains(task))).await.map(drop) };
        tokio::time::timeout(Duration::from_secs(60), running).await.unwrap().unwrap();
        test.delete::<ConfigMap>(&name).await;
    };
    stream::iter(0..2000).for_each_concurrent(8, round).await;
    assert_eq!(tally.timers.load(Ordering::SeqCst), 2000);
    test.wait_until("memos, index entries and daemons are gone", async || Arc::strong_count(&tally.token.0) == 1).await;
    test.wait_until("the tasks are back at their baseline", async || tasks().await <= baseline).await;
}
