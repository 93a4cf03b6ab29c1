//! One replica's reads and writes of the Lease, and what the rest of the process sees of them.

use super::{
    Election,
    lease_ref::{API, LeaseRef},
    record::Candidate,
};
use crate::{
    client::{connection::Connection, error::ApiError, log_throttle::LogThrottle, write_fence::WriteFence},
    object::slot::Slots,
};
use http::{Method, Request, header};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::sync::Arc;

/// How often one round reads the Lease again after another's write came first.
pub(super) const MAX_CONFLICTS: usize = 3;

/// How this replica stands in the election, for the rest of the process to see.
pub(crate) struct ElectionStatus {
    pub(crate) lease: LeaseRef,
    pub(crate) write_fence: Arc<WriteFence>,
    /// The slots that it has. `None` without shards.
    pub(crate) slots: Option<Mutex<Slots>>,
    pub(crate) problem: Mutex<Option<String>>,
}

pub(super) struct LeaseClient {
    pub(super) connection: Arc<Connection>,
    pub(super) election_status: Arc<ElectionStatus>,
    throttle: LogThrottle,
}

impl LeaseClient {
    /// With who this process is to the others.
    pub(super) fn new(connection: Arc<Connection>, election: &Election, lease: LeaseRef) -> (Self, Candidate) {
        // A pod's name helps people. The rest keeps a restarted container from passing for its former self.
        let host = std::env::var("HOSTNAME").or_else(|_| std::env::var("USER")).unwrap_or_else(|_| "replica".into());
        let (identity, priority) = (format!("{host}_{:016x}", fastrand::u64(..)), election.priority);
        let how = if election.sharded { "sharing the objects" } else { "taking turns" };
        tracing::info!(lease = %lease, identity, priority, "{how} with the replicas that use this Lease");
        let (write_fence, slots) = (Arc::new(WriteFence::lapsed()), election.sharded.then(Mutex::default));
        let election_status = Arc::new(ElectionStatus { lease, write_fence, slots, problem: Mutex::default() });
        let me = Candidate { identity, priority, duration: election.timing.duration };
        (Self { connection, election_status, throttle: LogThrottle::default() }, me)
    }

    pub(super) async fn read(&self) -> Result<Option<Value>, ApiError> {
        match self.send(Method::GET, &self.url(true), None).await {
            Err(error) if error.is(404) => Ok(None),
            found => found.map(Some),
        }
    }

    /// What a write starts from if there is no Lease.
    pub(super) fn blank(&self) -> Value {
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": self.election_status.lease.name}})
    }

    /// The resourceVersion that was read goes back with it, so only one of several writers succeeds. The others get `None`.
    pub(super) async fn write(&self, lease: &Value) -> Result<Option<Value>, ApiError> {
        let exists = !lease["metadata"]["resourceVersion"].is_null();
        match self.send(if exists { Method::PUT } else { Method::POST }, &self.url(exists), Some(lease)).await {
            Err(error) if error.is(409) => Ok(None),
            written => written.map(Some),
        }
    }

    fn url(&self, with_name: bool) -> String {
        let LeaseRef { namespace, name } = &self.election_status.lease;
        let all = format!("{API}/namespaces/{namespace}/leases");
        if with_name { format!("{all}/{name}") } else { all }
    }

    async fn send(&self, method: Method, url: &str, lease: Option<&Value>) -> Result<Value, ApiError> {
        let request = Request::builder().method(method).uri(url).header(header::CONTENT_TYPE, "application/json");
        let request = request.body(lease.map(|lease| lease.to_string().into_bytes()).unwrap_or_default());
        let reply = self.connection.send_at_once(request.map_err(kube::core::request::Error::BuildRequest)?).await?;
        reply.json().map(Value::Object)
    }

    /// Reports how a round has ended. `None` after a failure.
    pub(super) fn note<T>(&mut self, outcome: Result<T, ApiError>) -> Option<T> {
        *self.election_status.problem.lock() = outcome.as_ref().err().map(|error| self.report(error));
        if outcome.is_ok() && self.throttle.recover() {
            tracing::info!(lease = %self.election_status.lease, "the Lease can be reached again");
        }
        outcome.ok()
    }

    fn report(&mut self, error: &ApiError) -> String {
        let lease = &self.election_status.lease;
        let cure = match error.code() {
            Some(403) => format!(
                "Grant get, create and update on leases.coordination.k8s.io in namespace {}, choose another with \
                 `Operator::lease_namespace` or --lease-namespace, or run a single replica with \
                 `Operator::standalone` or --standalone",
                lease.namespace
            ),
            Some(404) => {
                "Create its namespace, or choose another with `Operator::lease_namespace` or --lease-namespace".into()
            }
            _ => "Trying again".into(),
        };
        let problem = format!("cannot use the Lease {lease}: {error}. {cure}");
        if self.throttle.should_log(error.code()) {
            tracing::error!("{problem}");
        }
        problem
    }
}
