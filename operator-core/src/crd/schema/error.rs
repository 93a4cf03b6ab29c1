//! Why a type cannot be described in a CRD, and where.

#[derive(Debug, thiserror::Error)]
pub(crate) enum SchemaError {
    #[error("{path} refers to `{reference}`, which is not in the schema; correct its `JsonSchema` impl")]
    UnknownReference { path: Path, reference: String },
    #[error(
        "{path} makes the type `{name}` contain itself, which a CRD cannot express; put \
         `#[schemars(with = \"serde_json::Value\")]` on that field to store it unchecked"
    )]
    Recursive { path: Path, name: String },
    #[error(
        "{0} has values of several JSON types, and the server runs no CEL rule on or inside such a field; give it a \
         single type (an enum gets one from `#[serde(tag = \"type\")]`), or remove the rule"
    )]
    RuleOnUntyped(Path),
    #[error(
        "{0} has a CEL rule for only some of the variants that share it, and the server would apply it to all; give \
         each variant the same rule or a field name of its own, or move the rule to the struct around the enum"
    )]
    RuleOfOneVariant(Path),
}

/// Where a field is, for messages: `spec.tree.children[]`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Path(String);

impl Path {
    pub(super) fn field(&self, name: &str) -> Self {
        Self(if self.0.is_empty() { name.to_owned() } else { format!("{}.{name}", self.0) })
    }

    pub(super) fn item(&self) -> Self {
        Self(format!("{}[]", self.0))
    }
}

impl std::fmt::Display for Path {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.0.is_empty() { f.write_str("the top level") } else { write!(f, "`{}`", self.0) }
    }
}
