//! One test's view of the cluster: a namespace, an administrator's access, and a proxy for the operator.

use crate::process::{Ended, Process};
use operator_core::testing::ControlPlane;
use operator_tests::proxy::{Proxy, Seen};
use serde_json::{Value, json};
use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::OnceCell,
};

/// An apiVersion, a kind and its plural.
#[derive(Clone, Copy)]
pub(crate) struct Kind(pub(crate) &'static str, pub(crate) &'static str, pub(crate) &'static str);

pub(crate) const CONFIG_MAP: Kind = Kind("v1", "ConfigMap", "configmaps");
pub(crate) const GREETING: Kind = Kind("example.com/v1", "Greeting", "greetings");
const NAMESPACE: Kind = Kind("v1", "Namespace", "namespaces");

pub(crate) struct World {
    pub(crate) namespace: String,
    pub(crate) proxy: Proxy,
    plane: Arc<ControlPlane>,
    client: kube::Client,
    folder: TempDir,
}

impl World {
    pub(crate) async fn new() -> Self {
        static SHARED: OnceCell<Arc<ControlPlane>> = OnceCell::const_new();
        Self::on(SHARED.get_or_init(async || ControlPlane::start().await.unwrap().into()).await.clone()).await
    }

    /// On a control plane of its own, for a test that changes what others rely on.
    pub(crate) async fn apart() -> Self {
        Self::on(ControlPlane::start().await.unwrap().into()).await
    }

    /// The same, with more flags for the API server.
    pub(crate) async fn with_server_flags(flags: &[String]) -> Self {
        Self::on(ControlPlane::start_with_server_flags(flags).await.unwrap().into()).await
    }

    /// Another namespace of the same cluster.
    pub(crate) async fn beside(&self) -> Self {
        Self::on(self.plane.clone()).await
    }

    async fn on(plane: Arc<ControlPlane>) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let namespace = format!("test-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let mut config = plane.config();
        config.default_namespace.clone_from(&namespace);
        let (proxy, client) = (Proxy::start(config.clone()).await, config.try_into().unwrap());
        let world = Self { namespace, proxy, plane, client, folder: TempDir::new().unwrap() };
        world.proxy.write_kubeconfig(&world.proxy_kubeconfig());
        world.create(NAMESPACE, &world.namespace, json!({})).await;
        world
    }

    pub(crate) fn plane(&self) -> &ControlPlane {
        &self.plane
    }

    pub(crate) fn proxy_kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    /// Applies the example's `rbac`, and returns a kubeconfig for its ServiceAccount.
    pub(crate) async fn confine(&self, example: &str, scope: &[&str]) -> PathBuf {
        let arguments = [&["rbac", "--install-namespace", &self.namespace, "--name", &self.namespace], scope].concat();
        self.apply_text(&crate::process::offline(example, &arguments).await.success(), &[]).await;
        self.kubeconfig_of(&self.namespace)
    }

    /// For a ServiceAccount in the test's namespace.
    pub(crate) fn kubeconfig_of(&self, account: &str) -> PathBuf {
        let path = self.folder.path().join("confined");
        self.proxy.write_kubeconfig_as(&path, Some(&format!("system:serviceaccount:{}:{account}", self.namespace)));
        path
    }

    /// Runs `kubectl apply` on a text, where a warning is an error.
    pub(crate) async fn apply_text(&self, text: &str, flags: &[&str]) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let arguments = [&["apply", "--warnings-as-errors", "-f", file.path().to_str().unwrap()], flags].concat();
        Process::spawn(self.plane.kubectl(), &arguments, Some(self.plane.kubeconfig())).end().await.success()
    }

    /// Runs one of an example's commands, with the test's namespace as the default.
    pub(crate) async fn command(&self, example: &str, arguments: &[&str]) -> Ended {
        Process::spawn(example, arguments, Some(&self.proxy_kubeconfig())).end().await
    }

    pub(crate) async fn kubectl(&self, arguments: &[&str]) -> String {
        let arguments = [&["-n", &self.namespace], arguments].concat();
        Process::spawn(self.plane.kubectl(), &arguments, Some(self.plane.kubeconfig())).end().await.success()
    }

    /// The operator's requests, watches aside, whose path has `part`.
    pub(crate) fn requests(&self, part: &str) -> Vec<Seen> {
        self.proxy.requests().into_iter().filter(|seen| seen.path.contains(part) && !seen.is_watch()).collect()
    }

    pub(crate) async fn create(&self, kind: Kind, name: &str, mut object: Value) {
        (object["apiVersion"], object["kind"], object["metadata"]["name"]) =
            (kind.0.into(), kind.1.into(), name.into());
        self.send("POST", kind, "", object).await.unwrap();
    }

    /// A merge patch. `name` may end in `/status`.
    pub(crate) async fn patch(&self, kind: Kind, name: &str, patch: Value) {
        self.send("PATCH", kind, name, patch).await.unwrap();
    }

    pub(crate) async fn delete(&self, kind: Kind, name: &str) {
        self.send("DELETE", kind, name, json!({"propagationPolicy": "Background"})).await.unwrap();
    }

    /// Null if there is none.
    pub(crate) async fn get(&self, kind: Kind, name: &str) -> Value {
        match self.send("GET", kind, name, Value::Null).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Value::Null,
            found => found.unwrap(),
        }
    }

    pub(crate) async fn list(&self, kind: Kind) -> Vec<Value> {
        serde_json::from_value(self.get(kind, "").await["items"].take()).unwrap()
    }

    pub(crate) async fn wait_for(&self, kind: Kind, name: &str, condition: impl Fn(&Value) -> bool) -> Value {
        let look = async || Some(self.get(kind, name).await).filter(|object| !object.is_null() && condition(object));
        eventually(&format!("{} {name} passes the condition", kind.1), look).await
    }

    /// Waits for a `Ready` condition of this status in the newest generation.
    pub(crate) async fn wait_ready(&self, kind: Kind, name: &str, status: &str) -> Value {
        self.wait_for(kind, name, |object| {
            ready(object)["status"] == status
                && object["status"]["observedGeneration"] == object["metadata"]["generation"]
        })
        .await
    }

    pub(crate) async fn wait_gone(&self, kind: Kind, name: &str) {
        eventually(&format!("{} {name} is gone", kind.1), async || self.get(kind, name).await.as_null()).await;
    }

    async fn send(&self, method: &str, Kind(api, kind, plural): Kind, name: &str, body: Value) -> kube::Result<Value> {
        let root = if api.contains('/') { "apis" } else { "api" };
        let is_global = matches!(kind, "Namespace" | "PersistentVolume" | "StorageClass");
        let scope = if is_global { String::new() } else { format!("namespaces/{}/", self.namespace) };
        let request = http::Request::builder()
            .method(method)
            .uri(format!("/{root}/{api}/{scope}{plural}/{name}").trim_end_matches('/'))
            .header("content-type", if method == "PATCH" { "application/merge-patch+json" } else { "application/json" })
            .header("user-agent", "test")
            .body(if body.is_null() { Vec::new() } else { body.to_string().into() });
        self.client.request(request.unwrap()).await
    }
}

/// The `Ready` condition; null if there is none.
pub(crate) fn ready(object: &Value) -> &Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == "Ready").unwrap_or(&Value::Null)
}

pub(crate) fn sample(example: &str) -> String {
    format!("{}/{example}/sample.yaml", env!("CARGO_MANIFEST_DIR"))
}

/// Looks until there is something to see. The limit is far below the hour of `NO_RETRIES`.
pub(crate) async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(began.elapsed() < Duration::from_secs(120), "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(40)).await;
    }
}

/// The whole reply of an operator's own port.
pub(crate) async fn http_get(address: &str, path: &str) -> String {
    let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    stream.read_to_string(&mut reply).await.unwrap();
    reply
}
