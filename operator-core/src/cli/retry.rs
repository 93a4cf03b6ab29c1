//! The `retry` command.

use super::{
    cluster::{Connected, Target},
    output::print,
};
use crate::{
    client::objects::Endpoint,
    error::{OperatorError, fatal},
    manager::definition::OperatorDefinition,
    plan::load::load,
    state::{
        document::{Record, State},
        retry::Retry,
    },
    text::listing,
    time,
};
use clap::Args;
use serde_json::json;

#[derive(Args)]
pub(super) struct RetryCommand {
    #[command(flatten)]
    target: Target,
    /// The handler's id [default: all]
    id: Option<String>,
    /// Replace damaged or lost state by none. The object's create handlers run again
    #[arg(long, conflicts_with = "id")]
    as_new: bool,
}

impl RetryCommand {
    pub(super) async fn run(&self, definition: &OperatorDefinition) -> Result<(), OperatorError> {
        let cluster = Connected::connect(definition).await?;
        let (kind_config, key, object) = self.target.find(&cluster).await?;
        let (kind, ids) = (kind_config.kind.name(), || kind_config.handlers.iter().map(|handler| &handler.id));
        if let Some(id) = self.id.as_ref().filter(|id| !ids().any(|known| known == *id)) {
            return Err(fatal!("{kind} has no handler {id:?}. Its handlers are: {}", listing(ids())));
        }
        let (request, said) = match (load(&kind_config, &object, Default::default(), time::now()), self.as_new) {
            (Err(problem), false) => return Err(fatal!("{kind} {key} is parked: {problem}")),
            (Ok(_), true) => {
                return Err(fatal!(
                    "the state of {kind} {key} is neither damaged nor lost, so it is kept. Leave out --as-new"
                ));
            }
            (Err(_), true) => (Retry::AsNew, "will be handled as a new object".to_owned()),
            (Ok(loaded), false) => {
                let is_asked = |id: &&String| self.id.as_ref().is_none_or(|asked| asked == *id);
                let is_stopped = |id: &&String| loaded.document.handlers.get(*id).is_some_and(has_stopped);
                let stopped: Vec<_> = ids().filter(is_asked).filter(is_stopped).collect();
                let said = match stopped[..] {
                    [] => {
                        "has nothing on record as failed or waiting; only level-triggered handlers run again".to_owned()
                    }
                    _ => format!("is marked, and the operator will start these over: {}", listing(stopped)),
                };
                (self.id.as_deref().map_or(Retry::All, Retry::Handler), said)
            }
        };
        let patch = json!({"metadata": {"uid": object["metadata"]["uid"], "annotations": {&kind_config.names.retry: request.to_annotation()}}});
        let marked = cluster.objects(&kind_config.kind).merge(&key, Endpoint::Main, &patch, false).await;
        marked.map_err(|error| fatal!("cannot mark {kind} {key}: {}", error.describe(kind_config.is_sensitive())))?;
        print(&format!("{kind} {key} {said}\n"))
    }
}

/// Whether the handler has failed or waits.
fn has_stopped(record: &Record) -> bool {
    let mut runs = record.run.iter().chain(&record.cleanup);
    record.background.is_some() || runs.any(|run| run.progress.state != State::Running)
}
