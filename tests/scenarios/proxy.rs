//! The test proxy does what other scenarios rely on.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, api::WatchEvent};
use operator_core::testing::ControlPlane;
use operator_tests::proxy::{Fault, Proxy};
use serde_json::json;
use tokio::time::timeout;

/// How long to listen for something that must not come.
const QUIET: Duration = Duration::from_millis(400);

type Watch = BoxStream<'static, kube::Result<WatchEvent<ConfigMap>>>;

struct Rig {
    proxy: Proxy,
    client: Client,
    proxied: Api<ConfigMap>,
    direct: Api<ConfigMap>,
}

impl Rig {
    async fn start(plane: &ControlPlane) -> Self {
        let proxy = Proxy::start(plane.config()).await;
        let mut config = proxy.config();
        config.default_retry = false;
        let client = Client::try_from(config).unwrap();
        let direct = Api::default_namespaced(plane.config().try_into().unwrap());
        Self { proxy, proxied: Api::default_namespaced(client.clone()), client, direct }
    }

    async fn watch(&self) -> Watch {
        let version = self.direct.list(&Default::default()).await.unwrap().metadata.resource_version.unwrap();
        let events = self.proxied.watch(&Default::default(), &version).await.unwrap();
        events.filter(|event| std::future::ready(!matches!(event, Ok(WatchEvent::Bookmark(_))))).boxed()
    }

    async fn exists(&self, name: &str) -> bool {
        self.direct.get_opt(name).await.unwrap().is_some()
    }
}

async fn create(api: &Api<ConfigMap>, name: &str) -> kube::Result<ConfigMap> {
    api.create(&Default::default(), &serde_json::from_value(json!({"metadata": {"name": name}})).unwrap()).await
}

async fn added(watch: &mut Watch) -> String {
    match timeout(Duration::from_secs(30), watch.next()).await.unwrap() {
        Some(Ok(WatchEvent::Added(object))) => object.metadata.name.unwrap(),
        other => panic!("expected a new object, got {other:?}"),
    }
}

async fn ends(watch: &mut Watch) -> bool {
    matches!(timeout(Duration::from_secs(30), watch.next()).await, Ok(None | Some(Err(_))))
}

#[tokio::test]
async fn the_proxy_forwards_records_and_misbehaves_on_demand() {
    let plane = ControlPlane::start().await.unwrap();
    forwards_and_records(Rig::start(&plane).await, &plane).await;
    injects_faults(Rig::start(&plane).await).await;
    disturbs_watches(Rig::start(&plane).await).await;
}

async fn forwards_and_records(rig: Rig, plane: &ControlPlane) {
    const PATH: &str = "/api/v1/namespaces/default/configmaps";
    let body = json!({"metadata": {"name": "seen"}, "unknown": 1}).to_string();
    let request = http::Request::post(format!("{PATH}?fieldManager=test"))
        .header("Content-Type", "application/json")
        .header("Accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1");
    let response = rig.client.send(request.body(body.clone().into_bytes().into()).unwrap()).await.unwrap();
    assert!(response.headers()["Warning"].to_str().unwrap().contains("unknown field"));
    let answer = response.into_body().collect_bytes().await.unwrap();
    assert!(String::from_utf8_lossy(&answer).contains("PartialObjectMetadata"));
    let seen = &rig.proxy.requests()[0];
    assert_eq!((&*seen.path, &*seen.query, &seen.body, seen.status), (PATH, "fieldManager=test", &body, Some(201)));
    assert!(seen.is_write() && !seen.is_watch());
    rig.proxy.clear();
    assert!(rig.proxy.requests().is_empty());

    let folder = tempfile::tempdir().unwrap();
    let kubeconfig = folder.path().join("kubeconfig");
    rig.proxy.write_kubeconfig(&kubeconfig);
    let mut kubectl = tokio::process::Command::new(plane.kubectl());
    kubectl.env("KUBECONFIG", kubeconfig).env("HOME", folder.path()).args(["get", "configmap", "seen"]);
    assert!(kubectl.output().await.unwrap().status.success());
    let denied = kubectl.arg("--as=nobody").output().await.unwrap();
    assert!(String::from_utf8_lossy(&denied.stderr).contains("Forbidden"), "{denied:?}");
}

async fn injects_faults(rig: Rig) {
    let inject = |fault| rig.proxy.set_fault(move |_| Some(fault));
    inject(Fault::Status(409));
    assert!(matches!(create(&rig.proxied, "refused").await, Err(kube::Error::Api(status)) if status.is_conflict()));
    inject(Fault::Status(429));
    let response = rig.client.send(http::Request::new(Vec::new().into())).await.unwrap();
    assert_eq!(response.headers()["Retry-After"], "1");
    inject(Fault::Expired);
    assert!(matches!(rig.watch().await.next().await, Some(Ok(WatchEvent::Error(status))) if status.code == 410));
    inject(Fault::Drop);
    assert!(create(&rig.proxied, "dropped").await.is_err() && !rig.exists("dropped").await);
    inject(Fault::LoseReply);
    assert!(create(&rig.proxied, "lost").await.is_err() && rig.exists("lost").await);
    inject(Fault::Hang);
    assert!(timeout(QUIET, create(&rig.proxied, "hung")).await.is_err() && !rig.exists("hung").await);
    inject(Fault::Delay(QUIET));
    let started = Instant::now();
    assert!(create(&rig.proxied, "late").await.is_ok() && started.elapsed() >= QUIET);
    rig.proxy.clear_fault();
    create(&rig.proxied, "plain").await.unwrap();
}

async fn disturbs_watches(rig: Rig) {
    let mut watch = rig.watch().await;
    assert!(rig.proxy.requests()[0].is_watch());
    let delay = Duration::from_secs(1);
    rig.proxy.delay_watches(delay);
    let started = Instant::now();
    for index in 0..20 {
        create(&rig.direct, &format!("delayed-{index}")).await.unwrap();
    }
    let written = Instant::now();
    for index in 0..20 {
        assert_eq!(added(&mut watch).await, format!("delayed-{index}"));
        assert!(started.elapsed() >= delay);
    }
    assert!(written.elapsed() < 5 * delay, "the delays added up");
    rig.proxy.delay_watches(Duration::ZERO);

    rig.proxy.hold_watches(true);
    create(&rig.direct, "held").await.unwrap();
    assert!(timeout(QUIET, watch.next()).await.is_err());
    rig.proxy.hold_watches(false);
    assert_eq!(added(&mut watch).await, "held");

    rig.proxy.silence_open_watches();
    let mut newer = rig.watch().await;
    create(&rig.direct, "unheard").await.unwrap();
    assert_eq!(added(&mut newer).await, "unheard");
    assert!(timeout(QUIET, watch.next()).await.is_err());

    rig.proxy.cut_connections();
    assert!(ends(&mut watch).await && ends(&mut newer).await);

    let mut last = rig.watch().await;
    drop(rig.proxy);
    assert!(ends(&mut last).await);
}
