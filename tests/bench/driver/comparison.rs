//! The contenders in turn, and their medians side by side.

use crate::{
    contender::{Contender, Programs},
    figures::{Table, median, rounded, verdict},
    progress,
    workload::{self, Sample},
};
use anyhow::Result;

pub(crate) struct Figure {
    pub(crate) name: &'static str,
    pub(crate) unit: &'static str,
    read: fn(&Sample) -> f64,
    target: fn(u32) -> Target,
}

enum Target {
    None,
    /// At most this share of kube-runtime's.
    Ratio(f64),
    Exactly(f64),
}

const fn figure(name: &'static str, unit: &'static str, read: fn(&Sample) -> f64, target: fn(u32) -> Target) -> Figure {
    Figure { name, unit, read, target }
}

fn memory_target(count: u32) -> Target {
    match count {
        2_000 => Target::Ratio(0.6),
        20_000 => Target::Ratio(0.25),
        _ => Target::None,
    }
}

pub(crate) const MEMORY: Figure =
    figure("Backlog: peak memory", " MiB", |run| run.backlog.peak_mebibytes, memory_target);
pub(crate) const CPU: Figure =
    figure("Backlog: CPU per object", " ms", |run| run.backlog.cpu_milliseconds_per_object, |_| Target::Ratio(0.8));
pub(crate) const WALL_TIME: Figure =
    figure("Backlog: wall time", " s", |run| run.backlog_seconds, |_| Target::Ratio(1.1));

const FIGURES: [Figure; 9] = [
    MEMORY,
    CPU,
    WALL_TIME,
    figure("Backlog: writes per object", "", |run| run.backlog.writes_per_object, |_| Target::Exactly(2.0)),
    figure("Edit: median time to the status", " ms", |run| run.edit_milliseconds, |_| Target::Ratio(1.1)),
    figure("Edit: writes", "", |run| run.writes_per_edit, |_| Target::Exactly(1.0)),
    figure("Restart: peak memory", " MiB", |run| run.restart.peak_mebibytes, memory_target),
    figure("Restart: CPU per object", " ms", |run| run.restart.cpu_milliseconds_per_object, |_| Target::Ratio(1.0)),
    figure("Restart: writes per object", "", |run| run.restart.writes_per_object, |_| Target::Exactly(0.0)),
];

/// One for each number of Widgets.
pub(crate) struct Comparison(pub(crate) Vec<Field>);

pub(crate) struct Field {
    pub(crate) count: u32,
    /// The SDK first, and kube-runtime second.
    pub(crate) contenders: Vec<(Contender, Vec<Sample>)>,
}

pub(crate) async fn run(programs: &Programs, sizes: &[u32], rounds: u8, with_kopf: bool) -> Result<Comparison> {
    let mut fields = Vec::new();
    for &count in sizes {
        let kopf = (with_kopf && fields.is_empty()).then_some(Contender::Kopf);
        let mut contenders: Vec<_> = [Contender::Sdk, Contender::ByHand]
            .into_iter()
            .chain(kopf)
            .map(|contender| (contender, Vec::new()))
            .collect();
        for round in 1..=rounds {
            let mut in_turn: Vec<_> = contenders.iter_mut().collect();
            // So that a machine which speeds up or slows down favours nobody.
            if round % 2 == 0 {
                in_turn.reverse();
            }
            for (contender, samples) in in_turn {
                progress(format_args!("{count} Widgets, round {round} of {rounds}: {}", contender.name()));
                let sample = workload::run(programs, *contender, count).await?;
                let figures =
                    FIGURES.iter().map(|figure| format!("{}{}", rounded((figure.read)(&sample)), figure.unit));
                progress(format_args!("  {}", figures.collect::<Vec<_>>().join(", ")));
                samples.push(sample);
            }
        }
        fields.push(Field { count, contenders });
    }
    Ok(Comparison(fields))
}

impl Figure {
    pub(crate) fn median(&self, samples: &[Sample]) -> f64 {
        median(samples.iter().map(self.read))
    }

    /// The median, and the range if the rounds differ.
    fn cell(&self, samples: &[Sample]) -> String {
        let [least, most] = [f64::min, f64::max].map(|pick| samples.iter().map(self.read).reduce(pick).map(rounded));
        let range =
            least.zip(most).filter(|(least, most)| least != most).map(|(least, most)| format!(" ({least}–{most})"));
        format!("{}{}{}", rounded(self.median(samples)), self.unit, range.unwrap_or_default())
    }
}

impl Field {
    fn median(&self, figure: &Figure, contender: usize) -> f64 {
        figure.median(&self.contenders[contender].1)
    }

    fn table(&self) -> String {
        let names = self.contenders.iter().map(|(contender, _)| contender.name());
        let columns: Vec<_> = [""].into_iter().chain(names).chain(["Ratio to kube-runtime", "Target"]).collect();
        let mut table = Table::new(&format!("{} Widgets", self.count), &columns);
        for figure in &FIGURES {
            let (ours, ratio) = (self.median(figure, 0), self.median(figure, 0) / self.median(figure, 1));
            let target = match (figure.target)(self.count) {
                Target::None => String::new(),
                Target::Ratio(limit) => format!("at most {limit}: {}", verdict(ratio <= limit)),
                Target::Exactly(wanted) => format!("{wanted}: {}", verdict(ours == wanted)),
            };
            let cells = self.contenders.iter().map(|(_, samples)| figure.cell(samples));
            let ratio = if ratio.is_finite() { format!("{ratio:.2}") } else { String::new() };
            table.row([figure.name.to_owned()].into_iter().chain(cells).chain([ratio, target]));
        }
        table.finish()
    }
}

impl Comparison {
    pub(crate) fn tables(&self) -> String {
        let mut tables: Vec<_> = self.0.iter().map(Field::table).collect();
        if let [small, .., large] = &self.0[..] {
            let mut table = Table::of_limits(&format!("Growth from {} to {} Widgets", small.count, large.count));
            let growth = |figure| large.median(figure, 0) / small.median(figure, 0);
            table.figure("CPU per object", growth(&CPU), "×", Some(1.33));
            table.figure("Peak memory", growth(&MEMORY), "×", Some(f64::from(large.count) / f64::from(small.count)));
            tables.push(table.finish());
        }
        tables.join("\n")
    }
}
