//! Keeps the indexes in step with their stores. Standbys do so too.

use super::{definition::OperatorDefinition, watches::Watches};
use crate::{
    cache::store::{IndexUpdate, StoreIndex},
    client::events::{Event, EventRecorder},
    config::{kind::KindConfig, scope::Scope},
    context::spans::handler_span,
    error::{Error, Result},
    extract::global::Global,
    handler::index::{AnyIndex, Entries},
    object::{cached::Object, selector::Selector},
    plan::{filters, view::View},
};
use std::sync::Arc;

pub(crate) struct Indexing {
    index: AnyIndex,
    config: Arc<KindConfig>,
    scope: Scope,
    global: Global,
    recorder: Option<Arc<EventRecorder>>,
}

impl Indexing {
    /// Call this before the stores are filled. The indexes are kept up for as long as the result is.
    pub(crate) fn start(
        definition: &OperatorDefinition,
        watches: &Watches,
        global: &Global,
        recorder: &Option<Arc<EventRecorder>>,
    ) -> Vec<Arc<Self>> {
        let start = |(index, config): &(AnyIndex, Arc<KindConfig>)| {
            let (index, config, scope) = (index.clone(), config.clone(), definition.scope.clone());
            let store = watches.find(&config.kind, &Selector::default())?;
            let indexing = Arc::new(Self { index, config, scope, global: global.clone(), recorder: recorder.clone() });
            store.add_index(&indexing);
            Some(indexing)
        };
        definition.indexes.iter().filter_map(start).collect()
    }

    fn entries(&self, object: &Object) -> Result<Entries> {
        let (handler, view) = (&self.index.described.config, View::new(&self.config, Arc::new(object.value()?), true));
        let is_matched = filters::matches(&view, handler, &self.global.states)?.any();
        let typed = is_matched.then(|| view.typed(&handler.decoder)).transpose()?;
        let entries = (self.index.compute)(&self.global, typed.as_ref().map(|typed| &**typed as _));
        entries.map_err(|error| Error::retry(view.redact_and_shorten(error.to_string())))
    }

    fn report(&self, object: &Object, error: &Error) {
        let (kind, topic) = (&self.config.kind, &self.index.described.config.id);
        let message = &format!("the index {topic} leaves the object out: {error}");
        tracing::warn!("{message}");
        if let Some(recorder) = self.recorder.as_ref().filter(|_| !self.config.in_memory) {
            let event = Event { kind, object, warning: true, reason: "IndexFailed", topic, message };
            recorder.post(&self.config.names.operator, &event);
        }
    }
}

impl StoreIndex for Indexing {
    fn prepare(&self, object: &Arc<Object>) -> IndexUpdate {
        if !self.scope.admits(&object.key) {
            return Box::new(|| {});
        }
        let _span = handler_span(&self.config.kind, &object.key, &self.index.described.config.id).entered();
        let entries = self.entries(object).or_else(|error| {
            self.report(object, &error);
            (self.index.compute)(&self.global, None)
        });
        let object = object.clone();
        Box::new(move || entries.into_iter().for_each(|put| put(&object, Some(object.version))))
    }

    fn remove(&self, object: &Object) {
        (self.index.compute)(&self.global, None).into_iter().for_each(|put| put(object, None));
    }
}
