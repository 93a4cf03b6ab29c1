//! Scenarios on a real control plane, in one binary so that they share it.

mod changes;
mod control_plane;
mod crd_corpus;
mod deletion;
mod failures;
mod leadership;
mod proxy;
mod replica;
mod schemas;
mod serving;
mod staging;
mod state;
mod support;
mod triggers;
