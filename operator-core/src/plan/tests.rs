use super::*;
use crate::{
    config::{
        fixtures::{handler, kind_config, size, widget},
        handler::Watched,
        kind::KindConfig,
        settings::Settings,
    },
    object::selector::Selector,
    plan::progress,
};
use serde_json::{Value, json};

const DELETE: On = On::Delete { optional: false, unmatched: false };

/// One object under one process.
struct Bench {
    config: Arc<KindConfig>,
    document: Document,
    volatile: VolatileState,
}

impl Bench {
    fn new(handlers: impl IntoIterator<Item = HandlerConfig>) -> Self {
        Self { config: kind_config(handlers), document: Document::new("u"), volatile: VolatileState::default() }
    }

    fn plan(&mut self, object: &Value) -> (Plan, Arc<View>) {
        let (view, backoff) = (View::new(&self.config, Arc::new(object.clone()), true), Settings::default().backoff);
        let (states, now) = (&Default::default(), Timestamp::UNIX_EPOCH);
        let input = PlanInput {
            view: &view,
            presence: Presence::Here,
            too_deep: None,
            has_children: false,
            installed_defaults: &Default::default(),
            states,
            backoff: &backoff,
            now,
        };
        (plan(&input, &mut self.document, &mut self.volatile), view.clone())
    }

    /// Lets each due handler succeed until none is due. Returns their ids, in order.
    fn run(&mut self, object: &Value) -> Vec<String> {
        let mut ran = Vec::new();
        loop {
            let (plan, view) = self.plan(object);
            let Some(job) = plan.due().next() else { return ran };
            let handler = &self.config.handlers[job.handler];
            let record = self.document.record(&handler.id);
            self.volatile.update(job.handler, |memory| {
                progress::begin(&view, handler, job, record, memory, Timestamp::UNIX_EPOCH);
                progress::succeed(&view, handler, job, record, memory);
            });
            ran.push(handler.id.clone());
            assert!(ran.len() < 20, "{ran:?}");
        }
    }
}

fn going(finalizers: &[&str]) -> Value {
    json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z", "finalizers": finalizers}})
}

#[test]
fn each_sort_of_change_runs_the_handlers_that_follow_it() {
    for (change, expected) in [
        (json!({}), &[][..]),
        (json!({"spec": {"size": 2}, "metadata": {"generation": 2}}), &["field", "update", "reconcile"]),
        (json!({"spec": {"size": null}, "metadata": {"generation": 2}}), &["field", "update", "reconcile"]),
        (json!({"spec": {"colour": "red"}, "metadata": {"generation": 2}}), &["update", "reconcile"]),
        (json!({"metadata": {"labels": {"a": "b"}}}), &["update", "reconcile"]),
        (json!({"status": {"phase": "up"}}), &["reconcile"]),
        (json!({"metadata": {"resourceVersion": "2", "finalizers": ["op/finalizer"]}}), &[]),
        (json!({"metadata": {"annotations": {"other/operator-core.state": "{}"}}}), &[]),
        (going(&["op/finalizer"]), &["delete"]),
    ] {
        let mut bench = Bench::new([
            handler("create", On::Create),
            handler("field", On::Field(size())),
            handler("update", On::Update(Watched::default())),
            handler("reconcile", On::Reconcile),
            handler("delete", DELETE),
        ]);
        assert_eq!(bench.run(&widget(json!({}))), ["create", "field", "reconcile"]);
        assert_eq!(bench.run(&widget(change.clone())), expected, "{change}");
    }
}

#[test]
fn the_finalizer_is_needed_while_a_cleanup_is_owed() {
    let optional = On::Delete { optional: true, unmatched: false };
    let off = json!({"metadata": {"labels": {"off": ""}}});
    for (on, object, before, after) in [
        (DELETE, json!({}), true, true),
        (DELETE, off, false, false),
        (DELETE, going(&["op/finalizer"]), true, false),
        (DELETE, going(&["other"]), false, false),
        (optional, json!({}), false, false),
        (On::Create, json!({}), false, false),
    ] {
        let mut delete = handler("delete", on);
        delete.triggers[0].filter.labels = Selector::parse("!off", true).unwrap();
        let (mut bench, object) = (Bench::new([delete]), widget(object));
        assert_eq!(bench.plan(&object).0.needs_finalizer, before, "{object}");
        bench.run(&object);
        assert_eq!(bench.plan(&object).0.needs_finalizer, after, "{object}");
    }
}

#[test]
fn after_holds_back_every_sort_of_handler() {
    for on in [On::Create, On::Field(size()), On::Reconcile, On::Timer(Default::default())] {
        let mut second = handler("second", on.clone());
        second.triggers[0].after.push("first".into());
        let (mut bench, object) = (Bench::new([second, handler("first", On::Reconcile)]), widget(json!({})));
        let may_run =
            |plan: &Plan| plan.due().any(|job| job.handler == 0) || plan.background.iter().any(|task| task.may_start);
        assert!(!may_run(&bench.plan(&object).0), "{on}");
        let ran = bench.run(&object);
        assert!(ran == ["first", "second"] || ran == ["first"] && may_run(&bench.plan(&object).0), "{on}: {ran:?}");
    }
}

#[test]
fn a_renamed_create_handler_is_parked_unless_it_names_its_old_id() {
    for (was, is_parked) in [(vec![], true), (vec!["old".to_owned()], false)] {
        let (mut bench, object) = (Bench::new([handler("old", On::Create)]), widget(json!({})));
        bench.run(&object);
        bench.config = kind_config([HandlerConfig { was, ..handler("new", On::Create) }]);
        assert_eq!(bench.run(&object), [""; 0]);
        assert_eq!(bench.plan(&object).0.parked().count(), usize::from(is_parked));
    }
}

#[test]
fn a_retry_request_is_carried_out_once_for_the_handlers_that_it_names() {
    for (request, expected) in [("x", &[0, 1][..]), ("x b", &[1]), ("x !new", &[])] {
        let mut bench = Bench::new([handler("a", On::Reconcile), handler("b", On::Reconcile)]);
        let object = widget(json!({"metadata": {"annotations": {"op/operator-core.retry": request}}}));
        assert_eq!(bench.plan(&object).0.retried.named, expected);
        assert!(bench.plan(&object).0.retried.named.is_empty());
    }
}
