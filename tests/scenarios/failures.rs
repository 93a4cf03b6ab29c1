//! Failure is visible, waiting is no failure, and one object cannot hurt another.

use crate::support::*;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use operator_core::{
    prelude::*,
    testing::{Harness, Outcome},
};
use operator_tests::proxy::Fault;
use serde_json::json;
use std::time::Duration;

#[on_create(retries = 3, timeout = "200ms")]
async fn any_error(widget: &Widget) -> Result<()> {
    match &*widget.name_any() {
        "std" => drop("x".parse::<u8>()?),
        "boxed" => Err::<(), Box<dyn std::error::Error + Send + Sync>>("in a box".into())?,
        "anyhow" => Err(anyhow::anyhow!("the root").context("the context"))?,
        "panic" => panic!("in a handler"),
        _ => std::future::pending().await,
    }
    Ok(())
}

type Outcomes = Result<(), String>;

#[on_create(retries = 3)]
fn serialisable_error(_: &ConfigMap) -> Outcomes {
    Err("no value".into())
}

fn outcomes(test: &Harness, name: &str) -> Vec<Outcome> {
    test.reports().iter().filter(|report| report.name == name).map(|report| report.outcome).collect()
}

#[tokio::test]
async fn every_sort_of_error_is_retried_and_then_stays_on_record() {
    let (mut test, _) = start(only![any_error, serialisable_error]).await;
    let cases = [
        ("std", "invalid digit"),
        ("boxed", "in a box"),
        ("anyhow", "the context: the root"),
        ("panic", "panicked: in a handler"),
        ("slow", "timed out after 200ms"),
    ];
    test.apply(&config_map("map", json!({}))).await;
    for (name, _) in cases {
        test.apply(&widget(name, json!({}))).await;
    }
    for (name, text) in cases.into_iter().chain([("map", "no value")]) {
        assert!(event(&test, name, "HandlerFailed").await.contains(text), "{name}");
        assert!(test.events(name).await.iter().all(|event| event.type_.as_deref() == Some("Warning")));
    }
    test.restart().await;
    test.settle().await;
    for (name, text) in cases {
        assert_eq!(outcomes(&test, name), [Outcome::Retrying, Outcome::Retrying, Outcome::Failed]);
        let widget = test.get_json::<Widget>(name).await.unwrap();
        assert_eq!(ready(&widget)["status"], "False");
        assert!(ready(&widget)["message"].as_str().unwrap().contains(text));
    }
    assert!(test.explain::<ConfigMap>("map").await.contains("3 times, and is not retried"));
}

async fn alert(_: &Widget, failure: Failure, status: Status<Widget>, journal: State<Journal>) {
    journal.note(format!("hook: {} after {}", failure.message, failure.attempts));
    status.set(|status| status.phase = Some("alerted".into()));
}

#[on_create(on_failure = alert)]
async fn picky(widget: &Widget) -> Result<()> {
    match widget.spec.size {
        Some(1) => Err(Error::permanent("too small")),
        Some(2) => Err(Error::retry_after(Duration::from_secs(36_000), "much later")),
        _ => Ok(()),
    }
}

#[tokio::test]
async fn an_edit_rearms_a_failed_handler_and_cuts_its_delay_short() {
    let (mut test, journal) = start(only![picky]).await;
    for (size, reason) in [(1, "HandlerFailed"), (2, "HandlerRetrying"), (3, "HandlersSucceeded")] {
        test.apply(&widget("a", json!({"size": size}))).await;
        test.wait_for_json::<Widget>("a", |widget| {
            ready(widget)["reason"] == reason && widget["status"]["observedGeneration"] == size
        })
        .await;
        test.restart().await;
        test.settle().await;
    }
    assert_eq!(outcomes(&test, "a"), [Outcome::Failed, Outcome::Retrying, Outcome::Succeeded]);
    assert_eq!(journal.notes(), ["hook: too small after 1"]);
    assert_eq!(test.get::<Widget>("a").await.unwrap().status.unwrap().phase.unwrap(), "alerted");
}

#[on_create(backoff = |widget| widget.spec.colour.as_deref().unwrap_or("1s"), deadline = "1h")]
async fn timed_by_the_object(_: &Widget) -> Result<()> {
    Err(Error::retry("no"))
}

#[tokio::test]
async fn a_duration_can_come_from_the_object_and_the_deadline_ends_the_retries() {
    let (test, _) = start(only![timed_by_the_object]).await;
    for (name, backoff, text) in [("late", "100h", "deadline of 1h"), ("bad", "soon", "\"soon\" is not a duration")] {
        test.apply(&widget(name, json!({"color": backoff}))).await;
        assert!(event(&test, name, "HandlerFailed").await.contains(text));
    }
}

#[on_create]
async fn own_ready(_: &Widget, status: Status<Widget>) {
    status.set_condition("Ready", false, "Warming", "the user's own");
}

#[on_field(spec.size)]
async fn succeeds(_: &Widget) {}

#[tokio::test]
async fn kubectl_can_wait_for_ready_and_the_users_own_ready_is_kept() {
    let (test, _) = start(only![succeeds]).await;
    test.apply(&widget("a", json!({"size": 1}))).await;
    let plane = test.control_plane().unwrap();
    let mut kubectl = tokio::process::Command::new(plane.kubectl());
    kubectl
        .arg("--kubeconfig")
        .arg(plane.kubeconfig())
        .arg("--cache-dir")
        .arg(plane.kubeconfig().with_file_name("cache"));
    let waited = kubectl
        .args(["wait", "--for=condition=Ready", "widgets.test.example.com/a", "-n", test.namespace()])
        .output()
        .await
        .unwrap();
    assert!(waited.status.success(), "{waited:?}");

    let (test, _) = start(only![own_ready, succeeds]).await;
    for size in [1, 2] {
        test.apply(&widget("a", json!({"size": size}))).await;
        let widget = test.wait_for_json::<Widget>("a", |widget| widget["status"]["observedGeneration"] == size).await;
        assert_eq!(
            (&ready(&widget)["reason"], widget["status"]["conditions"].as_array().unwrap().len()),
            (&json!("Warming"), 1)
        );
    }
}

#[on_create(retries = 1)]
async fn patient(_: &Widget, cx: Context, journal: State<Journal>) -> Result<()> {
    journal.note(format!("attempt {}", cx.attempt()));
    journal.check("ready").map_err(|_| Error::wait(Duration::from_secs(1), "for the gate"))
}

#[tokio::test]
async fn a_wait_counts_no_attempt_holds_no_worker_and_is_stored_once() {
    let (test, journal, proxy) = start_behind_proxy(only![patient].concurrency(1)).await;
    journal.close("ready");
    for name in ["a", "b"] {
        test.apply(&widget(name, json!({}))).await;
    }
    test.wait_until("both have waited often", async || test.ran("a").len() > 3 && test.ran("b").len() > 3).await;
    assert_eq!(ready(&test.get_json::<Widget>("a").await.unwrap())["reason"], "HandlerWaiting");
    assert_eq!(proxy.requests().iter().filter(|seen| seen.is_write()).count(), 2);
    journal.open("ready");
    test.wait_ready::<Widget>("a").await;
    assert!(journal.notes().iter().all(|note| note == "attempt 1"));
}

#[on_create]
async fn gated(_: &Widget, journal: State<Journal>) {
    journal.note("in");
    journal.pass("gate").await;
    journal.note("out");
}

#[tokio::test]
async fn no_more_objects_are_handled_at_once_than_the_concurrency() {
    let (mut test, journal) = prepare(only![gated].concurrency(3)).await;
    journal.close("gate");
    for number in 0..8 {
        test.apply(&widget(&format!("w{number}"), json!({}))).await;
    }
    test.run().await;
    test.wait_for_json::<Widget>("w2", |widget| ready(widget)["reason"] == "HandlerRunning").await;
    assert_eq!(journal.notes(), ["in"; 3]);
    journal.open("gate");
    test.settle().await;
    assert_eq!(journal.count("out"), 8);
}

/// A ConfigMap whose `mode` must be one of these words.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = ConfigMap)]
struct Strict {
    metadata: kube::core::ObjectMeta,
    #[expect(dead_code, reason = "only decoding it matters")]
    data: std::collections::BTreeMap<String, Mode>,
}

#[derive(Clone, Debug, Deserialize)]
enum Mode {
    Good,
}

#[on_create]
#[on_delete]
async fn strict(_: &Strict) {}

#[tokio::test]
async fn one_object_that_does_not_decode_holds_up_none_of_99_and_can_be_fixed_or_deleted() {
    let (mut test, _) = prepare(only![strict]).await;
    let good: Vec<_> = (0..99).map(|number| format!("good{number}")).collect();
    stream::iter(&good)
        .for_each_concurrent(8, async |name| test.apply(&config_map(name, json!({"mode": "Good"}))).await)
        .await;
    test.apply(&config_map("listed", json!({"mode": "Bad"}))).await;
    test.run().await;
    test.apply(&config_map("watched", json!({"mode": "Bad"}))).await;
    test.settle().await;
    assert!(good.iter().all(|name| test.ran(name) == ["strict"]));
    for name in ["listed", "watched"] {
        assert!(event(&test, name, "HandlersParked").await.contains("data.mode"));
        assert_eq!(test.ran(name), [""; 0]);
    }
    test.patch::<ConfigMap>("listed", json!({"data": {"mode": "Good"}})).await;
    test.delete::<ConfigMap>("watched").await;
    test.wait_gone::<ConfigMap>("watched").await;
    test.settle().await;
    assert_eq!(test.ran("listed"), ["strict"]);
}

#[on_create(when = |widget| 100 / widget.spec.size.unwrap() > 0)]
async fn risky_filter(_: &Widget) {}

#[tokio::test]
async fn a_panic_in_a_filter_is_that_objects_failure_alone() {
    let (test, _) = start(only![risky_filter]).await;
    test.apply(&widget("bad", json!({"size": 0}))).await;
    test.apply(&widget("good", json!({"size": 1}))).await;
    test.wait_ready::<Widget>("good").await;
    assert!(event(&test, "bad", "HandlersParked").await.contains("the filter of risky_filter panicked"));
    test.patch::<Widget>("bad", json!({"spec": {"size": 1}})).await;
    test.wait_ready::<Widget>("bad").await;
}

#[on_create]
async fn long_winded(_: &Widget, cx: Context) -> Result<()> {
    Err(Error::retry(format!("{} {}", cx.attempt(), "é".repeat(512 * 1024))))
}

#[tokio::test]
async fn a_handler_that_fails_for_ever_with_a_huge_message_stays_bounded() {
    let (test, _, proxy) = start_behind_proxy(only![long_winded]).await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_until("it has failed six times", async || test.ran("a").len() >= 6).await;
    assert!(test.get_json::<Widget>("a").await.unwrap().to_string().len() < 8 * 1024);
    let events = test.events("a").await;
    assert!(events.len() == 1 && events[0].message.as_ref().unwrap().len() <= 1024);
    assert!(writes(&proxy).len() <= test.ran("a").len());
    assert!(test.log().len() < 2048 * (test.ran("a").len() + 1));
}

#[tokio::test]
async fn with_events_off_a_failure_is_still_on_record() {
    let (mut test, _) = start(only![picky].events(false)).await;
    test.apply(&widget("a", json!({"size": 1}))).await;
    test.wait_for_json::<Widget>("a", |widget| ready(widget)["reason"] == "HandlerFailed").await;
    // Stopping sends the Events that wait.
    test.stop().await;
    assert!(test.events("a").await.is_empty());
}

async fn broken_hook(_: &Widget, _: Failure) -> Result<()> {
    Err(Error::retry("the pager is down"))
}

#[on_create(labels = "!step", on_failure = broken_hook)]
async fn hooked(_: &Widget) -> Result<()> {
    Err(Error::permanent("broken"))
}

#[on_create(labels = "step")]
async fn with_hooked_step(_: &Widget, cx: Context) -> Result<()> {
    #[subhandler(on_failure = broken_hook)]
    async fn step(cx: &Context) -> Result<()> {
        Err(Error::permanent("broken"))
    }
    step(&cx).await
}

#[tokio::test]
async fn a_hook_that_fails_is_an_event_of_its_own() {
    let (test, _) = start(only![hooked, with_hooked_step]).await;
    test.apply(&widget("a", json!({}))).await;
    test.apply(&labelled(widget("b", json!({})), json!({"step": "yes"}))).await;
    for (name, id) in [("a", "hooked"), ("b", "with_hooked_step/step")] {
        let expected = format!("the on_failure hook of {id} failed: the pager is down");
        assert_eq!(event(&test, name, "HookFailed").await, expected);
    }
}

#[tokio::test]
async fn a_write_that_is_forbidden_is_an_event_and_goes_through_once_it_may() {
    let (test, _, proxy) = start_behind_proxy(only![succeeds]).await;
    proxy.set_fault(|seen| (seen.is_write() && seen.path.contains("/widgets/")).then_some(Fault::Status(403)));
    test.apply(&widget("a", json!({"size": 1}))).await;
    assert!(event(&test, "a", "WriteFailed").await.contains("Check the operator's rights"));
    proxy.clear_fault();
    test.wait_ready::<Widget>("a").await;
    assert_eq!(test.ran("a").len(), 1);
}

#[on_field(spec.size)]
async fn flag_large(widget: &Widget, status: Status<Widget>) {
    if widget.spec.size > Some(9) {
        status.set_condition("Large", true, "Measured", "");
    } else {
        status.remove_condition("Large");
    }
}

#[tokio::test]
async fn a_condition_is_removed_and_the_others_stay() {
    let (test, _) = start(only![flag_large]).await;
    for (size, expected) in [(10, &["Large", "Ready"][..]), (1, &["Ready"])] {
        test.apply(&widget("a", json!({"size": size}))).await;
        let conditions = test.wait_ready::<Widget>("a").await.status.unwrap().conditions.unwrap();
        let mut types: Vec<_> = conditions.iter().map(|condition| &condition.type_).collect();
        types.sort();
        assert_eq!(types, expected);
    }
}
