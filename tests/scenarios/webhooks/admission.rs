//! Validators and mutators: what they see, what the user sees, and when they are asked.

use super::tools::{configuration, configuration_name, kubectl};
use crate::support::{Journal, OPERATOR, Widget, config_map, labelled, only, start, this_module, widget};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::api::{ObjectMeta, PostParams};
use operator_core::{builder::Webhook, prelude::*, testing::Harness};
use serde_json::{Value, json};
use std::time::Duration;

#[mutate]
fn default_colour(widget: &mut Widget) {
    widget.spec.colour.get_or_insert_with(|| "grey".into());
}

#[validate(operations = "create,update,delete")]
async fn check_size(widget: &Widget, request: Admission<Widget>, journal: State<Journal>, _: Client) -> Result<()> {
    let (old, user) = (request.old().and_then(|old| old.spec.size), request.user().username.clone().unwrap());
    journal.note(format!("{:?} {old:?} {:?} {user} {}", request.operation(), widget.spec.size, request.is_dry_run()));
    match widget.spec.size {
        Some(0) => panic!("no size"),
        Some(size @ 100..) => return Err(Error::permanent(format!("{size} is too large"))),
        Some(50..) => request.warn("that is\nrather large"),
        _ => {}
    }
    Ok(())
}

#[validate(subresource = "status", operations = "update")]
fn check_phase(widget: &Widget) -> Result<(), String> {
    let phase = widget.status.as_ref().and_then(|status| status.phase.as_deref());
    if phase == Some("Odd") { Err("no such phase".into()) } else { Ok(()) }
}

#[validate(labels = "guard=on", annotations = "!exempt", when = |map| map.data.is_some())]
fn refuse_map(_: &ConfigMap) -> Result<()> {
    Err(Error::permanent("guarded"))
}

#[validate(labels = "slow=strict", timeout = "1s")]
async fn hang(_: &ConfigMap) {
    std::future::pending().await
}

#[validate(labels = "slow=lenient", timeout = "3s", ignore_failures, side_effects)]
async fn hang_leniently(_: &ConfigMap) {
    std::future::pending().await
}

#[validate]
fn leak(secret: &Secret, request: Admission<Secret>) -> Result<()> {
    let password = String::from_utf8(secret.data.as_ref().unwrap()["password"].0.clone())?;
    request.warn(format!("{password} is short"));
    Err(Error::permanent(format!("{password} is weak")))
}

/// A Pod, of which the type knows next to nothing.
#[derive(kube::Resource, Clone, Debug, Serialize, Deserialize)]
#[resource(inherit = Pod)]
struct SlimPod {
    metadata: ObjectMeta,
    spec: SlimSpec,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct SlimSpec {
    containers: Vec<SlimContainer>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct SlimContainer {
    name: String,
    image: String,
}

#[mutate]
async fn add_sidecar(pod: &mut SlimPod) -> Result<()> {
    pod.spec.containers[0].image.push_str(":pinned");
    pod.spec.containers.insert(0, SlimContainer { name: "sidecar".into(), image: "proxy".into() });
    Ok(())
}

async fn create_map(test: &Harness, namespace: &str, map: Value) -> Result<(), String> {
    let (api, map) = (Api::<ConfigMap>::namespaced(test.client(), namespace), serde_json::from_value(map).unwrap());
    api.create(&PostParams::default(), &map).await.map(drop).map_err(|error| error.to_string())
}

fn refuse_all() -> Operator {
    let refuse = Webhook::validate("refuse", |_: ConfigMap, _, ()| async { Err(Error::permanent("refused")) });
    Operator::new(OPERATOR).only([]).handler(refuse)
}

#[tokio::test]
async fn kubectl_shows_a_validators_message() {
    let (test, _) = start(this_module!()).await;
    let apply = async |size: i32| kubectl(&test, "apply -f -", widget("a", json!({"size": size}))).await;
    let denied = apply(100).await.unwrap_err();
    assert!(
        denied.contains(r#""check-size.widgets.test.example.com" denied the request: 100 is too large"#),
        "{denied}"
    );
    assert!(apply(0).await.unwrap_err().contains("denied the request: panicked: no size"));
    assert!(test.get::<Widget>("a").await.is_none());
    assert!(apply(50).await.unwrap().contains("Warning: that is rather large"));
}

#[tokio::test]
async fn a_mutators_default_is_stored() {
    let (test, _) = start(this_module!()).await;
    kubectl(&test, "apply -f -", widget("a", json!({}))).await.unwrap();
    kubectl(&test, "apply -f -", widget("b", json!({"color": "red"}))).await.unwrap();
    assert_eq!(kubectl(&test, "get widgets -o jsonpath={.items[*].spec.color}", "").await.unwrap(), "grey red");
}

#[tokio::test]
async fn a_validator_sees_the_operation_the_old_object_the_user_and_a_dry_run() {
    let (test, journal) = start(this_module!()).await;
    kubectl(&test, "create -f -", widget("a", json!({"size": 1}))).await.unwrap();
    kubectl(&test, r#"patch widget a --type=merge --dry-run=server -p {"spec":{"size":2}}"#, "").await.unwrap();
    test.delete::<Widget>("a").await;
    assert_eq!(
        journal.notes(),
        ["Create None Some(1) admin false", "Update Some(1) Some(2) admin true", "Delete Some(1) Some(1) admin false"]
    );
}

#[tokio::test]
async fn a_validator_of_a_subresource_guards_it() {
    let (test, _) = start(only!(check_phase)).await;
    test.apply(&widget("a", json!({}))).await;
    test.patch::<Widget>("a", json!({"status": {"phase": "Fine"}})).await;
    let patch = r#"patch widget a --type=merge --subresource=status -p {"status":{"phase":"Odd"}}"#;
    assert!(kubectl(&test, patch, "").await.unwrap_err().contains("no such phase"));
}

#[tokio::test]
async fn a_mutation_keeps_what_the_type_does_not_know() {
    let (test, _) = start(this_module!()).await;
    test.apply_yaml("{apiVersion: v1, kind: ServiceAccount, metadata: {name: own}}").await;
    let app = json!({"name": "app", "image": "app", "workingDir": "/data"});
    let spec = json!({"serviceAccountName": "own", "hostname": "kept", "containers": [app]});
    test.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec})).await;
    let spec = test.get::<Pod>("a").await.unwrap().spec.unwrap();
    let containers: Vec<_> =
        spec.containers.iter().map(|it| (it.image.as_deref(), it.working_dir.as_deref())).collect();
    assert_eq!(containers, [(Some("proxy"), None), (Some("app:pinned"), Some("/data"))]);
    assert_eq!(spec.hostname.as_deref(), Some("kept"));
}

#[tokio::test]
async fn only_objects_that_pass_every_filter_are_judged() {
    let (test, _) = start(this_module!()).await;
    let create = async |map| create_map(&test, test.namespace(), map).await;
    let guarded = |name, data| labelled(config_map(name, data), json!({"guard": "on"}));
    assert!(create(guarded("a", json!({"a": "b"}))).await.unwrap_err().contains("guarded"));
    create(config_map("unlabelled", json!({"a": "b"}))).await.unwrap();
    create(guarded("empty", Value::Null)).await.unwrap();
    let mut exempt = guarded("exempt", json!({"a": "b"}));
    exempt["metadata"]["annotations"] = json!({"exempt": "yes"});
    create(exempt).await.unwrap();
}

#[tokio::test]
async fn the_api_server_keeps_to_the_operators_namespaces_and_selector_while_it_is_down() {
    let mut test = Harness::prepare(refuse_all()).await;
    let namespaces = ["in", "out", "bare"].map(|suffix| format!("{}-{suffix}", test.namespace()));
    for name in &namespaces {
        let labels = if name.ends_with("bare") { json!({}) } else { json!({"tier": "a"}) };
        test.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}))
            .await;
    }
    let pattern = format!("{}-*,!*-out", test.namespace());
    test.set_operator(refuse_all().namespaces([pattern]).namespace_labels("tier=a").share("shard=1")).await;
    test.run().await;
    let map = |shard| labelled(config_map("a", json!({})), json!({"shard": shard}));
    assert!(create_map(&test, &namespaces[0], map("1")).await.unwrap_err().contains("denied the request: refused"));

    test.kill().await;
    assert!(create_map(&test, &namespaces[0], map("1")).await.unwrap_err().contains("failed calling webhook"));
    create_map(&test, &namespaces[0], map("2")).await.unwrap();
    create_map(&test, &namespaces[1], map("1")).await.unwrap();
    create_map(&test, &namespaces[2], map("1")).await.unwrap();
}

#[tokio::test]
async fn a_slow_validator_denies_unless_its_failures_are_ignored() {
    let (test, _) = start(this_module!()).await;
    let create = async |slow| {
        create_map(&test, test.namespace(), labelled(config_map("a", json!({})), json!({"slow": slow}))).await
    };
    assert!(create("strict").await.unwrap_err().contains("hang.configmaps"));
    create("lenient").await.unwrap();
}

#[tokio::test]
async fn no_message_holds_a_secrets_data() {
    let (test, _) = start(this_module!()).await;
    let shown = kubectl(&test, "create secret generic a --from-literal=password=hunter2", "").await.unwrap_err();
    assert!(shown.contains("[redacted] is weak") && shown.contains("[redacted] is short"), "{shown}");
    assert!(test.log().contains("is weak") && !test.log().contains("hunter2"));
}

#[tokio::test]
async fn a_harness_keeps_its_webhooks_to_itself_and_removes_them() {
    let (mut test, other) = (Harness::start(refuse_all()).await, Harness::prepare(refuse_all()).await);
    let (name, map) = (configuration_name(&test), |name| config_map(name, json!({})));
    create_map(&other, other.namespace(), map("a")).await.unwrap();
    test.stop().await;
    create_map(&test, test.namespace(), map("a")).await.unwrap();
    test.run().await;
    assert!(create_map(&test, test.namespace(), map("b")).await.unwrap_err().contains("denied the request"));
    assert!(configuration(&other, &name).await.is_some());
    drop(test);
    assert!(configuration(&other, &name).await.is_none());
}

#[tokio::test]
async fn start_up_names_a_mistake() {
    let allow = |id| Webhook::validate(id, |_: ConfigMap, _, ()| async { Ok(()) });
    let needy = Webhook::validate("needy", |_: ConfigMap, _, _: State<u8>| async { Ok(()) });
    let config = Harness::prepare(refuse_all()).await.config();
    let operator = || refuse_all().config(config.clone()).webhook_listen(([127, 0, 0, 1], 0).into());
    for (operator, expected) in [
        (operator().handler(allow("Refuse")), "is named refuse.configmaps too"),
        (operator().handler(allow("a").timeout(Duration::from_secs(31))), "from 1 to 30"),
        (operator().handler(allow("a").subresource("scale")), "takes the whole object"),
        (operator().handler(allow("a").labels("a b")), "bad selector"),
        (operator().handler(needy), "State<u8>"),
        (operator().webhook_url("http://127.0.0.1"), "cannot be the webhooks' URL"),
        (operator().webhook_cert_lifetime(Duration::ZERO), "from 10s"),
        (operator().webhook_cert_dir(tempfile::tempdir().unwrap().path()), "cannot read tls.crt"),
    ] {
        let error = operator.run(tokio::time::sleep(Duration::from_secs(30))).await.expect_err(expected).to_string();
        assert!(error.contains(expected), "{error}");
    }
}
