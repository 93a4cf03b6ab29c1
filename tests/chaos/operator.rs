//! The operator of the chaos run. It notes all that it does in the file that `CHAOS_JOURNAL` names.
//!
//! A line reads `<uid> <what> <details>…`, and `scenarios/chaos/audit.rs` judges them.

use k8s_openapi::api::core::v1::ConfigMap;
use operator_core::prelude::*;
use serde_json::{Value, from_value, json};
use std::{
    env,
    fmt::Display,
    fs::{self, File},
    io::{ErrorKind, Write},
    path::PathBuf,
    process::ExitCode,
    sync::LazyLock,
};

#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "chaos.example.com", version = "v1", kind = "Machine", namespaced, status = "MachineStatus")]
struct MachineSpec {
    size: i64,
    parts: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct MachineStatus {
    serial: Option<String>,
    resized: Option<i64>,
    updated: Option<i64>,
    disk: Option<String>,
}

fn note(machine: &Machine, what: impl Display) {
    static JOURNAL: LazyLock<File> =
        LazyLock::new(|| File::options().append(true).open(env::var_os("CHAOS_JOURNAL").unwrap()).unwrap());
    // In one write, so that a kill leaves whole lines.
    (&*JOURNAL).write_all(format!("{} {what}\n", machine.uid().unwrap()).as_bytes()).unwrap();
}

/// Its result differs each time, so a replay is told from a second run.
#[subhandler(key = id)]
async fn draw(_: &Context, machine: &Machine, id: &str) -> Result<String> {
    let value = format!("{:x}", fastrand::u64(..));
    note(machine, format_args!("ran {id} {value}"));
    Ok(value)
}

async fn step(cx: &Context, machine: &Machine, id: &str) -> Result<String> {
    let value = draw(cx, machine, id).await?;
    note(machine, format_args!("returned {id} {value}"));
    Ok(value)
}

#[subhandler]
async fn install(cx: &Context, machine: &Machine, maps: &Children<ConfigMap>) -> Result<()> {
    futures::try_join!(step(cx, machine, "left"), step(cx, machine, "right"))?;
    let metadata = json!({"generateName": format!("{}-plate-", machine.name_any())});
    maps.create(from_value(json!({"metadata": metadata, "data": {"plate": machine.uid()}}))?).await?;
    Ok(())
}

#[on_create(result = status.serial)]
async fn provision(machine: &Machine, cx: Context, maps: Children<ConfigMap>) -> Result<String> {
    note(machine, format_args!("creating {}", json!(machine.status.clone().unwrap_or_default().serial)));
    let serial = step(&cx, machine, "serial").await?;
    note(machine, format_args!("known {}", machine.spec.size));
    if cx.attempt() == 1 {
        return Err(Error::retry("the first attempt fails, so that its step is replayed"));
    }
    install(&cx, machine, &maps).await?;
    Ok(serial)
}

#[on_field(spec.size, result = status.resized)]
async fn resize(machine: &Machine, change: Change<i64>) -> Option<i64> {
    let shown = machine.status.clone().unwrap_or_default().resized;
    note(machine, format_args!("resized {} {} {}", json!(change.old.value()), json!(change.new), json!(shown)));
    change.new
}

#[on_update(result = status.updated)]
async fn update(machine: &Machine, cx: Context) -> Result<i64> {
    step(&cx, machine, &format!("update-{}", machine.spec.size)).await?;
    Ok(machine.spec.size)
}

#[on_delete]
async fn dismantle(machine: &Machine, cx: Context) -> Result<()> {
    note(machine, "cleaning");
    step(&cx, machine, "dismantle").await?;
    note(machine, "cleaned");
    Ok(())
}

/// The first is in another namespace, where only the operator can remove it.
#[child]
fn parts(machine: &Machine) -> Result<Vec<ConfigMap>> {
    let part = |number: i64| -> Value {
        let (name, namespace) = (format!("{}-{number}", machine.name_any()), (number == 0).then_some("far"));
        json!({"metadata": {"name": name, "namespace": namespace}, "data": {"size": machine.spec.size.to_string()}})
    };
    Ok(from_value((0..machine.spec.parts).map(part).collect())?)
}

/// An edit of what it reads reaches all Machines, a quarter of them at a time.
#[child(ready, rollout = "25%")]
async fn settings(machine: &Machine, maps: Lookup<ConfigMap>) -> Result<ConfigMap> {
    let shared = maps.wait_until("shared", |_| true).await?;
    let metadata = ObjectMeta { name: Some(format!("{}-settings", machine.name_any())), ..ObjectMeta::default() };
    Ok(ConfigMap { metadata, data: shared.data, ..ConfigMap::default() })
}

/// An outside service: the folder `CHAOS_DISKS`, with a link `<key>.<random>` to `<uid> <size>` for each disk.
struct Disks(PathBuf);

#[derive(PartialEq, Serialize)]
struct Disk(String);

impl External for Disk {
    type Service = Disks;
    type Id = String;

    async fn find(disks: &Disks, key: &str) -> Result<Option<String>> {
        let mut names = fs::read_dir(&disks.0)?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        Ok(names.find(|name| name.starts_with(key)))
    }

    async fn read(disks: &Disks, id: &String) -> Result<Option<Self>> {
        match fs::read_link(disks.0.join(id)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            content => Ok(Some(Self(content?.display().to_string()))),
        }
    }

    async fn create(&self, disks: &Disks, key: &str) -> Result<String> {
        let id = format!("{key}.{:x}", fastrand::u64(..));
        self.update(disks, &id).await?;
        if fastrand::u8(..5) == 0 { Err(Error::retry("the answer is lost")) } else { Ok(id) }
    }

    /// By a rename, so that a kill leaves no half of it.
    async fn update(&self, disks: &Disks, id: &String) -> Result<()> {
        let new = disks.0.with_file_name(format!("new-{:x}", fastrand::u64(..)));
        std::os::unix::fs::symlink(&self.0, &new)?;
        Ok(fs::rename(new, disks.0.join(id))?)
    }

    async fn delete(disks: &Disks, id: &String) -> Result<()> {
        Ok(fs::remove_file(disks.0.join(id))?)
    }
}

#[external(result = status.disk)]
fn disk(machine: &Machine) -> Disk {
    Disk(format!("{} {}", machine.uid().unwrap(), machine.spec.size))
}

fn main() -> ExitCode {
    let disks = Disks(env::var_os("CHAOS_DISKS").unwrap_or_default().into());
    let operator = Operator::new("chaos.example.com").state(disks);
    let is_foreign = env::var("CHAOS_HOME").is_ok_and(|home| home == "annotation");
    if is_foreign { operator.foreign::<Machine>() } else { operator }.main()
}
