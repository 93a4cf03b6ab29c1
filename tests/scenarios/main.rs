//! Scenarios on a real control plane, in one binary so that they share it.

mod background;
mod changes;
mod children;
mod control_plane;
mod crd_corpus;
mod deletion;
mod dynamic;
mod failures;
mod operators;
mod proxy;
mod schemas;
mod staging;
mod state;
mod steps;
mod support;
mod takeover;
mod triggers;
mod webhooks;
