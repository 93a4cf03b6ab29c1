//! Label selectors in kubectl's syntax.
//!
//! The parser is `const`, so that the macros check literals with the code that reads them at run time.

use kube::core::Expression;
use serde_json::Value;
use std::fmt;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Selector(Vec<Expression>);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{text:?}: {problem}")]
pub(crate) struct SelectorError {
    text: String,
    problem: &'static str,
}

impl Selector {
    /// With `labels`, values follow the rules for labels. Annotations' values may hold any other text.
    pub(crate) fn parse(text: &str, labels: bool) -> Result<Self, SelectorError> {
        if let Some(problem) = selector_problem(text, labels) {
            return Err(SelectorError { text: text.into(), problem });
        }
        let mut expressions = Vec::new();
        let mut rest = Some(text).filter(|text| !text.trim_ascii().is_empty());
        while let Some(Ok(found)) = rest.map(|text| requirement(text, labels)) {
            let key = found.key.to_owned();
            let set = || found.values.split(',').map(|value| value.trim_ascii().to_owned()).collect();
            expressions.push(match found.operator {
                Operator::Exists => Expression::Exists(key),
                Operator::Absent => Expression::DoesNotExist(key),
                Operator::Equal => Expression::Equal(key, found.values.to_owned()),
                Operator::NotEqual => Expression::NotEqual(key, found.values.to_owned()),
                Operator::In => Expression::In(key, set()),
                Operator::NotIn => Expression::NotIn(key, set()),
            });
            rest = found.rest;
        }
        Ok(Self(expressions))
    }

    pub(crate) fn existing(key: &str) -> Self {
        Self(vec![Expression::Exists(key.to_owned())])
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn and(&self, other: &Self) -> Self {
        Self([self.0.as_slice(), &other.0].concat())
    }

    /// The same text, in whatever order the requirements were written.
    pub(crate) fn canonical(&self) -> String {
        let sorted: std::collections::BTreeSet<_> = self.0.iter().map(Expression::to_string).collect();
        Vec::from_iter(sorted).join(",")
    }

    /// As the `matchExpressions` of a LabelSelector.
    #[cfg(feature = "webhooks")]
    pub(crate) fn requirements(&self) -> Vec<Value> {
        use serde_json::json;
        let requirement = |expression: &Expression| match expression {
            Expression::Exists(key) => json!({"key": key, "operator": "Exists"}),
            Expression::DoesNotExist(key) => json!({"key": key, "operator": "DoesNotExist"}),
            Expression::Equal(key, value) => json!({"key": key, "operator": "In", "values": [value]}),
            Expression::NotEqual(key, value) => json!({"key": key, "operator": "NotIn", "values": [value]}),
            Expression::In(key, values) => json!({"key": key, "operator": "In", "values": values}),
            Expression::NotIn(key, values) => json!({"key": key, "operator": "NotIn", "values": values}),
        };
        self.0.iter().map(requirement).collect()
    }

    /// Tests a raw map, which spares decoding objects that do not match.
    pub(crate) fn matches(&self, map: &Value) -> bool {
        self.0.iter().all(|expression| match expression {
            Expression::Exists(key) => map[key].is_string(),
            Expression::DoesNotExist(key) => !map[key].is_string(),
            Expression::Equal(key, value) => map[key] == *value,
            Expression::NotEqual(key, value) => map[key] != *value,
            Expression::In(key, values) => map[key].as_str().is_some_and(|value| values.contains(value)),
            Expression::NotIn(key, values) => !map[key].as_str().is_some_and(|value| values.contains(value)),
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Expression::to_string).collect::<Vec<_>>().join(","))
    }
}

/// What is wrong with a selector, if anything.
pub const fn selector_problem(mut text: &str, labels: bool) -> Option<&'static str> {
    if text.trim_ascii().is_empty() {
        return None;
    }
    loop {
        match requirement(text, labels) {
            Ok(Requirement { rest: Some(rest), .. }) => text = rest,
            Ok(_) => return None,
            Err(problem) => return Some(problem),
        }
    }
}

enum Operator {
    Exists,
    Absent,
    Equal,
    NotEqual,
    In,
    NotIn,
}

struct Requirement<'a> {
    key: &'a str,
    operator: Operator,
    values: &'a str,
    /// What follows the comma, if there is one.
    rest: Option<&'a str>,
}

const BAD_FORM: &str = "bad selector: join terms like `app=db`, `app!=db`, `app`, `!app` or `app in (a,b)` with commas";
const BAD_KEY: &str = "bad selector: a key is up to 63 letters, digits, '-', '_' or '.', after an optional `domain/`";
const BAD_VALUE: &str = "bad selector: a label's value is up to 63 letters, digits, '-', '_' or '.'";

const fn requirement(text: &str, labels: bool) -> Result<Requirement<'_>, &'static str> {
    let (negated, text) = match after(text, "!") {
        Some(text) => (true, text),
        None => (false, text.trim_ascii_start()),
    };
    let (key, text) = until(text, b" \t=!,()");
    if !is_key(key) {
        return Err(if key.is_empty() { BAD_FORM } else { BAD_KEY });
    }
    let (operator, text) = if negated {
        (Operator::Absent, text)
    } else if let Some(text) = after(text, "==") {
        (Operator::Equal, text)
    } else if let Some(text) = after(text, "=") {
        (Operator::Equal, text)
    } else if let Some(text) = after(text, "!=") {
        (Operator::NotEqual, text)
    } else if let Some(text) = after(text, "in") {
        (Operator::In, text)
    } else if let Some(text) = after(text, "notin") {
        (Operator::NotIn, text)
    } else {
        (Operator::Exists, text)
    };
    let (values, text) = match operator {
        Operator::Exists | Operator::Absent => ("", text),
        Operator::Equal | Operator::NotEqual => until(text, b","),
        Operator::In | Operator::NotIn => {
            let Some(text) = after(text, "(") else { return Err(BAD_FORM) };
            let (values, text) = until(text, b")");
            let Some(text) = after(text, ")") else { return Err(BAD_FORM) };
            (values, text)
        }
    };
    if labels && !are_label_values(values) {
        return Err(BAD_VALUE);
    }
    let rest = after(text, ",");
    if rest.is_none() && !text.trim_ascii().is_empty() {
        return Err(BAD_FORM);
    }
    Ok(Requirement { key, operator, values: values.trim_ascii(), rest })
}

/// The text after `token`, if that comes next. Blanks around it do not count.
const fn after<'a>(text: &'a str, token: &str) -> Option<&'a str> {
    let text = text.trim_ascii_start();
    let mut at = 0;
    while at < token.len() {
        if at == text.len() || text.as_bytes()[at] != token.as_bytes()[at] {
            return None;
        }
        at += 1;
    }
    Some(text.split_at(at).1.trim_ascii_start())
}

/// Splits before the first of the ASCII `stops`.
const fn until<'a>(text: &'a str, stops: &[u8]) -> (&'a str, &'a str) {
    let mut at = 0;
    while at < text.len() {
        let mut stop = 0;
        while stop < stops.len() {
            if text.as_bytes()[at] == stops[stop] {
                return text.split_at(at);
            }
            stop += 1;
        }
        at += 1;
    }
    (text, "")
}

const fn is_key(key: &str) -> bool {
    let (domain, rest) = until(key, b"/");
    match after(rest, "/") {
        Some(name) => is_name(domain, 253) && is_name(name, 63),
        None => is_name(key, 63),
    }
}

const fn are_label_values(mut values: &str) -> bool {
    loop {
        let (value, rest) = until(values, b",");
        if !value.trim_ascii().is_empty() && !is_name(value.trim_ascii(), 63) {
            return false;
        }
        match after(rest, ",") {
            Some(rest) => values = rest,
            None => return true,
        }
    }
}

const fn is_name(name: &str, limit: usize) -> bool {
    let bytes = name.as_bytes();
    let mut at = 0;
    while at < bytes.len() {
        let inside = at > 0 && at + 1 < bytes.len();
        if !(bytes[at].is_ascii_alphanumeric() || inside && matches!(bytes[at], b'-' | b'_' | b'.')) {
            return false;
        }
        at += 1;
    }
    !bytes.is_empty() && bytes.len() <= limit
}

#[cfg(test)]
mod tests {
    use super::*;
    use kube::core::SelectorExt;
    use proptest::prelude::*;
    use serde_json::json;

    #[test]
    fn kubectl_forms_parse() {
        let selector = Selector::parse(" app == db, !canary,example.com/tier in (a, b) ,x notin(c),index,y!=", true);
        assert_eq!(selector.unwrap().to_string(), "app=db,!canary,example.com/tier in (a,b),x notin (c),index,y!=");
        assert!(
            Selector::parse("url=https://example.com/a b", false)
                .unwrap()
                .matches(&json!({"url": "https://example.com/a b"}))
        );
    }

    #[test]
    fn malformed_selectors_are_refused() {
        for text in ["a=b,", ",", "a b", "a in b", "a in (b", "!a=b", "a=b c", "=b", "a/b/c", "ä", "a=b&watch=1"] {
            assert!(Selector::parse(text, true).is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn any_text_parses_or_is_refused_and_what_parses_prints_back(text in "([ab!=,() /é]|in|notin){0,12}") {
            if let Ok(selector) = Selector::parse(&text, true) {
                prop_assert_eq!(Selector::parse(&selector.to_string(), true), Ok(selector));
            }
        }

        #[test]
        fn matching_agrees_with_kube(
            terms in prop::collection::vec("![ab]|[ab](|=[xy]|!=[xy]| in \\(x,y\\)| notin \\(x\\))", 0..4),
            labels in prop::collection::btree_map("[ab]", "[xyz]", 0..3),
        ) {
            let selector = Selector::parse(&terms.join(","), true).unwrap();
            prop_assert_eq!(selector.0.len(), terms.len());
            prop_assert_eq!(selector.matches(&json!(labels)), selector.0.iter().all(|term| term.matches(&labels)));
        }
    }
}
