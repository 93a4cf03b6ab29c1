//! The builder's options for running as one of several replicas, and for being monitored.

use super::Operator;
use crate::{election::Timing, object::kind::Kind};
use std::time::Duration;

impl Operator {
    /// Takes no Lease, and works from the start. Nothing then keeps a second process from running the same handlers.
    pub fn standalone(mut self) -> Self {
        self.options.election.standalone = true;
        self
    }

    /// Has every replica work, each on its share of the objects. Without this, one works and the others stand by.
    ///
    /// It has no effect on a [`standalone`](Self::standalone) operator.
    pub fn sharded(mut self) -> Self {
        self.options.election.sharded = true;
        self
    }

    /// Keeps all objects of a kind on one replica of a [`sharded`](Self::sharded) operator, for handlers that share
    /// something in memory.
    pub fn pin<K: Kind<DynamicType = ()>>(self) -> Self {
        self.for_kind::<K>(|options| options.pinned = true)
    }

    /// Names the Lease. The default is the operator's name, with a suffix if it serves only some namespaces or a
    /// [`share`](Self::share) of the objects.
    pub fn lease_name(mut self, name: impl Into<String>) -> Self {
        self.options.election.name = Some(name.into());
        self
    }

    /// Where the Lease is. The default is the client's default namespace, which in a pod is the pod's. If
    /// [`namespaces`](Self::namespaces) has only plain names and not that one, it is the first of them by alphabet.
    pub fn lease_namespace(mut self, namespace: impl Into<String>) -> Self {
        self.options.election.namespace = Some(namespace.into());
        self
    }

    /// How long the Lease lasts, how long a leader works without renewing it, and how often it renews. The defaults
    /// are 15 s, 10 s and 2 s.
    pub fn lease_timing(mut self, duration: Duration, renew_deadline: Duration, retry: Duration) -> Self {
        self.options.election.timing = Timing { duration, renew_deadline, retry };
        self
    }

    /// Makes a leader of lower priority finish its running handlers and hand over. The default is 0.
    ///
    /// Above 0, the Lease is looked for in all namespaces, unless [`lease_namespace`](Self::lease_namespace) names one.
    pub fn priority(mut self, priority: i32) -> Self {
        self.options.election.priority = priority;
        self
    }

    /// Serves `/healthz`, `/readyz` and `/metrics` on an address like `0.0.0.0:8080`. With port 0, the log names the
    /// one that was chosen. By default no port is opened.
    pub fn listen(mut self, address: impl Into<String>) -> Self {
        self.options.listen = Some(address.into());
        self
    }
}
