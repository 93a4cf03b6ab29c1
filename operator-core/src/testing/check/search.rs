//! Goes through all cases, makes sure of each finding, and looks for its smallest case.

use super::{
    case::{Case, Disturbance, Write},
    deletion::Deletion,
    examiner::{Examiner, disturbance_for, edit_of, last_versions, objects_of},
    finding::{Fault, Finding, Problem, Verdict},
    run::Run,
    setup::{Given, Setup},
};
use crate::{
    error::{OperatorError, fatal},
    text::shorten,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

/// Runs spend most of their time waiting.
const PARALLEL_RUNS: usize = 4;
const CONFIRMATIONS: usize = 2;

/// `advance` is called after each case, with the number of all.
pub(super) async fn search(
    setup: &Setup,
    seed: Option<Case>,
    mut advance: impl FnMut(usize),
) -> Result<Verdict, OperatorError> {
    let (quick, patient) = (Examiner::new(setup, false), Examiner::new(setup, true));
    if let Some(case) = seed {
        check_seed(setup, &quick, &case).await?;
        let faults = patient.examine(&case).await?.into_iter().map(|finding| fault(setup, &case, finding)).collect();
        return Ok(Verdict { cases: 1, faults, notes: Vec::new() });
    }

    let (plain, mut verdict) = (Case::from(Disturbance::None), Verdict { cases: 1, ..Verdict::default() });
    let findings = quick.examine(&plain).await?;
    verdict.add(setup, [&quick, &patient], &plain, findings).await?;
    // Any other case would show the same again.
    if verdict.faults.iter().any(|fault| fault.finding.problem != Problem::Leftover) {
        verdict.notes.push("the other cases are tried once the undisturbed run has no fault".into());
        return Ok(verdict);
    }
    // The first one had a restart in it.
    let usual = quick.references(&quick.script(&setup.objects), 2).await?.remove(1);
    usual.check_accepted()?;
    if let Some(Deletion::Waits(waiting)) = &usual.deletion {
        verdict
            .notes
            .push(format!("the deletion waits, so leftovers were not looked for: {}", waiting.details.join("; ")));
    }

    let cases = all_cases(setup, &usual);
    verdict.cases += cases.len();
    advance(verdict.cases);
    let examined = stream::iter(&cases).map(async |case| Ok::<_, OperatorError>((case, quick.examine(case).await?)));
    let examined = examined.buffer_unordered(if setup.is_cluster_wide { 1 } else { PARALLEL_RUNS });
    let mut examined: Vec<_> = examined.inspect(|_| advance(verdict.cases)).try_collect().await?;
    examined.sort_by_key(|(case, _)| cases.iter().position(|other| other == *case));
    for (case, findings) in examined {
        verdict.add(setup, [&quick, &patient], case, findings).await?;
    }
    Ok(verdict)
}

fn all_cases(setup: &Setup, usual: &Run) -> Vec<Case> {
    let writes = || {
        let each = usual.activity.writes.iter();
        each.flat_map(|(endpoint, count)| (1..=*count).map(|number| Write { endpoint: endpoint.clone(), number }))
    };
    // A later stage may change a create-only field, which an operator that misses the first would read.
    let merges_first = usual.ends.len() == 1 || setup.create_only.is_empty();
    let merged =
        [merges_first.then_some(0), (usual.ends.len() > 1).then_some(1)].into_iter().flatten().map(Disturbance::Merged);
    let objects = last_versions(&setup.objects);
    let edits = objects
        .iter()
        .flat_map(|object| setup.edits(object).into_iter().map(move |edit| disturbance_for(object, &edit)));
    let faults =
        writes().map(Disturbance::Crash).chain(writes().map(Disturbance::LostReply)).chain([Disturbance::LateWatch]);
    faults.chain(merged).chain(edits).map(Case::from).collect()
}

/// A seed that meets nothing would pass.
async fn check_seed(setup: &Setup, examiner: &Examiner<'_>, case: &Case) -> Result<(), OperatorError> {
    let objects = objects_of(setup, case);
    let script = examiner.script(&objects);
    let is_possible = case.objects.as_ref().is_none_or(|numbers| numbers.len() == objects.len())
        && match &case.disturbance {
            Disturbance::Crash(write) | Disturbance::LostReply(write) => {
                let usual = examiner.references(&script, 1).await?.remove(0);
                usual.activity.writes.get(&write.endpoint).is_some_and(|count| (1..=*count).contains(&write.number))
            }
            Disturbance::Merged(stage) => *stage < script.stages.len(),
            _ => true,
        };
    is_possible
        .then_some(())
        .ok_or_else(|| fatal!("the scenario has no case {case}. Give the same files and options as when it was found"))
}

impl Verdict {
    /// Takes in those of `findings` that are new, and that come again when the operator gets more time.
    async fn add(
        &mut self,
        setup: &Setup,
        [quick, patient]: [&Examiner<'_>; 2],
        case: &Case,
        findings: Vec<Finding>,
    ) -> Result<(), OperatorError> {
        for finding in findings {
            let is_known =
                |faults: &[Fault], finding: &Finding| faults.iter().any(|known| known.finding.is_like(finding));
            if is_known(&self.faults, &finding) {
                continue;
            }
            let mut again = Vec::new();
            for _ in 0..CONFIRMATIONS {
                if again.is_empty() {
                    again = patient.examine(case).await?;
                }
            }
            if again.is_empty() {
                self.notes.push(format!(
                    "the case {case} showed this once, and not when it was repeated: {}",
                    finding.details.join("; ")
                ));
            }
            for finding in again {
                if !is_known(&self.faults, &finding) {
                    let (case, finding) = shrink(setup, quick, case.clone(), finding).await;
                    self.faults.push(fault(setup, &case, finding));
                }
            }
        }
        Ok(())
    }
}

/// Leaves out each object without which the finding stays.
async fn shrink(setup: &Setup, examiner: &Examiner<'_>, mut case: Case, mut finding: Finding) -> (Case, Finding) {
    // A handler would also fail for the lack of an object that was left out.
    for left_out in (0..setup.objects.len()).rev().filter(|_| finding.problem != Problem::Fails).collect::<Vec<_>>() {
        let numbers: Vec<_> =
            objects_of(setup, &case).iter().map(|object| object.number).filter(|number| *number != left_out).collect();
        for disturbance in case.disturbance.with_earlier_writes().into_iter().filter(|_| !numbers.is_empty()) {
            let smaller = Case { disturbance, objects: Some(numbers.clone()) };
            // Fewer objects may make no scenario at all.
            let findings = examiner.examine(&smaller).await.unwrap_or_default();
            if let Some(same) = findings.into_iter().find(|found| found.is_like(&finding)) {
                (case, finding) = (smaller, same);
                break;
            }
        }
    }
    (case, finding)
}

fn fault(setup: &Setup, case: &Case, finding: Finding) -> Fault {
    let named = |object: &Given| format!("{} {}", object.kind.name(), object.name());
    let show = |value: &Value| match value {
        Value::Null => "nothing".into(),
        _ if setup.hides_values => "a value".into(),
        _ => shorten(&value.to_string(), 100),
    };
    let described = match &case.disturbance {
        Disturbance::None => "undisturbed".into(),
        Disturbance::Crash(Write { endpoint, number }) => format!("a crash before write {number} to {endpoint}"),
        Disturbance::LostReply(Write { endpoint, number }) => {
            format!("the reply to write {number} to {endpoint} is lost")
        }
        Disturbance::LateWatch => "the watches are late".into(),
        Disturbance::Merged(0) => "all is applied while the operator is down".into(),
        Disturbance::Merged(_) => "the later files are applied while the operator is down".into(),
        Disturbance::Edit { field, .. } => edit_of(setup, case).map_or(field.clone(), |(object, edit)| {
            let back = if finding.problem == Problem::NoRecovery { ", and back" } else { "" };
            format!("{field} of {} goes from {} to {}{back}", named(&object), show(&edit.old), show(&edit.new))
        }),
    };
    let objects =
        objects_of(setup, case).iter().map(|object| format!("{} ({})", named(object), object.origin)).collect();
    Fault { finding, case: described, objects, seed: case.to_string() }
}
