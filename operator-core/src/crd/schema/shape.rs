//! What a schema says about its values, with references resolved.

use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Null,
    Boolean,
    Integer,
    /// JSON Schema's `number` is this and `Integer`.
    Fraction,
    String,
    Array,
    Object,
}

impl Kind {
    pub(super) const ALL: [Self; 7] =
        [Self::Null, Self::Boolean, Self::Integer, Self::Fraction, Self::String, Self::Array, Self::Object];

    pub(super) fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) if number.is_f64() => Self::Fraction,
            Value::Number(_) => Self::Integer,
            Value::String(_) => Self::String,
            Value::Array(_) => Self::Array,
            Value::Object(_) => Self::Object,
        }
    }
}

/// The keywords that restrict one kind of value and let the others pass.
pub(super) const LIMITS: [(&str, Kind); 12] = [
    ("minimum", Kind::Integer),
    ("maximum", Kind::Integer),
    ("exclusiveMinimum", Kind::Integer),
    ("exclusiveMaximum", Kind::Integer),
    ("multipleOf", Kind::Integer),
    ("minLength", Kind::String),
    ("maxLength", Kind::String),
    ("pattern", Kind::String),
    ("minItems", Kind::Array),
    ("maxItems", Kind::Array),
    ("minProperties", Kind::Object),
    ("maxProperties", Kind::Object),
];

/// Two values of one keyword as (looser, tighter), if the keyword is a bound.
pub(super) fn by_tightness<'a>(keyword: &str, a: &'a Value, b: &'a Value) -> Option<(&'a Value, &'a Value)> {
    let (low, high) = if a.as_f64()? <= b.as_f64()? { (a, b) } else { (b, a) };
    match keyword {
        "minimum" | "exclusiveMinimum" | "minLength" | "minItems" | "minProperties" => Some((low, high)),
        "maximum" | "exclusiveMaximum" | "maxLength" | "maxItems" | "maxProperties" => Some((high, low)),
        _ => None,
    }
}

/// Every field but `choices` holds for all the values, whichever branch they take.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Shape {
    pub(super) kinds: BTreeSet<Kind>,
    pub(super) description: Option<String>,
    /// A line for each variant that has a doc comment. It outlives the description of the enum, which a field replaces.
    pub(super) legend: Vec<String>,
    pub(super) default: Option<Value>,
    pub(super) format: Option<&'static str>,
    pub(super) limits: BTreeMap<&'static str, Value>,
    /// The only values allowed, apart from null.
    pub(super) values: Option<Vec<Value>>,
    pub(super) properties: BTreeMap<String, Shape>,
    pub(super) required: BTreeSet<String>,
    /// The members that `properties` does not name: a map's values.
    pub(super) others: Option<Box<Shape>>,
    /// Decoding fails on an unknown member.
    pub(super) closed: bool,
    /// In a closed branch, the members that only other branches have.
    pub(super) foreign: BTreeSet<String>,
    pub(super) items: Option<Box<Shape>>,
    pub(super) unique: bool,
    /// CEL rules.
    pub(super) rules: Vec<Value>,
    /// The other `x-kubernetes-*` keywords that pass through.
    pub(super) extensions: BTreeMap<&'static str, Value>,
    /// One for each enum; a struct can flatten several.
    pub(super) choices: Vec<Choice>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Choice {
    /// No value fits two branches.
    pub(super) exclusive: bool,
    pub(super) branches: Vec<Shape>,
}

impl Shape {
    pub(super) fn of(kinds: impl IntoIterator<Item = Kind>) -> Self {
        Self { kinds: kinds.into_iter().collect(), ..Self::default() }
    }

    pub(super) fn any() -> Self {
        Self::of(Kind::ALL)
    }

    pub(super) fn is_any(&self) -> bool {
        self.kinds.len() == Kind::ALL.len()
    }

    pub(super) fn can_be(&self, kind: Kind) -> bool {
        self.kinds.contains(&kind)
    }

    pub(super) fn kinds_but_null(&self) -> Vec<Kind> {
        self.kinds.iter().copied().filter(|kind| *kind != Kind::Null).collect()
    }

    /// The member that names this variant, and its value.
    pub(super) fn tag(&self) -> Option<(&String, &str)> {
        self.required.iter().find_map(|name| match self.properties.get(name)?.values.as_deref()? {
            [Value::String(value)] => Some((name, value.as_str())),
            _ => None,
        })
    }

    pub(super) fn has_rules(&self) -> bool {
        let mut children = self.properties.values().chain(self.others.as_deref()).chain(self.items.as_deref());
        !self.rules.is_empty() || children.any(Self::has_rules)
    }

    /// Adds what `other` says of the same value. Where they disagree, `self` is the more specific.
    pub(super) fn refine(&mut self, mut other: Self) {
        self.share_members_with(&other);
        other.share_members_with(self);
        let common = &self.kinds & &other.kinds;
        self.kinds = if common.is_empty() { &self.kinds | &other.kinds } else { common };
        self.description = self.description.take().or(other.description);
        self.legend.extend(other.legend);
        self.default = self.default.take().or(other.default);
        self.format = self.format.or(other.format);
        self.values = self.values.take().or(other.values);
        for (keyword, limit) in other.limits {
            self.tighten(keyword, limit);
        }
        for (name, property) in other.properties {
            self.properties.entry(name).or_insert_with(Self::any).refine(property);
        }
        for (mine, theirs) in [(&mut self.others, other.others), (&mut self.items, other.items)] {
            if let Some(theirs) = theirs {
                mine.get_or_insert_with(|| Box::new(Self::any())).refine(*theirs);
            }
        }
        self.required.extend(other.required);
        self.closed |= other.closed;
        self.unique |= other.unique;
        self.rules.extend(other.rules);
        other.extensions.append(&mut self.extensions);
        self.extensions = other.extensions;
        self.choices.extend(other.choices);
    }

    pub(super) fn tighten(&mut self, keyword: &'static str, limit: Value) {
        let mine = self.limits.entry(keyword).or_insert_with(|| limit.clone());
        if let Some((_, tighter)) = by_tightness(keyword, mine, &limit) {
            *mine = tighter.clone();
        }
    }

    /// The fields beside a flattened enum are foreign to none of its variants.
    fn share_members_with(&mut self, neighbour: &Self) {
        for branch in self.choices.iter_mut().flat_map(|choice| &mut choice.branches) {
            branch.foreign.retain(|name| !neighbour.properties.contains_key(name));
            branch.share_members_with(neighbour);
        }
    }
}
