//! The `plan` command, on the builds of `tests/planned`. The `database` example's tests have it over many objects.

#[path = "../../planned/builds.rs"]
mod builds;

use crate::support::*;
use builds::build;
use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service, ServiceAccount};
use operator_core::{prelude::*, testing::Harness};
use operator_tests::{programs, proxy::Proxy};
use serde_json::{Value, json};

/// The exit code, and all that it has written. With `confined`, it has the rights of the test's last operator.
async fn plan(test: &Harness, build: &str, confined: bool, flags: &[&str]) -> (i32, String) {
    let (proxy, file, namespace) =
        (Proxy::start(test.config()).await, tempfile::NamedTempFile::new().unwrap(), test.namespace());
    proxy.write_kubeconfig_as(
        file.path(),
        confined.then(|| format!("system:serviceaccount:{namespace}:{namespace}")).as_deref(),
    );
    let ended = tokio::process::Command::new(env!("CARGO_BIN_EXE_planned"))
        .args(["plan", "-n", namespace, "--name", namespace, "--install-namespace", namespace])
        .args(flags)
        .env_clear()
        .env("BUILD", build)
        .env("KUBECONFIG", file.path())
        .output()
        .await
        .unwrap();
    (ended.status.code().unwrap(), String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_says(report: &str, texts: &[&str]) {
    texts.iter().for_each(|text| assert_eq!(report.matches(text).count(), 1, "{text:?} in:\n{report}"));
}

async fn with_old_build() -> Harness {
    let (mut test, _) = prepare(build("old")).await;
    test.use_generated_rights();
    test.run().await;
    for name in ["shared", "stale"] {
        test.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"password": "hunter2"}})).await;
    }
    for name in ["a", "b"] {
        test.apply(&widget(name, json!({"size": 1}))).await;
        test.wait_ready::<Widget>(name).await;
    }
    test.stop().await;
    test
}

#[tokio::test]
async fn it_names_each_sort_of_change_hides_secrets_and_stores_nothing() {
    let mut test = with_old_build().await;
    let secrets = async |test: &Harness| {
        Api::<Secret>::default_namespaced(test.client()).list(&Default::default()).await.unwrap().items
    };
    let (before, service) = (secrets(&test).await, test.get::<Service>("a").await.unwrap().uid());
    let (code, report) = plan(&test, "new", false, &[]).await;
    println!("{report}");
    assert_says(
        &report,
        &[
            "register would run for 2 × Widget: as a creation",
            "account of Widget would create 2 × ServiceAccount",
            "maps of Widget would change 2 × ConfigMap",
            "- data.legacy: \"yes\"",
            "+ data.url: \"db://[redacted]@host\"",
            "maps of Widget would prune 2 × ConfigMap",
            "~ data.token: \"[redacted]\" → \"[redacted]\"",
            "service of Widget would recreate 2 × Service",
            "this build lacks dropped",
            "this build also needs create,delete,get,list,patch,watch serviceaccounts",
        ],
    );
    assert!(
        code == 3 && !report.contains("provision") && !report.contains("resize") && !report.contains("CRD"),
        "{report}"
    );
    let shown = report + &plan(&test, "new", false, &["-o", "json"]).await.1;
    assert!(!shown.contains("hunter") && !shown.contains("aHVudGVy"), "{shown}");
    assert_eq!(secrets(&test).await, before);

    test.set_operator(build("new")).await;
    test.run().await;
    test.wait_for("a", |now: &Service| now.uid() != service).await;
    test.settle().await;
    assert_eq!(
        test.get_json::<ConfigMap>("a").await.unwrap()["data"],
        json!({"size": "Some(1)", "url": "db://hunter2@host"})
    );
    assert!(test.get::<ConfigMap>("b-extra").await.is_none() && test.get::<ServiceAccount>("b").await.is_some());
    test.stop().await;
    test.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "stale"}})).await;
    let (code, report) = plan(&test, "new", true, &[]).await;
    assert!(code == 0 && report.contains("Nothing to do for 2 objects"), "{report}");
}

#[tokio::test]
async fn it_says_what_would_be_parked_or_fail() {
    let test = with_old_build().await;
    let (code, report) = plan(&test, "renamed", true, &["widget/a"]).await;
    assert_says(
        &report,
        &[
            "register would be parked for 1 × Widget",
            "was = \"provision\"",
            "invalid would fail for 1 × Widget",
            "RFC 1123",
        ],
    );
    assert_eq!(code, 3);
}

#[tokio::test]
async fn with_a_file_it_says_what_applying_that_would_do() {
    let test = with_old_build().await;
    let (file, before) = (tempfile::NamedTempFile::new().unwrap(), test.get_json::<Widget>("a").await);
    let path = file.path().to_str().unwrap();
    let objects = [widget("a", json!({"size": 2})), widget("new", json!({})), config_map("other", json!({}))];
    std::fs::write(&file, objects.iter().map(Value::to_string).collect::<Vec<_>>().join("\n")).unwrap();
    let (code, report) = plan(&test, "old", false, &["-f", path]).await;
    assert_says(
        &report,
        &[
            "~ data.size: \"Some(1)\" → \"Some(2)\"",
            "provision would run for 1 × Widget",
            "token of Widget would create 1 × Secret",
            "no handlers of ConfigMap",
        ],
    );
    assert_eq!((code, test.get_json::<Widget>("a").await, test.get_json::<Widget>("new").await), (3, before, None));

    std::fs::write(&file, widget("a", json!({"sise": 2})).to_string()).unwrap();
    let (code, report) = plan(&test, "old", true, &["-f", path]).await;
    assert!(code == 1 && report.contains(&format!("{path}:1: ")) && report.contains("sise"), "{report}");
}

#[tokio::test]
async fn it_previews_a_takeover_from_the_real_kopf() {
    let Some(kopf) = programs::find("kopf") else { return };
    let (mut test, _) = prepare(build("kopf")).await;
    test.use_generated_rights();
    test.run().await;
    test.stop().await;
    make_with_kopf(&test, &kopf).await;

    let (code, report) = plan(&test, "kopf", true, &[]).await;
    assert_says(
        &report,
        &[
            "register would run for 1 × Widget",
            "settings of Widget would adopt 1 × ConfigMap",
            "- data.revoked: \"2\"",
            "2 changes for 1 object",
        ],
    );
    assert_eq!(code, 3);
    test.run().await;
    test.wait_ready::<Widget>("a").await;
    test.settle().await;
    assert_eq!(test.ran("a").iter().filter(|id| *id != "settings").collect::<Vec<_>>(), ["register"]);
    assert_eq!(test.get_json::<ConfigMap>("a").await.unwrap()["data"], json!({"a": "1"}));
    assert_eq!(plan(&test, "kopf", true, &[]).await.0, 0);
}
