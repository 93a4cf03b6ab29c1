//! What the scenarios and the examples' tests share.

pub mod proxy;
