//! Scenarios on a real control plane, in one binary so that they share it.

mod control_plane;
mod proxy;
mod support;
mod webhooks;
