//! The builder of an operator.

mod assembly;
mod replicas;
#[cfg(feature = "webhooks")]
mod webhooks;

use crate::{
    client::connection::Access,
    crd::Crd,
    error::OperatorError,
    handler::any::AnyHandler,
    manager::{
        self,
        definition::{KindOptions, Options},
    },
    object::{
        kind::{Kind, KindRef},
        selector::Selector,
    },
    state::kopf::Kopf,
};
use kube::{CustomResourceExt, core::object::HasStatus};
use serde::{Serialize, de::DeserializeOwned};
use std::{sync::Arc, time::Duration};

/// An operator: every annotated function of the binary, under one name.
///
/// A mistake in the options does not fail here, but stops the start-up with a message.
#[derive(Clone)]
#[must_use]
pub struct Operator {
    pub(crate) name: String,
    pub(crate) options: Options,
    /// The modules whose annotated functions it takes; `None` for all.
    modules: Option<Vec<String>>,
    handlers: Vec<AnyHandler>,
    crds: Vec<Crd>,
    problems: Vec<String>,
    #[cfg(feature = "cli")]
    pub(crate) version: Option<String>,
    /// A layer cannot be cloned, so the first copy of the operator that runs takes it.
    #[cfg(feature = "cli")]
    pub(crate) tracing_layers: Vec<Arc<parking_lot::Mutex<Option<TracingLayer>>>>,
}

#[cfg(feature = "cli")]
pub(crate) type TracingLayer = Box<dyn tracing_subscriber::Layer<tracing_subscriber::Registry> + Send + Sync>;

impl Operator {
    /// `name` is like `databases.example.com`. It prefixes the finalizer, annotations, labels, field manager and
    /// Lease, so keep it for the life of your objects.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            options: Options::default(),
            modules: None,
            handlers: Vec::new(),
            crds: Vec::new(),
            problems: Vec::new(),
            #[cfg(feature = "cli")]
            version: None,
            #[cfg(feature = "cli")]
            tracing_layers: Vec::new(),
        }
    }

    /// Takes only these annotated functions, listed with [`handlers!`](crate::handlers), and the `#[crd]` kinds that
    /// they use.
    pub fn only(mut self, handlers: impl IntoIterator<Item = AnyHandler>) -> Self {
        self.handlers.extend(handlers);
        self.modules.get_or_insert_default();
        self
    }

    /// Takes only the annotated functions within a module, like `my_crate::backups` or `module_path!()`, and the
    /// `#[crd]` kinds that they use or that it defines. It adds to earlier calls, and to `only`.
    pub fn module(mut self, path: &str) -> Self {
        self.modules.get_or_insert_default().push(path.to_owned());
        self
    }

    /// Adds a handler that was made with the [`builder`](crate::builder).
    pub fn handler(mut self, handler: impl Into<AnyHandler>) -> Self {
        self.handlers.push(handler.into());
        self
    }

    /// Owns the CRD of `K`, as [`#[crd]`](macro@crate::crd) does: for a type that you cannot annotate.
    pub fn crd<K>(mut self) -> Self
    where
        K: Kind<DynamicType = ()>
            + CustomResourceExt
            + schemars::JsonSchema
            + HasStatus<Status: Default + Serialize + DeserializeOwned>,
    {
        self.crds.push(Crd::new::<K>(K::crd, || schemars::schema_for!(K)).with_status::<K::Status>());
        self
    }

    /// Provides the value behind `State<T>`.
    pub fn state<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        self.options.states.insert(Arc::new(value));
        self
    }

    /// Uses this client in place of the kubeconfig. Its credentials are then yours to keep fresh.
    pub fn client(mut self, client: kube::Client) -> Self {
        self.options.access = Access::Client(client);
        self
    }

    /// Uses this configuration in place of the kubeconfig.
    pub fn config(mut self, config: kube::Config) -> Self {
        self.options.access = Access::Config(Box::new(config));
        self
    }

    /// Serves only the namespaces that match one of these patterns, like `prod` or `team-*,!team-test`.
    ///
    /// With plain names alone, a Role in each is all that the operator needs.
    pub fn namespaces(mut self, patterns: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.namespaces = patterns.into_iter().map(Into::into).collect();
        self
    }

    /// Serves only the namespaces whose labels match `selector`, following them as they change.
    pub fn namespace_labels(mut self, selector: &str) -> Self {
        self.options.namespace_labels = self.selector(selector);
        self
    }

    /// Serves only the objects whose labels match `selector`, so that several deployments can split them. The flag
    /// `--selector` overrules it.
    pub fn share(mut self, selector: &str) -> Self {
        self.options.share = self.selector(selector);
        self
    }

    /// Whether to post Kubernetes Events. The default is true.
    pub fn events(mut self, post: bool) -> Self {
        self.options.settings.events = post;
        self
    }

    /// Names create handlers, and `#[child]` and `#[external]` functions, that were removed for good, so that they do
    /// not look renamed.
    pub fn retired(mut self, ids: impl IntoIterator<Item: Into<String>>) -> Self {
        self.options.retired.extend(ids.into_iter().map(Into::into));
        self
    }

    /// Takes over the objects of a Kopf operator with these settings, most often `Kopf::default()`. Stop it first.
    pub fn take_over_kopf(mut self, kopf: Kopf) -> Self {
        self.options.kopf = Some(kopf);
        self
    }

    /// Adds a label selector to the filters of all handlers of `K`.
    pub fn select<K: Kind<DynamicType = ()>>(mut self, selector: &str) -> Self {
        let selector = self.selector(selector);
        self.for_kind::<K>(|kind| kind.select = kind.select.and(&selector))
    }

    /// Leaves out the handlers and the CRD of `K`.
    pub fn skip<K: Kind<DynamicType = ()>>(self) -> Self {
        self.for_kind::<K>(|kind| kind.skip = true)
    }

    /// Keeps the state for `K` in memory, and adds no finalizer. After a restart every object is new.
    pub fn in_memory<K: Kind<DynamicType = ()>>(self) -> Self {
        self.for_kind::<K>(|kind| kind.in_memory = true)
    }

    /// Keeps the values of `K` out of the stored state and out of the SDK's own messages, as for Secrets.
    pub fn sensitive<K: Kind<DynamicType = ()>>(self) -> Self {
        self.for_kind::<K>(|kind| kind.sensitive = true)
    }

    /// Treats `K` as another operator's kind, although its type has `#[crd]`.
    pub fn foreign<K: Kind<DynamicType = ()>>(self) -> Self {
        self.for_kind::<K>(|kind| kind.foreign = true)
    }

    /// How many objects are handled at once. The default is 32.
    pub fn concurrency(mut self, objects: usize) -> Self {
        self.options.settings.concurrency = objects;
        self
    }

    /// The first and the longest delay of a retry. The defaults are 1 s and 5 min.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        (self.options.settings.backoff.first, self.options.settings.backoff.longest) = (first, longest);
        self
    }

    /// How long a request may take. The default is 30 s.
    pub fn request_timeout(mut self, limit: Duration) -> Self {
        self.options.settings.request_timeout = limit;
        self
    }

    /// How long a watch may be silent before it is replaced. The default is 70 s.
    pub fn watch_timeout(mut self, limit: Duration) -> Self {
        self.options.settings.watch_timeout = limit;
        self
    }

    /// How long running handlers get when the operator stops. The default is 25 s.
    pub fn shutdown_timeout(mut self, limit: Duration) -> Self {
        self.options.settings.shutdown_timeout = limit;
        self
    }

    /// How long a running handler gets when its object is deleted. The default is 10 s.
    pub fn deletion_grace(mut self, limit: Duration) -> Self {
        self.options.settings.deletion_grace = limit;
        self
    }

    /// Runs until `shutdown` completes, then lets running handlers finish. It touches neither signals nor logging.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), OperatorError> {
        manager::run(self.definition()?, Arc::default(), shutdown).await
    }

    fn selector(&mut self, text: &str) -> Selector {
        Selector::parse(text, true).map_err(|problem| self.problems.push(problem.to_string())).unwrap_or_default()
    }

    fn for_kind<K: Kind<DynamicType = ()>>(mut self, set: impl FnOnce(&mut KindOptions)) -> Self {
        set(self.options.kinds.entry(KindRef::of::<K>().id()).or_default());
        self
    }
}
