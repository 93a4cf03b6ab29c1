//! The `dev` command. Each run has a control plane of its own.

use crate::{
    process::{DATABASE, Process, QUICKSTART, assert_line, offline},
    world::{eventually, sample},
};
use std::{path::Path, process::Command};
use tempfile::NamedTempFile;

const HEAD: &str = "apiVersion: example.com/v1\nkind: Greeting\nmetadata:\n  name: a\n";

async fn dev_with(text: &str) -> (String, crate::process::Ended) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let path = file.path().to_str().unwrap();
    (path.to_owned(), offline(QUICKSTART, &["dev", "--apply", path, "--exit-when-idle"]).await)
}

#[tokio::test]
async fn it_handles_the_sample_prints_the_status_and_exits() {
    let output = offline(QUICKSTART, &["dev", "--apply", &sample("quickstart"), "--exit-when-idle"]).await.success();
    assert_line(&output, &["message:", "Hello, World!"]);
}

#[tokio::test]
async fn with_workloads_a_database_gets_ready() {
    let arguments = ["dev", "--apply", &sample("database"), "--workloads", "--exit-when-idle"];
    assert_line(&offline(DATABASE, &arguments).await.success(), &["reason: HandlersSucceeded"]);
}

#[tokio::test]
async fn it_exits_with_an_error_when_a_handler_failed() {
    let (_, ended) = dev_with(&format!("{HEAD}spec:\n  name: ''\n")).await;
    assert_eq!(ended.code, Some(1), "{ended:#?}");
    assert_line(&ended.output, &["greet", "failed", "is not retried until", "spec.name is empty"]);
}

#[tokio::test]
async fn a_broken_file_is_named_with_its_line() {
    let (path, ended) = dev_with(&format!("{HEAD}spec:\n  name: a: b\n")).await;
    assert_line(&ended.error(), &[&format!("{path}:6:")]);

    let (path, ended) = dev_with(&format!("{HEAD}spec:\n  name: a\n---\n{HEAD}spec:\n  nmae: a\n")).await;
    assert_line(&ended.error(), &[&format!("{path}:8:"), "does not fit the schema of Greeting: .spec.nmae"]);
}

#[tokio::test]
async fn it_exits_with_an_error_when_its_scope_leaves_out_all_that_was_applied() {
    for scope in ["--namespace=other", "--namespace-labels=team=x", "--selector=team=x"] {
        let ended = offline(QUICKSTART, &["dev", scope, "--apply", &sample("quickstart"), "--exit-when-idle"]).await;
        assert_eq!(ended.code, Some(1), "{ended:#?}");
        assert_line(&ended.output, &["Greeting default/world is outside", "no handler has seen it"]);
    }
}

#[tokio::test]
async fn its_kubectl_line_works_and_its_control_plane_goes_after_sigkill() {
    let dev = Process::spawn(QUICKSTART, &["dev", "--apply", &sample("quickstart")], None);
    let find = async || dev.output().lines().find(|line| line.contains(" --kubeconfig ")).map(str::to_owned);
    let line = eventually("the kubectl line is printed", find).await;
    assert_line(&Process::spawn("/bin/sh", &["-c", &line], None).end().await.success(), &["world"]);

    let kubeconfig = line.split_once(" --kubeconfig ").unwrap().1.split_once(" get ").unwrap().0.trim_matches('\'');
    let folder = Path::new(kubeconfig).parent().unwrap();
    // Each of its servers has that folder on its command line.
    let servers = || {
        let listing = Command::new("ps").args(["-A", "-ww", "-o", "args="]).output().unwrap().stdout;
        String::from_utf8_lossy(&listing).lines().filter(|line| line.contains(folder.to_str().unwrap())).count()
    };
    assert!(servers() >= 2);
    dev.kill().await;
    eventually("the servers and their files are gone", async || (servers() == 0 && !folder.exists()).then_some(()))
        .await;
}
