//! The examples' real binaries on a real control plane, in one test binary so that they share it.

mod access;
mod commands;
mod crd;
mod database;
mod deploying;
mod dev;
mod features;
mod fleet;
mod helm;
mod job_watcher;
mod kubeconfigs;
mod live_status;
mod manual;
mod migrate;
mod one_result;
mod packaging;
mod process;
mod restores;
mod running;
mod self_healing;
mod steps;
mod webhooks;
mod world;
