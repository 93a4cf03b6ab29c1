//! How soon and how far a loop is slowed, and what is not taken for one.

use crate::{
    bench::{Bench, run},
    cluster::{Endpoint, Key},
    widget::Widget,
};
use operator_core::prelude::*;
use serde_json::json;
use std::time::Duration;
use tokio::time::sleep;

#[on_reconcile]
async fn first(_: &Widget, edit: Edit<Widget>, bench: State<Bench>) {
    sleep(Duration::from_millis(10)).await;
    edit.set_label("first", &bench.mark("first").to_string());
}

#[on_reconcile]
async fn second(_: &Widget, edit: Edit<Widget>, bench: State<Bench>) {
    edit.set_label("second", &bench.mark("second").to_string());
}

#[on_field(spec.size)]
async fn resize(_: &Widget, edit: Edit<Widget>, bench: State<Bench>) {
    edit.set_label("resized", &bench.mark("resize").to_string());
}

async fn resize_every(period: u64, count: usize, bench: &Bench) {
    for size in 0..count {
        let patch = json!({"spec": {"size": 100 + size}});
        bench.server.with(|cluster| cluster.patch(&Key::widget("a"), Endpoint::Main, &patch)).unwrap();
        bench.mark("edit");
        sleep(Duration::from_millis(period)).await;
    }
}

#[test]
fn a_loop_is_slowed_to_a_round_a_second_and_each_edit_of_the_spec_gets_through_at_once() {
    run(handlers![resize, first, second], async |bench| {
        bench.until(30).await;
        let late = bench.times("first").into_iter().filter(|time| *time >= 10_000).count();
        assert!((18..=20).contains(&late), "{late} rounds in 20 s");
        resize_every(330, 10, bench).await;
        let (edits, runs) = (bench.times("edit"), bench.times("resize"));
        assert_eq!(runs.len(), 11);
        assert!(edits.iter().zip(&runs[1..]).all(|(edit, run)| run - edit <= 10), "{edits:?} {runs:?}");
    });
}

#[test]
fn steady_edits_are_no_loop() {
    run(handlers![resize], async |bench| {
        bench.until(1).await;
        resize_every(100, 200, bench).await;
        assert_eq!(bench.times("resize")[1..], bench.times("edit"));
    });
}

#[test]
fn a_handler_that_asks_for_short_delays_keeps_them() {
    #[on_reconcile]
    async fn poll(_: &Widget, edit: Edit<Widget>, bench: State<Bench>) -> Result<()> {
        edit.set_label("polled", &bench.mark("poll").to_string());
        Err(Error::wait(Duration::from_millis(200), "not yet"))
    }
    run(handlers![poll], async |bench| {
        bench.until(20).await;
        assert_eq!(bench.times("poll").len(), 100);
    });
}
