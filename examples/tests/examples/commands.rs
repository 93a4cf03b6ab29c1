//! The commands `handlers`, `explain`, `retry` and `release`.

use crate::{
    process::{JOB_WATCHER, NO_RETRIES, Process, QUICKSTART, SELF_HEALING, assert_line, lines, offline, start},
    self_healing::{self, SERVICE, WEBSITE},
    world::{CONFIG_MAP, GREETING, World, eventually, ready},
};
use operator_tests::proxy::Fault;
use serde_json::{Value, json};

async fn with_greeting(metadata: Value) -> (World, Process) {
    let world = World::new().await;
    let operator = start(&world, QUICKSTART, NO_RETRIES).await;
    world.create(GREETING, "ada", json!({"metadata": metadata, "spec": {"name": "Ada"}})).await;
    world.wait_ready(GREETING, "ada", "True").await;
    (world, operator)
}

#[tokio::test]
async fn handlers_lists_kinds_triggers_filters_and_source_lines() {
    let table = offline(JOB_WATCHER, &["handlers"]).await.success();
    assert_eq!(table.lines().count(), 4, "{table}");
    assert_line(&table, &["Job", "announce ", "status.succeeded", "labels announce=yes; to 1", "job-watcher/main.rs:"]);

    let listed = offline(JOB_WATCHER, &["handlers", "-o", "json"]).await.success();
    let listed: Vec<Value> = serde_json::from_str(&listed).unwrap();
    let row = listed.iter().find(|row| row["id"] == "start").unwrap();
    assert_eq!((&row["kind"], &row["children"]), (&json!("Workflow"), &json!(["Job"])));
    let number: usize = row["source"].as_str().unwrap().rsplit_once(':').unwrap().1.parse().unwrap();
    let line = include_str!("../../job-watcher/main.rs").lines().nth(number - 1).unwrap();
    assert!(line.contains("#[on_create") || line.contains("fn start"), "{line}");

    let graph = offline(QUICKSTART, &["handlers", "-o", "mermaid"]).await.success();
    assert!(graph.starts_with("flowchart LR\n"), "{graph}");
    for line in ["k0[(\"ConfigMap\")]", "h0[\"greet\"]", "h1[\"card\"]", "h0 -.->|then| h1", "h1 ==>|makes| k0"] {
        assert_line(&graph, &[line]);
    }
    let refused = offline(QUICKSTART, &["handlers", "-o", "xml"]).await;
    assert_eq!(refused.code, Some(2));
    assert_line(&refused.log, &["table, json, mermaid"]);
}

#[tokio::test]
async fn explain_says_what_ran_waits_failed_or_does_not_apply() {
    let (world, _operator) = with_greeting(json!({})).await;
    let well = world.command(QUICKSTART, &["explain", "greeting/ada"]).await.success();
    assert_line(&well, &["greet ", " ran "]);
    assert_line(&well, &["say_goodbye", "does not apply", "not being deleted"]);

    world.create(GREETING, "nobody", json!({"spec": {"name": ""}})).await;
    world.wait_for(GREETING, "nobody", |greeting| ready(greeting).to_string().contains("is empty")).await;
    let failed = world.command(QUICKSTART, &["explain", "greetings.example.com/nobody"]).await.success();
    assert_line(&failed, &["greet ", "failed", "spec.name is empty"]);
    assert_line(&failed, &["card", "waits", "until greet has finished"]);
}

#[tokio::test]
async fn an_unknown_kind_name_or_id_is_answered_with_what_exists() {
    let (world, _operator) = with_greeting(json!({})).await;
    for command in ["explain", "retry", "release", "plan", "pause", "unpause"] {
        let kind = world.command(QUICKSTART, &[command, "greting/ada"]).await.error();
        assert_line(&kind, &["no kind \"greting\"", "Greeting"]);
        let name = world.command(QUICKSTART, &[command, "greeting/eda"]).await.error();
        assert_line(&name, &["there is no Greeting", "/eda", &format!("{}/ada", world.namespace)]);
    }
    for command in ["retry", "release", "pause", "unpause"] {
        assert_line(&world.command(QUICKSTART, &[command, "greeting"]).await.error(), &["KIND/NAME"]);
    }
    for (flags, said) in [(["greet", "--skip"], "nothing to skip"), (["say_goodbye", "--again"], "only for a deletion")]
    {
        assert_line(
            &world.command(QUICKSTART, &[&["retry", "greeting/ada"][..], &flags].concat()).await.error(),
            &[said],
        );
    }
    let id = world.command(QUICKSTART, &["retry", "greeting/ada", "great"]).await.error();
    assert_line(&id, &["no handler \"great\"", "greet", "card", "say_goodbye"]);
}

#[tokio::test]
async fn the_context_chooses_the_cluster() {
    let (world, _operator) = with_greeting(json!({})).await;
    let kubeconfig = world.proxy_kubeconfig();
    let config = async |arguments: &[&str]| {
        let arguments = [&["config"], arguments].concat();
        Process::spawn(world.plane().kubectl(), &arguments, Some(&kubeconfig)).end().await.success()
    };
    let context = config(&["current-context"]).await;
    config(&["unset", "current-context"]).await;
    for command in ["explain", "retry", "release"] {
        assert_line(&world.command(QUICKSTART, &[command, "greeting/ada"]).await.error(), &["cannot be used"]);
        let said = world.command(QUICKSTART, &[command, "greeting/ada", "--context", context.trim()]).await.success();
        assert_line(&said, &["Greeting", "/ada"]);
    }
    let unknown = world.command(QUICKSTART, &["run", "--context", "nowhere"]).await.error();
    assert_line(&unknown, &["the context \"nowhere\" cannot be used", "get-contexts"]);
}

#[tokio::test]
async fn retry_reaches_a_running_operator() {
    let world = World::new().await;
    let _operator = start(&world, QUICKSTART, NO_RETRIES).await;
    world.proxy.set_fault(|seen| (seen.is_write() && seen.path.contains("/configmaps")).then_some(Fault::Status(403)));
    world.create(GREETING, "ada", json!({"spec": {"name": "Ada"}})).await;
    world.wait_for(GREETING, "ada", |greeting| ready(greeting).to_string().contains("403")).await;
    world.proxy.clear_fault();

    let said = world.command(QUICKSTART, &["retry", "greeting/ada", "card"]).await.success();
    assert_line(&said, &["start these over: card"]);
    world.wait_ready(GREETING, "ada", "True").await;
    assert_eq!(world.get(CONFIG_MAP, "ada").await["data"]["message"], "Hello, Ada!");
}

#[tokio::test]
async fn release_removes_only_our_finalizer_and_a_dry_run_nothing() {
    let (world, operator) = with_greeting(json!({"finalizers": ["other.example.com/hold"]})).await;
    operator.stop().await;
    world.delete(GREETING, "ada").await;
    let before = world.get(GREETING, "ada").await;
    assert_eq!(before["metadata"]["finalizers"].as_array().unwrap().len(), 2);

    let said = world.command(QUICKSTART, &["release", "greeting/ada", "--dry-run"]).await.success();
    assert_line(&said, &["would release Greeting", "/ada"]);
    assert_eq!(world.get(GREETING, "ada").await, before);

    assert_line(&world.command(QUICKSTART, &["release", "greeting/ada"]).await.success(), &["released Greeting"]);
    assert_eq!(world.get(GREETING, "ada").await["metadata"]["finalizers"], json!(["other.example.com/hold"]));
    assert_line(&world.command(QUICKSTART, &["release", "greeting/ada"]).await.success(), &["nothing there"]);
}

#[tokio::test]
async fn release_all_finds_the_protected_children_of_another_build() {
    let (world, operator) = with_greeting(json!({})).await;
    operator.stop().await;
    let status = world.get(GREETING, "ada").await["status"].take();
    let is_state = |(_, text): &(&String, &Value)| text.as_str().is_some_and(|text| text.starts_with(r#"{"v":"#));
    let (name, text) = status.as_object().unwrap().iter().find(is_state).unwrap();
    let mut state: Value = serde_json::from_str(text.as_str().unwrap()).unwrap();
    (state["children"], state["kinds"]) = (json!(true), json!(["v1 Service services Namespaced"]));
    world.patch(GREETING, "ada/status", json!({"status": {name: state.to_string()}})).await;
    let metadata = json!({"finalizers": [format!("{name}/protection")]});
    world.create(SERVICE, "child", json!({"metadata": metadata, "spec": {"clusterIP": "None"}})).await;
    assert_line(
        &world.command(QUICKSTART, &["release", "--all", "-n", &world.namespace]).await.success(),
        &["Service"],
    );
    assert!(world.get(SERVICE, "child").await["metadata"]["finalizers"].is_null());
}

#[tokio::test]
async fn release_all_frees_protected_children_too() {
    let (world, operator) = self_healing::with_sample().await;
    operator.stop().await;
    let said = world.command(SELF_HEALING, &["release", "--all", "-n", &world.namespace]).await.success();
    assert_eq!(
        (said.lines().count(), lines(&said, &["released", &format!(" {}/", world.namespace)])),
        (2, 2),
        "{said}"
    );
    for (kind, name) in [(SERVICE, "shop-stable"), (WEBSITE, "shop")] {
        world.delete(kind, name).await;
        world.wait_gone(kind, name).await;
    }
}

#[tokio::test]
async fn without_the_right_each_command_says_so_and_changes_nothing() {
    let (world, operator) = with_greeting(json!({})).await;
    operator.stop().await;
    world.patch(GREETING, "ada", json!({"spec": {"name": "Eve"}})).await;
    let before = world.get(GREETING, "ada").await;
    let kubeconfig = world.proxy_kubeconfig();
    world.proxy.write_kubeconfig_as(&kubeconfig, Some("stranger"));
    let commands: [&[&str]; 6] = [
        &["plan"],
        &["explain", "--all"],
        &["pause", "greeting/ada"],
        &["unpause", "greeting/ada"],
        &["retry", "greeting/ada", "greet", "--again"],
        &["migrate"],
    ];
    for command in commands {
        assert_line(&world.command(QUICKSTART, command).await.error(), &["error: ", "forbidden"]);
    }
    assert_eq!(world.get(GREETING, "ada").await, before);
}

#[tokio::test]
async fn pause_holds_an_edit_back_until_unpause_and_again_repeats_a_run() {
    let (world, operator) = with_greeting(json!({})).await;
    let command = async |arguments: &[&str]| world.command(QUICKSTART, arguments).await.success();
    assert_line(&command(&["pause", "greeting/ada"]).await, &["ada is paused."]);
    assert_line(&command(&["pause", "greeting/ada"]).await, &["is paused already"]);
    world.patch(GREETING, "ada", json!({"spec": {"name": "Eve"}})).await;
    world.wait_for(GREETING, "ada", |greeting| greeting["status"].to_string().contains("HandlersPaused")).await;
    assert_line(&command(&["explain", "greeting/ada"]).await, &["paused: no handler runs"]);
    let listed = command(&["explain", "--all", "-n", &world.namespace]).await;
    assert_eq!(
        (lines(&listed, &["/ada  paused"]), listed.lines().last()),
        (1, Some("Greeting: 1 of 1 not ready")),
        "{listed}"
    );
    assert_line(&command(&["retry", "greeting/ada", "greet", "--again"]).await, &["once more", "waits for `unpause`"]);

    assert_line(&command(&["unpause", "greeting/ada"]).await, &["is no longer paused"]);
    world.wait_for(CONFIG_MAP, "ada", |map| map["data"]["message"] == "Hello, Eve!").await;
    world.wait_ready(GREETING, "ada", "True").await;
    assert_eq!(command(&["explain", "greeting", "-n", &world.namespace]).await, "Greeting: 0 of 1 not ready\n");
    let runs = || lines(&operator.log(), &["handler=\"greet\"", "succeeded"]);
    assert_eq!(runs(), 2);
    command(&["retry", "greeting/ada", "greet", "--again"]).await;
    eventually("it has run again", async || (runs() == 3).then_some(())).await;
}
