//! Installs CustomResourceDefinitions, and waits until their kinds are served.

use std::collections::HashMap;

use kube::{
    Client,
    api::{Patch, PatchParams},
    core::Request,
};
use serde_json::{Value, json};

use super::probe::{START_TIMEOUT, probe};
use crate::{
    error::{OperatorError, describe, fatal},
    object::{
        conditions,
        json::{items, text},
    },
    testing::polling::Polling,
};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const FIELD_MANAGER: &str = "control-plane";

#[derive(Default)]
pub(super) struct InstalledCrds {
    by_name: HashMap<String, Installed>,
    /// Set here, and cleared by whoever acts on it, so that a failed or cancelled call does not lose it.
    pub(super) has_new_kinds: bool,
}

struct Installed {
    given: Value,
    uid: Value,
    generation: Value,
}

impl InstalledCrds {
    pub(super) async fn install(&mut self, client: &Client, crds: &[Value]) -> Result<(), OperatorError> {
        for crd in crds {
            let name = crd["metadata"]["name"]
                .as_str()
                .ok_or_else(|| fatal!("cannot install a CRD without metadata.name. Set it to <plural>.<group>"))?;
            if self.is_current(client, name, crd).await {
                continue;
            }
            let live = apply_until_served(client, name, crd).await?;
            backdate_establishment(client, name, &live).await;
            let (uid, generation) = (live["metadata"]["uid"].clone(), live["metadata"]["generation"].clone());
            self.has_new_kinds |= self.by_name.get(name).is_none_or(|earlier| earlier.uid != uid);
            self.by_name.insert(name.to_owned(), Installed { given: crd.clone(), uid, generation });
        }
        Ok(())
    }

    /// Asks the server too, because a test may have edited or deleted the CRD since.
    async fn is_current(&self, client: &Client, name: &str, crd: &Value) -> bool {
        let Some(installed) = self.by_name.get(name).filter(|installed| installed.given == *crd) else { return false };
        probe(client, &format!("{CRDS}/{name}")).await.is_some_and(|live| {
            live["metadata"]["uid"] == installed.uid
                && live["metadata"]["generation"] == installed.generation
                && !is_terminating(&live)
        })
    }
}

/// Applies on every round, which also brings back a CRD whose deletion was under way.
pub(in crate::testing) async fn apply_until_served(
    client: &Client,
    name: &str,
    crd: &Value,
) -> Result<Value, OperatorError> {
    let mut polling = Polling::within(START_TIMEOUT);
    loop {
        let live = apply(client, name, crd).await.map_err(|cause| fatal!("cannot install the CRD {name}: {cause}"))?;
        if let Some(message) = name_clash(&live) {
            return Err(fatal!("the names of the CRD {name} clash with another's: {message}. Rename one of them"));
        }
        let obstacle = if is_terminating(&live) {
            "is still being deleted. Remove the finalizers of its objects"
        } else if condition(&live, "Established", "True").is_none() || !is_discoverable(client, &live["spec"]).await {
            "is still not served. Look at its status.conditions"
        } else {
            return Ok(live);
        };
        if !polling.again().await {
            return Err(fatal!("after {START_TIMEOUT:?}, the CRD {name} {obstacle}"));
        }
    }
}

async fn apply(client: &Client, name: &str, crd: &Value) -> Result<Value, String> {
    let request = Request::new(CRDS)
        .patch(name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(crd))
        .map_err(|error| describe(&error))?;
    let reply = tokio::time::timeout(START_TIMEOUT, client.request(request)).await;
    reply.map_err(|_| format!("the API server gave no answer in {START_TIMEOUT:?}"))?.map_err(|error| describe(&error))
}

/// For 5 s after a CRD is established, the API server holds each create for 2 s, so that its peers can catch up.
/// This one has no peers. A failure here costs only that time.
async fn backdate_establishment(client: &Client, name: &str, live: &Value) {
    let mut conditions = items(&live["status"]["conditions"]).to_vec();
    for condition in conditions.iter_mut().filter(|condition| condition["type"] == "Established") {
        condition["lastTransitionTime"] = "2000-01-01T00:00:00Z".into();
    }
    let patch = Patch::Merge(json!({ "status": { "conditions": conditions } }));
    if let Ok(request) = Request::new(CRDS).patch_subresource("status", name, &PatchParams::default(), &patch) {
        let _ = tokio::time::timeout(START_TIMEOUT, client.request_text(request)).await;
    }
}

async fn is_discoverable(client: &Client, spec: &Value) -> bool {
    let group = text(&spec["group"]);
    for version in items(&spec["versions"]).iter().filter(|version| version["served"] == true) {
        let path = format!("/apis/{group}/{}", text(&version["name"]));
        let discovered = probe(client, &path).await.unwrap_or_default();
        if !items(&discovered["resources"]).iter().any(|resource| resource["name"] == spec["names"]["plural"]) {
            return false;
        }
    }
    true
}

/// Right after a rename, the condition still quotes the old name, and that is no clash.
fn name_clash(crd: &Value) -> Option<&str> {
    let message = condition(crd, "NamesAccepted", "False")?["message"].as_str()?;
    let name = message.split('"').nth(1)?;
    crd["spec"]["names"].to_string().contains(&format!("\"{name}\"")).then_some(message)
}

fn is_terminating(crd: &Value) -> bool {
    !crd["metadata"]["deletionTimestamp"].is_null()
}

fn condition<'a>(crd: &'a Value, name: &str, status: &str) -> Option<&'a Value> {
    conditions::find(&crd["status"]["conditions"], name).filter(|condition| condition["status"] == status)
}
