use super::*;
use crate::{
    client::objects::Endpoint,
    config::{
        fixtures::{cached, handler, kind_config, widget},
        handler::On,
        settings::Settings,
    },
    error::{Error, Result},
    object::json,
    plan::job::Outcome,
    writer::{attempts::AttemptId, error::WriteError, patch::FlushScope},
};
use jiff::Timestamp;
use serde_json::{Value, json};

const NOW: Now = Now { time: Timestamp::UNIX_EPOCH, jitter: 0.0 };
const STATE: &str = "op/operator-core.state";

/// A transaction, and the object as a server would have it.
struct Bench {
    transaction: Transaction,
    object: Value,
}

impl Bench {
    fn new(patch: Value) -> Self {
        let (config, object) = (kind_config([handler("create", On::Create)]), widget(patch));
        let backoff = Settings::default().backoff;
        let mut transaction =
            Transaction::edits_only(&config, &Values::default(), backoff, cached(&object), Presence::Here);
        transaction.load(&mut SavedState::default(), NOW);
        Self { transaction, object }
    }

    /// Runs the create handler, which stages the merge patch `edit`.
    fn attempt(&mut self, edit: Value, result: Result<()>) -> (AttemptId, Outcome) {
        let plan = self.transaction.plan(PlanContext::default(), NOW);
        let id = self.transaction.begin(plan.due().next().unwrap(), Default::default(), NOW).id;
        let mut edited = self.object.clone();
        json_patch::merge(&mut edited, &edit);
        self.transaction.stage(id, Ok(json::differences(&self.object, &edited)), NOW);
        (id, self.transaction.end(id, Some(result), None, NOW))
    }

    fn store(&mut self, patch: &Value) -> Arc<Object> {
        let version: u64 = json::text(&self.object["metadata"]["resourceVersion"]).parse().unwrap();
        json_patch::merge(&mut self.object, patch);
        self.object["metadata"]["resourceVersion"] = (version + 1).to_string().into();
        cached(&self.object)
    }

    fn edit_elsewhere(&mut self, patch: Value) -> Result<(), WriteError> {
        let version = self.store(&patch);
        self.transaction.observe(version, None, NOW)
    }

    /// Each write's endpoint, and whether it had the document.
    fn flush(&mut self) -> Vec<(Endpoint, bool)> {
        let mut writes = Vec::new();
        while let Some(prepared) = self.transaction.prepare(FlushScope::Everything, true, NOW) {
            writes.push((prepared.write.endpoint, prepared.write.has_document));
            let reply = self.store(&prepared.write.patch);
            self.transaction.observe(reply, Some(&prepared), NOW).unwrap();
        }
        writes
    }

    fn is_created(&self) -> bool {
        json::text(&self.object["metadata"]["annotations"][STATE]).contains(r#""created":true"#)
    }
}

fn going(finalizers: &[&str]) -> Value {
    json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z", "finalizers": finalizers}})
}

#[test]
fn done_goes_in_the_last_write() {
    for (edit, expected) in [
        (json!({}), &[(Endpoint::Main, true)][..]),
        (json!({"metadata": {"labels": {"a": "b"}}}), &[(Endpoint::Main, true)]),
        (json!({"status": {"phase": "up"}}), &[(Endpoint::Status, false), (Endpoint::Main, true)]),
    ] {
        let mut bench = Bench::new(json!({}));
        bench.attempt(edit.clone(), Ok(()));
        assert_eq!(bench.flush(), expected, "{edit}");
        assert!(bench.is_created() && !bench.transaction.is_dirty() && !bench.transaction.needs_replan(), "{edit}");
    }
}

#[test]
fn staged_edits_are_replayed_on_a_newer_version_unless_both_changed_a_list() {
    for (theirs, list, is_created) in
        [(json!({"spec": {"size": 2}}), json!([1, 2]), true), (json!({"spec": {"list": [1, 3]}}), json!([1, 3]), false)]
    {
        let mut bench = Bench::new(json!({"spec": {"list": [1]}}));
        bench.attempt(json!({"spec": {"list": [1, 2]}}), Ok(()));
        bench.edit_elsewhere(theirs).unwrap();
        assert!(bench.transaction.needs_replan());
        bench.flush();
        assert_eq!((&bench.object["spec"]["list"], bench.is_created()), (&list, is_created));
    }
}

#[test]
fn a_refusal_takes_back_the_success_and_reports_that() {
    let mut bench = Bench::new(json!({}));
    let (id, _) = bench.attempt(json!({"spec": {"size": 9}}), Ok(()));
    bench.transaction.take_notices();
    bench.transaction.refuse(id, "too big".into(), NOW);
    let notices = bench.transaction.take_notices();
    assert!(
        matches!(&notices[..], [Notice::Ended { progress: Some(progress), is_revised: true, .. }] if progress.message == "too big")
    );
    bench.flush();
    assert_eq!((&bench.object["spec"]["size"], bench.is_created()), (&json!(1), false));
}

#[test]
fn each_sort_of_error_has_its_outcome_and_its_time() {
    let second = |seconds| Some(Timestamp::from_second(seconds).unwrap());
    let minute = std::time::Duration::from_secs(60);
    for (result, outcome, wake_at) in [
        (Ok(()), Outcome::Succeeded, None),
        (Err(Error::retry("no")), Outcome::Retrying, second(1)),
        (Err(Error::wait(minute, "not yet")), Outcome::Waiting, second(60)),
        (Err(Error::permanent("never")), Outcome::Failed, None),
    ] {
        let mut bench = Bench::new(json!({}));
        assert_eq!(bench.attempt(json!({}), result).1, outcome);
        assert_eq!(bench.transaction.plan(PlanContext::default(), NOW).wake_at(), wake_at, "{outcome:?}");
    }
}

#[test]
fn the_removal_of_the_finalizer_outlives_a_newer_version_only_if_the_object_was_going_or_only_its_status_changed() {
    let held = json!({"metadata": {"finalizers": ["op/finalizer"]}});
    let labelled = json!({"metadata": {"labels": {"a": "b"}}});
    for is_edits_only in [false, true] {
        for (decided_on, theirs, is_removed) in [
            (held.clone(), labelled.clone(), false),
            (held.clone(), going(&["op/finalizer"]), false),
            (held.clone(), json!({"spec": {"size": 2}}), false),
            (held.clone(), json!({"status": {"count": 2}}), true),
            (going(&["op/finalizer"]), labelled.clone(), true),
        ] {
            let mut bench = Bench::new(decided_on.clone());
            if is_edits_only {
                bench.transaction.mode = WriteMode::EditsOnly;
            }
            bench.transaction.set_finalizer(Some(false));
            bench.edit_elsewhere(theirs).unwrap();
            bench.flush();
            assert_eq!(!has_finalizer(&bench.object, "op/finalizer"), is_removed, "{decided_on}");
        }
    }
}

#[test]
fn an_orphan_deletion_is_remembered_from_whichever_version_shows_it() {
    let (orphaning, collected) = (going(&["op/finalizer", "orphan"]), going(&["op/finalizer"]));
    for (first, later, expected) in [
        (orphaning.clone(), vec![collected.clone()], true),
        (json!({}), vec![orphaning, collected.clone()], true),
        (json!({}), vec![collected], false),
    ] {
        let mut bench = Bench::new(first);
        later.into_iter().for_each(|version| bench.edit_elsewhere(version).unwrap());
        assert_eq!(bench.transaction.snapshot().orphans_children, expected);
    }
}

#[test]
fn state_that_cannot_be_read_is_never_overwritten() {
    for text in ["{", r#"{"v":2,"uid":"u"}"#] {
        let patch = json!({"metadata": {"annotations": {STATE: text}}});
        let mut parked = Bench::new(patch.clone());
        assert!(parked.transaction.load_error().is_some() && parked.flush().is_empty());
        assert!(matches!(Bench::new(json!({})).edit_elsewhere(patch), Err(WriteError::Unreadable(_))));
    }
}
