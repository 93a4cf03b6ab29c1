//! Plain data and pure functions, below everything that talks to a server.

pub(crate) mod canonical;
pub(crate) mod child;
pub(crate) mod clock;
pub(crate) mod conditions;
pub(crate) mod document;
pub(crate) mod drift;
pub(crate) mod error;
pub(crate) mod essence;
pub(crate) mod json;
pub(crate) mod kind;
pub(crate) mod kopf;
pub(crate) mod names;
pub(crate) mod needs;
pub(crate) mod object;
pub(crate) mod policy;
pub(crate) mod resources;
pub(crate) mod retry;
pub(crate) mod rules;
pub(crate) mod schedule;
pub(crate) mod scope;
pub(crate) mod selector;
pub(crate) mod settings;
pub(crate) mod spec;
pub(crate) mod text;
pub(crate) mod values;
