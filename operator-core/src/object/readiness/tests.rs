use super::*;
use serde_json::json;

/// "ready", or the reason, with "failed: " before a final one.
fn verdict(group: &str, name: &str, spec: Value, status: Value) -> String {
    let mut kind = KindRef::unresolved(&format!("things.v1.{group}"));
    kind.resource.kind = name.into();
    match check(&kind, &json!({"metadata": {"generation": 2}, "spec": spec, "status": status})) {
        Ok(()) => "ready".into(),
        Err(InProgress(why)) => why,
        Err(Failed(why)) => format!("failed: {why}"),
    }
}

fn with(mut status: Value, edit: &Value) -> Value {
    json_patch::merge(&mut status, edit);
    status
}

fn only(type_: &str, status: &str, reason: &str) -> Value {
    json!({"conditions": [{"type": type_, "status": status, "reason": reason}]})
}

#[test]
fn a_deployment_is_ready_when_its_rollout_is_over() {
    let conditions =
        json!([{"type": "Progressing", "reason": "NewReplicaSetAvailable"}, {"type": "Available", "status": "True"}]);
    let done = json!({
        "observedGeneration": 2, "replicas": 3, "readyReplicas": 3, "updatedReplicas": 3, "availableReplicas": 3,
        "conditions": conditions,
    });
    for (edit, expected) in [
        (json!({}), "ready"),
        (json!({"observedGeneration": 1}), UNOBSERVED),
        (json!({"readyReplicas": 1}), "1 of 3 replicas are ready"),
        (json!({"updatedReplicas": null}), "0 of 3 replicas are updated"),
        (json!({"replicas": 4}), "it has 4 replicas, and should have 3"),
        (json!({"availableReplicas": 2}), "2 of 3 replicas are available"),
        (only("Available", "True", ""), "its rollout has not finished"),
        (only("Progressing", "True", "NewReplicaSetAvailable"), "it is not available"),
        (only("Progressing", "False", "ProgressDeadlineExceeded"), "failed: ProgressDeadlineExceeded"),
    ] {
        let spec = json!({"replicas": 3, "progressDeadlineSeconds": 600});
        assert_eq!(verdict("apps", "Deployment", spec, with(done.clone(), &edit)), expected, "{edit}");
    }
}

#[test]
fn a_stateful_set_goes_by_its_update_strategy() {
    let rolling = json!({
        "replicas": 3, "readyReplicas": 3, "updatedReplicas": 1, "currentReplicas": 2,
        "currentRevision": "a", "updateRevision": "b",
    });
    let partition = |at: u8| json!({"rollingUpdate": {"partition": at}});
    for (strategy, edit, expected) in [
        (partition(0), json!({}), "1 of 3 replicas are updated"),
        (partition(2), json!({}), "ready"),
        (json!({"type": "OnDelete"}), json!({}), "ready"),
        (json!({"type": "OnDelete"}), json!({"readyReplicas": 0}), "0 of 3 replicas are ready"),
        (json!({}), json!({}), "2 of 3 replicas are current"),
        (json!({}), json!({"currentReplicas": 3}), "its rollout has not finished"),
        (json!({}), json!({"currentReplicas": 3, "currentRevision": "b"}), "ready"),
    ] {
        let spec = json!({"replicas": 3, "updateStrategy": strategy});
        assert_eq!(verdict("apps", "StatefulSet", spec, with(rolling.clone(), &edit)), expected, "{strategy} {edit}");
    }
}

#[test]
fn the_other_built_in_kinds_have_their_own_rules() {
    let crashing = json!([{"name": "db", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]);
    let crd = ("apiextensions.k8s.io", "CustomResourceDefinition");
    let one = json!({"replicas": 1, "readyReplicas": 1, "fullyLabeledReplicas": 1, "availableReplicas": 1});
    for ((group, name), status, expected) in [
        (("apps", "DaemonSet"), json!({"desiredNumberScheduled": 0}), UNOBSERVED),
        (("apps", "DaemonSet"), json!({"observedGeneration": 2, "desiredNumberScheduled": 0}), "ready"),
        (
            ("apps", "DaemonSet"),
            json!({"observedGeneration": 2, "desiredNumberScheduled": 2}),
            "0 of 2 replicas are ready",
        ),
        (("apps", "ReplicaSet"), only("ReplicaFailure", "True", "FailedCreate"), "FailedCreate"),
        (("apps", "ReplicaSet"), one, "ready"),
        (("batch", "Job"), json!({"active": 1, "startTime": "2030-01-01T00:00:00Z"}), "it has not completed"),
        (("batch", "Job"), only("Complete", "True", ""), "ready"),
        (("batch", "Job"), only("Failed", "True", "BackoffLimitExceeded"), "failed: BackoffLimitExceeded"),
        (("", "Pod"), with(only("Ready", "True", ""), &json!({"phase": "Running"})), "ready"),
        (("", "Pod"), json!({"phase": "Succeeded"}), "ready"),
        (("", "Pod"), json!({"phase": "Failed"}), "failed: its phase is Failed"),
        (("", "Pod"), json!({"containerStatuses": crashing}), "failed: its container db keeps crashing"),
        (("", "Pod"), only("PodScheduled", "False", "Unschedulable"), "Unschedulable"),
        (("", "PersistentVolumeClaim"), json!({"phase": "Pending"}), "it is not bound to a volume"),
        (("", "PersistentVolumeClaim"), json!({"phase": "Bound"}), "ready"),
        (crd, only("NamesAccepted", "False", "PluralConflict"), "failed: PluralConflict"),
        (crd, only("Established", "True", ""), "ready"),
    ] {
        assert_eq!(verdict(group, name, json!({}), status.clone()), expected, "{name} {status}");
    }
}

#[test]
fn any_other_kind_goes_by_the_standard_conditions() {
    for (status, expected) in [
        (Value::Null, "ready"),
        (json!({"observedGeneration": -1}), UNOBSERVED),
        (only("Ready", "True", ""), "ready"),
        (only("Ready", "Unknown", ""), "Ready is Unknown"),
        (json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]}), UNOBSERVED),
        (only("Reconciling", "True", "Issuing"), "Issuing"),
        (only("Stalled", "True", "BadKey"), "failed: BadKey"),
        (only("Stalled", "False", ""), "ready"),
    ] {
        assert_eq!(verdict("example.com", "Deployment", json!({}), status.clone()), expected, "{status}");
    }
}

#[test]
fn an_object_that_is_being_deleted_is_not_ready() {
    let object =
        json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}, "status": only("Ready", "True", "")});
    assert_eq!(check(&KindRef::unresolved("things.v1.a.b"), &object), Err(InProgress("it is being deleted".into())));
}
