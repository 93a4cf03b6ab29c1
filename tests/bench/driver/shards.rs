//! One replica without shards, against four with them.

use crate::{
    cluster::Cluster,
    contender::{Contender, Programs},
    figures::{Table, milliseconds},
    objects::{Finalizer, Workload},
    process::Process,
    progress,
};
use anyhow::Result;
use std::time::Instant;

const REPLICAS: usize = 4;

pub(crate) async fn slow_backlog(programs: &Programs, count: u32, workers: u32) -> Result<String> {
    let mut table = Table::of_figures(&format!("Shards of {workers} workers"));
    let mut seconds = Vec::new();
    for replicas in [1, REPLICAS] {
        progress(format_args!("{count} slow handlers on {replicas} replicas of {workers} workers"));
        let mut cluster = Cluster::start(programs, Contender::Variant("slow"), Workload::Widget).await?;
        cluster.flags.push(format!("--concurrency={workers}"));
        let (widgets, began) = (cluster.create(count, Finalizer::Optional).await?, Instant::now());
        let mut operators =
            if replicas == 1 { vec![cluster.start_operator()?] } else { cluster.start_shards(0..replicas)? };
        operators[0].achieve(widgets.until_handled(count)).await?;
        seconds.push(began.elapsed().as_secs_f64());
    }
    let what = format!("Backlog of {count} with a handler that waits 500 ms: one replica");
    table.figure(&what, seconds[0], " s");
    table.figure(&format!("The same with {REPLICAS} replicas"), seconds[1], " s");
    table.figure("They are faster by", seconds[0] / seconds[1], "×");
    Ok(table.finish())
}

pub(crate) async fn many_objects(programs: &Programs) -> Result<String> {
    let mut table = Table::of_figures("Shards at rest and on the move");
    const COUNT: u32 = 20_000;
    let until_quiet =
        async |operators: &[Process]| futures::future::try_join_all(operators.iter().map(Process::until_quiet)).await;
    for replicas in [1, REPLICAS] {
        progress(format_args!("{COUNT} Widgets on {replicas} replicas"));
        let mut cluster = Cluster::start(programs, Contender::Sdk, Workload::Widget).await?;
        let widgets = cluster.create(COUNT, Finalizer::Required).await?;
        let mut operators =
            if replicas == 1 { vec![cluster.start_operator()?] } else { cluster.start_shards(0..replicas)? };
        operators[0].achieve(widgets.until_handled(COUNT)).await?;
        until_quiet(&operators).await?;
        let (mut peak, mut cpu) = (0.0, 0.0);
        for operator in &operators {
            (peak, cpu) = (operator.peak_memory()?.max(peak), cpu + milliseconds(operator.cpu()?) / f64::from(COUNT));
        }
        let who = if replicas == 1 { "one replica".into() } else { format!("{replicas} replicas") };
        table.figure(&format!("Backlog of {COUNT} Widgets on {who}: highest peak memory"), peak, " MiB");
        table.figure("Their CPU together, for each object", cpu, " ms");
        if replicas == 1 {
            continue;
        }

        cluster.audit.take()?;
        let began = Instant::now();
        operators.remove(0).stop().await?;
        // Some of these were in its share.
        for number in 0..20 {
            operators[0].achieve(widgets.edit(number)).await?;
        }
        table.figure("From one's SIGTERM until edits of its objects are answered", began.elapsed().as_secs_f64(), " s");
        until_quiet(&operators).await?;
        let for_edits = cluster.audit.take()?.writes;
        operators.extend(cluster.start_shards(0..1)?);
        until_quiet(&operators).await?;
        until_quiet(&operators).await?;
        let writes = f64::from(for_edits + cluster.audit.take()?.writes) - 20.0;
        table.figure("Writes for moving its share away and back, beyond one for each edit", writes, "");
    }
    Ok(table.finish())
}
