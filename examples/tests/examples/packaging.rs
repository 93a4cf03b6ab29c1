//! The chart and the base for kustomize, with the real Helm and kustomize.

use crate::{
    process::{Ended, Process, QUICKSTART, STEPS, WEBHOOKS, assert_line, crds, lines, offline},
    world::{GREETING, World, eventually, sample},
};
use operator_tests::programs::find;
use serde_json::{Value, json};
use std::{fs, path::Path};
use tempfile::TempDir;

const NAME: &str = "greetings-example-com";
const ALL_PARTS: &str = "--with=disruption-budget,alerts,user-roles";

async fn generate(example: &str, format: &str, out: &TempDir, flags: &[&str]) -> Ended {
    let usual = ["manifests", "--image", "example.com/operator:1", "--format", format, "--out", path(out)];
    offline(example, &[&usual, flags].concat()).await
}

fn path(folder: &TempDir) -> &str {
    folder.path().to_str().unwrap()
}

fn parse(text: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(text).unwrap()
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|object| object["kind"] == kind).unwrap()
}

/// A cluster of its own that has the Prometheus operator's kinds, and a namespace at the restricted level.
async fn restricted_world() -> World {
    let world = World::apart().await;
    let levels = ["pod-security.kubernetes.io/enforce=restricted", "pod-security.kubernetes.io/warn=restricted"];
    world.kubectl(&[&["label", "namespace", &world.namespace][..], &levels].concat()).await;
    let crd = |kind: &str| {
        let (group, plural) = ("monitoring.coreos.com", kind.to_lowercase() + "s");
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions},
        })
    };
    world.plane().install_crds(&[crd("ServiceMonitor"), crd("PrometheusRule")]).await.unwrap();
    world
}

/// Does what a kubelet would with the installed Deployment: has its pod admitted, and runs it under its account.
async fn start_as_deployed(world: &World) -> Process {
    let deployment: Value =
        serde_json::from_str(&world.kubectl(&["get", "deployment", NAME, "-o", "json"]).await).unwrap();
    let spec = &deployment["spec"]["template"]["spec"];
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "namespace": world.namespace}, "spec": spec});
    world.apply_text(&pod.to_string(), &["--dry-run=server"]).await;
    let arguments = spec["containers"][0]["args"].as_array().unwrap().iter().map(|argument| argument.as_str().unwrap());
    let arguments =
        arguments.map(|argument| if argument.starts_with("--listen") { "--listen=127.0.0.1:0" } else { argument });
    let kubeconfig = world.kubeconfig_of(spec["serviceAccountName"].as_str().unwrap());
    Process::spawn(QUICKSTART, &Vec::from_iter(arguments), Some(&kubeconfig))
}

async fn greets(world: &World, operator: Process) {
    world.kubectl(&["apply", "-f", &sample("quickstart")]).await;
    world.wait_ready(GREETING, "world", "True").await;
    assert_eq!(lines(&operator.stop().await, &["lacks these rights"]), 0);
}

async fn may(world: &World, user: &str, question: &[&str]) -> bool {
    let arguments = [&["auth", "can-i", "--as", user], question].concat();
    Process::spawn(world.plane().kubectl(), &arguments, Some(world.plane().kubeconfig())).end().await.code == Some(0)
}

#[tokio::test]
async fn the_chart_installs_upgrades_and_uninstalls_and_the_objects_stay() {
    let Some(helm) = find("helm") else { return };
    let (world, chart) = (restricted_world().await, TempDir::new().unwrap());
    let helm = async |arguments: &[&str]| {
        let arguments = [arguments, &["-n", &world.namespace]].concat();
        let ended = Process::spawn(&helm, &arguments, Some(world.plane().kubeconfig())).end().await;
        assert!(!ended.log.contains("PodSecurity"), "{ended:#?}");
        ended.success()
    };
    generate(QUICKSTART, "helm", &chart, &[ALL_PARTS]).await.success();
    helm(&["lint", "--strict", path(&chart)]).await;

    // As if an earlier build's CRD lacked the columns.
    let template = chart.path().join("templates/crds.yaml");
    fs::write(&template, fs::read_to_string(&template).unwrap().replace("name: Age", "name: Old")).unwrap();
    helm(&["install", "a", path(&chart)]).await;
    let kinds = "poddisruptionbudgets,services,servicemonitors,prometheusrules";
    assert_eq!(world.kubectl(&["get", kinds, "-o", "name"]).await.lines().count(), 4);
    let account = format!("system:serviceaccount:{}:{NAME}", world.namespace);
    world.kubectl(&["wait", "--for=condition=Established", "crd/greetings.example.com"]).await;
    greets(&world, start_as_deployed(&world).await).await;
    assert!(may(&world, &account, &["list", "configmaps", "-n", "default"]).await);

    let planned = world.command(QUICKSTART, &["plan", "--install-namespace", &world.namespace]).await.output;
    assert!(planned.contains("CRD") && !planned.contains("rights") && !planned.contains("needs"), "{planned}");

    let other = world.beside().await;
    generate(QUICKSTART, "helm", &chart, &["-n", "other"]).await.success();
    helm(&["upgrade", "a", path(&chart), "--set", &format!("namespaces={{{},{}}}", world.namespace, other.namespace)])
        .await;
    assert!(world.kubectl(&["get", "greetings"]).await.contains("AGE"));
    assert_eq!(world.kubectl(&["get", kinds, "-o", "name"]).await, "");
    greets(&other, start_as_deployed(&world).await).await;
    assert!(!may(&world, &account, &["list", "configmaps", "-n", "default"]).await);
    assert_eq!(world.kubectl(&["get", "leases", "-o", "name"]).await.lines().count(), 1);

    helm(&["uninstall", "a"]).await;
    assert_eq!(world.kubectl(&["get", "deployments,roles", "-o", "name"]).await, "");
    assert!(world.get(GREETING, "world").await["metadata"]["deletionTimestamp"].is_null());
    assert_eq!(world.list(GREETING).await.len(), 1);
}

#[tokio::test]
async fn the_base_installs_upgrades_and_uninstalls_and_the_objects_stay() {
    let Some(kustomize) = find("kustomize") else { return };
    let (world, base) = (restricted_world().await, TempDir::new().unwrap());
    let build = async |folder: &Path| {
        Process::spawn(&kustomize, &["build", folder.to_str().unwrap()], None).end().await.success()
    };
    generate(QUICKSTART, "kustomize", &base, &["--install-namespace", &world.namespace, ALL_PARTS]).await.success();
    offline(QUICKSTART, &["crd", "--check", &format!("{}/crds/crds.yaml", path(&base))]).await.success();
    world.apply_text(&build(base.path()).await, &[]).await;
    world.kubectl(&["wait", "--for=condition=Established", "crd/greetings.example.com"]).await;
    greets(&world, start_as_deployed(&world).await).await;
    let rules = world
        .kubectl(&["get", "clusterroles", "-l", "rbac.authorization.k8s.io/aggregate-to-view=true", "-o", "name"])
        .await;
    assert_line(&rules, &[NAME]);

    generate(QUICKSTART, "kustomize", &base, &["--install-namespace", &world.namespace, "--replicas", "3"])
        .await
        .success();
    assert!(!base.path().join("operator/alerts.yaml").exists());
    world.apply_text(&build(base.path()).await, &[]).await;
    assert_eq!(world.kubectl(&["get", "deployment", NAME, "-o", "jsonpath={.spec.replicas}"]).await, "3");

    world.kubectl(&["delete", "-k", &format!("{}/operator", path(&base))]).await;
    assert_eq!(world.kubectl(&["get", "deployments", "-o", "name"]).await, "");
    assert_eq!(world.list(GREETING).await.len(), 1);
}

#[tokio::test]
async fn a_chart_with_webhooks_follows_the_release_and_keeps_its_certificates() {
    let Some(helm) = find("helm") else { return };
    let (world, chart) = (restricted_world().await, TempDir::new().unwrap());
    let helm = async |arguments: &[&str]| {
        let arguments = [arguments, &["a", path(&chart), "-n", &world.namespace]].concat();
        Process::spawn(&helm, &arguments, Some(world.plane().kubeconfig())).end().await.success()
    };
    let get = async |kind: &str| {
        serde_json::from_str::<Value>(&world.kubectl(&["get", kind, "-o", "json"]).await).unwrap()["items"][0].take()
    };
    generate(WEBHOOKS, "helm", &chart, &[]).await.success();
    helm(&["install"]).await;
    let account = get("deployments").await["spec"]["template"]["spec"]["serviceAccountName"].take();
    let arguments = ["run", "--standalone", "--webhook-listen=127.0.0.1:0"];
    let operator = Process::spawn(WEBHOOKS, &arguments, Some(&world.kubeconfig_of(account.as_str().unwrap())));
    let client_config = async || get("validatingwebhookconfigurations").await["webhooks"][0]["clientConfig"].take();
    let before =
        eventually("the CA is there", async || Some(client_config().await).filter(|it| it["caBundle"].is_string()))
            .await;
    operator.kill().await;
    assert_eq!(before["service"]["namespace"], world.namespace);

    helm(&["upgrade", "--set-string", "namespaces={123,no}", "--dry-run=server"]).await;
    helm(&["upgrade", "--set", &format!("namespaces={{default,{}}}", world.namespace)]).await;
    assert_eq!(client_config().await, before);
    let selector = get("validatingwebhookconfigurations").await["webhooks"][0]["namespaceSelector"].take();
    assert_eq!(selector["matchExpressions"][0]["values"], json!(["default", world.namespace]));
}

async fn render(helm: &Path, chart: &TempDir, values: &Value) -> Ended {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, values.to_string()).unwrap();
    let arguments = ["template", "a", path(chart), "-n", "123", "-f", file.path().to_str().unwrap()];
    Process::spawn(helm, &arguments, None).end().await
}

#[tokio::test]
async fn values_reach_their_places_and_text_stays_text() {
    let Some(helm) = find("helm") else { return };
    let (chart, text) = (TempDir::new().unwrap(), "{{ fail \"run\" }} }}\n---\nyes: #<no value>");
    let arguments = ["manifests", "--image", text, "--format=helm", "--out", path(&chart), ALL_PARTS, "--name=no"];
    offline(STEPS, &[&arguments[..], &["-n", "team-*", "--selector", "a in (on,off)"]].concat()).await.success();
    let values = json!({
        "env": [{"name": "A", "value": text}], "args": [text], "labels": {"on": "1", "app.kubernetes.io/name": "other"},
        "volumes": [{"name": "a", "emptyDir": {}}], "volumeMounts": [{"name": "a", "mountPath": "/a"}],
        "imagePullSecrets": [{"name": "a"}], "nodeSelector": {"a": "b"}, "tolerations": [{"operator": "Exists"}],
        "replicas": 5, "resources": {"limits": {"memory": "1Gi"}},
    });
    let objects = parse(&render(&helm, &chart, &values).await.success());
    let labels = json!({"on": "1", "app.kubernetes.io/name": "no"});
    assert!(objects.iter().all(|object| object["metadata"]["labels"]["on"] == "1"));
    let deployment = of_kind(&objects, "Deployment");
    let (template, pod) = (&deployment["spec"]["template"], &deployment["spec"]["template"]["spec"]);
    let container = &pod["containers"][0];
    assert_eq!([&deployment["metadata"]["namespace"], &container["image"]], ["123", text]);
    assert_eq!([&deployment["spec"]["replicas"], &template["metadata"]["labels"]], [&json!(5), &labels]);
    for field in ["volumes", "imagePullSecrets", "nodeSelector", "tolerations"] {
        assert_eq!(pod[field], values[field]);
    }
    for field in ["env", "volumeMounts"] {
        assert_eq!(container[field], values[field]);
    }
    assert_eq!(container["resources"]["limits"], values["resources"]["limits"]);
    assert_eq!(pod["topologySpreadConstraints"].as_array().unwrap().len(), 2);
    let arguments = container["args"].as_array().unwrap();
    assert_eq!(arguments[2], "--selector=a in (on,off)");
    assert_eq!(arguments[3..], ["--lease-name=no", "--lease-namespace=123", "--namespace=team-*", text]);
    let alert = &of_kind(&objects, "PrometheusRule")["spec"]["groups"][0]["rules"][1];
    assert!(alert["expr"].as_str().unwrap().contains(r#"namespace="123""#));
    assert!(alert["annotations"]["summary"].as_str().unwrap().contains("{{ $labels.kind }}"));
    let rendered = objects.iter().filter(|object| object["kind"] == "CustomResourceDefinition");
    assert!(rendered.map(|crd| &crd["spec"]).eq(crds(STEPS).await.iter().map(|crd| &crd["spec"])));

    for bad in [
        json!({"replica": 1}),
        json!({"namespaces": ["A*"]}),
        json!({"args": ["--namespace=a"]}),
        json!({"env": [{"name": "OPERATOR_SELECTOR"}]}),
    ] {
        let refused = render(&helm, &chart, &bad).await;
        assert!(refused.code == Some(1) && refused.log.contains("schema"), "{refused:#?}");
    }
}

#[tokio::test]
async fn only_its_own_files_are_replaced() {
    let chart = TempDir::new().unwrap();
    generate(WEBHOOKS, "helm", &chart, &[]).await.success();
    fs::copy(chart.path().join("templates/alerts.yaml"), chart.path().join("templates/mine.yaml")).unwrap();
    generate(QUICKSTART, "helm", &chart, &[]).await.success();
    assert!(
        chart.path().join("templates/mine.yaml").exists() && !chart.path().join("templates/webhooks.yaml").exists()
    );

    fs::write(chart.path().join("values.yaml"), "mine").unwrap();
    assert_line(&generate(WEBHOOKS, "helm", &chart, &[]).await.error(), &["values.yaml", "nothing was written"]);
    assert_eq!(fs::read_to_string(chart.path().join("values.yaml")).unwrap(), "mine");
    assert!(!chart.path().join("templates/webhooks.yaml").exists());
}

#[tokio::test]
#[ignore = "needs promtool; .ci/check-metrics runs it"]
async fn promtool_takes_the_alerts_and_they_name_real_metrics() {
    let objects = parse(&offline(QUICKSTART, &["manifests", "--image", "a", ALL_PARTS]).await.success());
    let (rules, file) =
        (of_kind(&objects, "PrometheusRule")["spec"].to_string(), tempfile::NamedTempFile::new().unwrap());
    fs::write(&file, &rules).unwrap();
    Process::spawn("promtool", &["check", "rules", file.path().to_str().unwrap()], None).end().await.success();
    let known = include_str!("../../../docs/reference.md");
    let used: Vec<_> =
        regex::Regex::new(r"(\w+)\{job").unwrap().captures_iter(&rules).map(|it| it[1].to_owned()).collect();
    assert!(used.len() == 6 && used.iter().all(|metric| metric == "up" || known.contains(metric)), "{used:?}");
}
