//! Scenarios on a real control plane, in one binary so that they share it.

mod control_plane;
mod leadership;
mod proxy;
mod replica;
mod serving;
mod support;
