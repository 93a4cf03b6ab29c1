//! Admission and conversion webhooks: their description, their server, and what makes the API server call it.

pub(crate) mod admission;
mod admit;
mod bookkeeping;
pub(crate) mod builder;
pub(crate) mod catalog;
mod configuration;
mod convert;
pub(crate) mod deploy;
pub(crate) mod description;
mod fragment;
#[cfg(feature = "testing")]
pub(crate) mod local;
mod remote;
mod server;
pub(crate) mod serving;
pub(crate) mod state;
mod tls;
mod trust;
mod versions;
