//! Triggers: when a handler runs, on which objects, and how its failures are treated.

use super::path::Path;
use crate::{
    extract::{Invocation, hook::Hook, state::State},
    model::{
        error::{Error, Result},
        kind::Kind,
        needs::Needs,
        policy::{Errors, PerObject, Policy},
        selector::Selector,
        spec::{ChildOptions, Filter, On, TriggerSpec, Watched},
        values::Values,
    },
    run::served::Function,
};
use std::{any::Any, marker::PhantomData, sync::Arc, time::Duration};

/// One attribute's worth of a [`Handler`](crate::Handler). The reference explains each trigger and option.
#[must_use]
pub struct Trigger<K> {
    pub(crate) spec: TriggerSpec,
    pub(crate) hook: Option<Function>,
    pub(crate) needs: Needs,
    pub(crate) problems: Vec<String>,
    kind: PhantomData<fn() -> K>,
}

pub(crate) fn downcast<K: 'static>(object: &dyn Any) -> Result<&K> {
    object.downcast_ref().ok_or_else(|| Error::permanent("the object has another type"))
}

impl<K: Kind> Trigger<K> {
    pub(crate) fn new(on: On) -> Self {
        let spec = TriggerSpec {
            on,
            filter: Filter::default(),
            policy: Policy::default(),
            after: Vec::new(),
            has_hook: false,
        };
        Self { spec, hook: None, needs: Needs::default(), problems: Vec::new(), kind: PhantomData }
    }

    /// As `#[on_create]`.
    pub fn create() -> Self {
        Self::new(On::Create)
    }

    /// As a plain `#[on_update]`.
    pub fn update() -> Self {
        Self::new(On::Update(Watched::default()))
    }

    /// As `#[on_update(path)]`.
    pub fn update_of<T>(path: Path<K, T>) -> Self {
        Self { problems: path.problems, ..Self::new(On::Update(path.watched)) }
    }

    /// As `#[on_field(path)]`.
    pub fn field<T>(path: Path<K, T>) -> Self {
        Self { problems: path.problems, ..Self::new(On::Field(path.watched)) }
    }

    /// As `#[on_delete]`.
    pub fn delete() -> Self {
        Self::new(On::Delete { optional: false, unmatched: false })
    }

    /// As `#[on_resume]`.
    pub fn resume() -> Self {
        Self::new(On::Resume { deleted: false })
    }

    /// As `#[on_reconcile]`.
    pub fn reconcile() -> Self {
        Self::new(On::Reconcile)
    }

    /// As `#[on_event]`.
    pub fn event() -> Self {
        Self::new(On::Event)
    }

    /// As `#[child]`, for [`Handler::with_children`](crate::Handler::with_children).
    pub fn child() -> Self {
        Self::new(On::Child(ChildOptions::default()))
    }

    /// As `#[timer]`. It needs `interval`, `cron` or `idle`.
    pub fn timer() -> Self {
        Self::new(On::Timer(Default::default()))
    }

    /// As `#[daemon]`.
    pub fn daemon() -> Self {
        Self::new(On::Daemon(Default::default()))
    }

    /// Carries the filters of an [index](crate::AnyHandler::index).
    pub fn index() -> Self {
        Self::new(On::Index)
    }

    /// Only objects whose labels match a selector like `app=db,!canary`.
    pub fn labels(mut self, selector: &str) -> Self {
        self.spec.filter.labels = self.selector(selector, true);
        self
    }

    /// Only objects whose annotations match a selector.
    pub fn annotations(mut self, selector: &str) -> Self {
        self.spec.filter.annotations = self.selector(selector, false);
        self
    }

    fn selector(&mut self, text: &str, labels: bool) -> Selector {
        Selector::parse(text, labels).map_err(|problem| self.problems.push(problem)).unwrap_or_default()
    }

    /// Only objects that pass `predicate`.
    pub fn when<M, P: Predicate<K, M>>(mut self, predicate: P) -> Self {
        P::declare(&mut self.needs);
        self.spec.filter.when = Some(Arc::new(move |object, states| predicate.test(downcast(object)?, States(states))));
        self
    }

    /// Holds this handler back while the one with this id is unfinished or has failed.
    pub fn after(mut self, id: &str) -> Self {
        self.spec.after.push(id.to_owned());
        self
    }

    /// Allows this many attempts in all.
    pub fn retries(mut self, attempts: u32) -> Self {
        self.problems.extend((attempts == 0).then(|| "`retries` counts all attempts, so it is at least 1".into()));
        self.spec.policy.retries = Some(attempts);
        self
    }

    /// Sets a fixed delay after a failure.
    pub fn backoff(mut self, delay: impl Into<Period<K>>) -> Self {
        self.spec.policy.backoff = Some(delay.into().0);
        self
    }

    /// Cancels an attempt that takes longer. Only for async handlers.
    pub fn timeout(mut self, limit: impl Into<Period<K>>) -> Self {
        self.spec.policy.timeout = Some(limit.into().0);
        self
    }

    /// Limits all attempts and waits of a run together.
    pub fn deadline(mut self, limit: impl Into<Period<K>>) -> Self {
        self.spec.policy.deadline = Some(limit.into().0);
        self
    }

    /// Says what a plain error means.
    pub fn errors(mut self, errors: Errors) -> Self {
        self.spec.policy.errors = errors;
        self
    }

    /// Calls `hook` when a run fails for good.
    pub fn on_failure<A, H: Hook<K, A>>(mut self, hook: H) -> Self {
        H::declare(&mut self.needs);
        self.hook = Some(Arc::new(move |attempt| Box::pin(async move { hook.run(Invocation::new(attempt)?).await })));
        self.spec.has_hook = true;
        self
    }

    /// Sets an option that only some triggers have.
    pub(crate) fn special(mut self, option: &str, set: impl FnOnce(&mut On) -> Option<()>) -> Self {
        if set(&mut self.spec.on).is_none() {
            self.problems.push(format!("`{option}` is no option of {}", self.spec.on));
        }
        self
    }
}

macro_rules! flags {
    ($($(#[$doc:meta])* $flag:ident: $on:pat => $field:expr;)*) => {
        impl<K: Kind> Trigger<K> {$(
            $(#[$doc])*
            pub fn $flag(self) -> Self {
                self.special(stringify!($flag), |on| {
                    let $on = on else { return None };
                    $field = true;
                    Some(())
                })
            }
        )*}
    };
}

flags! {
    /// For `delete`: no finalizer, so the handler may run on the last known body, or not at all.
    optional: On::Delete { optional, .. } => *optional;
    /// For `delete`: also when the object leaves the filters.
    unmatched: On::Delete { unmatched, .. } => *unmatched;
    /// For `resume`: also for objects that are being deleted.
    deleted: On::Resume { deleted } => *deleted;
    /// For `timer`: keeps to a grid from each run's start, and does not count from its end.
    sharp: On::Timer(timer) => timer.timing.sharp;
    /// For `timer` and `daemon`: a finalizer holds the object until it has stopped.
    finalizer: (On::Timer(background) | On::Daemon(background)) => background.finalizer;
    /// For `child`: takes over an object of the child's name that nobody controls.
    adopt: On::Child(options) => options.adopt;
    /// For `child`: a finalizer holds the child until the parent's delete handlers are done.
    protect: On::Child(options) => options.protect;
    /// For `child`: deletes and creates the child when an immutable field changes.
    recreate: On::Child(options) => options.recreate;
    /// For `child`: allows pruning and recreating claims, volumes, Namespaces and CRDs.
    delete_data: On::Child(options) => options.delete_data;
}

/// A duration that is fixed, or read from the object.
pub struct Period<K>(pub(crate) PerObject<Duration>, PhantomData<fn(&K)>);

impl<K: Kind> Period<K> {
    /// An error from `read` is that object's permanent failure.
    pub fn from_object(read: fn(&K) -> Result<Duration>) -> Self {
        Self(PerObject::Computed(Arc::new(move |object| read(downcast(object)?))), PhantomData)
    }
}

impl<K> From<Duration> for Period<K> {
    fn from(duration: Duration) -> Self {
        Self(PerObject::Fixed(duration), PhantomData)
    }
}

/// A function for `when`: it takes `&K` and up to two [`State`]s, and returns `bool`.
#[diagnostic::on_unimplemented(
    message = "this is not a predicate for `{K}`",
    label = "expected a function that takes `&{K}`, then `State`s if it likes, and returns `bool`"
)]
pub trait Predicate<K, M>: Send + Sync + 'static {
    #[doc(hidden)]
    fn declare(needs: &mut Needs);
    #[doc(hidden)]
    fn test(&self, object: &K, states: States<'_>) -> Result<bool>;
}

#[derive(Clone, Copy)]
pub struct States<'a>(pub(crate) &'a Values);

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
