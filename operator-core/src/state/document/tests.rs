use super::*;
use crate::object::{bookkeeping::state_fields, json::tests::any_json};
use proptest::{
    collection::{btree_map, btree_set},
    option,
    prelude::*,
    sample::{Index, select},
};

#[test]
fn doubt_never_reads_as_new() {
    assert_eq!(Document::parse(r#"{"v":1,"uid":"other"}"#, "u"), Ok(None));
    assert_eq!(Document::parse(r#"{"v":2,"uid":"u"}"#, "u"), Err(Unreadable::Newer(2)));
    for text in ["", "{}", "null", r#"{"v":1}"#, r#"{"v":1,"uid":""}"#, r#"{"v":1,"uid":"u","handlers":3}"#] {
        assert_eq!(Document::parse(text, "u"), Err(Unreadable::Damaged), "{text}");
    }
}

#[test]
fn private_and_oversized_values_are_not_stored() {
    let mut document = Document::new("u");
    for (id, size, private) in [("a", 40_000, false), ("b", 40_000, false), ("c", 10, true), ("d", 10, false)] {
        let baseline =
            Baseline { digest: "d".into(), value: Some("x".repeat(size).into()), private, ..Baseline::default() };
        document.record(id).seen.insert(String::new(), baseline);
    }
    let kept: Vec<_> = document.stored_form().handlers.values().map(|record| record.seen[""].value.is_some()).collect();
    assert_eq!(kept, [true, false, false, true]);
}

#[test]
fn a_deep_value_cannot_make_the_document_unreadable() {
    for levels in [DEPTH_LIMIT, DEPTH_LIMIT + 1, 126] {
        let value = (0..levels).fold(Value::Null, |inner, _| Value::Array(vec![inner]));
        let mut document = Document::new("u");
        document.record("a").seen.insert(String::new(), Baseline { value: Some(value), ..Baseline::default() });
        let mut read = Document::parse(&document.stored_form().to_text(), "u").unwrap().unwrap();
        assert_eq!(read.record("a").seen[""].value.is_some(), levels == DEPTH_LIMIT);
    }
}

const UID: &str = "our-uid";
const TEXT: &str = "[ab\"\\\\/\n\u{0}é🦀]{0,4}";

fn any_time() -> impl Strategy<Value = Timestamp> {
    (0..4_000_000_000i64, 0..1_000_000_000).prop_map(|(second, nanos)| Timestamp::new(second, nanos).unwrap())
}

fn any_value() -> impl Strategy<Value = Value> {
    prop_oneof![
        4 => any_json(),
        1 => (prop::num::f64::NORMAL | prop::num::f64::SUBNORMAL).prop_map(Value::from),
        1 => any::<u64>().prop_map(Value::from),
        1 => any::<i64>().prop_map(Value::from),
    ]
}

fn any_unknown() -> impl Strategy<Value = Unknown> {
    btree_map("later[a-z]", any_value(), 0..2)
}

prop_compose! {
    fn any_progress()(
        state in select(&[State::Running, State::Waiting, State::Retrying, State::Failed]),
        started in any_time(), failures: u32, next in option::of(any_time()), message in TEXT,
        unknown in any_unknown(),
    ) -> Progress {
        Progress { state, started, failures, next, message, unknown }
    }
}

fn any_step() -> impl Strategy<Value = Step> {
    prop_oneof![Just(Step::Done(Value::Null)), any_value().prop_map(Step::Done), any_progress().prop_map(Step::Tried)]
}

prop_compose! {
    fn any_run()(
        purpose in select(&[
            Purpose::Create, Purpose::Change, Purpose::Delete, Purpose::Resume, Purpose::Reconcile, Purpose::Background,
        ]),
        key in TEXT, input in btree_map(TEXT, TEXT, 0..2), fired in btree_set(TEXT, 0..2), essence in TEXT,
        [interrupted, notified, keyed]: [bool; 3], progress in any_progress(), steps in btree_map(TEXT, any_step(), 0..3),
        target in btree_map(TEXT, any_baseline(), 0..2),
    ) -> Box<Run> {
        let steps = steps.into_iter().collect();
        Box::new(Run { purpose, key, keyed, input, fired, target, essence, interrupted, notified, progress, steps })
    }
}

prop_compose! {
    fn any_baseline()(
        digest in TEXT, generation: Option<i64>, private: bool, unknown in any_unknown(),
        value in option::of(prop_oneof![any_value(), (0..VALUES_LIMIT).prop_map(|size| "x".repeat(size).into())]),
    ) -> Baseline {
        Baseline { digest, generation: Uncompared(generation), value, private, unknown }
    }
}

prop_compose! {
    fn any_external()(
        key in TEXT, id in option::of(any_value()), digest in TEXT, kept: bool, unknown in any_unknown(),
    ) -> ExternalResource {
        ExternalResource { key, id, digest, kept, going: !kept, unknown }
    }
}

prop_compose! {
    fn any_record()(
        [created, armed, cleaned]: [bool; 3], (runs, counts) in any::<(u64, Vec<u64>)>(),
        external in btree_map(TEXT, any_external(), 0..2), seen in btree_map(TEXT, any_baseline(), 0..4),
        run in option::of(any_run()), cleanup in option::of(any_run()),
        background in option::of(any_progress().prop_map(Box::new)), ignored in TEXT,
        was in proptest::collection::vec(TEXT, 0..2), unknown in any_unknown(),
        [again, known, restoring]: [bool; 3], skipped in option::of(select(&[Skipped::Existing, Skipped::Restored])),
        covered in option::of(any_progress().prop_map(|progress| progress.started)),
        rollout in option::of((TEXT, any::<bool>()).prop_map(|(edit, changing)| Rollout { edit, changing, ..Rollout::default() })),
    ) -> Record {
        Record {
            created, armed, cleaned, runs, seen, run, cleanup, background, ignored, was: Uncompared(was), unknown,
            again, known, skipped, restoring, covered, rollout, counts, external,
        }
    }
}

prop_compose! {
    fn any_document()(
        seq: u64, [unclaimed, held, children, orphan]: [bool; 4], retried in TEXT,
        handlers in btree_map(TEXT, any_record(), 0..4),
    ) -> Document {
        Document { seq: Uncompared(seq), unclaimed, held, children, orphan, retried, handlers, ..Document::new(UID) }
    }
}

proptest! {
    #[test]
    fn a_document_is_read_back_as_it_was(document in any_document()) {
        let text = document.to_text();
        let read = Document::parse(&text, UID).unwrap().unwrap();
        // Unlike `==`, this sees the passive fields.
        prop_assert_eq!(format!("{read:?}"), format!("{document:?}"));
        prop_assert_eq!(Document::parse(&text, "a-copy"), Ok(None));
        prop_assert_eq!(state_fields(&serde_json::json!({"operator": text})).count(), 1);
    }

    #[test]
    fn the_stored_form_is_idempotent_and_within_its_limit(document in any_document()) {
        let stored = document.stored_form();
        prop_assert_eq!(stored.stored_form().to_text(), stored.to_text());
        let values = stored.handlers.values().flat_map(|record| record.seen.values()).flat_map(|seen| &seen.value);
        prop_assert!(values.map(|value| value.to_string().len()).sum::<usize>() <= VALUES_LIMIT);
    }

    #[test]
    fn the_stored_form_keeps_all_progress_and_no_private_value(document in any_document()) {
        let mut stored = document.stored_form();
        for (id, record) in &document.handlers {
            let kept = stored.record(id);
            prop_assert_eq!((kept.created, kept.armed, kept.cleaned), (record.created, record.armed, record.cleaned));
            for (path, seen) in &record.seen {
                prop_assert_eq!(&kept.seen[path].digest, &seen.digest);
                prop_assert!(kept.seen[path].value.is_none() || !seen.private && kept.seen[path].value == seen.value);
            }
            for (run, kept) in [(&record.run, &kept.run), (&record.cleanup, &kept.cleanup)] {
                if let Some(run) = run.as_ref().filter(|run| run.purpose.outlives_process() || !run.steps.is_empty()) {
                    prop_assert_eq!(kept.as_ref().map(|kept| (&kept.key, &kept.steps)), Some((&run.key, &run.steps)));
                }
            }
        }
    }

    #[test]
    fn damage_that_spares_our_uid_never_reads_as_new(
        document in any_document(), at: Index, removed in 0..20usize, inserted in "([\\[\\]{}\":,\\\\0a-]|null){0,4}",
        is_cut: bool,
    ) {
        let text = document.stored_form().to_text().replace("xx", "");
        let (head, tail) = text.split_at(text.floor_char_boundary(at.index(text.len())));
        let tail = if is_cut { "" } else { &tail[tail.floor_char_boundary(removed)..] };
        let damaged = format!("{head}{inserted}{tail}");
        let read = Document::parse(&damaged, UID);
        prop_assert!(read != Ok(None) || !damaged.contains(&format!("\"{UID}\"")), "{damaged}");
    }

    #[test]
    fn only_a_text_that_names_another_uid_reads_as_new(
        text in prop_oneof![
            ".{0,20}",
            r#"[\[{](("v":|"uid":)?(0|1|2|null|""|"our-uid"|"other"),){0,2}("v":|"uid":)?(1|""|"our-uid"|"other")[\]}]"#,
            r#"\[[012],"(our-uid|other|)"\]"#,
        ],
    ) {
        if Document::parse(&text, UID) == Ok(None) {
            prop_assert_eq!(&serde_json::from_str::<Value>(&text).unwrap()["uid"], "other", "{}", text);
        }
    }
}
