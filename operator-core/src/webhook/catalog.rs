//! An operator's webhooks and their options, checked and arranged. It needs no cluster.

use super::{
    description::{Admitter, AnyWebhook, OperatorFacts, Origin, Role},
    versions::Versions,
};
#[cfg(feature = "cli")]
use crate::{config::handler::Filter, text::listing};
use crate::{
    config::scope::Scope,
    crd::{self, Crd},
    error::{OperatorError, fatal},
    object::{bookkeeping::OwnedStatus, kind::KindRef, names::Names},
};
use std::{
    any::Any,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

/// What the builder collects.
#[derive(Clone, Default)]
pub(crate) struct Options {
    pub(crate) listen: Option<SocketAddr>,
    pub(crate) cert_dir: Option<PathBuf>,
    pub(crate) lifetime: Option<Duration>,
    /// Where the API server reaches the operator, if not through its Service.
    pub(crate) url: Option<String>,
    /// Set for a control plane on this machine: what tells our configurations from those of other tests.
    pub(crate) local: Option<String>,
    /// For a test under the generated rights: who installs what `manifests` would have.
    #[cfg(feature = "testing")]
    pub(crate) installer: Option<Arc<crate::client::connection::Connection>>,
}

pub(crate) struct Catalog {
    pub(super) names: Arc<Names>,
    pub(super) scope: Scope,
    pub(super) options: Options,
    /// In the order of their source lines, which is the order in which mutators run.
    pub(super) admitters: Vec<Admitter>,
    pub(super) conversions: Vec<Versions>,
    pub(super) crds: Vec<Crd>,
    owned: Vec<(KindRef, OwnedStatus)>,
    sensitive: Vec<String>,
}

/// A webhook as the `handlers` command shows it.
#[cfg(feature = "cli")]
pub(crate) struct Listed<'a> {
    pub(crate) origin: &'a Origin,
    pub(crate) on: String,
    pub(crate) filter: Filter,
}

impl Catalog {
    pub(crate) fn new(
        hooks: &[Arc<dyn Any + Send + Sync>],
        options: &Options,
        operator: &OperatorFacts<'_>,
    ) -> Result<Self, OperatorError> {
        options.check()?;
        let mut hooks: Vec<&AnyWebhook> = hooks.iter().filter_map(|hook| hook.downcast_ref()).collect();
        hooks.sort_by_key(|hook| hook.origin().source);
        let (mut admitters, mut converters, mut sensitive) = (Vec::<Admitter>::new(), Vec::new(), Vec::new());
        for hook in hooks {
            let origin = hook.origin();
            let Some(selection) = (operator.selection)(&origin.kind) else { continue };
            if let Some(problem) = origin.problems.first() {
                return Err(origin.error(problem));
            }
            sensitive.extend((operator.is_sensitive)(&origin.kind).then(|| origin.kind.id()));
            match hook.clone() {
                AnyWebhook::Converter(converter) => converters.push(converter),
                AnyWebhook::Admitter(mut admitter) => {
                    if let Some(problem) = admitter.problem() {
                        return Err(admitter.origin.error(problem));
                    }
                    if let Some(other) = admitters.iter().find(|other| other.path() == admitter.path()) {
                        let (name, source) = (other.name(), other.origin.source);
                        let problem = format!("the one at {source} is named {name} too. Give one another `id`");
                        return Err(admitter.origin.error(problem));
                    }
                    admitter.filter.labels = admitter.filter.labels.and(&selection);
                    admitters.push(admitter);
                }
            }
        }
        Ok(Self {
            names: operator.names.clone(),
            scope: operator.scope.clone(),
            options: options.clone(),
            admitters,
            conversions: Versions::by_kind(converters, operator)?,
            crds: operator.crds.to_vec(),
            owned: crd::owned_statuses(operator.crds),
            sensitive,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.admitters.is_empty() && self.conversions.is_empty()
    }

    pub(super) fn owned(&self, kind: &KindRef) -> Option<&OwnedStatus> {
        OwnedStatus::find(&self.owned, kind)
    }

    /// Every webhook's id, place and needs.
    pub(crate) fn origins(&self) -> impl Iterator<Item = &Origin> {
        let converters = self.conversions.iter().flat_map(|versions| &versions.converters);
        self.admitters.iter().map(|admitter| &admitter.origin).chain(converters.map(|converter| &converter.origin))
    }

    #[cfg(feature = "cli")]
    pub(crate) fn listed(&self) -> impl Iterator<Item = Listed<'_>> {
        let admitters = self.admitters.iter().map(|admitter| {
            let operations = admitter.operations.iter().map(|operation| operation.name().to_ascii_lowercase());
            let of = if admitter.subresource.is_empty() { "" } else { " of " };
            let operations = listing(operations);
            let on = format!("{}({operations}{of}{})", admitter.role.verb(), admitter.subresource);
            Listed { origin: &admitter.origin, on, filter: admitter.filter.clone() }
        });
        admitters.chain(self.conversions.iter().flat_map(|versions| &versions.converters).map(|converter| {
            let on =
                format!("convert({} to {})", converter.origin.kind.resource.version, converter.to.resource.version);
            Listed { origin: &converter.origin, on, filter: Default::default() }
        }))
    }

    pub(super) fn is_sensitive(&self, kind: &KindRef) -> bool {
        kind.is_secret() || self.sensitive.contains(&kind.id())
    }

    /// The roles that need a configuration. On a local control plane, each also holds an entry for the start-up.
    pub(super) fn roles(&self) -> impl Iterator<Item = Role> {
        let is_used = |role: &Role| self.admitters.iter().any(|admitter| admitter.role == *role);
        Role::BOTH.into_iter().filter(move |role| is_used(role) || self.options.local.is_some())
    }

    /// The name of both configurations.
    pub(super) fn configuration_name(&self) -> String {
        let operator = &self.names.operator;
        self.options.local.as_ref().map_or_else(|| operator.clone(), |local| format!("{local}.{operator}"))
    }

    /// The name of the Service and of the Secret. A Service's starts with a letter, and has no dots.
    pub(super) fn service_name(&self) -> String {
        let name: String = format!("webhooks-{}", self.names.operator).replace('.', "-").chars().take(63).collect();
        name.trim_end_matches('-').to_owned()
    }
}

impl Options {
    pub(super) fn address(&self) -> SocketAddr {
        let usual = if self.local.is_some() { (Ipv4Addr::LOCALHOST, 0) } else { (Ipv4Addr::UNSPECIFIED, 9443) };
        self.listen.unwrap_or(usual.into())
    }

    pub(super) fn lifetime(&self) -> Duration {
        self.lifetime.unwrap_or(Duration::from_secs(90 * 86_400))
    }

    fn check(&self) -> Result<(), OperatorError> {
        if !(10..=3650 * 86_400).contains(&self.lifetime().as_secs()) {
            return Err(fatal!("the webhooks' certificates can last from 10s to 3650d; choose such a lifetime"));
        }
        match &self.url {
            Some(url) if host_of(url).is_none() => Err(fatal!(
                "{url:?} cannot be the webhooks' URL: write it like \"https://host:9443\", without a path or a user"
            )),
            _ => Ok(()),
        }
    }
}

/// The host of a URL that is fit for webhooks, as a certificate names it.
pub(super) fn host_of(url: &str) -> Option<String> {
    let uri: http::Uri = url.parse().ok()?;
    let is_fit = uri.scheme_str() == Some("https") && uri.path() == "/" && !url.contains(['@', '?', '#']);
    uri.host().filter(|host| is_fit && !host.is_empty()).map(|host| host.trim_matches(['[', ']']).to_owned())
}
