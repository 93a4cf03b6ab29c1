//! A replicated Valkey server, and backups of it.
//!
//! Try it: `cargo run --bin database -- dev --apply examples/database/sample.yaml`

use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        batch::v1::Job,
        core::v1::{ConfigMap, PersistentVolumeClaim as Claim, Secret, Service},
        policy::v1::PodDisruptionBudget,
    },
    jiff::Timestamp,
};
use kube::api::DynamicObject;
use operator_core::{meta, prelude::*};
use serde_json::{Value, from_value, json};
use std::collections::BTreeMap;

const IMAGE: &str = "valkey/valkey";
const EXPORTER: &str = "oliver006/redis_exporter:v1.74.0";
const LABEL: &str = "database.example.com/name";

/// A primary server and its replicas.
#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "database.example.com", version = "v1", kind = "Database", namespaced, status = "DatabaseStatus")]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "quantity(self.storage).compareTo(quantity(oldSelf.storage)) >= 0", "message": "volumes cannot shrink"},
    {"rule": "has(self.storageClass) == has(oldSelf.storageClass)", "message": "volumes cannot change their class"},
]))]
struct DatabaseSpec {
    /// How many servers there are, the primary included.
    #[schemars(range(min = 1, max = 9))]
    replicas: i32,
    /// The size of each server's volume. It can grow.
    #[schemars(pattern("^[1-9][0-9]{0,5}[MGT]i?$"))]
    storage: String,
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "it cannot change"}]))]
    storage_class: Option<String>,
    /// Lines of `valkey.conf`.
    #[serde(default)]
    settings: BTreeMap<String, String>,
    /// A Secret whose key `users.acl` defines more users.
    users_secret: Option<String>,
    /// Asks for a ServiceMonitor, which needs the Prometheus operator.
    #[serde(default)]
    monitored: bool,
    /// The version of Valkey.
    #[serde(default = "first_version")]
    version: String,
    /// The volume claim for a backup each night, and before each upgrade.
    backup_claim: Option<String>,
}

fn first_version() -> String {
    "8.1".into()
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct DatabaseStatus {
    /// The version that the servers are to run. It follows the spec's once the backup is made.
    version: Option<String>,
}

/// The image of the metrics exporter, which an administrator can replace.
struct Exporter(String);

fn image(db: &Database) -> String {
    format!("{IMAGE}:{}", db.status.as_ref().and_then(|status| status.version.as_ref()).unwrap_or(&db.spec.version))
}

fn labels(db: &Database) -> Value {
    json!({LABEL: db.name_any()})
}

// It is kept like the volumes, so a Database that is applied again finds both.
#[child(once, keep)]
fn password(_: &Database) -> Result<Secret> {
    let password = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
    Ok(Secret { string_data: Some([("password".into(), password)].into()), ..Secret::default() })
}

#[child]
fn settings(db: &Database) -> Result<ConfigMap> {
    let line = |(key, value): (&String, &String)| {
        let is_valid = key.chars().all(|c| c.is_ascii_lowercase() || c == '-') && !value.contains(char::is_control);
        is_valid
            .then(|| format!("{key} {value}\n"))
            .ok_or(Error::permanent(format!("the setting {key:?} is not one line")))
    };
    let text = db.spec.settings.iter().map(line).collect::<Result<String>>()?;
    Ok(ConfigMap { data: Some([("valkey.conf".into(), text)].into()), ..ConfigMap::default() })
}

#[child]
fn service(db: &Database) -> Result<Service> {
    let ports = json!([{"name": "valkey", "port": 6379}, {"name": "metrics", "port": 9121}]);
    let spec = json!({"clusterIP": "None", "selector": labels(db), "ports": ports});
    Ok(from_value(json!({"metadata": {"labels": labels(db)}, "spec": spec}))?)
}

fn claim(db: &Database, name: &str) -> Value {
    let resources = json!({"requests": {"storage": db.spec.storage}});
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "storageClassName": db.spec.storage_class, "resources": resources});
    json!({"metadata": {"name": name, "labels": labels(db)}, "spec": spec})
}

// A StatefulSet never changes a claim, so they are kept up here, under the names that it looks for. If it is the first
// to make one, that has the label.
#[child(keep, adopt = |claim| claim.labels().contains_key(LABEL))]
fn volumes(db: &Database) -> Result<Vec<Claim>> {
    (0..db.spec.replicas).map(|at| Ok(from_value(claim(db, &format!("data-{}-{at}", db.name_any())))?)).collect()
}

const START: &str = r#"[ "$HOSTNAME" = "$NAME-0" ] || set -- "$@" --replicaof "$NAME-0.$NAME" 6379
exec valkey-server /config/valkey.conf --dir /data --requirepass "$REDISCLI_AUTH" --masterauth "$REDISCLI_AUTH" "$@""#;

fn password_as(variable: &str, database: &str) -> Value {
    json!({"name": variable, "valueFrom": {"secretKeyRef": {"name": database, "key": "password"}}})
}

// A new size is an immutable field. With `orphan`, the pods run on while their StatefulSet is made anew.
// A new build of the operator, or a new Secret, restarts a tenth of the databases at a time.
#[child(ready, rollout = "10%", recreate = orphan, after = [password, settings, service, volumes])]
async fn servers(db: &Database, secrets: Lookup<Secret>, exporter: State<Exporter>) -> Result<StatefulSet> {
    let name = db.name_any();
    let (mut inputs, mut arguments) = (Vec::new(), vec!["sh", "-c", START, "sh"]);
    let mut sources = vec![json!({"configMap": {"name": name}})];
    if let Some(users) = &db.spec.users_secret {
        sources.push(json!({"secret": {"name": users}}));
        arguments.extend(["--aclfile", "/config/users.acl"]);
    }
    for secret in [&name].into_iter().chain(&db.spec.users_secret) {
        inputs.push(secrets.wait_until(secret, |_| true).await?.data);
    }
    let server = json!({
        "name": "server",
        "image": image(db),
        "command": arguments,
        "env": [{"name": "NAME", "value": name}, password_as("REDISCLI_AUTH", &name)],
        "readinessProbe": {"tcpSocket": {"port": 6379}},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}, {"name": "config", "mountPath": "/config"}],
    });
    let exporter = json!({"name": "metrics", "image": exporter.0, "env": [password_as("REDIS_PASSWORD", &name)]});
    let template = json!({
        // The pods read these only as they start, so a change has to roll them.
        "metadata": {"labels": labels(db), "annotations": {"inputs": meta::digest(&(&db.spec.settings, inputs))}},
        "spec": {"containers": [server, exporter], "volumes": [{"name": "config", "projected": {"sources": sources}}]},
    });
    Ok(from_value(json!({"spec": {
        "replicas": db.spec.replicas,
        "serviceName": name,
        "selector": {"matchLabels": labels(db)},
        "template": template,
        "volumeClaimTemplates": [claim(db, "data")],
    }}))?)
}

#[child]
fn budget(db: &Database) -> Result<PodDisruptionBudget> {
    Ok(from_value(json!({"spec": {"maxUnavailable": 1, "selector": {"matchLabels": labels(db)}}}))?)
}

#[child(returns = "servicemonitors.v1.monitoring.coreos.com", when = |db| db.spec.monitored)]
fn monitor(db: &Database) -> Result<DynamicObject> {
    let spec = json!({"selector": {"matchLabels": labels(db)}, "endpoints": [{"port": "metrics"}]});
    Ok(from_value(json!({"metadata": {}, "spec": spec}))?)
}

// First the backup, then the servers. A version that is set meanwhile gets an upgrade of its own afterwards.
// One that does not come up gives way to the next after the deadline, or on `retry`.
#[on_field(spec.version, finish_first, deadline = "1h")]
async fn upgrade(
    db: &Database,
    cx: Context,
    change: Change<String>,
    status: Status<Database>,
    jobs: Children<Job>,
    sets: Children<StatefulSet>,
) -> Result<()> {
    let (name, version) = (db.name_any(), change.new.unwrap_or_default());
    let running = change.old.value().filter(|old| image(db) == format!("{IMAGE}:{old}"));
    if let Some((old, claim)) = running.zip(db.spec.backup_claim.as_ref()) {
        dump(&cx, &jobs, db, claim, &format!("{name}-{old}.rdb")).await?;
    }
    let wanted = format!("{IMAGE}:{version}");
    status.set(|status| status.version = Some(version));
    if change.old != Old::Absent {
        let has_image = |set: &StatefulSet| json!(set)["spec"]["template"]["spec"]["containers"][0]["image"] == wanted;
        sets.wait_for(&name, "to have the new version", has_image).await?;
        sets.wait_ready(&name).await?;
    }
    Ok(())
}

// The name holds the date, so a run that is repeated makes no second Backup.
#[timer(cron = |db| db.spec.backup_claim.is_some().then_some("0 2 * * *"), catch_up = "6h")]
async fn nightly(db: &Database, backups: Children<Backup>) -> Result<()> {
    let name = format!("{}-{}", db.name_any(), Timestamp::now().strftime("%Y%m%d"));
    let spec = BackupSpec { database: db.name_any(), claim: db.spec.backup_claim.clone().unwrap_or_default() };
    backups.keep().create(Backup::new(&name, spec)).await.map(drop)
}

/// One copy of a Database's data, in a file that has the Backup's name.
#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "database.example.com", version = "v1", kind = "Backup", namespaced, status = "BackupStatus")]
struct BackupSpec {
    database: String,
    /// The volume claim that takes the file.
    claim: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct BackupStatus {
    file: Option<String>,
}

// Run again after a restore, it would overwrite the file with the data of that day.
#[on_create(restored = skip, result = status.file)]
async fn back_up(backup: &Backup, cx: Context, databases: Cache<Database>, jobs: Children<Job>) -> Result<String> {
    let (db, file) = (databases.wait_ready(&backup.spec.database).await?, format!("{}.rdb", backup.name_any()));
    dump(&cx, &jobs, &db, &backup.spec.claim, &file).await.map(|()| file)
}

// A finished step is not repeated, so the work stays done when its Job has been cleaned up.
#[subhandler]
async fn dump(cx: &Context, jobs: &Children<Job>, db: &Database, claim: &str, file: &str) -> Result<()> {
    let job = start_job(cx, jobs, db, claim, file).await?;
    finish_job(cx, jobs, &job).await?;
    jobs.delete(&job).await
}

#[subhandler]
async fn start_job(cx: &Context, jobs: &Children<Job>, db: &Database, claim: &str, file: &str) -> Result<String> {
    let database = db.name_any();
    let (host, file) = (format!("{database}-0.{database}"), format!("/backups/{file}"));
    let container = json!({
        "name": "backup",
        "image": image(db),
        "command": ["valkey-cli", "-h", host, "--rdb", file],
        "env": [password_as("REDISCLI_AUTH", &database)],
        "volumeMounts": [{"name": "backups", "mountPath": "/backups"}],
    });
    let volume = json!({"name": "backups", "persistentVolumeClaim": {"claimName": claim}});
    let pod = json!({"restartPolicy": "Never", "containers": [container], "volumes": [volume]});
    let job = json!({"metadata": {"generateName": format!("{database}-dump-")}, "spec": {"template": {"spec": pod}}});
    Ok(jobs.create(from_value(job)?).await?.name_any())
}

#[subhandler]
async fn finish_job(cx: &Context, jobs: &Children<Job>, job: &str) -> Result<()> {
    jobs.wait_ready(job).await.map(drop)
}

fn main() -> std::process::ExitCode {
    let exporter = std::env::var("EXPORTER_IMAGE").unwrap_or(EXPORTER.into());
    Operator::new("database.example.com").state(Exporter(exporter)).main()
}
