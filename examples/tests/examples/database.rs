//! The `database` example, beside the real StatefulSet controller. The tests stand in for the kubelet.

use crate::{
    process::{DATABASE as EXAMPLE, NO_RETRIES, Process, assert_line, start},
    world::{CONFIG_MAP, Kind, World, eventually, ready, sample},
};
use operator_tests::controllers::are_missing;
use serde_json::{Value, json};

pub(crate) const DATABASE: Kind = Kind("database.example.com/v1", "Database", "databases");
pub(crate) const BACKUP: Kind = Kind("database.example.com/v1", "Backup", "backups");
pub(crate) const SET: Kind = Kind("apps/v1", "StatefulSet", "statefulsets");
const POD: Kind = Kind("v1", "Pod", "pods");
pub(crate) const SECRET: Kind = Kind("v1", "Secret", "secrets");
pub(crate) const CLAIM: Kind = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims");
pub(crate) const JOB: Kind = Kind("batch/v1", "Job", "jobs");

/// Waits until the object's `Ready` condition has `text` in its message.
pub(crate) async fn reported(world: &World, kind: Kind, name: &str, text: &str) -> Value {
    world.wait_for(kind, name, |object| ready(object)["message"].to_string().contains(text)).await
}

/// Writes the status as the StatefulSet controller would.
pub(crate) async fn set_ready_replicas(world: &World, name: &str, count: i32) {
    let set = world.wait_for(SET, name, |_| true).await;
    let (all, generation) = (&set["spec"]["replicas"], &set["metadata"]["generation"]);
    let status =
        json!({"observedGeneration": generation, "replicas": all, "updatedReplicas": all, "readyReplicas": count});
    world.patch(SET, &format!("{name}/status"), json!({"status": status})).await;
}

/// Completes the next Job, and returns the file that it was to write.
pub(crate) async fn complete_job(world: &World) -> Value {
    let is_open = |job: &Value| job["status"]["completionTime"].is_null();
    let job = eventually("there is a Job", async || world.list(JOB).await.into_iter().find(is_open)).await;
    let conditions = ["SuccessCriteriaMet", "Complete"].map(|type_| json!({"type": type_, "status": "True"}));
    let status = json!({"conditions": conditions, "startTime": "2030-01-01T00:00:00Z", "completionTime": "2030-01-01T00:01:00Z"});
    world.patch(JOB, &format!("{}/status", job["metadata"]["name"].as_str().unwrap()), json!({"status": status})).await;
    job["spec"]["template"]["spec"]["containers"][0]["command"][4].clone()
}

/// Makes each new pod ready until the Database is, with a StatefulSet that passes `is_new`. Returns the pods' UIDs.
async fn run_pods(world: &World, is_new: impl Fn(&Value) -> bool) -> Vec<Value> {
    world.wait_for(SET, "db", is_new).await;
    let look = async || {
        let (set, mut uids) = (world.get(SET, "db").await, Vec::new());
        for name in ["db-0", "db-1"] {
            let pod = world.get(POD, name).await;
            let is_current = pod["metadata"]["labels"]["controller-revision-hash"] == set["status"]["updateRevision"];
            if pod["status"]["phase"] == "Pending" {
                let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
                world.patch(POD, &format!("{name}/status"), json!({"status": status})).await;
            }
            uids.push(
                Some(pod["metadata"]["uid"].clone()).filter(|_| is_current && pod["status"]["phase"] == "Running"),
            );
        }
        uids.into_iter()
            .collect::<Option<Vec<_>>>()
            .filter(|_| set["status"]["observedGeneration"] == set["metadata"]["generation"])
    };
    let uids = eventually("the newest pods run", look).await;
    world.wait_ready(DATABASE, "db", "True").await;
    uids
}

#[tokio::test]
async fn pods_roll_for_settings_and_secrets_and_stay_while_volumes_grow() {
    let world = World::apart().await;
    if are_missing(world.plane()) {
        return;
    }
    let kubeconfig = world.plane().kubeconfig().to_str().unwrap();
    let flags = ["--controllers=statefulset", "--leader-elect=false", "--secure-port=0", "--kubeconfig", kubeconfig];
    let _controller = Process::spawn(world.plane().kubectl().with_file_name("kube-controller-manager"), &flags, None);
    let class = json!({"provisioner": "example.com/disk", "allowVolumeExpansion": true});
    world.create(Kind("storage.k8s.io/v1", "StorageClass", "storageclasses"), "disk", class).await;
    for name in ["one", "two"] {
        let spec = json!({"storageClassName": "disk", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/mnt"}});
        world.create(Kind("v1", "PersistentVolume", "persistentvolumes"), name, json!({"spec": spec})).await;
    }
    let _operator = start(&world, EXAMPLE, NO_RETRIES).await;
    let spec = json!({"replicas": 2, "storage": "1Gi", "storageClass": "disk", "usersSecret": "users"});
    world.create(DATABASE, "db", json!({"spec": spec})).await;
    reported(&world, DATABASE, "db", "/users to exist").await;
    world.create(SECRET, "users", json!({"stringData": {"users.acl": "user a on"}})).await;
    reported(&world, DATABASE, "db", "0 of 2 replicas").await;
    let mut pods = run_pods(&world, |_| true).await;
    let password = world.get(SECRET, "db").await["data"].clone();

    for (kind, name, edit) in [
        (DATABASE, "db", json!({"spec": {"settings": {"maxmemory": "1gb"}}})),
        (SECRET, "users", json!({"stringData": {"users.acl": "user b on"}})),
    ] {
        let template = world.get(SET, "db").await["spec"]["template"].clone();
        world.patch(kind, name, edit).await;
        let rolled = run_pods(&world, |set| set["spec"]["template"] != template).await;
        assert!(rolled.iter().all(|uid| !pods.contains(uid)));
        pods = rolled;
    }
    assert_eq!(world.get(CONFIG_MAP, "db").await["data"]["valkey.conf"], "maxmemory 1gb\n");

    let size = |claim: &Value| claim["spec"]["resources"]["requests"]["storage"].clone();
    for name in ["data-db-0", "data-db-1"] {
        world.wait_for(CLAIM, name, |claim| claim["status"]["phase"] == "Bound").await;
    }
    world.patch(DATABASE, "db", json!({"spec": {"storage": "2Gi"}})).await;
    assert_eq!(run_pods(&world, |set| size(&set["spec"]["volumeClaimTemplates"][0]) == "2Gi").await, pods);

    world.delete(DATABASE, "db").await;
    world.wait_gone(POD, "db-0").await;
    for name in ["data-db-0", "data-db-1"] {
        let claim = world.get(CLAIM, name).await;
        assert_eq!((size(&claim), &claim["metadata"]["deletionTimestamp"]), (json!("2Gi"), &Value::Null));
    }
    assert_eq!(world.get(SECRET, "db").await["data"], password);
}

#[tokio::test]
async fn a_backup_waits_for_its_database_and_outlives_its_job() {
    let world = World::new().await;
    let operator = start(&world, EXAMPLE, NO_RETRIES).await;
    world.create(BACKUP, "first", json!({"spec": {"database": "orders", "claim": "backups"}})).await;
    reported(&world, BACKUP, "first", "/orders to exist").await;
    world.kubectl(&["apply", "-f", &sample("database")]).await;
    set_ready_replicas(&world, "orders", 1).await;
    reported(&world, BACKUP, "first", "1 of 3 replicas").await;
    assert!(world.list(JOB).await.is_empty());
    set_ready_replicas(&world, "orders", 3).await;
    reported(&world, BACKUP, "first", "it has not completed").await;

    complete_job(&world).await;
    assert_eq!(world.wait_ready(BACKUP, "first", "True").await["status"]["file"], "first.rdb");
    assert!(world.list(JOB).await.is_empty());

    world.patch(DATABASE, "orders", json!({"spec": {"monitored": true}})).await;
    reported(&world, DATABASE, "orders", "does not serve servicemonitors.monitoring.coreos.com").await;
    let log = operator.stop().await;
    assert!(!log.contains("WARN") && !log.contains("ERROR"), "{log}");
}

#[tokio::test]
async fn each_version_gets_its_backup_before_the_servers_and_a_nightly_one_can_be_asked_for() {
    let world = World::new().await;
    let mut operator = start(&world, EXAMPLE, NO_RETRIES).await;
    world.create(DATABASE, "db", json!({"spec": {"replicas": 1, "storage": "1Gi", "backupClaim": "backups"}})).await;
    set_ready_replicas(&world, "db", 1).await;
    world.wait_ready(DATABASE, "db", "True").await;
    let image = |set: &Value| set["spec"]["template"]["spec"]["containers"][0]["image"].clone();

    world.patch(DATABASE, "db", json!({"spec": {"version": "9.0"}})).await;
    reported(&world, DATABASE, "db", "it has not completed").await;
    world.patch(DATABASE, "db", json!({"spec": {"version": "9.1"}})).await;
    operator.kill().await;
    operator = start(&world, EXAMPLE, NO_RETRIES).await;
    for (old, new) in [("8.1", "9.0"), ("9.0", "9.1")] {
        reported(&world, DATABASE, "db", "it has not completed").await;
        assert_eq!(image(&world.get(SET, "db").await), format!("valkey/valkey:{old}"));
        assert_eq!(complete_job(&world).await, format!("/backups/db-{old}.rdb"));
        world.wait_for(SET, "db", |set| image(set) == format!("valkey/valkey:{new}")).await;
        set_ready_replicas(&world, "db", 1).await;
    }
    world.wait_ready(DATABASE, "db", "True").await;

    assert_line(&world.command(EXAMPLE, &["retry", "database/db", "nightly"]).await.success(), &["will fire nightly"]);
    assert!(complete_job(&world).await.as_str().unwrap().starts_with("/backups/db-20"));
    operator.stop().await;
}
