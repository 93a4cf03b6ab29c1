//! The kind that most scenarios handle, and a journal through which a test sees and steers its handlers.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use operator_core::{prelude::*, testing::Harness};
use operator_tests::proxy::Proxy;
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::Path,
    process::Stdio,
    sync::Arc,
};
use tokio::sync::watch;

/// All scenarios on Widgets share one CRD, so they share this name and return no value without `result`.
pub(crate) const OPERATOR: &str = "test.example.com";
pub(crate) const FINALIZER: &str = "test.example.com/finalizer";
pub(crate) const STATE_ANNOTATION: &str = "test.example.com/operator-core.state";

#[crd]
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "test.example.com",
    version = "v1",
    kind = "Widget",
    namespaced,
    status = "WidgetStatus",
    shortname = "wg"
)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct WidgetSpec {
    pub(crate) size: Option<i32>,
    #[serde(rename = "color")]
    pub(crate) colour: Option<String>,
    pub(crate) items: Vec<String>,
    pub(crate) tags: HashSet<String>,
    pub(crate) settings: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct WidgetStatus {
    #[schemars(range(max = 1000))]
    pub(crate) size: Option<i32>,
    pub(crate) phase: Option<String>,
    pub(crate) notes: Option<Vec<String>>,
    pub(crate) conditions: Option<Vec<Condition>>,
}

pub(crate) fn widget(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "test.example.com/v1", "kind": "Widget", "metadata": {"name": name}, "spec": spec})
}

pub(crate) fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

pub(crate) fn labelled(mut object: Value, labels: Value) -> Value {
    object["metadata"]["labels"] = labels;
    object
}

/// Null if there is none.
pub(crate) fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

pub(crate) fn ready(object: &Value) -> &Value {
    condition(object, "Ready")
}

/// Waits until the Widget's `Ready` condition has `text` in its message, and returns that.
pub(crate) async fn reported(test: &Harness, name: &str, text: &str) -> String {
    let message = |widget: &Value| ready(widget)["message"].as_str().unwrap_or_default().to_owned();
    message(&test.wait_for_json::<Widget>(name, |widget| message(widget).contains(text)).await)
}

/// Handlers take it as `State<Journal>`. They note what they see, and pass gates that the test closes and opens.
#[derive(Clone, Default)]
pub(crate) struct Journal {
    notes: Arc<Mutex<Vec<String>>>,
    closed: watch::Sender<BTreeSet<String>>,
}

impl Journal {
    pub(crate) fn note(&self, note: impl Into<String>) {
        self.notes.lock().push(note.into());
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        self.notes.lock().clone()
    }

    /// The notes since the last call.
    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.notes.lock())
    }

    pub(crate) fn count(&self, note: &str) -> usize {
        self.notes.lock().iter().filter(|other| *other == note).count()
    }

    pub(crate) fn close(&self, gate: &str) {
        self.closed.send_modify(|closed| closed.extend([gate.to_owned()]));
    }

    pub(crate) fn open(&self, gate: &str) {
        self.closed.send_modify(|closed| closed.retain(|other| other != gate));
    }

    /// Waits while the gate is closed.
    pub(crate) async fn pass(&self, gate: &str) {
        self.closed.subscribe().wait_for(|closed| !closed.contains(gate)).await.unwrap();
    }

    /// Fails while the gate is closed.
    pub(crate) fn check(&self, gate: &str) -> Result<()> {
        if self.closed.borrow().contains(gate) { Err(Error::retry(format!("{gate} is closed"))) } else { Ok(()) }
    }

    pub(crate) async fn wait_for(&self, test: &Harness, note: &str) {
        test.wait_until(&format!("{note:?} is noted"), async || self.count(note) > 0).await;
    }
}

/// A harness that is not running yet, whose operator has a journal, and retries after a twentieth of the usual delay.
pub(crate) async fn prepare(operator: Operator) -> (Harness, Journal) {
    let journal = Journal::default();
    let mut test = Harness::prepare(operator.state(journal.clone())).await;
    test.scale_delays(0.05);
    (test, journal)
}

pub(crate) async fn start(operator: Operator) -> (Harness, Journal) {
    let (mut test, journal) = prepare(operator).await;
    test.run().await;
    (test, journal)
}

/// The same, with a proxy between the operator and the server.
pub(crate) async fn start_behind_proxy(operator: Operator) -> (Harness, Journal, Proxy) {
    let (mut test, journal) = prepare(operator.clone()).await;
    let proxy = Proxy::start(test.config()).await;
    test.set_operator(operator.state(journal.clone()).config(proxy.config())).await;
    test.run().await;
    (test, journal, proxy)
}

/// Starts the operator under its generated rights, behind a proxy.
pub(crate) async fn start_confined(operator: Operator) -> (Harness, Journal, Proxy) {
    let (mut test, journal, proxy) = prepare_confined(operator).await;
    test.run().await;
    (test, journal, proxy)
}

pub(crate) async fn prepare_confined(operator: Operator) -> (Harness, Journal, Proxy) {
    let (mut test, journal) = prepare(operator.clone()).await;
    let proxy = Proxy::start(test.config()).await;
    test.set_operator(operator.state(journal.clone()).config(proxy.config())).await;
    test.use_generated_rights();
    (test, journal, proxy)
}

/// Why the operator does not start.
pub(crate) async fn refusal(operator: Operator) -> String {
    let (test, _) = prepare(Operator::new(OPERATOR).only(handlers![])).await;
    let patience = tokio::time::sleep(std::time::Duration::from_secs(60));
    operator.config(test.config()).run(patience).await.unwrap_err().to_string()
}

/// The writes that went through, Events aside, like `PATCH widgets/a/status`.
pub(crate) fn writes(proxy: &Proxy) -> Vec<String> {
    let writes = proxy.requests().into_iter().filter(|seen| seen.is_write() && !seen.path.contains("/events"));
    let short = |path: &str| {
        path.split_once("/namespaces/")
            .and_then(|(_, rest)| rest.split_once('/'))
            .map_or(path, |(_, rest)| rest)
            .to_owned()
    };
    writes.map(|seen| format!("{} {}", seen.method, short(&seen.path))).collect()
}

/// Waits for an Event with this reason, and returns its message.
pub(crate) async fn event(test: &Harness, name: &str, reason: &str) -> String {
    let mut message = None;
    let is_posted = async || {
        message = test
            .events(name)
            .await
            .into_iter()
            .find(|event| event.reason.as_deref() == Some(reason))
            .and_then(|event| event.message);
        message.is_some()
    };
    test.wait_until(&format!("{name} has the Event {reason}"), is_posted).await;
    message.unwrap()
}

/// Has the real Kopf handle a new Widget `a`, and give it a ConfigMap with the keys `a` and `revoked`.
pub(crate) async fn make_with_kopf(test: &Harness, kopf: &Path) {
    let mut kopf = tokio::process::Command::new(kopf)
        .env_clear()
        .env("KUBECONFIG", test.control_plane().unwrap().kubeconfig())
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .args(["run", "--standalone", "-n", test.namespace(), "fixtures/kopf/settings_operator.py"])
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    test.apply(&widget("a", json!({"settings": {"a": "1", "revoked": "2"}}))).await;
    test.wait_for("a", |widget: &Widget| {
        widget.annotations().contains_key("kopf.zalando.org/last-handled-configuration")
    })
    .await;
    kopf.kill().await.unwrap();
}

/// The operator of the handlers in the calling module.
macro_rules! this_module {
    () => {
        operator_core::Operator::new($crate::support::OPERATOR).module(module_path!())
    };
}
pub(crate) use this_module;

/// The operator of the named handlers.
macro_rules! only {
    ($($handler:path),*) => {
        operator_core::Operator::new($crate::support::OPERATOR).only(operator_core::handlers![$($handler),*])
    };
}
pub(crate) use only;
