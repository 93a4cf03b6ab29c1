//! Turns objects into a Helm template. Placeholders in them become expressions, and all else stays text.

use crate::{crd::yaml::to_yaml, error::OperatorError};
use serde_json::Value;

/// Fit for a namespace's name, and plain in YAML.
const PREFIX: &str = "placeholder7f3a9c1e";

#[derive(Clone, Copy)]
enum Form {
    /// A whole value, or a part of a text.
    Value,
    /// An item of a list, in whose place come the expression's items.
    Items,
    /// A key of a map, in whose place come the expression's entries.
    Entries,
}

#[derive(Default)]
pub(super) struct Placeholders(Vec<(String, Form, String)>);

impl Placeholders {
    pub(super) fn value(&mut self, expression: &str) -> String {
        self.add(Form::Value, expression)
    }

    /// Adds the items of `expression` to `list`.
    pub(super) fn append(&mut self, list: &mut Value, expression: &str) {
        let items = list.as_array().into_iter().flatten().cloned();
        *list = items.chain([self.add(Form::Items, expression).into()]).collect();
    }

    /// An item of a list that stands for all those of `expression`.
    pub(super) fn items(&mut self, expression: &str) -> String {
        self.add(Form::Items, expression)
    }

    /// Adds the entries of `expression` to `map`, apart from those whose keys it has.
    pub(super) fn extend(&mut self, map: &mut Value, expression: &str) {
        let own = map.as_object().into_iter().flatten().map(|(key, _)| format!(" {}", Value::from(&**key)));
        let key = self.add(Form::Entries, &format!("omit {expression}{}", String::from_iter(own)));
        map[key] = "".into();
    }

    fn add(&mut self, form: Form, expression: &str) -> String {
        let placeholder = format!("{PREFIX}{}x", self.0.len());
        self.0.push((placeholder.clone(), form, expression.to_owned()));
        placeholder
    }

    pub(super) fn render(&self, objects: &[Value]) -> Result<String, OperatorError> {
        // Helm removes the second text from all that it renders.
        let text = to_yaml(objects)?.replace("{{", r#"{{ "{{" }}"#).replace("<no value>", r"\u003cno value>");
        Ok(text.split_inclusive('\n').map(|line| self.0.iter().fold(line.to_owned(), expand)).collect())
    }
}

/// Values go in as JSON, which is YAML whatever they hold.
fn expand(line: String, (placeholder, form, expression): &(String, Form, String)) -> String {
    let Some((before, after)) = line.split_once(placeholder) else { return line };
    match form {
        Form::Value if after == "\n" && (before.ends_with(": ") || before.ends_with("- ")) => {
            format!("{before}{{{{ toJson ({expression}) }}}}\n")
        }
        Form::Value => line.replace(placeholder, &format!("{{{{ {expression} }}}}")),
        Form::Items => format!("{{{{- range {expression} }}}}\n{before}{{{{ toJson . }}}}\n{{{{- end }}}}\n"),
        Form::Entries => format!(
            "{{{{- range $key, $value := {expression} }}}}\n{before}{{{{ toJson $key }}}}: {{{{ toJson $value }}}}\n\
             {{{{- end }}}}\n"
        ),
    }
}

/// `yaml` under an `if` or a `range`. It begins a document of its own, so several can stand in one file.
pub(super) fn block(action: &str, yaml: &str) -> String {
    if yaml.is_empty() { String::new() } else { format!("{{{{- {action} }}}}\n---\n{yaml}{{{{- end }}}}\n") }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_placeholders_become_expressions() {
        let mut placeholders = Placeholders::default();
        let name = placeholders.value(".Name");
        let object = json!({"a": name, "b": format!("in {name}"), "c": "x {{ fail }}", "d": "<no value>"});
        let expected =
            [r"a: {{ toJson (.Name) }}", r"b: in {{ .Name }}", r#"c: x {{ "{{" }} fail }}"#, r#"d: "\u003cno value>""#];
        assert_eq!(Vec::from_iter(placeholders.render(&[object]).unwrap().lines()), expected);
    }
}
