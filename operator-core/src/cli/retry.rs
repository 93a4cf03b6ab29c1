//! The `retry` command.

use super::{
    cluster::{Connected, Target},
    output::print,
};
use crate::{
    config::{
        handler::{HandlerConfig, On},
        kind::KindConfig,
    },
    error::{OperatorError, fatal},
    manager::definition::OperatorDefinition,
    object::metadata::{is_paused, is_terminating},
    plan::load::load,
    state::{
        document::{Document, Record, State},
        retry::Retry,
    },
    text::listing,
    time,
};
use clap::Args;

#[derive(Args)]
pub(super) struct RetryCommand {
    #[command(flatten)]
    target: Target,
    /// The handler's id [default: all]
    id: Option<String>,
    /// Run the handler once more although it has finished, or although the object came from a backup
    #[arg(long, requires = "id")]
    again: bool,
    /// Count a create handler as done that is parked because the object came from a backup
    #[arg(long, requires = "id", conflicts_with = "again")]
    skip: bool,
    /// Replace damaged or lost state by none. The object's create handlers run again
    #[arg(long, conflicts_with = "id")]
    as_new: bool,
}

impl RetryCommand {
    pub(super) async fn run(&self, definition: &OperatorDefinition) -> Result<(), OperatorError> {
        let cluster = Connected::connect(definition).await?;
        let (config, key, object) = self.target.find(&cluster).await?;
        let kind = config.kind.name();
        let unknown = |id: &str| {
            fatal!(
                "{kind} has no handler {id:?}. Its handlers are: {}",
                listing(config.handlers.iter().map(|handler| &handler.id))
            )
        };
        let find = |id: &String| config.handlers.iter().find(|handler| handler.id == *id).ok_or_else(|| unknown(id));
        let handler = self.id.as_ref().map(find).transpose()?;
        if (self.again || self.skip) && is_terminating(&object) {
            return Err(fatal!("{kind} {key} is being deleted, so only its cleanup can be retried"));
        }
        let (request, said) = match (load(&config, &object, Default::default(), time::now()), self.as_new) {
            (Err(problem), false) => return Err(fatal!("{kind} {key} is parked: {problem}")),
            (Ok(_), true) => {
                return Err(fatal!(
                    "the state of {kind} {key} is neither damaged nor lost, so it is kept. Leave out --as-new"
                ));
            }
            (Err(_), true) => (Retry::AsNew, "will be handled as a new object".to_owned()),
            (Ok(loaded), false) => match handler {
                Some(handler) => self.of_one(handler, &config, &loaded.document)?,
                None => (Retry::All, self.starting_over(&config, &loaded.document)),
            },
        };
        cluster.annotate(&config, &key, &object, &config.names.retry, Some(request.to_annotation())).await?;
        let pause = if is_paused(&object, &config.names) { ". It is paused, so that waits for `unpause`" } else { "" };
        print(&format!("{kind} {key} {said}{pause}\n"))
    }

    fn of_one<'a>(
        &self,
        handler: &'a HandlerConfig,
        config: &KindConfig,
        document: &Document,
    ) -> Result<(Retry<'a>, String), OperatorError> {
        let id = &*handler.id;
        let awaits_decision =
            !handler.returns_children && document.handlers.get(id).is_some_and(Record::waits_for_restore);
        let (request, what) = if self.skip && !awaits_decision {
            return Err(fatal!("{id} is not parked by `restored = park`, so there is nothing to skip"));
        } else if self.skip {
            (Retry::Skip(id), format!("count {id} as done"))
        } else if self.again && !handler.has(|on| !matches!(on, On::Delete { .. } | On::Event)) {
            return Err(fatal!("{id} runs only for a deletion or a watch event, so it cannot be asked to"));
        } else if self.again {
            (Retry::Again(id), format!("run {id} once more, if its filters match"))
        } else if handler.has(|on| matches!(on, On::Timer(_))) {
            (Retry::Handler(id), format!("fire {id}"))
        } else {
            return Ok((Retry::Handler(id), self.starting_over(config, document)));
        };
        Ok((request, format!("is marked, and the operator will {what}")))
    }

    fn starting_over(&self, config: &KindConfig, document: &Document) -> String {
        let asked = config
            .handlers
            .iter()
            .map(|handler| &handler.id)
            .filter(|id| self.id.as_ref().is_none_or(|asked| asked == *id));
        let stopped: Vec<_> = asked.filter(|id| document.handlers.get(*id).is_some_and(has_stopped)).collect();
        match stopped[..] {
            [] => "has nothing on record as failed or waiting; only level-triggered handlers run again".to_owned(),
            _ => format!("is marked, and the operator will start these over: {}", listing(stopped)),
        }
    }
}

/// Whether the handler has failed or waits.
fn has_stopped(record: &Record) -> bool {
    let mut runs = record.run.iter().chain(&record.cleanup);
    record.background.is_some() || runs.any(|run| run.progress.state != State::Running)
}
