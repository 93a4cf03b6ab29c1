//! The `live-status` example: a status that shows while the handler works.

use crate::{
    process::{LIVE_STATUS, NO_RETRIES, assert_line, lines, start},
    world::{Kind, World, ready, sample},
};
use serde_json::json;

const BACKUP: Kind = Kind("live-status.example.com/v1", "Backup", "backups");
const MODES: [(&str, bool); 2] = [("async", false), ("blocking", true)];

#[tokio::test]
async fn kubectl_shows_pending_during_the_work() {
    let world = World::new().await;
    let operator = start(&world, LIVE_STATUS, NO_RETRIES).await;
    for (name, blocking) in MODES {
        world.create(BACKUP, name, json!({"spec": {"bucket": "archive", "seconds": 3600, "blocking": blocking}})).await;
        world.wait_for(BACKUP, name, |backup| backup["status"]["state"] == "PENDING").await;
        assert_line(&world.kubectl(&["get", "backups.live-status.example.com"]).await, &[name, "PENDING"]);
    }
    assert_eq!(lines(&operator.log(), &["succeeded"]), 0);
}

#[tokio::test]
async fn the_work_ends_in_ready() {
    let world = World::new().await;
    let _operator = start(&world, LIVE_STATUS, NO_RETRIES).await;
    world.kubectl(&["apply", "-f", &sample("live-status")]).await;
    world.create(BACKUP, "blocking", json!({"spec": {"bucket": "archive", "seconds": 1, "blocking": true}})).await;
    for name in ["nightly", "blocking"] {
        assert_eq!(world.wait_ready(BACKUP, name, "True").await["status"]["state"], "READY");
    }
}

#[tokio::test]
async fn error_is_stored_although_the_handler_fails() {
    let world = World::new().await;
    let _operator = start(&world, LIVE_STATUS, NO_RETRIES).await;
    for (name, blocking) in MODES {
        world.create(BACKUP, name, json!({"spec": {"bucket": "lost", "seconds": 1, "blocking": blocking}})).await;
        let failed = world.wait_for(BACKUP, name, |backup| ready(backup).to_string().contains("no bucket")).await;
        assert_eq!(failed["status"]["state"], "ERROR");
    }
}
