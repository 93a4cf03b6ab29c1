//! One contender's run of the Widget workload: backlog, edits and restart.

use crate::{
    cluster::Cluster,
    contender::{Contender, Programs},
    figures::{median, milliseconds},
    process::Process,
    widgets::{Finalizer, Widgets},
};
use anyhow::{Result, ensure};
use std::time::{Duration, Instant};

const EDITS: u32 = 100;

pub(crate) struct Sample {
    pub(crate) backlog_seconds: f64,
    pub(crate) backlog: Usage,
    pub(crate) edit_milliseconds: f64,
    pub(crate) writes_per_edit: f64,
    pub(crate) restart: Usage,
}

pub(crate) struct Usage {
    pub(crate) cpu_milliseconds_per_object: f64,
    pub(crate) writes_per_object: f64,
    pub(crate) peak_mebibytes: f64,
}

pub(crate) async fn run(programs: &Programs, contender: Contender, count: u32) -> Result<Sample> {
    let mut cluster = Cluster::start(programs, contender).await?;
    let widgets = Widgets::create(&cluster.client, count, Finalizer::Required).await?;
    // Until rest, as an operator may go on working after the last status.
    let usage = async |cluster: &mut Cluster<'_>, operator: &Process| {
        operator.until_quiet().await?;
        anyhow::Ok(Usage {
            cpu_milliseconds_per_object: milliseconds(operator.cpu()?) / f64::from(count),
            writes_per_object: f64::from(cluster.audit.take()?.writes) / f64::from(count),
            peak_mebibytes: operator.peak_memory()?,
        })
    };

    // Installing the CRD was not the operator's doing.
    cluster.audit.take()?;
    let began = Instant::now();
    let mut operator = cluster.start_operator()?;
    operator.achieve(widgets.until_handled(count)).await?;
    let backlog_seconds = began.elapsed().as_secs_f64();
    let backlog = usage(&mut cluster, &operator).await?;

    let mut latencies = Vec::new();
    for edit in 0..EDITS {
        latencies.push(milliseconds(operator.achieve(widgets.edit(edit * (count / EDITS))).await?));
    }
    operator.until_quiet().await?;
    let writes_per_edit = f64::from(cluster.audit.take()?.writes) / f64::from(EDITS);
    operator.stop().await?;

    let mut operator = cluster.start_operator()?;
    let restart = usage(&mut cluster, &operator).await?;
    let answer = operator.achieve(widgets.edit(count - 1)).await?;
    ensure!(answer < Duration::from_secs(1), "the restarted operator was quiet, but not yet at work");
    operator.stop().await?;
    Ok(Sample { backlog_seconds, backlog, edit_milliseconds: median(latencies), writes_per_edit, restart })
}
