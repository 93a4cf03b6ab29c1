//! Where a Kopf operator kept its state, for taking over from it.

use crate::object::json;
use base64::{Engine, prelude::BASE64_STANDARD};
use blake2::{Blake2b, Digest, digest::consts::U4};
use serde_json::Value;

/// The settings of the Kopf operator to take over from, where they differ from Kopf's defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct Kopf {
    prefix: String,
    pub(crate) finalizer: String,
    /// Our ids with Kopf's.
    ids: Vec<(String, String)>,
}

impl Default for Kopf {
    fn default() -> Self {
        Self {
            prefix: "kopf.zalando.org".into(),
            finalizer: "kopf.zalando.org/KopfFinalizerMarker".into(),
            ids: Vec::new(),
        }
    }
}

impl Kopf {
    /// The prefix of its annotations.
    pub fn prefix(mut self, prefix: &str) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// Its finalizer.
    pub fn finalizer(mut self, finalizer: &str) -> Self {
        self.finalizer = finalizer.into();
        self
    }

    /// Says that our handler or step `ours`, like `provision` or `provision/claim`, had the id `theirs` in Kopf.
    pub fn id(mut self, ours: &str, theirs: &str) -> Self {
        self.ids.push((ours.into(), theirs.into()));
        self
    }

    pub(crate) fn their_id<'a>(&'a self, ours: &'a str) -> &'a str {
        self.ids.iter().find(|(known, _)| known == ours).map_or(ours, |(_, theirs)| theirs)
    }

    pub(crate) fn our_id(&self, theirs: &str) -> Option<&str> {
        self.ids.iter().find(|(_, known)| known == theirs).map(|(ours, _)| &**ours)
    }

    pub(crate) fn is_its_key(&self, key: &str) -> bool {
        key.split_once('/').is_some_and(|(prefix, _)| prefix == self.prefix)
    }

    pub(crate) fn has_traces(&self, object: &Value) -> bool {
        json::members(&object["metadata"]["annotations"]).any(|(key, _)| self.is_its_key(key))
            || object["status"]["kopf"].is_object()
    }

    /// The text of the essence that Kopf last handled.
    pub(crate) fn last_handled<'a>(&self, object: &'a Value) -> Option<&'a str> {
        const KEY: &str = "last-handled-configuration";
        self.annotation(object, KEY).or(object["status"]["kopf"][KEY].as_str())
    }

    /// A handler's record, which exists only while a cycle is unfinished.
    pub(crate) fn progress(&self, object: &Value, id: &str) -> Option<Value> {
        match self.annotation(object, id) {
            Some(text) => serde_json::from_str(text).ok(),
            None => json::get(object, &["status", "kopf", "progress", id]).cloned(),
        }
    }

    fn annotation<'a>(&self, object: &'a Value, id: &str) -> Option<&'a str> {
        let metadata = &object["metadata"];
        // A Deployment copies its annotations to its ReplicaSets, so those have keys of their own.
        let is_inherited = object["kind"] == "ReplicaSet"
            && json::items(&metadata["ownerReferences"]).iter().any(|owner| owner["kind"] == "Deployment");
        let names = self.names(&format!("{id}{}", if is_inherited { "-ofDRS" } else { "" }));
        names.iter().find_map(|name| metadata["annotations"][format!("{}/{name}", self.prefix)].as_str())
    }

    /// The annotation's name in Kopf's second and first format.
    fn names(&self, id: &str) -> [String; 2] {
        let safe = id.replace('/', ".").replace(['<', '>'], "_");
        let fit = |limit: usize, hashed: &str| {
            if safe.chars().count() <= limit {
                return safe.clone();
            }
            let hash = BASE64_STANDARD.encode(Blake2b::<U4>::digest(hashed)).replace('+', "-").replace('/', ".");
            let suffix = format!("-{hash}");
            let suffix = suffix.trim_end_matches(['=', '-', '.']);
            safe.chars().take(limit.saturating_sub(suffix.len())).chain(suffix.chars()).collect()
        };
        [fit(63, id), fit(62usize.saturating_sub(self.prefix.len()), &safe)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_derived_as_kopf_does() {
        let (kopf, b) = (Kopf::default(), |count| "b".repeat(count));
        assert_eq!(kopf.names("outer.<locals>.inner"), ["outer._locals_.inner"; 2]);
        assert_eq!(kopf.names(&"a".repeat(47)), ["a".repeat(47), "a".repeat(39) + "-L2I79Q"]);
        assert_eq!(
            kopf.names(&format!("create_fn/{}", b(60))),
            [format!("create_fn.{}-HicFNw", b(46)), format!("create_fn.{}-lUqu6A", b(29))]
        );
        let long = kopf.prefix("a-very-long-operator-name.subdomain.example.com");
        assert_eq!(long.names("last-handled-configuration")[1], "last-han-a.A3qw");
    }
}
