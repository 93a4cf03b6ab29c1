//! Plays a scenario once.

use super::{
    activity::Activity,
    case::Disturbance,
    deletion::{self, Deletion},
    finding::{Finding, Problem},
    setup::{Given, Setup},
    snapshot::Snapshot,
    trace::Touches,
    trial::{Halt, Patience, Trial},
};
use crate::error::{OperatorError, fatal};
use std::time::Duration;

const WATCH_DELAY: Duration = Duration::from_millis(300);
/// Long enough for a time in whole seconds to change.
const REST: Duration = Duration::from_millis(1100);

pub(super) struct Script {
    pub(super) stages: Vec<Stage>,
    pub(super) disturbance: Disturbance,
    /// After the last stage, it watches the operator at rest and restarts it.
    pub(super) rests: bool,
    /// At the end it deletes the objects. The value says whether that is known to end.
    pub(super) deletes: Option<bool>,
    /// It waits longer, to rule out that the operator was merely slow.
    pub(super) is_patient: bool,
}

pub(super) struct Stage {
    pub(super) objects: Vec<Given>,
    pub(super) should_succeed: bool,
}

/// How things stand after a stage.
pub(super) struct End {
    pub(super) snapshot: Snapshot,
    pub(super) unfinished: Option<Finding>,
}

#[derive(Default)]
pub(super) struct Run {
    /// One for each stage that came to an end. Merged stages have one together.
    pub(super) ends: Vec<End>,
    /// Why the server did not take the next stage.
    pub(super) refusal: Option<OperatorError>,
    /// What ended it early.
    pub(super) halt: Option<Finding>,
    /// What happened at rest, or after the restart.
    pub(super) unrest: Option<Finding>,
    pub(super) deletion: Option<Deletion>,
    pub(super) activity: Activity,
    pub(super) touches: Touches,
    pub(super) has_attempts: bool,
}

impl Run {
    /// A run whose objects were refused has checked nothing.
    pub(super) fn check_accepted(&self) -> Result<(), OperatorError> {
        self.refusal.clone().map_or(Ok(()), Err)
    }
}

impl Script {
    pub(super) async fn play(&self, setup: &Setup) -> Result<Run, OperatorError> {
        let (mut trial, mut run) = (Trial::open(setup).await?, Run::default());
        let played = self.play_in(&mut trial, &mut run).await;
        // Its error is the one that `played` has.
        let _ = trial.kill().await;
        (run.activity, run.touches, run.has_attempts) =
            (trial.activity(), trial.touches(), !trial.test.reports().is_empty());
        if run.deletion.is_none() && setup.cleans_up_outside() && !matches!(played, Err(Halt::Broken(_))) {
            // It is no part of the case, and only keeps a sandbox from filling up.
            let _ = self.clean_up(&mut trial).await;
            let _ = trial.kill().await;
        }
        let own_namespace = format!("/api/v1/namespaces/{}", trial.test.namespace());
        let mut urls = Vec::from_iter(trial.urls(&run.activity).into_values().chain([own_namespace]));
        // The webhooks go with it, which would refuse the purge.
        drop(trial);
        if setup.is_cluster_wide {
            // Namespaces last, as theirs are the shortest.
            urls.sort_by_key(|url| std::cmp::Reverse(url.matches('/').count()));
            deletion::purge(&setup.admin, urls).await?;
        }
        match played {
            Err(Halt::Broken(error)) => return Err(error),
            Err(Halt::Refused(error)) => run.refusal = Some(error),
            Err(Halt::Found(finding)) => run.halt = Some(finding),
            Ok(()) => {}
        }
        Ok(run)
    }

    async fn play_in(&self, trial: &mut Trial<'_>, run: &mut Run) -> Result<(), Halt> {
        trial.restart().await?;
        let start = trial.snapshot().await?;
        match &self.disturbance {
            Disturbance::Crash(write) => trial.disturb(write, true),
            Disturbance::LostReply(write) => trial.disturb(write, false),
            Disturbance::LateWatch => trial.proxy.delay_watches(WATCH_DELAY),
            _ => {}
        }
        for (at, stage) in self.stages.iter().enumerate() {
            let is_merged = matches!(self.disturbance, Disturbance::Merged(from) if at >= from);
            trial.proxy.hold_watches(is_merged);
            trial.apply(&stage.objects).await?;
            if is_merged && at + 1 < self.stages.len() {
                continue;
            } else if is_merged {
                trial.restart().await?;
            }
            trial.settle(self.patience(stage.should_succeed)).await?;
            run.ends.push(End { snapshot: trial.snapshot().await?, unfinished: trial.unfinished().await });
        }
        let end = run.ends.last().ok_or_else(|| fatal!("the case has no objects"))?;
        if end.unfinished.is_some() {
            return Ok(());
        }
        if self.rests {
            run.unrest = self.rest(trial, &end.snapshot).await?;
        }
        if let Some(should_end) = self.deletes {
            run.deletion = Some(deletion::delete(trial, &self.objects(), &start, self.patience(should_end)).await?);
        }
        Ok(())
    }

    fn objects(&self) -> Vec<&Given> {
        self.stages.iter().flat_map(|stage| &stage.objects).collect()
    }

    async fn clean_up(&self, trial: &mut Trial<'_>) -> Result<Deletion, Halt> {
        trial.restart().await?;
        let start = trial.snapshot().await?;
        deletion::delete(trial, &self.objects(), &start, self.patience(false)).await
    }

    async fn rest(&self, trial: &mut Trial<'_>, before: &Snapshot) -> Result<Option<Finding>, Halt> {
        trial.settle(Patience { at_rest: REST, ..self.patience(true) }).await?;
        let rested = trial.snapshot().await?;
        if let Some(finding) = trial.changes(Problem::NoRest, before, &rested) {
            return Ok(Some(finding));
        }
        trial.restart().await?;
        trial.settle(self.patience(true)).await?;
        let unfinished = trial.unfinished().await.map(|finding| Finding { problem: Problem::Restart, ..finding });
        Ok(unfinished.or(trial.changes(Problem::Restart, &rested, &trial.snapshot().await?)))
    }

    fn patience(&self, should_succeed: bool) -> Patience {
        let (at_rest, unfinished) = if self.is_patient { (1500, 3000) } else { (40, 1000) };
        let unfinished = if should_succeed { 10_000 } else { unfinished };
        Patience { at_rest: Duration::from_millis(at_rest), unfinished: Duration::from_millis(unfinished) }
    }
}
