//! A Database and its Backup, restored as Velero does it.

use crate::{
    database::{BACKUP, CLAIM, DATABASE, JOB, SECRET, SET, complete_job, reported, set_ready_replicas},
    process::{DATABASE as EXAMPLE, Launch, NO_RETRIES, launch},
    world::{CONFIG_MAP, Kind, World},
};
use serde_json::{Value, json};

const PARENTS: [(Kind, &str); 2] = [(DATABASE, "db"), (BACKUP, "first")];
const CHILDREN: [(Kind, &str); 4] = [(SET, "db"), (CONFIG_MAP, "db"), (SECRET, "db"), (CLAIM, "data-db-0")];

async fn export(world: &World, objects: &[(Kind, &str)]) -> Vec<(Kind, Value)> {
    let mut exported = Vec::new();
    for (kind, name) in objects {
        exported.push((*kind, world.get(*kind, name).await));
    }
    exported
}

/// Like Velero, it leaves an object alone that is there already.
async fn restore(world: &World, objects: &[(Kind, Value)], with_status: bool) {
    for (kind, original) in objects {
        let (mut object, name) = (original.clone(), original["metadata"]["name"].as_str().unwrap());
        object["metadata"] =
            json!({"labels": object["metadata"]["labels"], "annotations": object["metadata"]["annotations"]});
        object["metadata"]["labels"]["velero.io/restore-name"] = "monday".into();
        if world.get(*kind, name).await.is_null() {
            world.create(*kind, name, object).await;
        }
        if with_status {
            world.patch(*kind, &format!("{name}/status"), json!({"status": original["status"]})).await;
        }
    }
}

async fn remove(world: &World) {
    for (kind, name) in PARENTS.into_iter().chain(CHILDREN) {
        let resource = format!("{}/{name}", kind.2);
        world.kubectl(&["delete", &resource, "--wait=false", "--ignore-not-found"]).await;
        if kind.1 == CLAIM.1 && !world.get(kind, name).await.is_null() {
            // Its controller does not run here.
            world.patch(kind, name, json!({"metadata": {"finalizers": null}})).await;
        }
        world.wait_gone(kind, name).await;
    }
}

#[tokio::test]
async fn a_restore_keeps_the_password_and_the_volumes_and_repeats_no_backup() {
    let home = World::apart().await;
    let operator = launch(&home, EXAMPLE, Launch { flags: NO_RETRIES, cluster_wide: true, ..Launch::default() }).await;
    home.create(DATABASE, "db", json!({"spec": {"replicas": 1, "storage": "1Gi"}})).await;
    home.create(BACKUP, "first", json!({"spec": {"database": "db", "claim": "backups"}})).await;
    set_ready_replicas(&home, "db", 1).await;
    complete_job(&home).await;
    home.wait_ready(BACKUP, "first", "True").await;
    home.patch(CLAIM, "data-db-0", json!({"spec": {"volumeName": "with-the-data"}})).await;
    let (parents, children) = (export(&home, &PARENTS).await, export(&home, &CHILDREN).await);

    for case in 0..8 {
        let [is_elsewhere, with_status, are_children_late] = [1, 2, 4].map(|bit| case & bit != 0);
        let other = home.beside().await;
        let world = if is_elsewhere { &other } else { &home };
        remove(world).await;
        if are_children_late {
            restore(world, &parents, with_status).await;
            reported(world, DATABASE, "db", "/db to be restored too").await;
            restore(world, &children, false).await;
        } else {
            restore(world, &children, false).await;
            restore(world, &parents, with_status).await;
        }
        let uid = world.get(DATABASE, "db").await["metadata"]["uid"].clone();
        for (kind, name) in CHILDREN {
            world
                .wait_for(kind, name, |child| {
                    child["metadata"]["labels"]["database.example.com/operator-core.parent-uid"] == uid
                })
                .await;
        }
        set_ready_replicas(world, "db", 1).await;
        world.wait_ready(DATABASE, "db", "True").await;
        assert_eq!(world.get(SECRET, "db").await["data"], children[2].1["data"], "case {case}");
        assert_eq!(world.get(CLAIM, "data-db-0").await["spec"]["volumeName"], "with-the-data", "case {case}");
        assert_eq!(world.get(SET, "db").await["metadata"]["ownerReferences"][0]["uid"], uid, "case {case}");
        let backup = world.wait_ready(BACKUP, "first", "True").await;
        assert_eq!(
            (backup["status"]["file"].is_string(), world.list(JOB).await.len()),
            (with_status, 0),
            "case {case}"
        );
    }
    let log = operator.stop().await;
    assert!(!log.contains("ERROR") && !log.contains("left alone"), "{log}");
}
