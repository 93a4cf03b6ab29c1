//! No change is lost, and no stored success is repeated.

use crate::support::*;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use operator_core::{prelude::*, testing::Harness};
use operator_tests::proxy::Fault;
use serde_json::json;
use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

fn describe(id: &str, change: &Change<i32>) -> String {
    let interrupted = if change.interrupted() { " interrupted" } else { "" };
    format!("{id} {}>{}{interrupted}", change.old.value().unwrap(), change.new.unwrap())
}

#[on_update(spec.size)]
async fn a(_: &Widget, change: Change<i32>, journal: State<Journal>) {
    journal.note(describe("a", &change));
}

#[on_update(spec.size)]
async fn b(_: &Widget, change: Change<i32>, journal: State<Journal>) -> Result<()> {
    journal.check("b").inspect_err(|_| journal.note(format!("b fails on {}", change.new.unwrap())))?;
    journal.note(describe("b", &change));
    Ok(())
}

/// A has completed size 2 and B is retrying it, when the size becomes `last`. Returns the completed runs.
async fn edit_under_a_retry(last: i32) -> Vec<String> {
    let (test, journal) = start(only![a, b]).await;
    test.apply(&widget("w", json!({"size": 1}))).await;
    test.wait_ready::<Widget>("w").await;
    journal.close("b");
    for size in [2, last] {
        test.patch::<Widget>("w", json!({"spec": {"size": size}})).await;
        journal.wait_for(&test, &format!("b fails on {size}")).await;
    }
    journal.open("b");
    test.wait_ready::<Widget>("w").await;
    test.settle().await;
    journal.notes().into_iter().filter(|note| !note.contains("fails")).collect()
}

#[tokio::test]
async fn an_edit_under_a_retry_reaches_both_handlers() {
    assert_eq!(edit_under_a_retry(3).await, ["a 1>2", "a 2>3", "b 1>3 interrupted"]);
}

#[tokio::test]
async fn a_revert_under_a_retry_reaches_both_handlers() {
    assert_eq!(edit_under_a_retry(1).await, ["a 1>2", "a 2>1", "b 1>1 interrupted"]);
}

#[on_update(spec.size)]
async fn slow(_: &Widget, change: Change<i32>, cx: Context, journal: State<Journal>) {
    journal.note(format!("{} {}", describe("slow", &change), cx.idempotency_key()));
    journal.pass("slow").await;
}

async fn kill_in_the_middle_of_a_run() -> (Harness, Journal) {
    let (mut test, journal) = start(only![slow]).await;
    test.apply(&widget("w", json!({"size": 1}))).await;
    test.wait_ready::<Widget>("w").await;
    journal.close("slow");
    test.patch::<Widget>("w", json!({"spec": {"size": 2}})).await;
    test.wait_for_json::<Widget>("w", |widget| ready(widget)["reason"] == "HandlerRunning").await;
    test.kill().await;
    journal.open("slow");
    (test, journal)
}

#[tokio::test]
async fn a_revert_after_a_crash_in_the_middle_of_a_run_still_gets_a_run() {
    let (mut test, journal) = kill_in_the_middle_of_a_run().await;
    test.patch::<Widget>("w", json!({"spec": {"size": 1}})).await;
    test.run().await;
    test.wait_ready::<Widget>("w").await;
    assert!(journal.notes()[1].starts_with("slow 1>1 interrupted"), "{:?}", journal.notes());
}

#[tokio::test]
async fn the_idempotency_key_outlives_a_crash_and_differs_for_each_run() {
    let (mut test, journal) = kill_in_the_middle_of_a_run().await;
    test.run().await;
    for size in [2, 1, 2] {
        test.patch::<Widget>("w", json!({"spec": {"size": size}})).await;
        test.wait_ready::<Widget>("w").await;
    }
    let notes = journal.notes();
    assert_eq!((notes.len(), &notes[0]), (4, &notes[1]));
    assert!(notes[3].starts_with("slow 1>2 ") && notes[3] != notes[0]);
}

#[on_create]
async fn create(_: &Widget) {}

#[on_delete]
async fn delete(_: &Widget) {}

#[on_resume]
async fn resume(_: &Widget) {
    // Long enough for a run to be marked, if it were one that is stored.
    tokio::time::sleep(Duration::from_millis(150)).await;
}

#[on_create]
async fn create_map(_: &ConfigMap) {}

#[on_field(data["key"])]
async fn map_field(_: &ConfigMap) {}

#[tokio::test]
async fn creation_runs_once_for_each_of_200_objects_while_the_watch_is_5_s_late() {
    let (test, _, proxy) = start_behind_proxy(only![create, delete]).await;
    proxy.delay_watches(Duration::from_secs(5));
    let names: Vec<_> = (0..200).map(|number| format!("w{number}")).collect();
    // The second write makes a stale event, which arrives after the creation is stored.
    let make = async |name: &String| {
        test.apply(&widget(name, json!({"size": 1}))).await;
        test.patch::<Widget>(name, json!({"spec": {"size": 2}})).await;
    };
    stream::iter(&names).for_each_concurrent(8, make).await;
    for name in &names {
        test.wait_ready::<Widget>(name).await;
    }
    // Events come in order, so once this one is handled, all the late echoes are through.
    test.apply(&widget("last", json!({}))).await;
    test.wait_ready::<Widget>("last").await;
    test.settle().await;
    assert!(names.iter().all(|name| test.ran(name) == ["create"]), "{:?}", test.reports());
}

#[tokio::test]
async fn a_restart_runs_only_resume_handlers_writes_nothing_and_delivers_what_it_missed() {
    let (mut test, journal, proxy) = start_behind_proxy(only![create, delete, resume, a, create_map, map_field]).await;
    test.apply(&widget("w", json!({"size": 1}))).await;
    test.apply(&config_map("m", json!({"key": "1"}))).await;
    test.settle().await;
    proxy.clear();
    test.restart().await;
    test.settle().await;
    assert_eq!(test.ran("w"), ["create", "resume"]);
    assert_eq!(test.ran("m"), ["create_map", "map_field"]);
    assert_eq!(proxy.requests().iter().filter(|seen| seen.is_write()).count(), 0);

    test.stop().await;
    test.patch::<Widget>("w", json!({"spec": {"size": 2}})).await;
    test.patch::<ConfigMap>("m", json!({"data": {"key": "2"}})).await;
    test.run().await;
    test.settle().await;
    assert_eq!(journal.notes(), ["a 1>2"]);
    assert_eq!(test.ran("m"), ["create_map", "map_field", "map_field"]);
}

#[on_create]
async fn add_note(_: &Widget, status: Status<Widget>) {
    status.set(|status| status.notes.get_or_insert_default().push("once".into()));
}

#[tokio::test]
async fn work_is_not_repeated_when_its_write_fails_or_its_reply_is_lost() {
    for fault in [|| Fault::LoseReply, || Fault::Status(500), || Fault::Drop] {
        let (test, _, proxy) = start_behind_proxy(only![add_note]).await;
        let is_spent = AtomicBool::new(false);
        proxy.set_fault(move |seen| {
            (seen.path.ends_with("/status") && !is_spent.swap(true, Ordering::SeqCst)).then(fault)
        });
        test.apply(&widget("w", json!({}))).await;
        let notes = test.wait_ready::<Widget>("w").await.status.unwrap().notes;
        test.settle().await;
        assert_eq!((notes.unwrap(), test.ran("w")), (vec!["once".to_owned()], vec!["add_note".to_owned()]));
    }
}

#[on_create]
async fn finish_on_stop(_: &Widget, stop: Stop, journal: State<Journal>) {
    journal.note("begun");
    stop.requested().await;
}

#[on_create]
async fn never_finish(_: &ConfigMap, edit: Edit<ConfigMap>, stop: Stop, journal: State<Journal>) {
    journal.note("stuck");
    stop.requested().await;
    edit.set_label("stopping", "yes");
    journal.pass("never").await;
}

#[tokio::test]
async fn stopping_lets_handlers_finish_within_a_limit_and_stores_their_progress() {
    let (mut test, journal) = start(only![finish_on_stop, never_finish].shutdown_timeout(Duration::from_secs(1))).await;
    journal.close("never");
    test.apply(&widget("w", json!({}))).await;
    test.apply(&config_map("m", json!({}))).await;
    journal.wait_for(&test, "begun").await;
    journal.wait_for(&test, "stuck").await;
    test.stop().await;
    assert_eq!(ready(&test.get_json::<Widget>("w").await.unwrap())["status"], "True");
    assert_eq!(test.get::<ConfigMap>("m").await.unwrap().labels()["stopping"], "yes");
    test.run().await;
    test.wait_until("the cancelled handler runs again", async || journal.count("stuck") == 2).await;
    assert_eq!(journal.count("begun"), 1);
}
