//! Helpers for the metadata of objects that you create: names, hashes, and for a raw client labels and owners.

use crate::{
    error::{Error, Result},
    object::{
        bookkeeping::{is_tracking_key, users_entries},
        digest::{self, fingerprint, to_value},
        json,
    },
};
use kube::{Resource, ResourceExt, core::OwnerRefExt};
use serde::{Serialize, de::DeserializeOwned};
use std::collections::BTreeMap;

/// Makes `owner` the controller of `child`, so that the child goes with it, and gives the child its namespace.
///
/// Fails if the child has another controller, or lies where an owner reference cannot reach.
pub fn set_owner<O: Resource<DynamicType = ()>, T: Resource<Scope: 'static>>(child: &mut T, owner: &O) -> Result<()> {
    let is_namespaced =
        std::any::TypeId::of::<T::Scope>() != std::any::TypeId::of::<kube::core::ClusterResourceScope>();
    let namespace = child.namespace().or(owner.namespace()).filter(|_| is_namespaced);
    if owner.uid().is_none() || owner.namespace().is_some_and(|own| Some(own) != namespace) {
        return Err(Error::permanent(format_args!(
            "{} cannot own {}: an owner must be stored, and be cluster-scoped or in its child's namespace. Use `Children`",
            owner.name_any(),
            child.name_any()
        )));
    }
    child.set_controller_reference(owner, &()).map_err(Error::permanent)?;
    child.meta_mut().namespace = namespace;
    Ok(())
}

/// Takes `owner` out of the owner references of `child`.
pub fn remove_owner(child: &mut impl Resource, owner: &impl Resource) {
    child.owner_references_mut().retain(|reference| Some(&reference.uid) != owner.meta().uid.as_ref());
}

/// Adds labels to `object` and to its pod and job templates. Values that are there stay, and the SDK's own labels
/// are left out, as on the object itself are those by which a deployment tool would prune it. So `parent.labels()` can be passed as it is.
pub fn add_labels<T: Resource + Serialize + DeserializeOwned>(
    object: &mut T,
    labels: &BTreeMap<String, String>,
) -> Result<()> {
    const PLACES: [&[&str]; 4] =
        [&[], &["spec", "template"], &["spec", "jobTemplate"], &["spec", "jobTemplate", "spec", "template"]];
    let (mut value, labels) = (to_value(object)?, users_entries(&to_value(labels)?));
    for place in PLACES {
        if json::get(&value, place).is_some_and(serde_json::Value::is_object) {
            let path = [place, &["metadata", "labels"]].concat();
            let mut merged = json::get(&value, &path).cloned().unwrap_or_default();
            let mut added = labels.clone();
            // A selector may rely on them in a template, where no tool looks.
            added.retain(|key, _| !place.is_empty() || !is_tracking_key(key));
            json::fill(&mut merged, &added.into());
            json::set(&mut value, &path, Some(merged).filter(|merged| !merged.is_null()));
        }
    }
    *object = T::deserialize(value)?;
    Ok(())
}

/// A hash of `value` that is the same in every process and release: 16 characters, for an annotation.
///
/// In a pod template, it rolls the pods when the value changes. Pass an object's data and not the object, whose
/// metadata changes with each write. Whoever can read the hash can test guesses of the value against it.
///
/// ```
/// let settings = std::collections::HashMap::from([("shared_buffers", "1GB"), ("max_connections", "100")]);
/// assert_eq!(operator_core::meta::digest(&settings), "nR9SG_mzMKqNFMsU");
/// ```
///
/// # Panics
///
/// If `value` has no JSON form, like a map whose keys are structs. In a handler, that fails the attempt.
#[track_caller]
pub fn digest(value: &(impl Serialize + ?Sized)) -> String {
    digest::digest("", &to_value(value).expect("`meta::digest` takes a value that can be written as JSON"))
}

/// Joins `parts` into a name that any kind accepts, and that is the same each time.
///
/// Where they do not fit as they are, they are cleaned and shortened. A digest is added then, and also when a part after
/// the first has a dash, so that two lists of the same length never give the same name.
///
/// ```
/// assert_eq!(operator_core::meta::name(&["main", "backup"]), "main-backup");
/// assert_eq!(operator_core::meta::name(&["main", "Köln/Süd"]), "main-k-ln-s-d-d5a5800b");
/// ```
pub fn name(parts: &[&str]) -> String {
    // CronJobs and StatefulSets add a suffix of up to 11 characters to make a label of 63.
    const LONGEST: usize = 52;
    let joined = parts.join("-");
    let clean: String =
        joined.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' }).collect();
    let clean = clean.trim_start_matches(|c: char| !c.is_ascii_alphabetic()).trim_end_matches('-');
    let is_ambiguous = parts.iter().skip(1).any(|part| part.contains('-'));
    if clean == joined && !is_ambiguous && (1..=LONGEST).contains(&clean.len()) {
        return joined;
    }
    let stem = if clean.is_empty() { "x" } else { &clean[..clean.len().min(LONGEST - 9)] };
    format!("{stem}-{}", &fingerprint(parts)[..8])
}

#[cfg(test)]
mod tests {
    use super::*;
    use k8s_openapi::api::{
        batch::v1::CronJob,
        core::v1::{ConfigMap, Namespace},
    };
    use proptest::prelude::*;
    use serde_json::{from_value, json};

    #[test]
    fn labels_reach_the_templates_and_keep_what_is_there() {
        let spec = json!({"schedule": "* * * * *", "jobTemplate": {"spec": {"template": {"metadata": {"labels": {"app": "own"}}}}}});
        let mut job: CronJob = from_value(json!({"metadata": {}, "spec": spec})).unwrap();
        let labels = [("app", "db"), ("tier", "a"), ("op/operator-core.parent", "x")]
            .map(|(key, value)| (key.into(), value.into()));
        add_labels(&mut job, &labels.into()).unwrap();
        let job = to_value(&job).unwrap();
        assert_eq!(job["metadata"]["labels"], json!({"app": "db", "tier": "a"}));
        assert_eq!(
            job["spec"]["jobTemplate"]["spec"]["template"]["metadata"]["labels"],
            json!({"app": "own", "tier": "a"})
        );
    }

    #[test]
    fn an_owner_is_set_only_where_it_can_reach() {
        let owner =
            |uid| from_value::<ConfigMap>(json!({"metadata": {"name": "o", "namespace": "ns", "uid": uid}})).unwrap();
        let mut child = ConfigMap::default();
        set_owner(&mut child, &owner("1")).unwrap();
        assert_eq!((child.namespace().as_deref(), &*child.owner_references()[0].uid), (Some("ns"), "1"));
        assert!(set_owner(&mut child, &owner("2")).is_err());
        assert!(set_owner(&mut Namespace::default(), &owner("1")).is_err());
        remove_owner(&mut child, &owner("1"));
        assert!(child.owner_references().is_empty());
    }

    #[test]
    fn a_dash_that_moves_between_the_parts_changes_the_name() {
        assert_eq!([name(&["team-a", "db"]), name(&["team", "a-db"])], ["team-a-db", "team-a-db-827c9844"]);
    }

    proptest! {
        #[test]
        fn names_are_valid_and_stay_apart(a in ".{0,70}", b in ".{0,70}") {
            let made = name(&[&a]);
            prop_assert!(made.len() <= 52 && made.starts_with(|c: char| c.is_ascii_lowercase()) && !made.ends_with('-'));
            prop_assert!(made.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')));
            prop_assert_eq!(made == name(&[&b]), a == b);
        }
    }
}
