//! Races that once broke a promise, each staged by hand: a seed would mean another history after any change.

use crate::{
    bench::{Bench, run},
    cluster::{Endpoint, finalizers},
    widget::{OPERATOR, Widget},
};
use operator_core::prelude::*;
use serde_json::json;
use std::{sync::atomic::Ordering::SeqCst, time::Duration};
use tokio::time::sleep;

#[on_delete(labels = "!off")]
async fn cleanup(_: &Widget, bench: State<Bench>) {
    bench.mark(if bench.widget().is_some() { "cleanup" } else { "cleanup after the end" });
}

async fn strip_finalizers_at(bench: &Bench, second: u64) {
    bench.patch_at(second, Endpoint::Main, json!({"metadata": {"finalizers": null}})).await;
}

#[track_caller]
fn assert_result_came_with_done(bench: &Bench) {
    let versions = bench.server.with(|cluster| cluster.changes.clone());
    let first =
        versions.iter().map(|change| &change.after).find(|version| version["status"]["create"] == "made").unwrap();
    assert!(first["status"][OPERATOR].as_str().is_some_and(|state| state.contains(r#""created":true"#)), "{first}");
}

#[test]
fn restoring_the_finalizer_does_not_part_a_result_from_its_done() {
    #[on_create(result = status.create)]
    async fn create(_: &Widget) -> String {
        sleep(Duration::from_secs(2)).await;
        "made".into()
    }
    run(handlers![create, cleanup], async |bench| {
        strip_finalizers_at(bench, 1).await;
        bench.until(100).await;
        assert_result_came_with_done(bench);
    });
}

#[test]
fn a_write_under_way_does_not_part_a_result_from_its_done() {
    #[on_create(result = status.create)]
    async fn create(_: &Widget, edit: Edit<Widget>) -> String {
        edit.set_label("begun", "yes");
        sleep(Duration::from_secs(1)).await;
        "made".into()
    }
    run(handlers![create], async |bench| {
        bench.write_delay.store(2, SeqCst);
        bench.until(100).await;
        assert_result_came_with_done(bench);
    });
}

#[test]
fn a_finalizer_that_is_stripped_during_the_last_write_comes_back() {
    run(handlers![cleanup], async |bench| {
        bench.write_delay.store(2, SeqCst);
        strip_finalizers_at(bench, 3).await;
        bench.until(100).await;
        assert_eq!(finalizers(&bench.widget().unwrap()).len(), 1);
    });
}

#[test]
fn an_object_that_matches_again_and_is_deleted_during_its_release_is_held_for_its_cleanup() {
    run(handlers![cleanup], async |bench| {
        bench.write_delay.store(2, SeqCst);
        bench.patch_at(20, Endpoint::Main, json!({"metadata": {"labels": {"off": ""}}})).await;
        bench.patch_at(21, Endpoint::Main, json!({"metadata": {"labels": null}})).await;
        bench.delete_at(21).await;
        bench.until(100).await;
        assert_eq!((bench.times("cleanup").len(), bench.widget()), (1, None));
    });
}

#[test]
fn a_failing_reconciler_goes_on_when_its_object_comes_back_into_the_filters() {
    #[on_reconcile(labels = "!off", backoff = "60s")]
    async fn reconcile(_: &Widget, bench: State<Bench>) -> Result<()> {
        if bench.mark("reconcile") == 1 { Err(Error::retry("no")) } else { Ok(()) }
    }
    run(handlers![reconcile], async |bench| {
        bench.patch_at(10, Endpoint::Main, json!({"metadata": {"labels": {"off": ""}}})).await;
        bench.patch_at(20, Endpoint::Main, json!({"metadata": {"labels": null}})).await;
        bench.until(100).await;
        assert_eq!(bench.seconds("reconcile"), [0, 20]);
    });
}

#[test]
fn no_handler_is_retried_on_an_object_that_a_write_found_gone() {
    #[on_create]
    async fn create(_: &Widget, bench: State<Bench>) -> Result<()> {
        bench.mark("create");
        Err(Error::retry("no"))
    }
    #[on_event]
    async fn observe(_: &Widget, cx: Context, bench: State<Bench>) {
        if cx.cause() == Cause::Event(WatchEvent::Deleted) {
            bench.mark("deleted");
        }
    }
    run(handlers![create, observe], async |bench| {
        bench.write_delay.store(3, SeqCst);
        // This edit asks for another pass, and is the last that the watch reports for a while.
        bench.resize_at(1, 1).await;
        bench.until(2).await;
        bench.silent_watches.store(1, SeqCst);
        bench.delete_at(2).await;
        bench.until(100).await;
        assert_eq!((bench.seconds("create"), bench.seconds("deleted")), (vec![0], vec![71]));
    });
}

#[test]
fn the_empty_map_of_a_default_status_spares_another_writers_entries() {
    #[on_create(result = status.create)]
    async fn create(_: &Widget) -> String {
        "made".into()
    }
    run(handlers![create], async |bench| {
        bench.write_delay.store(2, SeqCst);
        bench.patch_at(1, Endpoint::Status, json!({"status": {"notes": {"other": "theirs"}}})).await;
        bench.until(100).await;
        let status = &bench.widget().unwrap()["status"];
        assert_eq!((&status["create"], &status["notes"]), (&json!("made"), &json!({"other": "theirs"})));
    });
}
