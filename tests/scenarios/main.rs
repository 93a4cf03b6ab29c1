//! Scenarios on a real control plane, in one binary so that they share it.

mod children;
mod control_plane;
mod proxy;
mod steps;
mod support;
