//! What a Lease says, read from and written into its JSON so that other fields survive.

use crate::{
    object::{json, names::Names},
    time,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Record {
    pub(super) holder: Option<Holder>,
    pub(super) claim: Option<Claim>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Holder {
    pub(super) identity: String,
    pub(super) priority: i32,
    /// Only its changing counts: it is from another machine's clock.
    pub(super) renewed: String,
    pub(super) duration: Option<Duration>,
}

/// Asks a holder of lower priority to yield, and keeps the Lease for the claimant once it has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Claim {
    pub(super) identity: String,
    pub(super) priority: i32,
    pub(super) renewed: String,
}

#[derive(Clone)]
pub(super) struct Candidate {
    pub(super) identity: String,
    pub(super) priority: i32,
    pub(super) duration: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Write {
    Take,
    Renew,
    Claim,
    /// Gives up the Lease or the claim, whichever is ours.
    Withdraw,
}

impl Record {
    pub(super) fn read(lease: &Value, names: &Names) -> Self {
        let (spec, annotations) = (&lease["spec"], &lease["metadata"]["annotations"]);
        let holder = spec["holderIdentity"].as_str().filter(|identity| !identity.is_empty()).map(|identity| Holder {
            identity: identity.to_owned(),
            priority: json::text(&annotations[&names.priority]).parse().unwrap_or(0),
            renewed: json::text(&spec["renewTime"]).to_owned(),
            duration: spec["leaseDurationSeconds"].as_u64().filter(|seconds| *seconds > 0).map(Duration::from_secs),
        });
        Self { holder, claim: serde_json::from_str(json::text(&annotations[&names.claim])).ok() }
    }
}

impl Write {
    pub(super) fn apply(self, lease: &mut Value, me: &Candidate, names: &Names) {
        let Record { holder, claim } = Record::read(lease, names);
        let is_holder = holder.is_some_and(|holder| holder.identity == me.identity);
        let now = format!("{:.6}", time::now());
        let transitions = lease["spec"]["leaseTransitions"].as_i64().and_then(|count| i32::try_from(count).ok());
        let [priority_at, claim_at] = [&names.priority, &names.claim].map(|key| ["metadata", "annotations", key]);
        let mut set = |path: &[&str], value: Option<Value>| json::set(lease, path, value);
        match self {
            Self::Take => {
                let count = transitions.map_or(0, |count| count.saturating_add((!is_holder).into()));
                set(&["spec", "holderIdentity"], Some(json!(me.identity)));
                set(&["spec", "leaseDurationSeconds"], Some(json!(me.duration.as_millis().div_ceil(1000))));
                set(&["spec", "leaseTransitions"], Some(json!(count)));
                set(&["spec", "acquireTime"], Some(json!(now)));
                set(&["spec", "renewTime"], Some(json!(now)));
                set(&priority_at, Some(json!(me.priority.to_string())));
                set(&["metadata", "annotations", &names.shards], None);
                set(&["metadata", "labels", &names.shards], None);
                set(&claim_at, None);
            }
            Self::Renew => set(&["spec", "renewTime"], Some(json!(now))),
            Self::Claim => {
                let claim = Claim { identity: me.identity.clone(), priority: me.priority, renewed: now };
                set(&claim_at, Some(json!(json!(claim).to_string())));
            }
            Self::Withdraw => {
                if is_holder {
                    set(&["spec", "holderIdentity"], None);
                    set(&priority_at, None);
                }
                if claim.is_some_and(|claim| claim.identity == me.identity) {
                    set(&claim_at, None);
                }
            }
        }
    }
}
