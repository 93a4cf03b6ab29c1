//! /healthz, /readyz and /metrics of a running process.

use crate::{
    replica::{Replica, Timing, cluster, exchange, give_work},
    support::{Journal, Widget, config_map, only, prepare, start, widget},
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResourceExt, api::Patch};
use operator_core::{prelude::*, testing::Harness};
use operator_tests::proxy::Fault;
use serde_json::{Value, json};
use std::{
    collections::BTreeSet,
    process::Command,
    time::{Duration, Instant},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const DASHBOARD: &str = include_str!("../../docs/grafana-dashboard.json");
const MANUAL: &str = include_str!("../../docs/reference.md");

async fn listening(test: &Harness, role: &str) -> Replica {
    let replica = Replica::start(test, Timing::Default, &["--listen", "127.0.0.1:0"]).await;
    replica.wait_for_reply(test, "/readyz", 200, role).await;
    replica
}

/// The metrics of a leader with one success, one failure and one handler at work.
async fn metrics_after_work(test: &Harness) -> String {
    let replica = listening(test, "leader").await;
    test.apply(&config_map("one-object", json!({}))).await;
    give_work(test, "failing").await;
    give_work(test, "gated").await;
    replica.wait_for(test, "gated begins").await;
    for sample in [r#""create",outcome="succeeded"} 1"#, r#""failing",outcome="failed"} 1"#, r#"method="PATCH""#] {
        replica.wait_for_reply(test, "/metrics", 200, sample).await;
    }
    replica.get(test, "/metrics").await.1
}

fn sample(metrics: &str, series: &str) -> f64 {
    let line = metrics.lines().find(|line| line.starts_with(series));
    line.unwrap_or_else(|| panic!("no {series} in\n{metrics}")).rsplit(' ').next().unwrap().parse().unwrap()
}

fn queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    targets.map(|target| target["expr"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn metrics_tell_of_handlers_queue_requests_and_watches_but_name_no_object() {
    let test = cluster().await;
    let metrics = metrics_after_work(&test).await;
    let value = |series| sample(&metrics, series);
    assert_eq!(value(r#"operator_handler_duration_seconds_count{kind="ConfigMap",handler="create"}"#), 1.0);
    assert_eq!(value(r#"operator_handler_runs_total{kind="ConfigMap",handler="busy",outcome="failed"}"#), 0.0);
    assert!(value(r#"rest_client_requests_total{code="201",method="POST"}"#) >= 1.0);
    assert_eq!([value("leader_election_master_status"), value(r#"operator_watch_up{kind="ConfigMap"}"#)], [1.0; 2]);
    assert!(value("workqueue_adds_total") >= 3.0 && value("workqueue_queue_duration_seconds_count") >= 3.0);
    assert!(value("operator_active_workers") >= 1.0 && value("operator_watch_age_seconds") > 0.0);
    assert!(!metrics.contains("one-object") && !metrics.contains(test.namespace()));
}

#[tokio::test]
async fn the_dashboard_and_the_manual_name_the_metrics_that_are_served() {
    let metrics = metrics_after_work(&cluster().await).await;
    let samples = metrics.lines().filter(|line| !line.starts_with('#'));
    let served: BTreeSet<_> = samples.filter_map(|line| line.split(['{', ' ']).next()).collect();
    for query in queries() {
        // Every metric in a query is narrowed to the chosen job, so a brace follows its name.
        let before_braces = query.split('{').rev().skip(1);
        let names: Vec<_> = before_braces.filter_map(|text| text.rsplit(['(', ' ']).next()).collect();
        assert!(!names.is_empty() && names.iter().all(|name| served.contains(name)), "{query}");
    }
    let declared = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let section = MANUAL.split("\n## ").find(|section| section.starts_with("Metrics")).unwrap();
    let documented = section.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    // This operator has no rollout and no shards. The tests of those read their metrics.
    assert_eq!(
        BTreeSet::from_iter(declared.chain(["operator_rollout_objects", "operator_shard_slot"])),
        documented.collect()
    );
}

#[tokio::test]
#[ignore = "needs promtool, which .ci/check-metrics installs"]
async fn promtool_accepts_the_metrics_and_the_dashboards_queries() {
    let folder = tempfile::tempdir().unwrap();
    let (metrics, rules) = (folder.path().join("metrics"), folder.path().join("rules.json"));
    std::fs::write(&metrics, metrics_after_work(&cluster().await).await).unwrap();
    let as_rule = |(at, query): (usize, &String)| json!({"record": format!("query_{at}"), "expr": query.replace("$__rate_interval", "5m")});
    let recorded: Vec<_> = queries().iter().enumerate().map(as_rule).collect();
    std::fs::write(&rules, json!({"groups": [{"name": "dashboard", "rules": recorded}]}).to_string()).unwrap();
    for arguments in [&["check", "metrics"][..], &["check", "rules", rules.to_str().unwrap()]] {
        let output = Command::new("promtool").args(arguments).stdin(std::fs::File::open(&metrics).unwrap()).output();
        let output = output.expect("promtool is on the PATH");
        assert!(output.status.success(), "{output:?}");
    }
}

#[tokio::test]
async fn a_standby_is_ready_and_says_that_it_does_not_lead() {
    let test = cluster().await;
    let _leader = listening(&test, "leader").await;
    let standby = listening(&test, "standby").await;
    let metrics = standby.get(&test, "/metrics").await.1;
    assert_eq!([sample(&metrics, "leader_election_master_status"), sample(&metrics, "operator_watch_up")], [0.0, 1.0]);
}

#[tokio::test]
async fn an_outage_makes_a_replica_unready_but_not_dead() {
    let test = cluster().await;
    let replica = listening(&test, "leader").await;
    replica.proxy.set_fault(|_| Some(Fault::Drop));
    replica.proxy.cut_connections();
    replica.wait_for_reply(&test, "/readyz", 503, "cannot watch configmaps").await;
    assert_eq!(replica.get(&test, "/healthz").await.0, 200);
    let metrics = replica.get(&test, "/metrics").await.1;
    assert_eq!(sample(&metrics, "operator_watch_up"), 0.0);
    assert!(sample(&metrics, r#"rest_client_requests_total{code="<error>",method="GET"}"#) >= 1.0);
    replica.proxy.clear_fault();
    replica.wait_for_reply(&test, "/readyz", 200, "").await;
}

#[tokio::test]
async fn slow_clients_hold_up_nobody_and_are_sent_away() {
    let test = cluster().await;
    let replica = listening(&test, "leader").await;
    let (address, mut slow) = (replica.address(&test).await, Vec::new());
    for _ in 0..150 {
        let mut stream = TcpStream::connect(&address).await.unwrap();
        stream.write_all(b"GET /healthz HT").await.unwrap();
        slow.push(stream);
    }
    let asked = Instant::now();
    assert_eq!(replica.get(&test, "/healthz").await.0, 200);
    assert!(asked.elapsed() < Duration::from_secs(3), "it waited for the header timeout");
    for (mut stream, limit) in [(slow.remove(0), 2), (slow.pop().unwrap(), 15)] {
        let closed = tokio::time::timeout(Duration::from_secs(limit), stream.read_to_end(&mut Vec::new())).await;
        assert!(closed.is_ok(), "still open after {limit} s");
    }
}

#[tokio::test]
async fn wrong_requests_and_addresses_get_a_clear_answer() {
    let test = cluster().await;
    let replica = listening(&test, "leader").await;
    let address = replica.address(&test).await;
    for (request, code) in [("GET / HTTP/1.1", 404), ("POST /metrics HTTP/1.1", 405), ("nonsense", 400)] {
        assert_eq!(exchange(&address, &format!("{request}\r\n\r\n")).await.0, code);
    }
    for unusable in [&address, "8080"] {
        let mut second = Replica::start(&test, Timing::Default, &["--listen", unusable]).await;
        assert_eq!(second.exit(&test).await.code(), Some(1));
        assert!(second.log().contains(&format!("error: cannot listen on {unusable:?}")));
    }
}

/// Asks the operator that a harness runs.
async fn ask(test: &Harness, path: &str) -> (u16, Value) {
    let log = test.log();
    let port = log.rsplit_once("address=127.0.0.1:").unwrap().1.split(|c: char| !c.is_ascii_digit()).next().unwrap();
    let (code, body) = exchange(&format!("127.0.0.1:{port}"), &format!("GET {path} HTTP/1.1\r\n\r\n")).await;
    (code, serde_json::from_str(&body).unwrap())
}

#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "serving.example.com", version = "v1", kind = "Dial", namespaced, status = "DialStatus")]
struct DialSpec {}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct DialStatus {}

#[on_create]
async fn turn(_dial: &Dial) {}

#[tokio::test]
async fn readyz_shows_the_cure_for_a_paused_kind() {
    let operator = only!(turn).listen("127.0.0.1:0");
    let (mut test, _) = prepare(operator.clone()).await;
    let crds = Api::<CustomResourceDefinition>::all(test.client());
    let without_state = Patch::Merge(json!({"spec": {"versions": Dial::crd().spec.versions}}));
    crds.patch(Dial::crd_name(), &Default::default(), &without_state).await.unwrap();
    test.run().await;
    let shows_cure = async || {
        let (code, body) = ask(&test, "/readyz").await;
        code == 503 && body["problems"][0].as_str().is_some_and(|problem| problem.contains("`crd` command"))
    };
    test.wait_until("/readyz shows the cure", shows_cure).await;
    assert_eq!(ask(&test, "/healthz").await.0, 200);
    test.set_operator(operator).await;
    test.wait_until("it is ready", async || ask(&test, "/readyz").await.0 == 200).await;
}

#[probe]
async fn pool(journal: State<Journal>) -> Result<u32> {
    journal.check("the pool").map(|()| 4)
}

#[tokio::test]
async fn both_routes_show_a_probes_value_and_fail_with_it() {
    let (mut test, journal) = prepare(only!(pool).listen("127.0.0.1:0")).await;
    test.run().await;
    for route in ["/healthz", "/readyz"] {
        let well = json!({"ok": true, "role": "standalone", "problems": [], "probes": {"pool": 4}});
        assert_eq!(ask(&test, route).await, (200, well));
        journal.close("the pool");
        let (code, body) = ask(&test, route).await;
        assert_eq!((code, &body["problems"]), (503, &json!(["the probe pool failed: the pool is closed"])));
        ask(&test, route).await;
        journal.open("the pool");
    }
    let warnings = test.log().matches("/healthz fails: the probe pool failed: the pool is closed").count();
    assert_eq!(warnings, 2, "one for each time that it began to fail:\n{}", test.log());
}

#[on_create]
#[on_delete]
async fn both_ends(_: &Widget) {}

#[child]
fn own_map(_: &Widget) -> k8s_openapi::api::core::v1::ConfigMap {
    Default::default()
}

#[tokio::test]
async fn our_own_writes_queue_no_reconcile() {
    let (test, _) = start(only![both_ends, own_map].listen("127.0.0.1:0")).await;
    test.apply(&widget("a", json!({}))).await;
    test.wait_ready::<Widget>("a").await;
    test.settle().await;
    let log = test.log();
    let address = log.split("address=").nth(1).unwrap().split_whitespace().next().unwrap();
    let metrics = exchange(address, "GET /metrics HTTP/1.1\r\nHost: operator\r\n\r\n").await.1;
    assert!(metrics.contains("workqueue_adds_total{name=\"test.example.com\"} 1\n"), "{metrics}");
}
