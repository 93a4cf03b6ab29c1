//! `existing`, `finish_first`, `concurrency`, `catch_up`, and the requests of `retry`.

use super::retry;
use crate::support::*;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use operator_core::prelude::*;
use serde_json::{Value, json};
use std::collections::BTreeSet;

#[on_create]
async fn provision(_: &Widget, cx: Context, journal: State<Journal>) {
    journal.note(cx.idempotency_key());
}

#[on_create(existing = skip, labels = "wanted")]
async fn greet(_: &Widget) {}

#[on_field(spec.size, existing = skip)]
async fn resize(widget: &Widget, change: Change<i32>, journal: State<Journal>) {
    journal.note(format!("{}: {:?} to {:?}", widget.name_any(), change.old, change.new));
}

#[tokio::test]
async fn a_handler_with_existing_skip_is_only_for_objects_that_came_after_it() {
    let (mut test, journal) = start(only![provision]).await;
    test.apply(&widget("old", json!({"size": 1}))).await;
    test.wait_ready::<Widget>("old").await;
    test.stop().await;
    test.apply(&widget("new", json!({"size": 1}))).await;
    test.set_operator(only![provision, greet, resize].state(journal.clone())).await;
    test.run().await;
    test.settle().await;
    test.restart().await;
    for name in ["old", "new"] {
        test.patch::<Widget>(name, json!({"metadata": {"labels": {"wanted": ""}}, "spec": {"size": 2}})).await;
        test.wait_ready::<Widget>(name).await;
    }
    assert_eq!(test.ran("old"), ["provision", "resize"]);
    assert_eq!(test.ran("new"), ["provision", "resize", "greet", "resize"]);
    assert_eq!(journal.count("old: Value(1) to Some(2)"), 1);
    assert!(test.explain::<Widget>("old").await.contains("older than the handler"));
}

#[tokio::test]
async fn again_runs_a_finished_handler_once_under_a_new_key() {
    let (mut test, journal) = start(only![provision, resize]).await;
    test.apply(&widget("a", json!({"size": 1}))).await;
    test.wait_ready::<Widget>("a").await;
    for id in ["provision", "resize"] {
        retry(&test, "a", &format!("!again {id}")).await;
        test.settle().await;
        test.restart().await;
    }
    test.settle().await;
    assert_eq!(test.ran("a"), ["provision", "resize", "provision", "resize"]);
    assert_eq!((BTreeSet::from_iter(journal.notes()).len(), journal.count("a: Value(1) to Some(1)")), (4, 1));
}

#[on_update(spec.size, finish_first)]
async fn upgrade(_: &Widget, cx: Context, change: Change<i32>, journal: State<Journal>) -> Result<()> {
    let text = format!("{:?} to {:?}", change.old, change.new);
    prepare_for(&cx, &text, &journal).await?;
    if change.new == Some(0) {
        return Err(Error::permanent("there is no such size"));
    }
    journal.check("upgrade")?;
    journal.note(format!("{text} done{}", if change.interrupted() { " after another" } else { "" }));
    Ok(())
}

#[subhandler]
async fn prepare_for(_: &Context, text: &str, journal: &Journal) -> Result<()> {
    journal.note(format!("{text} prepared"));
    Ok(())
}

#[tokio::test]
async fn under_finish_first_an_edit_gets_the_next_run_unless_this_one_has_failed_for_good() {
    let (mut test, journal) = start(only![upgrade]).await;
    let resize = |size| widget("a", json!({"size": size}));
    test.apply(&resize(1)).await;
    test.wait_ready::<Widget>("a").await;
    journal.close("upgrade");
    test.apply(&resize(2)).await;
    reported(&test, "a", "upgrade is closed").await;
    test.apply(&resize(3)).await;
    test.kill().await;
    test.apply(&resize(1)).await;
    journal.open("upgrade");
    test.run().await;
    test.wait_ready::<Widget>("a").await;
    let [there, back] =
        ["Value(1) to Some(2)", "Value(2) to Some(1)"].map(|text| [format!("{text} prepared"), format!("{text} done")]);
    assert_eq!(journal.take(), [there, back].concat());

    test.apply(&resize(0)).await;
    reported(&test, "a", "no such size").await;
    test.apply(&resize(4)).await;
    test.wait_ready::<Widget>("a").await;
    assert_eq!(journal.take().last().unwrap(), "Value(1) to Some(4) done after another");
}

#[on_create(concurrency = 2, labels = "slow")]
async fn copy(widget: &Widget, journal: State<Journal>) {
    journal.note("in");
    journal.pass(&widget.name_any()).await;
}

#[tokio::test]
async fn objects_beyond_a_handlers_concurrency_wait_in_line_and_hold_no_worker() {
    let (test, journal) = start(only![copy, resize].concurrency(4)).await;
    let names = ["a", "b", "c", "d", "e", "f", "g"];
    for name in names {
        journal.close(name);
        test.apply(&labelled(widget(name, json!({})), json!({"slow": ""}))).await;
        reported(&test, name, "copy is at work").await;
    }
    // The next in line goes, and must not take the permit with it.
    test.delete::<Widget>("c").await;
    // The watch keeps the order, so once this one is ready, the operator knows of the deletion too.
    test.apply(&widget("quick", json!({"size": 1}))).await;
    test.wait_ready::<Widget>("quick").await;
    assert_eq!(journal.count("in"), 2);

    for (done, name) in ["a", "b", "d", "e", "f", "g"].into_iter().enumerate() {
        test.wait_until("the next is in", async || journal.count("in") == (done + 2).min(6)).await;
        journal.open(name);
        test.wait_ready::<Widget>(name).await;
    }
}

#[timer(cron = |widget| &widget.spec.colour, catch_up = "6h")]
async fn nightly(widget: &Widget, journal: State<Journal>) {
    journal.note(widget.name_any());
}

#[tokio::test]
async fn a_missed_time_gets_one_run_if_it_is_recent_and_retry_fires_a_timer() {
    let (mut test, journal) = start(only![nightly]).await;
    let hours_ago = |hours| Timestamp::now() - SignedDuration::from_hours(hours);
    let daily = |hours| json!({"color": hours_ago(hours).strftime("%M %H * * *").to_string()});
    let specs = [("recent", daily(1)), ("new", daily(1)), ("late", daily(7)), ("off", json!({}))];
    for (name, spec) in &specs {
        test.apply(&widget(name, spec.clone())).await;
        test.wait_ready::<Widget>(name).await;
    }
    test.stop().await;
    // As if the operator had been down for three days.
    for name in ["recent", "late", "off"] {
        let status = test.get_json::<Widget>(name).await.unwrap()["status"].take();
        let mut state: Value = serde_json::from_str(status[OPERATOR].as_str().unwrap()).unwrap();
        state["handlers"]["nightly"]["covered"] = hours_ago(72).to_string().into();
        test.patch::<Widget>(name, json!({"status": {OPERATOR: state.to_string()}})).await;
    }
    test.run().await;
    let today = Timestamp::now() - SignedDuration::from_hours(1);
    test.wait_for_json::<Widget>("recent", |widget| {
        let state: Value = serde_json::from_str(widget["status"][OPERATOR].as_str().unwrap()).unwrap();
        state["handlers"]["nightly"]["covered"].as_str().unwrap().parse::<Timestamp>().unwrap() > today
    })
    .await;
    test.stop().await;
    retry(&test, "off", "nightly").await;
    test.run().await;
    journal.wait_for(&test, "off").await;
    test.settle().await;
    assert_eq!(journal.notes(), ["recent", "off"]);
}
