//! Whether an object is ready. The rules are those of kstatus, which Helm and Flux go by, except that a Job must have
//! completed, a Pod that has failed counts as failed, and a StatefulSet that updates on deletion needs its replicas.

use super::{conditions, json, kind::KindRef, metadata::is_terminating};
use serde_json::Value;

/// Why an object is not ready.
#[derive(Debug, PartialEq)]
pub(crate) enum Unready {
    InProgress(String),
    /// It will not get ready by itself.
    Failed(String),
}

impl Unready {
    pub(crate) fn unobserved() -> Self {
        Self::InProgress(UNOBSERVED.into())
    }
}

use Unready::{Failed, InProgress};

type Rule = fn(&Value) -> Result<(), Unready>;

const WORKLOADS: [(&str, &str, Rule); 6] = [
    ("apps", "Deployment", deployment),
    ("apps", "StatefulSet", stateful_set),
    ("apps", "DaemonSet", daemon_set),
    ("apps", "ReplicaSet", replica_set),
    ("batch", "Job", job),
    ("", "Pod", pod),
];

const OTHERS: [(&str, &str, Rule); 2] =
    [("", "PersistentVolumeClaim", claim), ("apiextensions.k8s.io", "CustomResourceDefinition", definition)];

/// Whether objects of the kind run pods.
pub(crate) fn is_workload(kind: &KindRef) -> bool {
    WORKLOADS.iter().any(|(group, name, _)| kind.is(group, name))
}

/// Whether it is a Job or a Pod that has run to its end, well or not.
pub(crate) fn has_finished(kind: &KindRef, object: &Value) -> bool {
    kind.is("batch", "Job") && ["Complete", "Failed"].iter().any(|type_| condition(object, type_, "True").is_some())
        || kind.is("", "Pod") && matches!(json::text(&object["status"]["phase"]), "Succeeded" | "Failed")
}

pub(crate) fn check(kind: &KindRef, object: &Value) -> Result<(), Unready> {
    require(!is_terminating(object), "it is being deleted")?;
    check_observed(object, &object["status"])?;
    if let Some(stalled) = condition(object, "Stalled", "True") {
        return Err(Failed(explanation(stalled)));
    }
    if let Some(reconciling) = condition(object, "Reconciling", "True") {
        return Err(InProgress(explanation(reconciling)));
    }
    let built_in = WORKLOADS.iter().chain(&OTHERS).find(|(group, name, _)| kind.is(group, name));
    built_in.map_or(ready_condition as Rule, |(_, _, rule)| *rule)(object)
}

/// `report` is the status, or one of its conditions.
fn check_observed(object: &Value, report: &Value) -> Result<(), Unready> {
    let generations = report["observedGeneration"].as_i64().zip(object["metadata"]["generation"].as_i64());
    require(generations.is_none_or(|(observed, newest)| observed == newest), UNOBSERVED)
}

const UNOBSERVED: &str = "its controller has not seen its newest version";

fn require(holds: bool, otherwise: &str) -> Result<(), Unready> {
    if holds { Ok(()) } else { Err(InProgress(otherwise.to_owned())) }
}

fn condition<'a>(object: &'a Value, type_: &str, status: &str) -> Option<&'a Value> {
    conditions::find(&object["status"]["conditions"], type_).filter(|condition| condition["status"] == status)
}

fn explanation(condition: &Value) -> String {
    let texts = ["message", "reason"].map(|field| json::text(&condition[field]));
    let stated = texts.into_iter().find(|text| !text.is_empty()).map(str::to_owned);
    stated.unwrap_or_else(|| format!("{} is {}", json::text(&condition["type"]), json::text(&condition["status"])))
}

fn ready_condition(object: &Value) -> Result<(), Unready> {
    let Some(ready) = conditions::find(&object["status"]["conditions"], "Ready") else { return Ok(()) };
    check_observed(object, ready)?;
    require(ready["status"] == "True", &explanation(ready))
}

fn count(object: &Value, field: &str) -> i64 {
    object["status"][field].as_i64().unwrap_or(0)
}

fn wanted_replicas(object: &Value) -> i64 {
    object["spec"]["replicas"].as_i64().unwrap_or(1)
}

/// `counts` are fields of the status, each with what it says of a replica.
fn at_least(object: &Value, wanted: i64, counts: &[(&str, &str)]) -> Result<(), Unready> {
    counts.iter().try_for_each(|(field, state)| {
        let count = count(object, field);
        require(count >= wanted, &format!("{count} of {wanted} replicas are {state}"))
    })
}

fn exactly_its_replicas(object: &Value) -> Result<(), Unready> {
    let (wanted, existing) = (wanted_replicas(object), count(object, "replicas"));
    at_least(object, wanted, &[("readyReplicas", "ready"), ("replicas", "created")])?;
    require(existing <= wanted, &format!("it has {existing} replicas, and should have {wanted}"))
}

fn deployment(object: &Value) -> Result<(), Unready> {
    let progressing = conditions::find(&object["status"]["conditions"], "Progressing").unwrap_or(&Value::Null);
    if progressing["reason"] == "ProgressDeadlineExceeded" {
        return Err(Failed(explanation(progressing)));
    }
    at_least(object, wanted_replicas(object), &[("readyReplicas", "ready"), ("updatedReplicas", "updated")])?;
    exactly_its_replicas(object)?;
    at_least(object, wanted_replicas(object), &[("availableReplicas", "available")])?;
    // Without a deadline, the controller does not report its progress.
    let has_deadline = object["spec"]["progressDeadlineSeconds"].as_i64().is_some_and(|limit| limit < i32::MAX.into());
    require(!has_deadline || progressing["reason"] == "NewReplicaSetAvailable", "its rollout has not finished")?;
    require(condition(object, "Available", "True").is_some(), "it is not available")
}

fn stateful_set(object: &Value) -> Result<(), Unready> {
    let (wanted, strategy, status) = (wanted_replicas(object), &object["spec"]["updateStrategy"], &object["status"]);
    exactly_its_replicas(object)?;
    match strategy["rollingUpdate"]["partition"].as_i64() {
        _ if strategy["type"] == "OnDelete" => Ok(()),
        Some(partition) => at_least(object, wanted.saturating_sub(partition), &[("updatedReplicas", "updated")]),
        None => {
            at_least(object, wanted, &[("currentReplicas", "current")])?;
            require(status["currentRevision"] == status["updateRevision"], "its rollout has not finished")
        }
    }
}

fn daemon_set(object: &Value) -> Result<(), Unready> {
    require(object["status"]["observedGeneration"].is_number(), UNOBSERVED)?;
    let counts = [
        ("numberReady", "ready"),
        ("currentNumberScheduled", "scheduled"),
        ("updatedNumberScheduled", "updated"),
        ("numberAvailable", "available"),
    ];
    at_least(object, count(object, "desiredNumberScheduled"), &counts)
}

fn replica_set(object: &Value) -> Result<(), Unready> {
    if let Some(failure) = condition(object, "ReplicaFailure", "True") {
        return Err(InProgress(explanation(failure)));
    }
    exactly_its_replicas(object)?;
    at_least(
        object,
        wanted_replicas(object),
        &[("fullyLabeledReplicas", "labelled"), ("availableReplicas", "available")],
    )
}

fn job(object: &Value) -> Result<(), Unready> {
    match condition(object, "Failed", "True") {
        Some(failed) => Err(Failed(explanation(failed))),
        None => require(condition(object, "Complete", "True").is_some(), "it has not completed"),
    }
}

fn pod(object: &Value) -> Result<(), Unready> {
    let (status, containers) = (&object["status"], json::items(&object["status"]["containerStatuses"]));
    if status["phase"] == "Succeeded" || status["phase"] == "Running" && condition(object, "Ready", "True").is_some() {
        return Ok(());
    }
    let crashing = containers.iter().find(|container| container["state"]["waiting"]["reason"] == "CrashLoopBackOff");
    Err(match (crashing, condition(object, "PodScheduled", "False")) {
        _ if status["phase"] == "Failed" => Failed("its phase is Failed".into()),
        (Some(container), _) => Failed(format!("its container {} keeps crashing", json::text(&container["name"]))),
        (None, Some(unscheduled)) => InProgress(explanation(unscheduled)),
        (None, None) => InProgress("its containers are not ready".into()),
    })
}

fn claim(object: &Value) -> Result<(), Unready> {
    require(object["status"]["phase"] == "Bound", "it is not bound to a volume")
}

fn definition(object: &Value) -> Result<(), Unready> {
    match condition(object, "NamesAccepted", "False") {
        Some(refused) => Err(Failed(explanation(refused))),
        None => require(condition(object, "Established", "True").is_some(), "it is not established"),
    }
}

#[cfg(test)]
mod tests;
