//! Handlers, indexes and webhooks under one type.

use super::{
    global::GlobalHandler,
    index::{AnyIndex, IndexHandler},
    object::{Handler, ObjectHandler},
};
use crate::object::kind::KindRef;
use std::any::TypeId;

#[cfg(feature = "webhooks")]
use std::{any::Any, sync::Arc};
/// A handler, index or webhook, whatever its types. [`handlers!`](crate::handlers) makes a list of them, and each of the
/// [builders](crate::builder) converts into one.
#[derive(Clone)]
pub struct AnyHandler {
    pub(crate) item: Item,
    /// Stands for its annotated function, which an operator takes once however often it is named.
    pub(crate) function: Option<TypeId>,
}

impl AnyHandler {
    pub(crate) fn new(item: Item) -> Self {
        Self { item, function: None }
    }
}

#[derive(Clone)]
pub(crate) enum Item {
    Object(ObjectHandler),
    Index(AnyIndex),
    Global(GlobalHandler),
    /// With the kinds that it admits and reads. Its description belongs to a later layer.
    #[cfg(feature = "webhooks")]
    Webhook(Vec<KindRef>, Arc<dyn Any + Send + Sync>),
}

impl Item {
    /// The kinds that it handles, reads or makes.
    pub(crate) fn kinds(&self) -> Vec<&KindRef> {
        let config = match self {
            Self::Object(handler) => &handler.config,
            Self::Index(index) => &index.described.config,
            Self::Global(_) => return Vec::new(),
            #[cfg(feature = "webhooks")]
            Self::Webhook(kinds, _) => return kinds.iter().collect(),
        };
        config.kind.iter().chain(&config.needs.children).chain(config.needs.reads()).collect()
    }
}

impl<K> From<Handler<K>> for AnyHandler {
    fn from(handler: Handler<K>) -> Self {
        Self::new(Item::Object(handler.erased))
    }
}

impl<K> From<IndexHandler<K>> for AnyHandler {
    fn from(IndexHandler { mut index, trigger }: IndexHandler<K>) -> Self {
        index.described.add(trigger);
        Self::new(Item::Index(index))
    }
}

impl From<GlobalHandler> for AnyHandler {
    fn from(handler: GlobalHandler) -> Self {
        Self::new(Item::Global(handler))
    }
}
