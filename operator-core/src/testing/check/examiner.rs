//! Runs one case, and the undisturbed runs that it is held against.

use super::{
    case::{Case, Disturbance},
    deletion::Deletion,
    edits::Edit,
    finding::{Finding, Problem},
    judge::{self, History},
    run::{Run, Script, Stage},
    setup::{Given, Setup},
};
use crate::{
    error::{OperatorError, fatal},
    object::json,
};
use parking_lot::Mutex;
use serde_json::Value;
use std::{collections::HashMap, sync::Arc};

/// A difference stands once this many undisturbed runs agree against it.
const MAX_REFERENCES: usize = 3;

type References = Arc<tokio::sync::Mutex<Vec<Arc<Run>>>>;

pub(super) struct Examiner<'a> {
    setup: &'a Setup,
    is_patient: bool,
    /// By the text of their stages.
    references: Mutex<HashMap<String, References>>,
}

impl<'a> Examiner<'a> {
    pub(super) fn new(setup: &'a Setup, is_patient: bool) -> Self {
        Self { setup, is_patient, references: Mutex::default() }
    }

    pub(super) async fn examine(&self, case: &Case) -> Result<Vec<Finding>, OperatorError> {
        let objects = objects_of(self.setup, case);
        match &case.disturbance {
            Disturbance::None => self.undisturbed(&objects).await,
            Disturbance::Edit { .. } => self.edited(&objects, case).await,
            other => self.disturbed(&objects, other).await,
        }
    }

    async fn undisturbed(&self, objects: &[Given]) -> Result<Vec<Finding>, OperatorError> {
        let script = Script { rests: true, ..self.script(objects) };
        let run = Arc::new(script.play(self.setup).await?);
        run.check_accepted()?;
        let mut findings = judge::alone(&run);
        findings.extend(run.ends.last().filter(|_| run.halt.is_none()).and_then(|end| end.unfinished.clone()));
        if findings.is_empty() && !run.has_attempts && self.setup.has_object_handlers() {
            return Err(fatal!(
                "no handler ran, so there is nothing to check. Apply an object that passes their filters"
            ));
        }
        if findings.is_empty() {
            self.references_of(&script).lock().await.push(run);
        }
        Ok(findings)
    }

    async fn disturbed(&self, objects: &[Given], disturbance: &Disturbance) -> Result<Vec<Finding>, OperatorError> {
        let plain = self.script(objects);
        let usual = self.references(&plain, 1).await?.remove(0);
        usual.check_accepted()?;
        let mut script = Script { disturbance: disturbance.clone(), ..self.script(objects) };
        script.deletes = Some(!matches!(usual.deletion, Some(Deletion::Waits(_))));
        script
            .stages
            .iter_mut()
            .zip(&usual.ends)
            .for_each(|(stage, end)| stage.should_succeed = end.unfinished.is_none());
        let run = script.play(self.setup).await?;
        // A validator may rightly refuse a later file whose predecessor has not been handled.
        if !matches!(disturbance, Disturbance::Merged(_)) {
            run.check_accepted()?;
        }
        let Some(end) = run.ends.last().filter(|_| run.halt.is_none() && run.refusal.is_none()) else {
            return Ok(judge::alone(&run));
        };
        let history = if matches!(disturbance, Disturbance::Merged(_)) { History::Other } else { History::Same };
        let difference = self.judged(&plain, |references| {
            judge::end(self.setup, references, (&run, end), history, Problem::EndState)
                .or_else(|| judge::turnover(self.setup, references, &run))
                .or_else(|| judge::waiting_deletion(references, &run))
        });
        // What is made twice is often left over too, and one report of it is enough.
        Ok(difference.await?.map_or_else(|| judge::alone(&run), |finding| vec![finding]))
    }

    /// A, then B, must end as B alone does. Then A again must end as A alone does.
    async fn edited(&self, objects: &[Given], case: &Case) -> Result<Vec<Finding>, OperatorError> {
        let (original, (object, edit)) = (last_versions(objects), edit_of(self.setup, case)?);
        let changed = Given { value: edit.applied_to(&object.value), stage: 0, ..object.clone() };
        let swapped: Vec<_> =
            original.iter().map(|one| if one.number == object.number { &changed } else { one }).cloned().collect();
        let mut only_b = Script { deletes: None, ..self.script(&swapped) };
        only_b.stages[0].should_succeed = false;
        let b = self.references(&only_b, 1).await?.remove(0);
        let Some(b_end) = b.ends.last() else { return Ok(judge::alone(&b)) };

        let only_a = self.script(&original);
        let mut script = Script { deletes: None, ..self.script(&original) };
        let patched = |from: &Given, to: &Given| {
            vec![Given { patch: Some(json::merge_patch(&from.value, &to.value)), ..to.clone() }]
        };
        script.stages.push(Stage { objects: patched(&object, &changed), should_succeed: b_end.unfinished.is_none() });
        script.stages.push(Stage { objects: patched(&changed, &object), should_succeed: true });
        let run = script.play(self.setup).await?;
        if run.ends.is_empty() {
            run.check_accepted()?;
        }
        if run.ends.first().is_some_and(|end| end.unfinished.is_some()) {
            return Ok(Vec::new());
        }
        for (end, (alone, problem)) in
            run.ends.iter().skip(1).zip([(&only_b, Problem::Edit), (&only_a, Problem::NoRecovery)])
        {
            let judge =
                |references: &[Arc<Run>]| judge::end(self.setup, references, (&run, end), History::Other, problem);
            if let Some(finding) = self.judged(alone, judge).await? {
                return Ok(vec![finding]);
            }
        }
        Ok(judge::alone(&run))
    }

    /// Asks `judge` again with more undisturbed runs for as long as it finds something, as that may be random.
    async fn judged(
        &self,
        script: &Script,
        judge: impl Fn(&[Arc<Run>]) -> Option<Finding>,
    ) -> Result<Option<Finding>, OperatorError> {
        let mut count = 1;
        loop {
            let references = self.references(script, count).await?;
            let finding = judge(&references);
            if finding.is_none() || references.len() >= MAX_REFERENCES {
                return Ok(finding);
            }
            count = references.len() + 1;
        }
    }

    /// At least `count` undisturbed runs of `script`.
    pub(super) async fn references(&self, script: &Script, count: usize) -> Result<Vec<Arc<Run>>, OperatorError> {
        let mut runs = self.references_of(script).lock_owned().await;
        while runs.len() < count {
            runs.push(Arc::new(script.play(self.setup).await?));
        }
        Ok(runs.clone())
    }

    fn references_of(&self, script: &Script) -> References {
        let stages =
            script.stages.iter().map(|stage| Value::from_iter(stage.objects.iter().map(|object| object.value.clone())));
        self.references.lock().entry(Value::from_iter(stages).to_string()).or_default().clone()
    }

    /// An undisturbed run of `objects`, in their stages.
    pub(super) fn script(&self, objects: &[Given]) -> Script {
        let stage = |objects: &[Given]| Stage { objects: objects.to_vec(), should_succeed: false };
        let mut stages: Vec<_> = objects.chunk_by(|one, next| one.stage == next.stage).map(stage).collect();
        stages.last_mut().into_iter().for_each(|last| last.should_succeed = true);
        Script {
            stages,
            disturbance: Disturbance::None,
            rests: false,
            deletes: Some(true),
            is_patient: self.is_patient,
        }
    }
}

pub(super) fn objects_of(setup: &Setup, case: &Case) -> Vec<Given> {
    let takes_part = |object: &&Given| case.objects.as_ref().is_none_or(|numbers| numbers.contains(&object.number));
    setup.objects.iter().filter(takes_part).cloned().collect()
}

/// Each object as the scenario leaves it, all in one stage.
pub(super) fn last_versions(objects: &[Given]) -> Vec<Given> {
    let last = |object: &Given| objects.iter().rfind(|other| other.is_same_object(object)).cloned();
    let is_first = |(at, object): &(usize, &Given)| !objects[..*at].iter().any(|other| other.is_same_object(object));
    objects
        .iter()
        .enumerate()
        .filter(is_first)
        .filter_map(|(_, object)| last(object))
        .map(|object| Given { stage: 0, ..object })
        .collect()
}

/// The object and the edit that `case` names.
pub(super) fn edit_of(setup: &Setup, case: &Case) -> Result<(Given, Edit), OperatorError> {
    let found = last_versions(&objects_of(setup, case)).into_iter().find_map(|object| {
        let edit = setup.edits(&object).into_iter().find(|edit| case.disturbance == disturbance_for(&object, edit))?;
        Some((object, edit))
    });
    found.ok_or_else(|| fatal!("the scenario has no case {case}. Give the same files and options as when it was found"))
}

pub(super) fn disturbance_for(object: &Given, edit: &Edit) -> Disturbance {
    Disturbance::Edit { object: object.number, field: edit.field(), value: edit.number }
}
