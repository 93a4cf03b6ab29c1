//! What the scenarios and the examples' tests share.

pub mod library;
pub mod proxy;
