//! A field as users name it: `status.id` of any kind, `Job.spec`, the whole kind `Job`, or `fake.calls`.

use crate::{
    error::{OperatorError, fatal},
    object::json,
};

pub(super) struct Field {
    pub(super) text: String,
    kind: Option<String>,
    pub(super) keys: Vec<String>,
}

impl Field {
    pub(super) fn parse_all(texts: &[String]) -> Result<Vec<Self>, OperatorError> {
        texts.iter().map(|text| Self::parse(text)).collect()
    }

    fn parse(text: &str) -> Result<Self, OperatorError> {
        let mut keys = json::parse_path(text).filter(|keys| !keys.is_empty()).ok_or_else(|| {
            fatal!("{text:?} is no field. Write it like spec.size, Database.spec.size or metadata.labels[\"a.b/c\"]")
        })?;
        let kind = keys[0].starts_with(char::is_uppercase).then(|| keys.remove(0));
        Ok(Self { text: text.into(), kind, keys })
    }

    pub(super) fn is_of(&self, kind: &str) -> bool {
        self.kind.as_ref().is_none_or(|own| own == kind)
    }

    /// Whether the field at `keys` is this one, or inside it. No keys stand for a whole object.
    pub(super) fn covers(&self, kind: &str, keys: &[String]) -> bool {
        self.is_of(kind) && keys.starts_with(&self.keys)
    }
}
