//! What the scenarios and the examples' tests share.

#[cfg(doctest)]
mod attributes;
pub mod controllers;
pub mod library;
#[cfg(doctest)]
mod manual;
pub mod programs;
// `check` uses it too, and the SDK does not export it.
#[path = "../../operator-core/src/testing/proxy.rs"]
pub mod proxy;
