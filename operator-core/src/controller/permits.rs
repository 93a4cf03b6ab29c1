//! An object's places in the lines of the handlers that have `concurrency`. It holds no worker while it waits.

use crate::cache::subscriptions::WakeFlag;
use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

type Acquire = Pin<Box<dyn Future<Output = Result<OwnedSemaphorePermit, AcquireError>> + Send + Sync>>;

/// Dropping it gives up the places, and any permit that has come meanwhile.
#[derive(Default)]
pub(super) struct PermitRequests(Vec<Request>);

struct Request {
    handler: usize,
    acquire: Acquire,
    granted: Arc<WakeFlag>,
}

impl PermitRequests {
    /// A permit, if one is free or has come. Otherwise `waker` is woken when it does.
    pub(super) fn poll(
        &mut self,
        handler: usize,
        permits: &Arc<Semaphore>,
        waker: &Waker,
    ) -> Option<OwnedSemaphorePermit> {
        let mut request = match self.0.iter().position(|request| request.handler == handler) {
            Some(at) => self.0.swap_remove(at),
            None => {
                Request { handler, acquire: Box::pin(permits.clone().acquire_owned()), granted: WakeFlag::new(waker) }
            }
        };
        request.granted.take();
        if let Poll::Ready(permit) =
            request.acquire.as_mut().poll(&mut Context::from_waker(&request.granted.clone().into()))
        {
            return permit.ok();
        }
        self.0.push(request);
        None
    }

    pub(super) fn retain(&mut self, is_due: impl Fn(usize) -> bool) {
        self.0.retain(|request| is_due(request.handler));
    }

    pub(super) fn contains(&self, handler: usize) -> bool {
        self.0.iter().any(|request| request.handler == handler)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn is_any_granted(&self) -> bool {
        self.0.iter().any(|request| request.granted.is_raised())
    }
}
