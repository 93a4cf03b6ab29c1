//! Triggers: when a handler runs, on which objects, and how its failures are treated.

use super::{
    filters::{Filters, filter_setters},
    path::Path,
    per_object::PerObject,
};
use crate::{
    config::{
        handler::{Existing, On, Restored, TriggerConfig, Watched},
        needs::Needs,
        policy::Errors,
        setters::failure_setters,
    },
    extract::{Invocation, hook::Hook},
    invoke::code::Function,
    object::kind::Kind,
};
use std::{marker::PhantomData, sync::Arc, time::Duration};

/// When a [`Handler`](crate::builder::Handler) runs, on which objects, and what its failures mean: one attribute's worth.
///
/// Each attribute explains its trigger and its options. An option that does not fit the trigger stops the start-up.
#[must_use]
pub struct Trigger<K> {
    pub(crate) config: TriggerConfig,
    pub(crate) hook: Option<Function>,
    pub(crate) needs: Needs,
    pub(crate) problems: Vec<String>,
    kind: PhantomData<fn() -> K>,
}

impl<K: Kind> Trigger<K> {
    pub(crate) fn new(on: On) -> Self {
        let config = TriggerConfig::new(on);
        Self { config, hook: None, needs: Needs::default(), problems: Vec::new(), kind: PhantomData }
    }

    /// As [`#[on_create]`](macro@crate::on_create).
    pub fn create() -> Self {
        Self::new(On::Create)
    }

    /// As a plain [`#[on_update]`](macro@crate::on_update).
    pub fn update() -> Self {
        Self::new(On::Update(Watched::default()))
    }

    /// As [`#[on_update(path)]`](macro@crate::on_update).
    pub fn update_of<T>(path: Path<K, T>) -> Self {
        Self { problems: path.problems, ..Self::new(On::Update(path.watched)) }
    }

    /// As [`#[on_field(path)]`](macro@crate::on_field).
    pub fn field<T>(path: Path<K, T>) -> Self {
        Self { problems: path.problems, ..Self::new(On::Field(path.watched)) }
    }

    /// As [`#[on_delete]`](macro@crate::on_delete).
    pub fn delete() -> Self {
        Self::new(On::Delete { optional: false, unmatched: false })
    }

    /// As [`#[on_resume]`](macro@crate::on_resume).
    pub fn resume() -> Self {
        Self::new(On::Resume { deleted: false })
    }

    /// As [`#[on_reconcile]`](macro@crate::on_reconcile).
    pub fn reconcile() -> Self {
        Self::new(On::Reconcile)
    }

    /// As [`#[on_event]`](macro@crate::on_event).
    pub fn event() -> Self {
        Self::new(On::Event)
    }

    /// As [`#[child]`](macro@crate::child), for [`Handler::with_children`](crate::builder::Handler::with_children).
    pub fn child() -> Self {
        Self::new(On::Child(Box::default()))
    }

    /// As [`#[timer]`](macro@crate::timer). It needs `interval`, `cron` or `idle`.
    pub fn timer() -> Self {
        Self::new(On::Timer(Default::default()))
    }

    /// As [`#[daemon]`](macro@crate::daemon).
    pub fn daemon() -> Self {
        Self::new(On::Daemon(Default::default()))
    }

    pub(super) fn filters(&mut self) -> Filters<'_> {
        Filters { filter: &mut self.config.filter, needs: &mut self.needs, problems: &mut self.problems }
    }

    filter_setters!();

    /// Holds this handler back while the one with this id is unfinished or has failed.
    pub fn after(mut self, id: &str) -> Self {
        self.config.after.push(id.to_owned());
        self
    }

    failure_setters!(config.policy, impl Into<PerObject<K, Duration>>, PerObject::erase);

    /// Says what a plain error means.
    pub fn errors(mut self, errors: Errors) -> Self {
        self.config.policy.errors = errors;
        self
    }

    /// Calls `hook` when a run fails for good. It is an `async fn` that takes `&K` and up to eight extractors.
    pub fn on_failure<A, H: Hook<K, A>>(mut self, hook: H) -> Self {
        H::declare(&mut self.needs);
        self.hook = Some(Arc::new(move |attempt| Box::pin(async move { hook.run(Invocation::new(attempt)?).await })));
        self.config.has_hook = true;
        self
    }

    /// For `create` and `field`: says what to do about objects that were handled before this handler was added.
    pub fn existing(mut self, choice: Existing) -> Self {
        self.config.existing = Some(choice);
        self.special("existing", |on| matches!(on, On::Create | On::Field(_)).then_some(()))
    }

    /// For `create`: says what to do about an object that came from a backup.
    pub fn restored(mut self, choice: Restored) -> Self {
        self.config.restored = Some(choice);
        self.special("restored", |on| matches!(on, On::Create).then_some(()))
    }

    /// For `update` and `field`: an edit does not restart a run, but gets the next one.
    pub fn finish_first(mut self) -> Self {
        self.config.finish_first = true;
        self.special("finish_first", |on| on.watched().map(drop))
    }

    /// For `child` and `external`: what it returns outlives the parent, and is never pruned.
    pub fn keep(self) -> Self {
        self.special("keep", |on| {
            match on {
                On::Child(options) => options.keep = true,
                On::External(options) => options.keep = true,
                _ => return None,
            }
            Some(())
        })
    }

    /// Sets an option that only some triggers have.
    pub(crate) fn special(mut self, option: &str, set: impl FnOnce(&mut On) -> Option<()>) -> Self {
        if set(&mut self.config.on).is_none() {
            self.problems.push(format!("`{option}` is no option of {}", self.config.on));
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
    /// For `child`: the function runs only while a child is missing, and edits of the child are left alone.
    once: On::Child(options) => options.once;
    /// For `child`: allows pruning and recreating claims, volumes, Namespaces and CRDs.
    delete_data: On::Child(options) => options.delete_data;
}
