//! The accept loop. No client, however slow, keeps another from being served.

use super::socket::bind;
use crate::{
    client::log_throttle::LogThrottle,
    error::{OperatorError, fatal},
};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use std::{collections::VecDeque, convert::Infallible, net::SocketAddr, time::Duration};
use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

const MAX_CONNECTIONS: usize = 128;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// For the whole of a connection, which carries one request. It ends clients that do not read.
const LIFETIME: Duration = Duration::from_secs(30);
const MAX_HEADER_BYTES: usize = 16 * 1024;

pub(super) struct Listener {
    socket: TcpListener,
    pub(super) address: SocketAddr,
}

impl Listener {
    pub(super) async fn bind(address: &str) -> Result<Self, OperatorError> {
        let unusable = |error| {
            fatal!(
                "cannot listen on {address:?}: {error}. Give a free port on an address of this machine, like \
                 \"127.0.0.1:8080\", or \"[::]:8080\" in a pod"
            )
        };
        let socket = bind(address).await.map_err(unusable)?;
        Ok(Self { address: socket.local_addr().map_err(unusable)?, socket })
    }

    /// Dropping the future closes every connection.
    pub(super) async fn serve<F>(self, answer: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static)
    where
        F: Future<Output = Response<Full<Bytes>>> + Send + 'static,
    {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
        http.max_buf_size(MAX_HEADER_BYTES).keep_alive(false).half_close(true);
        let (mut open, mut throttle) = (VecDeque::<AbortOnDropHandle<_>>::new(), LogThrottle::default());
        loop {
            let stream = match self.socket.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    if throttle.should_log(()) {
                        tracing::warn!("cannot accept a connection on {}, and keeps trying: {error}", self.address);
                    }
                    // Without a pause this would spin while the process is out of file descriptors.
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            open.retain(|connection| !connection.is_finished());
            // The oldest gives way. Refusing the newest would let idle clients lock out the kubelet.
            if open.len() >= MAX_CONNECTIONS {
                open.pop_front();
            }
            let answer = answer.clone();
            let service = service_fn(move |request| futures::FutureExt::map(answer(request), Ok::<_, Infallible>));
            let connection = timeout(LIFETIME, http.serve_connection(TokioIo::new(stream), service));
            open.push_back(AbortOnDropHandle::new(tokio::spawn(connection)));
        }
    }
}
