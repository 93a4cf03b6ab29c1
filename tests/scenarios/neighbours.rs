//! A kind, a namespace, a handler or an object in trouble holds up only what needs it.

use crate::support::*;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::CustomResourceExt;
use operator_core::{prelude::*, testing::Harness};
use operator_tests::proxy::{Fault, Proxy};
use serde_json::{Value, json};
use std::time::Duration;

#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "absent.example.com", version = "v1", kind = "Monitor", namespaced)]
struct MonitorSpec {}

#[on_create]
async fn create(_: &Widget) {}

#[on_resume]
async fn resume(_: &Widget) {}

#[on_delete]
async fn clean_up(_: &Widget, journal: State<Journal>) {
    journal.note("cleaning");
    journal.pass("cleanup").await;
}

#[child(labels = "monitored")]
fn monitor(widget: &Widget) -> Monitor {
    Monitor::new(&widget.name_any(), MonitorSpec {})
}

#[child(protect)]
fn map(_: &Widget) -> ConfigMap {
    ConfigMap::default()
}

#[on_event]
async fn observe_beside_monitors(_: &Widget, _monitors: Cache<Monitor>) {}

#[tokio::test]
async fn a_missing_crd_holds_up_only_the_handlers_that_need_it_and_they_say_so() {
    let (test, _) = start(only![create, monitor, map, observe_beside_monitors]).await;
    test.apply(&widget("plain", json!({}))).await;
    test.apply(&labelled(widget("monitored", json!({})), json!({"monitored": "yes"}))).await;
    test.wait_ready::<Widget>("plain").await;
    test.delete::<Widget>("plain").await;
    test.wait_gone::<Widget>("plain").await;
    let names_cause = |text: &str| text.contains("does not serve monitors.absent.example.com");
    test.wait_for_json::<Widget>("monitored", |it| ready(it)["message"].as_str().is_some_and(names_cause)).await;
    assert!(names_cause(&test.explain::<Widget>("monitored").await));
    assert_eq!(test.ran("monitored")[..3], ["create", "monitor", "map"]);
    assert!(!test.ran("monitored").contains(&"observe_beside_monitors".into()));

    test.control_plane().unwrap().install_crds(&[Monitor::crd()]).await.unwrap();
    test.wait_ready::<Widget>("monitored").await;
    assert!(test.get::<Monitor>("monitored").await.is_some());
    let has_caught_up = async || test.ran("monitored").contains(&"observe_beside_monitors".into());
    test.wait_until("the event handler hears of the object", has_caught_up).await;
}

#[on_event]
async fn observe_beside_secrets(_: &Widget, _secrets: Cache<Secret>, cx: Context, journal: State<Journal>) {
    journal.note(format!("{:?}", cx.cause()));
}

#[tokio::test]
async fn an_event_handler_hears_of_a_deletion_that_came_while_its_cache_did_not_work() {
    let (test, journal, proxy) = start_behind_proxy(only![observe_beside_secrets]).await;
    test.apply(&widget("a", json!({}))).await;
    journal.wait_for(&test, "Event(Added)").await;
    proxy.set_fault(|seen| seen.path.ends_with("/secrets").then_some(Fault::Status(404)));
    proxy.cut_connections();
    test.wait_until("the watch fails", async || test.log().contains("does not serve secrets")).await;
    test.delete::<Widget>("a").await;
    test.wait_until("the event is held back", async || test.log().contains("it gets no events")).await;
    proxy.clear_fault();
    journal.wait_for(&test, "Event(Deleted)").await;
}

#[on_create]
async fn list_elsewhere(widget: &Widget, maps: Children<ConfigMap>) -> Result<()> {
    maps.in_namespace(&format!("{}-b", widget.namespace().unwrap())).list().map(drop)
}

#[tokio::test]
async fn children_in_a_namespace_that_cannot_be_watched_are_not_listed_as_none() {
    let (mut test, _) = prepare(only![list_elsewhere]).await;
    let (other, proxy) = (add_namespace(&test).await, Proxy::start(test.config()).await);
    proxy.set_fault(|seen| seen.path.ends_with("-b/configmaps").then_some(Fault::Status(403)));
    test.set_operator(only![list_elsewhere].config(proxy.config()).namespaces([test.namespace(), &other])).await;
    test.run().await;
    test.apply(&widget("a", json!({}))).await;
    let waiting = test.wait_for_json::<Widget>("a", |it| ready(it)["reason"] == "HandlerWaiting").await;
    assert!(ready(&waiting)["message"].as_str().unwrap().contains("may not watch configmaps"));
    proxy.clear_fault();
    test.wait_ready::<Widget>("a").await;
}

async fn add_namespace(test: &Harness) -> String {
    let name = format!("{}-b", test.namespace());
    test.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await;
    name
}

fn placed(mut object: Value, namespace: &str) -> Value {
    object["metadata"]["namespace"] = namespace.into();
    object
}

async fn grant_all(test: &Harness, namespace: &str) {
    let (api_version, group) = ("rbac.authorization.k8s.io/v1", "rbac.authorization.k8s.io");
    let metadata = json!({"name": "operator", "namespace": namespace});
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    test.apply(&json!({"apiVersion": api_version, "kind": "Role", "metadata": metadata, "rules": rules})).await;
    test.apply(&json!({
        "apiVersion": api_version, "kind": "RoleBinding", "metadata": metadata,
        "roleRef": {"apiGroup": group, "kind": "Role", "name": "operator"},
        "subjects": [{"apiGroup": group, "kind": "User", "name": test.namespace()}],
    }))
    .await;
}

#[tokio::test]
async fn a_namespace_without_a_role_holds_up_no_other_and_starts_when_it_gets_one() {
    let operator = only![create, resume, map];
    let (mut test, _) = prepare(operator.clone()).await;
    let (own, other) = (test.namespace().to_owned(), add_namespace(&test).await);
    grant_all(&test, &own).await;
    test.apply(&placed(widget("b", json!({})), &other)).await;
    let mut config = test.config();
    config.auth_info.impersonate = Some(own.clone());
    test.set_operator(operator.config(config).namespaces([&own, &other])).await;
    test.run().await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    test.delete::<Widget>("a").await;
    test.wait_gone::<Widget>("a").await;
    assert!(test.log().contains(&format!("in namespace {other}")));

    grant_all(&test, &other).await;
    test.wait_ready::<Widget>(&format!("{other}/b")).await;
    assert!(test.reports().iter().any(|report| report.name == "b" && report.handler == "resume"));
}

#[tokio::test]
async fn a_hung_cleanup_frees_its_worker_when_someone_removes_the_finalizer() {
    let (test, journal) =
        start(only![create, clean_up].concurrency(1).deletion_grace(Duration::from_millis(100))).await;
    journal.close("cleanup");
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    test.delete::<Widget>("a").await;
    journal.wait_for(&test, "cleaning").await;
    test.wait_for_json::<Widget>("a", |it| ready(it)["status"] == "False").await;
    test.patch::<Widget>("a", json!({"metadata": {"finalizers": null}})).await;
    test.apply(&widget("b", json!({}))).await;
    test.wait_ready::<Widget>("b").await;
    assert_eq!(journal.count("cleaning"), 1);
}

#[on_create(labels = "slow")]
async fn slow(_: &Widget, journal: State<Journal>) {
    journal.note("slow");
    journal.pass("slow").await;
}

#[on_create]
#[on_delete]
async fn of_secret(_: &Secret) {}

#[tokio::test]
async fn slow_objects_leave_workers_for_other_kinds_other_namespaces_and_deletions() {
    let operator = only![create, slow, clean_up, of_secret].concurrency(16);
    let (mut test, journal) = prepare(operator.clone()).await;
    let other = add_namespace(&test).await;
    test.set_operator(operator.state(journal.clone()).namespaces([test.namespace(), &other])).await;
    test.run().await;
    test.apply(&widget("going", json!({}))).await;
    test.wait_ready::<Widget>("going").await;
    journal.close("slow");
    for number in 0..20 {
        test.apply(&labelled(widget(&format!("slow-{number}"), json!({})), json!({"slow": "yes"}))).await;
    }
    test.wait_until("the slow ones have their share", async || journal.count("slow") >= 14).await;
    test.apply(&placed(widget("elsewhere", json!({})), &other)).await;
    test.wait_ready::<Widget>(&format!("{other}/elsewhere")).await;
    test.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "other-kind"}})).await;
    test.wait_until("the other kind is handled", async || test.ran("other-kind") == ["of_secret"]).await;
    test.delete::<Widget>("going").await;
    test.wait_gone::<Widget>("going").await;
    journal.open("slow");
    test.wait_until("all slow ones have run", async || journal.count("slow") == 20).await;
}

#[on_event]
async fn observe(widget: &Widget, journal: State<Journal>) {
    journal.pass("event").await;
    if journal.count("cleaning") == 0 {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    journal.note(format!("size {}", widget.spec.size.unwrap_or_default()));
}

#[tokio::test]
async fn a_slow_event_handler_skips_old_versions_and_does_not_hold_up_the_cleanup() {
    let (test, journal) = start(only![observe, clean_up]).await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    test.settle().await;
    journal.close("event");
    for size in 1..=150 {
        test.patch::<Widget>("a", json!({"spec": {"size": size}})).await;
    }
    test.delete::<Widget>("a").await;
    journal.open("event");
    test.wait_gone::<Widget>("a").await;
    journal.wait_for(&test, "size 150").await;
    assert!(event(&test, "a", "EventsSkipped").await.contains("skip versions"));
    let notes = journal.notes();
    assert!(notes.iter().position(|note| note == "cleaning").unwrap() < 20, "{notes:?}");
    assert_eq!([journal.count("size 20"), journal.count("size 100")], [0, 1]);
}

#[on_field(spec.size, result = status.size)]
async fn resize(widget: &Widget, edit: Edit<Widget>) -> Option<i32> {
    edit.set_label("sized", "yes");
    widget.spec.size
}

#[tokio::test]
async fn writes_get_through_on_an_object_that_changes_faster_than_a_round_trip() {
    let (test, _, proxy) = start_behind_proxy(only![resize, clean_up]).await;
    let widgets = Api::<Widget>::default_namespaced(test.client());
    let edit = async |count: usize| {
        let patch = kube::api::Patch::Merge(json!({"status": {"phase": count.to_string()}}));
        widgets.patch_status("a", &Default::default(), &patch).await.is_ok()
    };
    // Each request of the operator's is held until the other client has written again.
    let (held, count) = (|held| proxy.hold_writes(held), std::cell::Cell::new(0));
    let other_client = async {
        let mut passed = 0;
        loop {
            held(true);
            test.wait_until("a write waits", async || writes(&proxy).len() > passed).await;
            passed = writes(&proxy).len();
            let last = test.get_json::<Widget>("a").await.unwrap_or_default()["status"]["phase"].take();
            assert!(last.is_null() && count.get() == 0 || last.as_str() == Some(&count.get().to_string()));
            count.set(count.get() + usize::from(edit(count.get() + 1).await));
            held(false);
            tokio::task::yield_now().await;
        }
    };
    let user = async {
        test.apply(&widget("a", json!({"size": 7}))).await;
        let done = test.wait_ready::<Widget>("a").await;
        assert_eq!((done.finalizers(), &*done.labels()["sized"]), (&[FINALIZER.to_owned()][..], "yes"));
        assert_eq!(done.status.unwrap().size, Some(7));
        test.delete::<Widget>("a").await;
        test.wait_until("it is gone", async || test.get::<Widget>("a").await.is_none()).await;
    };
    held(true);
    tokio::select! { biased; () = user => {}, _ = other_client => {} }
    assert_eq!(test.ran("a"), ["resize", "clean_up"]);
}

#[tokio::test]
async fn a_contended_write_does_not_land_on_a_new_object_of_the_same_name() {
    let (test, _, proxy) = start_behind_proxy(only![once]).await;
    // Conflicts until the operator gives up on the version. The test then sends its write for it.
    let is_json_patch =
        |seen: &operator_tests::proxy::Seen| seen.path.ends_with("/status") && seen.body.starts_with('[');
    proxy.set_fault(move |seen| match is_json_patch(seen) {
        true => Some(Fault::Hang),
        false => seen.path.ends_with("/status").then_some(Fault::Status(409)),
    });
    test.apply(&widget("a", json!({}))).await;
    test.wait_until("it sends a JSON Patch", async || proxy.requests().iter().any(is_json_patch)).await;
    let operations = proxy.requests().into_iter().find(is_json_patch).unwrap().body;
    let send = async || {
        let request = http::Request::patch(format!(
            "/apis/{OPERATOR}/v1/namespaces/{}/widgets/a/status?dryRun=All",
            test.namespace()
        ));
        let request = request.header("content-type", "application/json-patch+json").body(operations.clone().into());
        test.client().request::<Value>(request.unwrap()).await
    };
    assert_eq!(send().await.unwrap()["status"]["phase"], "done");
    test.delete::<Widget>("a").await;
    test.apply(&widget("a", json!({}))).await;
    assert!(matches!(send().await, Err(kube::Error::Api(status)) if status.code == 422));
}

#[on_create(result = status.phase)]
async fn once(_: &Widget) -> String {
    "done".into()
}

#[on_create]
async fn count_secrets(_: &Widget, secrets: Cache<Secret>, journal: State<Journal>) {
    journal.note(format!("{} secrets", secrets.list().len()));
}

#[tokio::test]
async fn a_list_may_outlast_the_request_timeout_and_shrinks_its_pages_when_they_are_cut_off() {
    for (cut_after, pages) in [(Duration::from_secs(600), 1..2), (Duration::from_secs(2), 3..100)] {
        let operator = only![count_secrets].request_timeout(Duration::from_secs(2));
        let (mut test, journal) = prepare(operator.clone()).await;
        for number in 0..20 {
            let (metadata, data) = (json!({"name": format!("s{number}")}), json!({"a": "x".repeat(75_000)}));
            test.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})).await;
        }
        let proxy = Proxy::start(test.config()).await;
        proxy
            .set_fault(move |seen| seen.path.ends_with("/secrets").then_some(Fault::Slow { rate: 600_000, cut_after }));
        test.set_operator(operator.state(journal.clone()).config(proxy.config())).await;
        test.run().await;
        test.apply(&widget("a", json!({}))).await;
        journal.wait_for(&test, "20 secrets").await;
        let lists = proxy.requests().into_iter().filter(|seen| seen.path.ends_with("/secrets") && !seen.is_watch());
        assert!(pages.contains(&lists.count()));
    }
}

#[on_delete]
async fn clean_up_map(_: &ConfigMap) {}

#[tokio::test]
async fn an_object_whose_annotations_have_no_room_for_the_state_still_goes() {
    let (test, _) = start(only![clean_up_map]).await;
    let mut full = config_map("a", json!({}));
    full["metadata"]["annotations"] = json!({"a": "x".repeat(256 * 1024 - 1)});
    test.apply(&full).await;
    test.wait_for("a", |map: &ConfigMap| map.finalizers() == [FINALIZER]).await;
    test.delete::<ConfigMap>("a").await;
    test.wait_gone::<ConfigMap>("a").await;
    assert_eq!(test.ran("a"), ["clean_up_map"]);
}

mod deep {
    use super::*;

    #[crd]
    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "deep.example.com", version = "v1", kind = "Tree", namespaced)]
    struct TreeSpec {
        root: Option<Value>,
    }

    #[on_create]
    #[on_update]
    #[on_delete]
    async fn handle(_: &Tree) {}

    #[tokio::test]
    async fn an_object_that_is_nested_too_deeply_is_not_ready_and_can_be_deleted() {
        let (test, _) = start(this_module!()).await;
        test.apply(
            &json!({"apiVersion": "deep.example.com/v1", "kind": "Tree", "metadata": {"name": "a"}, "spec": {}}),
        )
        .await;
        test.wait_ready::<Tree>("a").await;
        let url = format!("/apis/deep.example.com/v1/namespaces/{}/trees/a", test.namespace());
        let send = async |method: &str, body: String| {
            let request = http::Request::builder()
                .method(method)
                .uri(&url)
                .header("content-type", "application/merge-patch+json");
            test.client().request_text(request.body(body.into()).unwrap()).await
        };
        let nested = format!("{}1{}", r#"{"a":"#.repeat(150), "}".repeat(150));
        send("PATCH", format!(r#"{{"spec":{{"root":{nested}}}}}"#)).await.unwrap();
        let is_parked = async || send("GET", String::new()).await.unwrap().contains("HandlersParked");
        test.wait_until("`Ready` says that it is parked", is_parked).await;
        assert!(send("GET", String::new()).await.unwrap().contains(&nested));
        send("DELETE", String::new()).await.unwrap();
        test.wait_until("it is gone", async || send("GET", String::new()).await.is_err()).await;
        assert_eq!(test.ran("a").len(), 2);
    }
}

mod seeded {
    use super::*;

    #[crd]
    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "seeded.example.com", version = "v1", kind = "Server", namespaced, status = "ServerStatus")]
    struct ServerSpec {}

    #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
    struct ServerStatus {
        #[schemars(length(min = 1))]
        endpoint: String,
    }

    #[on_create]
    async fn create(_: &Server) {}

    #[tokio::test]
    async fn a_default_status_that_its_schema_refuses_is_named_at_start_up() {
        let (test, _) = start(this_module!()).await;
        assert!(test.log().contains("breaks its own schema at status.endpoint (minLength)"), "{}", test.log());
    }
}
