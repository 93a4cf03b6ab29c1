//! From schemars' JSON Schema to the structural schema that a CRD needs.
//!
//! A structural schema declares each field once, with one type, outside every `oneOf`; the server prunes and defaults
//! by that skeleton alone. So an enum becomes a skeleton wide enough for all its variants, and branches that only
//! validate.

mod defaults;
mod error;
pub(super) mod read;
mod shape;
#[cfg(test)]
mod tests;
mod union;
mod write;

use error::{Path, SchemaError};
use serde_json::Value;

/// The structural schema for what `schemars::schema_for!` gave.
pub(crate) fn structural(root: &schemars::Schema) -> Result<Value, SchemaError> {
    write::skeleton(&read::shape(root)?, &Path::default())
}
