//! Stands in for the API server in a unit test: it gets, stores and deletes whole objects by name.

use super::{NAMESPACE, TestObject};
use crate::{
    object::{cached::Key, digest::fingerprint, json, kind::KindRef},
    testing::request_path::RequestPath,
};
use http::{Method, Request, Response, header, request::Parts};
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::sync::Arc;

const NO_SERVER: &str =
    "an `Offline` test has none, so test this with `Harness`. For `Children`, `accept_writes` is enough";

pub(super) struct Server {
    /// The handled object comes first.
    pub(super) objects: Mutex<Vec<TestObject>>,
    pub(super) readable: Vec<KindRef>,
    pub(super) writable: Vec<KindRef>,
}

impl Server {
    pub(super) fn client(self: &Arc<Self>) -> kube::Client {
        let server = self.clone();
        let answer = move |request: Request<Body>| {
            let server = server.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect_bytes().await.map_err(|_| NO_SERVER)?;
                let (code, reply) =
                    server.answer(&head, serde_json::from_slice(&body).unwrap_or_default()).ok_or(NO_SERVER)?;
                Response::builder().status(code).body(Body::from(reply.to_string().into_bytes())).map_err(|_| NO_SERVER)
            }
        };
        kube::Client::new(tower::service_fn(answer), NAMESPACE)
    }

    /// `None` for what only a real server can do.
    fn answer(&self, head: &Parts, mut body: Value) -> Option<(u16, Value)> {
        let path = RequestPath::parse(head.uri.path()).filter(|path| path.subresource.is_none())?;
        let kinds = if head.method == Method::GET { &self.readable } else { &self.writable };
        let kind = kinds.iter().find(|kind| kind.id() == path.resource)?;
        let name = path.name.or_else(|| body["metadata"]["name"].as_str().map(Into::into))?;
        let (key, mut objects) = (Key::new(path.namespace.as_deref(), &name), self.objects.lock());
        let at = objects.iter().position(|object| object.kind.id() == path.resource && object.key == key);
        let refusal = |code, reason: &str| {
            let details = json!({"name": name, "kind": kind.resource.plural});
            Some((
                code,
                json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": reason, "details": details}),
            ))
        };
        let format = head.headers.get(header::CONTENT_TYPE).and_then(|format| format.to_str().ok()).unwrap_or_default();
        let is_apply = format.contains("apply-patch");
        let old = at.map(|at| objects[at].value.clone()).unwrap_or_default();
        match (head.method.as_str(), at) {
            ("GET", Some(_)) => return Some((200, old)),
            // The call's draft is the only copy of the handled object that counts.
            (_, Some(0)) => return None,
            ("DELETE", Some(at)) => return Some((200, objects.remove(at).value)),
            ("POST", Some(_)) => return refusal(409, "AlreadyExists"),
            ("POST", None) => {}
            // Without a UID, the SDK means to create.
            ("PATCH", Some(_)) if is_apply && body["metadata"]["uid"].is_null() => return refusal(409, "Conflict"),
            ("PATCH", _) if is_apply => json::set(&mut body, &["status"], json::get(&old, &["status"]).cloned()),
            ("PATCH", Some(_)) if format.contains("merge-patch") => {
                let patch = std::mem::replace(&mut body, old.clone());
                json_patch::merge(&mut body, &patch);
            }
            (_, None) => return refusal(404, "NotFound"),
            _ => return None,
        }
        let version = json::text(&old["metadata"]["resourceVersion"]).parse().unwrap_or(0u64) + 1;
        let uid =
            old["metadata"]["uid"].as_str().map_or_else(|| fingerprint(&[&kind.id(), &key.to_string()]), Into::into);
        let stored = json!({"namespace": key.namespace(), "uid": uid, "resourceVersion": version.to_string()});
        json_patch::merge(&mut body, &json!({"metadata": stored}));
        let object = TestObject { kind: kind.clone(), key, value: body.clone() };
        match at {
            Some(at) => objects[at] = object,
            None => objects.push(object),
        }
        Some((if at.is_some() { 200 } else { 201 }, body))
    }
}
