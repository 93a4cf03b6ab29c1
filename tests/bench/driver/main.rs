//! The benchmark: `cargo run --release -p operator-bench`. `docs/performance.md` has the method and the figures.

mod audit;
mod build_cost;
mod chart;
mod cluster;
mod comparison;
mod contender;
mod distance;
mod figures;
mod growth;
mod objects;
mod process;
mod shards;
mod strain;
mod workload;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use contender::{Contender, Programs};
use objects::Workload;
use std::{
    fs,
    sync::LazyLock,
    time::{Duration, Instant},
};
use workload::Case;

/// Measures this SDK against hand-written kube-runtime controllers and Kopf, on real control planes
#[derive(Parser)]
struct Arguments {
    /// The parts to run [default: all]
    #[arg(value_enum)]
    parts: Vec<Part>,
    /// The short form: one round of the workloads at their smaller size, without Kopf
    #[arg(long, conflicts_with_all = ["parts", "rounds"])]
    short: bool,
    /// How often each contender runs a workload at its smaller size. The larger one is run once
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Leave Kopf out
    #[arg(long)]
    no_kopf: bool,
    /// Leave the peers and Kopf out
    #[arg(long)]
    alone: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Backlog, edits and restart of 2,000 Widgets
    Widgets,
    /// The same at a round trip of 40 ms
    DistantWidgets,
    /// The same of 500 Apps, which have three children each
    Apps,
    /// The same at a round trip of 40 ms
    DistantApps,
    /// The same of 20,000 Widgets
    ManyWidgets,
    /// The same of 5,000 Apps
    ManyApps,
    /// Edits during a backlog of 20,000 Widgets, and then a re-list
    Fairness,
    /// Waiting handlers and idle timers
    Idle,
    /// Children among unrelated Secrets
    Children,
    /// A Lookup among unrelated Secrets
    Lookup,
    /// Ten times the steps, readers and children
    Growth,
    /// Slow handlers on one replica, and on four that share the work
    Shards,
    /// The same with 8 workers each, which leaves a small API server some room
    SmallShards,
    /// The memory of those replicas, and the move of a share
    ShardMemory,
    /// Rebuild time and binary size with 50 handlers
    Build,
}

const SHORT_FORM: &[Part] = &[Part::Widgets, Part::DistantWidgets, Part::Apps, Part::DistantApps];
const DISTANT: Duration = Duration::from_millis(40);

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

fn progress(step: impl std::fmt::Display) {
    let seconds = START.elapsed().as_secs();
    eprintln!("[{:2}:{:02}] {step}", seconds / 60, seconds % 60);
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Arguments { mut parts, short, rounds, no_kopf, alone } = Arguments::parse();
    ensure!(!cfg!(debug_assertions), "an unoptimised driver would slow the contenders. Run it with --release");
    if parts.is_empty() {
        parts = if short { SHORT_FORM } else { Part::value_variants() }.to_vec();
    }
    let with_kopf = !(no_kopf || short || alone) && parts.contains(&Part::Widgets);
    let (programs, mut comparisons, mut report) = (Programs::build(with_kopf)?, Vec::new(), String::new());
    for part in parts {
        let mut compare = async |workload, count, distance| {
            let mut contenders = vec![Contender::Sdk];
            contenders.extend([Contender::Plain, Contender::Tuned].into_iter().filter(|_| !alone));
            contenders.extend((with_kopf && part == Part::Widgets).then_some(Contender::Kopf));
            let rounds = if short || !SHORT_FORM.contains(&part) { 1 } else { rounds };
            let comparison =
                comparison::run(&programs, Case { workload, count, distance }, &contenders, rounds).await?;
            let table = comparison.table();
            comparisons.push(comparison);
            fs::write(programs.folder.join("performance.svg"), chart::draw(&comparisons))?;
            anyhow::Ok(table)
        };
        let section = match part {
            Part::Widgets => compare(Workload::Widget, 2_000, Duration::ZERO).await?,
            Part::DistantWidgets => compare(Workload::Widget, 2_000, DISTANT).await?,
            Part::Apps => compare(Workload::App, 500, Duration::ZERO).await?,
            Part::DistantApps => compare(Workload::App, 500, DISTANT).await?,
            Part::ManyWidgets => compare(Workload::Widget, 20_000, Duration::ZERO).await?,
            Part::ManyApps => compare(Workload::App, 5_000, Duration::ZERO).await?,
            Part::Fairness => strain::fairness_and_relist(&programs, 20_000).await?,
            Part::Idle => strain::idle(&programs).await?,
            Part::Children => strain::children(&programs).await?,
            Part::Lookup => strain::lookup(&programs).await?,
            Part::Growth => growth::measure(&programs).await?,
            Part::Shards => shards::slow_backlog(&programs, 10_000, 32).await?,
            Part::SmallShards => shards::slow_backlog(&programs, 4_000, 8).await?,
            Part::ShardMemory => shards::many_objects(&programs).await?,
            Part::Build => build_cost::measure(&programs)?,
        };
        // Part by part, so that a later failure loses nothing.
        println!("{section}");
        report = format!("{report}{section}\n");
        fs::write(programs.folder.join("report.md"), &report)?;
    }
    progress(format_args!("the report and the operators' last logs are in {}", programs.folder.display()));
    Ok(())
}
