//! A new build over many Databases: its plan, and its rollout. `FLEET_OBJECTS` says how many there are.

use crate::{
    database::{CLAIM, DATABASE, SECRET, SET, reported},
    process::{DATABASE as EXAMPLE, Ended, NO_RETRIES, Process, assert_line, crds, lines},
    self_healing::SERVICE,
    world::{CONFIG_MAP, Kind, World, eventually, http_get, ready},
};
use operator_tests::proxy::Fault;
use serde_json::{Value, json};
use std::{
    fs,
    path::{Path, PathBuf},
    time::Instant,
};

const BUDGET: Kind = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
const IMAGE: &str = "/spec/template/spec/containers/1/image";

struct Fleet {
    world: World,
    kubeconfig: PathBuf,
    count: usize,
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

impl Fleet {
    /// Ready Databases, as the build `old` has left them.
    async fn new(world: World, count: usize) -> Self {
        world.plane().install_crds(&crds(EXAMPLE).await).await.unwrap();
        let fleet = Self { kubeconfig: world.confine(EXAMPLE, &[]).await, world, count };
        let operator = fleet.run("old", &["--standalone"]);
        for at in 0..count {
            fleet.world.create(DATABASE, &format!("db-{at}"), json!({"spec": {"replicas": 1, "storage": "1Gi"}})).await;
        }
        fleet.run_pods("old", count).await;
        operator.stop().await;
        fleet
    }

    /// Builds differ in the exporter's image.
    fn spawn(&self, build: &str, arguments: &[&str]) -> Process {
        let variable = format!("EXPORTER_IMAGE={build}");
        Process::spawn("/usr/bin/env", &[&[&variable, EXAMPLE], arguments].concat(), Some(&self.kubeconfig))
    }

    fn run(&self, build: &str, flags: &[&str]) -> Process {
        self.spawn(build, &[&["run"], NO_RETRIES, flags].concat())
    }

    async fn plan(&self, build: &str, flags: &[&str]) -> Ended {
        let home = &self.world.namespace;
        self.spawn(build, &[&["plan", "--install-namespace", home, "--name", home], flags].concat()).end().await
    }

    async fn unready_sets(&self) -> Vec<Value> {
        let mut sets = self.world.list(SET).await;
        sets.retain(|set| set["status"]["observedGeneration"] != set["metadata"]["generation"]);
        sets
    }

    async fn make_ready(&self, set: &Value) {
        let generation = &set["metadata"]["generation"];
        let status = json!({"observedGeneration": generation, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1});
        self.world.patch(SET, &format!("{}/status", name(set)), json!({"status": status})).await;
    }

    /// Stands in for the kubelets until all run `image`. Nothing else makes a set ready, so no excess goes unseen.
    async fn run_pods(&self, image: &str, budget: usize) {
        let has_image = |set: &&Value| set.pointer(IMAGE).unwrap() == image;
        let is_done = async || {
            let (sets, databases) = (self.world.list(SET).await, self.world.list(DATABASE).await);
            sets.iter().filter(has_image).count() == self.count
                && databases.iter().all(|db| ready(db)["status"] == "True")
        };
        loop {
            let look = async || {
                let sets = self.unready_sets().await;
                assert!(sets.len() <= budget, "{} are changed and not ready", sets.len());
                let coming: Vec<_> = sets.iter().filter(has_image).cloned().collect();
                (!coming.is_empty() || sets.is_empty() && is_done().await && self.unready_sets().await.is_empty())
                    .then_some(coming)
            };
            let coming = eventually("the rollout moves", look).await;
            if coming.is_empty() {
                return;
            }
            for set in &coming {
                self.make_ready(set).await;
            }
        }
    }

    /// All children, less what any write changes.
    async fn children(&self) -> Vec<Value> {
        let mut all = Vec::new();
        for kind in [SET, SECRET, CLAIM, CONFIG_MAP, SERVICE, BUDGET] {
            all.extend(self.world.list(kind).await);
        }
        for child in &mut all {
            child["status"] = Value::Null;
            child["metadata"] = json!([name(child), child["metadata"]["uid"], child["metadata"]["labels"]]);
        }
        all
    }
}

/// The writes of the operator's account so far.
fn audited(log: &Path) -> Vec<String> {
    let entries = fs::read_to_string(log).unwrap();
    let entries = entries.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    entries.filter(|entry| entry["impersonatedUser"].is_object()).map(|entry| entry["requestURI"].to_string()).collect()
}

#[tokio::test]
async fn a_build_does_just_what_its_plan_said() {
    let count = std::env::var("FLEET_OBJECTS").map_or(20, |count| count.parse().unwrap());
    let folder = tempfile::TempDir::new().unwrap();
    let (policy, log) = (folder.path().join("policy"), folder.path().join("log"));
    let rules = json!([{"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]}]);
    fs::write(
        &policy,
        json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules})
            .to_string(),
    )
    .unwrap();
    let flags = [format!("--audit-policy-file={}", policy.display()), format!("--audit-log-path={}", log.display())];
    let fleet = Fleet::new(World::with_server_flags(&flags).await, count).await;
    let (mut children, earlier) = (fleet.children().await, audited(&log).len());
    assert_line(&fleet.plan("old", &[]).await.success(), &[&format!("Nothing to do for {count} objects")]);

    let began = Instant::now();
    let planned = fleet.plan("new", &[]).await;
    println!("{}{}took {:?}", planned.log, planned.output, began.elapsed());
    assert_eq!((planned.code, planned.output.lines().count()), (Some(3), 7), "{planned:#?}");
    assert_line(&planned.output, &[&format!("servers of Database would change {count} × StatefulSet: rollout = 10%")]);
    assert_line(&planned.output, &[r#"~ spec.template.spec.containers[metrics].image: "old" → "new""#]);
    assert_line(&planned.log, &[&format!("objects: {count} of {count}")]);
    let report: Value = serde_json::from_str(&fleet.plan("new", &["-o", "json"]).await.output).unwrap();
    assert_eq!(report["changes"][0]["objects"].as_array().unwrap().len(), count);
    let writes = audited(&log).split_off(earlier);
    assert!(writes.len() >= 2 * count && writes.iter().all(|uri| uri.contains("dryRun=All")), "{writes:#?}");

    let operator = fleet.run("new", &["--standalone"]);
    fleet.run_pods("new", count / 10).await;
    assert_line(&operator.stop().await, &[&format!("{count} done, 0 changing, 0 queued")]);
    children[..count]
        .iter_mut()
        .for_each(|set| *set.pointer_mut(IMAGE).unwrap() = report["changes"][0]["diff"][0]["new"].clone());
    assert!(fleet.children().await == children);
    assert_line(&fleet.plan("new", &[]).await.success(), &["Nothing to do"]);
}

#[tokio::test]
async fn a_bad_build_stops_at_the_budget_whoever_leads_and_the_old_one_heals_it() {
    let fleet = Fleet::new(World::apart().await, 20).await;
    let is_at_budget = async |operator: &Process| {
        let log = operator.log();
        let address = log.split_once("address=")?.1.split_whitespace().next()?;
        let metrics = http_get(address, "/metrics").await;
        let says = |state: &str, count: usize| {
            lines(&metrics, &["operator_rollout_objects", "servers", &format!("\"{state}\"}} {count}")]) == 1
        };
        let waiting = lines(&metrics, &["operator_objects", "Database", "\"waiting\"} 2"]) == 1;
        (says("changing", 2) && says("queued", 18) && waiting).then_some(())
    };
    let check = async |operator: &Process| {
        eventually("all others are queued", async || is_at_budget(operator).await).await;
        assert!(operator.log().contains("the rollout of servers is at its budget of 10%"));
        let sets = fleet.unready_sets().await;
        assert_eq!(sets.len(), 2);
        for set in &sets {
            reported(&fleet.world, DATABASE, name(set), "counts against the rollout's budget").await;
        }
        let databases = fleet.world.list(DATABASE).await;
        assert_eq!(databases.iter().filter(|db| ready(db)["status"] == "True").count(), 18);
    };
    let listen = ["--listen", "127.0.0.1:0"];

    // The first is killed with a change stored on a StatefulSet, but not answered.
    let first = fleet.run("bad", &["--standalone"]);
    fleet
        .world
        .proxy
        .set_fault(|seen| (seen.is_write() && seen.path.contains("statefulsets")).then_some(Fault::LoseReply));
    eventually("a set has changed", async || fleet.unready_sets().await.pop()).await;
    first.kill().await;
    fleet.world.proxy.clear_fault();
    let leader = fleet.run("bad", &listen);
    check(&leader).await;
    let standby = fleet.run("bad", &listen);
    standby.wait_for_log("started").await;
    leader.stop().await;
    check(&standby).await;

    let listed = fleet.world.command(EXAMPLE, &["explain", "database"]).await.success();
    assert_eq!(
        (lines(&listed, &["waiting", "budget"]), listed.lines().last()),
        (2, Some("Database: 2 of 20 not ready")),
        "{listed}"
    );
    standby.stop().await;
    let _old = fleet.run("old", &["--standalone"]);
    fleet.run_pods("old", 2).await;
    let untouched = fleet.world.list(SET).await.into_iter().filter(|set| set["metadata"]["generation"] == 1);
    assert_eq!(untouched.count(), 18);
}
