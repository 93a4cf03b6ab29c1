//! The data of a ConfigMap or Secret, and the digest that stands for it where no handler reads it.

use super::digest::digest;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

const FIELDS: [&str; 2] = ["data", "binaryData"];
/// Less is not worth the request that a change then costs.
const SHORTEST: usize = 512;

/// The JSON of an object, with a digest in the place of long data. `None` if it has none.
pub(super) fn replace(json: &str) -> Option<String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Fields<'a> {
        #[serde(borrow)]
        data: Option<&'a RawValue>,
        binary_data: Option<&'a RawValue>,
    }
    let Fields { data, binary_data } = serde_json::from_str(json).ok()?;
    let mut long: Vec<_> = data.into_iter().chain(binary_data).map(RawValue::get).collect();
    long.retain(|field| field.len() >= SHORTEST);
    long.sort_by_key(|field| field.as_ptr());
    let (mut text, mut copied) = (String::new(), 0);
    for field in &long {
        let start = field.as_ptr().addr() - json.as_ptr().addr();
        text.extend([&json[copied..start], "\"", &digest("", &serde_json::from_str(field).ok()?), "\""]);
        copied = start + field.len();
    }
    (copied > 0).then(|| text + &json[copied..])
}

/// Replaces each digest in `cached` with the data of `wanted`. False if that is not the data which it stands for.
pub(crate) fn restore(cached: &mut Value, wanted: &Value) -> bool {
    FIELDS.into_iter().all(|field| match cached[field].as_str() {
        Some(known) if known == digest("", &wanted[field]) => {
            cached[field] = wanted[field].clone();
            true
        }
        known => known.is_none(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn long_data_comes_back_only_from_the_same_data() {
        let long = json!({"a": "<".repeat(SHORTEST), "b": "2"});
        for whole in [
            json!({"binaryData": long, "data": long, "metadata": {"data": long}}),
            json!({"binaryData": {"short": "MQ=="}, "data": long}),
        ] {
            // As the API server writes it.
            let replaced = replace(&whole.to_string().replace('<', "\\u003c")).unwrap();
            let mut cached: Value = serde_json::from_str(&replaced).unwrap();
            assert!(cached["data"].is_string());
            let mut other = whole.clone();
            other["data"]["b"] = "3".into();
            assert!(!restore(&mut cached.clone(), &other) && !restore(&mut cached.clone(), &json!({})));
            assert!(restore(&mut cached, &whole));
            assert_eq!(cached, whole);
        }
        assert_eq!(replace(r#"{"data":{"short":"1"}}"#), None);
    }
}
