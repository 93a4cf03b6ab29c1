//! The `rbac` and `manifests` commands.

use crate::{
    process::*,
    world::{GREETING, World, sample},
};
use serde_json::{Value, json};

async fn objects(example: &str, arguments: &[&str]) -> Vec<Value> {
    serde_saphyr::from_multiple(&offline(example, arguments).await.success()).unwrap()
}

/// Each rule as one line, like `Role a: get,list pods`.
async fn rules(example: &str, flags: &[&str]) -> Vec<String> {
    let words = |list: &Value| {
        list.as_array().into_iter().flatten().map(|word| word.as_str().unwrap()).collect::<Vec<_>>().join(",")
    };
    let roles = objects(example, &[&["rbac"], flags].concat()).await;
    let lines = roles.iter().flat_map(|role| {
        let place = role["metadata"]["namespace"].as_str().unwrap_or("cluster");
        let line = move |rule: &Value| {
            format!(
                "{place}: {} {} {}",
                words(&rule["verbs"]),
                words(&rule["resources"]),
                words(&rule["resourceNames"])
            )
        };
        role["rules"].as_array().into_iter().flatten().map(line)
    });
    lines.map(|line| line.trim_end().to_owned()).collect()
}

#[tokio::test]
async fn the_rights_are_those_that_the_signatures_call_for() {
    let cluster_wide = [
        "cluster: create,delete,get,list,patch,watch configmaps",
        "cluster: create,patch events",
        "cluster: get customresourcedefinitions greetings.example.com",
        "cluster: get,list,patch,watch greetings",
        "cluster: update greetings/finalizers",
        "cluster: patch greetings/status",
        "default: create leases",
        "default: get,update leases greetings.example.com",
    ];
    assert_eq!(rules(QUICKSTART, &[]).await, cluster_wide);
    let as_roles = rules(QUICKSTART, &["-n", "a", "-n", "b"]).await;
    assert!(as_roles.iter().all(|rule| rule.starts_with("a: ") || rule.starts_with("b: ")), "{as_roles:?}");
    assert_eq!(rules(ANY_KIND, &[]).await, ["cluster: list,watch secrets", "cluster: list,watch *"]);
    assert!(rules(STEPS, &["-n", "a"]).await.contains(&"cluster: get persistentvolumes".to_owned()));
}

#[tokio::test]
async fn those_rights_are_enough_to_lead_and_a_missing_one_is_named_at_start_up() {
    let world = World::new().await;
    let operator = launch(&world, QUICKSTART, Launch { with_lease: true, ..Launch::default() }).await;
    world.kubectl(&["apply", "-f", &sample("quickstart")]).await;
    world.wait_ready(GREETING, "world", "True").await;
    assert_eq!(lines(&operator.stop().await, &["lacks these rights"]), 0);

    let kubeconfig = world.confine(QUICKSTART, &["-n", &world.namespace]).await;
    let patch =
        r#"[{"op": "replace", "path": "/rules/0/verbs", "value": ["get", "list", "watch", "create", "patch"]}]"#;
    world.kubectl(&["patch", "role", &world.namespace, "--type=json", "-p", patch]).await;
    let operator = Process::spawn(QUICKSTART, &["run", "-n", &world.namespace], Some(&kubeconfig));
    operator
        .wait_for_log(&format!(
            "lacks these rights: delete configmaps in {}. Apply the output of its `rbac`",
            world.namespace
        ))
        .await;
}

#[tokio::test]
async fn the_manifests_apply_cleanly_at_the_restricted_level() {
    // Webhook configurations that nobody serves would disturb other tests.
    let world = World::apart().await;
    let levels = ["pod-security.kubernetes.io/enforce=restricted", "pod-security.kubernetes.io/warn=restricted"];
    world.kubectl(&[&["label", "namespace", &world.namespace][..], &levels].concat()).await;
    for example in [QUICKSTART, STEPS, JOB_WATCHER, TIMERS, INDEXES, ANY_KIND, WEBHOOKS] {
        let arguments = ["manifests", "--image", "example.com/operator:1", "--install-namespace", &world.namespace];
        let text = offline(example, &arguments).await.success();
        world.apply_text(&text, &[]).await;
        // Enforcement judges pods, and no controller here makes any.
        let printed: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
        let spec = &printed.iter().find(|object| object["kind"] == "Deployment").unwrap()["spec"]["template"]["spec"];
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec});
        world.apply_text(&pod.to_string(), &["--dry-run=server"]).await;

        // OpenShift refuses a user that it has not assigned.
        assert_eq!(spec["securityContext"].get("runAsUser"), None);
        let container = &spec["containers"][0];
        assert_eq!(container["args"][1], "--listen=[::]:8080");
        assert_eq!(
            [&container["livenessProbe"]["httpGet"]["path"], &container["readinessProbe"]["httpGet"]["path"]],
            ["/healthz", "/readyz"]
        );
        // The binary takes its own arguments, and gets as far as looking for a cluster.
        let arguments = container["args"].as_array().unwrap().iter().map(|argument| {
            argument.as_str().unwrap().replace("[::]:8080", "127.0.0.1:0").replace("[::]", "127.0.0.1")
        });
        let arguments: Vec<_> = arguments.collect();
        assert!(
            offline(example, &Vec::from_iter(arguments.iter().map(String::as_str)))
                .await
                .error()
                .contains("no cluster is configured")
        );
    }
    let installed = world
        .kubectl(&["get", "validatingwebhookconfigurations,mutatingwebhookconfigurations,services", "-o", "name"])
        .await;
    assert_eq!(installed.lines().count(), 3, "{installed}");
    let strategies = world.kubectl(&["get", "crds", "-o", "jsonpath={.items[*].spec.conversion.strategy}"]).await;
    assert!(strategies.contains("Webhook"));
}

#[tokio::test]
async fn values_from_flags_stay_strings() {
    let world = World::new().await;
    for image in ["yes", "1e3", "a: b #c", "x\n---\nkind: Secret"] {
        let arguments = [
            "manifests",
            "--image",
            image,
            "--name",
            "no",
            "--install-namespace",
            &world.namespace,
            "-n",
            "123",
            "--selector",
            "a in (on,off)",
        ];
        let printed = world
            .apply_text(&offline(QUICKSTART, &arguments).await.success(), &["--dry-run=client", "-o", "json"])
            .await;
        let items = serde_json::from_str::<Value>(&printed).unwrap()["items"].take();
        let deployment = items.as_array().unwrap().last().unwrap();
        let container = &deployment["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(
            [&deployment["metadata"]["name"], &container["image"], &items[2]["metadata"]["namespace"]],
            ["no", image, "123"]
        );
        assert_eq!(container["args"].as_array().unwrap()[2..], ["--namespace=123", "--selector=a in (on,off)"]);
    }
}
