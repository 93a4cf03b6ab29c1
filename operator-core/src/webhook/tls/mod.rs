//! The certificate that the server shows, and where it comes from.

mod chain;
pub(super) mod identity;
pub(super) mod rotation;
