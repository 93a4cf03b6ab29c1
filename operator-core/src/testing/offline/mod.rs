//! Unit tests of handlers and steps, with no server.

mod assembly;
mod call;
mod callable;
mod server;

use super::must::must;
use crate::{
    Old, Operator,
    children::ownership::Parent,
    config::{handler::Cause, values::Values},
    object::{
        cached::Key,
        digest::{fingerprint, to_value},
        json,
        kind::{Kind, KindRef, decode},
        metadata::parent_label,
        names::Names,
    },
    state::document::Document,
};
use k8s_openapi::api::core::v1::Event;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

const OPERATOR: &str = "offline.test";
const NAMESPACE: &str = "default";

/// Calls handlers and steps on one object of kind `K`, with their real extractors and no server.
///
/// What a call stages is in [`object`](Self::object) afterwards. A call that follows an `Err` of the same function is
/// its retry, and skips the finished steps. Whatever would send a request returns an error that points to
/// [`Harness`](super::Harness), except a `Lookup`, and `Children` after [`accept_writes`](Self::accept_writes).
///
/// Only the function runs. Its attributes, and so its filters, failure options and `result`, play no part.
///
/// ```
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # use operator_core::{prelude::*, testing::Offline};
/// #[on_create]
/// async fn greet(_: &ConfigMap, edit: Edit<ConfigMap>, events: Events) {
///     edit.set_label("greeted", "yes");
///     events.normal("Greeted", "hello");
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let mut test = Offline::new(&ConfigMap::default());
/// test.call(greet).await.unwrap();
/// assert_eq!(test.object().labels()["greeted"], "yes");
/// assert_eq!(test.events()[0].reason.as_deref(), Some("Greeted"));
/// # }
/// ```
pub struct Offline<K> {
    /// Holds the states, and no handler.
    operator: Operator,
    /// The handled object comes first.
    objects: Vec<TestObject>,
    document: Document,
    memos: Arc<Mutex<Values>>,
    cause: Cause,
    /// The old and the new value of a `Change`.
    change: Option<(Old<Value>, Value)>,
    /// The old object of a `Diff`.
    previous: Option<Value>,
    stop_after: Option<Duration>,
    events: Vec<Event>,
    again_after: Option<Duration>,
    accepts_writes: bool,
    kind: PhantomData<fn() -> K>,
}

/// An object for the caches.
#[derive(Clone)]
struct TestObject {
    kind: KindRef,
    key: Key,
    value: Value,
}

impl TestObject {
    /// Fills in what every stored object has.
    #[track_caller]
    fn new<T: Kind<DynamicType = ()> + Serialize>(object: &T, namespace: Option<&str>, name: &str) -> Self {
        let (kind, meta) = (KindRef::of::<T>(), object.meta());
        let namespace = meta.namespace.as_deref().or(namespace).or(Some(NAMESPACE)).filter(|_| kind.namespaced);
        let key = Key::new(namespace, meta.name.as_deref().unwrap_or(name));
        let mut value = json::without_nulls(must("encode the object", to_value(object)));
        let uid = fingerprint(&[&kind.id(), &key.to_string()]);
        let stored = json!({"name": key.name(), "namespace": namespace, "uid": uid, "resourceVersion": "1"});
        json::fill(&mut value["metadata"], &stored);
        Self { kind, key, value }
    }

    /// The merge patch that makes `child` this object's.
    fn link(&self, child: &Self) -> Value {
        let names = must("name the operator", Names::new(OPERATOR));
        Parent { kind: &self.kind, names: &names, object: &self.value }.link(&child.key, &child.value, false)
    }
}

impl<K: Kind<DynamicType = ()> + Serialize> Offline<K> {
    /// A test on `object`. If it lacks them, it gets the name `test`, the namespace `default` and a UID.
    #[track_caller]
    pub fn new(object: &K) -> Self {
        let test_object = TestObject::new(object, None, "test");
        Self {
            operator: Operator::new(OPERATOR).only([]).in_memory::<K>(),
            document: Document::new(json::text(&test_object.value["metadata"]["uid"])),
            objects: vec![test_object],
            memos: Arc::default(),
            cause: Cause::Create,
            change: None,
            previous: None,
            stop_after: None,
            events: Vec::new(),
            again_after: None,
            accepts_writes: false,
            kind: PhantomData,
        }
    }

    /// Provides the value behind `State<T>`.
    pub fn set_state<T: Send + Sync + 'static>(&mut self, value: T) {
        self.operator.options.states.insert(Arc::new(value));
    }

    /// Says why the next calls are made. At first it is [`Cause::Create`].
    pub fn set_cause(&mut self, cause: Cause) {
        self.cause = cause;
    }

    /// Gives the next calls this `Change<T>`, with [`Cause::Field`]. The object stays as it is.
    #[track_caller]
    pub fn set_change<T: Serialize>(&mut self, old: Old<T>, new: Option<T>) {
        let old = match old {
            Old::Value(old) => Old::Value(must("encode the old value", to_value(&old))),
            Old::Absent => Old::Absent,
            Old::Unknown => Old::Unknown,
        };
        self.change = Some((old, must("encode the new value", to_value(&new))));
        self.cause = Cause::Field;
    }

    /// Gives the next calls the `Diff` from `previous` to the object, with [`Cause::Update`].
    #[track_caller]
    pub fn set_previous(&mut self, previous: &K) {
        self.previous = Some(self.test_object(previous).value);
        self.cause = Cause::Update;
    }

    /// Has `Stop` fire this long into each of the next calls. With zero it has fired before the call.
    pub fn stop_after(&mut self, delay: Duration) {
        self.stop_after = Some(delay);
    }

    /// Puts an object where `Cache`, `Lookup` and the `#[index]` functions find it. It replaces one of its name, which may be
    /// the handled object. The name and the namespace default to those of the handled object.
    #[track_caller]
    pub fn insert<T: Kind<DynamicType = ()> + Serialize>(&mut self, object: &T) {
        self.keep(self.test_object(object));
    }

    /// The same for a child of the handled object, as if an earlier attempt had made it. `Children` can `get`,
    /// `list` and `wait_until` it, and `create` returns it.
    #[track_caller]
    pub fn insert_child<T: Kind<DynamicType = ()> + Serialize>(&mut self, child: &T) {
        let mut child = self.test_object(child);
        let marks = self.objects[0].link(&child);
        json_patch::merge(&mut child.value, &marks);
        self.keep(child);
    }

    /// The same for the handled object's `Owner`.
    #[track_caller]
    pub fn insert_owner<T: Kind<DynamicType = ()> + Serialize>(&mut self, owner: &T) {
        let owner = self.test_object(owner);
        let marks = owner.link(&self.objects[0]);
        self.objects[0].value["metadata"]["ownerReferences"] = marks["metadata"]["ownerReferences"].clone();
        self.keep(owner);
    }

    /// Lets the next calls `create`, `apply` and `delete` children. Nothing is validated, and no default is filled in.
    pub fn accept_writes(&mut self) {
        self.accepts_writes = true;
    }

    /// The handled object's children of kind `T`, those that were inserted too, in the order of their creation.
    #[track_caller]
    pub fn children<T: Kind<DynamicType = ()>>(&self) -> Vec<T> {
        let (kind, names) = (KindRef::of::<T>(), must("name the operator", Names::new(OPERATOR)));
        let label = parent_label(&self.objects[0].kind, &self.objects[0].key);
        let is_child = |object: &&TestObject| {
            object.kind.id() == kind.id() && object.value["metadata"]["labels"][&names.parent] == label
        };
        let decoded = self.objects.iter().filter(is_child).map(|child| decode(&child.value));
        must(
            "decode a child",
            decoded.collect::<Result<_, _>>().map_err(|mismatch| mismatch.describe(kind.is_secret())),
        )
    }

    /// The object, with all that the calls have staged.
    #[track_caller]
    pub fn object(&self) -> K {
        must(
            "decode the object",
            decode(self.json()).map_err(|mismatch| mismatch.describe(self.objects[0].kind.is_secret())),
        )
    }

    /// The same with the fields that `K` lacks, such as the conditions of a status type that has none.
    pub fn json(&self) -> &Value {
        &self.objects[0].value
    }

    /// The Events of all calls so far, in order.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// What the last call asked for with [`Context::run_again_after`](crate::Context::run_again_after).
    pub fn runs_again_after(&self) -> Option<Duration> {
        self.again_after
    }

    #[track_caller]
    fn test_object<T: Kind<DynamicType = ()> + Serialize>(&self, object: &T) -> TestObject {
        TestObject::new(object, self.objects[0].key.namespace(), self.objects[0].key.name())
    }

    fn keep(&mut self, test_object: TestObject) {
        match self
            .objects
            .iter_mut()
            .find(|known| known.kind.resource == test_object.kind.resource && known.key == test_object.key)
        {
            Some(known) => *known = test_object,
            None => self.objects.push(test_object),
        }
    }
}

impl<K> fmt::Debug for Offline<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Offline")
            .field("object", &self.objects[0].key)
            .field("cause", &self.cause)
            .finish_non_exhaustive()
    }
}
