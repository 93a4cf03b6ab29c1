//! CRDs as a reference in Markdown.

use crate::{
    object::{
        conditions::Health,
        json::{self, items, members, text},
    },
    text::listing,
};
use serde_json::Value;

/// A part with more fields and no description, such as a pod template, gets one row.
const MAX_UNDESCRIBED: usize = 40;

const LIMITS: [&str; 10] = [
    "minimum",
    "maximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "pattern",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
];

/// `is_handled` tells by its name whether the operator sets a CRD's conditions.
pub(crate) fn to_markdown(crds: &[Value], operator: &str, is_handled: impl Fn(&str) -> bool) -> String {
    let mut page = format!("# The API of {operator}\n");
    for crd in crds {
        for version in items(&crd["spec"]["versions"]) {
            page += &heading(&crd["spec"], version);
            let mut root = version["schema"]["openAPIV3Schema"].clone();
            // The operator's own state is nothing that a user sets or reads.
            json::set(&mut root, &["properties", "status", "properties", operator], None);
            page += "\n| Field | Type | Required | Default | Description |\n|---|---|---|---|---|\n";
            add_rows(&mut page, "", &root);
            if is_handled(text(&crd["metadata"]["name"])) && has_conditions(&root) {
                page += &conditions();
            }
        }
    }
    page
}

fn heading(spec: &Value, version: &Value) -> String {
    let (names, root) = (&spec["names"], &version["schema"]["openAPIV3Schema"]);
    let aliases = [&names["plural"]].into_iter().chain(items(&names["shortNames"])).map(|name| code(text(name)));
    let scope = if spec["scope"] == "Namespaced" { "Namespaced" } else { "Cluster-scoped" };
    let deprecated = if version["deprecated"] == true { " This version is deprecated." } else { "" };
    let paragraphs = [
        format!("## {} ({}/{})", text(&names["kind"]), text(&spec["group"]), text(&version["name"])),
        without_html(text(&root["description"])),
        format!("{scope}. Its names in kubectl: {}.{deprecated}", listing(aliases)),
    ];
    let paragraphs = paragraphs.into_iter().chain(rules(root)).filter(|paragraph| !paragraph.is_empty());
    paragraphs.map(|paragraph| format!("\n{paragraph}\n")).collect()
}

fn add_rows(page: &mut String, path: &str, schema: &Value) {
    for (name, field) in members(&schema["properties"]) {
        let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        let (element, suffix) = element_of(field);
        let is_summed_up =
            path.contains('.') && count_undescribed(element).is_some_and(|count| count > MAX_UNDESCRIBED);
        let mut notes = vec![without_html(text(&field["description"]))];
        notes.extend(rules(field));
        notes.extend(rules(element).filter(|_| !suffix.is_empty()).map(|rule| format!("Of each: {rule}")));
        notes.extend(is_summed_up.then(|| "`kubectl explain` lists its fields.".to_owned()));
        notes.retain(|note| !note.is_empty());
        let required = if items(&schema["required"]).contains(&name.as_str().into()) { "Yes" } else { "" };
        // That of the status only stands in until the operator has written one.
        let default = field.get("default").filter(|_| path != "status").map(|value| code(&value.to_string()));
        let cells = [code(&path), type_name(field), required.into(), default.unwrap_or_default(), notes.join("\n\n")];
        *page += &format!("| {} |\n", cells.map(|text| cell(&text)).join(" | "));
        // Conditions have the same fields everywhere, and a table of their own.
        if !is_summed_up && path != "status.conditions" {
            add_rows(page, &(path + &suffix), element);
        }
    }
}

/// What a list or map holds at the bottom, and the way there, like `[]`.
fn element_of(schema: &Value) -> (&Value, String) {
    let inner = [("items", "[]"), ("additionalProperties", ".*")].into_iter().find(|(key, _)| schema[key].is_object());
    let Some((keyword, step)) = inner else { return (schema, String::new()) };
    let (element, rest) = element_of(&schema[keyword]);
    (element, format!("{step}{rest}"))
}

/// The fields at any depth, unless one has a description.
fn count_undescribed(schema: &Value) -> Option<usize> {
    let count =
        |field: &Value| Some(1 + count_undescribed(element_of(field).0).filter(|_| field["description"].is_null())?);
    members(&schema["properties"]).map(|(_, field)| count(field)).sum()
}

fn type_name(schema: &Value) -> String {
    match (text(&schema["type"]), text(&schema["format"])) {
        ("array", _) => format!("list of {}", type_name(&schema["items"])),
        _ if schema["additionalProperties"].is_object() => {
            format!("map of {}", type_name(&schema["additionalProperties"]))
        }
        _ if schema["x-kubernetes-int-or-string"] == true => "integer or string".into(),
        ("", _) => "any".into(),
        ("string", format) if !format.is_empty() => format!("string ({format})"),
        (name, _) => name.into(),
    }
}

/// A sentence for each check.
fn rules(schema: &Value) -> impl Iterator<Item = String> {
    let values = Some(items(&schema["enum"])).filter(|values| !values.is_empty());
    let values =
        values.map(|values| format!("One of: {}.", listing(values.iter().map(|value| code(&value.to_string())))));
    // These are only the bounds of the Rust type.
    let is_stated = |limit: &&Value| **limit != i32::MIN && **limit != i32::MAX && **limit != u32::MAX;
    let limits = LIMITS.into_iter().filter_map(move |keyword| {
        let limit = schema.get(keyword).filter(is_stated)?;
        let is_exclusive = keyword == "minimum" && schema["exclusiveMinimum"] == true
            || keyword == "maximum" && schema["exclusiveMaximum"] == true;
        let shown = limit.as_str().map_or_else(|| limit.to_string(), str::to_owned);
        Some(format!("{keyword}: {}{}.", code(&shown), if is_exclusive { ", exclusive" } else { "" }))
    });
    let expressions = items(&schema["x-kubernetes-validations"]).iter().map(|rule| {
        let message = rule["message"].as_str().map(|message| format!(" ({})", without_html(message)));
        format!("Rule: {}{}.", code(text(&rule["rule"])), message.unwrap_or_default())
    });
    values.into_iter().chain(limits).chain(expressions)
}

fn has_conditions(root: &Value) -> bool {
    root["properties"]["status"]["properties"]["conditions"]["items"]["properties"]["reason"].is_object()
}

fn conditions() -> String {
    let row = |health: Health| {
        let (condition, meaning) = match health {
            Health::Succeeded => ("`Ready=True`", "Nothing is left to do for `status.observedGeneration`"),
            Health::Paused => ("`Paused=True`", "Someone has paused the object"),
            Health::Running => ("`Ready=False`", "The operator is at work"),
            Health::Waiting => ("`Ready=False`", "It waits for what the message names"),
            Health::Retrying => ("`Ready=False`", "Something has failed, and is tried again"),
            Health::Failed => ("`Ready=False`, `Stalled=True`", "Something has failed, and waiting will not help"),
            Health::Parked => ("`Ready=False`, `Stalled=True`", "The operator cannot work on the object"),
        };
        format!("| {condition} | `{}` | {meaning} |\n", health.reason())
    };
    "\n| Conditions | Reason | Meaning |\n|---|---|---|\n".to_owned() + &Health::ALL.map(row).concat()
}

/// Doc comments are Markdown already, but a `<name>` in one would vanish as a tag.
fn without_html(prose: &str) -> String {
    let escape = |(at, part): (usize, &str)| if at % 2 == 0 { part.replace('<', "&lt;") } else { part.to_owned() };
    Vec::from_iter(prose.split('`').enumerate().map(escape)).join("`")
}

fn code(text: &str) -> String {
    let longest_run = text.split(|letter| letter != '`').map(str::len).max().unwrap_or_default();
    let (fence, space) = ("`".repeat(longest_run + 1), if longest_run > 0 { " " } else { "" });
    format!("{fence}{space}{}{space}{fence}", text.replace('\n', " "))
}

fn cell(text: &str) -> String {
    text.replace('|', "\\|").replace("\n\n", "<br>").replace("\n- ", "<br>- ").replace(['\n', '\r'], " ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_field_is_one_row_whatever_its_text() {
        let port = json!({"type": "integer", "minimum": 1, "maximum": i32::MAX, "default": 80});
        let ports = json!({
            "type": "array", "description": "Of <host>, or `a<b`.\n\nOne | two\nthree",
            "items": {"type": "object", "required": ["port"], "properties": {"port": port}},
            "x-kubernetes-validations": [{"rule": "a || '`'", "message": "no"}],
        });
        let mut page = String::new();
        add_rows(&mut page, "spec", &json!({"properties": {"ports": ports}}));
        let expected = [
            r"| `spec.ports` | list of object |  |  | Of &lt;host>, or `a<b`.<br>One \| two three<br>Rule: `` a \|\| '`' `` (no). |",
            "| `spec.ports[].port` | integer | Yes | `80` | minimum: `1`. |",
        ];
        assert_eq!(Vec::from_iter(page.lines()), expected);
    }

    #[test]
    fn a_large_part_without_descriptions_is_summed_up() {
        let fields: Value = (0..=MAX_UNDESCRIBED).map(|number| (number.to_string(), json!({}))).collect();
        let mut page = String::new();
        add_rows(&mut page, "spec", &json!({"properties": {"template": {"type": "object", "properties": fields}}}));
        assert_eq!(page, "| `spec.template` | object |  |  | `kubectl explain` lists its fields. |\n");
    }
}
