//! How the cost of one piece of work grows with the number of steps, readers and children.

use crate::{
    cluster::Cluster,
    contender::{Contender, Programs},
    figures::{Table, median, milliseconds, rounded},
    objects::{self, Finalizer, Objects, Workload},
    process::Process,
    progress,
};
use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{Patch, PatchParams},
    runtime::wait::await_condition,
};
use serde_json::json;
use std::time::{Duration, Instant};

const CHANGES: u32 = 20;

pub(crate) async fn measure(programs: &Programs) -> Result<String> {
    let mut table = Table::new("Growth", &["", "N", "At N", "At 10 N", "Ratio"]);
    let mut row = |name: &str, count: u32, [small, large]: [f64; 2]| {
        let cells = [small, large].map(|value| format!("{} ms", rounded(value)));
        table.row([name.to_owned(), count.to_string()].into_iter().chain(cells).chain([rounded(large / small)]));
    };
    row("CPU for a run of N steps", 100, [steps(programs, 100).await?, steps(programs, 1_000).await?]);
    for (variant, method) in [("list", "list"), ("list-shared", "list_shared")] {
        let costs = [readers(programs, variant, 30).await?, readers(programs, variant, 300).await?];
        row(&format!("CPU for one edit, where N handlers `{method}` N objects"), 30, costs);
    }
    let (small, large) = (changed_child(programs, 100).await?, changed_child(programs, 1_000).await?);
    row("CPU to repair one of N children", 100, [small.0, large.0]);
    row("Time to repair one of N children", 100, [small.1, large.1]);
    let times = [distant_children(programs, 100).await?, distant_children(programs, 1_000).await?];
    row("Time for N more children, at a round trip of 100 ms", 100, times);
    Ok(table.finish())
}

/// An operator at rest, with `count` Widgets of size 1.
async fn start(cluster: &Cluster<'_>, count: u32) -> Result<(Objects, Process)> {
    let widgets = cluster.create(count, Finalizer::Optional).await?;
    let mut operator = cluster.start_operator()?;
    operator.achieve(widgets.until_handled(count)).await?;
    operator.until_quiet().await?;
    Ok((widgets, operator))
}

async fn steps(programs: &Programs, count: u32) -> Result<f64> {
    progress(format_args!("{count} steps"));
    let cluster = Cluster::start(programs, Contender::Variant("steps"), Workload::Widget).await?;
    let (widgets, mut operator) = start(&cluster, 1).await?;
    let before = operator.cpu()?;
    operator.achieve(widgets.resize(0, count.into())).await?;
    Ok(milliseconds(operator.cpu()? - before))
}

async fn set_data(maps: &Api<ConfigMap>, number: u32, size: u32) -> Result<()> {
    let metadata = json!({"name": objects::name(number)});
    let map =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"size": size.to_string()}});
    maps.patch(&objects::name(number), &PatchParams::apply("driver").force(), &Patch::Apply(map)).await?;
    Ok(())
}

async fn readers(programs: &Programs, variant: &'static str, count: u32) -> Result<f64> {
    progress(format_args!("{count} readers that {variant}"));
    let cluster = Cluster::start(programs, Contender::Variant(variant), Workload::Widget).await?;
    let maps = Api::default_namespaced(cluster.client.clone());
    stream::iter(0..count).map(|number| set_data(&maps, number, 1)).buffer_unordered(8).try_collect::<()>().await?;
    let (_widgets, operator) = start(&cluster, count).await?;
    let mut costs = Vec::new();
    for number in 0..CHANGES {
        let before = operator.cpu()?;
        set_data(&maps, number, 2).await?;
        operator.until_quiet_for(Duration::from_millis(100)).await?;
        costs.push(milliseconds(operator.cpu()? - before));
    }
    Ok(median(costs))
}

/// The operator's CPU, and the time from the foreign edit to the repair.
async fn changed_child(programs: &Programs, count: u32) -> Result<(f64, f64)> {
    progress(format_args!("a change to one of {count} children"));
    let cluster = Cluster::start(programs, Contender::Variant("maps"), Workload::Widget).await?;
    let (widgets, mut operator) = start(&cluster, 1).await?;
    operator.achieve(widgets.resize(0, count.into())).await?;
    operator.until_quiet().await?;
    let (maps, mut costs, mut times) = (Api::default_namespaced(cluster.client.clone()), Vec::new(), Vec::new());
    let is_repaired =
        |map: Option<&ConfigMap>| map.and_then(|map| map.data.as_ref()).is_some_and(|data| data["size"] == "1");
    for number in 0..CHANGES {
        let (before, sent, name) = (operator.cpu()?, Instant::now(), objects::name(number));
        set_data(&maps, number, 2).await?;
        operator.achieve(async { Ok(await_condition(maps.clone(), &name, is_repaired).await?) }).await?;
        times.push(milliseconds(sent.elapsed()));
        operator.until_quiet_for(Duration::from_millis(100)).await?;
        costs.push(milliseconds(operator.cpu()? - before));
    }
    Ok((median(costs), median(times)))
}

async fn distant_children(programs: &Programs, count: u32) -> Result<f64> {
    progress(format_args!("{count} children at 100 ms"));
    let mut cluster = Cluster::start(programs, Contender::Variant("maps"), Workload::Widget).await?;
    cluster.add_round_trip(Duration::from_millis(100))?;
    let (widgets, mut operator) = start(&cluster, 1).await?;
    Ok(milliseconds(operator.achieve(widgets.resize(0, i64::from(count) + 1)).await?))
}
