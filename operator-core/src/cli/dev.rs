//! The `dev` command: the operator on a control plane of its own.

use super::{flags::RunFlags, output::print, runtimes::termination};
use crate::{
    Operator,
    client::connection::{Access, Connection},
    crd::yaml::to_yaml,
    error::{OperatorError, fatal},
    explain,
    files::{FileObject, apply::apply, read_objects},
    manager::{self, definition::OperatorDefinition, monitor::Monitor},
    object::{cached::Key, conditions::Health, json, kind::KindRef},
    testing::{
        ControlPlane,
        workloads::{Workloads, add_default_class},
    },
};
use clap::Args;
use serde_json::json;
use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};
use tokio::{
    runtime::Handle,
    time::{Instant, sleep},
};

/// How long handlers that retry or wait get, before the outcome is shown as it stands.
const APPLY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub(super) struct Dev {
    /// Apply the objects in this YAML or JSON file; may be repeated
    #[arg(long, value_name = "FILE")]
    apply: Vec<PathBuf>,
    /// Exit when there is nothing left to do, with 1 if a handler has failed
    #[arg(long)]
    exit_when_idle: bool,
    /// Have workloads get ready, Jobs complete and claims be bound, although no pod runs
    #[arg(long)]
    workloads: bool,
    #[command(flatten)]
    run: RunFlags,
}

impl Dev {
    pub(super) async fn run(self, operator: Operator, auxiliary: &Handle) -> Result<ExitCode, OperatorError> {
        let operator = self.run.apply(operator).standalone();
        let crds = operator.definition()?.definitions()?;
        let mut objects = Vec::new();
        for file in &self.apply {
            objects.extend(read_objects(file)?);
        }
        tracing::info!("starting a local control plane");
        let plane = ControlPlane::start().await?;
        let (given, objects): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(|object| object.value["kind"] == "CustomResourceDefinition");
        plane.install_crds(&given.into_iter().map(|crd| crd.value).chain(crds).collect::<Vec<_>>()).await?;
        let operator = operator.config(plane.config());
        #[cfg(feature = "webhooks")]
        let operator = super::webhooks::served_locally(operator);
        let definition = operator.definition()?;
        let admin = Connection::new(
            Access::Config(Box::new(plane.config())),
            definition.names.clone(),
            &definition.options.settings,
        )
        .await?;
        print(&format!(
            "The control plane is up. To reach it:\n\n  export KUBECONFIG={}\n\n",
            quoted(plane.kubeconfig())
        ))?;
        if self.workloads {
            add_default_class(&admin).await.map_err(|error| fatal!("cannot add a storage class: {error}"))?;
        }
        let workloads = Workloads { connection: admin.clone(), has_controller_manager: plane.has_controller_manager() };
        let apply_all = async |objects: Vec<FileObject>| {
            let mut applied = Vec::new();
            for FileObject { value, origin } in objects {
                let (kind, stored) =
                    apply(&admin, "default", value).await.map_err(|problem| fatal!("{origin}: {problem}"))?;
                applied.push((kind, stored.key.clone()));
            }
            Ok::<_, OperatorError>(applied)
        };
        // Webhooks must see the objects, so those wait for the operator.
        let (early, late) = if definition.has_webhooks() { (Vec::new(), objects) } else { (objects, Vec::new()) };
        let mut applied = apply_all(early).await?;

        let (monitor, signal) = (Arc::new(Monitor::default()), termination(auxiliary)?);
        let mut outcome = Ok(ExitCode::SUCCESS);
        let show_outcome = async {
            while !late.is_empty() && !monitor.has_started() && monitor.problems().is_empty() {
                sleep(Duration::from_millis(20)).await;
            }
            match apply_all(late).await {
                Ok(late) => applied.extend(late),
                Err(error) => return outcome = Err(error),
            }
            until_idle(&monitor, &admin).await;
            outcome = show(&definition, &monitor, &admin, &applied).await;
            if self.exit_when_idle || outcome.is_err() {
                return;
            }
            let example = applied
                .last()
                .map(|(kind, key)| (kind, key.namespace()))
                .or(definition.kinds.first().map(|kind| (&kind.kind_config.kind, None)));
            let (what, namespace) =
                example.map_or(("namespaces".into(), None), |(kind, namespace)| (kind.id(), namespace));
            let namespace =
                namespace.filter(|name| *name != "default").map(|name| format!(" -n {name}")).unwrap_or_default();
            let (kubectl, kubeconfig) = (quoted(plane.kubectl()), quoted(plane.kubeconfig()));
            let hint = format!(
                "Try this in another terminal. Ctrl-C here ends it all.\n\n  {kubectl} --kubeconfig {kubeconfig} get {what}{namespace}\n\n"
            );
            outcome = print(&hint).map(|()| ExitCode::SUCCESS);
            std::future::pending().await
        };
        let end = async {
            tokio::select! {
                () = signal => {}
                () = show_outcome => {}
                () = workloads.run(None, |_| false), if self.workloads => {}
            }
        };
        manager::run(operator.definition()?, monitor.clone(), end).await?;
        outcome
    }
}

async fn until_idle(monitor: &Monitor, admin: &Connection) {
    let mut stuck_since = None;
    loop {
        let is_at_rest = monitor.is_at_rest(admin).await;
        let may_heal = |(_, _, health): &(KindRef, Key, Health)| *health != Health::Paused && *health < Health::Failed;
        if is_at_rest && !monitor.unhealthy().iter().any(may_heal) {
            return;
        }
        if (is_at_rest || !monitor.problems().is_empty())
            && stuck_since.get_or_insert_with(Instant::now).elapsed() > APPLY_TIMEOUT
        {
            return;
        }
        sleep(Duration::from_millis(100)).await;
    }
}

/// Prints the status of what was applied, and the explanation of every object that is not well.
async fn show(
    definition: &OperatorDefinition,
    monitor: &Monitor,
    admin: &Connection,
    applied: &[(KindRef, Key)],
) -> Result<ExitCode, OperatorError> {
    let (mut is_any_served, problems) = (None, monitor.problems());
    for (kind, key) in applied {
        let Ok(mut object) = explain::fetch(admin, kind, key).await else { continue };
        // A watch that does not work has no objects either.
        let is_served = monitor.serves(kind, key).filter(|_| problems.is_empty());
        is_any_served = is_any_served.max(is_served);
        if is_served == Some(false) {
            print(&format!(
                "{} {key} is outside the operator's namespaces or selectors, so no handler has seen it\n\n",
                kind.name()
            ))?;
        }
        json::set(&mut object, &["status", &definition.names.operator], None);
        if object["status"].is_object() {
            print(&format!("{} {key}\n{}\n", kind.name(), to_yaml(&[json!({"status": object["status"]})])?))?;
        }
    }
    let unhealthy = monitor.unhealthy();
    for (kind, key, _) in &unhealthy {
        let kind_config =
            definition.kinds.iter().map(|handled| &handled.kind_config).find(|kind_config| kind_config.kind == *kind);
        match kind_config.zip(explain::fetch(admin, kind, key).await.ok()) {
            Some((kind_config, object)) => {
                print(&(explain::explain(kind_config, object, &definition.options.states) + "\n"))?
            }
            None => print(&format!("{} {key} has unfinished handlers; see the log\n\n", kind.name()))?,
        }
    }
    problems.iter().try_for_each(|problem| print(&format!("{problem}\n")))?;
    let has_failed = !problems.is_empty() || unhealthy.iter().any(|(_, _, health)| *health >= Health::Retrying);
    Ok(if has_failed || is_any_served == Some(false) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// A path as one word of a shell command.
fn quoted(path: &Path) -> String {
    let path = path.to_string_lossy();
    shlex::Quoter::new().allow_nul(true).quote(&path).map_or_else(|_| path.to_string(), Into::into)
}
