//! The options `labels`, `annotations` and `when`, which triggers, indexes and webhooks share.

use crate::{
    config::{handler::Filter, needs::Needs, values::Values},
    error::Result,
    extract::state::State,
    object::{kind::downcast, selector::Selector},
};
use std::sync::Arc;

/// The parts of a builder that its filters change.
pub(crate) struct Filters<'a> {
    pub(crate) filter: &'a mut Filter,
    pub(crate) needs: &'a mut Needs,
    pub(crate) problems: &'a mut Vec<String>,
}

impl Filters<'_> {
    pub(crate) fn select(self, text: &str, is_labels: bool) {
        let selector = if is_labels { &mut self.filter.labels } else { &mut self.filter.annotations };
        match Selector::parse(text, is_labels) {
            Ok(more) => *selector = selector.and(&more),
            Err(problem) => self.problems.push(problem.to_string()),
        }
    }

    pub(crate) fn when<K: 'static, M, P: Predicate<K, M>>(self, predicate: P) {
        P::declare(self.needs);
        let earlier = self.filter.when.take();
        self.filter.when = Some(Arc::new(move |object, states| {
            let has_passed = earlier.as_ref().map_or(Ok(true), |earlier| earlier(object, states))?;
            Ok(has_passed && predicate.test(downcast(object)?, States(states))?)
        }));
    }
}

/// For a builder over `K` that has a method `filters`.
macro_rules! filter_setters {
    () => {
        /// Only objects whose labels match a selector like `app=db,!canary`. All filters must hold.
        pub fn labels(mut self, selector: &str) -> Self {
            self.filters().select(selector, true);
            self
        }

        /// Only objects whose annotations match a selector.
        pub fn annotations(mut self, selector: &str) -> Self {
            self.filters().select(selector, false);
            self
        }

        /// Only objects that pass `predicate`, which takes `&K` and up to two [`State`](crate::State)s.
        pub fn when<M>(mut self, predicate: impl $crate::handler::filters::Predicate<K, M>) -> Self {
            self.filters().when(predicate);
            self
        }
    };
}
pub(crate) use filter_setters;

/// A function for `when`: it takes `&K` and up to two [`State`]s, and returns `bool`.
#[diagnostic::on_unimplemented(
    message = "this is not a predicate for `{K}`",
    label = "expected a function that takes `&{K}`, then `State`s if it likes, and returns `bool`"
)]
pub trait Predicate<K, M>: Send + Sync + 'static {
    fn declare(needs: &mut Needs);
    fn test(&self, object: &K, states: States<'_>) -> Result<bool>;
}

#[derive(Clone, Copy)]
pub struct States<'a>(&'a Values);

macro_rules! predicates {
    ($([$($state:ident),*])*) => {$(
        #[diagnostic::do_not_recommend]
        impl<K, F, $($state: Send + Sync + 'static),*> Predicate<K, ($($state,)*)> for F
        where
            F: Fn(&K, $(State<$state>),*) -> bool + Send + Sync + 'static,
        {
            fn declare(_needs: &mut Needs) {
                $(_needs.state::<$state>();)*
            }

            fn test(&self, object: &K, _states: States<'_>) -> Result<bool> {
                Ok(self(object, $(State::<$state>::find(_states.0)?),*))
            }
        }
    )*};
}

predicates!([] [A] [A, B]);
