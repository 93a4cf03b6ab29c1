//! HTTPS: takes connections, and turns requests into reviews.

use super::{
    admit,
    configuration::{ECHO, ECHO_PATH},
    state::WebhookState,
    tls::identity::Identity,
};
use crate::{
    client::log_throttle::LogThrottle,
    error::{OperatorError, fatal},
};
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use std::{collections::VecDeque, convert::Infallible, pin::pin, sync::Arc, time::Duration};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

/// For the handshake, and again for a request's body.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the API server keeps an idle connection, so that we never close one that it is about to use.
const IDLE: Duration = Duration::from_secs(120);
/// How many connections may be open that have not yet sent a whole request. One more closes the oldest.
const MAX_NEW_CONNECTIONS: usize = 512;
/// An object and its old version, of up to 3 MiB each.
const ADMISSION_LIMIT: usize = 8 << 20;
/// A whole list.
const CONVERSION_LIMIT: usize = 64 << 20;

type Refusal = (StatusCode, String);

/// A connection until its first whole request. Whichever token is cancelled first decides.
#[derive(Clone, Default)]
struct NewConnection {
    known: CancellationToken,
    dismissed: CancellationToken,
}

pub(super) fn acceptor(identity: Arc<Identity>) -> Result<TlsAcceptor, OperatorError> {
    let config = rustls::ServerConfig::builder_with_provider(identity.provider.clone())
        .with_safe_default_protocol_versions()
        .map_err(|error| fatal!("cannot set up TLS for the webhooks: {error}"))?;
    Ok(Arc::new(config.with_no_client_auth().with_cert_resolver(identity)).into())
}

/// Serves until `closing`, and then until the requests under way are answered.
pub(super) async fn serve(
    listener: TcpListener,
    tls: TlsAcceptor,
    state: Arc<WebhookState>,
    closing: CancellationToken,
) {
    let (mut connections, mut new_connections, mut throttle) =
        (JoinSet::new(), VecDeque::new(), LogThrottle::default());
    while let Some(accepted) = closing.run_until_cancelled(listener.accept()).await {
        while connections.try_join_next().is_some() {}
        new_connections.retain(|new_connection: &NewConnection| !new_connection.known.is_cancelled());
        // An error here is most likely a lack of file descriptors.
        if (accepted.is_err() || new_connections.len() >= MAX_NEW_CONNECTIONS)
            && let Some(oldest) = new_connections.pop_front()
        {
            oldest.dismissed.cancel();
        }
        match accepted {
            Ok((stream, _)) => {
                let new_connection = NewConnection::default();
                new_connections.push_back(new_connection.clone());
                let talk =
                    serve_connection(stream, tls.clone(), state.clone(), new_connection.known.clone(), closing.clone());
                connections.spawn(async move {
                    let _gone = new_connection.known.drop_guard();
                    new_connection.dismissed.run_until_cancelled(talk).await
                });
            }
            Err(error) => {
                if throttle.should_log(()) {
                    tracing::warn!("the webhook server cannot take a connection: {error}");
                }
                sleep(Duration::from_millis(10)).await;
            }
        }
    }
    drop(listener);
    new_connections
        .iter()
        .filter(|new_connection| !new_connection.known.is_cancelled())
        .for_each(|new_connection| new_connection.dismissed.cancel());
    while connections.join_next().await.is_some() {}
}

async fn serve_connection(
    stream: TcpStream,
    tls: TlsAcceptor,
    state: Arc<WebhookState>,
    known: CancellationToken,
    closing: CancellationToken,
) {
    let _ = stream.set_nodelay(true);
    let stream = match timeout(READ_TIMEOUT, tls.accept(stream)).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(error)) => return tracing::debug!("a webhook handshake failed: {error}"),
        Err(_) => return,
    };
    let service = service_fn(|request| async { Ok::<_, Infallible>(respond(answer(&state, request, &known).await)) });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(64 << 10);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

async fn answer(state: &WebhookState, request: Request<Incoming>, known: &CancellationToken) -> Result<Value, Refusal> {
    let (catalog, path) = (&state.catalog, request.uri().path());
    if let Some(admitter) = catalog.admitters.iter().find(|admitter| admitter.path() == path) {
        let request = read(request, ADMISSION_LIMIT, known).await?;
        Ok(admit::review(admit::admit(state, admitter, &request).await))
    } else if let Some(versions) = catalog.conversions.iter().find(|versions| versions.path() == path) {
        Ok(versions.review(state, read(request, CONVERSION_LIMIT, known).await?).await)
    } else if catalog.options.local.is_some() && path == ECHO_PATH {
        let request: admit::Request = read(request, ADMISSION_LIMIT, known).await?;
        Ok(admit::review(admit::denial(&request.uid, ECHO)))
    } else {
        Err((StatusCode::NOT_FOUND, "this build has no such webhook; apply the output of its `manifests`".into()))
    }
}

/// The `request` of a review.
async fn read<T: DeserializeOwned>(
    request: Request<Incoming>,
    limit: usize,
    known: &CancellationToken,
) -> Result<T, Refusal> {
    #[derive(Deserialize)]
    struct Review<T> {
        request: T,
    }
    let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("a review is at most {} MiB", limit >> 20));
    if request.method() != Method::POST {
        return Err((StatusCode::METHOD_NOT_ALLOWED, "send a review with POST".into()));
    } else if request.body().size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let body = match timeout(READ_TIMEOUT, Limited::new(request.into_body(), limit).collect()).await {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
        Ok(Err(_)) => return Err((StatusCode::BAD_REQUEST, "the body is broken".into())),
        Err(_) => return Err((StatusCode::REQUEST_TIMEOUT, "the body came too slowly".into())),
    };
    // serde's own text may quote the body, which may be a Secret.
    let review: Review<T> = serde_json::from_slice(&body).map_err(|error| {
        (StatusCode::BAD_REQUEST, format!("the body is no review (line {}, column {})", error.line(), error.column()))
    })?;
    known.cancel();
    Ok(review.request)
}

fn respond(answer: Result<Value, Refusal>) -> Response<Full<Bytes>> {
    let (status, media_type, body) = match answer {
        Ok(review) => (StatusCode::OK, "application/json", review.to_string()),
        Err((status, message)) => (status, "text/plain; charset=utf-8", message + "\n"),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    if status != StatusCode::OK {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}
