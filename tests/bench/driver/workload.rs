//! One contender's run of a workload: backlog, edits and restart.

use crate::{
    cluster::Cluster,
    contender::{Contender, Programs},
    figures::{median, milliseconds},
    objects::{Finalizer, Workload},
    process::Process,
};
use anyhow::{Result, ensure};
use std::{
    fmt,
    time::{Duration, Instant},
};

const EDITS: u32 = 50;

#[derive(Clone, Copy)]
pub(crate) struct Case {
    pub(crate) workload: Workload,
    pub(crate) count: u32,
    /// What is added to each round trip.
    pub(crate) distance: Duration,
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}s", self.count, self.workload.kind())?;
        if self.distance.is_zero() { Ok(()) } else { write!(f, " at {} ms", self.distance.as_millis()) }
    }
}

pub(crate) struct Sample {
    pub(crate) backlog_seconds: f64,
    pub(crate) backlog: Usage,
    pub(crate) server_cpu_milliseconds_per_object: f64,
    pub(crate) edit_milliseconds: f64,
    pub(crate) writes_per_edit: f64,
    pub(crate) restart: Usage,
}

pub(crate) struct Usage {
    pub(crate) cpu_milliseconds_per_object: f64,
    pub(crate) writes_per_object: f64,
    pub(crate) peak_mebibytes: f64,
}

pub(crate) async fn run(programs: &Programs, contender: Contender, case: Case) -> Result<Sample> {
    let Case { workload, count, distance } = case;
    let mut cluster = Cluster::start(programs, contender, workload).await?;
    if !distance.is_zero() {
        cluster.add_round_trip(distance)?;
    }
    let objects = cluster
        .create(count, if workload == Workload::Widget { Finalizer::Required } else { Finalizer::Optional })
        .await?;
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
    let (began, server_cpu) = (Instant::now(), cluster.server_cpu()?);
    let mut operator = cluster.start_operator()?;
    operator.achieve(objects.until_handled(count)).await?;
    let backlog_seconds = began.elapsed().as_secs_f64();
    let backlog = usage(&mut cluster, &operator).await?;
    let server_cpu_milliseconds_per_object = milliseconds(cluster.server_cpu()? - server_cpu) / f64::from(count);

    let mut latencies = Vec::new();
    for edit in 0..EDITS {
        latencies.push(milliseconds(operator.achieve(objects.edit(edit * (count / EDITS))).await?));
    }
    operator.until_quiet().await?;
    let writes_per_edit = f64::from(cluster.audit.take()?.writes) / f64::from(EDITS);
    operator.stop().await?;

    let mut operator = cluster.start_operator()?;
    let restart = usage(&mut cluster, &operator).await?;
    let answer = operator.achieve(objects.edit(count - 1)).await?;
    ensure!(answer < Duration::from_secs(1), "the restarted operator was quiet, but not yet at work");
    operator.stop().await?;
    Ok(Sample {
        backlog_seconds,
        backlog,
        server_cpu_milliseconds_per_object,
        edit_milliseconds: median(latencies),
        writes_per_edit,
        restart,
    })
}
