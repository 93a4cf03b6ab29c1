//! The local control plane: it serves, survives a restart, and leaves nothing behind.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use operator_core::testing::ControlPlane;
use serde_json::{Value, json};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const WIDGETS: &str = "/apis/plane.example.com/v1/namespaces/default/widgets";

fn crd(plural: &str, kind: &str) -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.plane.example.com") },
        "spec": {
            "group": "plane.example.com",
            "scope": "Namespaced",
            "names": { "plural": plural, "kind": kind, "singular": kind.to_lowercase(), "listKind": format!("{kind}List") },
            "versions": [
                { "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": { "type": "object" } } },
            ],
        },
    })
}

async fn call(client: &Client, method: &str, path: &str, body: Value) -> kube::Result<Value> {
    let request = http::Request::builder().method(method).uri(path).header("Content-Type", "application/json");
    client.request(request.body(body.to_string().into_bytes()).unwrap()).await
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < Duration::from_secs(20), "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// The ids of the processes whose command line holds `text`.
fn processes_with(text: &str) -> Vec<String> {
    let listing = Command::new("ps").args(["-A", "-ww", "-o", "pid=,args="]).output().unwrap().stdout;
    let listing = String::from_utf8_lossy(&listing);
    let lines = listing.lines().filter(|line| line.contains(text));
    lines.filter_map(|line| line.split_whitespace().next().map(str::to_owned)).collect()
}

fn folder_of(plane: &ControlPlane) -> String {
    plane.kubeconfig().parent().unwrap().display().to_string()
}

/// The IP addresses, in the kernel's hex, on which these processes listen.
#[cfg(target_os = "linux")]
fn listening_addresses(processes: &[String]) -> Vec<String> {
    let open_files: Vec<_> = processes
        .iter()
        .flat_map(|id| fs::read_dir(format!("/proc/{id}/fd")).into_iter().flatten().flatten())
        .filter_map(|file| fs::read_link(file.path()).ok())
        .collect();
    let sockets = ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default());
    let sockets = sockets.concat();
    let rows = sockets.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| row[3] == "0A" && open_files.contains(&format!("socket:[{}]", row[9]).into()))
        .map(|row| row[1].split(':').next().unwrap().to_owned())
        .collect()
}

#[tokio::test]
async fn serves_on_loopback_keeps_data_over_a_restart_and_goes_when_dropped() {
    let plane = ControlPlane::start().await.unwrap();
    let folder = folder_of(&plane);
    assert_eq!(fs::metadata(plane.kubeconfig()).unwrap().permissions().mode() & 0o777, 0o600);
    #[cfg(target_os = "linux")]
    {
        let mut addresses = listening_addresses(&processes_with(&folder));
        addresses.dedup();
        assert_eq!(addresses, [format!("{:08X}", u32::from_ne_bytes([127, 0, 0, 1]))]);
    }

    let kubectl = |args: &str| {
        let mut command = Command::new(plane.kubectl());
        command.env("KUBECONFIG", plane.kubeconfig()).env("HOME", &folder).args(args.split(' ')).output().unwrap()
    };
    assert!(kubectl("create configmap kept").status.success());
    assert!(String::from_utf8_lossy(&kubectl("get configmaps --as=nobody").stderr).contains("Forbidden"));

    let before = processes_with(&format!("{folder}/tokens.csv"));
    plane.restart_api_server().await.unwrap();
    assert!(processes_with(&format!("{folder}/tokens.csv")).iter().all(|id| !before.contains(id)));
    Api::<ConfigMap>::default_namespaced(plane.config().try_into().unwrap()).get("kept").await.unwrap();

    assert!(!processes_with(&folder).is_empty());
    drop(plane);
    assert!(!Path::new(&folder).exists());
    eventually("the processes are gone", async || processes_with(&folder).is_empty()).await;
}

#[test]
fn installs_crds_from_any_runtime_and_collects_their_garbage() {
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let plane = runtime().block_on(sendable(ControlPlane::start())).unwrap();
    let widgets = [crd("widgets", "Widget")];
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| runtime().block_on(sendable(plane.install_crds(&widgets))).unwrap());
        }
    });
    runtime().block_on(async {
        let client = Client::try_from(plane.config()).unwrap();
        let widget = json!({"apiVersion": "plane.example.com/v1", "kind": "Widget", "metadata": {"name": "owner"}});
        let owner = call(&client, "POST", WIDGETS, widget).await.unwrap();

        let controller_manager = || processes_with(&plane.kubeconfig().display().to_string());
        let before = controller_manager();
        plane.install_crds(&widgets).await.unwrap();
        assert_eq!(controller_manager(), before, "a known CRD restarts nothing");
        assert_eq!(plane.has_controller_manager(), !before.is_empty());

        if plane.has_controller_manager() {
            let uid = &owner["metadata"]["uid"];
            let reference = json!({"apiVersion": owner["apiVersion"], "kind": "Widget", "name": "owner", "uid": uid});
            let child = json!({"metadata": {"name": "child", "ownerReferences": [reference]}});
            call(&client, "POST", CONFIG_MAPS, child).await.unwrap();
            call(&client, "DELETE", &format!("{WIDGETS}/owner"), json!({})).await.unwrap();
            let maps = Api::<ConfigMap>::default_namespaced(client.clone());
            eventually("the child is collected", async || maps.get_opt("child").await.unwrap().is_none()).await;
        } else {
            eprintln!("garbage collection is not checked: these programs include no kube-controller-manager");
        }

        call(&client, "DELETE", &format!("{CRDS}/widgets.plane.example.com"), json!({})).await.unwrap();
        plane.install_crds(&widgets).await.unwrap();
        call(&client, "GET", WIDGETS, json!({})).await.unwrap();

        for (bad, expected) in [
            (crd("gadgets", "Widget"), "the names of the CRD gadgets.plane.example.com clash"),
            (crd("gizmos", "no kind"), "cannot install the CRD gizmos.plane.example.com"),
            (json!([]), "without metadata.name"),
        ] {
            let error = plane.install_crds(&[bad]).await.unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
        plane.install_crds(&[crd("gadgets", "Gadget")]).await.unwrap();
    });
}

/// Compiles only for a future that a task may hold.
fn sendable<F: Future + Send>(future: F) -> F {
    future
}

#[tokio::test]
async fn a_failed_start_quotes_the_log() {
    let error = ControlPlane::start_with_server_flags(["--no-such-flag"]).await.unwrap_err().to_string();
    assert!(error.starts_with("kube-apiserver stopped") && error.contains("unknown flag: --no-such-flag"), "{error}");
}
