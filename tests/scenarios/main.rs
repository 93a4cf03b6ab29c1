//! Scenarios on a real control plane, in one binary so that they share it.

mod background;
mod changes;
mod chaos;
mod children;
mod compile_errors;
mod control_plane;
mod crd_corpus;
mod deletion;
mod dynamic;
mod failures;
mod kit;
mod leadership;
mod operators;
mod outages;
mod proxy;
mod replica;
mod schemas;
mod serving;
mod staging;
mod state;
mod steps;
mod stored_state;
mod support;
mod takeover;
mod triggers;
mod webhooks;
