//! The builder without macros, and the mistakes in an operator's description that stop its start.

use crate::support::*;
use k8s_openapi::api::core::v1::ConfigMap;
use operator_core::{
    Indexer,
    builder::{GlobalHandler, Handler, IndexHandler, PerObject, Trigger},
    prelude::*,
};
use serde_json::json;
use std::{sync::Arc, time::Duration};

struct ByName;

impl Indexer for ByName {
    type Key = String;
    type Value = ();
}

fn by_name() -> IndexHandler<ConfigMap> {
    IndexHandler::new::<ByName, _>("by_name", |map: &ConfigMap, ()| Ok(vec![(map.name_any(), ())]))
}

fn idle(id: &str, trigger: Trigger<ConfigMap>) -> Handler<ConfigMap> {
    Handler::new(id, |_, ()| async { Ok(()) }).on(trigger)
}

#[tokio::test]
async fn start_up_names_each_mistake() {
    let config = prepare(only![]).await.0.config();
    let operator = || only![].config(config.clone()).standalone().namespaces([config.default_namespace.clone()]);
    let probe = || GlobalHandler::probe("depth", |()| async { Ok(1) });
    let provide = |id| GlobalHandler::startup(id, |()| async { Ok(State::new(1u8)) });
    let tick = || idle("tick", Trigger::timer().interval(Duration::from_secs(1)));
    let reader = IndexHandler::new::<ByName, _>("reader", |_: &ConfigMap, _: Index<ByName>| Ok(Vec::new()));
    for (operator, expected) in [
        (operator().handler(tick()).module("scenarios::biulder"), "\"scenarios::biulder\" has no annotated function"),
        (operator().handler(idle("a b", Trigger::create())), "an id is up to 63"),
        (operator().handler(provide("a b")), "an id is up to 63"),
        (operator().handler(idle("a", Trigger::create().retries(0))), "at least 1"),
        (operator().handler(provide("a").retries(0)), "at least 1"),
        (operator().handler(idle("a", Trigger::event().retries(2))), "an event handler keeps no state"),
        (operator().handler(idle("a", Trigger::timer().interval(Duration::ZERO))), "`interval` is zero"),
        (operator().handler(idle("a", Trigger::timer().cron("0 0 30 2 *"))), "names no real date"),
        (
            operator().handler(tick()).handler(idle("a", Trigger::create().after("tick"))),
            "nothing can wait for a timer",
        ),
        (operator().handler(probe().retries(2)), "a probe is never retried"),
        (operator().handler(probe()).handler(probe()), "has this id too"),
        (operator().handler(provide("a")).handler(provide("b")), "State<u8> is provided already"),
        (operator().state(2u8).handler(provide("a")), "State<u8> is provided already"),
        (operator().handler(reader), "an index cannot read one"),
        (operator().handler(by_name()).handler(by_name()), "has the same `Indexer`"),
    ] {
        let error = operator.run(tokio::time::sleep(Duration::from_secs(30))).await.expect_err(expected).to_string();
        assert!(error.contains(expected), "{error}");
    }
}

mod named_twice {
    use super::*;

    #[on_startup]
    async fn begin(journal: State<Journal>) {
        journal.note("begin");
    }

    #[on_create]
    async fn create(_: &ConfigMap, journal: State<Journal>) {
        journal.note("create");
    }

    #[tokio::test]
    async fn a_function_that_is_listed_and_lies_in_a_module_is_taken_once() {
        let (test, journal) = start(this_module!().only(handlers![begin, create])).await;
        test.apply(&config_map("a", json!({}))).await;
        test.settle().await;
        assert_eq!(journal.notes(), ["begin", "create"]);
    }
}

#[tokio::test]
async fn filters_that_are_given_twice_must_both_hold() {
    let lacks = |label| move |map: &ConfigMap| !map.labels().contains_key(label);
    let trigger = Trigger::create().labels("!a").labels("!b").when(lacks("c")).when(lacks("d"));
    let (test, _) =
        start(only![].handler(idle("all", trigger)).select::<ConfigMap>("!e").select::<ConfigMap>("!f")).await;
    let names = ["a", "b", "c", "d", "e", "f", "other"];
    for name in names {
        test.apply(&labelled(config_map(name, json!({})), json!({name: ""}))).await;
    }
    test.settle().await;
    assert_eq!(Vec::from_iter(names.into_iter().filter(|name| !test.ran(name).is_empty())), ["other"]);
}

#[tokio::test]
async fn an_index_and_a_schedule_from_the_object_need_no_macros() {
    let list = Handler::new("list", |_: Arc<Widget>, (maps, journal): (Index<ByName>, State<Journal>)| async move {
        journal.note(maps.keys().join(","));
        Ok(())
    });
    let unit = Duration::from_millis(10);
    let interval = PerObject::new(move |widget: &Widget| Ok(unit * widget.spec.size.unwrap_or(0).try_into()?));
    let operator = only![].handler(by_name().labels("listed")).handler(list.on(Trigger::timer().interval(interval)));
    let (test, journal) = start(operator).await;
    test.apply(&config_map("left-out", json!({}))).await;
    test.apply(&labelled(config_map("kept", json!({})), json!({"listed": ""}))).await;
    test.apply(&widget("a", json!({"size": 5}))).await;
    test.wait_until("the timer has run twice", async || journal.count("kept") >= 2).await;
}

struct Allowed(&'static str);

#[on_startup]
async fn allow() -> State<Allowed> {
    State::new(Allowed("a"))
}

#[on_create(when = |map, allowed: State<Allowed>| map.name_any() == allowed.0)]
async fn if_allowed(_: &ConfigMap) {}

#[tokio::test]
async fn explain_does_not_call_a_handler_parked_whose_filter_it_cannot_try() {
    let (test, _) = start(only![allow, if_allowed]).await;
    test.apply(&config_map("a", json!({}))).await;
    test.settle().await;
    let explanation = test.explain::<ConfigMap>("a").await;
    assert_eq!(test.ran("a"), ["if_allowed"]);
    assert!(explanation.contains("cannot be tried here") && !explanation.contains("parked"), "{explanation}");
}

#[on_create]
async fn with_fragile_hook(_: &ConfigMap, cx: Context, journal: State<Journal>) -> Result<()> {
    always_fails(&cx, &journal, 1).await
}

#[subhandler(key = number as char, retries = 2, on_failure = panics)]
async fn always_fails(_: &Context, journal: &Journal, number: u8) -> Result<()> {
    journal.note("step");
    Err(Error::retry(number))
}

async fn panics(_: &ConfigMap) {
    panic!("on purpose");
}

#[tokio::test]
async fn a_step_whose_hook_panics_keeps_to_its_retries() {
    let (test, journal) = start(only![with_fragile_hook]).await;
    test.apply(&config_map("a", json!({}))).await;
    event(&test, "a", "HandlerFailed").await;
    assert_eq!(journal.count("step"), 2);
}

#[tokio::test]
async fn a_result_goes_where_the_builder_puts_it() {
    let measure = async |widget: Arc<Widget>, ()| Ok(widget.spec.size);
    let handler = Handler::with_result_in("measure", measure, |status, size| status.size = size);
    let (test, _) = start(only![].handler(handler.on(Trigger::create()))).await;
    test.apply(&widget("a", json!({"size": 7}))).await;
    assert_eq!(test.wait_ready::<Widget>("a").await.status.unwrap().size, Some(7));
}
