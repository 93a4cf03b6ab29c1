//! The builder that describes handlers. The macros expand to it.

pub(crate) mod any;
pub(crate) mod calling;
mod child;
pub(crate) mod external;
pub(crate) mod filters;
pub(crate) mod global;
pub(crate) mod id;
pub(crate) mod index;
pub(crate) mod object;
pub(crate) mod path;
pub(crate) mod per_object;
pub(crate) mod rbac;
pub(crate) mod registry;
mod timing;
pub(crate) mod trigger;
