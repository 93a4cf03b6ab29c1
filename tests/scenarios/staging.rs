//! Staged writes: how many requests they take, and what they leave alone.

use crate::support::{self, *};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Service},
};
use operator_core::prelude::*;
use serde_json::json;
use std::sync::atomic::{AtomicU32, Ordering};

#[on_create]
async fn one(_: &Widget, status: Status<Widget>) {
    status.set(|status| status.phase = Some("one".into()));
}

#[on_create]
async fn two(widget: &Widget, status: Status<Widget>) {
    let earlier = widget.status.as_ref().and_then(|status| status.phase.clone()).unwrap_or_default();
    status.set(|status| status.phase = Some(earlier + " two"));
}

#[on_field(spec.size, result = status.size)]
async fn size(widget: &Widget) -> Option<i32> {
    widget.spec.size
}

#[on_update]
async fn update(_: &Widget) {}

#[on_delete]
async fn delete(_: &Widget) {}

#[tokio::test]
async fn a_new_object_costs_two_writes_and_an_edit_one() {
    let (test, _, proxy) = start_behind_proxy(only![one, two, size, update, delete]).await;
    test.apply(&widget("a", json!({"size": 1}))).await;
    assert_eq!(test.wait_ready::<Widget>("a").await.status.unwrap().phase.unwrap(), "one two");
    test.settle().await;
    assert_eq!(writes(&proxy), ["PATCH widgets/a", "PATCH widgets/a/status"]);
    proxy.clear();
    test.patch::<Widget>("a", json!({"spec": {"size": 2}})).await;
    assert_eq!(test.wait_ready::<Widget>("a").await.status.unwrap().size, Some(2));
    test.settle().await;
    assert_eq!(writes(&proxy), ["PATCH widgets/a/status"]);
    assert!(test.events("a").await.is_empty());
}

#[on_create]
async fn both_endpoints(_: &Widget, status: Status<Widget>, edit: Edit<Widget>) {
    status.set(|status| status.phase = Some("set".into()));
    edit.set(|widget| widget.spec.colour = Some("red".into()));
}

#[on_create]
async fn job_endpoints(_: &Job, status: Status<Job>) {
    status.set_condition("Seen", true, "Tested", "by a test");
}

#[on_create]
async fn no_subresource(_: &ConfigMap, edit: Edit<ConfigMap>) {
    edit.set(|map| map.data.get_or_insert_default().extend([("added".into(), "1".into())]));
}

#[tokio::test]
async fn each_endpoint_gets_one_write_with_done_in_the_last() {
    let (test, _, proxy) = start_behind_proxy(only![both_endpoints, job_endpoints, no_subresource]).await;
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "c", "image": "i"}]}});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "a"}, "spec": {"template": pod}});
    let cases = [
        (widget("a", json!({})), &["PATCH widgets/a", "PATCH widgets/a/status"][..]),
        (job, &["PATCH jobs/a/status", "PATCH jobs/a"]),
        (config_map("a", json!({})), &["PATCH configmaps/a"]),
    ];
    for (object, expected) in cases {
        proxy.clear();
        test.apply(&object).await;
        test.settle().await;
        assert_eq!(writes(&proxy), expected);
        let done: Vec<_> =
            proxy.requests().iter().filter(|seen| seen.is_write()).map(|seen| seen.body.contains("created")).collect();
        assert_eq!(done.iter().position(|done| *done), Some(expected.len() - 1));
    }
    assert_eq!(test.wait_ready::<Widget>("a").await.spec.colour.unwrap(), "red");
}

#[on_create(errors = permanent)]
fn slow_then_failing(_: &Widget, status: Status<Widget>, journal: State<Journal>) -> Result<()> {
    status.set(|status| status.phase = Some("working".into()));
    tokio::runtime::Handle::current().block_on(journal.pass("work"));
    status.set(|status| status.phase = Some("broken".into()));
    Err(Error::retry("it broke"))
}

#[tokio::test]
async fn staged_writes_go_out_during_the_work_and_after_an_error() {
    let (test, journal) = start(only![slow_then_failing]).await;
    journal.close("work");
    test.apply(&widget("a", json!({}))).await;
    test.wait_for_json::<Widget>("a", |widget| widget["status"]["phase"] == "working").await;
    journal.open("work");
    test.wait_for_json::<Widget>("a", |widget| {
        widget["status"]["phase"] == "broken" && ready(widget)["reason"] == "HandlerFailed"
    })
    .await;
}

#[on_create]
async fn append(_: &Widget, status: Status<Widget>, cx: Context, journal: State<Journal>) {
    journal.note(format!("attempt {}", cx.attempt()));
    journal.pass("append").await;
    status.set(|status| status.notes.get_or_insert_default().push("ours".into()));
    status.set_condition("Ours", true, "Set", "");
}

#[tokio::test]
async fn other_writers_edits_survive_and_a_clash_on_a_list_is_retried() {
    let condition = json!({"type": "Theirs", "status": "True", "reason": "Set", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    for (theirs, attempts, notes) in [
        (json!({"phase": "theirs", "conditions": [condition]}), 1, json!(["ours"])),
        (json!({"phase": "theirs", "notes": ["theirs"]}), 2, json!(["theirs", "ours"])),
    ] {
        let (test, journal, proxy) = start_behind_proxy(only![append]).await;
        journal.close("append");
        test.apply(&widget("a", json!({}))).await;
        test.wait_for_json::<Widget>("a", |widget| ready(widget)["reason"] == "HandlerRunning").await;
        test.wait_until("the operator has its reply", async || {
            proxy.requests().iter().any(|seen| seen.is_write() && seen.status.is_some())
        })
        .await;
        proxy.hold_watches(true);
        test.patch::<Widget>("a", json!({"status": theirs})).await;
        journal.open("append");
        test.wait_ready::<Widget>("a").await;
        let status = test.get_json::<Widget>("a").await.unwrap()["status"].clone();
        assert_eq!((&status["phase"], &status["notes"], journal.notes().len()), (&json!("theirs"), &notes, attempts));
        assert_eq!(status["conditions"].as_array().unwrap().len(), if attempts == 1 { 3 } else { 2 });
    }
}

/// A hand-written kind that knows only part of a Service.
#[derive(Clone, Debug, Serialize, Deserialize, kube::Resource)]
#[resource(inherit = Service)]
struct SlimService {
    metadata: kube::core::ObjectMeta,
    spec: SlimSpec,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct SlimSpec {
    ports: Vec<SlimPort>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct SlimPort {
    name: String,
    port: u16,
}

#[on_field(spec.ports)]
async fn move_port(_: &SlimService, edit: Edit<SlimService>) {
    edit.set(|service| {
        service.spec.ports[0].port += 1;
        service.spec.ports.push(SlimPort { name: "more".into(), port: 9000 });
    });
}

#[tokio::test]
async fn fields_that_the_type_does_not_know_survive_and_server_defaults_do_not_retrigger() {
    let (test, _) = start(only![move_port]).await;
    let spec = json!({"selector": {"app": "a"}, "ports": [{"name": "dns", "port": 53, "protocol": "UDP", "targetPort": 5353}]});
    test.apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "a"}, "spec": spec})).await;
    test.settle().await;
    let spec = test.get_json::<Service>("a").await.unwrap()["spec"].clone();
    assert_eq!(spec["ports"][0], json!({"name": "dns", "port": 54, "protocol": "UDP", "targetPort": 5353}));
    assert_eq!((&spec["selector"], test.ran("a").len()), (&json!({"app": "a"}), 1));
}

static COUNTER: AtomicU32 = AtomicU32::new(0);

fn stamp(edit: &Edit<Widget>) {
    edit.set_annotation("stamp", &COUNTER.fetch_add(1, Ordering::SeqCst).to_string());
}

#[on_update]
async fn stamp_update(_: &Widget, edit: Edit<Widget>) {
    stamp(&edit);
    edit.set(|widget| widget.spec.size = widget.spec.size.map(|size| size + 100));
}

#[on_reconcile]
async fn stamp_reconcile(_: &Widget, edit: Edit<Widget>, status: Status<Widget>) -> Result<()> {
    stamp(&edit);
    status.set(|status| status.notes.get_or_insert_default().push("again".into()));
    status.flush().await
}

#[on_event]
async fn stamp_event(_: &Widget, edit: Edit<Widget>) {
    stamp(&edit);
}

#[on_create(errors = permanent)]
async fn stamp_and_fail(_: &Widget, edit: Edit<Widget>) -> Result<()> {
    stamp(&edit);
    Err(Error::retry("failed"))
}

#[tokio::test]
async fn own_writes_trigger_others_but_never_their_author() {
    let (test, _) = start(only![size, stamp_update]).await;
    test.apply(&widget("a", json!({"size": 1}))).await;
    test.wait_ready::<Widget>("a").await;
    test.patch::<Widget>("a", json!({"spec": {"size": 2}})).await;
    test.wait_for_json::<Widget>("a", |widget| widget["status"]["size"] == 102).await;
    test.wait_ready::<Widget>("a").await;
    assert_eq!(test.ran("a"), ["size", "size", "stamp_update", "size"]);

    for operator in [only![stamp_reconcile], only![stamp_event], only![stamp_and_fail]] {
        let (test, _) = start(operator).await;
        test.apply(&widget("a", json!({}))).await;
        test.wait_for("a", |widget: &Widget| widget.annotations().contains_key("stamp")).await;
        test.settle().await;
        assert_eq!(test.ran("a").len(), 1, "{}", test.log());
    }
}

#[on_create]
async fn late_writer(widget: &Widget, status: Status<Widget>, journal: State<Journal>) {
    if widget.spec.size == Some(1) {
        journal.note("begun");
        journal.pass("late").await;
        status.set(|status| status.phase = Some("of the old one".into()));
    }
}

/// Lets the test add to a list between the handler's look at it and its own addition.
async fn add_late(seen: usize, journal: &Journal, add: impl FnOnce()) {
    journal.note(format!("saw {seen}"));
    journal.pass("add").await;
    add();
}

#[on_field(spec.items)]
async fn add_item(widget: &Widget, edit: Edit<Widget>, journal: State<Journal>) {
    let add = |widget: &mut Widget| {
        widget.spec.items.retain(|item| item != "ours");
        widget.spec.items.push("ours".into());
    };
    add_late(widget.spec.items.len(), &journal, || edit.set(add)).await;
}

#[on_reconcile]
async fn add_condition(widget: &Widget, status: Status<Widget>, journal: State<Journal>) {
    let conditions = widget.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let seen = conditions.filter(|condition| condition.type_ != "Ready").count();
    add_late(seen, &journal, || status.set_condition("Ours", true, "Set", "")).await;
}

#[tokio::test]
async fn an_own_write_to_a_list_does_not_hide_what_someone_else_has_added() {
    let condition = json!({"type": "Theirs", "status": "True", "reason": "Set", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    for (operator, theirs) in [
        (only![add_item, witness], json!({"spec": {"items": ["theirs"]}})),
        (only![add_condition, witness], json!({"status": {"conditions": [condition]}})),
    ] {
        let (test, journal) = start(operator).await;
        journal.close("add");
        test.apply(&widget("a", json!({"items": []}))).await;
        test.wait_for_json::<Widget>("a", |widget| ready(widget)["reason"] == "HandlerRunning").await;
        test.patch::<Widget>("a", theirs).await;
        // The watch reports in order, so the operator has their edit once it has this.
        test.apply(&labelled(widget("b", json!({})), json!({"witness": "yes"}))).await;
        journal.wait_for(&test, "witnessed").await;
        journal.open("add");
        test.settle().await;
        assert_eq!(journal.count("saw 2"), 1, "{:?}", journal.notes());
    }
}

#[on_event(labels = "witness")]
async fn witness(_: &Widget, journal: State<Journal>) {
    journal.note("witnessed");
}

#[tokio::test]
async fn no_write_lands_on_a_new_object_of_the_same_name() {
    let (test, journal, proxy) = start_behind_proxy(only![late_writer]).await;
    journal.close("late");
    test.apply(&widget("a", json!({"size": 1}))).await;
    journal.wait_for(&test, "begun").await;
    proxy.hold_watches(true);
    test.delete::<Widget>("a").await;
    test.apply(&widget("a", json!({"size": 2}))).await;
    journal.open("late");
    test.wait_until("the write was refused", async || {
        test.ran("a").len() == 1 && proxy.requests().iter().any(|seen| seen.status == Some(409))
    })
    .await;
    proxy.hold_watches(false);
    assert_eq!(test.wait_ready::<Widget>("a").await.status.unwrap().phase, None);
    assert_eq!(test.ran("a").len(), 2);
}

#[tokio::test]
async fn a_refused_write_fails_its_author_alone() {
    let (test, _) = start(only![one, size, two]).await;
    test.apply(&widget("a", json!({"size": 5000}))).await;
    let failed = test.wait_for_json::<Widget>("a", |widget| ready(widget)["reason"] == "HandlerRetrying").await;
    assert_eq!(failed["status"]["phase"], "one two");
    assert!(event(&test, "a", "HandlerRetrying").await.contains("status.size"));
    test.patch::<Widget>("a", json!({"spec": {"size": 5}})).await;
    assert_eq!(test.wait_ready::<Widget>("a").await.status.unwrap().size, Some(5));
    assert_eq!(test.ran("a").iter().filter(|id| *id != "size").count(), 2);
}

#[on_create]
#[on_update]
#[on_delete]
async fn anything(_: &Widget) {}

#[tokio::test]
async fn two_operators_on_one_object_settle_and_stop_writing() {
    let (first, _, first_proxy) = start_behind_proxy(only![anything, size]).await;
    let other = Operator::new("other.example.com")
        .only(handlers![anything])
        .foreign::<Widget>()
        .namespaces([first.namespace()]);
    let (second, _, second_proxy) = support::start_behind_proxy(other).await;
    let settle = async || {
        first
            .wait_until("a whole round passes with no write", async || {
                let count = || writes(&first_proxy).len() + writes(&second_proxy).len();
                let before = count();
                first.settle().await;
                second.settle().await;
                count() == before
            })
            .await;
    };
    first.apply(&widget("a", json!({"size": 1}))).await;
    settle().await;
    first.patch::<Widget>("a", json!({"spec": {"size": 2}})).await;
    settle().await;
    assert_eq!(first.ran("a").iter().filter(|id| *id == "anything").count(), 2);
    assert_eq!(second.ran("a"), ["anything"; 2]);
    assert_eq!(first.get::<Widget>("a").await.unwrap().finalizers().len(), 2);
    first.delete::<Widget>("a").await;
    first.wait_gone::<Widget>("a").await;
    assert_eq!(second.ran("a").len(), 3);
}
