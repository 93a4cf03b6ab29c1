//! The builders that describe webhooks. The macros expand to them.

use super::{
    admission::{Admission, Facts, Operation},
    description::{Admitter, AnyWebhook, Converter, Origin, Role},
};
use crate::{
    config::{handler::Filter, needs::Needs, source::Source},
    error::{Error, Result},
    extract::global::{ExtractGlobal, Global},
    handler::{
        any::{AnyHandler, Item},
        filters::{Filters, filter_setters},
        id::id_problem,
        rbac::rbac_setter,
    },
    object::{
        digest::to_value,
        json,
        kind::{Decoder, Kind, KindRef, Typed, decode},
    },
};
use futures::FutureExt;
use serde::Serialize;
use serde_json::Value;
use std::{marker::PhantomData, sync::Arc, time::Duration};

/// A validator or a mutator for objects of kind `K`, made without macros.
///
/// ```
/// use k8s_openapi::api::core::v1::ConfigMap;
/// use operator_core::{builder::Webhook, prelude::*};
///
/// let has_data = Webhook::validate("has_data", |map: ConfigMap, _request, ()| async move {
///     map.data.map(drop).ok_or(Error::permanent("it has no data"))
/// });
/// let operator = Operator::new("paint.example.com").handler(has_data.labels("app=paint"));
/// ```
#[must_use]
pub struct Webhook<K> {
    admitter: Admitter,
    kind: PhantomData<fn() -> K>,
}

impl<K: Kind<DynamicType = ()>> Webhook<K> {
    /// As [`#[validate]`](macro@crate::validate). The function gets the object, the request, and an extractor or a
    /// tuple of them.
    #[track_caller]
    pub fn validate<A: ExtractGlobal, W>(
        id: &str,
        function: impl Fn(K, Admission<K>, A) -> W + Send + Sync + 'static,
    ) -> Self
    where
        W: Future<Output = Result<()>> + Send + 'static,
    {
        Self::new(id, Role::Validate, move |object, request, extractors| {
            Ok(function(object, request, extractors).map(|verdict| verdict.map(|()| None)))
        })
    }

    /// As [`#[mutate]`](macro@crate::mutate). The function returns the object as it should be stored.
    #[track_caller]
    pub fn mutate<A: ExtractGlobal, W>(
        id: &str,
        function: impl Fn(K, Admission<K>, A) -> W + Send + Sync + 'static,
    ) -> Self
    where
        K: Serialize,
        W: Future<Output = Result<K>> + Send + 'static,
    {
        Self::new(id, Role::Mutate, move |object, request, extractors| {
            let before = to_value(&object)?;
            Ok(function(object, request, extractors).map(|after| Ok(Some((before, to_value(&after?)?)))))
        })
    }

    #[track_caller]
    fn new<A: ExtractGlobal, W>(
        id: &str,
        role: Role,
        begin: impl Fn(K, Admission<K>, A) -> Result<W> + Send + Sync + 'static,
    ) -> Self
    where
        W: Future<Output = Result<Option<(Value, Value)>>> + Send + 'static,
    {
        let function = move |object: Typed, old: Option<Typed>, facts: Arc<Facts>, global: &Global| {
            let object = object.downcast().ok().and_then(Arc::into_inner);
            let object = object.ok_or_else(|| Error::permanent("the object has another type"))?;
            let request = Admission { old: old.and_then(|old| old.downcast().ok()), facts };
            Ok(begin(object, request, A::extract_global(global)?)?.boxed())
        };
        let admitter = Admitter {
            origin: origin::<K, A>(id),
            role,
            decoder: Decoder::of::<K>(),
            filter: Filter::default(),
            operations: vec![Operation::Create, Operation::Update],
            subresource: String::new(),
            ignores_failures: false,
            covers_system: false,
            has_side_effects: false,
            timeout: Duration::from_secs(10),
            function: Arc::new(function),
        };
        Self { admitter, kind: PhantomData }
    }

    fn filters(&mut self) -> Filters<'_> {
        let Admitter { filter, origin, .. } = &mut self.admitter;
        Filters { filter, needs: &mut origin.needs, problems: &mut origin.problems }
    }

    filter_setters!();

    rbac_setter!(admitter.origin.needs);

    /// Which requests it is asked about. The default is creations and updates.
    pub fn operations(mut self, operations: impl IntoIterator<Item = Operation>) -> Self {
        self.admitter.operations = operations.into_iter().collect();
        self
    }

    /// Asks it about writes to a subresource that takes the whole object, like `status`, and about no others.
    pub fn subresource(mut self, name: &str) -> Self {
        name.clone_into(&mut self.admitter.subresource);
        self
    }

    /// Lets requests through while the operator is down or too slow. An `Err` still denies.
    pub fn ignore_failures(mut self) -> Self {
        self.admitter.ignores_failures = true;
        self
    }

    /// Also covers `kube-system`, `kube-node-lease`, and the operator's own Lease. While the operator is down,
    /// that can keep the cluster and the operator from recovering.
    pub fn system_namespaces(mut self) -> Self {
        self.admitter.covers_system = true;
        self
    }

    /// Says that it changes something besides the object, except in a [dry run](Admission::is_dry_run).
    pub fn side_effects(mut self) -> Self {
        self.admitter.has_side_effects = true;
        self
    }

    /// How long the API server waits for it: whole seconds, from 1 to 30. The default is 10 s.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.admitter.timeout = limit;
        self
    }
}

/// One direction of the conversion between two versions of a kind, made without macros.
#[must_use]
pub struct Conversion {
    converter: Converter,
}

impl Conversion {
    /// As [`#[convert]`](macro@crate::convert). The function gets the object, and an extractor or a tuple of them.
    #[track_caller]
    pub fn new<From, To, A: ExtractGlobal, W>(id: &str, function: impl Fn(From, A) -> W + Send + Sync + 'static) -> Self
    where
        From: Kind<DynamicType = ()>,
        To: Kind<DynamicType = ()> + Serialize,
        W: Future<Output = Result<To>> + Send + 'static,
    {
        let function = move |object: &Value, is_sensitive: bool, global: &Global| {
            let object = decode(object).map_err(|mismatch| Error::permanent(mismatch.describe(is_sensitive)))?;
            let work = function(object, A::extract_global(global)?);
            Ok(work.map(|converted| Ok(json::without_nulls(to_value(&converted?)?))).boxed())
        };
        let (origin, to) = (origin::<From, A>(id), KindRef::of::<To>());
        Self { converter: Converter { origin, to, result: Decoder::of::<To>(), function: Arc::new(function) } }
    }

    rbac_setter!(converter.origin.needs);
}

impl<K> From<Webhook<K>> for AnyHandler {
    fn from(webhook: Webhook<K>) -> Self {
        erase(AnyWebhook::Admitter(webhook.admitter))
    }
}

impl From<Conversion> for AnyHandler {
    fn from(conversion: Conversion) -> Self {
        erase(AnyWebhook::Converter(conversion.converter))
    }
}

fn erase(webhook: AnyWebhook) -> AnyHandler {
    let kinds = [&webhook.origin().kind].into_iter().chain(webhook.origin().needs.reads()).cloned().collect();
    AnyHandler::new(Item::Webhook(kinds, Arc::new(webhook)))
}

#[track_caller]
fn origin<K: Kind<DynamicType = ()>, A: ExtractGlobal>(id: &str) -> Origin {
    let mut needs = Needs::default();
    A::declare(&mut needs);
    let problems = Vec::from_iter(id_problem(id).map(str::to_owned));
    Origin { id: id.to_owned(), source: Source::caller(), kind: KindRef::of::<K>(), needs, problems }
}
