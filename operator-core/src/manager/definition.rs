//! An operator's description, checked and arranged. It needs no cluster.

use super::validation;
#[cfg(feature = "webhooks")]
use crate::webhook::{
    catalog::{self, Catalog},
    description::OperatorFacts,
};
use crate::{
    client::connection::Access,
    config::{
        handler::HandlerConfig, kind::KindConfig, needs::Needs, scope::Scope, settings::Settings, values::Values,
    },
    context::report::Observer,
    crd::{self, Crd},
    election::Election,
    error::{OperatorError, fatal},
    handler::{any::Item, global::GlobalHandler, index::AnyIndex, object::ObjectHandler},
    invoke::code::Code,
    object::{kind::KindRef, names::Names, selector::Selector},
    state::kopf::Kopf,
};
use serde_json::Value;
use std::{collections::BTreeMap, sync::Arc};
use tokio::sync::Semaphore;

/// What the builder collects, apart from the handlers.
#[derive(Clone, Default)]
pub(crate) struct Options {
    pub(crate) access: Access,
    pub(crate) settings: Settings,
    pub(crate) election: Election,
    pub(crate) listen: Option<String>,
    pub(crate) states: Values,
    pub(crate) namespaces: Vec<String>,
    pub(crate) namespace_labels: Selector,
    /// This deployment's share of the objects.
    pub(crate) share: Selector,
    pub(crate) retired: Vec<String>,
    #[cfg(feature = "webhooks")]
    pub(crate) webhooks: catalog::Options,
    pub(crate) kopf: Option<Kopf>,
    /// By the kind's id.
    pub(crate) kinds: BTreeMap<String, KindOptions>,
    pub(crate) observers: Vec<Arc<dyn Observer>>,
}

#[derive(Clone, Default)]
pub(crate) struct KindOptions {
    pub(crate) select: Selector,
    pub(crate) skip: bool,
    pub(crate) in_memory: bool,
    pub(crate) sensitive: bool,
    pub(crate) foreign: bool,
    pub(crate) pinned: bool,
}

pub(crate) struct OperatorDefinition {
    pub(crate) names: Arc<Names>,
    pub(crate) options: Options,
    pub(crate) scope: Scope,
    /// In the order in which they run.
    pub(crate) handlers: Vec<ObjectHandler>,
    pub(crate) globals: Vec<GlobalHandler>,
    pub(crate) indexes: Vec<(AnyIndex, Arc<KindConfig>)>,
    pub(crate) crds: Vec<Crd>,
    #[cfg(feature = "webhooks")]
    pub(crate) webhooks: Arc<Catalog>,
    pub(crate) kinds: Vec<KindDefinition>,
}

/// One kind's rules, and its handlers' code in the same order.
#[derive(Clone)]
pub(crate) struct KindDefinition {
    pub(crate) kind_config: Arc<KindConfig>,
    pub(crate) code: Vec<Code>,
}

impl OperatorDefinition {
    pub(crate) fn new(
        name: &str,
        options: Options,
        items: Vec<Item>,
        mut crds: Vec<Crd>,
    ) -> Result<Self, OperatorError> {
        let names = Arc::new(Names::new(name)?);
        let scope = Scope::new(&options.namespaces, options.namespace_labels.clone())?;
        let of = |kind: &KindRef| options.kinds.get(&kind.id()).cloned().unwrap_or_default();
        let (mut handlers, mut globals, mut indexes) = (Vec::new(), Vec::new(), Vec::new());
        #[cfg(feature = "webhooks")]
        let mut webhooks = Vec::new();
        for item in items {
            match item {
                Item::Object(handler) => handlers.push(handler),
                Item::Global(handler) => globals.push(handler),
                Item::Index(index) => indexes.push(index),
                #[cfg(feature = "webhooks")]
                Item::Webhook(_, webhook) => webhooks.push(webhook),
            }
        }
        globals.sort_by_key(|handler| handler.source);
        indexes.retain(|index| !index.described.config.kind.as_ref().is_some_and(|kind| of(kind).skip));
        handlers.retain(|handler| !handler.config.kind.as_ref().is_some_and(|kind| of(kind).skip));
        crds.retain(|crd| !of(&crd.kind).skip && !of(&crd.kind).foreign);
        for crd in &mut crds {
            crd.is_handled =
                !of(&crd.kind).in_memory && handlers.iter().any(|handler| handler.config.keeps_state_on(&crd.kind));
        }
        handlers.sort_by_key(|handler| handler.config.source);
        handlers.iter().chain(indexes.iter().map(|index| &index.described)).try_for_each(validation::check_handler)?;
        for handler in &mut handlers {
            handler.code.permits = handler.config.concurrency.map(|limit| Arc::new(Semaphore::new(limit)));
        }
        validation::check_globals(&globals)?;
        validation::check_indexes(&indexes)?;
        #[cfg(feature = "webhooks")]
        let webhooks = Arc::new(Catalog::new(
            &webhooks,
            &options.webhooks,
            &OperatorFacts {
                names: &names,
                scope: &scope,
                crds: &crds,
                handlers: handlers.iter().map(|handler| &handler.config).collect(),
                selection: &|kind| (!of(kind).skip).then(|| options.share.and(&of(kind).select)),
                is_sensitive: &|kind| of(kind).sensitive,
            },
        )?);
        let mut definition = Self {
            #[cfg(feature = "webhooks")]
            webhooks,
            names,
            options,
            scope,
            handlers,
            globals,
            indexes: Vec::new(),
            crds,
            kinds: Vec::new(),
        };
        for index in indexes {
            if let Some(kind) = index.described.config.kind.clone() {
                let kind_config = definition.kind_config(kind, &[&index.described])?;
                definition.indexes.push((index, Arc::new(kind_config)));
            }
        }
        let mut kinds: Vec<KindRef> = Vec::new();
        for kind in definition.handler_configs().filter_map(|config| config.kind.as_ref()) {
            match kinds.iter().find(|known| known.id() == kind.id()) {
                None => kinds.push(kind.clone()),
                Some(known) if known.resource.version == kind.resource.version => {}
                Some(known) => {
                    return Err(fatal!(
                        "{} has handlers for both {} and {}, which would see each write twice. Give them all one version",
                        kind.id(),
                        known.resource.version,
                        kind.resource.version
                    ));
                }
            }
        }
        definition.kinds =
            kinds.into_iter().map(|kind| definition.build_kind(kind, |_| false)).collect::<Result<_, _>>()?;
        definition.definitions()?;
        Ok(definition)
    }

    pub(super) fn check_is_not_empty(&self) -> Result<(), OperatorError> {
        if self.handlers.is_empty() && self.globals.is_empty() && self.indexes.is_empty() && !self.has_webhooks() {
            return Err(fatal!(
                "the operator has no handlers. Put an attribute like #[on_create] on a function; if the handlers are in \
                 a library crate, add `use that_crate as _;` so that it is linked"
            ));
        }
        Ok(())
    }

    pub(crate) fn has_webhooks(&self) -> bool {
        #[cfg(feature = "webhooks")]
        return !self.webhooks.is_empty();
        #[cfg(not(feature = "webhooks"))]
        false
    }

    pub(crate) fn webhook_needs(&self) -> Vec<&Needs> {
        #[cfg(feature = "webhooks")]
        return self.webhooks.origins().map(|origin| &origin.needs).collect();
        #[cfg(not(feature = "webhooks"))]
        Vec::new()
    }

    pub(crate) fn handler_configs(&self) -> impl Iterator<Item = &HandlerConfig> {
        self.handlers.iter().map(|handler| &handler.config)
    }

    /// Gathers the handlers of `kind`: those of its Rust type, and the dynamic ones that `selects` it.
    pub(crate) fn build_kind(
        &self,
        kind: KindRef,
        selects: impl Fn(&HandlerConfig) -> bool,
    ) -> Result<KindDefinition, OperatorError> {
        let id = kind.id();
        let is_of_kind = |handler: &&ObjectHandler| {
            handler.config.kind.as_ref().map_or_else(|| selects(&handler.config), |own| own.id() == id)
        };
        let handlers: Vec<_> = self.handlers.iter().filter(is_of_kind).collect();
        let kind_config = self.kind_config(kind, &handlers)?;
        validation::check_kind(&kind_config)?;
        Ok(KindDefinition {
            kind_config: Arc::new(kind_config),
            code: handlers.iter().map(|handler| handler.code.clone()).collect(),
        })
    }

    fn kind_config(&self, mut kind: KindRef, handlers: &[&ObjectHandler]) -> Result<KindConfig, OperatorError> {
        let options = self.options.kinds.get(&kind.id()).cloned().unwrap_or_default();
        let crd = self.crds.iter().find(|crd| crd.kind.resource == kind.resource);
        kind.metadata_only = crd.is_none()
            && handlers.iter().all(|handler| handler.config.metadata_only && !handler.config.needs.writes_status);
        Ok(KindConfig {
            kind,
            names: self.names.clone(),
            handlers: handlers.iter().map(|handler| Arc::new(handler.config.clone())).collect(),
            owned: crd.map(Crd::owned).transpose()?,
            defaults: crd.map(Crd::defaults).unwrap_or_default(),
            in_memory: options.in_memory,
            marked_sensitive: options.sensitive,
            // Two replicas could let two objects import the same resource at the same moment.
            is_pinned: options.pinned || handlers.iter().any(|handler| handler.config.imports),
            select: options.select,
            retired: self.options.retired.clone(),
            kopf: self.options.kopf.clone(),
        })
    }

    pub(crate) fn definitions(&self) -> Result<Vec<Value>, OperatorError> {
        crd::definitions(&self.crds, &self.names.operator, &self.handler_configs().collect::<Vec<_>>())
    }
}
