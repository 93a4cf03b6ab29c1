//! Returned values that a child does not have, although `managedFields` shows no other writer.
//!
//! A mutating webhook changes a value in our name, and an empty list has no owner whom others could take it from.

use super::drift::is_blank;
use crate::object::{digest::digest, json};
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub(super) struct Alterations {
    /// Of what the child has in those places.
    pub(super) digest: String,
    /// The first path with another value. `None` if others have only added to lists that were returned empty.
    pub(super) rewritten: Option<String>,
}

struct Altered<'a> {
    /// From the field outwards.
    path: Vec<&'a str>,
    live: &'a Value,
    is_addition: bool,
}

/// `None` if `live` has all of `body`, apart from the server's defaults and its own spelling.
pub(super) fn find(body: &Value, live: &Value) -> Option<Alterations> {
    let found = compare(body, live);
    let rewritten = found.iter().find(|altered| !altered.is_addition);
    (!found.is_empty()).then(|| Alterations {
        digest: digest("", &found.iter().map(|altered| altered.live.clone()).collect()),
        rewritten: rewritten.map(|altered| Vec::from_iter(altered.path.iter().rev().copied()).join(".")),
    })
}

fn compare<'a>(wanted: &'a Value, live: &'a Value) -> Vec<Altered<'a>> {
    let here = |is_addition| vec![Altered { path: Vec::new(), live, is_addition }];
    let theirs = json::items(live);
    match wanted {
        Value::Object(_) => {
            let member = |(key, wanted): (&'a String, &'a Value)| {
                let mut found = compare(wanted, &live[key]);
                found.iter_mut().for_each(|altered| altered.path.push(key));
                found
            };
            json::members(wanted).flat_map(member).collect()
        }
        Value::Array(items) if items.is_empty() && !theirs.is_empty() => here(true),
        // Others add items and change their order, so each of ours is held against the one most like it.
        Value::Array(items) => {
            let item = |(at, wanted): (usize, &'a Value)| {
                let in_place = theirs.get(at).map(|live| compare(wanted, live)).filter(Vec::is_empty);
                let nearest = || theirs.iter().map(|live| compare(wanted, live)).min_by_key(Vec::len);
                in_place.or_else(nearest).unwrap_or_else(|| here(false))
            };
            items.iter().enumerate().flat_map(item).collect()
        }
        _ if is_same_scalar(wanted, live) => Vec::new(),
        _ => here(false),
    }
}

fn is_same_scalar(wanted: &Value, live: &Value) -> bool {
    // The server leaves blank values out, and gives those that are no flag a default.
    wanted == live
        || is_blank(wanted) && (live.is_null() || !wanted.is_boolean())
        || quantity(wanted).zip(quantity(live)).is_some_and(|(a, b)| (a - b).abs() <= a.abs() * 1e-12)
}

/// The server stores `0.5` as `500m`.
fn quantity(value: &Value) -> Option<f64> {
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let Some(text) = value.as_str() else { return value.as_f64() };
    let number = text.trim_end_matches(char::is_alphabetic);
    let power =
        |suffixes: &[&str]| (0..).zip(suffixes).find(|(_, suffix)| **suffix == &text[number.len()..]).map(|(at, _)| at);
    let factor = power(&DECIMAL).map(|at| 1000_f64.powi(at - 3)).or(power(&BINARY).map(|at| 1024_f64.powi(at)))?;
    Some(number.parse::<f64>().ok()? * factor)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn what_the_server_does_is_no_alteration_and_what_a_webhook_does_is() {
        let (same, added, at) = (None, Some(None), |path: &str| Some(Some(path.to_owned())));
        for (wanted, live, expected) in [
            (json!(["0.5", "1024Mi", 1000, "1e3", "0.5Gi"]), json!(["500m", "1Gi", "1k", "1k", "512Mi"]), same.clone()),
            (json!({"on": false, "text": "", "list": [], "map": {}}), Value::Null, same.clone()),
            (json!({"protocol": "", "targetPort": 0}), json!({"protocol": "TCP", "targetPort": 80}), same.clone()),
            (json!([{"name": "a"}]), json!([{"name": "sidecar"}, {"name": "a", "more": 1}]), same),
            (json!([{"name": "a", "image": "x"}]), json!([{"name": "b"}, {"name": "a", "image": "y"}]), at("f.image")),
            (json!({"privileged": false}), json!({"privileged": true}), at("f.privileged")),
            (json!("1Gi"), json!("1G"), at("f")),
            (json!(["a"]), Value::Null, at("f")),
            (json!([]), json!([{}]), added),
        ] {
            let found = find(&json!({"f": wanted}), &json!({"f": live}));
            assert_eq!(found.map(|found| found.rewritten), expected, "{wanted} {live}");
        }
    }
}
