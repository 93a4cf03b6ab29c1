//! What /healthz and /readyz say.

use super::Subject;
use crate::{
    api::trouble::Trouble,
    cache::store::Store,
    model::{
        clock::show,
        error::{Error, caught},
    },
};
use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use std::time::Duration;
use tokio::time::timeout;

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Question {
    /// No, only if a restart could help. It cannot with an outage, a missing right or a missing CRD.
    IsAlive,
    IsReady,
}

/// The verdict, and the body that explains it. There is no `subject` while the operator starts.
pub(super) async fn check(subject: Option<&Subject>, question: Question, trouble: &Mutex<Trouble>) -> (bool, Value) {
    let Some(subject) = subject else {
        let is_ok = question == Question::IsAlive;
        let problems = ["the operator is connecting, or running its start-up handlers"];
        return (is_ok, json!({"ok": is_ok, "role": "starting", "problems": problems, "probes": {}}));
    };
    let (probes, mut problems) = run_probes(subject).await;
    let stores = (subject.stores)();
    problems.extend(stores.iter().filter_map(|store| stall(store, subject.stall_limit)));
    let is_alive = problems.is_empty();
    log_liveness(&mut trouble.lock(), &problems);
    problems.extend(stores.iter().flat_map(|store| watch_problems(store)));
    problems.extend(subject.seat.as_ref().and_then(|seat| seat.problem.lock().clone()));
    let is_ok = if question == Question::IsAlive { is_alive } else { problems.is_empty() };
    let role = match &subject.seat {
        None => "standalone",
        Some(seat) if seat.mandate.is_valid() => "leader",
        Some(_) => "standby",
    };
    (is_ok, json!({"ok": is_ok, "role": role, "problems": problems, "probes": probes}))
}

/// The kubelet drops the reply's body, so only the log can tell why a pod was restarted.
fn log_liveness(trouble: &mut Trouble, problems: &[String]) {
    if problems.is_empty() {
        if trouble.recover() {
            tracing::info!("/healthz passes again");
        }
    } else if trouble.is_news(None) {
        tracing::warn!("/healthz fails: {}", problems.join("; "));
    }
}

async fn run_probes(subject: &Subject) -> (Map<String, Value>, Vec<String>) {
    let outcomes = join_all(subject.probes.iter().map(|(_, probe)| async move {
        match timeout(PROBE_TIMEOUT, caught(async { probe().await })).await {
            Ok(ended) => ended,
            Err(_) => Err(Error::retry(format!("no answer within {}", show(PROBE_TIMEOUT)))),
        }
    }));
    let (mut values, mut problems) = (Map::new(), Vec::new());
    for ((id, _), outcome) in subject.probes.iter().zip(outcomes.await) {
        match outcome {
            Ok(value) => drop(values.insert(id.clone(), value)),
            Err(error) => problems.push(format!("the probe {id} failed: {error}")),
        }
    }
    (values, problems)
}

/// A watch that fails keeps trying, so one that does nothing at all is stuck inside this process.
fn stall(store: &Store, limit: Duration) -> Option<String> {
    let idle = store.pulses.iter().map(|pulse| pulse.lock().active.elapsed()).max().filter(|idle| *idle > limit)?;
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
    use crate::model::kind::KindRef;
    use futures::FutureExt;
    use k8s_openapi::api::core::v1::Pod;
    use std::sync::Arc;

    fn subject() -> (Subject, Arc<Store>) {
        let store = Store::new(KindRef::of::<Pod>(), Default::default(), &[]);
        let stores = vec![store.clone()];
        let stall_limit = Duration::from_secs(60);
        (Subject { stores: Box::new(move || stores.clone()), probes: Vec::new(), seat: None, stall_limit }, store)
    }

    async fn verdicts(subject: Option<&Subject>) -> (bool, bool) {
        (
            check(subject, Question::IsAlive, &Mutex::default()).await.0,
            check(subject, Question::IsReady, &Mutex::default()).await.0,
        )
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_stalled_watch_asks_for_a_restart() {
        let (subject, store) = subject();
        assert_eq!([verdicts(None).await, verdicts(Some(&subject)).await], [(true, false); 2]);
        store.health.send_modify(|parts| parts[0].usable = true);
        assert_eq!(verdicts(Some(&subject)).await, (true, true));
        tokio::time::advance(Duration::from_secs(61)).await;
        assert_eq!(verdicts(Some(&subject)).await, (false, false));
    }

    #[tokio::test]
    async fn a_starting_operator_says_why_it_is_not_ready() {
        let (_, body) = check(None, Question::IsReady, &Mutex::default()).await;
        assert!(body["problems"][0].as_str().unwrap().contains("start-up handlers"), "{body}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_probe_that_hangs_or_panics_fails_alone() {
        let (mut subject, _) = subject();
        subject.probes.push(("hangs".into(), Arc::new(|| std::future::pending().boxed())));
        subject.probes.push(("panics".into(), Arc::new(|| panic!("on purpose"))));
        subject.probes.push(("works".into(), Arc::new(|| async { Ok(json!(7)) }.boxed())));
        let (is_ok, body) = check(Some(&subject), Question::IsAlive, &Mutex::default()).await;
        assert_eq!((is_ok, &body["probes"]), (false, &json!({"works": 7})));
        assert_eq!(body["problems"][0], "the probe hangs failed: no answer within 3s");
        assert!(body["problems"][1].as_str().unwrap().contains("on purpose"));
    }
}
