//! The operator as a whole: start-up and cleanup, indexes, scope, rights, credentials and embedding.

use crate::support::*;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Namespace, ServiceAccount},
};
use operator_core::{meta, prelude::*, testing::Harness};
use operator_tests::library;
use serde_json::json;
use std::{
    path::Path,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

struct Version(String);
struct Greeting(String);

#[on_startup(backoff = "10ms")]
async fn connect(client: Client, journal: State<Journal>) -> Result<State<Version>> {
    journal.note("connect");
    if journal.count("connect") < 3 {
        return Err(Error::retry("not yet"));
    }
    Ok(State::new(Version(client.apiserver_version().await?.major)))
}

#[on_startup]
fn compose(version: State<Version>) -> State<Greeting> {
    State::new(Greeting(format!("hello {}", version.0)))
}

#[on_create]
async fn greet(_: &Widget, greeting: State<Greeting>, journal: State<Journal>) {
    journal.note(&*greeting.0);
}

#[on_cleanup]
async fn fail_to_part() -> Result<()> {
    Err(Error::retry("the socket is closed"))
}

#[on_cleanup]
fn part(_: State<Greeting>, journal: State<Journal>) {
    journal.note("cleanup");
}

#[tokio::test]
async fn start_up_handlers_run_in_order_and_provide_state_and_cleanup_handlers_run_last() {
    let (mut test, journal) = prepare(only![part, fail_to_part, greet, compose, connect]).await;
    test.apply(&widget("a", json!({}))).await;
    test.run().await;
    test.settle().await;
    test.stop().await;
    assert_eq!(journal.notes(), ["connect", "connect", "connect", "hello 1", "cleanup"]);
    assert!(test.log().contains("the socket is closed"));
}

#[on_startup]
async fn refuse() -> Result<()> {
    Err(Error::permanent("no licence"))
}

#[tokio::test]
async fn a_failed_start_up_handler_or_a_state_that_nobody_provides_stops_the_start() {
    let (test, journal) = prepare(only![greet]).await;
    for (operator, expected) in
        [(only![refuse], "refuse"), (only![greet, connect], "greet"), (only![compose], "compose")]
    {
        let error =
            operator.state(journal.clone()).config(test.config()).run(std::future::pending()).await.unwrap_err();
        assert!(error.to_string().contains(&format!("handler {expected} (")), "{error}");
    }
}

#[index(labels = "team")]
fn by_team(map: &ConfigMap) -> Result<Vec<(String, String)>> {
    let owner = map.data.as_ref().and_then(|data| data.get("owner")).ok_or("no owner")?;
    Ok(vec![(map.labels()["team"].clone(), owner.clone())])
}

#[on_reconcile]
async fn roster(widget: &Widget, teams: Index<by_team>, journal: State<Journal>) {
    journal.note(teams.get(&widget.name_any()).join(","));
}

#[tokio::test]
async fn an_index_is_full_before_handlers_run_and_wakes_the_readers_of_a_changed_key() {
    let (mut test, journal) = prepare(only![by_team, roster]).await;
    let member = |name, team, data| labelled(config_map(name, data), json!({"team": team}));
    test.apply(&member("a", "red", json!({"owner": "ann"}))).await;
    test.apply(&widget("red", json!({}))).await;
    test.run().await;
    let changes = [
        (member("b", "red", json!({"owner": "bob"})), vec!["ann", "ann,bob"]),
        (member("c", "blue", json!({"owner": "cy"})), vec![]),
        (member("b", "red", json!({"owner": "bob", "unrelated": "1"})), vec![]),
        (member("b", "blue", json!({"owner": "bob"})), vec!["ann"]),
        (member("c", "red", json!({"owner": "cy"})), vec!["ann,cy"]),
        (member("c", "red", json!({})), vec!["ann"]),
    ];
    test.settle().await;
    for (object, expected) in changes {
        test.apply(&object).await;
        test.settle().await;
        assert_eq!(journal.take(), expected);
    }
    test.delete::<ConfigMap>("a").await;
    test.settle().await;
    assert_eq!(journal.take(), [""]);
    assert!(event(&test, "c", "IndexFailed").await.contains("no owner"));
}

#[on_create(labels = "scoped")]
#[on_delete(labels = "scoped")]
async fn scoped(_: &ConfigMap) {}

async fn populate(test: &Harness, suffix: &str, labels: serde_json::Value) -> String {
    let namespace = format!("{}-{suffix}", test.namespace());
    test.apply(&labelled(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}), labels))
        .await;
    let mut map = labelled(config_map(suffix, json!({})), json!({"scoped": ""}));
    map["metadata"]["namespace"] = namespace.clone().into();
    test.apply(&map).await;
    namespace
}

/// An operator that watches the whole cluster never sees all tests at rest, so this waits for a later object instead.
async fn handled_up_to(test: &Harness, name: &str) -> Vec<String> {
    test.wait_until(&format!("{name} is handled"), async || !test.ran(name).is_empty()).await;
    let mut names: Vec<_> = test.reports().into_iter().map(|report| report.name).collect();
    names.sort();
    names
}

#[tokio::test]
async fn namespace_globs_with_negation_are_followed_live() {
    let (mut test, _) = prepare(only![scoped]).await;
    populate(&test, "early", json!({})).await;
    test.set_operator(only![scoped].namespaces([format!("{0}-*,!{0}-no*", test.namespace())]).concurrency(1)).await;
    test.run().await;
    for suffix in ["not-this", "late"] {
        populate(&test, suffix, json!({})).await;
    }
    assert_eq!(handled_up_to(&test, "late").await, ["early", "late"]);
}

#[tokio::test]
async fn namespaces_by_label_are_followed_live_and_one_that_leaves_is_released() {
    let (mut test, _) = prepare(only![scoped]).await;
    let ours = json!({"served-by": test.namespace()});
    test.set_operator(only![scoped].namespace_labels(&format!("served-by={}", test.namespace())).concurrency(1)).await;
    test.run().await;
    let (later, first) = (populate(&test, "later", json!({})).await, populate(&test, "first", ours.clone()).await);
    assert_eq!(handled_up_to(&test, "first").await, ["first"]);
    test.patch::<Namespace>(&later, json!({"metadata": {"labels": ours}})).await;
    test.patch::<Namespace>(&first, json!({"metadata": {"labels": {"served-by": null}}})).await;
    test.wait_for(&format!("{first}/first"), |map: &ConfigMap| map.finalizers().is_empty()).await;
    assert_eq!(handled_up_to(&test, "later").await, ["first", "later"]);
}

#[on_create]
#[on_delete]
async fn either_end(_: &Widget) {}

#[tokio::test]
async fn two_deployments_split_the_objects_by_selector_and_one_can_move() {
    let (left, _) = start(only![either_end].share("side=left")).await;
    let (right, _) = start(only![either_end].share("side=right").namespaces([left.namespace()])).await;
    for side in ["left", "right"] {
        left.apply(&labelled(widget(side, json!({})), json!({"side": side}))).await;
        left.wait_ready::<Widget>(side).await;
    }
    left.patch::<Widget>("left", json!({"metadata": {"labels": {"side": "right"}}})).await;
    left.settle().await;
    right.settle().await;
    assert_eq!(left.get::<Widget>("left").await.unwrap().finalizers(), [FINALIZER]);
    left.delete::<Widget>("left").await;
    left.wait_gone::<Widget>("left").await;
    assert_eq!(
        [left.ran("left").len(), left.ran("right").len(), right.ran("left").len(), right.ran("right").len()],
        [1, 0, 1, 1]
    );
}

/// Lets the user `who` use `verbs` on everything in the test's namespace, and nothing outside.
async fn grant(test: &Harness, who: &str, verbs: &[&str]) {
    let (api_version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": "operator"}));
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}]);
    test.apply(&json!({"apiVersion": api_version, "kind": "Role", "metadata": metadata, "rules": rules})).await;
    let (role, subjects) = (json!({"kind": "Role", "name": "operator"}), json!([{"kind": "User", "name": who}]));
    test.apply(&json!({"apiVersion": api_version, "kind": "RoleBinding", "metadata": metadata, "roleRef": role, "subjects": subjects})).await;
}

/// Starts `operator` as a user who has no rights yet, behind a proxy.
async fn start_as_nobody(operator: Operator) -> (Harness, operator_tests::proxy::Proxy) {
    let (mut test, _) = prepare(operator.clone()).await;
    let proxy = operator_tests::proxy::Proxy::start(test.config()).await;
    let mut config = proxy.config();
    config.auth_info.impersonate = Some(test.namespace().to_owned());
    test.set_operator(operator.config(config)).await;
    test.run().await;
    (test, proxy)
}

#[tokio::test]
async fn a_denied_watch_is_reported_once_and_a_role_is_enough_to_recover() {
    let (test, proxy) = start_as_nobody(only![either_end]).await;
    test.apply(&widget("a", json!({}))).await;
    let denials = || proxy.requests().iter().filter(|seen| seen.status == Some(403)).count();
    test.wait_until("the rights are reviewed", async || test.log().contains("lacks these rights")).await;
    assert!(test.log().contains(&format!("patch widgets.test.example.com/status in {}", test.namespace())));
    test.wait_until("it was denied thrice", async || denials() >= 3).await;
    grant(&test, test.namespace(), &["*"]).await;
    test.wait_ready::<Widget>("a").await;
    assert_eq!(test.log().matches("may not watch widgets.test.example.com").count(), 1);
    assert!(test.log().contains("Grant list and watch"));
    let is_discovery = |path: &str| path == "/version" || path.ends_with("/v1");
    let beyond: Vec<_> = proxy
        .requests()
        .into_iter()
        .filter(|seen| !seen.path.contains(test.namespace()) && !is_discovery(&seen.path) && !seen.is_review())
        .collect();
    assert!(beyond.is_empty(), "{beyond:?}");
}

#[on_create]
#[on_field(data["n"])]
#[on_delete]
async fn look_only(map: &ConfigMap, cx: Context) -> Result<()> {
    if map.data.is_none() { Err(Error::permanent(format!("{:?}", cx.cause()))) } else { Ok(()) }
}

#[tokio::test]
async fn an_in_memory_operator_makes_no_write_under_read_only_rights() {
    let (mut test, proxy) = start_as_nobody(only![look_only].in_memory::<ConfigMap>()).await;
    grant(&test, test.namespace(), &["get", "list", "watch"]).await;
    test.apply(&config_map("failing", json!({}))).await;
    for number in ["1", "2"] {
        test.apply(&config_map("a", json!({"n": number}))).await;
        test.settle().await;
    }
    test.restart().await;
    test.settle().await;
    test.delete::<ConfigMap>("a").await;
    test.settle().await;
    let causes: Vec<_> = test.reports().iter().filter(|report| report.name == "a").map(|report| report.cause).collect();
    assert_eq!(causes, [Cause::Create, Cause::Field, Cause::Create, Cause::Delete]);
    assert!(!test.ran("failing").is_empty() && proxy.requests().iter().all(|seen| !seen.is_write()));
}

#[tokio::test]
async fn a_skipped_kind_is_not_watched() {
    let (test, _, proxy) = start_behind_proxy(only![either_end, scoped].skip::<ConfigMap>()).await;
    test.settle().await;
    let paths: Vec<_> = proxy.requests().into_iter().filter(|seen| seen.is_watch()).map(|seen| seen.path).collect();
    assert!(paths.len() == 1 && paths[0].ends_with("/widgets"), "{paths:?}");
}

/// A token that is valid until its ServiceAccount is deleted.
async fn new_token(test: &Harness) -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let name = format!("account-{}", COUNT.fetch_add(1, Ordering::SeqCst));
    test.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})).await;
    grant(test, &format!("system:serviceaccount:{}:{name}", test.namespace()), &["*"]).await;
    let accounts = Api::<ServiceAccount>::default_namespaced(test.client());
    let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}});
    let issued: serde_json::Value =
        accounts.create_subresource("token", &name, &Default::default(), &request).await.unwrap();
    issued["status"]["token"].as_str().unwrap().to_owned()
}

async fn outlive_a_token(credentials: impl Fn(&Path) -> serde_json::Value, content: impl Fn(String) -> String) {
    let (mut test, _) = prepare(only![either_end]).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content(new_token(&test).await)).unwrap();
    let mut config = test.config();
    config.auth_info = serde_json::from_value(credentials(file.path())).unwrap();
    test.set_operator(only![either_end].config(config.clone())).await;
    test.run().await;
    test.apply(&widget("before", json!({}))).await;
    test.wait_ready::<Widget>("before").await;

    let stale = Api::<Widget>::default_namespaced(config.try_into().unwrap());
    stale.get("before").await.unwrap();
    let accounts = Api::<ServiceAccount>::default_namespaced(test.client());
    accounts.delete_collection(&Default::default(), &Default::default()).await.unwrap();
    test.wait_until(
        "the token is refused",
        async || matches!(stale.get("before").await, Err(kube::Error::Api(status)) if status.code == 401),
    )
    .await;
    std::fs::write(&file, content(new_token(&test).await)).unwrap();
    test.apply(&widget("after", json!({}))).await;
    test.wait_ready::<Widget>("after").await;
}

#[tokio::test]
async fn a_rotated_token_file_needs_no_restart() {
    outlive_a_token(|file| json!({"tokenFile": file}), |token| token).await;
}

#[tokio::test]
async fn a_401_runs_the_exec_plugin_again() {
    const API: &str = "client.authentication.k8s.io/v1";
    let plugin = |file: &Path| json!({"exec": {"apiVersion": API, "command": "cat", "args": [file], "interactiveMode": "Never"}});
    outlive_a_token(plugin, |token| {
        json!({"apiVersion": API, "kind": "ExecCredential", "status": {"token": token}}).to_string()
    })
    .await;
}

#[on_create]
async fn local(_: &ConfigMap, edit: Edit<ConfigMap>) {
    edit.set_label("local", "yes");
}

#[tokio::test]
async fn two_embedded_operators_keep_their_handlers_apart_and_one_has_them_from_a_library() {
    let (test, _) = prepare(only![local]).await;
    let stop = tokio_util::sync::CancellationToken::new();
    let embed = |operator: Operator| {
        tokio::spawn(operator.client(test.client()).namespaces([test.namespace()]).run(stop.clone().cancelled_owned()))
    };
    let operators = [embed(only![local]), embed(Operator::new("library.example.com").module(library::MODULE))];
    test.apply(&config_map("a", json!({}))).await;
    let map = test.wait_for("a", |map: &ConfigMap| map.labels().len() == 2).await;
    let states = [STATE_ANNOTATION, "library.example.com/operator-core.state"].map(|key| &map.annotations()[key]);
    assert_eq!(
        states.map(|state| (state.contains("\"local\""), state.contains("\"stamp\""))),
        [(true, false), (false, true)]
    );
    stop.cancel();
    for operator in operators {
        tokio::time::timeout(Duration::from_secs(60), operator).await.unwrap().unwrap().unwrap();
    }
}

#[on_create]
async fn by_raw_client(widget: &Widget, deployments: Api<Deployment>) -> Result<()> {
    let template = json!({"spec": {"containers": [{"name": "c", "image": "i"}]}});
    let spec = json!({"selector": {"matchLabels": {"app": "db"}}, "template": template});
    let metadata = json!({"name": meta::name(&[&widget.name_any(), "Köln/Süd"])});
    let mut deployment: Deployment = serde_json::from_value(json!({"metadata": metadata, "spec": spec}))?;
    meta::set_owner(&mut deployment, widget)?;
    // The server refuses the Deployment unless these reach its pod template.
    meta::add_labels(&mut deployment, widget.labels())?;
    deployments.create(&Default::default(), &deployment).await?;
    Ok(())
}

#[tokio::test]
async fn the_server_takes_what_the_metadata_helpers_make() {
    let (test, _) = start(only![by_raw_client]).await;
    test.apply(&labelled(widget("a", json!({})), json!({"app": "db"}))).await;
    let owner = test.wait_ready::<Widget>("a").await;
    let made = test.get::<Deployment>(&meta::name(&["a", "Köln/Süd"])).await.unwrap();
    assert_eq!((made.labels(), &made.owner_references()[0].uid), (owner.labels(), &owner.uid().unwrap()));
}

#[index]
fn slowly_by_name(map: &ConfigMap, journal: State<Journal>) -> (String, ()) {
    if map.name_any() == "slow" {
        journal.note("indexing");
        // Off the runtime's worker, so that only a lock could hold up the others.
        tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(journal.pass("index")));
    }
    (map.name_any(), ())
}

#[on_create]
async fn read_beside_index(_: &Widget, maps: Cache<ConfigMap>, journal: State<Journal>) -> Result<()> {
    journal.note(format!("found {}", maps.get("quick")?.is_some()));
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_index_function_holds_no_lock_that_a_reader_of_the_cache_needs() {
    let operator = only![slowly_by_name, read_beside_index];
    let (test, journal) = prepare(operator.clone()).await;
    test.apply(&config_map("quick", json!({}))).await;
    let operator = operator.state(journal.clone()).config(test.config()).namespaces([test.namespace()]).standalone();
    let running = tokio::spawn(operator.run(std::future::pending()));
    test.apply(&widget("first", json!({}))).await;
    journal.wait_for(&test, "found true").await;
    journal.close("index");
    test.apply(&config_map("slow", json!({}))).await;
    journal.wait_for(&test, "indexing").await;
    test.apply(&widget("second", json!({}))).await;
    test.wait_until("the cache is read meanwhile", async || journal.count("found true") == 2).await;
    journal.open("index");
    running.abort();
}
