//! Carries out the plan: calls the handlers, and gets what they did stored.

mod advice;
pub(crate) mod attempt;
mod background;
pub(crate) mod env;
pub(crate) mod family;
mod finalizer;
mod inherit;
pub(crate) mod ledger;
pub(crate) mod life;
pub(crate) mod observe;
pub(crate) mod pass;
pub(crate) mod report;
pub(crate) mod served;
pub(crate) mod session;
pub(crate) mod step;
mod sweep;
mod tasks;
mod wipes;
