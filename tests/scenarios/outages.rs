//! What the operator does while the API server is silent, hangs or is out of reach.

use crate::support::*;
use k8s_openapi::api::core::v1::ConfigMap;
use operator_core::prelude::*;
use operator_tests::proxy::{Fault, Seen};
use serde_json::json;
use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};
use tokio::time::{Instant, sleep};

#[on_create]
async fn create(widget: &Widget, journal: State<Journal>) {
    journal.note(format!("create {:?}", widget.spec.size));
}

#[tokio::test]
async fn a_silent_watch_is_replaced_within_90_seconds_on_the_defaults() {
    let (mut test, journal, proxy) = start_behind_proxy(only![create]).await;
    test.apply(&widget("seen", json!({"size": 1}))).await;
    test.wait_ready::<Widget>("seen").await;
    test.settle().await;
    proxy.clear();
    proxy.silence_open_watches();
    let began = Instant::now();
    test.apply(&widget("missed", json!({"size": 2}))).await;
    test.set_timeout(Duration::from_secs(90));
    journal.wait_for(&test, "create Some(2)").await;
    assert!(began.elapsed() < Duration::from_secs(90), "{:?}", began.elapsed());
    assert_eq!(proxy.requests().iter().filter(|seen| seen.is_watch() && seen.path.ends_with("/widgets")).count(), 1);
}

#[tokio::test]
async fn a_hanging_request_times_out_and_its_work_is_not_repeated() {
    let (test, journal, proxy) = start_behind_proxy(only![create].request_timeout(Duration::from_secs(3))).await;
    let is_spent = AtomicBool::new(false);
    proxy.set_fault(move |seen| {
        (seen.body.contains("created") && !is_spent.swap(true, Ordering::SeqCst)).then_some(Fault::Hang)
    });
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    assert!(proxy.requests().iter().any(|seen| seen.is_write() && seen.status.is_none()));
    assert!(test.log().contains("timed out after 3s"), "{}", test.log());
    assert_eq!(journal.notes(), ["create None"]);
}

#[child]
fn settings(widget: &Widget) -> ConfigMap {
    ConfigMap { data: Some([("size".into(), format!("{:?}", widget.spec.size))].into()), ..ConfigMap::default() }
}

/// How many tries fit in `span`, with delays that double from 250 ms to 15 s, less a fifth for jitter.
fn most_tries(span: Duration) -> usize {
    let starts = (0..).scan(0.0, |at, failures| {
        *at += (0.25 * 2f64.powi(failures)).min(15.0) * 0.8;
        Some(*at)
    });
    1 + starts.take_while(|at| *at <= span.as_secs_f64()).count()
}

#[tokio::test]
async fn in_an_outage_retries_back_off_and_the_log_does_not_flood() {
    const OBJECTS: usize = 60;
    let (test, _, proxy) = start_behind_proxy(only![create, settings]).await;
    let names: Vec<_> = (0..OBJECTS).map(|number| format!("w{number}")).collect();
    test.settle().await;
    let (logged, began) = (test.log().len(), Instant::now());
    proxy.clear();
    // The open watches bring the work in, and then they fail too.
    proxy.set_fault(|_| Some(Fault::Status(503)));
    for name in &names {
        test.apply(&widget(name, json!({"size": 1}))).await;
    }
    let tries = |requests: &[Seen], end: &str| requests.iter().filter(|seen| seen.path.ends_with(end)).count();
    let all_have_tried = |times: usize| {
        let requests = proxy.requests();
        names.iter().all(|name| tries(&requests, &format!("/widgets/{name}/status")) >= times)
    };
    test.wait_until("each object has tried to write", async || all_have_tried(1)).await;
    proxy.cut_connections();
    test.wait_until("each object has tried six times", async || all_have_tried(6)).await;

    let (requests, log) = (proxy.requests(), test.log().split_off(logged));
    let most = most_tries(began.elapsed());
    let loud: Vec<_> = log.lines().filter(|line| line.contains(" WARN ") || line.contains(" ERROR ")).collect();
    println!("{} requests, {} warnings and errors in {:.0?}", requests.len(), loud.len(), began.elapsed());
    for name in &names {
        // A handler that is still at work after 100 ms has its writes tried beside it.
        let writes = tries(&requests, &format!("/widgets/{name}/status"));
        assert!(writes <= most + 2, "{name} wrote {writes} times, and {most} fit");
        assert_eq!(tries(&requests, &format!("/configmaps/{name}")), 1, "{name}");
    }
    let watching = requests.iter().filter(|seen| !seen.is_write()).count();
    assert!((2..=2 * most).contains(&watching), "two watches made {watching} requests");
    let events = requests.iter().filter(|seen| seen.path.contains("/events")).count();
    assert!(events <= OBJECTS * most, "{events} requests for Events");
    // Each object reports its handler's failure once. The outage itself is the news of a kind.
    let (failures, others): (Vec<&str>, Vec<&str>) = loud.iter().partition(|line| line.contains("runs again in"));
    assert!(failures.len() <= OBJECTS && (1..=8).contains(&others.len()), "{loud:#?}");

    proxy.clear_fault();
    for name in &names {
        test.wait_ready::<Widget>(name).await;
        assert!(test.get::<ConfigMap>(name).await.is_some());
        assert_eq!(test.ran(name).iter().filter(|id| *id == "create").count(), 1);
    }
}

/// Notes the end of a task, however it ends.
struct Ending(Journal, &'static str);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.note(self.1);
    }
}

fn is_old(widget: &Widget) -> bool {
    widget.spec.size == Some(1)
}

#[timer(interval = "50ms")]
async fn tick(widget: &Widget, status: Status<Widget>, journal: State<Journal>) {
    journal.note(format!("tick {:?}", widget.spec.size));
    if is_old(widget) {
        status.set(|status| status.size = Some(journal.count("tick Some(1)") as i32 % 1000));
    }
}

#[daemon(when = is_old)]
async fn attend(_: &Widget, stop: Stop, edit: Edit<Widget>, journal: State<Journal>) {
    journal.note("daemon starts");
    let _ending = Ending(Journal::clone(&journal), "daemon ends");
    stop.requested().await;
    edit.set_label("daemon", "old");
}

/// It ignores `Stop`, so it has to be cut short.
#[on_update(spec.colour)]
async fn paint(_: &Widget, status: Status<Widget>, edit: Edit<Widget>, journal: State<Journal>) {
    journal.note("handler starts");
    let _ending = Ending(Journal::clone(&journal), "handler ends");
    journal.pass("paint").await;
    for coat in 0u64.. {
        status.set(|status| status.phase = Some(format!("old coat {coat}")));
        edit.set_label("coat", &coat.to_string());
        sleep(Duration::from_millis(50)).await;
    }
}

#[tokio::test]
async fn nothing_of_an_object_lands_on_one_that_took_its_name_in_an_outage() {
    let operator = only![create, tick, attend, paint].deletion_grace(Duration::from_millis(500));
    let (test, journal, proxy) = start_behind_proxy(operator).await;
    journal.close("paint");
    test.apply(&widget("a", json!({"size": 1}))).await;
    journal.wait_for(&test, "daemon starts").await;
    journal.wait_for(&test, "tick Some(1)").await;
    test.patch::<Widget>("a", json!({"spec": {"color": "red"}})).await;
    journal.wait_for(&test, "handler starts").await;

    proxy.set_fault(|_| Some(Fault::Drop));
    proxy.cut_connections();
    test.delete::<Widget>("a").await;
    test.apply(&widget("a", json!({"size": 2}))).await;
    journal.open("paint");

    // Writes come back before watches do, so the old object's writes do reach the server.
    proxy.clear();
    proxy.set_fault(|seen| seen.is_watch().then_some(Fault::Drop));
    let has_answer = |seen: &Seen| seen.is_write() && seen.path.contains("/widgets/a") && seen.status.is_some();
    test.wait_until("an old write was answered", async || proxy.requests().iter().any(has_answer)).await;
    proxy.clear_fault();

    for note in ["handler ends", "daemon ends", "create Some(2)", "tick Some(2)"] {
        journal.wait_for(&test, note).await;
    }
    // The new timer is the clock by which the old one is seen to stay still.
    let (old_ticks, goal) = (journal.count("tick Some(1)"), journal.count("tick Some(2)") + 10);
    test.wait_until("the new timer has run on", async || journal.count("tick Some(2)") >= goal).await;
    assert_eq!(journal.count("tick Some(1)"), old_ticks);
    let new = test.wait_ready::<Widget>("a").await;
    assert!(new.labels().is_empty(), "{:?}", new.labels());
    assert_eq!(new.status.map(|status| (status.size, status.phase)), Some((None, None)));
    assert_eq!(["create Some(2)", "handler starts", "daemon starts"].map(|note| journal.count(note)), [1, 1, 1]);
}
