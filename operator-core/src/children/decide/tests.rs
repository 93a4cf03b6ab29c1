use super::*;
use crate::{
    config::{
        fixtures::{handler, kind_config, widget},
        handler::On,
        kind::KindConfig,
    },
    object::json,
};
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim};
use serde_json::json;

const PLAIN: ChildOptions = ChildOptions { adopt: false, protect: false, recreate: false, delete_data: false };

fn config() -> Arc<KindConfig> {
    kind_config(["maps", "others"].map(|id| handler(id, On::Child(PLAIN))))
}

fn body(parent: &Parent<'_>, key: &Key, made_by: MadeBy, handler: &str) -> Value {
    parent.body(&KindRef::of::<ConfigMap>(), key, json!({"data": {"a": "b"}}), Origin { made_by, handler }, false)
}

/// `body` as the server has it after our apply, and then after the merge patch `edit`.
fn applied(body: &Value, edit: &Value) -> Value {
    let mut live = body.clone();
    let fields = json!({"f:data": {"f:a": {}}, "f:metadata": {}});
    live["metadata"]["managedFields"] = json!([{"fieldsV1": fields}]);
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
    let drifted = metadata(json!({"managedFields": [{"fieldsV1": {"f:metadata": {}}}]}));
    let by = |handler: &str| metadata(json!({"annotations": {&config.names.origin: format!("child {handler}")}}));
    let adopting = ChildOptions { adopt: true, ..PLAIN };
    for (edit, options, made_by, expected) in [
        (json!({}), PLAIN, MadeBy::Child, Verdict::Keep),
        (drifted.clone(), PLAIN, MadeBy::Child, Verdict::Apply),
        (drifted, PLAIN, MadeBy::Create, Verdict::Keep),
        (metadata(json!({"labels": null})), PLAIN, MadeBy::Child, Verdict::Adopt),
        (metadata(json!({"ownerReferences": null})), PLAIN, MadeBy::Child, Verdict::Adopt),
        (unmarked.clone(), PLAIN, MadeBy::Child, Verdict::Refuse(Refusal::Unowned)),
        (unmarked, adopting, MadeBy::Child, Verdict::Adopt),
        (controlled, adopting, MadeBy::Child, Verdict::Refuse(Refusal::Foreign)),
        (going(&["other"]), PLAIN, MadeBy::Child, Verdict::AwaitDeletion),
        (going(&["op/protection"]), PLAIN, MadeBy::Child, Verdict::Keep),
        (by("others"), PLAIN, MadeBy::Child, Verdict::Refuse(Refusal::OtherHandler("others".into()))),
        (by("removed"), PLAIN, MadeBy::Child, Verdict::Apply),
    ] {
        let wanted = Wanted { key, body, made_by, options, handler: &handlers[0], handlers };
        assert_eq!(decide(parent, &wanted, Some(&applied(body, &edit))), expected, "{edit}");
        assert_eq!(decide(parent, &wanted, None), Verdict::Create);
    }
}

#[test]
fn a_parent_that_is_going_links_no_orphan() {
    let (config, object, key) = (config(), widget(going(&[])), &Key::new(Some("ns"), "c"));
    let parent = &Parent::new(&config, &object);
    let mut orphan = body(parent, key, MadeBy::Child, "maps");
    json::set(&mut orphan, &["metadata", "ownerReferences"], None);
    assert_eq!(decide_on_ownership(parent, key, &orphan, PLAIN), Verdict::Keep);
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
        let verdict = decide_on_immutable(kind, ChildOptions { recreate, delete_data, ..PLAIN });
        assert_eq!(verdict == Verdict::Recreate, is_recreated, "{} {recreate} {delete_data}", kind.name());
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
        let (live, options) = (applied(&body(parent, key, made_by, id), &edit), ChildOptions { delete_data, ..PLAIN });
        assert_eq!(decide_on_leftover(parent, &config.handlers[0], kind, &live, options), expected, "{live}");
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
