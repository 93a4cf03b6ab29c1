//! The SDK alone, where operators tend to go wrong: a busy queue, a re-list, idleness, and others' Secrets.

use crate::{
    cluster::Cluster,
    contender::{Contender, Programs},
    figures::{Table, median, milliseconds},
    objects::{self, Finalizer, Objects, Workload},
    process::Process,
    progress,
};
use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use std::time::{Duration, Instant};
use tokio::time::{MissedTickBehavior, interval, sleep};

fn add_latencies(table: &mut Table, name: &str, latencies: &[f64]) {
    table.figure(&format!("{name}, median of {}", latencies.len()), median(latencies.iter().copied()), " ms");
    table.figure(&format!("{name}, worst"), latencies.iter().copied().fold(0.0, f64::max), " ms");
}

pub(crate) async fn fairness_and_relist(programs: &Programs, count: u32) -> Result<String> {
    progress(format_args!("edits during a backlog of {count}"));
    let mut table = Table::of_figures(&format!("Edits during a backlog of {count}, and a re-list"));
    let mut cluster = Cluster::start(programs, Contender::Sdk, Workload::Widget).await?;
    let widgets = cluster.create(count, Finalizer::Required).await?;
    let began = Instant::now();
    let mut operator = cluster.start_operator()?;
    operator.achieve(widgets.until_handled(1)).await?;
    table.figure("From the start to the first status", began.elapsed().as_secs_f64(), " s");
    let latencies = operator.achieve(edit_until_drained(&widgets)).await?;
    add_latencies(&mut table, "Edit to status", &latencies);
    table.figure("The backlog drains in", began.elapsed().as_secs_f64(), " s");
    drop(widgets);

    progress("a re-list");
    // In a new process, which has no freed memory from the backlog to hide a second copy in.
    operator.stop().await?;
    let mut operator = cluster.start_operator()?;
    operator.until_quiet().await?;
    let at_rest = operator.memory()?;
    operator.forget_peak_memory()?;
    force_relist(&mut cluster, &mut operator).await?;
    table.figure("Memory at rest", at_rest, " MiB");
    table.figure("Peak during a re-list, against that", operator.peak_memory()? / at_rest, "×");
    Ok(table.finish())
}

/// Ten edits a second, whether the earlier ones are answered or not, of the Widgets at the back of the queue.
async fn edit_until_drained(widgets: &Objects) -> Result<Vec<f64>> {
    let mut pace = interval(Duration::from_millis(100));
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let ticks = stream::poll_fn(|context| pace.poll_tick(context).map(Some));
    let numbers = ticks.zip(stream::iter((0..widgets.count).rev())).map(|(_, number)| number);
    let numbers = numbers.take_while(|_| std::future::ready(widgets.handled() < widgets.count as usize));
    numbers.map(|number| widgets.edit(number)).buffer_unordered(usize::MAX).map_ok(milliseconds).try_collect().await
}

/// A new API server knows no history, so it refuses to resume a watch from before the last write.
async fn force_relist(cluster: &mut Cluster<'_>, operator: &mut Process) -> Result<()> {
    cluster.audit.take()?;
    let secrets = Api::<Secret>::default_namespaced(cluster.client.clone());
    secrets.create(&Default::default(), &unrelated_secret(0, 1)).await?;
    cluster.plane.restart_api_server().await?;
    let listed = async {
        while cluster.audit.take()?.widget_lists == 0 {
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    };
    operator.achieve(listed).await?;
    operator.until_quiet().await
}

pub(crate) async fn idle(programs: &Programs) -> Result<String> {
    const COUNT: u32 = 10_000;
    // Long enough to include a bookmark and some Lease renewals.
    const WINDOW: Duration = Duration::from_secs(60);
    let mut table = Table::of_figures("At rest");
    for (variant, name) in [("waiting", "waiting handlers"), ("timers", "idle timers")] {
        progress(format_args!("{COUNT} {name}"));
        let cluster = Cluster::start(programs, Contender::Variant(variant), Workload::Widget).await?;
        let widgets = cluster.create(COUNT, Finalizer::Optional).await?;
        let mut operator = cluster.start_operator()?;
        operator.achieve(widgets.until_handled(COUNT)).await?;
        operator.until_quiet().await?;
        let before = operator.cpu()?;
        sleep(WINDOW).await;
        let share = (operator.cpu()? - before).div_duration_f64(WINDOW) * 100.0;
        table.figure(&format!("{COUNT} {name}: CPU"), share, "% of a core");
        table.figure(&format!("{COUNT} {name}: peak memory"), operator.peak_memory()?, " MiB");
    }
    Ok(table.finish())
}

pub(crate) async fn children(programs: &Programs) -> Result<String> {
    const PARENTS: u32 = 100;
    const UNRELATED: u32 = 5_000;
    progress(format_args!("{PARENTS} Secret children"));
    let mut table = Table::of_figures(&format!("{PARENTS} Widgets with a Secret child each"));
    let cluster = Cluster::start(programs, Contender::Variant("children"), Workload::Widget).await?;
    let widgets = cluster.create(PARENTS, Finalizer::Optional).await?;
    let secrets = Api::<Secret>::default_namespaced(cluster.client.clone());
    let mut operator = cluster.start_operator()?;
    operator.achieve(widgets.until_handled(PARENTS)).await?;
    let latencies = operator.achieve(delete_each_child(&secrets, PARENTS)).await?;
    add_latencies(&mut table, "From deleting a child to its return", &latencies);

    progress(format_args!("{UNRELATED} unrelated Secrets"));
    operator.until_quiet().await?;
    let alone = operator.peak_memory()?;
    create_unrelated(&secrets, UNRELATED, 50 * 1024).await?;
    operator.until_quiet().await?;
    let while_running = operator.peak_memory()?;
    operator.stop().await?;
    let mut operator = cluster.start_operator()?;
    operator.achieve(widgets.edit(0)).await?;
    operator.until_quiet().await?;
    table.figure("Peak memory", alone, " MiB");
    // The worse of seeing them appear and of starting among them.
    let growth = while_running.max(operator.peak_memory()?) - alone;
    table.figure(&format!("Growth with {UNRELATED} unrelated Secrets of 50 KiB"), growth, " MiB");
    Ok(table.finish())
}

pub(crate) async fn lookup(programs: &Programs) -> Result<String> {
    const UNRELATED: u32 = 2_000;
    progress(format_args!("a Lookup beside {UNRELATED} unrelated Secrets"));
    let mut table = Table::of_figures("A `Lookup` of one Secret");
    let cluster = Cluster::start(programs, Contender::Variant("lookup"), Workload::Widget).await?;
    let widgets = cluster.create(1, Finalizer::Optional).await?;
    let secrets = Api::<Secret>::default_namespaced(cluster.client.clone());
    let change = async |size: usize| {
        let (mut secret, sent) = (unrelated_secret(0, size), Instant::now());
        secret.metadata.name = Some("read".into());
        secrets.patch("read", &PatchParams::apply("driver"), &Patch::Apply(secret)).await?;
        widgets.until_size(0, size.try_into()?).await?;
        Ok(milliseconds(sent.elapsed()))
    };
    let mut operator = cluster.start_operator()?;
    operator.achieve(change(1)).await?;
    operator.until_quiet().await?;
    let alone = operator.peak_memory()?;

    create_unrelated(&secrets, UNRELATED, 200_000).await?;
    let latencies: Vec<_> = operator.achieve(stream::iter(2..52).then(&change).try_collect()).await?;
    let while_running = operator.peak_memory()?;
    operator.stop().await?;
    let mut operator = cluster.start_operator()?;
    operator.achieve(change(1)).await?;
    let growth = while_running.max(operator.peak_memory()?) - alone;
    table.figure(&format!("Growth with {UNRELATED} unrelated Secrets of 200 kB"), growth, " MiB");
    add_latencies(&mut table, "From changing the Secret to the reader's status", &latencies);
    Ok(table.finish())
}

async fn create_unrelated(secrets: &Api<Secret>, count: u32, bytes: usize) -> Result<()> {
    let create = async |number| secrets.create(&Default::default(), &unrelated_secret(number, bytes)).await.map(drop);
    Ok(stream::iter(0..count).map(create).buffer_unordered(8).try_collect().await?)
}

async fn delete_each_child(secrets: &Api<Secret>, count: u32) -> Result<Vec<f64>> {
    let mut events = watcher(secrets.clone(), watcher::Config::default()).applied_objects().boxed();
    let first: Vec<Secret> = events.by_ref().take(count as usize).try_collect().await?;
    let mut latencies = Vec::new();
    for number in 0..count {
        let (name, sent) = (objects::name(number), Instant::now());
        secrets.delete(&name, &Default::default()).await?;
        let back = events.try_next().await?.context("the driver's watch has ended")?;
        latencies.push(milliseconds(sent.elapsed()));
        let is_new = first.iter().all(|old| old.uid() != back.uid());
        ensure!(back.name_any() == name && is_new, "{} changed, while {name} was to come back", back.name_any());
    }
    Ok(latencies)
}

fn unrelated_secret(number: u32, bytes: usize) -> Secret {
    Secret {
        metadata: ObjectMeta { name: Some(format!("unrelated-{number}")), ..ObjectMeta::default() },
        data: Some([("data".into(), ByteString(vec![b'x'; bytes]))].into()),
        ..Secret::default()
    }
}
