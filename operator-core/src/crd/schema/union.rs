//! One shape for several: the variants of an enum, or the positions of a tuple.

use super::{
    error::{Path, SchemaError},
    shape::{Choice, Kind, LIMITS, Shape, by_tightness},
};
use crate::object::json::text;
use serde_json::Value;

/// The shape of a value that fits one of `branches`.
pub(super) fn union(branches: Vec<Shape>, exclusive: bool, path: &Path) -> Result<Shape, SchemaError> {
    let nullable = branches.iter().any(|branch| branch.can_be(Kind::Null));
    let mut branches = distinct(branches.into_iter().filter(|branch| !branch.kinds_but_null().is_empty()));
    if exclusive {
        branches.iter_mut().for_each(move_description_to_member);
    }
    let mut shape =
        if branches.len() > 1 { choose(branches, exclusive, path)? } else { branches.pop().unwrap_or_default() };
    shape.kinds.extend(nullable.then_some(Kind::Null));
    Ok(shape)
}

fn choose(mut branches: Vec<Shape>, exclusive: bool, path: &Path) -> Result<Shape, SchemaError> {
    let rules: Vec<_> = branches.iter_mut().flat_map(take_rules_of_tagged_variant).collect();
    let mut shape = widen(&branches.iter().collect::<Vec<_>>(), path)?;
    shape.rules.extend(rules);
    if shape.values.is_none() && !branches.iter().any(Shape::is_any) {
        // With the unit variants in one branch, a refusal lists them all.
        let units: Vec<_> = branches.extract_if(.., |branch| branch.values.is_some()).collect();
        branches.extend(widen_some(units.iter(), path)?.map(|units| *units));
        for branch in branches.iter_mut().filter(|branch| branch.closed && branch.others.is_none()) {
            branch.foreign =
                shape.properties.keys().filter(|name| !branch.properties.contains_key(*name)).cloned().collect();
        }
        // A branch cannot state all that tells it from the others, but it can state a tag.
        let exclusive =
            exclusive && branches.iter().all(|branch| branch.values.is_some() || !branch.required.is_empty());
        shape.choices.push(Choice { exclusive, branches });
    }
    Ok(shape)
}

/// The tightest skeleton that holds the values of all `shapes`.
fn widen(shapes: &[&Shape], path: &Path) -> Result<Shape, SchemaError> {
    let kinds = shapes.iter().flat_map(|shape| shape.kinds.iter().copied());
    let mut wide = Shape::of(kinds);
    let shapes = distinct(shapes.iter().copied().filter(|shape| !shape.kinds_but_null().is_empty()));
    if let [only] = shapes[..] {
        return Ok(Shape { kinds: wide.kinds, ..only.clone() });
    }
    let anything = shapes.iter().any(|shape| shape.is_any());
    wide.rules = match shared(&shapes, |shape| &shape.rules) {
        _ if anything && shapes.iter().copied().any(Shape::has_rules) => {
            return Err(SchemaError::RuleOfOneVariant(path.clone()));
        }
        Some(rules) => rules.clone(),
        None if shapes.is_empty() => Vec::new(),
        None => return Err(SchemaError::RuleOfOneVariant(path.clone())),
    };
    describe(&mut wide, &shapes);
    wide.default = shared(&shapes, |shape| &shape.default).cloned().flatten();
    if anything {
        return Ok(wide);
    }

    let of_kind = |kind| shapes.iter().copied().filter(|shape| shape.can_be(kind)).collect::<Vec<_>>();
    wide.format = shared(&shapes, |shape| shape.format).flatten();
    wide.extensions = shared(&shapes, |shape| &shape.extensions).cloned().unwrap_or_default();
    let values: Option<Vec<_>> = shapes.iter().map(|shape| shape.values.as_ref()).collect();
    wide.values = values.map(|values| distinct(values.into_iter().flatten().cloned()));
    wide.limits =
        LIMITS.iter().filter_map(|&(keyword, kind)| Some((keyword, loosest(&of_kind(kind), keyword)?))).collect();

    let arrays = of_kind(Kind::Array);
    wide.unique = shared(&arrays, |array| array.unique) == Some(true);
    wide.items = widen_some(arrays.iter().filter_map(|array| array.items.as_deref()), &path.item())?;
    widen_members(&mut wide, &of_kind(Kind::Object), path)?;
    Ok(wide)
}

fn widen_members(wide: &mut Shape, objects: &[&Shape], path: &Path) -> Result<(), SchemaError> {
    wide.others = widen_some(objects.iter().filter_map(|object| object.others.as_deref()), &path.field("*"))?;
    wide.required = objects.iter().map(|object| object.required.clone()).reduce(|a, b| &a & &b).unwrap_or_default();
    for name in distinct(objects.iter().flat_map(|object| object.properties.keys())) {
        let declared = objects.iter().filter_map(|object| object.properties.get(name).or(object.others.as_deref()));
        let mut property = widen(&declared.collect::<Vec<_>>(), &path.field(name))?;
        // The server would give one variant's default to all of them.
        let default = shared(objects, |object| object.properties.get(name).and_then(|own| own.default.as_ref()));
        property.default = default.flatten().cloned();
        wide.properties.insert(name.clone(), property);
    }
    Ok(())
}

fn widen_some<'a>(shapes: impl Iterator<Item = &'a Shape>, path: &Path) -> Result<Option<Box<Shape>>, SchemaError> {
    let shapes: Vec<_> = shapes.collect();
    if shapes.is_empty() { Ok(None) } else { widen(&shapes, path).map(Box::new).map(Some) }
}

fn loosest(shapes: &[&Shape], keyword: &str) -> Option<Value> {
    let limits = shapes.iter().map(|shape| shape.limits.get(keyword));
    let looser = |a, b| if a == b { Some(a) } else { by_tightness(keyword, a, b).map(|(looser, _)| looser) };
    limits.reduce(|a, b| looser(a?, b?))?.cloned()
}

/// A branch can have no description, so the doc comment of a variant goes to the member that names it.
fn move_description_to_member(variant: &mut Shape) {
    let sole_member = variant.required.first().filter(|_| variant.properties.len() == 1);
    let name = variant.tag().map(|(name, _)| name).or(sole_member).cloned();
    if let Some(member) = name.and_then(|name| variant.properties.get_mut(&name)) {
        member.description = variant.description.take().or(member.description.take());
    }
}

fn describe(wide: &mut Shape, shapes: &[&Shape]) {
    let (mut legend, mut descriptions) = (Vec::new(), Vec::new());
    for shape in shapes {
        legend.extend(shape.legend.iter().cloned());
        match (&shape.description, shape.values.as_deref()) {
            (Some(description), Some([Value::String(name)])) => legend.push(format!("- `{name}`: {description}")),
            (description, _) => descriptions.extend(description.as_deref()),
        }
    }
    wide.legend = distinct(legend.into_iter());
    wide.description = Some(distinct(descriptions.into_iter()).join("\n\n")).filter(|text| !text.is_empty());
}

/// A branch can have no CEL rule either, so a variant's rules go to the enum, where they first check the tag.
fn take_rules_of_tagged_variant(variant: &mut Shape) -> Vec<Value> {
    let Some((tag, name)) = variant.tag().map(|(tag, name)| (cel_field(tag), Value::from(name))) else {
        return Vec::new();
    };
    let guarded = std::mem::take(&mut variant.rules).into_iter().filter(Value::is_object).map(|mut entry| {
        let rule = text(&entry["rule"]);
        let is_another = |object| format!("!has({object}.{tag}) || {object}.{tag} != {name}");
        let was_another = if entry["optionalOldSelf"] == true {
            format!("(oldSelf.hasValue() && ({})) || ", is_another("oldSelf.value()"))
        } else if rule.contains("oldSelf") {
            format!("{} || ", is_another("oldSelf"))
        } else {
            String::new()
        };
        entry["rule"] = format!("{} || {was_another}({rule})", is_another("self")).into();
        entry
    });
    guarded.collect()
}

/// A member's name as Kubernetes escapes it for CEL.
fn cel_field(name: &str) -> String {
    const RESERVED: &str = "as break const continue else false for function if import in let loop namespace null \
        package return true var void while";
    if RESERVED.split(' ').any(|word| word == name) {
        return format!("__{name}__");
    }
    name.replace("__", "__underscores__").replace('.', "__dot__").replace('-', "__dash__").replace('/', "__slash__")
}

/// The part that all `shapes` agree on.
fn shared<'a, T: PartialEq>(shapes: &[&'a Shape], part: impl Fn(&'a Shape) -> T) -> Option<T> {
    let mut parts = shapes.iter().copied().map(part);
    parts.next().filter(|first| parts.all(|other| other == *first))
}

fn distinct<T: PartialEq>(all: impl Iterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in all {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}
