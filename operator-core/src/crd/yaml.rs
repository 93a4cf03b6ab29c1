//! Objects as a YAML stream for `kubectl apply`.

use crate::{
    error::{OperatorError, fatal},
    object::json::text,
};
use serde::{Serialize, Serializer};
use serde_json::Value;

/// One document for each object. The same objects give the same bytes, whatever order their maps are in.
pub(crate) fn to_yaml(objects: &[Value]) -> Result<String, OperatorError> {
    let documents = objects.iter().map(|object| {
        // Folding would rewrap a whole description, and so its diff, when one word changes.
        let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
        let sorted = Sorted { value: object, first: &["apiVersion", "kind", "metadata"] };
        serde_saphyr::to_string_with_options(&sorted, options).map_err(|error| {
            let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
            fatal!("cannot write {kind} `{name}` as YAML: {error}")
        })
    });
    Ok(documents.collect::<Result<Vec<_>, _>>()?.join("---\n"))
}

/// Serialises members by name, after those in `first`.
struct Sorted<'a> {
    value: &'a Value,
    first: &'a [&'a str],
}

impl Serialize for Sorted<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let nested = |value| Sorted { value, first: &[] };
        match self.value {
            Value::Object(members) => {
                let mut members: Vec<_> = members.iter().collect();
                members.sort_by_key(|(key, _)| (!self.first.contains(&key.as_str()), *key));
                serializer.collect_map(members.into_iter().map(|(key, member)| (key, nested(member))))
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(nested)),
            // kubectl takes a tab at the start of a block scalar for indentation, and refuses the file.
            // A Helm template needs an escape for the other text, which only double quotes allow.
            Value::String(text) if text.contains('\t') || text.contains("<no value>") => {
                serde_saphyr::DoubleQuoted(text).serialize(serializer)
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    #[test]
    fn each_document_starts_with_what_it_is() {
        let data = json!({"z": "1", "kind": "b", "a": "one\n---\ntwo"});
        let objects = [
            json!({"data": data, "metadata": {}, "kind": "A", "apiVersion": "v1"}),
            json!({"items": [{"b": 1.5, "a": null}, []], "kind": "B"}),
        ];
        let expected = "apiVersion: v1\nkind: A\nmetadata: {}\n\
                        data:\n  a: |-\n    one\n    ---\n    two\n  kind: b\n  z: \"1\"\n\
                        ---\nkind: B\nitems:\n- a: null\n  b: 1.5\n- []\n";
        assert_eq!(to_yaml(&objects).unwrap(), expected);
        assert_eq!(to_yaml(&[]).unwrap(), "");
    }

    #[test]
    fn what_yaml_1_1_reads_as_something_else_is_quoted() {
        let words = "yes No on OFF y n ~ null 1e3 0644 0x1F 1_000 1:30 2024-01-02 << = .inf";
        for word in words.split(' ').chain(["", " a", "a ", "a: b", "a #b"]) {
            assert_eq!(to_yaml(&[json!({word: word})]).unwrap(), format!("\"{word}\": \"{word}\"\n"));
        }
    }

    #[test]
    fn text_with_a_tab_is_no_block_scalar() {
        assert_eq!(to_yaml(&[json!({"a": "\tb\nc"})]).unwrap(), "a: \"\\tb\\nc\"\n");
    }

    proptest! {
        #[test]
        fn any_text_is_read_back(text in "[-a1:#'\"\\\\ \t\r\n\u{0}\u{85}\u{2028}é]{0,8}") {
            let object = json!({"map": {&text: text}, "list": [text]});
            let yaml = to_yaml(std::slice::from_ref(&object)).unwrap();
            prop_assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), object);
        }
    }
}
