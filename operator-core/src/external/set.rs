//! The outside resources of one function and one object: their record, and the calls to the service.

use super::{ids, resource::External};
use crate::{
    config::external::ExternalOptions,
    error::{Error, Next, Result},
    invoke::{
        attempt::Attempt,
        proposal::{ChildAction, Proposal},
    },
    object::{cached::Key, changes::FieldChange, digest::to_value, kind::decode},
    state::document::ExternalResource,
};
use serde_json::Value;
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tokio::time::Instant;

/// How long a service may take to show what it has made, or to finish a request whose sender has gone.
const SETTLING_TIME: Duration = Duration::from_secs(5);

pub(super) struct ExternalSet<'a, T: External> {
    pub(super) attempt: &'a Attempt,
    pub(super) options: ExternalOptions,
    service: Arc<T::Service>,
    /// From then on, whatever an earlier attempt made can be seen.
    settled: Instant,
}

impl<'a, T: External> ExternalSet<'a, T> {
    pub(super) fn new(attempt: &'a Attempt, service: Arc<T::Service>) -> Result<Self> {
        let options = attempt.handler().external().ok_or_else(|| Error::permanent("its trigger is not `external`"))?;
        let settling = attempt.context().cluster.settings.backoff.scaled(SETTLING_TIME);
        // An attempt has to get past the wait within its `timeout`.
        let timeout = attempt.trigger().policy.resolve(&*attempt.typed)?.timeout;
        let settled = Instant::now() + timeout.map_or(settling, |timeout| settling.min(timeout / 2));
        Ok(Self { attempt, options, service, settled })
    }

    pub(super) fn label(&self, name: &str) -> String {
        self.attempt.handler().external_label(name)
    }

    pub(super) fn resources(&self) -> BTreeMap<String, ExternalResource> {
        self.read_record(|resources, _| resources.clone())
    }

    pub(super) fn get(&self, name: &str) -> Option<ExternalResource> {
        self.read_record(|resources, _| resources.get(name).cloned())
    }

    /// `read` also gets a count that rises when a resource goes.
    pub(super) fn read_record<R: Default>(
        &self,
        read: impl FnOnce(&BTreeMap<String, ExternalResource>, u64) -> R,
    ) -> R {
        self.attempt.writer.read_document(|document| {
            let record = document.handlers.get(&self.attempt.handler().id);
            record.map(|record| read(&record.external, record.runs)).unwrap_or_default()
        })
    }

    pub(super) fn set(&self, name: &str, resource: &ExternalResource) {
        self.attempt.writer.set_external(self.attempt.run.id, name, Some(resource.clone()));
    }

    pub(super) fn forget(&self, name: &str) {
        if let Some(id) = self.get(name).and_then(|resource| resource.id).filter(|id| !self.is_shared(id)) {
            self.attempt.context().claims.release(&ids::claim(self.attempt.handler(), &id));
        }
        self.attempt.writer.set_external(self.attempt.run.id, name, None);
    }

    /// Whether the object has the resource twice, as when `import` moves it to another name or function.
    pub(super) fn is_shared(&self, id: &Value) -> bool {
        let handlers = self.attempt.context().config.handlers.iter();
        let alike = handlers.filter(|other| other.external_type == self.attempt.handler().external_type);
        self.attempt.writer.read_document(|document| {
            let resources =
                alike.filter_map(|other| document.handlers.get(&other.id)).flat_map(|it| it.external.values());
            resources.filter(|resource| resource.id.as_ref() == Some(id)).count() > 1
        })
    }

    /// The other object that has this resource, if there is one.
    pub(super) fn other_holder(&self, id: &Value) -> Option<Key> {
        let context = self.attempt.context();
        context
            .claims
            .fill(&context.store, context.cluster.is_sharded, |object| ids::claims_of(&context.config, object));
        context.claims.other_holder(&context.store, &ids::claim(self.attempt.handler(), id), &self.attempt.object)
    }

    /// Makes the resource this object's, or returns the other object that has it.
    pub(super) fn claim(&self, id: &Value) -> Result<(), Key> {
        let context = self.attempt.context();
        context.claims.take(&context.store, ids::claim(self.attempt.handler(), id), &self.attempt.object)
    }

    /// Whether this is for `plan`, which calls nothing but `read`.
    pub(super) fn is_preview(&self) -> bool {
        self.attempt.shared.proposals.is_some()
    }

    pub(super) fn propose(&self, action: ChildAction, name: &str, changes: Vec<FieldChange>) {
        let (what, key) = (self.label(name), self.attempt.object.key.clone());
        if let Some(proposals) = &self.attempt.shared.proposals {
            proposals.lock().push(Proposal { action, what, key, changes, is_sensitive: false });
        }
    }

    /// A line in the log and a Normal Event, which start with the resource and its id.
    pub(super) fn report(&self, reason: &str, name: &str, id: &Value, what: &str) {
        let (label, topic) = (self.label(name), format!("{}[{name}]", self.attempt.handler().id));
        let message = self.attempt.redact_and_shorten(&format_args!("{label} {id} {what}"));
        self.attempt.context().report(&self.attempt.object, reason, &topic, &message);
    }

    pub(super) fn typed(id: &Value) -> Result<T::Id> {
        let unfit = |problem| format!("its id {id} does not fit the type `Id`: {problem}. Change that type back");
        decode(id).map_err(|mismatch| Error::permanent(unfit(mismatch.describe(true))))
    }

    pub(super) fn stored(id: &T::Id) -> Result<Value> {
        match to_value(id) {
            Ok(Value::Null) => Err(Error::permanent("its id is null, so use an `Id` type that has a value")),
            stored => stored.map_err(|error| Error::permanent(format_args!("its id cannot be stored: {error}"))),
        }
    }

    pub(super) async fn find(&self, key: &str) -> Result<Option<Value>> {
        let found = T::find(&self.service, key).await.map_err(|error| error.prefixed("find"))?;
        found.as_ref().map(Self::stored).transpose()
    }

    pub(super) async fn read(&self, id: &Value) -> Result<Option<T>> {
        T::read(&self.service, &Self::typed(id)?).await.map_err(|error| error.prefixed("read"))
    }

    pub(super) async fn create(&self, wanted: &T, key: &str) -> Result<Value> {
        self.check_is_wanted()?;
        Self::stored(&wanted.create(&self.service, key).await.map_err(|error| error.prefixed("create"))?)
    }

    pub(super) async fn update(&self, wanted: &T, id: &Value) -> Result<()> {
        wanted.update(&self.service, &Self::typed(id)?).await.map_err(|error| error.prefixed("update"))
    }

    pub(super) async fn delete(&self, id: &Value) -> Result<()> {
        match T::delete(&self.service, &Self::typed(id)?).await {
            // An earlier call may have gone through, and services differ in what they answer to a second.
            Err(error) if !matches!(self.look_twice(|| self.read(id)).await, Ok(None)) => Err(error.prefixed("delete")),
            _ => Ok(()),
        }
    }

    /// Asks again, once earlier requests have had their time, before it believes that there is nothing.
    pub(super) async fn look_twice<V, W: Future<Output = Result<Option<V>>>>(
        &self,
        look: impl Fn() -> W,
    ) -> Result<Option<V>> {
        let is_settled = self.settled <= Instant::now() || self.is_preview();
        match look().await? {
            None if !is_settled => {
                tokio::time::sleep_until(self.settled).await;
                look().await
            }
            found => Ok(found),
        }
    }

    /// Nothing is made for an object that is going, or that would go without a cleanup.
    fn check_is_wanted(&self) -> Result<()> {
        let view = self.attempt.writer.view();
        match view.is_terminating() || !view.is_held() && !self.options.keep {
            true => Err(Error::new(Next::Wait(Some(Duration::ZERO)), "the object is going, or has lost the finalizer")),
            false => Ok(()),
        }
    }
}
