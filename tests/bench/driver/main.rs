//! The benchmark: `cargo run --release -p operator-bench`. `docs/performance.md` has the method and the figures.

mod audit;
mod build_cost;
mod chart;
mod cluster;
mod comparison;
mod contender;
mod figures;
mod process;
mod strain;
mod widgets;
mod workload;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use contender::Programs;
use std::{fs, sync::LazyLock, time::Instant};

/// Measures this SDK against a hand-written kube-runtime controller and Kopf, on real control planes
#[derive(Parser)]
struct Arguments {
    /// The parts to run
    #[arg(value_enum, default_values_t = Part::value_variants().to_vec())]
    parts: Vec<Part>,
    /// How often each contender runs the workload at each size
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// The numbers of Widgets. Kopf runs only the first
    #[arg(long, value_delimiter = ',', default_value = "2000,20000", value_parser = clap::value_parser!(u32).range(100..))]
    sizes: Vec<u32>,
    /// Leave Kopf out
    #[arg(long)]
    no_kopf: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Backlog, edits and restart, for every contender
    Workload,
    /// Edits during the largest backlog, and then a re-list
    Fairness,
    /// Waiting handlers and idle timers
    Idle,
    /// Children among unrelated Secrets
    Children,
    /// A Lookup among unrelated Secrets
    Lookup,
    /// Rebuild time and binary size with 50 handlers
    Build,
}

static START: LazyLock<Instant> = LazyLock::new(Instant::now);

fn progress(step: impl std::fmt::Display) {
    let seconds = START.elapsed().as_secs();
    eprintln!("[{:2}:{:02}] {step}", seconds / 60, seconds % 60);
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Arguments { parts, rounds, sizes, no_kopf } = Arguments::parse();
    ensure!(!cfg!(debug_assertions), "an unoptimised driver would slow the contenders. Run it with --release");
    let with_kopf = !no_kopf && parts.contains(&Part::Workload);
    let programs = Programs::build(with_kopf)?;
    let largest = sizes.iter().copied().max().context("give at least one size")?;

    let mut report = String::new();
    for part in parts {
        let section = match part {
            Part::Workload => {
                let comparison = comparison::run(&programs, &sizes, rounds, with_kopf).await?;
                fs::write(programs.folder.join("performance.svg"), chart::draw(&comparison))?;
                comparison.tables()
            }
            Part::Fairness => strain::fairness_and_relist(&programs, largest).await?,
            Part::Idle => strain::idle(&programs).await?,
            Part::Children => strain::children(&programs).await?,
            Part::Lookup => strain::lookup(&programs).await?,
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
