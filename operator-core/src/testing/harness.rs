//! The test kit: a namespace, the CRDs and a running operator for one test.

use super::{ControlPlane, apply::apply, log::Log, running::Running};
use crate::{
    Operator,
    api::{
        connection::{Access, Connection},
        objects::Objects,
    },
    explain,
    files::parse_objects,
    model::{
        canonical::to_value,
        conditions, json,
        kind::{Kind, KindRef, decode},
        object::Key,
    },
    run::report::{Observer, Report},
};
use k8s_openapi::api::core::v1::Event;
use kube::core::params::{DeleteParams, Patch, PatchParams};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use std::{fmt::Display, sync::Arc, time::Duration};
use tokio::{sync::OnceCell, time::Instant};

/// One test's own namespace on a real control plane, with the operator's CRDs installed and the operator running.
///
/// The tests of a process share the control plane, and can run in parallel. Methods panic when they fail, and a wait
/// that times out shows the object, its `explain` and the operator's log.
///
/// ```no_run
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # use operator_core::{prelude::*, testing::Harness};
/// #[on_create]
/// async fn greet(_map: &ConfigMap, edit: Edit<ConfigMap>) {
///     edit.set_label("greeted", "yes");
/// }
///
/// # async fn test() {
/// let mut test = Harness::start(Operator::new("greeter.example.com")).await;
/// test.apply_yaml("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}").await;
/// test.wait_for("a", |map: &ConfigMap| map.labels().contains_key("greeted")).await;
/// test.restart().await;
/// test.settle().await;
/// assert_eq!(test.ran("a"), ["greet"]);
/// # }
/// ```
pub struct Harness {
    operator: Operator,
    plane: Option<Arc<ControlPlane>>,
    config: kube::Config,
    admin: Arc<Connection>,
    namespace: String,
    running: Option<Running>,
    #[cfg(feature = "webhooks")]
    webhooks: super::webhooks::Installed,
    reports: Arc<Mutex<Vec<Report>>>,
    log: Log,
    timeout: Duration,
    delay_scale: f64,
    uses_lease: bool,
}

impl Observer for Mutex<Vec<Report>> {
    fn attempted(&self, report: &Report) {
        self.lock().push(report.clone());
    }
}

#[track_caller]
fn must<T>(what: &str, result: Result<T, impl Display>) -> T {
    result.unwrap_or_else(|error| panic!("cannot {what}: {error}"))
}

impl Harness {
    /// Prepares everything, and starts `operator` in the test's namespace.
    pub async fn start(operator: Operator) -> Self {
        let mut test = Self::prepare(operator).await;
        test.run().await;
        test
    }

    /// Prepares everything, but does not [`run`](Self::run) the operator yet.
    ///
    /// An existing cluster is used only if `OPERATOR_TEST_KUBECONFIG` names its kubeconfig.
    pub async fn prepare(operator: Operator) -> Self {
        static PLANE: OnceCell<Result<Arc<ControlPlane>, crate::OperatorError>> = OnceCell::const_new();
        if let Some(path) = std::env::var_os("OPERATOR_TEST_KUBECONFIG") {
            let file = must("read OPERATOR_TEST_KUBECONFIG", kube::config::Kubeconfig::read_from(path));
            let config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await;
            return Self::prepare_with(operator, None, must("use OPERATOR_TEST_KUBECONFIG", config)).await;
        }
        let plane = PLANE.get_or_init(async || ControlPlane::start().await.map(Arc::new)).await;
        Self::prepare_on(must("start a control plane", plane.clone()), operator).await
    }

    /// The same on a control plane of your own, for a test that would disturb the others.
    pub async fn prepare_on(plane: impl Into<Arc<ControlPlane>>, operator: Operator) -> Self {
        let plane = plane.into();
        Self::prepare_with(operator, Some(plane.clone()), plane.config()).await
    }

    async fn prepare_with(operator: Operator, plane: Option<Arc<ControlPlane>>, mut config: kube::Config) -> Self {
        let blueprint = must("use this operator", operator.blueprint());
        let namespace = format!("test-{:08x}", fastrand::u32(..));
        config.default_namespace.clone_from(&namespace);
        let admin =
            Connection::new(Access::Config(Box::new(config.clone())), blueprint.names, &Default::default()).await;
        let (admin, timeout) = (must("connect", admin), Duration::from_secs(60));
        let mut test = Self {
            operator: operator.clone(),
            plane,
            config,
            admin,
            namespace,
            running: None,
            #[cfg(feature = "webhooks")]
            webhooks: Default::default(),
            reports: Arc::default(),
            log: Log::default(),
            timeout,
            delay_scale: 1.0,
            uses_lease: false,
        };
        test.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": test.namespace}})).await;
        test.set_operator(operator).await;
        test
    }

    /// Installs the CRDs of another build of the operator, which the next [`run`](Self::run) starts.
    pub async fn set_operator(&mut self, operator: Operator) {
        let crds = must("use this operator", operator.blueprint().and_then(|blueprint| blueprint.definitions()));
        match &self.plane {
            Some(plane) => must("install the CRDs", plane.install_crds(&crds).await),
            None => {
                for crd in &crds {
                    self.apply(crd).await;
                    let served = format!(
                        "{}/{}",
                        json::text(&crd["spec"]["group"]),
                        json::text(&crd["spec"]["versions"][0]["name"])
                    );
                    let is_served = async || {
                        crate::api::discovery::resources(&self.admin, &served).await.is_ok_and(|listed| {
                            listed.iter().any(|resource| crd["spec"]["names"]["plural"] == resource.name)
                        })
                    };
                    self.wait_until("the CRD is served", is_served).await;
                }
            }
        }
        self.operator = operator;
    }

    /// Multiplies the delays of retries and waits from the next start on: with 0.01, five minutes take three seconds.
    pub fn scale_delays(&mut self, factor: f64) {
        self.delay_scale = factor;
    }

    /// Has the operator compete for its Lease from the next start on; otherwise it is standalone.
    /// [`run`](Self::run) then waits until it leads.
    pub fn use_lease(&mut self) {
        self.uses_lease = true;
    }

    /// How long each wait may take. The default is a minute.
    pub fn set_timeout(&mut self, limit: Duration) {
        self.timeout = limit;
    }

    /// Starts the operator. It serves the test's namespace and uses the test's cluster, unless it was told otherwise.
    pub async fn run(&mut self) {
        assert!(self.running.is_none(), "the operator is already running");
        let mut operator = self.operator.clone();
        let options = &mut operator.options;
        if matches!(options.access, Access::Inferred) {
            options.access = Access::Config(Box::new(self.config()));
        }
        if options.namespaces.is_empty() && options.namespace_labels.is_empty() {
            options.namespaces = vec![self.namespace.clone()];
        }
        options.election.standalone = !self.uses_lease;
        options.settings.backoff.scale = self.delay_scale;
        options.observers.push(self.reports.clone());
        #[cfg(feature = "webhooks")]
        super::webhooks::localize(&mut options.webhooks, &self.namespace);
        let blueprint = must("use this operator", operator.blueprint());
        #[cfg(feature = "webhooks")]
        must("serve the webhooks", self.webhooks.expect(&blueprint, self.config.clone()).await);
        let running = self.running.insert(Running::start(blueprint, self.log.dispatch()));
        let monitor = running.monitor.clone();
        self.wait_until("the operator has started", async || monitor.has_started() || !monitor.problems().is_empty())
            .await;
    }

    /// Stops the operator as SIGTERM would, and removes its validators and mutators.
    pub async fn stop(&mut self) {
        self.end(true).await;
        #[cfg(feature = "webhooks")]
        must("remove the webhooks", self.webhooks.remove_admission(&self.admin).await);
    }

    /// Stops the operator as a crash would: nothing more is stored.
    pub async fn kill(&mut self) {
        self.end(false).await;
    }

    async fn end(&mut self, gracefully: bool) {
        if let Some(running) = self.running.take() {
            must("run the operator", running.end(gracefully).await);
        }
    }

    /// Stops the operator and starts it again.
    pub async fn restart(&mut self) {
        self.stop().await;
        self.run().await;
    }

    /// The test's own namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// An administrator's configuration, whose default namespace is the test's.
    pub fn config(&self) -> kube::Config {
        self.config.clone()
    }

    /// An administrator's client, whose default namespace is the test's.
    pub fn client(&self) -> kube::Client {
        self.admin.client()
    }

    /// The shared control plane; `None` on an existing cluster.
    pub fn control_plane(&self) -> Option<&ControlPlane> {
        self.plane.as_deref()
    }

    /// Creates or updates an object, in the test's namespace unless it names another.
    pub async fn apply(&self, object: &impl Serialize) {
        must(
            "apply the object",
            apply(&self.admin, &self.namespace, json::without_nulls(must("encode the object", to_value(object)))).await,
        );
    }

    /// The same for the objects in a YAML or JSON text.
    pub async fn apply_yaml(&self, text: &str) {
        for object in must("read the objects", parse_objects("the text", text.as_bytes())) {
            self.apply(&object.value).await;
        }
    }

    /// Sends a JSON merge patch. Its `status`, if it has one, goes to the status subresource.
    pub async fn patch<K: Kind<DynamicType = ()>>(&self, name: &str, mut patch: Value) {
        let (kind, key) = self.locate::<K>(name);
        let request = Objects { connection: &self.admin, kind: &kind }.request(key.namespace());
        let params = PatchParams { field_manager: Some("test".into()), ..PatchParams::default() };
        let status =
            patch.as_object_mut().and_then(|patch| patch.remove("status")).map(|status| json!({"status": status}));
        let main = (patch != json!({})).then(|| request.patch(key.name(), &params, &Patch::Merge(&patch)));
        for request in main
            .into_iter()
            .chain(status.map(|status| request.patch_subresource("status", key.name(), &params, &Patch::Merge(status))))
        {
            must("patch the object", self.admin.send(must("patch the object", request)).await);
        }
    }

    /// Asks for an object's deletion, and does not wait for it.
    pub async fn delete<K: Kind<DynamicType = ()>>(&self, name: &str) {
        let (kind, key) = self.locate::<K>(name);
        let request = Objects { connection: &self.admin, kind: &kind }
            .request(key.namespace())
            .delete(key.name(), &DeleteParams::background());
        must("delete the object", self.admin.send(must("delete the object", request)).await);
    }

    /// The object, if it exists. Here and elsewhere, `namespace/name` reaches into another namespace.
    pub async fn get<K: Kind<DynamicType = ()>>(&self, name: &str) -> Option<K> {
        let object = self.get_json::<K>(name).await?;
        Some(must("decode the object", decode(&object).map_err(|misfit| misfit.describe(false))))
    }

    /// The object with all its fields, those that `K` lacks too.
    pub async fn get_json<K: Kind<DynamicType = ()>>(&self, name: &str) -> Option<Value> {
        let (kind, key) = self.locate::<K>(name);
        match explain::fetch(&self.admin, &kind, &key).await {
            Err(error) if error.is(404) => None,
            found => Some(must("get the object", found)),
        }
    }

    /// Waits until the object exists and passes `condition`.
    pub async fn wait_for<K: Kind<DynamicType = ()>>(&self, name: &str, condition: impl Fn(&K) -> bool) -> K {
        self.wait_on::<K, _>(name, "to pass the condition", |object| decode(object?).ok().filter(&condition)).await
    }

    /// The same on the object's JSON.
    pub async fn wait_for_json<K: Kind<DynamicType = ()>>(
        &self,
        name: &str,
        condition: impl Fn(&Value) -> bool,
    ) -> Value {
        self.wait_on::<K, _>(name, "to pass the condition", |object| object.filter(|object| condition(object)).cloned())
            .await
    }

    /// Waits until an object of a `#[crd]` kind is `Ready` in its newest generation.
    pub async fn wait_ready<K: Kind<DynamicType = ()>>(&self, name: &str) -> K {
        let is_ready = |object: &&Value| {
            let ready = conditions::find(&object["status"]["conditions"], "Ready");
            ready.is_some_and(|ready| ready["status"] == "True")
                && object["status"]["observedGeneration"] == object["metadata"]["generation"]
        };
        self.wait_on::<K, _>(name, "to be Ready", |object| decode(object.filter(is_ready)?).ok()).await
    }

    /// Waits until the object does not exist.
    pub async fn wait_gone<K: Kind<DynamicType = ()>>(&self, name: &str) {
        self.wait_on::<K, _>(name, "to go", |object| object.is_none().then_some(())).await;
    }

    /// Waits until the operator has seen everything that is in the cluster, and has nothing to do about it right now.
    /// After this, a handler that has not run is not merely late.
    pub async fn settle(&self) {
        let monitor = &self.running.as_ref().expect("the operator is not running").monitor;
        self.wait_until("the operator is at rest", async || monitor.is_at_rest(&self.admin).await).await;
    }

    /// Waits until `condition` holds. `what` describes it in the message of a time-out.
    pub async fn wait_until(&self, what: &str, mut condition: impl AsyncFnMut() -> bool) {
        if self.poll(async || condition().await.then_some(())).await.is_none() {
            panic!("timed out waiting until {what}\n\nThe operator's log:\n{}", self.log());
        }
    }

    /// Every finished attempt so far, across restarts.
    pub fn reports(&self) -> Vec<Report> {
        self.reports.lock().clone()
    }

    /// The ids of the handlers that ran for objects of this name, in order, once for each attempt.
    pub fn ran(&self, name: &str) -> Vec<String> {
        self.reports.lock().iter().filter(|report| report.name == name).map(|report| report.handler.clone()).collect()
    }

    /// The operator's log so far, across restarts.
    pub fn log(&self) -> String {
        self.log.text()
    }

    /// The Events about objects of this name in the test's namespace.
    pub async fn events(&self, name: &str) -> Vec<Event> {
        let events = kube::Api::<Event>::default_namespaced(self.client()).list(&Default::default()).await;
        must("list the Events", events)
            .into_iter()
            .filter(|event| event.involved_object.name.as_deref() == Some(name))
            .collect()
    }

    /// What the `explain` command says about the object.
    pub async fn explain<K: Kind<DynamicType = ()>>(&self, name: &str) -> String {
        let (blueprint, id) = (must("use this operator", self.operator.blueprint()), KindRef::of::<K>().id());
        let handled = blueprint.kinds.iter().find(|handled| handled.rules.kind.id() == id);
        match handled.zip(self.get_json::<K>(name).await) {
            Some((handled, object)) => explain::explain(&handled.rules, object, &blueprint.options.states),
            None => format!("{name} does not exist, or {id} have no handlers\n"),
        }
    }

    fn locate<K: Kind<DynamicType = ()>>(&self, name: &str) -> (KindRef, Key) {
        let (kind, (namespace, name)) = (KindRef::of::<K>(), name.split_once('/').unwrap_or((&self.namespace, name)));
        let key = Key::new(Some(namespace).filter(|_| kind.namespaced), name);
        (kind, key)
    }

    async fn wait_on<K: Kind<DynamicType = ()>, T>(
        &self,
        name: &str,
        what: &str,
        pick: impl Fn(Option<&Value>) -> Option<T>,
    ) -> T {
        if let Some(found) = self.poll(async || pick(self.get_json::<K>(name).await.as_ref())).await {
            return found;
        }
        let (kind, mut object) = (KindRef::of::<K>(), self.get_json::<K>(name).await.unwrap_or_default());
        json::set(&mut object, &["metadata", "managedFields"], None);
        if kind.is_secret() {
            json::set(&mut object, &["data"], None);
        }
        let (object, explanation) =
            (crate::crd::yaml::to_yaml(&[object]).unwrap_or_default(), self.explain::<K>(name).await);
        panic!(
            "timed out waiting for {} {name} {what}\n\n{object}\n{explanation}\nThe operator's log:\n{}",
            kind.name(),
            self.log()
        );
    }

    async fn poll<T>(&self, mut look: impl AsyncFnMut() -> Option<T>) -> Option<T> {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(5));
        loop {
            if let Some(error) = self.running.as_ref().and_then(Running::failure) {
                panic!("the operator has stopped: {error}");
            }
            let found = look().await;
            if found.is_some() || began.elapsed() > self.timeout {
                return found;
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(50));
        }
    }
}
