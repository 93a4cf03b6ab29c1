//! What /healthz and /readyz say.

use crate::{
    cache::store::Store,
    client::log_throttle::LogThrottle,
    election::lease_client::ElectionStatus,
    error::{Error, Result, catch_panic_async},
    metrics::Metrics,
    time::show,
};
use futures::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use std::{sync::Arc, time::Duration};
use tokio::time::timeout;

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) type Probe = Arc<dyn Fn() -> BoxFuture<'static, Result<serde_json::Value>> + Send + Sync>;

/// The parts of a started operator that the routes report on.
pub(crate) struct HealthSources {
    /// Asked each time, as kinds come and go.
    pub(crate) stores: Box<dyn Fn() -> Vec<Arc<Store>> + Send + Sync>,
    /// Sets the gauges that count objects.
    pub(crate) count_objects: Box<dyn Fn(&Metrics) + Send + Sync>,
    pub(crate) probes: Vec<(String, Probe)>,
    pub(crate) election_status: Option<Arc<ElectionStatus>>,
    /// An unready pod leaves their Service, so then only what keeps them from working makes it unready.
    pub(crate) has_webhooks: bool,
    /// The stores behind the indexes, and behind the caches that webhooks read.
    pub(crate) indexed: Vec<Arc<Store>>,
    /// How long a watch may do nothing before it counts as stuck.
    pub(crate) stall_limit: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Check {
    /// No, only if a restart could help. It cannot with an outage, a missing right or a missing CRD.
    Liveness,
    Readiness,
}

/// The verdict, and the body that explains it. There is no `subject` while the operator starts.
pub(super) async fn check(
    sources: Option<&HealthSources>,
    which: Check,
    throttle: &Mutex<LogThrottle>,
) -> (bool, Value) {
    let Some(sources) = sources else {
        let is_ok = which == Check::Liveness;
        let problems = ["the operator is connecting, or running its start-up handlers"];
        return (is_ok, json!({"ok": is_ok, "role": "starting", "problems": problems, "probes": {}}));
    };
    let (probes, mut problems) = run_probes(sources).await;
    let stores = (sources.stores)();
    problems.extend(stores.iter().filter_map(|store| stall(store, sources.stall_limit)));
    let is_alive = problems.is_empty();
    log_liveness(&mut throttle.lock(), &problems);
    problems.extend(stores.iter().flat_map(|store| watch_problems(store)));
    problems
        .extend(sources.election_status.as_ref().and_then(|election_status| election_status.problem.lock().clone()));
    let is_filling =
        |store: &Arc<Store>| store.health.borrow().iter().any(|part| !part.usable && part.problem.is_none());
    let is_ok = match which {
        Check::Liveness => is_alive,
        Check::Readiness if sources.has_webhooks => is_alive && !sources.indexed.iter().any(is_filling),
        Check::Readiness => problems.is_empty(),
    };
    let role = match &sources.election_status {
        None => "standalone",
        Some(election_status) if election_status.write_fence.is_valid() => {
            if election_status.slots.is_some() {
                "shard"
            } else {
                "leader"
            }
        }
        Some(_) => "standby",
    };
    (is_ok, json!({"ok": is_ok, "role": role, "problems": problems, "probes": probes}))
}

/// The kubelet drops the reply's body, so only the log can tell why a pod was restarted.
fn log_liveness(throttle: &mut LogThrottle, problems: &[String]) {
    if problems.is_empty() {
        if throttle.recover() {
            tracing::info!("/healthz passes again");
        }
    } else if throttle.should_log(None) {
        tracing::warn!("/healthz fails: {}", problems.join("; "));
    }
}

async fn run_probes(sources: &HealthSources) -> (Map<String, Value>, Vec<String>) {
    let outcomes = join_all(sources.probes.iter().map(|(_, probe)| async move {
        match timeout(PROBE_TIMEOUT, catch_panic_async(async { probe().await })).await {
            Ok(ended) => ended,
            Err(_) => Err(Error::retry(format!("no answer within {}", show(PROBE_TIMEOUT)))),
        }
    }));
    let (mut values, mut problems) = (Map::new(), Vec::new());
    for ((id, _), outcome) in sources.probes.iter().zip(outcomes.await) {
        match outcome {
            Ok(value) => drop(values.insert(id.clone(), value)),
            Err(error) => problems.push(format!("the probe {id} failed: {error}")),
        }
    }
    (values, problems)
}

/// A watch that fails keeps trying, so one that does nothing at all is stuck inside this process.
fn stall(store: &Store, limit: Duration) -> Option<String> {
    let idle =
        store.activity.iter().map(|activity| activity.lock().active.elapsed()).max().filter(|idle| *idle > limit)?;
    Some(format!("the watch of {} has done nothing for {}. Restart the operator", store.kind.id(), show(idle)))
}

fn watch_problems(store: &Store) -> Vec<String> {
    let filling = || format!("the cache of {} is still filling", store.kind.id());
    let parts = store.health.borrow();
    let mut problems: Vec<_> =
        parts.iter().filter_map(|part| part.problem.clone().or_else(|| (!part.usable).then(filling))).collect();
    problems.dedup();
    problems
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::kind::KindRef;
    use futures::FutureExt;
    use k8s_openapi::api::core::v1::Pod;
    use std::sync::Arc;

    fn sources() -> (HealthSources, Arc<Store>) {
        let store = Store::new(KindRef::of::<Pod>(), Default::default(), &[]);
        let stores = vec![store.clone()];
        let stall_limit = Duration::from_secs(60);
        (
            HealthSources {
                stores: Box::new(move || stores.clone()),
                count_objects: Box::new(|_| {}),
                probes: Vec::new(),
                election_status: None,
                has_webhooks: false,
                indexed: Vec::new(),
                stall_limit,
            },
            store,
        )
    }

    async fn verdicts(sources: Option<&HealthSources>) -> (bool, bool) {
        (
            check(sources, Check::Liveness, &Mutex::default()).await.0,
            check(sources, Check::Readiness, &Mutex::default()).await.0,
        )
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_stalled_watch_asks_for_a_restart() {
        let (sources, store) = sources();
        assert_eq!([verdicts(None).await, verdicts(Some(&sources)).await], [(true, false); 2]);
        store.health.send_modify(|parts| parts[0].usable = true);
        assert_eq!(verdicts(Some(&sources)).await, (true, true));
        tokio::time::advance(Duration::from_secs(61)).await;
        assert_eq!(verdicts(Some(&sources)).await, (false, false));
    }

    #[tokio::test]
    async fn a_failing_watch_leaves_webhooks_in_their_service_and_is_named() {
        let (mut sources, store) = sources();
        (sources.has_webhooks, sources.indexed) = (true, vec![store.clone()]);
        assert_eq!(verdicts(Some(&sources)).await, (true, false));
        store.health.send_modify(|parts| parts[0].problem = Some("no CRD".into()));
        let (is_ok, body) = check(Some(&sources), Check::Readiness, &Mutex::default()).await;
        assert_eq!((is_ok, &body["problems"]), (true, &json!(["no CRD"])));
    }

    #[tokio::test]
    async fn a_starting_operator_says_why_it_is_not_ready() {
        let (_, body) = check(None, Check::Readiness, &Mutex::default()).await;
        assert!(body["problems"][0].as_str().unwrap().contains("start-up handlers"), "{body}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_probe_that_hangs_or_panics_fails_alone() {
        let (mut sources, _) = sources();
        sources.probes.push(("hangs".into(), Arc::new(|| std::future::pending().boxed())));
        sources.probes.push(("panics".into(), Arc::new(|| panic!("on purpose"))));
        sources.probes.push(("works".into(), Arc::new(|| async { Ok(json!(7)) }.boxed())));
        let (is_ok, body) = check(Some(&sources), Check::Liveness, &Mutex::default()).await;
        assert_eq!((is_ok, &body["probes"]), (false, &json!({"works": 7})));
        assert_eq!(body["problems"][0], "the probe hangs failed: no answer within 3s");
        assert!(body["problems"][1].as_str().unwrap().contains("on purpose"));
    }
}
