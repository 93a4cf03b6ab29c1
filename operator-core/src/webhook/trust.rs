//! Keeps the API server trusting us: the CA bundles in our configurations and CRDs.

use super::{
    catalog::Catalog,
    configuration::{Route, configuration, conversion},
    remote::{Failure, Remote},
};
use crate::{client::connection::Connection, object::json};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// An object that holds a CA bundle of ours.
pub(super) struct CaBundleHolder {
    pub(super) remote: Remote,
    /// As this build would write it. For a CRD, only the conversion.
    wanted: Value,
}

/// The CRDs come first, because admission may need conversion.
pub(super) fn holders(catalog: &Catalog, route: &Route) -> Vec<CaBundleHolder> {
    let crds = catalog.conversions.iter().map(|versions| CaBundleHolder {
        remote: Remote::crd(versions.id.clone()),
        wanted: json!({"spec": {"conversion": conversion(catalog, versions, route)}}),
    });
    let configurations = catalog.roles().map(|role| CaBundleHolder {
        remote: Remote::configuration(role, catalog.configuration_name()),
        wanted: configuration(catalog, role, route, &BTreeMap::new()),
    });
    crds.chain(configurations).collect()
}

impl CaBundleHolder {
    /// Brings the object, as `seen`, up to date. Returns what keeps some of our webhooks from being called.
    ///
    /// Behind a Service only the bundles are ours to write: two builds would fight over the rest during a rollout.
    pub(super) async fn update(
        &self,
        connection: &Connection,
        route: &Route,
        seen: &Value,
        bundle: &str,
    ) -> Result<Option<String>, Failure> {
        let is_crd = self.wanted["webhooks"].is_null();
        if seen.is_null() && (is_crd || route.url.is_none()) {
            return Ok(Some(format!("{} does not exist. Apply the output of `manifests`", self.remote)));
        }
        let bundle =
            Some(bundle).filter(|bundle| !bundle.is_empty()).map(|bundle| BASE64_STANDARD.encode(bundle).into());
        let mut wanted = self.wanted.clone();
        let ours: Vec<_> = client_configs(&mut wanted).map(|config| config["service"].clone()).collect();
        let is_ours = |service: &Value| {
            ours.iter().any(|own| own["name"] == service["name"] && own["namespace"] == service["namespace"])
        };
        let mut body = match (&route.url, is_crd) {
            (Some(_), _) => wanted,
            (None, true) => json!({"spec": {"conversion": seen["spec"]["conversion"]}}),
            (None, false) => json!({"webhooks": seen["webhooks"]}),
        };
        let mut called = Vec::new();
        for config in client_configs(&mut body).filter(|config| is_ours(&config["service"])) {
            called.push(config["service"]["path"].clone());
            json::set(config, &["caBundle"], bundle.clone());
            if is_crd && route.url.is_some() {
                // A merge would leave it beside the URL.
                json::set(config, &["service"], Some(Value::Null));
            }
        }
        if !holds(seen, &body) {
            self.remote.write(connection, seen, body).await?;
        }
        let missing = ours.iter().map(|service| &service["path"]).find(|path| !called.contains(path));
        Ok(missing.map(|path| {
            let (remote, path, namespace) = (&self.remote, json::text(path), &route.namespace);
            format!("{remote} does not call {path} in the namespace {namespace}. Apply the output of `manifests`")
        }))
    }
}

fn client_configs(object: &mut Value) -> impl Iterator<Item = &mut Value> {
    let webhooks: Vec<_> = if object["webhooks"].is_array() {
        object["webhooks"].as_array_mut().into_iter().flatten().collect()
    } else {
        object.pointer_mut("/spec/conversion/webhook").into_iter().collect()
    };
    webhooks.into_iter().filter_map(|webhook| webhook.get_mut("clientConfig"))
}

/// Whether `live` says what `wanted` does, whatever defaults the server has added.
fn holds(live: &Value, wanted: &Value) -> bool {
    // A filter that this build has dropped is no default.
    const FILTERS: [&[&str]; 3] =
        [&["matchConditions"], &["objectSelector", "matchExpressions"], &["namespaceSelector", "matchExpressions"]];
    match (live, wanted) {
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(live, wanted)| holds(live, wanted))
        }
        (Value::Object(_), Value::Object(members)) => {
            members.iter().all(|(key, member)| holds(&live[key], member))
                && FILTERS.iter().all(|path| json::get(live, path).is_some() == json::get(wanted, path).is_some())
        }
        _ => live == wanted,
    }
}
