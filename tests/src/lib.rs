//! What the scenarios and the examples' tests share.

#[cfg(doctest)]
mod attributes;
pub mod controllers;
pub mod library;
#[cfg(doctest)]
mod manual;
pub mod programs;
pub mod proxy;
