//! What is wrong with a run, held against undisturbed ones.

use super::{
    compare::{Path, differences},
    deletion::Deletion,
    finding::{Finding, Problem},
    run::{End, Run},
    setup::Setup,
    trace::Touches,
};
use std::{collections::BTreeSet, sync::Arc};

/// What the disturbed run and the undisturbed ones have in common.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum History {
    /// The operator has seen the same versions of the objects.
    Same,
    /// Only the last versions are the same, so children that are made once or kept may differ.
    Other,
}

/// What needs no other run to be seen as a fault.
pub(super) fn alone(run: &Run) -> Vec<Finding> {
    let deletion = if let Some(Deletion::Faulty(finding)) = &run.deletion { Some(finding) } else { None };
    run.halt.iter().chain(&run.unrest).chain(deletion).cloned().collect()
}

/// Compares `found`, which is one of the ends of `run`, with the last ends of `references`.
pub(super) fn end(
    setup: &Setup,
    references: &[Arc<Run>],
    (run, found): (&Run, &End),
    history: History,
    problem: Problem,
) -> Option<Finding> {
    let expected: Vec<_> = references.iter().filter_map(|reference| reference.ends.last()).collect();
    let succeeded: Vec<_> = expected.iter().filter(|end| end.unfinished.is_none()).map(|end| &end.snapshot).collect();
    match &found.unfinished {
        Some(unfinished) if succeeded.len() == expected.len() => {
            return Some(Finding { problem, ..unfinished.clone() });
        }
        // Failures leave whatever came before them.
        Some(_) => return None,
        None if succeeded.is_empty() => {
            let Finding { handlers, details, .. } = expected.first()?.unfinished.clone()?;
            let details = [vec!["it succeeds, but without that past it does not:".into()], details].concat();
            return Some(Finding { problem, handlers, details });
        }
        None => {}
    }
    let touches = all_touches(references, run);
    let mut masked = setup.masked(&touches);
    if history == History::Other {
        let snapshots = || succeeded.iter().copied().chain([&found.snapshot]);
        let is_in_all = |id: &Path| snapshots().all(|snapshot| snapshot.kept.contains(id));
        masked.extend(
            snapshots()
                .flat_map(|snapshot| snapshot.once.iter().chain(snapshot.kept.iter().filter(|id| !is_in_all(id))))
                .cloned(),
        );
    }
    let states: Vec<_> = succeeded.iter().map(|snapshot| &snapshot.state).collect();
    Finding::of(problem, &differences(&states, &found.snapshot.state, &masked), &touches, setup)
}

/// Objects that were made and removed again, which the end state does not show.
pub(super) fn turnover(setup: &Setup, references: &[Arc<Run>], run: &Run) -> Option<Finding> {
    let touches = all_touches(references, run);
    let masked = setup.masked(&touches);
    let is_ignored = |resource: &String| {
        let mut kinds =
            run.activity.created.iter().filter(|created| created.id[0] == *resource).map(|created| &created.kind);
        kinds.any(|kind| setup.ignored.iter().any(|field| field.covers(kind, &[])))
            || masked.iter().any(|path| path.len() <= 2 && path[0] == *resource)
    };
    let mut finding = Finding { problem: Problem::Turnover, handlers: BTreeSet::new(), details: Vec::new() };
    let created = run.activity.created.iter().map(|created| &created.id[0]);
    let resources: BTreeSet<_> = created.chain(run.activity.deleted.iter().map(|(resource, _)| resource)).collect();
    for resource in resources.into_iter().filter(|resource| !is_ignored(resource)) {
        for (at, what) in ["created", "deleted"].into_iter().enumerate() {
            let usual =
                references.iter().map(|reference| reference.activity.turnover(resource)[at]).max().unwrap_or_default();
            let count = run.activity.turnover(resource)[at];
            if count > usual {
                finding.details.push(format!("{resource}: {count} were {what}, and not {usual}"));
                finding.handlers.extend(touches.handlers_of(std::slice::from_ref(resource)));
            }
        }
    }
    (!finding.details.is_empty()).then_some(finding)
}

/// A deletion that waits, where those of undisturbed runs end.
pub(super) fn waiting_deletion(references: &[Arc<Run>], run: &Run) -> Option<Finding> {
    let waiting =
        |run: &Run| if let Some(Deletion::Waits(finding)) = &run.deletion { Some(finding.clone()) } else { None };
    waiting(run).filter(|_| references.iter().all(|reference| waiting(reference).is_none()))
}

fn all_touches(references: &[Arc<Run>], run: &Run) -> Touches {
    Touches(
        references.iter().map(|reference| &**reference).chain([run]).flat_map(|run| run.touches.0.clone()).collect(),
    )
}
