//! Keeps the indexes in step with their stores. Standbys do so too.

use super::{blueprint::Blueprint, watches::Watches};
use crate::{
    api::events::{Event, Poster},
    cache::store::{Listener, Update},
    extract::global::Global,
    handler::index::AnyIndex,
    model::{object::Object, rules::Rules, scope::Scope, selector::Selector},
    plan::{filters, view::View},
    run::served::handling_span,
};
use std::sync::Arc;

pub(crate) struct Indexing {
    index: AnyIndex,
    rules: Arc<Rules>,
    scope: Scope,
    global: Global,
    poster: Option<Arc<Poster>>,
}

impl Indexing {
    /// They are kept up for as long as the result is.
    pub(crate) fn start(
        blueprint: &Blueprint,
        watches: &Watches,
        global: &Global,
        poster: &Option<Arc<Poster>>,
    ) -> Vec<Arc<Self>> {
        let start = |(index, rules): &(AnyIndex, Arc<Rules>)| {
            let (index, rules, scope) = (index.clone(), rules.clone(), blueprint.scope.clone());
            let store = watches.find(&rules.kind, &Selector::default())?;
            let indexing = Arc::new(Self { index, rules, scope, global: global.clone(), poster: poster.clone() });
            store.listen(&indexing, |object| indexing.file(object));
            Some(indexing)
        };
        blueprint.indexes.iter().filter_map(start).collect()
    }

    fn file(&self, object: &Object) {
        if !self.scope.admits(&object.key) {
            return;
        }
        let spec = &self.index.described.spec;
        let _span = handling_span(&self.rules.kind, &object.key, Some(&spec.id)).entered();
        let view = object.value().map(|value| View::new(&self.rules, Arc::new(value), true));
        let typed = view.clone().and_then(|view| {
            let is_matched = filters::matches(&view, spec, &self.global.states)?.any();
            is_matched.then(|| view.typed(&spec.decoder)).transpose()
        });
        let filed = (self.index.update)(
            &self.global,
            object,
            Some(object.version),
            typed.as_ref().ok().and_then(|typed| Some(&**typed.as_ref()? as _)),
        );
        let problem =
            typed.err().or(filed.err().zip(view.ok()).map(|(error, view)| view.presentable(error.to_string())));
        if let Some(problem) = problem {
            let message = &format!("the index {} leaves the object out: {problem}", spec.id);
            tracing::warn!("{message}");
            if let Some(poster) = self.poster.as_ref().filter(|_| !self.rules.in_memory) {
                let event = Event {
                    kind: &self.rules.kind,
                    object,
                    warning: true,
                    reason: "IndexFailed",
                    topic: &spec.id,
                    message,
                };
                poster.post(&self.rules.names.operator, &event);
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
