//! Reads JSON Schema 2020-12, as schemars writes it, into a [`Shape`].

use super::{
    defaults,
    error::{Path, SchemaError},
    shape::{Kind, LIMITS, Shape},
    union::union,
};
use crate::object::json::{items, members, text};
use serde_json::Value;

/// The server warns about any other format of a string.
const STRING_FORMATS: &str = "bsonobjectid cidr creditcard date date-time datetime duration email hexcolor \
    hostname ipv4 ipv6 isbn isbn10 isbn13 k8s-long-name k8s-short-name mac password rgbcolor ssn uri uuid uuid3 uuid4 \
    uuid5";

pub(in crate::crd) const BASE64: &str = "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$";

/// Each keyword, and the name that the server knows it by.
const EXTENSIONS: [(&str, &str); 5] = [
    ("x-kubernetes-embedded-resource", "x-kubernetes-embedded-resource"),
    ("x-kubernetes-list-map-keys", "x-kubernetes-list-map-keys"),
    ("x-kubernetes-list-type", "x-kubernetes-list-type"),
    ("x-kubernetes-map-type", "x-kubernetes-map-type"),
    ("x-kubernetes-struct-type", "x-kubernetes-map-type"),
];

pub(super) fn shape(root: &schemars::Schema) -> Result<Shape, SchemaError> {
    // The root's title is the name of the type, not a heading from its doc comment.
    let mut schema = root.clone();
    let name = schema.remove("title").unwrap_or_default();
    Reader { root, open: Vec::new() }.definition("#", text(&name), schema.as_value(), &Path::default(), false)
}

struct Reader<'a> {
    root: &'a schemars::Schema,
    /// The definitions being read, outermost first: the reference to each, and its name.
    open: Vec<(&'a str, &'a str)>,
}

impl<'a> Reader<'a> {
    /// `flattened` says that the schema adds members to an object that is declared around it.
    fn read(&mut self, schema: &'a Value, path: &Path, flattened: bool) -> Result<Shape, SchemaError> {
        let mut shape = keywords(schema);
        // They are not the user's words, and would take one pod template past the size that `kubectl apply` can store.
        if self.open.last().is_some_and(|(_, name)| is_built_in(name)) {
            shape.description = None;
        }
        self.read_children(&mut shape, schema, path)?;

        let adds_members = flattened || shape.kinds_but_null() == [Kind::Object];
        if let Some(reference) = schema["$ref"].as_str() {
            let name = reference.rsplit('/').next().unwrap_or(reference);
            let target = self
                .root
                .pointer(reference)
                .ok_or_else(|| SchemaError::UnknownReference { path: path.clone(), reference: reference.into() })?;
            shape.refine(self.definition(reference, name, target, path, adds_members)?);
        }
        for part in items(&schema["allOf"]) {
            shape.refine(self.read(part, path, adds_members)?);
        }
        for (keyword, exclusive) in [("oneOf", true), ("anyOf", false)] {
            if let Some(branches) = schema[keyword].as_array() {
                let branches = branches.iter().map(|branch| self.read(branch, path, adds_members));
                shape.refine(union(branches.collect::<Result<_, _>>()?, exclusive, path)?);
            }
        }

        shape.default = shape.default.take().and_then(|default| defaults::settle(&shape, default));
        if flattened { as_members(shape, schema, path) } else { Ok(shape) }
    }

    fn read_children(&mut self, shape: &mut Shape, schema: &'a Value, path: &Path) -> Result<(), SchemaError> {
        for (name, property) in members(&schema["properties"]) {
            shape.properties.insert(name.clone(), self.read(property, &path.field(name), false)?);
        }
        let others = [&schema["additionalProperties"], &schema["unevaluatedProperties"]];
        shape.closed = others.contains(&&Value::Bool(false));
        let patterned = members(&schema["patternProperties"]).map(|(_, values)| values);
        shape.others = self.read_any_of(others.into_iter().chain(patterned), &path.field("*"))?;
        if schema["x-kubernetes-preserve-unknown-fields"] == true && shape.can_be(Kind::Object) {
            shape.others.get_or_insert_with(|| Box::new(Shape::any()));
        }
        // Kubernetes has no schema for each position of a tuple.
        shape.items = self.read_any_of(items(&schema["prefixItems"]).iter().chain([&schema["items"]]), &path.item())?;
        Ok(())
    }

    fn read_any_of(
        &mut self,
        schemas: impl Iterator<Item = &'a Value>,
        path: &Path,
    ) -> Result<Option<Box<Shape>>, SchemaError> {
        let schemas = schemas.filter(|schema| !matches!(schema, Value::Null | Value::Bool(false)));
        let shapes = schemas.map(|schema| self.read(schema, path, false)).collect::<Result<Vec<_>, _>>()?;
        if shapes.is_empty() { Ok(None) } else { union(shapes, false, path).map(Box::new).map(Some) }
    }

    fn definition(
        &mut self,
        reference: &'a str,
        name: &'a str,
        schema: &'a Value,
        path: &Path,
        flattened: bool,
    ) -> Result<Shape, SchemaError> {
        if let Some((_, name)) = self.open.iter().find(|(open, _)| *open == reference) {
            return Err(SchemaError::Recursive { path: path.clone(), name: (*name).into() });
        }
        self.open.push((reference, name));
        let mut shape = self.read(schema, path, flattened)?;
        self.open.pop();
        // k8s-openapi declares its free-form types as objects without fields, which the server would empty.
        if is_built_in(name) && shape.kinds_but_null() == [Kind::Object] && shape.properties.is_empty() {
            shape.others = Some(Box::new(Shape::any()));
            if name.ends_with(".JSON") && !flattened {
                shape = Shape::any();
            }
        }
        Ok(shape)
    }
}

fn is_built_in(name: &str) -> bool {
    name.starts_with("io.k8s.")
}

/// All that a schema says without its subschemas.
fn keywords(schema: &Value) -> Shape {
    let values = schema.get("const").map(|value| vec![value.clone()]).or_else(|| schema["enum"].as_array().cloned());
    let prose: Vec<_> = ["title", "description"].iter().filter_map(|keyword| schema[keyword].as_str()).collect();
    let present = |keyword: &str| schema.get(keyword).filter(|value| !value.is_null()).cloned();
    let mut shape = Shape {
        description: (!prose.is_empty()).then(|| prose.join("\n\n")),
        default: present("default"),
        limits: LIMITS.iter().filter_map(|(keyword, _)| Some((*keyword, present(keyword)?))).collect(),
        required: items(&schema["required"]).iter().map(|name| text(name).to_owned()).collect(),
        unique: schema["uniqueItems"] == true,
        rules: items(&schema["x-kubernetes-validations"]).to_vec(),
        extensions: EXTENSIONS.iter().filter_map(|(keyword, known)| Some((*known, present(keyword)?))).collect(),
        ..Shape::of(kinds(schema, values.as_deref()))
    };
    shape.values = values.map(|values| values.into_iter().filter(|value| !value.is_null()).collect());
    if schema["nullable"] == true {
        shape.kinds.insert(Kind::Null);
    }
    read_format(&mut shape, text(&schema["format"]));
    shape
}

fn kinds(schema: &Value, values: Option<&[Value]>) -> Vec<Kind> {
    let named = |name: &Value| match text(name) {
        "null" => &[Kind::Null][..],
        "boolean" => &[Kind::Boolean],
        "integer" => &[Kind::Integer],
        "number" => &[Kind::Integer, Kind::Fraction],
        "string" => &[Kind::String],
        "array" => &[Kind::Array],
        "object" => &[Kind::Object],
        _ => &Kind::ALL,
    };
    match (&schema["type"], values) {
        _ if *schema == false => Vec::new(),
        _ if schema["x-kubernetes-int-or-string"] == true => vec![Kind::Integer, Kind::String],
        (Value::Array(names), _) => names.iter().flat_map(named).copied().collect(),
        (Value::Null, Some(values)) => values.iter().map(Kind::of).collect(),
        (Value::Null, None) if schema["properties"].is_object() || schema["required"].is_array() => vec![Kind::Object],
        (name, _) => named(name).to_vec(),
    }
}

fn read_format(shape: &mut Shape, format: &str) {
    match shape.kinds_but_null()[..] {
        // The server's `byte` format refuses an empty value.
        [Kind::String] if format == "byte" => shape.tighten("pattern", BASE64.into()),
        [Kind::String] => shape.format = STRING_FORMATS.split(' ').find(|known| *known == format),
        [Kind::Integer] => {
            shape.format = match format {
                "" => None,
                "int8" | "int16" | "int32" | "uint8" | "uint16" => Some("int32"),
                _ => Some("int64"),
            };
            // schemars leaves these bounds to the format, and a value beyond them could not be decoded.
            if format == "int32" {
                shape.tighten("minimum", i32::MIN.into());
                shape.tighten("maximum", i32::MAX.into());
            } else if format == "uint32" {
                shape.tighten("maximum", u32::MAX.into());
            }
        }
        _ => {}
    }
}

/// What serde makes of a value that is flattened into an object, where schemars describes it standing alone.
fn as_members(shape: Shape, schema: &Value, path: &Path) -> Result<Shape, SchemaError> {
    let object = Shape::of([Kind::Object]);
    if schema.as_object().is_some_and(serde_json::Map::is_empty) {
        // The `None` of a flattened `Option` of an enum.
        Ok(Shape { closed: true, ..object })
    } else if shape.is_any() && shape.limits.is_empty() {
        Ok(Shape { others: Some(Box::new(Shape::any())), ..object })
    } else if shape.can_be(Kind::Object) {
        Ok(Shape { kinds: object.kinds, ..shape })
    } else if let Some(unit_variants) = &shape.values {
        let member = Shape { description: shape.description.clone(), ..Shape::of([Kind::Null]) };
        let variants = unit_variants.iter().map(|name| Shape {
            properties: [(text(name).to_owned(), member.clone())].into(),
            required: [text(name).to_owned()].into(),
            ..object.clone()
        });
        union(variants.collect(), true, path)
    } else {
        Ok(object)
    }
}
