//! Which namespaces an operator serves.

use crate::{
    error::{OperatorError, fatal},
    object::{cached::Key, selector::Selector},
};
use wildmatch::WildMatch;

#[derive(Clone, Debug, Default)]
pub(crate) struct Scope {
    /// A namespace must match one of these, if there are any.
    patterns: Vec<Pattern>,
    /// And its labels must match this.
    pub(crate) labels: Selector,
}

/// Globs in order, each with whether it includes. The last one that matches decides.
#[derive(Clone, Debug)]
struct Pattern(Vec<(WildMatch, bool)>);

impl Scope {
    pub(crate) fn new(patterns: &[String], labels: Selector) -> Result<Self, OperatorError> {
        Ok(Self { patterns: patterns.iter().map(|text| Pattern::parse(text)).collect::<Result<_, _>>()?, labels })
    }

    /// The namespaces, if all are named outright. Each is then watched by itself, which a Role allows.
    pub(crate) fn literal(&self) -> Vec<String> {
        let globs = || self.patterns.iter().flat_map(|pattern| &pattern.0);
        let mut names: Vec<_> = globs().map(|(glob, _)| glob.to_string()).collect();
        if globs().any(|(_, includes)| !includes) || names.iter().any(|name| name.contains(['*', '?'])) {
            return Vec::new();
        }
        names.sort();
        names.dedup();
        names
    }

    /// The patterns as one text, in whatever order they were given.
    pub(crate) fn canonical(&self) -> String {
        let literal = self.literal();
        if !literal.is_empty() {
            return literal.join(" ");
        }
        let glob = |(glob, includes): &(WildMatch, bool)| format!("{}{glob}", if *includes { "" } else { "!" });
        let pattern = |pattern: &Pattern| pattern.0.iter().map(glob).collect::<Vec<_>>().join(",");
        let sorted: std::collections::BTreeSet<_> = self.patterns.iter().map(pattern).collect();
        Vec::from_iter(sorted).join(" ")
    }

    /// [`admits_name`](Self::admits_name) as a CEL expression over `name`, if the patterns are more than a list.
    #[cfg(feature = "webhooks")]
    pub(crate) fn as_cel(&self, name: &str) -> Option<String> {
        let overrule = |earlier: String, (glob, includes): &(WildMatch, bool)| {
            let test = format!("{name}.matches('^{}$')", glob.to_string().replace('*', ".*").replace('?', "."));
            if *includes { format!("({test} || {earlier})") } else { format!("(!{test} && {earlier})") }
        };
        let starts_with_all = |pattern: &Pattern| pattern.0.first().is_some_and(|(_, includes)| !includes);
        let each =
            self.patterns.iter().map(|pattern| pattern.0.iter().fold(starts_with_all(pattern).to_string(), overrule));
        (!self.patterns.is_empty() && self.literal().is_empty()).then(|| each.collect::<Vec<_>>().join(" || "))
    }

    /// By the patterns alone. For those, a store holds the whole cluster.
    pub(crate) fn admits(&self, key: &Key) -> bool {
        key.namespace().is_none_or(|namespace| self.admits_name(namespace))
    }

    pub(crate) fn admits_name(&self, namespace: &str) -> bool {
        self.patterns.is_empty() || self.patterns.iter().any(|pattern| pattern.matches(namespace))
    }
}

impl Pattern {
    fn parse(text: &str) -> Result<Self, OperatorError> {
        let parse = |glob: &str| {
            let (glob, includes) = glob.trim().strip_prefix('!').map_or((glob.trim(), true), |glob| (glob, false));
            let is_valid = !glob.is_empty()
                && glob.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'*' | b'?'));
            is_valid.then(|| (WildMatch::new(glob), includes))
        };
        text.split(',').map(parse).collect::<Option<_>>().map(Self).ok_or_else(|| {
            fatal!(
                "{text:?} is not a namespace pattern: write names or globs, like \"team-*,!team-test\", in lower case"
            )
        })
    }

    fn matches(&self, namespace: &str) -> bool {
        let starts_with_all = self.0.first().is_some_and(|(_, includes)| !includes);
        self.0.iter().rfind(|(glob, _)| glob.matches(namespace)).map_or(starts_with_all, |(_, includes)| *includes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn scope(patterns: &[&str]) -> Result<Scope, OperatorError> {
        Scope::new(&patterns.iter().map(|text| text.to_string()).collect::<Vec<_>>(), Selector::default())
    }

    #[test]
    fn the_last_matching_glob_decides() {
        let admitted =
            |patterns| ["team-a", "team-test", "kube-system"].map(|name| scope(patterns).unwrap().admits_name(name));
        assert_eq!(admitted(&["team-*,!*-test"]), [true, false, false]);
        assert_eq!(admitted(&["!kube-*"]), [true, true, false]);
        assert_eq!(admitted(&["team-*, !team-*, team-?", "kube-system"]), [true, false, true]);
    }

    #[test]
    fn only_plain_names_are_watched_one_by_one() {
        assert_eq!(scope(&["b,a", "b"]).unwrap().literal(), ["a", "b"]);
        assert!(scope(&["a", "b*"]).unwrap().literal().is_empty());
        assert!(["", "a,", "A", "a/b", "!"].iter().all(|text| scope(&[text]).is_err()));
    }

    proptest! {
        #[test]
        fn a_negation_admits_the_rest(glob in "[ab*?]{1,4}", name in "[ab]{1,4}") {
            let admits = |pattern: &str| scope(&[pattern]).unwrap().admits_name(&name);
            prop_assert_ne!(admits(&glob), admits(&format!("!{glob}")));
            let glob_then_not_name = format!("{glob},!{name}");
            prop_assert!(admits(&name) && !admits(&glob_then_not_name));
        }
    }
}
