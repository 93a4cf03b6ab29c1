//! Which call an HTTP request is.

use super::Call;
use crate::cluster::{Endpoint, Key, Kind, Selection, Write};
use http::{Method, Request, header::CONTENT_TYPE, request::Parts};
use http_body_util::BodyExt;
use serde_json::Value;

pub(super) async fn parse(request: Request<kube::client::Body>) -> Call {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    let body = || serde_json::from_slice(&body).unwrap();
    let path: Vec<_> = head.uri.path().split('/').skip(1).collect();
    let call = match (&head.method, &path[..]) {
        (&Method::GET, ["version"]) => Some(Call::Version),
        (&Method::POST, [.., "selfsubjectaccessreviews"]) => Some(Call::AccessReview),
        (&Method::GET, ["openapi", ..]) => Some(Call::Schema),
        (&Method::GET, ["apis", _, _]) => Some(Call::Discovery),
        (&Method::GET, [.., "customresourcedefinitions", _]) => Some(Call::Crd),
        (_, [.., "events"] | [.., "events", _]) => Some(Call::Event(body())),
        (_, ["api", _, rest @ ..] | ["apis", _, _, rest @ ..]) => object_call(&head, rest, body),
        _ => None,
    };
    call.unwrap_or_else(|| panic!("the model does not serve {} {}", head.method, head.uri))
}

/// `path` is what follows the group and the version.
fn object_call(head: &Parts, path: &[&str], body: impl Fn() -> Value) -> Option<Call> {
    let (namespace, plural, rest) = match path {
        ["namespaces", namespace, plural, rest @ ..] => (*namespace, plural, rest),
        [plural, rest @ ..] => ("", plural, rest),
        [] => return None,
    };
    let kind = Kind::from_plural(plural).filter(|_| query(head, "dryRun=").is_none())?;
    let key = |name| Key::new(kind, namespace, name);
    let format = head.headers.get(CONTENT_TYPE).and_then(|format| format.to_str().ok()).unwrap_or_default();
    Some(match (&head.method, rest, format) {
        (&Method::GET, [], _) => {
            let labels = query(head, "labelSelector=").unwrap_or_default();
            let selection = Selection { kind, namespace: namespace.into(), labels };
            match query(head, "watch=") {
                Some(_) => Call::Watch { selection, from: query(head, "resourceVersion=")?.parse().ok()? },
                None => Call::List(selection),
            }
        }
        (&Method::GET, [name], _) => Call::Get(key(name)),
        (&Method::PATCH, [name], "application/merge-patch+json") => {
            Call::Write(key(name), Write::Merge(Endpoint::Main, body()))
        }
        (&Method::PATCH, [name, "status"], "application/merge-patch+json") => {
            Call::Write(key(name), Write::Merge(Endpoint::Status, body()))
        }
        (&Method::PATCH, [name, rest @ ..], "application/json-patch+json") => {
            Call::Write(key(name), Write::Json(if rest.is_empty() { Endpoint::Main } else { Endpoint::Status }, body()))
        }
        (&Method::PATCH, [name], "application/apply-patch+yaml") => Call::Write(key(name), Write::Apply(body())),
        (&Method::DELETE, [name], _) => Call::Write(key(name), Write::Delete(body()["preconditions"].take())),
        _ => return None,
    })
}

fn query(head: &Parts, key: &str) -> Option<String> {
    let value = head.uri.query()?.split('&').find_map(|pair| pair.strip_prefix(key))?;
    let mut pieces = value.split('%');
    let start = pieces.next()?.to_owned();
    let decode = |piece: &str| format!("{}{}", u8::from_str_radix(&piece[..2], 16).unwrap() as char, &piece[2..]);
    Some(start + &pieces.map(decode).collect::<String>())
}
