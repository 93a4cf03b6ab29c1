//! A namespace, the CRDs and a running operator for one test.

mod conversions;
mod crd_lock;
mod diagnosis;
mod history;
mod log;
mod objects;
mod rights;
mod running;
mod timers;
mod waits;
#[cfg(feature = "webhooks")]
mod webhooks;
mod workloads;

use super::{
    must::{fail, for_caller, must},
    plane::{ControlPlane, crds::apply_until_served},
};
use crate::{
    Operator, OperatorError,
    client::connection::{Access, Connection},
    context::report::Report,
    crd,
    error::{describe, fatal},
    files::apply::apply,
    handler::{any::Item, registry::OPERATOR_CORE_HANDLERS},
    manager::monitor::Monitor,
    object::{bookkeeping::OwnedStatus, json, kind::KindRef},
};
use crd_lock::CrdLock;
use kube::config::Kubeconfig;
use log::Log;
use parking_lot::Mutex;
use running::Running;
use serde_json::{Value, json};
use std::{any::TypeId, collections::BTreeSet, fmt, sync::Arc, time::Duration};
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;

/// One test's own namespace on a real control plane, with the operator's CRDs installed and the operator running.
///
/// The tests of a process share the control plane, and run in parallel; only those whose operators disagree on a CRD
/// take turns. Methods panic when they fail, and a wait that times out shows the objects, their `explain` and the
/// operator's log.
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
    pub(super) operator: Operator,
    /// The states that stand in for what a start-up handler returns, which then does not run.
    pub(super) faked: Vec<TypeId>,
    owned: Vec<(KindRef, OwnedStatus)>,
    plane: Option<Arc<ControlPlane>>,
    config: kube::Config,
    pub(super) admin: Arc<Connection>,
    namespace: String,
    running: Option<Running>,
    #[cfg(feature = "webhooks")]
    webhooks: webhooks::Installed,
    /// Dropped after the webhooks, which the next test must not meet.
    crd_lock: CrdLock,
    reports: Arc<Mutex<Vec<Report>>>,
    log: Log,
    timeout: Duration,
    delay_scale: f64,
    uses_lease: bool,
    uses_generated_rights: bool,
    /// The roles that are in effect.
    granted: Vec<Value>,
    fails_fast: bool,
    /// The names of the objects that the test has applied.
    applied: Mutex<BTreeSet<String>>,
    /// Brings up the workloads, but for the kinds with these ids.
    emulation: Option<AbortOnDropHandle<()>>,
    held_kinds: Arc<Mutex<Vec<String>>>,
}

impl Harness {
    /// Prepares everything, and starts `operator` in the test's namespace.
    #[track_caller]
    pub fn start(operator: Operator) -> impl Future<Output = Self> {
        for_caller(async move {
            let mut test = Self::prepare(operator).await;
            test.run().await;
            test
        })
    }

    /// Prepares everything, but does not [`run`](Self::run) the operator yet.
    ///
    /// An existing cluster is used only if `OPERATOR_TEST_KUBECONFIG` names its kubeconfig.
    #[track_caller]
    pub fn prepare(operator: Operator) -> impl Future<Output = Self> {
        for_caller(async move {
            static PLANE: OnceCell<Result<Arc<ControlPlane>, OperatorError>> = OnceCell::const_new();
            if let Some(path) = std::env::var_os("OPERATOR_TEST_KUBECONFIG").filter(|path| !path.is_empty()) {
                // The later lines of a YAML error quote the file, tokens and all.
                let first_line = |error| describe(&error).lines().next().unwrap_or_default().to_owned();
                let file = must("read OPERATOR_TEST_KUBECONFIG", Kubeconfig::read_from(path).map_err(first_line));
                let config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await;
                return Self::prepare_with(operator, None, must("use OPERATOR_TEST_KUBECONFIG", config)).await;
            }
            let plane = PLANE.get_or_init(async || ControlPlane::start().await.map(Arc::new)).await;
            Self::prepare_on(must("start a control plane", plane.clone()), operator).await
        })
    }

    /// The same on a control plane of your own, for a test that would disturb the others.
    #[track_caller]
    pub fn prepare_on(plane: impl Into<Arc<ControlPlane>>, operator: Operator) -> impl Future<Output = Self> {
        for_caller(async move {
            let plane = plane.into();
            Self::prepare_with(operator, Some(plane.clone()), plane.config()).await
        })
    }

    async fn prepare_with(operator: Operator, plane: Option<Arc<ControlPlane>>, config: kube::Config) -> Self {
        Self::open(operator, plane, config).await.unwrap_or_else(|error| fail(error))
    }

    pub(super) async fn open(
        operator: Operator,
        plane: Option<Arc<ControlPlane>>,
        mut config: kube::Config,
    ) -> Result<Self, OperatorError> {
        let definition = operator.definition().map_err(cannot("use this operator"))?;
        let namespace = format!("test-{:08x}", fastrand::u32(..));
        config.default_namespace.clone_from(&namespace);
        let admin =
            Connection::new(Access::Config(Box::new(config.clone())), definition.names, &Default::default()).await;
        let mut test = Self {
            operator: operator.clone(),
            faked: Vec::new(),
            owned: Vec::new(),
            crd_lock: CrdLock::new(config.cluster_url.to_string(), namespace.clone()),
            plane,
            config,
            admin: admin.map_err(cannot("connect"))?,
            namespace,
            running: None,
            #[cfg(feature = "webhooks")]
            webhooks: Default::default(),
            reports: Arc::default(),
            log: Log::default(),
            timeout: Duration::from_secs(60),
            delay_scale: 1.0,
            uses_lease: false,
            uses_generated_rights: false,
            granted: Vec::new(),
            fails_fast: false,
            applied: Mutex::default(),
            emulation: None,
            held_kinds: Arc::default(),
        };
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": test.namespace}});
        apply(&test.admin, &test.namespace, namespace).await.map_err(cannot("make the test's namespace"))?;
        test.install(operator).await?;
        Ok(test)
    }

    /// Installs the CRDs of another build of the operator, which the next [`run`](Self::run) starts.
    #[track_caller]
    pub fn set_operator(&mut self, operator: Operator) -> impl Future<Output = ()> {
        for_caller(async move {
            self.install(operator).await.unwrap_or_else(|error| fail(error));
        })
    }

    async fn install(&mut self, operator: Operator) -> Result<(), OperatorError> {
        let mut definition = operator.definition().map_err(cannot("use this operator"))?;
        definition.crds.iter_mut().for_each(|crd| crd.is_handled |= is_handled_in_program(&crd.kind));
        let crds = definition.definitions().map_err(cannot("use this operator"))?;
        self.owned = crd::owned_statuses(&definition.crds);
        #[cfg(feature = "webhooks")]
        let converted: Vec<_> = crate::webhook::local::converted_crds(&definition.webhooks).collect();
        #[cfg(not(feature = "webhooks"))]
        let converted = Vec::new();
        self.crd_lock.take(&crds, &converted).await.map_err(cannot("install the CRDs"))?;
        match &self.plane {
            Some(plane) => plane.install_crds(&crds).await.map_err(cannot("install the CRDs"))?,
            None => {
                for crd in &crds {
                    let name = json::text(&crd["metadata"]["name"]);
                    apply_until_served(&self.client(), name, crd).await.map_err(cannot("install the CRDs"))?;
                }
            }
        }
        self.operator = operator;
        Ok(())
    }

    /// Multiplies the delays of retries and waits: with 0.01, five minutes take three seconds. Timers, timeouts and
    /// deadlines keep their times. Call it while the operator is not running.
    #[track_caller]
    pub fn scale_delays(&mut self, factor: f64) {
        self.must_be_stopped("scale_delays");
        assert!(factor > 0.0 && factor.is_finite(), "cannot scale delays by {factor}; use a factor like 0.01");
        self.delay_scale = factor;
    }

    /// Has the operator compete for its Lease; otherwise it is standalone. [`run`](Self::run) then waits until it
    /// leads. Call it while the operator is not running.
    #[track_caller]
    pub fn use_lease(&mut self) {
        self.must_be_stopped("use_lease");
        self.uses_lease = true;
    }

    /// Has [`wait_ready`](Self::wait_ready) fail at once on an object that is `Stalled`, and [`ran`](Self::ran) on a
    /// name that the test has not applied and no handler has seen.
    pub fn fail_fast(&mut self) {
        self.fails_fast = true;
    }

    /// How long each wait may take. The default is a minute.
    pub fn set_timeout(&mut self, limit: Duration) {
        self.timeout = limit;
    }

    /// Starts the operator. It serves the test's namespace and uses the test's cluster, unless it was told otherwise.
    #[track_caller]
    pub fn run(&mut self) -> impl Future<Output = ()> {
        for_caller(async move {
            self.must_be_stopped("run");
            self.launch().await.unwrap_or_else(|error| fail(error));
            self.wait_until("the operator has started", async || self.has_started()).await;
        })
    }

    /// Whether the handlers are at work, or it is known why not.
    pub(super) fn has_started(&self) -> bool {
        self.monitor().is_some_and(|monitor| monitor.has_started() || !monitor.problems().is_empty())
    }

    pub(super) fn monitor(&self) -> Option<&Arc<Monitor>> {
        self.running.as_ref().map(|running| &running.monitor)
    }

    /// The error that the operator has ended with by itself.
    pub(super) fn failure(&self) -> Option<OperatorError> {
        self.running.as_ref()?.failure()
    }

    pub(super) async fn launch(&mut self) -> Result<(), OperatorError> {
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
        webhooks::localize(
            &mut options.webhooks,
            &self.namespace,
            self.uses_generated_rights.then(|| self.admin.clone()),
        );
        let mut definition = operator.definition().map_err(cannot("use this operator"))?;
        definition.globals.retain(|handler| handler.provides.iter().all(|(state, _)| !self.faked.contains(state)));
        if self.uses_generated_rights {
            self.confine(&mut definition).await?;
        }
        #[cfg(feature = "webhooks")]
        self.webhooks.expect(&definition, self.config.clone());
        self.running = Some(Running::start(definition, self.log.dispatch()));
        Ok(())
    }

    /// Stops the operator as SIGTERM would, and removes its validators and mutators.
    #[track_caller]
    pub fn stop(&mut self) -> impl Future<Output = ()> {
        for_caller(async move {
            must("run the operator", self.end(true).await);
            #[cfg(feature = "webhooks")]
            must("remove the webhooks", self.webhooks.remove_admission(&self.admin).await);
        })
    }

    /// Stops the operator as a crash would: nothing more is stored.
    #[track_caller]
    pub fn kill(&mut self) -> impl Future<Output = ()> {
        for_caller(async move {
            must("run the operator", self.end(false).await);
        })
    }

    pub(super) async fn end(&mut self, gracefully: bool) -> Result<(), OperatorError> {
        let Some(running) = self.running.take() else { return Ok(()) };
        running.end(gracefully).await
    }

    /// Stops the operator and starts it again.
    #[track_caller]
    pub fn restart(&mut self) -> impl Future<Output = ()> {
        for_caller(async move {
            self.stop().await;
            self.run().await;
        })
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

    /// The test's control plane; `None` on an existing cluster.
    pub fn control_plane(&self) -> Option<&ControlPlane> {
        self.plane.as_deref()
    }

    #[track_caller]
    fn must_be_stopped(&self, method: &str) {
        if self.running.is_some() {
            fail(format_args!("the operator is running. Call `{method}` after `prepare` or `stop`"));
        }
    }
}

fn cannot(what: &str) -> impl Fn(OperatorError) -> OperatorError {
    move |error| fatal!("cannot {what}: {error}")
}

/// Tests that run only some of the program's handlers still share one CRD, with its default status.
fn is_handled_in_program(kind: &KindRef) -> bool {
    let mut items = OPERATOR_CORE_HANDLERS.iter().map(|registered| (registered.handler)().item);
    items.any(|item| matches!(item, Item::Object(handler) if handler.config.keeps_state_on(kind)))
}

impl fmt::Debug for Harness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Harness")
            .field("url", &self.config.cluster_url)
            .field("namespace", &self.namespace)
            .finish_non_exhaustive()
    }
}
