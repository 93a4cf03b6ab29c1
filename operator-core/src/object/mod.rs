//! Kubernetes objects as data: their text, kinds, selectors, digests and conditions.

pub(crate) mod bookkeeping;
pub(crate) mod cached;
pub(crate) mod changes;
pub(crate) mod compression;
pub(crate) mod conditions;
pub(crate) mod data_digest;
pub(crate) mod defaults;
pub(crate) mod digest;
pub(crate) mod header;
mod inclusion;
pub(crate) mod json;
pub(crate) mod kind;
pub(crate) mod metadata;
pub(crate) mod names;
pub(crate) mod readiness;
pub(crate) mod secrets;
pub(crate) mod selector;
pub(crate) mod slot;
