//! `Harness`: what it promises beyond what every other scenario relies on.

use super::{assert_has, panic_of};
use crate::support::{OPERATOR, Widget, config_map, only, widget};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::core::DynamicObject;
use operator_core::{
    prelude::*,
    testing::{Harness, Outcome},
};
use serde_json::json;
use std::{ffi::OsStr, time::Duration};

#[on_create]
async fn greet(_: &ConfigMap, edit: Edit<ConfigMap>) {
    edit.set_label("greeted", "yes");
}

#[tokio::test]
async fn tests_share_the_control_plane_and_see_only_their_own_namespace() {
    let (mut one, two) = tokio::join!(Harness::start(only![greet]), Harness::start(only![greet]));
    assert_eq!(one.config().cluster_url, two.config().cluster_url);
    one.apply_yaml("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}").await;
    one.wait_for("a", |map: &ConfigMap| map.labels().contains_key("greeted")).await;
    one.restart().await;
    tokio::join!(one.settle(), two.settle());
    assert_eq!(one.ran("a"), ["greet"]);
    assert_eq!([&one, &two].map(|test| one.ran(&format!("{}/a", test.namespace())).len()), [1, 0]);
    assert!(two.get::<ConfigMap>("a").await.is_none() && two.reports().is_empty());
    assert!(one.log().contains("greet") && !two.log().contains("greet"));
}

#[on_create]
async fn stuck(_: &Widget) -> Result<()> {
    tracing::info!("a line of the handler's own");
    Err(Error::permanent("out of stock"))
}

#[tokio::test]
async fn events_are_found_in_another_namespace() {
    let (one, two) = tokio::join!(Harness::start(only![stuck]), Harness::prepare(only![stuck]));
    one.apply(&widget("a", json!({}))).await;
    let name = format!("{}/a", one.namespace());
    one.wait_until("the Event is there", async || !two.events(&name).await.is_empty()).await;
    assert!(two.events("a").await.is_empty());
}

#[tokio::test]
async fn every_time_out_prints_the_object_its_explanation_and_the_log() {
    let mut test = Harness::start(only![stuck]).await;
    test.apply(&widget("a", json!({"size": 41}))).await;
    test.settle().await;
    test.set_timeout(Duration::from_millis(1));
    let explanation = test.explain::<Widget>("a").await;
    assert_has(&explanation, &["stuck", "out of stock"]);
    let verdict = explanation.lines().nth(1).unwrap().get(..20).unwrap();
    for (message, headline) in [
        (panic_of(test.wait_ready::<Widget>("a")).await, "Widget a to be Ready"),
        (panic_of(test.wait_gone::<Widget>("a")).await, "Widget a to go"),
        (panic_of(test.wait_for("child", |_: &ConfigMap| true)).await, "/child does not exist"),
        (panic_of(test.wait_until("pigs fly", async || false)).await, "until pigs fly"),
    ] {
        assert_has(&message, &[headline, verdict, "a line of the handler's own"]);
        assert_eq!(message.matches("size: 41").count(), 1, "{message}");
    }
}

#[on_create(resource = "configmaps")]
async fn any_kind(_: &DynamicObject) {}

#[tokio::test]
async fn a_time_out_explains_dynamic_handlers_and_shows_no_sensitive_value() {
    let mut test = Harness::start(only![any_kind].sensitive::<ConfigMap>()).await;
    let copy = json!({"kubectl.kubernetes.io/last-applied-configuration": "hunter22"});
    test.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "annotations": copy}, "data": {"key": "hunter22"}})).await;
    test.apply(&config_map("m", json!({"key": "hunter22"}))).await;
    test.settle().await;
    test.set_timeout(Duration::from_millis(1));
    let message = panic_of(test.wait_gone::<Secret>("s")).await;
    assert_has(&message, &["kind: Secret", "kind: ConfigMap", "\n  any_kind  "]);
    assert!(!message.contains("hunter22"), "{message}");
}

#[on_create(backoff = "1h")]
async fn third_time(_: &Widget, cx: Context) -> Result<()> {
    match cx.attempt() {
        1 => Err(Error::retry("not yet")),
        2 => Err(Error::retry_after(Duration::from_secs(3600), "not yet")),
        _ => Ok(()),
    }
}

#[tokio::test]
async fn hours_of_delays_are_scaled_down_and_a_scale_that_would_not_apply_is_refused() {
    let mut test = Harness::prepare(only![third_time]).await;
    assert_has(&panic_of(async { test.scale_delays(f64::NAN) }).await, &["NaN", "0.01"]);
    test.scale_delays(1e-5);
    test.run().await;
    assert_has(&panic_of(async { test.scale_delays(0.5) }).await, &["is running", "`prepare`"]);
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    let outcomes: Vec<_> = test.reports().iter().map(|report| report.outcome).collect();
    assert_eq!(outcomes, [Outcome::Retrying, Outcome::Retrying, Outcome::Succeeded]);
}

#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "kit.example.com", version = "v1", kind = "Disputed", namespaced)]
struct DisputedSpec {}

#[on_create]
async fn left(_: &Disputed) -> u32 {
    1
}

#[on_create]
async fn right(_: &Disputed) -> u32 {
    2
}

#[tokio::test]
async fn tests_that_disagree_on_a_crd_take_turns_and_both_keep_their_results() {
    let expect = async |operator, field: &str, result: u32| {
        let test = Harness::start(operator).await;
        test.apply(&Disputed::new("a", DisputedSpec {})).await;
        test.wait_ready::<Disputed>("a").await;
        assert_eq!(test.get_json::<Disputed>("a").await.unwrap()["status"][field], result);
    };
    tokio::join!(expect(only![left], "left", 1), expect(only![right], "right", 2));
}

#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "kit.example.com", version = "v1", kind = "Visitor", namespaced)]
struct VisitorSpec {}

#[on_create]
async fn visit(_: &Visitor) {}

#[tokio::test]
#[ignore = "the next test runs it, in a process with an environment of its own"]
async fn visits() {
    let test = Harness::start(Operator::new(OPERATOR).only(handlers![visit])).await;
    test.apply(&Visitor::new("a", VisitorSpec {})).await;
    test.wait_ready::<Visitor>("a").await;
    println!("visited {} there", test.namespace());
}

#[tokio::test]
async fn an_existing_cluster_is_used_only_when_asked_for() {
    let (host, home) = (Harness::prepare(only![]).await, tempfile::tempdir().unwrap());
    // With no programs for a control plane of its own, the test can only pass on ours.
    let run = async |variable: &str, kubeconfig: &OsStr| {
        let output = tokio::process::Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "kit::harness::visits", "--ignored", "--nocapture"])
            .env_clear()
            .envs([("HOME", home.path()), ("KUBEBUILDER_ASSETS", home.path())])
            .env(variable, kubeconfig)
            .output();
        let output = output.await.unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let existing = host.control_plane().unwrap().kubeconfig().as_os_str();
    assert_has(&run("KUBECONFIG", existing).await, &["cannot start a control plane"]);

    let output = run("OPERATOR_TEST_KUBECONFIG", existing).await;
    assert_has(&output, &["visited ", "1 passed"]);
    let namespace = output.split("visited ").nth(1).unwrap().split(' ').next().unwrap();
    assert!(host.get::<Namespace>(namespace).await.is_some());

    let broken = home.path().join("broken");
    std::fs::write(&broken, "users: [{name: a, user: {token: hunter22}\n").unwrap();
    let output = run("OPERATOR_TEST_KUBECONFIG", broken.as_os_str()).await;
    assert_has(&output, &["cannot read OPERATOR_TEST_KUBECONFIG"]);
    assert!(!output.contains("hunter22"), "{output}");
}
