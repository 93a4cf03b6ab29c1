//! A cluster has one definition of a CRD, so the tests that disagree on it take turns.

use crate::{
    error::{OperatorError, fatal},
    object::json,
    testing::polling::Polling,
};
use parking_lot::Mutex;
use serde_json::Value;
use std::time::Duration;

static CLAIMS: Mutex<Vec<Claim>> = Mutex::new(Vec::new());
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// One test's claims. Dropping it lets the others in.
pub(super) struct CrdLock {
    cluster: String,
    test: String,
}

struct Claim {
    cluster: String,
    test: String,
    crd: String,
    /// `None` agrees with nobody: the CRD's one conversion webhook leads to this test.
    definition: Option<Value>,
}

impl Claim {
    fn conflicts_with(&self, other: &Self) -> bool {
        (&self.cluster, &self.crd) == (&other.cluster, &other.crd)
            && self.test != other.test
            && (self.definition.is_none() || self.definition != other.definition)
    }
}

impl CrdLock {
    pub(super) fn new(cluster: String, test: String) -> Self {
        Self { cluster, test }
    }

    /// Waits until no other test has these CRDs in another form, or has the `converted` ones at all.
    pub(super) async fn take(&self, definitions: &[Value], converted: &[String]) -> Result<(), OperatorError> {
        let defined =
            definitions.iter().map(|crd| (json::text(&crd["metadata"]["name"]), Some(without_default_status(crd))));
        let mut wanted: Vec<_> = defined
            .chain(converted.iter().map(|crd| (crd.as_str(), None)))
            .map(|(crd, definition)| Claim {
                cluster: self.cluster.clone(),
                test: self.test.clone(),
                crd: crd.into(),
                definition,
            })
            .collect();
        let mut polling = Polling::within(LONGEST_WAIT);
        loop {
            let Err(crd) = self.exchange(&mut wanted) else { return Ok(()) };
            if !polling.again().await {
                return Err(fatal!(
                    "another Harness has {crd} with another schema, or converts it. Drop that one first"
                ));
            }
        }
    }

    /// Takes all claims or none, and holds no definition while it waits, so that two tests cannot block each other.
    fn exchange(&self, wanted: &mut Vec<Claim>) -> Result<(), String> {
        let mut claims = CLAIMS.lock();
        // A conversion webhook stays until its test ends.
        claims.retain(|claim| claim.test != self.test || claim.definition.is_none());
        if let Some(claim) = wanted.iter().find(|claim| claims.iter().any(|other| claim.conflicts_with(other))) {
            return Err(claim.crd.clone());
        }
        claims.append(wanted);
        Ok(())
    }
}

/// Only tools read that default, so it is no reason to wait.
fn without_default_status(crd: &Value) -> Value {
    let mut crd = crd.clone();
    for version in crd.pointer_mut("/spec/versions").and_then(Value::as_array_mut).into_iter().flatten() {
        json::set(version, &["schema", "openAPIV3Schema", "properties", "status", "default"], None);
    }
    crd
}

impl Drop for CrdLock {
    fn drop(&mut self) {
        CLAIMS.lock().retain(|claim| claim.test != self.test);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;
    use serde_json::json;

    #[tokio::test]
    async fn tests_share_a_crd_only_if_they_agree_on_it_and_none_converts_it() {
        let crd_lock = |cluster: &str, test: &str| CrdLock::new(cluster.into(), test.into());
        let gets = |crd_lock: &CrdLock, schema: u32, converted: &[String]| {
            crd_lock.take(&[json!({"metadata": {"name": "crd"}, "spec": schema})], converted).now_or_never().is_some()
        };
        let (first, second, converted) = (crd_lock("here", "first"), crd_lock("here", "second"), ["crd".to_owned()]);
        assert!(gets(&first, 1, &[]) && gets(&second, 1, &[]));
        assert!(gets(&crd_lock("there", "third"), 2, &converted));
        assert!(!gets(&second, 2, &[]) && !gets(&second, 1, &converted));
        assert!(gets(&first, 2, &converted), "the second holds nothing while it waits");
        assert!(gets(&first, 2, &[]) && !gets(&second, 2, &[]));
        drop(first);
        assert!(gets(&second, 1, &[]));
    }
}
