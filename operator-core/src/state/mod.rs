//! The formats that an operator stores on objects.

pub(crate) mod document;
pub(crate) mod kopf;
pub(crate) mod restore;
pub(crate) mod retry;
pub(crate) mod steps;
