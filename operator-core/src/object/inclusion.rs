//! Whether a JSON text has all of a value. It is read as a stream, as a tree of it would cost several times as much.

use super::json;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// The text's maps may have further members, but its lists no further items. A key with an escape gives false.
pub(super) fn includes(text: &str, part: &Value) -> bool {
    Part(part).deserialize(&mut serde_json::Deserializer::from_str(text)).is_ok()
}

/// Fails at the first difference.
struct Part<'a>(&'a Value);

fn require<E: Error>(is_same: bool) -> Result<(), E> {
    if is_same { Ok(()) } else { Err(E::custom("it differs")) }
}

impl<'de> DeserializeSeed<'de> for Part<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Part<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        require(self.0.is_null())
    }

    fn visit_bool<E: Error>(self, found: bool) -> Result<(), E> {
        require(*self.0 == found)
    }

    fn visit_i64<E: Error>(self, found: i64) -> Result<(), E> {
        require(*self.0 == found)
    }

    fn visit_u64<E: Error>(self, found: u64) -> Result<(), E> {
        require(*self.0 == found)
    }

    fn visit_f64<E: Error>(self, found: f64) -> Result<(), E> {
        require(self.0.is_f64() && *self.0 == found)
    }

    fn visit_str<E: Error>(self, found: &str) -> Result<(), E> {
        require(*self.0 == found)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut found: A) -> Result<(), A::Error> {
        for item in json::items(self.0) {
            require(found.next_element_seed(Part(item))?.is_some())?;
        }
        require(self.0.is_array() && found.next_element::<IgnoredAny>()?.is_none())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut found: A) -> Result<(), A::Error> {
        let mut matched = 0;
        while let Some(key) = found.next_key::<&str>()? {
            match &self.0[key] {
                Value::Null => found.next_value::<IgnoredAny>().map(drop)?,
                member => found.next_value_seed(Part(member)).map(|()| matched += 1)?,
            }
        }
        require(self.0.is_object() && matched == json::members(self.0).count())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::json::tests::any_json;
    use proptest::prelude::*;
    use serde_json::json;

    fn tree_includes(whole: &Value, part: &Value) -> bool {
        match (whole, part) {
            (Value::Object(_), Value::Object(_)) => json::members(part).all(|(key, it)| tree_includes(&whole[key], it)),
            (Value::Array(whole), Value::Array(part)) => {
                whole.len() == part.len() && whole.iter().zip(part).all(|(whole, part)| tree_includes(whole, part))
            }
            _ => whole == part,
        }
    }

    proptest! {
        #[test]
        fn the_stream_gives_what_the_tree_would(whole in any_json(), part in any_json()) {
            prop_assert!(includes(&whole.to_string(), &whole));
            for (whole, part) in [(&whole, &part), (&whole["a"], &part["a"]), (&whole["b"], &part["b"])] {
                prop_assert_eq!(includes(&whole.to_string(), part), tree_includes(whole, part));
            }
        }
    }

    #[test]
    fn a_default_may_be_added_but_no_item() {
        let sent = json!({"ports": [{"port": 80}]});
        assert!(includes(r#"{"ports":[{"port":80,"protocol":"TCP"}],"type":"ClusterIP"}"#, &sent));
        for stored in [r#"{"ports":[{"port":80},{"port":81}]}"#, r#"{"ports":[{"port":81}]}"#, r#"{"ports":[]}"#, "{}"]
        {
            assert!(!includes(stored, &sent), "{stored}");
        }
    }
}
