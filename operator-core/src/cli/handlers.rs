//! The `handlers` command.

use super::output::print;
#[cfg(feature = "webhooks")]
use crate::webhook::catalog::Listed;
use crate::{
    config::{
        handler::{Filter, HandlerConfig, TriggerConfig},
        needs::Needs,
    },
    error::{OperatorError, fatal},
    handler::global::Phase,
    manager::definition::OperatorDefinition,
};
use clap::{Args, ValueEnum};
use serde::Serialize;

#[derive(Args)]
pub(super) struct Handlers {
    /// The form of the list
    #[arg(short, long, default_value = "table", value_name = "FORMAT")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
    Mermaid,
}

#[derive(Serialize)]
struct Row {
    id: String,
    kind: String,
    triggers: Vec<TriggerRow>,
    children: Vec<String>,
    reads: Vec<String>,
    source: String,
}

#[derive(Serialize)]
struct TriggerRow {
    on: String,
    filters: Vec<String>,
    after: Vec<String>,
}

impl Handlers {
    pub(super) fn run(&self, definition: &OperatorDefinition) -> Result<(), OperatorError> {
        let mut rows: Vec<_> = definition
            .handler_configs()
            .chain(definition.indexes.iter().map(|(index, _)| &index.described.config))
            .map(row)
            .collect();
        rows.extend(definition.globals.iter().map(|handler| {
            let on = match handler.phase {
                Phase::Startup => "on_startup",
                Phase::Cleanup => "on_cleanup",
                Phase::Probe => "probe",
            };
            let triggers = vec![TriggerRow { on: on.into(), filters: Vec::new(), after: Vec::new() }];
            Row {
                id: handler.id.clone(),
                kind: "(operator)".into(),
                triggers,
                children: Vec::new(),
                reads: Vec::new(),
                source: handler.source.to_string(),
            }
        }));
        #[cfg(feature = "webhooks")]
        rows.extend(definition.webhooks.listed().map(webhook_row));
        rows.sort_by(|a, b| a.kind.cmp(&b.kind));
        print(&match self.output {
            Format::Table => table(&rows),
            Format::Json => serde_json::to_string_pretty(&rows).map_err(|error| fatal!("{error}"))? + "\n",
            Format::Mermaid => mermaid(&rows),
        })
    }
}

fn row(config: &HandlerConfig) -> Row {
    let trigger = |trigger: &TriggerConfig| {
        let watched = trigger.on.watched();
        let values = [
            watched.and_then(|watched| Some(format!("from {}", watched.from.as_ref()?))),
            watched.and_then(|watched| Some(format!("to {}", watched.to.as_ref()?))),
        ];
        TriggerRow {
            on: trigger.on.to_string(),
            filters: filters(&trigger.filter).chain(values.into_iter().flatten()).collect(),
            after: trigger.after.clone(),
        }
    };
    Row {
        id: config.id.clone(),
        kind: config.target(),
        triggers: config.triggers.iter().map(trigger).collect(),
        children: config.needs.children.iter().map(|kind| kind.name().to_owned()).collect(),
        reads: reads(&config.needs),
        source: config.source.to_string(),
    }
}

#[cfg(feature = "webhooks")]
fn webhook_row(webhook: Listed<'_>) -> Row {
    Row {
        id: webhook.origin.id.clone(),
        kind: webhook.origin.kind.name().to_owned(),
        triggers: vec![TriggerRow { on: webhook.on, filters: filters(&webhook.filter).collect(), after: Vec::new() }],
        children: Vec::new(),
        reads: reads(&webhook.origin.needs),
        source: webhook.origin.source.to_string(),
    }
}

fn reads(needs: &Needs) -> Vec<String> {
    needs.reads().map(|kind| kind.name().to_owned()).collect()
}

fn filters(filter: &Filter) -> impl Iterator<Item = String> {
    let filters = [
        (!filter.labels.is_empty()).then(|| format!("labels {}", filter.labels)),
        (!filter.annotations.is_empty()).then(|| format!("annotations {}", filter.annotations)),
        filter.when.as_ref().map(|_| "when".into()),
    ];
    filters.into_iter().flatten()
}

fn table(rows: &[Row]) -> String {
    let mut lines = vec![["KIND", "HANDLER", "TRIGGER", "FILTERS", "SOURCE"].map(String::from)];
    for (row, trigger) in rows.iter().flat_map(|row| row.triggers.iter().map(move |trigger| (row, trigger))) {
        let on = trigger.after.iter().fold(trigger.on.clone(), |on, id| format!("{on} after {id}"));
        let filters = if trigger.filters.is_empty() { "-".into() } else { trigger.filters.join("; ") };
        lines.push([row.kind.clone(), row.id.clone(), on, filters, row.source.clone()]);
    }
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or_default();
    let format = |line: &[String; 5]| {
        line.iter().enumerate().map(|(column, cell)| format!("{cell:0$}  ", width(column))).collect::<String>()
    };
    lines.iter().map(|line| format(line).trim_end().to_owned() + "\n").collect()
}

fn mermaid(rows: &[Row]) -> String {
    // Users' text only ever stands between quotes, with Mermaid's entity codes for what it would interpret.
    let quote = |text: &str| {
        let escape = |c: char| {
            if matches!(c, '"' | '#' | '<' | '>' | '|' | '&' | '`' | '\n') {
                format!("#{};", u32::from(c))
            } else {
                c.into()
            }
        };
        format!("\"{}\"", text.chars().map(escape).collect::<String>())
    };
    let mut kinds: Vec<_> =
        rows.iter().flat_map(|row| row.children.iter().chain(&row.reads).chain([&row.kind])).collect();
    kinds.sort();
    kinds.dedup();
    let node = |kind: &String| kinds.binary_search(&kind).unwrap_or_default();
    let mut lines: Vec<_> = kinds.iter().map(|kind| format!("k{}[({})]", node(kind), quote(kind))).collect();
    for (at, row) in rows.iter().enumerate() {
        lines.push(format!("h{at}[{}]", quote(&row.id)));
        for trigger in &row.triggers {
            let label = trigger.filters.iter().fold(trigger.on.clone(), |label, filter| format!("{label}, {filter}"));
            lines.push(format!("k{} -->|{}| h{at}", node(&row.kind), quote(&label)));
            let earlier = trigger
                .after
                .iter()
                .filter_map(|id| rows.iter().position(|other| other.id == *id && other.kind == row.kind));
            lines.extend(earlier.map(|earlier| format!("h{earlier} -.->|then| h{at}")));
        }
        lines.extend(row.children.iter().map(|kind| format!("h{at} ==>|makes| k{}", node(kind))));
        lines.extend(row.reads.iter().map(|kind| format!("k{} -.->|is read by| h{at}", node(kind))));
    }
    lines.iter().fold("flowchart LR\n".into(), |graph, line| format!("{graph}  {line}\n"))
}
