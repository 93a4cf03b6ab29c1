//! Writes a [`Shape`] in the part of OpenAPI v3 that the API server accepts.

use super::{
    error::{Path, SchemaError},
    shape::{Choice, Kind, Shape},
};
use crate::text::listing;
use serde_json::{Map, Value, json};

type Schema = Map<String, Value>;

const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";

/// How a skeleton states the kinds of its values.
enum Declared {
    Type(&'static str),
    IntOrString,
    Untyped,
}

fn declared(shape: &Shape) -> Declared {
    match shape.kinds_but_null()[..] {
        [Kind::Boolean] => Declared::Type("boolean"),
        [Kind::Integer] => Declared::Type("integer"),
        [Kind::Fraction] | [Kind::Integer, Kind::Fraction] => Declared::Type("number"),
        [Kind::String] => Declared::Type("string"),
        [Kind::Array] => Declared::Type("array"),
        [] | [Kind::Object] => Declared::Type("object"),
        [Kind::Integer, Kind::String] => Declared::IntOrString,
        _ => Declared::Untyped,
    }
}

pub(super) fn skeleton(shape: &Shape, path: &Path) -> Result<Value, SchemaError> {
    let mut schema = value_checks(shape, &Shape::any());
    let mut put = |keyword: &str, value: Option<Value>| schema.extend(value.map(|value| (keyword.to_owned(), value)));
    match declared(shape) {
        Declared::Type(name) => put("type", Some(name.into())),
        Declared::IntOrString => put("x-kubernetes-int-or-string", Some(true.into())),
        Declared::Untyped if !shape.has_rules() => put(PRESERVE, Some(true.into())),
        Declared::Untyped => {
            return Err(SchemaError::RuleOnUntyped(path.clone()));
        }
    }
    let legend = Some(shape.legend.join("\n")).filter(|legend| !legend.is_empty());
    // `kubectl explain` lists only the values of a plain `enum`.
    let values = shape.values.as_ref().filter(|values| !values.is_empty() && shape.can_be(Kind::Null));
    let values = values.map(|values| format!("One of: {}.", listing(values)));
    let paragraphs: Vec<_> = shape.description.iter().cloned().chain(values).chain(legend).collect();
    put("description", (!paragraphs.is_empty()).then(|| paragraphs.join("\n\n").into()));
    put("default", shape.default.clone());
    put("format", shape.format.map(Value::from));
    put("nullable", shape.can_be(Kind::Null).then_some(true.into()));
    // The unit type: null is the one value that the server does not hold against `not`.
    put("not", shape.kinds_but_null().is_empty().then(|| json!({})));
    put("x-kubernetes-validations", (!shape.rules.is_empty()).then(|| shape.rules.clone().into()));

    let properties = shape.properties.iter().map(|(name, own)| Ok((name.clone(), skeleton(own, &path.field(name))?)));
    let properties = properties.collect::<Result<Schema, SchemaError>>()?;
    put("properties", (!properties.is_empty()).then(|| properties.into()));
    match shape.others.as_deref() {
        // The server allows no `additionalProperties` beside `properties`.
        Some(others) if others.is_any() || !shape.properties.is_empty() => put(PRESERVE, Some(true.into())),
        Some(others) => put("additionalProperties", Some(skeleton(others, &path.field("*"))?)),
        None => {}
    }
    if shape.items.is_some() || shape.kinds_but_null() == [Kind::Array] {
        put("items", Some(skeleton(shape.items.as_deref().unwrap_or(&Shape::any()), &path.item())?));
    }
    put("x-kubernetes-list-type", is_set_of_scalars(shape).then(|| "set".into()));
    for (keyword, value) in &shape.extensions {
        put(keyword, Some(value.clone()));
    }
    for choice in &shape.choices {
        add_choice(&mut schema, choice, shape);
    }
    Ok(schema.into())
}

/// The server forbids `uniqueItems`, and its own kind of set cannot hold just any item.
fn is_set_of_scalars(shape: &Shape) -> bool {
    let scalar = |item: &Shape| {
        !item.can_be(Kind::Null)
            && matches!(declared(item), Declared::Type("boolean" | "integer" | "number" | "string"))
    };
    shape.unique && shape.kinds_but_null() == [Kind::Array] && shape.items.as_deref().is_some_and(scalar)
}

/// The limits, values and required members of `shape` that `known` does not already check.
fn value_checks(shape: &Shape, known: &Shape) -> Schema {
    let mut schema = Schema::new();
    for (&keyword, limit) in shape.limits.iter().filter(|(keyword, limit)| known.limits.get(*keyword) != Some(limit)) {
        if !keyword.starts_with("exclusive") {
            schema.insert(keyword.into(), limit.clone());
        }
    }
    // In OpenAPI an exclusive bound is a flag on the inclusive one.
    for (flag, bound, sign) in [("exclusiveMinimum", "minimum", 1.0), ("exclusiveMaximum", "maximum", -1.0)] {
        let tightness = |keyword| Some(shape.limits.get(keyword)?.as_f64()? * sign);
        if let Some(limit) = shape.limits.get(flag).filter(|limit| limit.is_number())
            && tightness(flag) >= tightness(bound)
        {
            schema.extend([(bound.into(), limit.clone()), (flag.into(), true.into())]);
        }
    }
    if let Some(values) = shape.values.as_ref().filter(|values| !values.is_empty() && shape.values != known.values) {
        add_for(shape, &mut schema, "enum", values.clone().into());
    }
    let required: Vec<_> = shape.required.difference(&known.required).cloned().collect();
    if !required.is_empty() {
        schema.insert("required".into(), required.into());
    }
    schema
}

fn add_choice(schema: &mut Schema, choice: &Choice, skeleton: &Shape) {
    if let Some(tag) = common_tag(choice) {
        return choice.branches.iter().for_each(|variant| add_tagged_variant(schema, tag, variant, skeleton));
    }
    let branches: Vec<_> = choice.branches.iter().map(|own| branch(own, skeleton)).collect();
    if !branches.iter().any(Schema::is_empty) {
        add(schema, if choice.exclusive { "oneOf" } else { "anyOf" }, branches.into());
    }
}

fn common_tag(choice: &Choice) -> Option<&String> {
    let tags: Vec<_> = choice.branches.iter().map(Shape::tag).collect::<Option<_>>()?;
    let (tag, _) = tags.first()?;
    let tells_apart = |(at, (name, value)): (usize, &(_, _))| name == tag && !tags[..at].contains(&(*name, *value));
    (*tag != "metadata" && tags.iter().enumerate().all(tells_apart)).then_some(*tag)
}

/// Says "the variant's checks pass, or the tag is another". A refusal then names the field that is wrong, where one
/// from a `oneOf` would quote whichever variant the server finds closest.
fn add_tagged_variant(schema: &mut Schema, tag: &str, variant: &Shape, skeleton: &Shape) {
    let mut untagged = variant.clone();
    let Some(own_tag) = untagged.properties.get_mut(tag) else { return };
    let names = own_tag.values.take();
    if let Some(any_tag) = skeleton.properties.get(tag) {
        *own_tag = any_tag.clone();
    }
    let checks = branch(&untagged, skeleton);
    if !checks.is_empty() {
        let is_this_variant = json!({"required": [tag], "properties": {tag: {"enum": names}}});
        add_to_all_of(schema, "anyOf", json!([checks, {"not": is_this_variant}]));
    }
}

/// What `shape` demands beyond the skeleton, in the keywords that a branch may use.
fn branch(shape: &Shape, skeleton: &Shape) -> Schema {
    if shape == skeleton {
        return Schema::new();
    }
    let mut schema = value_checks(shape, skeleton);
    let kinds = shape.kinds_but_null();
    if kinds == [Kind::String] && shape.format != skeleton.format {
        schema.extend(shape.format.map(|format| ("format".into(), format.into())));
    }
    let kinds_are_known = kinds == skeleton.kinds_but_null() && !matches!(declared(skeleton), Declared::Untyped);
    let choices_tell_kinds = !shape.choices.is_empty() && kinds.len() > 1;
    if !kinds_are_known && !choices_tell_kinds && !shape.is_any() && shape.values.is_none() {
        add_kind_check(&mut schema, shape);
    }

    // The server forbids a branch to speak of `metadata`, at any depth.
    let properties = shape.properties.iter().filter(|(name, _)| *name != "metadata").filter_map(|(name, own)| {
        let checks = branch(own, skeleton.properties.get(name)?);
        (!checks.is_empty()).then(|| (name.clone(), checks.into()))
    });
    let items = shape.items.as_ref().zip(skeleton.items.as_ref()).map(|(own, wide)| branch(own, wide));
    for (keyword, checks) in [("properties", properties.collect()), ("items", items.unwrap_or_default())] {
        if !checks.is_empty() {
            schema.insert(keyword.into(), checks.into());
        }
    }

    let is_fixed = shape.closed && shape.others.is_none() && shape.properties.keys().eq(&shape.required);
    if is_fixed && !shape.required.is_empty() {
        schema.insert("maxProperties".into(), shape.required.len().into());
    } else if !shape.foreign.is_empty() {
        let present: Vec<_> = shape.foreign.iter().map(|name| json!({"required": [name]})).collect();
        add(&mut schema, "not", json!({"anyOf": present}));
    }
    for choice in shape.choices.iter().filter(|choice| !skeleton.choices.contains(choice)) {
        add_choice(&mut schema, choice, skeleton);
    }
    schema
}

/// A branch may not say `type`. But a limit lets other kinds pass, so only a string can fail an impossible length.
fn add_kind_check(schema: &mut Schema, shape: &Shape) {
    let failing = |min: &str, max: &str| ("not", json!({min: 1, max: 0}));
    let checks = shape.kinds.iter().filter_map(|kind| match kind {
        Kind::Boolean => Some(("enum", json!([true, false]))),
        Kind::Integer => Some(failing("minimum", "maximum")),
        Kind::String => Some(failing("minLength", "maxLength")),
        Kind::Array => Some(failing("minItems", "maxItems")),
        Kind::Object => Some(failing("minProperties", "maxProperties")),
        Kind::Null | Kind::Fraction => None,
    });
    match &checks.collect::<Vec<_>>()[..] {
        [] => add(schema, "not", json!({})),
        [(keyword, check)] => add_for(shape, schema, keyword, check.clone()),
        several => add(schema, "anyOf", several.iter().map(|(keyword, check)| json!({*keyword: check})).collect()),
    }
    if shape.can_be(Kind::Integer) && !shape.can_be(Kind::Fraction) {
        schema.entry("multipleOf").or_insert(1.into());
    }
}

/// The server holds null against an `enum` even if it lists null, but not against an `anyOf`. With an `allOf`,
/// `kubectl explain` would show the type as `<Object>`.
fn add_for(shape: &Shape, schema: &mut Schema, keyword: &str, check: Value) {
    if keyword == "enum" && shape.can_be(Kind::Null) {
        add(schema, "anyOf", json!([{keyword: check}]));
    } else {
        add(schema, keyword, check);
    }
}

/// Adds a check, under `allOf` if its keyword is taken.
fn add(schema: &mut Schema, keyword: &str, check: Value) {
    if schema.contains_key(keyword) {
        add_to_all_of(schema, keyword, check);
    } else {
        schema.insert(keyword.into(), check);
    }
}

fn add_to_all_of(schema: &mut Schema, keyword: &str, check: Value) {
    if let Value::Array(all) = schema.entry("allOf").or_insert(json!([])) {
        all.push(json!({keyword: check}));
    }
}
