//! When each attribute runs its function.

use crate::support::*;
use k8s_openapi::api::core::v1::ConfigMap;
use operator_core::{
    builder::{Handler, Path, Trigger},
    prelude::*,
};
use serde_json::json;
use std::sync::Arc;

#[on_create]
async fn created(_: &Widget, cx: Context, journal: State<Journal>) -> Result<()> {
    journal.note(format!("created {}", cx.attempt()));
    journal.check("create")
}

#[on_update]
async fn updated(_: &Widget, diff: Diff, journal: State<Journal>) {
    let entries =
        diff.entries().iter().map(|entry| format!("{} {:?} {:?}", entry.path.join("."), entry.old, entry.new));
    journal.note(entries.collect::<Vec<_>>().join("; "));
}

#[tokio::test]
async fn create_runs_until_it_succeeds_and_updates_wait_for_it() {
    let (test, journal) = start(only![created, updated]).await;
    journal.close("create");
    test.apply(&widget("a", json!({"size": 1}))).await;
    journal.wait_for(&test, "created 2").await;
    test.patch::<Widget>("a", json!({"spec": {"size": 2}})).await;
    test.settle().await;
    assert!(test.ran("a").iter().all(|id| id == "created"));

    journal.open("create");
    test.wait_ready::<Widget>("a").await;
    assert_eq!(journal.take().last().unwrap(), "spec.size Value(Number(1)) Some(Number(2))");
    test.patch::<Widget>("a", json!({"metadata": {"labels": {"x": "y"}}})).await;
    test.settle().await;
    assert_eq!(journal.take(), [r#"metadata.labels.x Absent Some(String("y"))"#]);
}

#[tokio::test]
async fn a_plain_update_skips_status_and_bookkeeping_and_says_so_once() {
    let (test, journal) = start(only![updated]).await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    let noise = json!({"kubectl.kubernetes.io/last-applied-configuration": "{}", "kopf.zalando.org/x": "1"});
    test.patch::<Widget>("a", json!({"metadata": {"annotations": noise, "finalizers": []}})).await;
    test.settle().await;
    assert!(!test.log().contains("only the status changed"));
    for phase in ["one", "two"] {
        test.patch::<Widget>("a", json!({"status": {"phase": phase}})).await;
        test.settle().await;
    }
    assert_eq!(journal.notes(), [""; 0]);
    assert_eq!(test.log().matches("#[on_field(status.…)]").count(), 1);
}

#[on_field(spec.colour)]
fn colour(widget: &Widget, change: Change<String>, journal: State<Journal>) {
    journal.note(format!("{} {:?} {:?}", widget.name_any(), change.old, change.new));
}

#[on_delete]
async fn deleted(widget: &Widget, cx: Context, journal: State<Journal>) {
    journal.note(format!("{} {:?}", widget.name_any(), cx.cause()));
}

#[tokio::test]
async fn a_field_handler_runs_as_the_value_appears_changes_and_goes_but_not_for_deletion() {
    let (test, journal) = start(only![colour, deleted]).await;
    let after = async |patch| {
        test.patch::<Widget>("without", patch).await;
        test.settle().await;
        journal.take()
    };
    test.apply(&widget("with", json!({"color": "red"}))).await;
    test.apply(&widget("without", json!({}))).await;
    test.settle().await;
    assert_eq!(journal.take(), [r#"with Absent Some("red")"#]);
    assert_eq!(after(json!({"spec": {"color": "red"}})).await, [r#"without Absent Some("red")"#]);
    assert_eq!(after(json!({"spec": {"color": "blue"}})).await, [r#"without Value("red") Some("blue")"#]);
    assert_eq!(after(json!({"spec": {"size": 1}})).await, [""; 0]);
    assert_eq!(after(json!({"spec": {"color": null}})).await, [r#"without Value("blue") None"#]);
    test.delete::<Widget>("with").await;
    test.wait_gone::<Widget>("with").await;
    test.settle().await;
    assert_eq!(journal.take(), ["with Delete"]);
}

#[on_update(spec.size)]
async fn size_alone(_: &Widget) {}

#[on_update(status)]
async fn status_alone(_: &Widget) {}

#[on_field(metadata.labels["app"])]
async fn label_alone(_: &Widget) {}

#[on_update(metadata)]
async fn metadata_alone(_: &Widget) {}

#[on_update(spec.tags)]
async fn hash_set(_: &Widget) {}

#[tokio::test]
async fn each_path_sees_only_its_own_value_and_none_of_the_bookkeeping() {
    let (mut test, _) = start(only![size_alone, status_alone, label_alone, hash_set, deleted]).await;
    let tags: Vec<_> = (0..20).map(|tag| tag.to_string()).collect();
    test.apply(&widget("a", json!({"size": 1, "tags": tags}))).await;
    test.settle().await;
    for patch in [
        json!({"spec": {"size": 2}}),
        json!({"status": {"phase": "x"}}),
        json!({"metadata": {"labels": {"app": "db"}}}),
    ] {
        test.patch::<Widget>("a", patch).await;
        test.restart().await;
        test.settle().await;
    }
    assert_eq!(test.ran("a"), ["size_alone", "status_alone", "label_alone"]);

    let (test, _) = start(only![metadata_alone, deleted]).await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    test.settle().await;
    assert_eq!(test.ran("a"), [""; 0]);
}

#[on_field(spec.size, from = 1, to = |size| *size > 2)]
async fn from_one(_: &Widget, change: Change<i32>, journal: State<Journal>) {
    journal.note(format!("{:?} {:?}", change.old, change.new));
}

#[on_field(spec.colour, to = "red")]
#[on_field(spec.colour, to = absent)]
async fn red_or_none(_: &Widget, change: Change<String>, journal: State<Journal>) {
    journal.note(format!("{:?} {:?}", change.old, change.new));
}

#[tokio::test]
async fn a_change_that_from_or_to_rejects_still_moves_the_baseline() {
    let (test, journal) = start(only![from_one, red_or_none]).await;
    for (size, color) in [(1, Some("green")), (2, Some("blue")), (3, Some("red")), (1, Some("red")), (4, None)] {
        test.apply(&widget("a", json!({"size": size, "color": color}))).await;
        test.settle().await;
    }
    assert_eq!(journal.notes(), [r#"Value("blue") Some("red")"#, "Value(1) Some(4)", r#"Value("red") None"#]);
}

use operator_core::on_field as when_field;

#[on_create]
#[when_field(spec.size, result = status.size)]
#[cfg_attr(all(), on_resume)]
#[on_delete]
async fn stacked(widget: &Widget, cx: Context, journal: State<Journal>) -> Option<i32> {
    journal.note(format!("{:?}", cx.cause()));
    widget.spec.size
}

#[tokio::test]
async fn stacked_attributes_are_one_handler_that_runs_once_for_each_occurrence() {
    let (mut test, journal) = prepare(only![stacked]).await;
    test.apply(&widget("a", json!({"size": 1}))).await;
    test.run().await;
    assert_eq!(test.wait_ready::<Widget>("a").await.status.unwrap().size, Some(1));
    test.patch::<Widget>("a", json!({"spec": {"size": null}})).await;
    assert_eq!(test.wait_ready::<Widget>("a").await.status.unwrap().size, None);
    test.restart().await;
    test.settle().await;
    test.delete::<Widget>("a").await;
    test.wait_gone::<Widget>("a").await;
    assert_eq!(journal.notes(), ["Create", "Field", "Resume", "Delete"]);
}

#[on_create(after = second)]
async fn first(_: &Widget) {}

#[on_create]
async fn second(_: &Widget, journal: State<Journal>) -> Result<()> {
    journal.check("second")
}

#[on_create(id = "renamed.third")]
async fn third(_: &Widget) {}

#[tokio::test]
async fn handlers_run_in_source_order_and_only_after_holds_one_up() {
    let (test, journal) = start(only![third, second, first]).await;
    journal.close("second");
    test.apply(&widget("a", json!({}))).await;
    test.wait_until("second has failed twice", async || test.ran("a").len() >= 3).await;
    assert_eq!(test.ran("a")[..3], ["second", "renamed.third", "second"]);
    assert!(test.explain::<Widget>("a").await.contains("until second has finished"));
    journal.open("second");
    test.wait_ready::<Widget>("a").await;
    assert!(test.ran("a").ends_with(&["second".into(), "first".into()]));
}

struct Threshold(i32);

fn is_large(widget: &Widget, threshold: State<Threshold>) -> bool {
    widget.spec.size > Some(threshold.0)
}

#[on_create(labels = "app=db,!canary", annotations = "managed", when = is_large)]
async fn filtered(_: &Widget) {}

#[on_update(labels = "app=db")]
async fn filtered_update(_: &Widget) {}

#[tokio::test]
async fn an_object_is_untouched_until_it_passes_all_filters() {
    let (test, _, proxy) = start_behind_proxy(only![filtered].state(Threshold(5))).await;
    test.apply(&labelled(widget("a", json!({"size": 9})), json!({"app": "db", "canary": "yes"}))).await;
    for patch in [
        json!({"metadata": {"labels": {"canary": null}}}),
        json!({"metadata": {"annotations": {"managed": ""}}, "spec": {"size": 5}}),
    ] {
        test.patch::<Widget>("a", patch).await;
        test.settle().await;
    }
    assert_eq!((test.ran("a").len(), writes(&proxy).len()), (0, 0));
    test.patch::<Widget>("a", json!({"spec": {"size": 6}})).await;
    test.wait_ready::<Widget>("a").await;
    assert_eq!(test.ran("a"), ["filtered"]);
}

#[tokio::test]
async fn an_edit_made_outside_the_filters_is_delivered_on_return() {
    let (test, _) = start(only![filtered_update]).await;
    for (app, size) in [("db", 1), ("other", 2), ("db", 2)] {
        assert_eq!(test.ran("a"), [""; 0]);
        test.apply(&labelled(widget("a", json!({"size": size})), json!({"app": app}))).await;
        test.settle().await;
    }
    assert_eq!(test.ran("a"), ["filtered_update"]);
}

#[on_resume]
async fn resumed(_: &Widget) {}

#[on_resume(deleted)]
async fn resumed_deleted(_: &Widget) {}

#[tokio::test]
async fn resume_runs_once_per_process_for_what_was_there_at_the_start() {
    let (mut test, _) = prepare(only![resumed, resumed_deleted]).await;
    let mut going = widget("going", json!({}));
    going["metadata"]["finalizers"] = json!(["example.com/other"]);
    test.apply(&going).await;
    test.delete::<Widget>("going").await;
    test.apply(&widget("early", json!({}))).await;
    test.run().await;
    test.apply(&widget("late", json!({}))).await;
    test.patch::<Widget>("early", json!({"spec": {"size": 1}})).await;
    test.settle().await;
    assert_eq!(test.ran("early"), ["resumed", "resumed_deleted"]);
    assert_eq!(test.ran("going"), ["resumed_deleted"]);
    assert_eq!(test.ran("late"), [""; 0]);
    test.restart().await;
    test.settle().await;
    assert_eq!((test.ran("early").len(), test.ran("late").len()), (4, 2));
}

#[on_event(labels = "watched")]
async fn observed(map: &ConfigMap, cx: Context, journal: State<Journal>) -> Result<()> {
    journal.note(format!("{} {:?}", map.name_any(), cx.cause()));
    Err(Error::retry("not retried"))
}

#[tokio::test]
async fn an_event_handler_sees_every_event_once_and_keeps_no_state() {
    let (mut test, journal) = prepare(only![observed]).await;
    let watched = |name| labelled(config_map(name, json!({})), json!({"watched": ""}));
    test.apply(&watched("old")).await;
    test.run().await;
    test.apply(&watched("a")).await;
    for patch in [
        json!({"data": {"n": "1"}}),
        json!({"data": {"n": "2"}}),
        json!({"metadata": {"labels": null}}),
        json!({"data": {"n": "3"}}),
    ] {
        test.patch::<ConfigMap>("a", patch).await;
    }
    test.settle().await;
    assert!(test.get::<ConfigMap>("old").await.unwrap().annotations().is_empty());
    test.delete::<ConfigMap>("old").await;
    test.settle().await;
    let of =
        |name| journal.notes().iter().filter_map(|note| Some(note.strip_prefix(name)?.to_owned())).collect::<Vec<_>>();
    assert_eq!(of("old "), ["Event(Listed)", "Event(Deleted)"]);
    assert_eq!(of("a "), ["Event(Added)", "Event(Modified)", "Event(Modified)", "Event(Unmatched)"]);
    assert!(event(&test, "a", "HandlerFailed").await.contains("not retried"));
}

#[tokio::test]
async fn the_builder_works_without_macros() {
    let copy = Handler::new("copy", |_: Arc<Widget>, (change, status): (Change<i32>, Status<Widget>)| async move {
        status.set(|status| status.size = change.new);
        Ok(())
    });
    let label = Handler::blocking("label", |_: Arc<Widget>, edit: Edit<Widget>| {
        edit.set_label("built", "by-hand");
        Ok(())
    });
    let size = Path::new("spec.size", |widget: &Widget| widget.spec.size.as_ref());
    let (test, _) = start(only![].handler(copy.on(Trigger::field(size))).handler(label.on(Trigger::create()))).await;
    test.apply(&widget("a", json!({"size": 3}))).await;
    let widget = test.wait_ready::<Widget>("a").await;
    assert_eq!((&*widget.labels()["built"], widget.status.as_ref().unwrap().size), ("by-hand", Some(3)));
}

#[on_create]
async fn with_clients(widget: &Widget, maps: Api<ConfigMap>, client: Client, events: Events) -> Result<()> {
    maps.create(&Default::default(), &serde_json::from_value(config_map(&widget.name_any(), json!({})))?).await?;
    events.normal("Made", client.apiserver_version().await?.major);
    Ok(())
}

#[tokio::test]
async fn an_api_is_in_the_objects_namespace_and_events_are_posted() {
    let (test, _, _proxy) = start_behind_proxy(only![with_clients]).await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_for("a", |_: &ConfigMap| true).await;
    assert_eq!(event(&test, "a", "Made").await, "1");
}
