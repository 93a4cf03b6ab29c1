//! `Offline`: handlers and steps with no server.

use super::{assert_has, panic_of};
use crate::support::{Journal, Widget, WidgetSpec};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use operator_core::{prelude::*, testing::Offline};
use serde_json::json;
use std::time::Duration;

fn sized(size: i32) -> Widget {
    Widget::new("a", WidgetSpec { size: Some(size), ..WidgetSpec::default() })
}

fn map(name: &str, text: &str) -> ConfigMap {
    serde_json::from_value(json!({"metadata": {"name": name}, "data": {"text": text}})).unwrap()
}

fn with_journal() -> (Offline<Widget>, Journal) {
    let (mut test, journal) = (Offline::new(&sized(1)), Journal::default());
    test.set_state(journal.clone());
    (test, journal)
}

#[tokio::test]
async fn what_a_handler_stages_and_posts_shows_although_it_fails() {
    async fn stages(_: &Widget, status: Status<Widget>, edit: Edit<Widget>, events: Events) -> Result<()> {
        status.set(|status| status.phase = Some("Busy".into()));
        status.flush().await?;
        status.set_condition("Warm", true, "Heated", "");
        edit.set(|widget| widget.spec.items.push("x".into()));
        edit.set_label("seen", "yes");
        events.normal("Began", "one");
        events.warning("Stuck", "two");
        Err(Error::permanent("no more"))
    }
    let mut test = Offline::new(&sized(1));
    assert!(test.call(stages).await.unwrap_err().is_permanent());
    assert_eq!(test.object().status.unwrap().phase.unwrap(), "Busy");
    assert_eq!(test.json()["status"]["conditions"][0]["type"], "Warm");
    assert_eq!(test.object().labels()["seen"], "yes");
    let events: Vec<_> = test.events().iter().map(|event| json!([event.type_, event.reason, event.message])).collect();
    assert_eq!(events, [json!(["Normal", "Began", "one"]), json!(["Warning", "Stuck", "two"])]);

    test.call(stages).await.unwrap_err();
    assert_eq!(test.object().spec.items, ["x", "x"]);
    assert_eq!(test.events().len(), 4);
}

#[tokio::test]
async fn a_write_that_cannot_be_staged_fails_the_call() {
    let forge = |_: &Widget, edit: Edit<Widget>| edit.set_label("other/operator-core.parent", "x");
    assert_has(&Offline::new(&sized(1)).call(forge).await.unwrap_err().to_string(), &["cannot be edited"]);
}

#[subhandler(key = part)]
async fn make(_: &Context, journal: &Journal, part: &str) -> Result<String> {
    journal.note(part);
    journal.check(part)?;
    Ok(format!("made {part}"))
}

#[on_create(result = status.notes)]
async fn build(_: &Widget, cx: Context, journal: State<Journal>) -> Result<Vec<String>> {
    journal.note(format!("attempt {}", cx.attempt()));
    Ok(vec![make(&cx, &journal, "first").await?, make(&cx, &journal, "second").await?])
}

#[tokio::test]
async fn a_retry_skips_finished_steps_and_a_call_after_a_success_starts_over() {
    let (mut test, journal) = with_journal();
    journal.close("second");
    assert_eq!(test.call(build).await.unwrap_err().to_string(), "make[second]: second is closed");
    assert_eq!(journal.take(), ["attempt 1", "first", "second"]);
    journal.open("second");
    assert_eq!(test.call(build).await.unwrap(), ["made first", "made second"]);
    assert_eq!(journal.take(), ["attempt 2", "second"]);
    test.call(build).await.unwrap();
    assert_eq!(journal.take(), ["attempt 1", "first", "second"]);
}

#[tokio::test]
async fn a_wait_is_no_attempt_and_the_idempotency_key_stays() {
    let (mut test, mut seen) = (Offline::new(&sized(1)), Vec::new());
    for error in [Error::wait(Duration::from_secs(3600), "later"), Error::retry("no"), Error::retry("no")] {
        let fail = |_: &Widget, cx: Context| {
            seen.push((cx.attempt(), cx.idempotency_key()));
            Err::<(), _>(error)
        };
        test.call(fail).await.unwrap_err();
    }
    assert_eq!(seen, [1, 1, 2].map(|attempt| (attempt, seen[0].1.clone())));
}

#[tokio::test]
async fn a_step_is_called_by_itself_and_its_rules_hold() {
    let (mut test, journal) = with_journal();
    assert_eq!(test.call(async |_: &Widget, cx: Context| make(&cx, &journal, "x").await).await.unwrap(), "made x");
    let twice = async |_: &Widget, cx: Context| {
        make(&cx, &journal, "x").await?;
        make(&cx, &journal, "x").await
    };
    assert_has(&test.call(twice).await.unwrap_err().to_string(), &["called twice", "`key`"]);
}

#[tokio::test]
async fn a_delete_handler_sees_how_far_the_creation_got() {
    let (mut test, journal) = with_journal();
    journal.close("second");
    test.call(build).await.unwrap_err();
    test.set_cause(Cause::Delete);
    let look = |_: &Widget, cx: Context| {
        let creation = cx.creation("build").unwrap();
        assert_has(&cx.creation("biuld").unwrap_err().to_string(), &["no create handler"]);
        assert_eq!((cx.cause(), creation.is_finished()), (Cause::Delete, false));
        ["make[first]", "make[second]"].map(|step| creation.step::<String>(step).unwrap())
    };
    assert_eq!(test.call(look).await.unwrap(), [Some("made first".into()), None]);
}

#[tokio::test]
async fn a_change_lasts_over_retries_and_another_starts_the_run_over() {
    async fn resize(_: &Widget, cx: Context, change: Change<i32>, journal: State<Journal>) -> Result<()> {
        journal.note(format!("{:?} {:?} {:?}", cx.cause(), change.old, change.new));
        make(&cx, &journal, "step").await?;
        journal.check("end")
    }
    let (mut test, journal) = with_journal();
    assert_has(&panic_of(test.call(resize)).await, &["resize", "`set_change`"]);
    journal.close("end");
    test.set_change(Old::Value(1), Some(3));
    test.call(resize).await.unwrap_err();
    test.call(resize).await.unwrap_err();
    assert_eq!(journal.take(), ["Field Value(1) Some(3)", "step", "Field Value(1) Some(3)"]);

    journal.open("end");
    for (old, new, expected) in
        [(Old::Unknown, None, "Field Unknown None"), (Old::Absent, Some(2), "Field Absent Some(2)")]
    {
        test.set_change(old, new);
        test.call(resize).await.unwrap();
        assert_eq!(journal.take(), [expected, "step"]);
    }
    let other = |_: &Widget, change: Change<i32>| change == Change::new(Old::Value(2), Some(4));
    test.set_change(Old::Value(2), Some(4));
    test.call(resize).await.unwrap();
    assert!(test.call(other).await.unwrap() && test.call(other).await.unwrap());
}

#[tokio::test]
async fn a_diff_is_from_the_previous_object_or_else_from_nothing() {
    let sizes = |_: &Widget, diff: Diff| {
        let size = diff.entries().iter().find(|entry| entry.path == ["spec", "size"]).unwrap();
        json!([size.old.value(), size.new, diff.touches(&["spec", "items"])])
    };
    let mut test = Offline::new(&sized(2));
    assert_eq!(test.call(sizes).await.unwrap(), json!([null, 2, true]));
    test.set_previous(&sized(1));
    for _ in 0..2 {
        assert_eq!(test.call(sizes).await.unwrap(), json!([1, 2, false]));
    }
}

#[tokio::test]
async fn the_diff_of_a_retry_is_still_from_the_previous_object() {
    fn marks(_: &Widget, diff: Diff, edit: Edit<Widget>) -> Result<()> {
        edit.set_label("marked", "yes");
        Err(Error::retry(format!("{diff:?}")))
    }
    let mut test = Offline::new(&sized(2));
    test.set_previous(&sized(1));
    for expected in ["Diff(spec.size)", "Diff(metadata.labels.marked, spec.size)"] {
        assert_eq!(test.call(marks).await.unwrap_err().to_string(), expected);
    }
}

#[tokio::test]
async fn any_error_type_is_a_failure() {
    async fn boxed(_: &Widget) -> Result<(), Box<dyn std::error::Error>> {
        Err("boxed".into())
    }
    fn text(_: &Widget) -> Result<(), String> {
        Err("text".into())
    }
    let mut test = Offline::new(&sized(1));
    let errors = [
        test.call(boxed).await.unwrap_err(),
        test.call(|_: &Widget| anyhow::Result::<()>::Err(anyhow::anyhow!("anyhow"))).await.unwrap_err(),
        test.call(|widget: &Widget| text(widget).map_err(Error::from)).await.unwrap_err(),
    ];
    assert_eq!(errors.map(|error| error.to_string()), ["boxed", "anyhow", "text"]);
}

#[tokio::test]
async fn a_memo_lasts_over_calls_and_a_missing_state_is_named() {
    let count = |_: &Widget, memo: Memo<u32>| memo.with(|count| std::mem::replace(count, *count + 1));
    let mut test = Offline::new(&sized(1));
    assert_eq!([test.call(count).await.unwrap(), test.call(count).await.unwrap()], [0, 1]);
    assert_has(&panic_of(test.call(build)).await, &["State<", "Journal>", "`set_state`"]);
}

#[tokio::test(start_paused = true)]
async fn stop_ends_a_daemon() {
    async fn tick(_: &Widget, status: Status<Widget>, latest: Latest<Widget>, stop: Stop) -> Result<Option<i32>> {
        while stop.sleep(Duration::from_secs(60)).await {
            status.set(|status| *status.size.get_or_insert(0) += 1);
        }
        Ok(latest.get()?.status.as_ref().and_then(|status| status.size))
    }
    let mut test = Offline::new(&sized(1));
    test.stop_after(Duration::from_secs(150));
    assert_eq!(test.call(tick).await.unwrap(), Some(2));
    test.stop_after(Duration::ZERO);
    assert!(test.call(|_: &Widget, stop: Stop| stop.is_requested()).await.unwrap());
}

#[index(labels = "!hidden")]
fn by_text(map: &ConfigMap) -> Option<(String, String)> {
    Some((map.data.as_ref()?.get("text")?.clone(), map.name_any()))
}

#[tokio::test]
async fn caches_indexes_owners_and_children_hold_what_was_inserted() {
    fn read(
        _: &Widget,
        cx: Context,
        (cache, index): (Cache<ConfigMap>, Index<by_text>),
        owner: Owner<Namespace>,
        children: Children<ConfigMap>,
    ) -> Result<serde_json::Value> {
        cx.run_again_after(Duration::from_secs(5));
        let names = |maps: Vec<ConfigMap>| maps.iter().map(ResourceExt::name_any).collect::<Vec<_>>();
        Ok(json!([
            names(cache.list()),
            index.get("x"),
            owner.get()?.map(|owner| owner.name_any()),
            names(children.list()?)
        ]))
    }
    let mut test = Offline::new(&sized(1));
    assert_eq!(test.call(read).await.unwrap(), json!([[], [], null, []]));
    assert_eq!(test.runs_again_after(), Some(Duration::from_secs(5)));

    let mut hidden = map("hidden", "x");
    hidden.labels_mut().insert("hidden".into(), String::new());
    for map in [map("plain", "replaced"), map("plain", "x"), hidden] {
        test.insert(&map);
    }
    test.insert_child(&map("child", "y"));
    test.insert_owner(&Namespace::default());
    assert_eq!(test.call(read).await.unwrap(), json!([["child", "hidden", "plain"], ["plain"], "a", ["child"]]));

    test.insert(&sized(7));
    assert_eq!(test.call(|widget: &Widget| widget.spec.size).await.unwrap(), Some(7));
}

#[tokio::test]
async fn what_needs_a_server_points_to_the_harness() {
    let mut test = Offline::new(&sized(1));
    test.insert_child(&map("old", ""));
    let errors = [
        test.call(async |_: &Widget, maps: Children<ConfigMap>| maps.create(map("new", "")).await).await.unwrap_err(),
        test.call(async |_: &Widget, maps: Children<ConfigMap>| maps.apply(map("old", "x")).await).await.unwrap_err(),
        test.call(async |_: &Widget, maps: Children<ConfigMap>| maps.delete("old").await).await.unwrap_err(),
        test.call(async |_: &Widget, maps: Api<ConfigMap>| maps.get("old").await).await.unwrap_err(),
    ];
    for error in errors {
        assert_has(&error.to_string(), &["`Offline`", "`Harness`"]);
    }
}

#[tokio::test]
async fn accepted_writes_create_change_and_delete_children() {
    let mut test = Offline::new(&sized(1));
    test.accept_writes();
    test.insert_child(&map("old", ""));
    test.insert(&map("foreign", ""));
    let writes = async |_: &Widget, maps: Children<ConfigMap>| {
        maps.create(map("made", "1")).await?;
        maps.apply(map("kept", "1")).await?;
        maps.apply(map("kept", "2")).await?;
        maps.delete("old").await
    };
    for _ in 0..2 {
        test.call(writes).await.unwrap();
        let texts = test
            .children::<ConfigMap>()
            .into_iter()
            .map(|map| format!("{} {}", map.name_any(), map.data.unwrap()["text"]));
        assert_eq!(Vec::from_iter(texts), ["made 1", "kept 2"]);
    }
    let takes = async |_: &Widget, maps: Children<ConfigMap>| maps.apply(map("foreign", "x")).await;
    assert_has(&test.call(takes).await.unwrap_err().to_string(), &["ConfigMap default/foreign", "adopt"]);
}

#[tokio::test]
async fn a_lookup_finds_what_was_inserted_and_a_wake_reaches_nobody() {
    let mut test = Offline::new(&sized(1));
    let reads = async |_: &Widget, maps: Lookup<ConfigMap>| maps.wait_until("b", |_| true).await;
    assert!(test.call(reads).await.unwrap_err().is_wait());
    test.insert(&map("b", "text"));
    assert_eq!(test.call(reads).await.unwrap().data.unwrap()["text"], "text");
    assert!(!test.call(|_: &Widget, wake: Wake<Widget>| wake.wake("a")).await.unwrap());
}

#[tokio::test]
async fn an_assertion_inside_the_function_fails_the_test() {
    let mut test = Offline::new(&sized(1));
    let asserts = |widget: &Widget| assert!(widget.spec.size.is_none(), "it has a size");
    assert_eq!(panic_of(test.call(asserts)).await, "it has a size");
}
