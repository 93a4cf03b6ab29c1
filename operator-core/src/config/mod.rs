//! What the user described: handlers, triggers, retry policies, schedules and scope.

pub(crate) mod child;
mod cron;
pub(crate) mod external;
#[cfg(test)]
pub(crate) mod fixtures;
pub(crate) mod handler;
pub(crate) mod kind;
pub(crate) mod needs;
pub(crate) mod policy;
pub(crate) mod resources;
pub(crate) mod schedule;
pub(crate) mod scope;
pub(crate) mod setters;
pub(crate) mod settings;
pub(crate) mod source;
pub(crate) mod values;
