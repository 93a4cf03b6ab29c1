//! The contenders in turn, and their medians side by side.

use crate::{
    contender::{Contender, Programs},
    figures::{Table, median, rounded},
    progress,
    workload::{self, Case, Sample},
};
use anyhow::Result;

pub(crate) struct Figure {
    pub(crate) name: &'static str,
    pub(crate) unit: &'static str,
    read: fn(&Sample) -> f64,
}

const fn figure(name: &'static str, unit: &'static str, read: fn(&Sample) -> f64) -> Figure {
    Figure { name, unit, read }
}

pub(crate) const MEMORY: Figure = figure("Backlog: peak memory", " MiB", |run| run.backlog.peak_mebibytes);
pub(crate) const CPU: Figure = figure("Backlog: CPU per object", " ms", |run| run.backlog.cpu_milliseconds_per_object);
pub(crate) const WALL_TIME: Figure = figure("Backlog: wall time", " s", |run| run.backlog_seconds);
const FIGURES: [Figure; 10] = [
    MEMORY,
    CPU,
    WALL_TIME,
    figure("Backlog: the API server's CPU per object", " ms", |run| run.server_cpu_milliseconds_per_object),
    figure("Backlog: writes per object", "", |run| run.backlog.writes_per_object),
    figure("Edit: median time to the status", " ms", |run| run.edit_milliseconds),
    figure("Edit: writes", "", |run| run.writes_per_edit),
    figure("Restart: peak memory", " MiB", |run| run.restart.peak_mebibytes),
    figure("Restart: CPU per object", " ms", |run| run.restart.cpu_milliseconds_per_object),
    figure("Restart: writes per object", "", |run| run.restart.writes_per_object),
];

/// The samples of one case.
pub(crate) struct Comparison {
    pub(crate) case: Case,
    /// The SDK comes first.
    pub(crate) contenders: Vec<(Contender, Vec<Sample>)>,
}

pub(crate) async fn run(programs: &Programs, case: Case, contenders: &[Contender], rounds: u8) -> Result<Comparison> {
    let mut contenders: Vec<_> = contenders.iter().map(|contender| (*contender, Vec::new())).collect();
    for round in 1..=rounds {
        let mut in_turn: Vec<_> = contenders.iter_mut().collect();
        // So that a machine which speeds up or slows down favours nobody.
        let first = usize::from(round - 1) % in_turn.len();
        in_turn.rotate_left(first);
        for (contender, samples) in in_turn {
            progress(format_args!("{case}, round {round} of {rounds}: {}", contender.name()));
            let sample = workload::run(programs, *contender, case).await?;
            let figures = FIGURES.iter().map(|figure| format!("{}{}", rounded((figure.read)(&sample)), figure.unit));
            progress(format_args!("  {}", figures.collect::<Vec<_>>().join(", ")));
            samples.push(sample);
        }
    }
    Ok(Comparison { case, contenders })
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

impl Comparison {
    pub(crate) fn table(&self) -> String {
        let peers =
            || self.contenders.iter().filter(|(contender, _)| matches!(contender, Contender::Plain | Contender::Tuned));
        let ratios: Vec<_> = peers().map(|(peer, _)| format!("÷ {}", peer.name())).collect();
        let names = self.contenders.iter().map(|(contender, _)| contender.name());
        let columns: Vec<_> = [""].into_iter().chain(names).chain(ratios.iter().map(String::as_str)).collect();
        let mut table = Table::new(&self.case.to_string(), &columns);
        for figure in &FIGURES {
            let cells = self.contenders.iter().map(|(_, samples)| figure.cell(samples));
            let ratios = peers().map(|(_, samples)| figure.median(&self.contenders[0].1) / figure.median(samples));
            let ratios = ratios.map(|ratio| if ratio.is_finite() { format!("{ratio:.2}") } else { String::new() });
            table.row([figure.name.to_owned()].into_iter().chain(cells).chain(ratios));
        }
        table.finish()
    }
}
