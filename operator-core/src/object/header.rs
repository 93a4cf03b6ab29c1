//! The parts of an object's `metadata` that say which version of which object a text is, borrowed from that text.

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::value::RawValue;
use std::{borrow::Cow, fmt};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Header<'a> {
    #[serde(borrow)]
    pub(super) name: Cow<'a, str>,
    pub(super) namespace: Option<&'a str>,
    #[serde(borrow)]
    pub(super) uid: Cow<'a, str>,
    #[serde(borrow)]
    pub(crate) resource_version: Cow<'a, str>,
    pub(super) deletion_timestamp: Option<&'a RawValue>,
    pub(super) finalizers: Option<&'a RawValue>,
    pub(super) labels: Option<&'a RawValue>,
    pub(super) managed_fields: Option<&'a RawValue>,
}

impl<'a> Header<'a> {
    /// Reads an object's text no further than the end of its metadata.
    pub(crate) fn peek(json: &'a str) -> Option<Self> {
        let mut found = None;
        // The parser complains of the members that are left unread.
        let _ = serde_json::Deserializer::from_str(json).deserialize_map(UntilMetadata(&mut found));
        found
    }
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum Member {
    Metadata,
    #[serde(other)]
    Other,
}

struct UntilMetadata<'a, 'b>(&'b mut Option<Header<'a>>);

impl<'a> Visitor<'a> for UntilMetadata<'a, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut members: M) -> Result<(), M::Error> {
        while let Some(member) = members.next_key()? {
            if let Member::Metadata = member {
                *self.0 = Some(members.next_value()?);
                break;
            }
            members.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}
