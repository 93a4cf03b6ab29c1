//! The `plan` command.

use super::{cluster::Connected, crd, output::print, progress::Progress, rbac::Installation};
use crate::{
    Operator,
    cache::subscribers::Topic,
    error::{OperatorError, fatal},
    files::{FileObject, apply::apply, read_objects},
    manager::{definition::OperatorDefinition, rbac::Permissions, read_only::ReadOnly, roles::roles},
    object::{cached::Object, json, secrets::Secrets},
    preview::{
        installation,
        object::preview,
        report::{Action, Finding, Report},
    },
};
use clap::{Args, ValueEnum};
use futures::{StreamExt, stream};
use std::{path::PathBuf, process::ExitCode, sync::Arc};

#[derive(Args)]
pub(super) struct PlanCommand {
    /// Only this kind, or this object
    #[arg(value_name = "KIND[/NAME]", conflicts_with = "file")]
    what: Option<String>,
    /// Only the objects in this file, as if it had been applied; may be repeated
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,
    /// The form of the report
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    installation: Installation,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

/// An object, with the place of its kind among the handled ones.
type Chosen = (usize, Arc<Object>);

impl PlanCommand {
    pub(super) async fn run(&self, operator: Operator) -> Result<ExitCode, OperatorError> {
        let definition = self.installation.scope.apply(operator).definition()?;
        let files = self.file.iter().map(|file| read_objects(file)).collect::<Result<Vec<_>, _>>()?;
        let connected = Connected::connect(&definition).await?;
        let operator = ReadOnly::start(&definition, &connected.connection).await?;
        let namespace = match &definition.scope.literal()[..] {
            [only] => only.clone(),
            _ => connected.connection.default_namespace(),
        };
        let mut findings = Vec::new();
        let chosen = match &self.what {
            Some(what) => named(&connected, &operator, what, &namespace).await?,
            None if files.is_empty() => {
                findings = self.compare_installation(&definition, &connected).await?;
                (0..operator.kinds.len()).flat_map(|kind| in_scope(&operator, kind)).collect()
            }
            None => edited(&operator, files.into_iter().flatten(), &namespace, &mut findings).await?,
        };

        let (mut progress, mut secrets) = (Progress::new("objects", chosen.len()), Secrets::default());
        let mut learn = |objects: Vec<Arc<Object>>| {
            let values = objects.into_iter().filter_map(|object| object.value().ok());
            values.filter(|value| value["kind"] == "Secret").for_each(|secret| secrets.learn(&secret));
        };
        let previews =
            chosen.iter().map(|(kind, object)| preview(&operator.kinds[*kind].0, &operator.kinds[*kind].1, object));
        let mut previews = stream::iter(previews).buffer_unordered(definition.options.settings.concurrency);
        while let Some(found) = previews.next().await {
            findings.extend(found.findings);
            learn(found.looked_up);
            progress.advance();
        }
        operator
            .cluster
            .stores
            .all
            .iter()
            .filter(|store| store.kind.is_secret())
            .for_each(|store| learn(store.read(&Topic::All)));

        let report = Report::new(chosen.len(), findings, &secrets);
        print(&match self.output {
            Format::Text => report.to_string(),
            Format::Json => serde_json::to_string_pretty(&report).map_err(|error| fatal!("{error}"))? + "\n",
        })?;
        Ok(if report.changes.is_empty() { ExitCode::SUCCESS } else { 3.into() })
    }

    async fn compare_installation(
        &self,
        definition: &OperatorDefinition,
        connected: &Connected,
    ) -> Result<Vec<Finding>, OperatorError> {
        let (connection, own_namespace) = (&connected.connection, &self.installation.own_namespace.install_namespace);
        let mut findings = installation::crds(connection, &crd::definitions(definition, own_namespace)?).await?;
        match roles(definition, &self.installation.name(definition), own_namespace) {
            Ok(roles) => findings.extend(
                installation::rights(connection, &roles, Permissions::of(definition, own_namespace).grants).await?,
            ),
            Err(problem) => {
                findings.push(Finding { detail: format!("the rights, as {problem}"), ..Finding::default() })
            }
        }
        Ok(findings)
    }
}

fn is_in_scope(operator: &ReadOnly, (kind, object): &Chosen) -> bool {
    let cluster = &operator.cluster;
    cluster.scope.admits(&object.key)
        && cluster.is_in_scope(&object.key)
        && operator.kinds[*kind].0.store.selects(object)
}

fn in_scope(operator: &ReadOnly, kind: usize) -> Vec<Chosen> {
    let all = operator.kinds[kind].0.store.read(&Topic::All).into_iter().map(|object| (kind, object));
    all.filter(|chosen| is_in_scope(operator, chosen)).collect()
}

async fn named(
    connected: &Connected,
    operator: &ReadOnly,
    what: &str,
    namespace: &str,
) -> Result<Vec<Chosen>, OperatorError> {
    let (kind, name) = what.split_once('/').map_or((what, None), |(kind, name)| (kind, Some(name)));
    let kind = &connected.handled(kind).await?.kind;
    let at = operator.kinds.iter().position(|(context, _)| context.config.kind == *kind);
    let mut chosen = at.map(|at| in_scope(operator, at)).unwrap_or_default();
    if let Some(name) = name {
        let (key, _) = connected.object(kind, Some(namespace), name).await?;
        chosen.retain(|(_, object)| object.key == key);
        if chosen.is_empty() {
            return Err(fatal!("{} {key} is outside the operator's namespaces or selectors", kind.name()));
        }
    }
    Ok(chosen)
}

/// The objects as the server would store them.
async fn edited(
    operator: &ReadOnly,
    objects: impl Iterator<Item = FileObject>,
    namespace: &str,
    findings: &mut Vec<Finding>,
) -> Result<Vec<Chosen>, OperatorError> {
    let mut chosen = Vec::new();
    for FileObject { value, origin } in objects {
        let mut leave_out = |why: &str| {
            findings.push(Finding { action: Action::Note, detail: format!("{origin}, as {why}"), ..Finding::default() })
        };
        let Some(at) = operator.kinds.iter().position(|(context, _)| context.config.kind.is_named_by(&value)) else {
            leave_out(&format!("this operator has no handlers of {}", json::text(&value["kind"])));
            continue;
        };
        let version = &operator.kinds[at].0.config.kind.resource.api_version;
        if value["apiVersion"] != *version {
            return Err(fatal!("{origin}: the handlers take this kind as {version}. Write it in that version"));
        }
        let (_, object) = apply(&operator.cluster.connection, namespace, value)
            .await
            .map_err(|problem| fatal!("{origin}: {problem}"))?;
        match is_in_scope(operator, &(at, object.clone())) {
            true => chosen.push((at, object)),
            false => leave_out("it is outside the operator's namespaces or selectors"),
        }
    }
    Ok(chosen)
}
