//! The first children of a parent, which go out side by side where their order cannot matter.

use super::{handlers::Worker, memory::ObjectMemory};
use crate::{
    cache::subscriptions::Subscriptions,
    config::{handler::On, kind::KindConfig},
    invoke::call::Turn,
    object::kind::KindRef,
    plan::{
        Plan,
        job::{Job, Outcome},
        status::HandlerStatus,
    },
    writer::object_writer::ObjectWriter,
};
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use std::sync::Arc;
use tokio::sync::oneshot;

/// `first` and the due jobs right after it, if their functions need not wait for the server's answers to each other.
pub(super) fn batch<'a>(
    config: &KindConfig,
    memory: &ObjectMemory,
    plan: &'a Plan,
    first: &'a Job,
    is_allowed: impl Fn(&Job) -> bool,
) -> Option<Vec<&'a Job>> {
    let kind = plain_child(config, first).filter(|kind| is_passive(kind) || is_workload(kind))?;
    let (earlier, later) = plan.statuses.split_at(first.handler);
    // A held handler may be next once `first` is done.
    if memory.subscriptions.iter().any(|(handler, _)| *handler == first.handler)
        || earlier.iter().any(|status| matches!(status, HandlerStatus::Held { .. }))
    {
        return None;
    }
    let (mut jobs, mut kinds) = (vec![first], vec![kind]);
    for status in later.iter().skip(1).filter(|status| !matches!(status, HandlerStatus::Idle { .. })) {
        let HandlerStatus::Due(job) = status else { break };
        let is_free = is_allowed(job) && config.handlers[job.handler].triggers[job.trigger].after.is_empty();
        // Of two functions that return the same object, the first must get it.
        let Some(kind) = plain_child(config, job).filter(|kind| is_free && is_passive(kind) && !kinds.contains(kind))
        else {
            break;
        };
        jobs.push(job);
        kinds.push(kind);
    }
    Some(jobs).filter(|jobs| jobs.len() > 1)
}

/// Calls the functions one at a time, each while the requests of the earlier ones are under way. Those that it leaves
/// out stay due.
pub(super) async fn call<'a>(
    worker: &'a Worker<'_>,
    memory: &mut ObjectMemory,
    writer: &'a Arc<ObjectWriter>,
    jobs: Vec<&'a Job>,
    may_call: fn(&Worker<'_>, &ObjectMemory, &ObjectWriter) -> bool,
) -> Vec<(&'a Job, (Outcome, Arc<Subscriptions>))> {
    let (mut running, mut results, mut previous) = (FuturesUnordered::new(), Vec::new(), None);
    let planned_on = writer.object();
    for job in jobs {
        let ((returned, has_returned), (ended, has_ended)) = (oneshot::channel(), oneshot::channel());
        let turn = Turn { returned: Some(returned), previous: previous.replace(has_ended), ended: Some(ended) };
        running.push(worker.call(memory, writer, job, turn).map(move |result| (job, result)).boxed());
        tokio::select! {
            biased;
            Some(result) = running.next() => results.push(result),
            Ok(()) = has_returned => {}
        }
        // Another version needs another plan, which cannot be made while an attempt is open.
        let is_unchanged =
            worker.context().store.get(&planned_on.key).is_some_and(|now| now.is_same_version(&planned_on));
        if !results.is_empty() || !is_unchanged || !may_call(worker, memory, writer) {
            break;
        }
    }
    results.extend(running.collect::<Vec<_>>().await);
    results
}

/// The kind of a `#[child]` that only makes objects from its parent. With an extractor, it could read an earlier child.
fn plain_child<'a>(config: &'a KindConfig, job: &Job) -> Option<&'a KindRef> {
    let handler = &config.handlers[job.handler];
    let On::Child(options) = &handler.triggers[job.trigger].on else { return None };
    let is_plain = !handler.needs.has_extractors && handler.concurrency.is_none() && options.rollout.is_none();
    handler.child_kind.as_ref().filter(|_| is_plain && !job.is_hook && !job.prunes_all())
}

/// Nothing happens when one is made. A workload starts pods, which must find the earlier children.
fn is_passive(kind: &KindRef) -> bool {
    ["ConfigMap", "Secret", "Service"].iter().any(|name| kind.is("", name))
}

/// Unlike a Namespace or a ServiceAccount, the server never needs one in order to admit a passive child.
fn is_workload(kind: &KindRef) -> bool {
    ["DaemonSet", "Deployment", "StatefulSet"].iter().any(|name| kind.is("apps", name))
}
