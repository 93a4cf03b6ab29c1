//! A handler's functions, without their Rust types.

use super::attempt::Attempt;
use crate::error::Result;
use futures::future::BoxFuture;
use std::sync::Arc;
use tokio::sync::Semaphore;

pub(crate) type Function = Arc<dyn Fn(Arc<Attempt>) -> BoxFuture<'static, Result<()>> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Code {
    pub(crate) function: Function,
    /// The `on_failure` hooks, by trigger.
    pub(crate) hooks: Vec<Option<Function>>,
    /// For a handler with `concurrency`. All kinds that it serves share them.
    pub(crate) permits: Option<Arc<Semaphore>>,
}
