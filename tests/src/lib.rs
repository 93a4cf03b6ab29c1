//! What the scenarios and the examples' tests share.

pub mod controllers;
pub mod library;
#[cfg(doctest)]
mod manual;
pub mod proxy;
