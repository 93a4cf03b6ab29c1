//! The statuses of workloads and claims that are up, or have failed.

use crate::object::{json, kind::KindRef, readiness::has_finished};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::testing) enum Fate {
    Up,
    Failed,
}

/// Whether the object still waits for its fate.
pub(super) fn is_pending(kind: &KindRef, object: &Value) -> bool {
    let (spec, status) = (&object["spec"], &object["status"]);
    match kind.name() {
        "Job" => !has_finished(kind, object) && spec["suspend"] != true,
        "PersistentVolumeClaim" if status["phase"] == "Bound" => {
            status["capacity"]["storage"] != spec["resources"]["requests"]["storage"]
        }
        "Pod" | "PersistentVolumeClaim" => status["phase"] == "Pending",
        _ => status["observedGeneration"] != object["metadata"]["generation"],
    }
}

pub(super) fn of(kind: &KindRef, object: &Value, fate: Fate, now: &str) -> Value {
    let (spec, generation, is_up) = (&object["spec"], &object["metadata"]["generation"], fate == Fate::Up);
    let condition = |type_: &str, holds: bool, reason: &str| json!({"type": type_, "status": if holds { "True" } else { "False" }, "reason": reason, "lastTransitionTime": now});
    let wanted = spec["replicas"].as_i64().unwrap_or(1);
    let ready = if is_up { wanted } else { 0 };
    let mut status = match kind.name() {
        "Deployment" => {
            let progress = if is_up { "NewReplicaSetAvailable" } else { "ProgressDeadlineExceeded" };
            let availability = if is_up { "MinimumReplicasAvailable" } else { "MinimumReplicasUnavailable" };
            let conditions = [condition("Available", is_up, availability), condition("Progressing", is_up, progress)];
            json!({"updatedReplicas": wanted, "conditions": conditions})
        }
        "StatefulSet" => {
            let revision = format!("{}-{generation}", json::text(&object["metadata"]["name"]));
            json!({"updatedReplicas": wanted, "currentReplicas": wanted, "currentRevision": revision, "updateRevision": revision})
        }
        "ReplicaSet" => json!({"fullyLabeledReplicas": wanted}),
        "DaemonSet" => {
            return json!({
                "observedGeneration": generation,
                "desiredNumberScheduled": 1, "currentNumberScheduled": 1, "updatedNumberScheduled": 1,
                "numberReady": ready, "numberAvailable": ready,
            });
        }
        "Job" => {
            let mut status = if is_up {
                let conditions =
                    ["SuccessCriteriaMet", "Complete"].map(|type_| condition(type_, true, "CompletionsReached"));
                json!({"succeeded": spec["completions"].as_i64().unwrap_or(1), "completionTime": now, "conditions": conditions})
            } else {
                json!({"failed": 1, "conditions": (["FailureTarget", "Failed"].map(|type_| condition(type_, true, "BackoffLimitExceeded")))})
            };
            json::fill(
                &mut status,
                &json!({"startTime": object["status"]["startTime"].as_str().unwrap_or(now), "active": 0, "ready": 0}),
            );
            return status;
        }
        "Pod" => {
            let runs_on = is_up && spec["restartPolicy"] == "Always";
            let phase = if runs_on {
                "Running"
            } else if is_up {
                "Succeeded"
            } else {
                "Failed"
            };
            return json!({"phase": phase, "conditions": [condition("Ready", runs_on, "")]});
        }
        _ if is_up => {
            return json!({"phase": "Bound", "accessModes": spec["accessModes"], "capacity": spec["resources"]["requests"]});
        }
        _ => return json!({"phase": "Lost"}),
    };
    let counts = json!({"observedGeneration": generation, "replicas": wanted, "readyReplicas": ready, "availableReplicas": ready});
    json::fill(&mut status, &counts);
    status
}
