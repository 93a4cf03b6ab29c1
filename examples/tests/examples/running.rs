//! The `run` command: its log, and what it says when it cannot work.

use crate::{
    process::{Launch, Process, QUICKSTART, assert_line, crds, launch, lines, offline, start},
    world::{GREETING, World},
};
use operator_tests::proxy::Fault;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

async fn log_of_a_greeting(world: &World, flags: &[&str]) -> String {
    let operator = start(world, QUICKSTART, flags).await;
    world.create(GREETING, "a", json!({"spec": {"name": "Ada"}})).await;
    world.wait_ready(GREETING, "a", "True").await;
    operator.stop().await
}

#[tokio::test]
async fn text_logs_name_the_object_and_the_handler() {
    let world = World::new().await;
    let log = log_of_a_greeting(&world, &[]).await;
    for message in ["greeting old=", "succeeded"] {
        assert_line(&log, &[message, &format!("object={}/a", world.namespace), "handler=\"greet\""]);
    }
}

#[tokio::test]
async fn json_logs_name_the_object_and_the_handler() {
    let world = World::new().await;
    let log = log_of_a_greeting(&world, &["--log-format", "json"]).await;
    let entries: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for message in ["greeting", "succeeded"] {
        let span = &entries.iter().find(|entry| entry["message"] == message).unwrap()["span"];
        assert_eq!((&span["object"], &span["handler"]), (&json!(format!("{}/a", world.namespace)), &json!("greet")));
    }
}

#[tokio::test]
async fn no_cluster_gives_one_message() {
    assert_line(&offline(QUICKSTART, &["run"]).await.error(), &["no cluster is configured", "KUBECONFIG", "`dev`"]);

    let world = World::new().await;
    world.proxy.set_fault(|_| Some(Fault::Drop));
    assert_line(&world.command(QUICKSTART, &["run"]).await.error(), &["cannot reach the cluster at", "`dev`"]);
}

#[tokio::test]
async fn a_bad_kubeconfig_gives_one_message_without_its_tokens() {
    const TOKEN: &str = "s3cr3t-t0ken";
    for text in [
        format!("users:\n- name: a\n  user:\n    token: {TOKEN}: [\n"),
        format!("users:\n- name: a\n  user: {TOKEN}\n"),
        format!("users: {TOKEN}\n"),
        format!("{TOKEN}\n"),
        format!("current-context: gone\nusers:\n- name: a\n  user:\n    token: {TOKEN}\n"),
    ] {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, &text).unwrap();
        let message = Process::spawn(QUICKSTART, &["run"], Some(file.path())).end().await.error();
        assert_line(&message, &["the kubeconfig cannot be used", "Correct the file"]);
        assert!(!message.contains(TOKEN) && message.lines().count() == 1, "{message}");
    }
}

async fn recovers_from_a_missing_crd(cluster_wide: bool) {
    let world = World::apart().await;
    let operator = launch(&world, QUICKSTART, Launch { without_crds: true, cluster_wide, ..Launch::default() }).await;
    let refusals = || world.proxy.requests().iter().filter(|seen| seen.status == Some(404)).count();
    crate::world::eventually("it has tried several times", async || (refusals() >= 3).then_some(())).await;

    world.plane().install_crds(&crds(QUICKSTART).await).await.unwrap();
    world.create(GREETING, "a", json!({"spec": {"name": "Ada"}})).await;
    assert_eq!(world.wait_ready(GREETING, "a", "True").await["status"]["message"], "Hello, Ada!");
    let log = operator.stop().await;
    assert_line(&log, &["ERROR", "greetings.example.com", "crd", "kubectl apply"]);
    assert_eq!(lines(&log, &["ERROR"]) + lines(&log, &["WARN"]), 1, "{log}");
}

#[tokio::test]
async fn a_missing_crd_gives_one_message_and_needs_no_restart() {
    recovers_from_a_missing_crd(false).await;
}

#[tokio::test]
async fn a_missing_crd_needs_no_restart_of_a_cluster_wide_operator() {
    recovers_from_a_missing_crd(true).await;
}

#[tokio::test]
async fn a_setting_comes_from_a_flag_or_else_the_environment_and_help_shows_its_default() {
    let help = crate::process::offline(QUICKSTART, &["run", "--help"]).await.success();
    let help = help.split_whitespace().collect::<Vec<_>>().join(" ");
    let defaults = [
        ("CONCURRENCY", "32"),
        ("FIRST_BACKOFF", "1s"),
        ("LONGEST_BACKOFF", "5m"),
        ("REQUEST_TIMEOUT", "30s"),
        ("SHUTDOWN_TIMEOUT", "25s"),
        ("DELETION_GRACE", "10s"),
    ];
    for (name, default) in defaults {
        assert!(help.contains(&format!("[env: OPERATOR_{name}=] [default: {default}]")), "{name} in {help}");
    }
    let with_zero = async |flags: &[&str]| {
        Process::spawn("env", &[&["OPERATOR_CONCURRENCY=0", QUICKSTART, "run"], flags].concat(), None)
            .end()
            .await
            .error()
    };
    assert!(with_zero(&[]).await.contains("the concurrency is 0"));
    assert!(with_zero(&["--concurrency", "2"]).await.contains("no cluster is configured"));
}
