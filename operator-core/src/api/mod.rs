//! Requests to the API server, as raw JSON.

pub(crate) mod catalogue;
pub(crate) mod connection;
pub(crate) mod discovery;
pub(crate) mod error;
pub(crate) mod events;
mod line;
pub(crate) mod mandate;
pub(crate) mod objects;
pub(crate) mod trouble;
