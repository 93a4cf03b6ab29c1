//! The differences that a comparison has found.

use serde_json::Value;
use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Difference {
    /// The CRD, then the version and the field path if there are any: `apps.example.com v1 spec.ports[].name`.
    pub(crate) place: String,
    pub(crate) what: String,
    pub(crate) breaking: bool,
}

#[derive(Default)]
pub(super) struct Report(pub(super) Vec<Difference>);

impl Report {
    /// Makes one line of many differences in descriptions from `first` on, which would hide the others.
    pub(super) fn sum_up_descriptions(&mut self, place: &str, first: usize) {
        let is_description = |difference: &Difference| difference.what.starts_with("`description`");
        let count = self.0[first..].iter().filter(|difference| is_description(difference)).count();
        if count > 5 {
            self.0.extract_if(first.., |difference| is_description(difference)).for_each(drop);
            self.add(place, format!("the descriptions of {count} fields differ"), false);
        }
    }

    pub(super) fn add(&mut self, place: &str, what: impl Into<String>, breaking: bool) {
        self.0.push(Difference { place: place.to_owned(), what: what.into(), breaking });
    }

    /// Reports each member that differs. `breaks` gives `None` for one that is compared elsewhere.
    pub(super) fn members(
        &mut self,
        place: &str,
        prefix: &str,
        old: &Value,
        new: &Value,
        breaks: impl Fn(&str, &Value, &Value) -> Option<bool>,
    ) {
        for key in keys(old, new).into_iter().filter(|key| old[key] != new[key]) {
            if let Some(breaking) = breaks(key, &old[key], &new[key]) {
                self.add(place, format!("`{prefix}{key}` {}", change(&old[key], &new[key])), breaking);
            }
        }
    }
}

/// Quotes the values if they fit on a line.
fn change(old: &Value, new: &Value) -> String {
    let short = |value: &Value| Some(value.to_string()).filter(|text| text.len() <= 60);
    match (short(old), short(new)) {
        (_, Some(new)) if old.is_null() => format!("added: {new}"),
        _ if old.is_null() => "added".to_owned(),
        _ if new.is_null() => "removed".to_owned(),
        (Some(old), Some(new)) => format!("changed from {old} to {new}"),
        _ => "changed".to_owned(),
    }
}

pub(super) fn keys<'a>(old: &'a Value, new: &'a Value) -> BTreeSet<&'a str> {
    [old, new].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys().map(String::as_str)).collect()
}
