//! The signs that an object came from a backup.

use super::document::{Document, Purpose};
use crate::object::{json, names::Names};
use serde_json::Value;

/// Velero puts it on everything that it restores.
pub(crate) const VELERO_LABEL: &str = "velero.io/restore-name";

pub(crate) fn is_restored(object: &Value, names: &Names) -> bool {
    velero_restore(object).is_some() || is_marked(object, names) || earlier_uid(object, names).is_some()
}

pub(crate) fn velero_restore(object: &Value) -> Option<&str> {
    object["metadata"]["labels"][VELERO_LABEL].as_str()
}

/// Whether someone has said so, by annotation.
pub(crate) fn is_marked(object: &Value, names: &Names) -> bool {
    object["metadata"]["annotations"][&names.restored].as_str().is_some_and(|value| value != "false")
}

/// The UID that the object had before, if its status came from a backup that was made after its creation.
pub(crate) fn earlier_uid(object: &Value, names: &Names) -> Option<String> {
    let document: Document = serde_json::from_str(object["status"][&names.operator].as_str()?).ok()?;
    if document.uid == json::text(&object["metadata"]["uid"]) {
        return Some(document.restored_from).filter(|uid| !uid.is_empty());
    }
    let records = || document.handlers.values();
    let is_creating = records().any(|record| record.run.as_ref().is_some_and(|run| run.purpose == Purpose::Create));
    (records().any(|record| record.created) || !is_creating).then_some(document.uid)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn each_sign_counts_but_a_creation_that_had_only_begun() {
        let names = Names::new("op").unwrap();
        let status = |uid: &str, rest: &str| json!({"status": {"op": format!(r#"{{"v":1,"uid":"{uid}"{rest}}}"#)}});
        let begun = r#","handlers":{"a":{"run":{"purpose":"create","key":"k","state":"running","started":"2030-01-01T00:00:00Z"}}}"#;
        for (mut object, expected) in [
            (json!({}), false),
            (json!({"metadata": {"labels": {VELERO_LABEL: "r"}}}), true),
            (json!({"metadata": {"annotations": {"op/restored": ""}}}), true),
            (json!({"metadata": {"annotations": {"op/restored": "false", "other/restored": "true"}}}), false),
            (status("new", r#","handlers":{"a":{"created":true}}"#), false),
            (status("new", r#","restored_from":"old""#), true),
            (status("old", r#","handlers":{"a":{"created":true}}"#), true),
            (status("old", ""), true),
            (status("old", begun), false),
            (json!({"status": {"op": "damaged"}}), false),
        ] {
            object["metadata"]["uid"] = "new".into();
            assert_eq!(is_restored(&object, &names), expected, "{object}");
        }
    }
}
