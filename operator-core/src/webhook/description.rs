//! The description of one webhook, without its Rust types.

use super::admission::{Facts, Operation};
use crate::{
    config::{
        handler::{Filter, HandlerConfig},
        needs::Needs,
        scope::Scope,
        source::Source,
    },
    crd::Crd,
    error::{OperatorError, Result, fatal},
    extract::global::Global,
    object::{
        kind::{Decoder, KindRef, Typed},
        names::Names,
        selector::Selector,
    },
};
use futures::future::BoxFuture;
use serde_json::Value;
use std::{sync::Arc, time::Duration};

#[derive(Clone)]
pub(super) enum AnyWebhook {
    Admitter(Admitter),
    Converter(Converter),
}

/// What every webhook has.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(crate) id: String,
    pub(crate) source: Source,
    /// For a converter, the version that it takes.
    pub(crate) kind: KindRef,
    pub(crate) needs: Needs,
    /// What was wrong with the options. It stops the start-up.
    pub(super) problems: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Validate,
    Mutate,
}

type Begun<T> = Result<BoxFuture<'static, Result<T>>>;
/// Takes the object and the old one. A mutator gives the JSON of its Rust value before and after.
type Admit = dyn Fn(Typed, Option<Typed>, Arc<Facts>, &Global) -> Begun<Option<(Value, Value)>> + Send + Sync;
/// Takes the object, and whether its values must stay out of messages.
type Convert = dyn Fn(&Value, bool, &Global) -> Begun<Value> + Send + Sync;

/// A validator or a mutator.
#[derive(Clone)]
pub(super) struct Admitter {
    pub(super) origin: Origin,
    pub(super) role: Role,
    pub(super) decoder: Decoder,
    pub(super) filter: Filter,
    pub(super) operations: Vec<Operation>,
    /// Empty for the object itself.
    pub(super) subresource: String,
    pub(super) ignores_failures: bool,
    pub(super) covers_system: bool,
    pub(super) has_side_effects: bool,
    pub(super) timeout: Duration,
    pub(super) function: Arc<Admit>,
}

#[derive(Clone)]
pub(super) struct Converter {
    pub(super) origin: Origin,
    pub(super) to: KindRef,
    pub(super) result: Decoder,
    pub(super) function: Arc<Convert>,
}

impl AnyWebhook {
    pub(super) fn origin(&self) -> &Origin {
        match self {
            Self::Admitter(admitter) => &admitter.origin,
            Self::Converter(converter) => &converter.origin,
        }
    }
}

impl Origin {
    pub(super) fn error(&self, problem: impl std::fmt::Display) -> OperatorError {
        fatal!("the webhook {} ({}): {problem}", self.id, self.source)
    }
}

impl Role {
    pub(super) const BOTH: [Self; 2] = [Self::Mutate, Self::Validate];

    pub(super) fn verb(self) -> &'static str {
        match self {
            Self::Validate => "validate",
            Self::Mutate => "mutate",
        }
    }

    pub(super) fn configuration_kind(self) -> &'static str {
        match self {
            Self::Validate => "ValidatingWebhookConfiguration",
            Self::Mutate => "MutatingWebhookConfiguration",
        }
    }

    pub(super) fn configuration_plural(self) -> String {
        format!("{}s", self.configuration_kind().to_ascii_lowercase())
    }
}

impl Admitter {
    /// The start of its name in the configuration, which is a DNS name.
    pub(super) fn name(&self) -> String {
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
        let id: String = self.origin.id.chars().map(plain).collect();
        let id = Some(id.trim_matches('-')).filter(|id| !id.is_empty()).unwrap_or(self.role.verb());
        format!("{id}.{}", self.origin.kind.resource.plural)
    }

    pub(super) fn path(&self) -> String {
        format!("/{}/{}", self.role.verb(), self.name())
    }

    pub(super) fn problem(&self) -> Option<&'static str> {
        // Their requests hold another type than the kind, or no object at all.
        const FOREIGN: &[&str] =
            &["attach", "binding", "eviction", "exec", "log", "portforward", "proxy", "scale", "token"];
        let is_subresource =
            self.subresource.bytes().all(|byte| byte.is_ascii_lowercase()) && !FOREIGN.contains(&&*self.subresource);
        let problems = [
            (self.operations.is_empty(), "it has no operation; name at least one"),
            (
                self.role == Role::Mutate && self.operations.contains(&Operation::Delete),
                "a deletion has no object to mutate; use a validator",
            ),
            (!is_subresource, "`subresource` must name one that takes the whole object, like \"status\""),
            (
                !(1..=30).contains(&self.timeout.as_secs()) || self.timeout.subsec_nanos() != 0,
                "Kubernetes takes a `timeout` of whole seconds, from 1 to 30",
            ),
        ];
        problems.into_iter().find(|(holds, _)| *holds).map(|(_, problem)| problem)
    }
}

/// What webhooks need to know of the rest of the operator.
pub(crate) struct OperatorFacts<'a> {
    pub(crate) names: &'a Arc<Names>,
    pub(crate) scope: &'a Scope,
    pub(crate) crds: &'a [Crd],
    pub(crate) handlers: Vec<&'a HandlerConfig>,
    /// The labels that the operator asks of a kind's objects; `None` for a kind that it skips.
    pub(crate) selection: &'a dyn Fn(&KindRef) -> Option<Selector>,
    pub(crate) is_sensitive: &'a dyn Fn(&KindRef) -> bool,
}
