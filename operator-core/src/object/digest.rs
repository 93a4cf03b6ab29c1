//! JSON and digests that depend neither on hash order nor on the build.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::digest::{SHA256, digest as sha256};
use serde::{Serialize, Serializer, ser};
use serde_json::{Error, Value, value::Serializer as Plain};

/// 96 bits of SHA-256 over the salt and the canonical form of `value`.
pub(crate) fn digest(salt: &str, value: &Value) -> String {
    let mut bytes = Vec::with_capacity(256);
    bytes.extend(salt.as_bytes());
    bytes.push(0);
    write(value, &mut bytes);
    BASE64_URL_SAFE_NO_PAD.encode(&sha256(&SHA256, &bytes).as_ref()[..12])
}

/// 32 hex digits that stand for `parts`, fit for a name or a label.
pub(crate) fn fingerprint(parts: &[&str]) -> String {
    hex(&sha256(&SHA256, parts.join("\0").as_bytes()).as_ref()[..16])
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    let (mut text, digits) =
        (String::with_capacity(bytes.len() * 2), bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]));
    text.extend(digits.filter_map(|digit| char::from_digit(digit.into(), 16)));
    text
}

/// Members sorted, null members left out, 1.0 as 1, and strings by length so that no escaping rule matters.
fn write(value: &Value, out: &mut Vec<u8>) {
    let string = |text: &str, out: &mut Vec<u8>| {
        out.push(b'"');
        out.extend((text.len() as u64).to_be_bytes());
        out.extend(text.as_bytes());
    };
    match value {
        Value::Null => out.push(b'n'),
        Value::Bool(truth) => out.push(if *truth { b't' } else { b'f' }),
        Value::Number(number) => {
            let float = number.as_f64().unwrap_or_default();
            let whole = number.as_i128().or((float.fract() == 0.0 && float.abs() < 1e18).then_some(float as i128));
            out.push(if whole.is_some() { b'i' } else { b'd' });
            out.extend(whole.unwrap_or(float.to_bits().into()).to_be_bytes());
        }
        Value::String(text) => string(text, out),
        Value::Array(items) => {
            out.push(b'[');
            items.iter().for_each(|item| write(item, out));
            out.push(b']');
        }
        Value::Object(_) => {
            let mut members: Vec<_> = crate::object::json::members(value).collect();
            members.sort_unstable_by_key(|(key, _)| *key);
            out.push(b'{');
            for (key, member) in members {
                string(key, out);
                write(member, out);
            }
            out.push(b'}');
        }
    }
}

/// Like `serde_json::to_value`, but a hash set comes out sorted.
pub(crate) fn to_value<T: Serialize + ?Sized>(value: &T) -> Result<Value, Error> {
    value.serialize(Sorting(Plain))
}

/// Wraps serde_json's serializers, to see every nested value.
struct Sorting<S>(S);

struct Nested<'a, T: ?Sized>(&'a T);

impl<T: Serialize + ?Sized> Serialize for Nested<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Sorting(serializer))
    }
}

macro_rules! forward {
    (scalars: $($method:ident($($arg:ident: $type:ty),*))*) => {$(
        fn $method(self, $($arg: $type),*) -> Result<S::Ok, S::Error> {
            self.0.$method($($arg),*)
        }
    )*};
    (wrappers: $($method:ident($($arg:ident: $type:ty),*))*) => {$(
        fn $method<T: Serialize + ?Sized>(self, $($arg: $type,)* value: &T) -> Result<S::Ok, S::Error> {
            self.0.$method($($arg,)* &Nested(value))
        }
    )*};
    (compounds: $($method:ident($($arg:ident: $type:ty),*) -> $compound:ident)*) => {$(
        type $compound = Sorting<S::$compound>;
        fn $method(self, $($arg: $type),*) -> Result<Self::$compound, S::Error> {
            self.0.$method($($arg),*).map(Sorting)
        }
    )*};
    (parts: $($compound:ident { $($method:ident($($key:ident)?))* })*) => {$(
        impl<S: ser::$compound> ser::$compound for Sorting<S> {
            type Ok = S::Ok;
            type Error = S::Error;
            $(fn $method<T: Serialize + ?Sized>(&mut self, $($key: Name,)? value: &T) -> Result<(), S::Error> {
                self.0.$method($($key,)? &Nested(value))
            })*
            fn end(self) -> Result<S::Ok, S::Error> {
                self.0.end()
            }
        }
    )*};
}

type Name = &'static str;

impl<S: Serializer> Serializer for Sorting<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    forward!(scalars:
        serialize_bool(v: bool) serialize_char(v: char) serialize_str(v: &str) serialize_bytes(v: &[u8])
        serialize_i8(v: i8) serialize_i16(v: i16) serialize_i32(v: i32) serialize_i64(v: i64) serialize_i128(v: i128)
        serialize_u8(v: u8) serialize_u16(v: u16) serialize_u32(v: u32) serialize_u64(v: u64) serialize_u128(v: u128)
        serialize_f32(v: f32) serialize_f64(v: f64) serialize_none() serialize_unit() serialize_unit_struct(name: Name)
        serialize_unit_variant(name: Name, index: u32, variant: Name));
    forward!(wrappers:
        serialize_some() serialize_newtype_struct(name: Name)
        serialize_newtype_variant(name: Name, index: u32, variant: Name));
    forward!(compounds:
        serialize_seq(len: Option<usize>) -> SerializeSeq
        serialize_tuple(len: usize) -> SerializeTuple
        serialize_tuple_struct(name: Name, len: usize) -> SerializeTupleStruct
        serialize_tuple_variant(name: Name, index: u32, variant: Name, len: usize) -> SerializeTupleVariant
        serialize_map(len: Option<usize>) -> SerializeMap
        serialize_struct(name: Name, len: usize) -> SerializeStruct
        serialize_struct_variant(name: Name, index: u32, variant: Name, len: usize) -> SerializeStructVariant);

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<S::Ok, S::Error> {
        let items: Result<Vec<_>, _> = items.into_iter().map(|item| to_value(&item)).collect();
        let mut items = items.map_err(ser::Error::custom)?;
        // serde's data model has no sets: the collection's type is all that tells one from a list.
        if std::any::type_name::<I>().split('<').next().is_some_and(|name| name.ends_with("HashSet")) {
            items.sort_by_cached_key(|item| {
                let mut bytes = Vec::new();
                write(item, &mut bytes);
                bytes
            });
        }
        self.0.collect_seq(items)
    }
}

forward!(parts:
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(key) }
    SerializeStructVariant { serialize_field(key) });

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::json::{tests::any_json, without_nulls};
    use proptest::prelude::*;
    use serde_json::json;
    use std::collections::{HashMap, HashSet};

    #[test]
    fn hash_sets_are_sorted_at_any_depth_and_lists_are_not() {
        let nested = HashMap::from([("sets", Some(vec![(0..50).collect::<HashSet<u8>>()]))]);
        assert_eq!(to_value(&nested).unwrap(), json!({"sets": [(0..50).collect::<Vec<u8>>()]}));
        assert_eq!(to_value(&vec![2, 1]).unwrap(), json!([2, 1]));
    }

    #[test]
    fn the_salt_counts_and_the_spelling_of_a_number_does_not() {
        assert_eq!(digest("a", &json!(1)), digest("a", &json!(1.0)));
        assert_ne!(digest("a", &json!(1)), digest("b", &json!(1)));
        assert_ne!(digest("a", &json!(1)), digest("a", &json!(1.5)));
    }

    proptest! {
        #[test]
        fn digests_are_equal_just_when_the_values_are(a in any_json(), b in any_json()) {
            prop_assert_eq!(digest("uid", &a), digest("uid", &without_nulls(a.clone())));
            prop_assert_eq!(digest("uid", &a) == digest("uid", &b), without_nulls(a) == without_nulls(b));
        }
    }
}
