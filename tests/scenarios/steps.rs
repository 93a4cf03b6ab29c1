//! Steps: calls whose results are stored, and replayed when their handler runs again.

use crate::support::{Journal, OPERATOR, Widget, event, only, ready, start, widget};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::core::v1::Secret;
use operator_core::{
    prelude::*,
    testing::{Harness, Outcome},
};
use serde_json::{Value, json};
use std::time::Duration;

/// Notes `key`, and fails while the gate of that name is closed.
#[subhandler(key = key)]
async fn work(cx: &Context, journal: &Journal, key: &str) -> Result<String> {
    journal.check(key)?;
    journal.note(key);
    Ok(key.to_uppercase())
}

/// Waits until the `Ready` condition of `a` has `text` in its message.
async fn reported(test: &Harness, text: &str) -> Value {
    test.wait_for_json::<Widget>("a", |a| ready(a)["message"].as_str().is_some_and(|said| said.contains(text))).await
}

fn outcomes(test: &Harness) -> Vec<Outcome> {
    test.reports().iter().map(|report| report.outcome).collect()
}

#[on_create(result = status.notes)]
async fn each_item(widget: &Widget, cx: Context, journal: State<Journal>) -> Result<Vec<String>> {
    let mut results = Vec::new();
    for item in &widget.spec.items {
        results.push(work(&cx, &journal, item).await?);
    }
    Ok(results)
}

#[tokio::test]
async fn keyed_steps_take_any_text_and_run_once_across_a_crash() {
    let items = ["two words", "a/b", "größe 日本", "", "x]/work[y", "\"~.\\", &"long".repeat(99), "last"];
    let (mut test, journal) = start(only![each_item]).await;
    journal.close("last");
    test.apply(&widget("a", json!({"items": items}))).await;
    reported(&test, "work[last]: last is closed").await;
    assert!(test.explain::<Widget>("a").await.contains("step each_item/work[größe 日本]: done"));
    test.kill().await;
    journal.open("last");
    test.run().await;

    let status = test.wait_ready::<Widget>("a").await.status.unwrap();
    assert_eq!(status.notes.unwrap(), items.map(str::to_uppercase));
    assert_eq!(journal.notes(), items);
    let document = test.get_json::<Widget>("a").await.unwrap()["status"][OPERATOR].to_string();
    assert!(document.contains("each_item") && !document.contains("work["), "{document}");
}

#[tokio::test]
async fn a_second_call_with_one_id_is_an_error_that_names_key() {
    let (test, journal) = start(only![each_item]).await;
    test.apply(&widget("a", json!({"items": ["x", "x"]}))).await;
    let message = event(&test, "a", "HandlerFailed").await;
    assert!(message.contains("each_item/work[x] was called twice") && message.contains("`key`"), "{message}");
    assert_eq!(journal.notes(), ["x"]);
}

#[tokio::test]
async fn a_create_handler_keeps_its_steps_over_an_edit_and_retry_clears_them() {
    let (test, journal) = start(only![each_item]).await;
    journal.close("y");
    journal.close("z");
    test.apply(&widget("a", json!({"items": ["x", "y"]}))).await;
    reported(&test, "y is closed").await;
    test.patch::<Widget>("a", json!({"spec": {"items": ["x", "z"]}})).await;
    reported(&test, "z is closed").await;
    assert_eq!(journal.notes(), ["x"]);

    let request = json!({format!("{OPERATOR}/operator-core.retry"): "1"});
    test.patch::<Widget>("a", json!({"metadata": {"annotations": request}})).await;
    test.wait_until("the first step runs again", async || journal.count("x") == 2).await;
    journal.open("z");
    test.wait_ready::<Widget>("a").await;
    assert_eq!(journal.notes(), ["x", "x", "z"]);
}

#[on_create]
async fn stored_first(_: &Widget, cx: Context, journal: State<Journal>) -> Result<()> {
    work(&cx, &journal, "x").await?;
    journal.note("returned");
    journal.pass("end").await;
    Ok(())
}

#[tokio::test]
async fn a_call_returns_only_once_its_result_is_stored() {
    let (mut test, journal) = start(only![stored_first]).await;
    journal.close("end");
    test.apply(&widget("a", json!({}))).await;
    journal.wait_for(&test, "returned").await;
    test.kill().await;
    journal.open("end");
    test.run().await;
    test.wait_ready::<Widget>("a").await;
    assert_eq!(journal.notes(), ["x", "returned", "returned"]);
}

#[on_create(result = status.phase)]
async fn nested(_: &Widget, cx: Context, journal: State<Journal>) -> Result<String> {
    #[subhandler(key = last)]
    async fn outer(cx: &Context, journal: &Journal, last: &str) -> Result<String> {
        Ok(work(cx, journal, "inner").await? + &work(cx, journal, last).await?)
    }
    Ok(outer(&cx, &journal, "p").await? + &outer(&cx, &journal, "q").await?)
}

#[tokio::test]
async fn steps_nest() {
    let (test, journal) = start(only![nested]).await;
    journal.close("q");
    test.apply(&widget("a", json!({}))).await;
    reported(&test, "outer[q]: work[q]: q is closed").await;
    assert!(test.explain::<Widget>("a").await.contains("step nested/outer[q]/work[inner]: done"));
    journal.open("q");
    assert_eq!(test.wait_ready::<Widget>("a").await.status.unwrap().phase.unwrap(), "INNERPINNERQ");
    assert_eq!(journal.notes(), ["inner", "p", "inner", "q"]);
}

#[on_create]
async fn joined(_: &ConfigMap, cx: Context, journal: State<Journal>) -> Result<()> {
    /// Ends only if the other one runs beside it.
    #[subhandler(key = own)]
    async fn meet(cx: &Context, journal: &Journal, own: &str, other: &str) -> Result<()> {
        journal.open(own);
        journal.pass(other).await;
        journal.note(format!("{own} {}", cx.attempt()));
        if own == "right" && cx.attempt() < 3 { Err(Error::retry("not yet")) } else { Ok(()) }
    }
    let (left, right) = tokio::join!(meet(&cx, &journal, "left", "right"), meet(&cx, &journal, "right", "left"));
    left.and(right).map(|()| journal.note("done"))
}

#[tokio::test]
async fn steps_run_side_by_side_under_join_and_fail_apart() {
    let (test, journal) = start(only![joined]).await;
    journal.close("left");
    journal.close("right");
    test.apply(&crate::support::config_map("a", json!({}))).await;
    journal.wait_for(&test, "done").await;
    let mut notes = journal.notes();
    notes.sort();
    assert_eq!(notes, ["done", "left 1", "right 1", "right 2", "right 3"]);
}

#[on_update]
async fn five_steps(widget: &Widget, cx: Context, journal: State<Journal>) -> Result<()> {
    #[subhandler(key = number)]
    async fn stage(cx: &Context, journal: &Journal, number: u32, size: i32) -> Result<()> {
        journal.note(format!("{number}:{size}"));
        Ok(())
    }
    for number in 1..=5 {
        stage(&cx, &journal, number, widget.spec.size.unwrap()).await?;
        journal.pass(&format!("pause {number}")).await;
        journal.check(&format!("fail {number}"))?;
    }
    Ok(())
}

#[tokio::test]
async fn an_edit_after_step_two_of_five_has_every_step_end_on_the_final_spec() {
    for gate in ["pause 2", "fail 2"] {
        let (test, journal) = start(only![five_steps]).await;
        test.apply(&widget("a", json!({"size": 1}))).await;
        test.settle().await;
        journal.close(gate);
        test.patch::<Widget>("a", json!({"spec": {"size": 2}})).await;
        journal.wait_for(&test, "2:2").await;
        test.patch::<Widget>("a", json!({"spec": {"size": 3}})).await;
        journal.open(gate);
        test.wait_ready::<Widget>("a").await;
        test.settle().await;

        // The old run may get further before the edit reaches the operator.
        let notes = journal.notes();
        let (old, new) = notes.split_at(notes.len() - 5);
        assert_eq!(new, ["1:3", "2:3", "3:3", "4:3", "5:3"], "{gate}: {notes:?}");
        assert!(old.iter().all(|note| note.ends_with(":2")), "{gate}: {notes:?}");
    }
}

#[on_create]
async fn hoard(widget: &Widget, cx: Context) -> Result<()> {
    #[subhandler(key = item)]
    async fn fill(cx: &Context, item: &str, size: usize) -> Result<String> {
        Ok("x".repeat(size))
    }
    for item in &widget.spec.items {
        fill(&cx, item, widget.spec.size.unwrap().try_into()?).await?;
    }
    Ok(())
}

#[tokio::test]
async fn results_that_are_too_large_alone_or_together_are_a_permanent_error() {
    let (test, _) = start(only![hoard]).await;
    let many: Vec<_> = (0..10).map(|number| number.to_string()).collect();
    test.apply(&widget("one", json!({"size": 20_000, "items": ["0"]}))).await;
    test.apply(&widget("many", json!({"size": 15_000, "items": many}))).await;
    for (name, step) in [("one", "fill[0]"), ("many", "fill[8]")] {
        let message = event(&test, name, "HandlerFailed").await;
        assert!([step, "too large", "return its name"].iter().all(|part| message.contains(part)), "{message}");
    }
    test.settle().await;
    assert_eq!(outcomes(&test), [Outcome::Failed; 2]);
}

#[on_create]
async fn smuggle(_: &Widget, cx: Context) -> Result<()> {
    #[subhandler]
    async fn make(cx: &Context) -> Result<(Secret, u8)> {
        Ok((Secret { string_data: Some([("password".into(), "hunter2".into())].into()), ..Secret::default() }, 1))
    }
    make(&cx).await.map(drop)
}

#[tokio::test]
async fn a_secret_inside_a_result_is_refused_and_not_stored() {
    let (test, _) = start(only![smuggle]).await;
    test.apply(&widget("a", json!({}))).await;
    let message = event(&test, "a", "HandlerFailed").await;
    assert!(message.contains("holds a Secret") && message.contains("Return its name"), "{message}");
    let stored = test.wait_for_json::<Widget>("a", |a| ready(a)["reason"] == "HandlerFailed").await;
    assert!(!format!("{stored}{}", test.log()).contains("hunter2"));
}

#[on_create]
async fn weigh(_: &Widget, cx: Context, secrets: Children<Secret>, journal: State<Journal>) {
    #[subhandler]
    async fn heavy(cx: &Context) -> Result<u8> {
        let ballast = [1; 64 * 1024];
        tokio::task::yield_now().await;
        Ok(std::hint::black_box(ballast)[0])
    }
    journal.note(size_of_val(&heavy(&cx)).to_string());
    journal.note(size_of_val(&secrets.create(Secret::default())).to_string());
}

#[tokio::test]
async fn the_futures_of_steps_and_children_are_small_enough_to_nest() {
    let (test, journal) = start(only![weigh]).await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    let sizes: Vec<usize> = journal.take().iter().map(|size| size.parse().unwrap()).collect();
    assert!(sizes.len() == 2 && sizes.iter().all(|size| *size < 8 * 1024), "{sizes:?}");
}

async fn gave_up(_: &Widget, failure: Failure, journal: State<Journal>) {
    journal.note(format!("hook {} {}", failure.attempts, failure.message));
}

#[on_create(result = status.size)]
async fn with_options(widget: &Widget, cx: Context, journal: State<Journal>) -> Result<i32> {
    #[subhandler(retries = 3, backoff = "10ms", on_failure = gave_up)]
    async fn limited(cx: &Context, journal: &Journal) -> Result<i32> {
        journal.note(format!("try {}", cx.attempt()));
        journal.check("limited").map(|()| 1)
    }
    #[subhandler(errors = ignore)]
    async fn ignored(cx: &Context) -> Result<i32> {
        Err(Error::permanent("broken"))
    }
    #[subhandler(errors = permanent)]
    async fn strict(cx: &Context) -> Result<i32> {
        Ok("one".parse()?)
    }
    #[subhandler(timeout = "20ms", retries = 2)]
    async fn hanging(cx: &Context) -> Result<i32> {
        std::future::pending().await
    }
    #[subhandler(deadline = "300ms")]
    async fn overdue(cx: &Context) -> Result<i32> {
        Err(Error::wait(Duration::from_millis(50), "not yet"))
    }
    #[subhandler(retries = 1)]
    async fn patient(cx: &Context, journal: &Journal) -> Result<i32> {
        journal.note(format!("wait {}", cx.attempt()));
        if journal.notes().len() < 4 { Err(Error::wait(Duration::from_millis(10), "not yet")) } else { Ok(4) }
    }
    match widget.name_any().as_str() {
        "limited" => limited(&cx, &journal).await,
        "ignored" => Ok(ignored(&cx).await? + 7),
        "strict" => strict(&cx).await,
        "hanging" => hanging(&cx).await,
        "overdue" => overdue(&cx).await,
        _ => patient(&cx, &journal).await,
    }
}

#[tokio::test]
async fn a_step_gives_up_after_its_retries_calls_its_hook_once_and_is_rearmed_by_an_edit() {
    let (test, journal) = start(only![with_options]).await;
    journal.close("limited");
    test.apply(&widget("limited", json!({}))).await;
    assert!(event(&test, "limited", "HandlerFailed").await.contains("limited is closed"));
    test.settle().await;
    let notes = journal.take();
    assert_eq!(notes[..3], ["try 1", "try 2", "try 3"]);
    assert!(notes.len() == 4 && notes[3].starts_with("hook 3") && notes[3].contains("limited is closed"), "{notes:?}");

    journal.open("limited");
    test.patch::<Widget>("limited", json!({"spec": {"size": 1}})).await;
    test.wait_ready::<Widget>("limited").await;
    assert_eq!(journal.notes(), ["try 1"]);
}

#[tokio::test]
async fn steps_take_the_other_failure_options() {
    let (test, _) = start(only![with_options]).await;
    for (name, text) in [("strict", "invalid digit"), ("hanging", "20ms"), ("overdue", "deadline")] {
        test.apply(&widget(name, json!({}))).await;
        let message = event(&test, name, "HandlerFailed").await;
        assert!(message.contains(name) && message.contains(text), "{message}");
    }
    test.apply(&widget("ignored", json!({}))).await;
    assert_eq!(test.wait_ready::<Widget>("ignored").await.status.unwrap().size, Some(7));
    assert!(event(&test, "ignored", "StepFailed").await.contains("broken"));
    test.settle().await;
    assert_eq!(["strict", "hanging", "ignored"].map(|name| test.ran(name).len()), [1, 2, 1]);
}

#[tokio::test]
async fn a_wait_in_a_step_is_no_attempt() {
    let (test, journal) = start(only![with_options]).await;
    test.apply(&widget("patient", json!({}))).await;
    test.wait_ready::<Widget>("patient").await;
    assert_eq!(journal.notes(), ["wait 1"; 4]);
    assert_eq!(outcomes(&test), [Outcome::Waiting, Outcome::Waiting, Outcome::Waiting, Outcome::Succeeded]);
}

#[on_delete]
async fn clean_up(_: &Widget, cx: Context, journal: State<Journal>) -> Result<()> {
    let creation = cx.creation("each_item")?;
    let (x, y) = (creation.step::<String>("work[x]")?, creation.step::<String>("work[y]")?);
    work(&cx, &journal, &format!("{} {x:?} {y:?}", creation.is_finished())).await?;
    if cx.attempt() == 1 { Err(Error::retry("once")) } else { Ok(()) }
}

#[tokio::test]
async fn a_delete_handler_sees_how_far_the_creation_got_and_keeps_its_own_steps() {
    let (test, journal) = start(only![each_item, clean_up]).await;
    journal.close("y");
    test.apply(&widget("a", json!({"items": ["x", "y"]}))).await;
    reported(&test, "y is closed").await;
    test.delete::<Widget>("a").await;
    test.wait_gone::<Widget>("a").await;
    assert_eq!(journal.take(), ["x", "false Some(\"X\") None"]);

    test.apply(&widget("b", json!({"items": ["x"]}))).await;
    test.wait_ready::<Widget>("b").await;
    test.delete::<Widget>("b").await;
    test.wait_gone::<Widget>("b").await;
    assert_eq!(journal.take(), ["x", "true None None"]);
}

#[on_create]
async fn unit_steps(_: &Widget, cx: Context, journal: State<Journal>) -> Result<()> {
    #[subhandler]
    async fn nothing(cx: &Context, journal: &Journal) -> Result<()> {
        journal.note("nothing");
        Ok(())
    }
    nothing(&cx, &journal).await?;
    journal.check("end")
}

#[tokio::test]
async fn a_step_without_a_value_is_stored_too() {
    let (mut test, journal) = start(only![unit_steps]).await;
    journal.close("end");
    test.apply(&widget("a", json!({}))).await;
    reported(&test, "end is closed").await;
    test.kill().await;
    journal.open("end");
    test.run().await;
    test.wait_ready::<Widget>("a").await;
    assert_eq!(journal.notes(), ["nothing"]);
}

#[subhandler]
async fn nest_deeply(_: &Context) -> Result<serde_json::Value> {
    Ok((0..126).fold(json!(0), |inner, _| json!([inner])))
}

#[on_create]
async fn store_deep_result(_: &Widget, cx: Context) -> Result<()> {
    nest_deeply(&cx).await.map(drop)
}

#[tokio::test]
async fn a_result_too_deep_to_be_read_back_is_refused() {
    let (test, _) = start(only![store_deep_result]).await;
    test.apply(&widget("a", json!({}))).await;
    assert!(event(&test, "a", "HandlerFailed").await.contains("levels deep"));
}
