//! An operator's description, checked and arranged. It needs no cluster.

use super::checks;
#[cfg(feature = "webhooks")]
use crate::webhook::catalog::{self, Catalog, Setting};
use crate::{
    api::connection::Access,
    crd::{self, Crd},
    handler::{Item, ObjectHandler, global::GlobalHandler, index::AnyIndex},
    lease::Election,
    model::{
        error::{OperatorError, fatal},
        kind::KindRef,
        kopf::Kopf,
        names::Names,
        rules::Rules,
        scope::Scope,
        selector::Selector,
        settings::Settings,
        spec::Spec,
        values::Values,
    },
    run::{report::Observer, served::Code},
};
use serde_json::Value;
use std::{collections::BTreeMap, sync::Arc};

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
}

pub(crate) struct Blueprint {
    pub(crate) names: Arc<Names>,
    pub(crate) options: Options,
    pub(crate) scope: Scope,
    /// In the order in which they run.
    pub(crate) handlers: Vec<ObjectHandler>,
    pub(crate) globals: Vec<GlobalHandler>,
    pub(crate) indexes: Vec<(AnyIndex, Arc<Rules>)>,
    pub(crate) crds: Vec<Crd>,
    #[cfg(feature = "webhooks")]
    pub(crate) webhooks: Arc<Catalog>,
    pub(crate) kinds: Vec<Handled>,
}

/// One kind's rules, and its handlers' code in the same order.
#[derive(Clone)]
pub(crate) struct Handled {
    pub(crate) rules: Arc<Rules>,
    pub(crate) code: Vec<Code>,
}

impl Blueprint {
    pub(crate) fn new(
        name: &str,
        options: Options,
        items: Vec<Item>,
        mut crds: Vec<Crd>,
    ) -> Result<Self, OperatorError> {
        let names = Arc::new(Names::new(name)?);
        let scope = Scope::new(&options.namespaces, options.namespace_labels.clone()).map_err(OperatorError)?;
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
        indexes.retain(|index| !index.described.spec.kind.as_ref().is_some_and(|kind| of(kind).skip));
        handlers.retain(|handler| !handler.spec.kind.as_ref().is_some_and(|kind| of(kind).skip));
        crds.retain(|crd| !of(&crd.kind).skip && !of(&crd.kind).foreign);
        handlers.sort_by_key(|handler| handler.spec.source);
        handlers.iter().chain(indexes.iter().map(|index| &index.described)).try_for_each(checks::check_handler)?;
        checks::check_globals(&globals)?;
        checks::check_indexes(&indexes)?;
        #[cfg(feature = "webhooks")]
        let webhooks = Arc::new(Catalog::new(
            &webhooks,
            &options.webhooks,
            &Setting {
                names: &names,
                scope: &scope,
                crds: &crds,
                handlers: handlers.iter().map(|handler| &handler.spec).collect(),
                selection: &|kind| (!of(kind).skip).then(|| options.share.and(&of(kind).select)),
                is_sensitive: &|kind| of(kind).sensitive,
            },
        )?);
        let mut blueprint = Self {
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
            if let Some(kind) = index.described.spec.kind.clone() {
                let rules = blueprint.rules(kind, &[&index.described])?;
                blueprint.indexes.push((index, Arc::new(rules)));
            }
        }
        let mut kinds: Vec<KindRef> = Vec::new();
        for kind in blueprint.specs().filter_map(|spec| spec.kind.as_ref()) {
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
        blueprint.kinds = kinds.into_iter().map(|kind| blueprint.arrange(kind, |_| false)).collect::<Result<_, _>>()?;
        blueprint.definitions()?;
        Ok(blueprint)
    }

    pub(crate) fn has_webhooks(&self) -> bool {
        #[cfg(feature = "webhooks")]
        return !self.webhooks.is_empty();
        #[cfg(not(feature = "webhooks"))]
        false
    }

    pub(crate) fn specs(&self) -> impl Iterator<Item = &Spec> {
        self.handlers.iter().map(|handler| &handler.spec)
    }

    /// Gathers the handlers of `kind`: those of its Rust type, and the dynamic ones that `selects` it.
    pub(crate) fn arrange(&self, kind: KindRef, selects: impl Fn(&Spec) -> bool) -> Result<Handled, OperatorError> {
        let id = kind.id();
        let is_of_kind = |handler: &&ObjectHandler| {
            handler.spec.kind.as_ref().map_or_else(|| selects(&handler.spec), |own| own.id() == id)
        };
        let handlers: Vec<_> = self.handlers.iter().filter(is_of_kind).collect();
        let rules = self.rules(kind, &handlers)?;
        checks::check_kind(&rules)?;
        Ok(Handled { rules: Arc::new(rules), code: handlers.iter().map(|handler| handler.code.clone()).collect() })
    }

    fn rules(&self, mut kind: KindRef, handlers: &[&ObjectHandler]) -> Result<Rules, OperatorError> {
        let options = self.options.kinds.get(&kind.id()).cloned().unwrap_or_default();
        let crd = self.crds.iter().find(|crd| crd.kind.resource == kind.resource);
        kind.metadata_only = crd.is_none()
            && handlers.iter().all(|handler| handler.spec.metadata_only && !handler.spec.needs.writes_status);
        Ok(Rules {
            kind,
            names: self.names.clone(),
            handlers: handlers.iter().map(|handler| Arc::new(handler.spec.clone())).collect(),
            owned: crd.map(Crd::owned).transpose()?,
            in_memory: options.in_memory,
            marked_sensitive: options.sensitive,
            select: options.select,
            retired: self.options.retired.clone(),
            kopf: self.options.kopf.clone(),
        })
    }

    pub(crate) fn definitions(&self) -> Result<Vec<Value>, OperatorError> {
        crd::definitions(&self.crds, &self.names.operator, &self.specs().collect::<Vec<_>>())
    }
}
