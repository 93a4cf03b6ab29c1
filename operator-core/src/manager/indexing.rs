//! Keeps the indexes in step with their stores. Standbys do so too.

use super::{definition::OperatorDefinition, watches::Watches};
use crate::{
    cache::store::{Listener, Update},
    client::events::{Event, EventRecorder},
    config::{kind::KindConfig, scope::Scope},
    context::kind::handling_span,
    extract::global::Global,
    handler::index::AnyIndex,
    object::{cached::Object, selector::Selector},
    plan::{filters, view::View},
};
use std::sync::Arc;

pub(crate) struct Indexing {
    index: AnyIndex,
    kind_config: Arc<KindConfig>,
    scope: Scope,
    global: Global,
    recorder: Option<Arc<EventRecorder>>,
}

impl Indexing {
    /// They are kept up for as long as the result is.
    pub(crate) fn start(
        definition: &OperatorDefinition,
        watches: &Watches,
        global: &Global,
        recorder: &Option<Arc<EventRecorder>>,
    ) -> Vec<Arc<Self>> {
        let start = |(index, kind_config): &(AnyIndex, Arc<KindConfig>)| {
            let (index, kind_config, scope) = (index.clone(), kind_config.clone(), definition.scope.clone());
            let store = watches.find(&kind_config.kind, &Selector::default())?;
            let indexing =
                Arc::new(Self { index, kind_config, scope, global: global.clone(), recorder: recorder.clone() });
            store.listen(&indexing, |object| indexing.file(object));
            Some(indexing)
        };
        definition.indexes.iter().filter_map(start).collect()
    }

    fn file(&self, object: &Object) {
        if !self.scope.admits(&object.key) {
            return;
        }
        let handler = &self.index.described.config;
        let _span = handling_span(&self.kind_config.kind, &object.key, Some(&handler.id)).entered();
        let view = object.value().map(|value| View::new(&self.kind_config, Arc::new(value), true));
        let typed = view.clone().and_then(|view| {
            let is_matched = filters::matches(&view, handler, &self.global.states)?.any();
            is_matched.then(|| view.typed(&handler.decoder)).transpose()
        });
        let filed = (self.index.update)(
            &self.global,
            object,
            Some(object.version),
            typed.as_ref().ok().and_then(|typed| Some(&**typed.as_ref()? as _)),
        );
        let problem =
            typed.err().or(filed.err().zip(view.ok()).map(|(error, view)| view.redact_and_shorten(error.to_string())));
        if let Some(problem) = problem {
            let message = &format!("the index {} leaves the object out: {problem}", handler.id);
            tracing::warn!("{message}");
            if let Some(recorder) = self.recorder.as_ref().filter(|_| !self.kind_config.in_memory) {
                let event = Event {
                    kind: &self.kind_config.kind,
                    object,
                    warning: true,
                    reason: "IndexFailed",
                    topic: &handler.id,
                    message,
                };
                recorder.post(&self.kind_config.names.operator, &event);
            }
        }
    }
}

impl Listener for Indexing {
    fn update(self: Arc<Self>, update: &Update<'_>) {
        match update {
            Update::Present { object, fresh: true, .. } => self.file(object),
            Update::Present { .. } | Update::Cascade { .. } => {}
            Update::Removed { object, .. } => drop((self.index.update)(&self.global, object, None, None)),
        }
    }
}
