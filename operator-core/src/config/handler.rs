//! The description of a handler: all that the plan may know about it.

use super::{
    child::{Budget, ChildOptions},
    external::ExternalOptions,
    needs::Needs,
    policy::{PerObject, Policy},
    resources::Resources,
    schedule::Timing,
    source::Source,
    values::Values,
};
use crate::{
    error::Result,
    object::{
        kind::{Decoder, KindRef},
        selector::Selector,
    },
};
use serde_json::Value;
use std::{
    any::{Any, TypeId},
    fmt,
    sync::Arc,
    time::Duration,
};

/// Why a handler runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The handler has not yet succeeded for this object.
    Create,
    /// The essence or the path of an `#[on_update]` changed.
    Update,
    /// The value of an `#[on_field]` appeared, changed or went.
    Field,
    /// The object is going, or is gone.
    Delete,
    /// The object left the filters of an `#[on_delete(unmatched)]`, and stays.
    Unmatched,
    /// The object was there when the operator started.
    Resume,
    /// An `#[on_reconcile]`, a `#[child]` or an `#[external]` is due.
    Reconcile,
    /// A `#[timer]` is due.
    Timer,
    /// A `#[daemon]` starts.
    Daemon,
    /// The watch reported something to an `#[on_event]`.
    Event(WatchEvent),
}

/// What the watch reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WatchEvent {
    /// The object came in a listing, at the start or after a gap in the watch.
    Listed,
    /// The object is new.
    Added,
    /// The object changed.
    Modified,
    /// The object left the filters, and still exists.
    Unmatched,
    /// The object is gone.
    Deleted,
}

/// What a create or field handler does about objects that were handled before it was added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Existing {
    /// It runs for them, and unlike the default also for those that are taken over from Kopf.
    Run,
    /// It does not run for them.
    Skip,
}

/// What a create handler does about an object that came from a backup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Restored {
    /// It runs as for any new object, and unlike the default without a warning.
    Run,
    /// It counts as done.
    Skip,
    /// It is parked until someone decides, with the `retry` command.
    Park,
}

#[derive(Clone)]
pub(crate) struct HandlerConfig {
    pub(crate) id: String,
    pub(crate) was: Vec<String>,
    pub(crate) source: Source,
    /// `None` for `DynamicObject`.
    pub(crate) kind: Option<KindRef>,
    /// The kinds of a `DynamicObject` handler.
    pub(crate) resources: Option<Resources>,
    pub(crate) metadata_only: bool,
    pub(crate) decoder: Decoder,
    pub(crate) blocking: bool,
    /// How many objects may be in it at once.
    pub(crate) concurrency: Option<usize>,
    pub(crate) triggers: Vec<TriggerConfig>,
    pub(crate) needs: Needs,
    /// The schema of `status.<id>`, if the result goes there.
    pub(crate) result_schema: Option<fn() -> schemars::Schema>,
    pub(crate) returns_children: bool,
    /// The kind of those children, which is among its `needs` too.
    pub(crate) child_kind: Option<KindRef>,
    /// The name of the Rust type of the outside resources that it returns.
    pub(crate) external_type: Option<&'static str>,
    /// Whether it can take over outside resources that exist already.
    pub(crate) imports: bool,
}

#[derive(Clone)]
pub(crate) struct TriggerConfig {
    pub(crate) on: On,
    pub(crate) filter: Filter,
    pub(crate) policy: Policy<PerObject<Duration>>,
    pub(crate) after: Vec<String>,
    pub(crate) has_hook: bool,
    pub(crate) existing: Option<Existing>,
    pub(crate) restored: Option<Restored>,
    pub(crate) finish_first: bool,
}

#[derive(Clone)]
pub(crate) enum On {
    Create,
    Update(Watched),
    Field(Watched),
    Delete { optional: bool, unmatched: bool },
    Resume { deleted: bool },
    Reconcile,
    Child(Box<ChildOptions>),
    External(ExternalOptions),
    Event,
    Timer(Background),
    Daemon(Background),
    Index,
}

#[derive(Clone, Default)]
pub(crate) struct Background {
    pub(crate) timing: Timing,
    /// How long it gets after `Stop` fires.
    pub(crate) grace: Option<Duration>,
    pub(crate) finalizer: bool,
}

type Read = dyn Fn(&dyn Any) -> Result<Option<Value>> + Send + Sync;
type Test<T> = dyn Fn(&T) -> Result<bool> + Send + Sync;
type Predicate = dyn Fn(&dyn Any, &Values) -> Result<bool> + Send + Sync;

/// The part of an object that an update or field handler follows.
#[derive(Clone, Default)]
pub(crate) struct Watched {
    /// As the user wrote it; empty for the essence.
    pub(crate) path: String,
    /// Takes the value out of the typed object. The essence needs none.
    pub(crate) read: Option<Arc<Read>>,
    /// `None` where the type is not known at compile time.
    pub(crate) value_type: Option<TypeId>,
    pub(crate) from: Option<Wanted>,
    pub(crate) to: Option<Wanted>,
}

#[derive(Clone)]
pub(crate) enum Wanted {
    Absent,
    Present,
    Equal(Value),
    Passes(Arc<Test<Value>>),
}

#[derive(Clone, Default)]
pub(crate) struct Filter {
    pub(crate) labels: Selector,
    pub(crate) annotations: Selector,
    pub(crate) when: Option<Arc<Predicate>>,
}

impl TriggerConfig {
    pub(crate) fn new(on: On) -> Self {
        let (filter, policy, after) = Default::default();
        Self { on, filter, policy, after, has_hook: false, existing: None, restored: None, finish_first: false }
    }
}

impl HandlerConfig {
    pub(crate) fn has(&self, test: impl Fn(&On) -> bool) -> bool {
        self.triggers.iter().any(|trigger| test(&trigger.on))
    }

    /// Its id, and then its earlier ones.
    pub(crate) fn ids(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.id).chain(&self.was).map(String::as_str)
    }

    pub(crate) fn watched(&self) -> impl Iterator<Item = &Watched> {
        self.triggers.iter().filter_map(|trigger| trigger.on.watched())
    }

    pub(crate) fn child_options(&self) -> impl Iterator<Item = &ChildOptions> {
        self.triggers
            .iter()
            .filter_map(|trigger| if let On::Child(options) = &trigger.on { Some(&**options) } else { None })
    }

    pub(crate) fn external(&self) -> Option<ExternalOptions> {
        self.triggers
            .iter()
            .find_map(|trigger| if let On::External(options) = trigger.on { Some(options) } else { None })
    }

    /// The type of its outside resources without the module, and the name of one if it has a name.
    pub(crate) fn external_label(&self, name: &str) -> String {
        let plain = self.external_type.and_then(|path| path.split('<').next()?.rsplit("::").next()).unwrap_or_default();
        if name.is_empty() { plain.to_owned() } else { format!("{plain}[{}]", name.escape_debug()) }
    }

    /// Whether it returns what should exist, and leaves the writing to the SDK.
    pub(crate) fn is_declarative(&self) -> bool {
        self.returns_children || self.external_type.is_some()
    }

    pub(crate) fn rollout(&self) -> Option<Budget> {
        self.child_options().find_map(|options| options.rollout)
    }

    /// Whether it can make children as a timer, daemon or event handler, none of which writes the document.
    pub(crate) fn makes_unrecorded_children(&self) -> bool {
        !self.needs.children.is_empty() && self.has(|on| on.is_background() || on.is_event())
    }

    pub(crate) fn keeps_state_on(&self, kind: &KindRef) -> bool {
        self.kind.as_ref().is_some_and(|own| own.id() == kind.id()) && self.has(|on| !on.is_event())
    }

    /// What it handles, for people to read.
    pub(crate) fn target(&self) -> String {
        let named = self.resources.as_ref().map(Resources::to_string);
        named.or(self.kind.as_ref().map(|kind| kind.name().to_owned())).unwrap_or_default()
    }

    /// Whether old values are kept for `path`, and not only their digests.
    pub(crate) fn keeps_value(&self, path: &str) -> bool {
        if path.is_empty() {
            return self.needs.diff;
        }
        self.needs.change.is_some() || self.watched().any(|watched| watched.path == path && watched.from.is_some())
    }
}

impl On {
    pub(crate) fn watched(&self) -> Option<&Watched> {
        match self {
            Self::Update(watched) | Self::Field(watched) => Some(watched),
            _ => None,
        }
    }

    pub(crate) fn is_event(&self) -> bool {
        matches!(self, Self::Event)
    }

    pub(crate) fn is_level(&self) -> bool {
        matches!(self, Self::Reconcile | Self::Child(_) | Self::External(_))
    }

    pub(crate) fn wants_finalizer(&self) -> bool {
        matches!(self, Self::Delete { optional: false, .. } | Self::External(ExternalOptions { keep: false, .. }))
            || self.background().is_some_and(|background| background.finalizer)
    }

    pub(crate) fn background(&self) -> Option<&Background> {
        match self {
            Self::Timer(background) | Self::Daemon(background) => Some(background),
            _ => None,
        }
    }

    pub(crate) fn is_background(&self) -> bool {
        self.background().is_some()
    }
}

impl Watched {
    pub(crate) fn starts_with(&self, root: &str) -> bool {
        self.path.split(['.', '[']).next() == Some(root)
    }
}

impl fmt::Display for On {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flags = |flags: &[(bool, &str)]| {
            flags.iter().filter(|flag| flag.0).map(|flag| flag.1).collect::<Vec<_>>().join(", ")
        };
        let (name, details) = match self {
            Self::Create => ("on_create", String::new()),
            Self::Update(watched) => ("on_update", watched.path.clone()),
            Self::Field(watched) => ("on_field", watched.path.clone()),
            Self::Delete { optional, unmatched } => {
                ("on_delete", flags(&[(*optional, "optional"), (*unmatched, "unmatched")]))
            }
            Self::Resume { deleted } => ("on_resume", flags(&[(*deleted, "deleted")])),
            Self::Reconcile => ("on_reconcile", String::new()),
            Self::Child(options) => ("child", options.to_string()),
            Self::External(options) => ("external", options.to_string()),
            Self::Event => ("on_event", String::new()),
            Self::Timer(timer) => ("timer", timer.timing.to_string()),
            Self::Daemon(daemon) => ("daemon", daemon.timing.to_string()),
            Self::Index => ("index", String::new()),
        };
        if details.is_empty() { f.write_str(name) } else { write!(f, "{name}({details})") }
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("absent"),
            Self::Present => f.write_str("present"),
            Self::Equal(value) => value.fmt(f),
            Self::Passes(_) => f.write_str("a predicate"),
        }
    }
}
