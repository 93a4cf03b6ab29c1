//! Scenarios on a real control plane, in one binary so that they share it.

mod changes;
mod control_plane;
mod crd_corpus;
mod deletion;
mod failures;
mod proxy;
mod schemas;
mod staging;
mod state;
mod support;
mod triggers;
mod webhooks;
