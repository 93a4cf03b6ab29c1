//! What the operator has asked of the API server during one run.

use super::compare::Path;
use crate::{
    children::ownership::Origin,
    object::{json, names::Names},
    testing::{proxy::Seen, request_path::RequestPath},
};
use http::Method;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub(super) struct Activity {
    /// How many each endpoint got.
    pub(super) writes: BTreeMap<String, usize>,
    pub(super) created: Vec<Created>,
    /// The resource and the request of each. One that is sent again counts once.
    pub(super) deleted: BTreeSet<(String, String)>,
    /// The path and the server's message of each request that RBAC has refused.
    pub(super) refused: Vec<(String, String)>,
}

pub(super) struct Created {
    pub(super) id: Path,
    pub(super) url: String,
    pub(super) kind: String,
    /// Known for a child.
    pub(super) handler: Option<String>,
}

/// How a state names an object. `home` is the namespace of those whose file names none.
pub(super) fn object_id(resource: &str, namespace: Option<&str>, name: &str, home: &str) -> Path {
    let elsewhere = namespace.filter(|namespace| *namespace != home);
    vec![resource.into(), elsewhere.map_or_else(|| name.into(), |namespace| format!("{namespace}/{name}"))]
}

/// `None` unless the request is to store something other than an Event.
pub(super) fn written(seen: &Seen) -> Option<RequestPath> {
    let path = RequestPath::parse(&seen.path).filter(|_| seen.is_write() && !seen.query.contains("dryRun"))?;
    (!matches!(&*path.resource, "events" | "events.events.k8s.io")).then_some(path)
}

impl Activity {
    pub(super) fn of(requests: &[Seen], names: &Names, home: &str) -> Self {
        let mut activity = Self::default();
        for seen in requests {
            let reply: Value = serde_json::from_str(&seen.reply).unwrap_or_default();
            let message = json::text(&reply["message"]);
            // The SDK tries to read its CRDs, and does without.
            if seen.status == Some(403)
                && message.contains("\" cannot ")
                && !seen.path.contains("/customresourcedefinitions/")
            {
                activity.refused.push((seen.path.clone(), message.into()));
            }
            let Some(path) = written(seen) else { continue };
            *activity.writes.entry(path.endpoint()).or_default() += 1;
            if seen.method == Method::DELETE && matches!(seen.status, Some(200 | 202)) {
                let options: Value = serde_json::from_str(&seen.body).unwrap_or_default();
                activity.deleted.insert((path.resource, format!("{} {}", seen.path, options["preconditions"]["uid"])));
            } else if let (Some(201), None, Some(name)) =
                (seen.status, &path.subresource, reply["metadata"]["name"].as_str())
            {
                activity.created.push(Created {
                    id: object_id(&path.resource, path.namespace.as_deref(), name, home),
                    url: format!("{}/{name}", path.collection),
                    kind: json::text(&reply["kind"]).into(),
                    handler: Origin::of(&reply, names).map(|origin| origin.handler.into()),
                });
            }
        }
        activity
    }

    /// How many objects of a resource were created, and how many deleted.
    pub(super) fn turnover(&self, resource: &str) -> [usize; 2] {
        let created = self.created.iter().filter(|created| created.id[0] == resource);
        [created.count(), self.deleted.iter().filter(|(of, _)| of == resource).count()]
    }
}
