use super::*;
use crate::{
    children::body::Body,
    config::{
        child::ChildTest,
        fixtures::{handler, kind_config, widget},
        handler::On,
        kind::KindConfig,
    },
    object::json,
};
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim};
use serde_json::json;

fn plain() -> ChildOptions {
    ChildOptions::default()
}

fn config() -> Arc<KindConfig> {
    kind_config(["maps", "others"].map(|id| handler(id, On::Child(Box::default()))))
}

fn body(parent: &Parent<'_>, key: &Key, made_by: MadeBy, handler: &str) -> Value {
    Body::plain(parent, &KindRef::of::<ConfigMap>(), key, json!({"data": {"a": "b"}}), Origin { made_by, handler })
        .applied
}

fn owning(manager: &str, fields: &Value) -> Value {
    json!({"metadata": {"managedFields": [{"manager": manager, "operation": "Apply", "fieldsV1": fields}]}})
}

/// `body` as the server has it after our apply, and then after the merge patch `edit`.
fn applied(body: &Value, edit: &Value) -> Value {
    let mut live = body.clone();
    json_patch::merge(&mut live, &owning("op", &json!({"f:data": {"f:a": {}}, "f:metadata": {}})));
    json_patch::merge(&mut live, edit);
    live
}

fn going(finalizers: &[&str]) -> Value {
    json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z", "finalizers": finalizers}})
}

#[test]
fn what_is_at_the_wanted_name_decides() {
    let (config, object, key) = (config(), widget(json!({})), &Key::new(Some("ns"), "c"));
    let (parent, handlers) = (&Parent::new(&config, &object), &config.handlers);
    let body = &body(parent, key, MadeBy::Child, "maps");
    let metadata = |metadata: Value| json!({"metadata": metadata});
    let unmarked = metadata(json!({"labels": null, "annotations": null, "ownerReferences": null}));
    let controlled = metadata(json!({"ownerReferences": [{"uid": "other", "controller": true}]}));
    let drifted = owning("op", &json!({"f:metadata": {}}));
    let by = |handler: &str| metadata(json!({"annotations": {&config.names.origin: format!("child {handler}")}}));
    let adopting = ChildOptions { adopt: true, ..plain() };
    let never = ChildTest { kind: None, test: Arc::new(|_| Ok(false)) };
    let choosy = ChildOptions { adopt_when: Some(never), ..adopting.clone() };
    for (edit, options, made_by, expected) in [
        (json!({}), plain(), MadeBy::Child, Verdict::Keep),
        (drifted.clone(), plain(), MadeBy::Child, Verdict::Apply),
        (drifted.clone(), plain(), MadeBy::Create, Verdict::Keep),
        (drifted, ChildOptions { once: true, ..plain() }, MadeBy::Child, Verdict::Keep),
        (json!({}), ChildOptions { keep: true, ..plain() }, MadeBy::Child, Verdict::Link),
        (json!({"data": {"a": "by a webhook"}}), plain(), MadeBy::Child, Verdict::Apply),
        (owning("maker", &json!({})), plain(), MadeBy::Child, Verdict::TakeOver),
        (unmarked.clone(), choosy, MadeBy::Child, Verdict::Refuse(Refusal::Unadoptable)),
        (metadata(json!({"labels": null})), plain(), MadeBy::Child, Verdict::Link),
        (metadata(json!({"ownerReferences": null})), plain(), MadeBy::Child, Verdict::Link),
        (unmarked.clone(), plain(), MadeBy::Child, Verdict::Refuse(Refusal::Unowned)),
        (unmarked, adopting.clone(), MadeBy::Child, Verdict::Link),
        (controlled, adopting, MadeBy::Child, Verdict::Refuse(Refusal::Foreign)),
        (going(&["other"]), plain(), MadeBy::Child, Verdict::AwaitDeletion),
        (going(&["op/protection"]), plain(), MadeBy::Child, Verdict::Keep),
        (by("others"), plain(), MadeBy::Child, Verdict::Refuse(Refusal::OtherHandler("others".into()))),
        (by("removed"), plain(), MadeBy::Child, Verdict::Apply),
    ] {
        let wanted = Wanted { key, body, made_by, options: &options, handler: &handlers[0], handlers, accepted: None };
        assert_eq!(decide(parent, &wanted, &applied(body, &edit)), expected, "{edit}");
    }
}

#[test]
fn a_parent_that_is_going_links_no_orphan() {
    let (config, object, key) = (config(), widget(going(&[])), &Key::new(Some("ns"), "c"));
    let parent = &Parent::new(&config, &object);
    let mut orphan = body(parent, key, MadeBy::Child, "maps");
    json::set(&mut orphan, &["metadata", "ownerReferences"], None);
    assert_eq!(decide_on_ownership(parent, key, &orphan, &plain()), Verdict::Keep);
}

#[test]
fn data_is_recreated_only_by_both_options() {
    let (map, claim) = (KindRef::of::<ConfigMap>(), KindRef::of::<PersistentVolumeClaim>());
    for (kind, recreate, delete_data, is_recreated) in [
        (&map, false, true, false),
        (&map, true, false, true),
        (&claim, true, false, false),
        (&claim, false, true, false),
        (&claim, true, true, true),
    ] {
        let options = ChildOptions { recreate: recreate.then_some(Cascade::Delete), delete_data, ..plain() };
        let verdict = decide_on_immutable(kind, &options);
        assert_eq!(verdict.is_ok(), is_recreated, "{} {recreate} {delete_data}", kind.name());
    }
}

#[test]
fn a_handler_prunes_only_what_it_returned_and_data_only_by_option() {
    let (config, object, key) = (config(), widget(json!({})), &Key::new(Some("ns"), "c"));
    let (map, claim) = (KindRef::of::<ConfigMap>(), KindRef::of::<PersistentVolumeClaim>());
    let parent = &Parent::new(&config, &object);
    for (kind, made_by, id, edit, delete_data, expected) in [
        (&map, MadeBy::Child, "maps", json!({}), false, PruneVerdict::Delete),
        (&map, MadeBy::Child, "others", json!({}), false, PruneVerdict::Leave),
        (&map, MadeBy::Apply, "maps", json!({}), false, PruneVerdict::Leave),
        (&map, MadeBy::Child, "maps", going(&["other"]), false, PruneVerdict::Leave),
        (&map, MadeBy::Child, "maps", going(&["op/protection"]), false, PruneVerdict::Delete),
        (&claim, MadeBy::Child, "maps", json!({}), false, PruneVerdict::KeepData),
        (&claim, MadeBy::Child, "maps", json!({}), true, PruneVerdict::Delete),
    ] {
        let (live, options) =
            (applied(&body(parent, key, made_by, id), &edit), ChildOptions { delete_data, ..plain() });
        assert_eq!(decide_on_leftover(parent, &config.handlers[0], kind, &live, &options), expected, "{live}");
    }
}

#[test]
fn we_delete_with_the_parent_only_what_the_garbage_collector_cannot_reach() {
    let (config, object) = (config(), widget(going(&[])));
    let parent = &Parent::new(&config, &object);
    let (near, far, copy) = (Key::new(Some("ns"), "c"), Key::new(Some("far"), "c"), Key::new(Some("far"), "copy"));
    for (made_at, found_at, cascade, expected) in [
        (&far, &far, Cascade::Delete, true),
        (&far, &far, Cascade::Orphan, false),
        (&near, &near, Cascade::Delete, false),
        (&far, &copy, Cascade::Delete, false),
    ] {
        let live = body(parent, made_at, MadeBy::Child, "maps");
        assert_eq!(goes_with_parent(parent, found_at, &live, cascade), expected, "{found_at} {cascade:?}");
    }
}
