//! From schemars' JSON Schema to the structural schema that a CRD needs.
//!
//! A structural schema declares each field once, with one type, outside every `oneOf`; the server prunes and defaults
//! by that skeleton alone. So an enum becomes a skeleton wide enough for all its variants, and branches that only
//! validate.

mod defaults;
mod read;
mod shape;
#[cfg(test)]
mod tests;
mod union;
mod write;

use serde_json::Value;

/// The structural schema for what `schemars::schema_for!` gave. An error names the field and the cure.
pub(crate) fn structural(root: &schemars::Schema) -> Result<Value, String> {
    write::skeleton(&read::shape(root)?, &Path::default())
}

/// Where a field is, for messages: `spec.tree.children[]`.
#[derive(Default)]
struct Path(String);

impl Path {
    fn field(&self, name: &str) -> Self {
        Self(if self.0.is_empty() { name.to_owned() } else { format!("{}.{name}", self.0) })
    }

    fn item(&self) -> Self {
        Self(format!("{}[]", self.0))
    }
}

impl std::fmt::Display for Path {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.0.is_empty() { f.write_str("the top level") } else { write!(f, "`{}`", self.0) }
    }
}
