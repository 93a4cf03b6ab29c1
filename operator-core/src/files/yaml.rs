//! YAML as kubectl reads it.
//!
//! Built on the parser's events, because deserializing loses a scalar's spelling, on which kubectl's YAML 1.1 rules
//! depend, and because its errors quote the input.

use super::document::{Document, SyntaxError};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Map, Number, Value};
use serde_saphyr::granit_parser::{ErrorKind, Event, Options, Parser, ScalarStyle, StrInput, Tag};
use std::collections::HashMap;

/// The memory that anchors and aliases may take. Nested ones can multiply a small file beyond any.
const MAX_ALIASED_BYTES: usize = 32 << 20;
const TOO_FAR: &str = "the aliases expand too far. Nest fewer of them";

pub(super) fn documents(text: &str) -> Result<Vec<Document>, SyntaxError> {
    let mut options = Options::default();
    options.emit_comments = false;
    let parser = Parser::new_from_str_with_options(text, options);
    let mut reader = Reader { parser, line: 1, anchors: HashMap::new(), aliased_bytes: 0 };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            Event::StreamEnd => return Ok(documents),
            Event::StreamStart | Event::DocumentStart(..) | Event::DocumentEnd => {}
            event => documents.push(Document { line: reader.line, value: reader.value(event)? }),
        }
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    /// As JSON text, whose parser bounds the depth, and with the memory that an alias takes beyond that text.
    anchors: HashMap<usize, (String, usize)>,
    aliased_bytes: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>, SyntaxError> {
        let Some(parsed) = self.parser.next() else { return Ok(Event::StreamEnd) };
        let (event, span) = parsed.map_err(|error| {
            let cause = match error.kind() {
                ErrorKind::UnexpectedCharacter { .. } => "unexpected character".to_owned(),
                _ => error.info(),
            };
            SyntaxError::new(error.marker().line(), format!("this is not valid YAML: {cause}"))
        })?;
        self.line = span.start.line();
        Ok(event)
    }

    /// The parser limits nesting, and so this recursion.
    fn value(&mut self, event: Event<'a>) -> Result<Value, SyntaxError> {
        let anchor = event.anchor_id();
        let value = match event {
            Event::Scalar(text, style, _, tag) => {
                scalar(&text, style, tag.as_deref()).map_err(|why| self.error(why))?
            }
            Event::SequenceStart(..) => self.sequence()?,
            Event::MappingStart(..) => self.mapping()?,
            Event::Alias(anchor) => self.alias(anchor)?,
            _ => return Err(self.error("a value is missing")),
        };
        if let Some(anchor) = anchor {
            let json = value.to_string();
            self.count_aliased(json.len())?;
            self.anchors.insert(anchor, (json, size_as_a_tree(&value)));
        }
        Ok(value)
    }

    fn sequence(&mut self) -> Result<Value, SyntaxError> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(items.into()),
                event => items.push(self.value(event)?),
            }
        }
    }

    /// The later of two entries wins, whether it is written out or merged in.
    fn mapping(&mut self) -> Result<Value, SyntaxError> {
        let mut members = Map::new();
        loop {
            let event = self.next()?;
            let is_merge = event.scalar() == Some(("<<", ScalarStyle::Plain));
            if event == Event::MappingEnd {
                return Ok(members.into());
            }
            let key = match self.value(event)? {
                Value::String(key) => key,
                key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
                _ => return Err(self.error("a key is null, a list or a map. Put quotes around it")),
            };
            let event = self.next()?;
            match self.value(event)? {
                Value::Array(sources) if is_merge => {
                    sources.into_iter().rev().try_for_each(|source| self.merge(source, &mut members))?;
                }
                source if is_merge => self.merge(source, &mut members)?,
                value => drop(members.insert(key, value)),
            }
        }
    }

    fn merge(&self, source: Value, members: &mut Map<String, Value>) -> Result<(), SyntaxError> {
        let Value::Object(source) = source else { return Err(self.error("`<<` takes a map or a list of maps")) };
        members.extend(source);
        Ok(())
    }

    fn alias(&mut self, anchor: usize) -> Result<Value, SyntaxError> {
        let (json, tree) =
            self.anchors.get(&anchor).ok_or_else(|| self.error("an alias stands inside its own anchor"))?;
        self.count_aliased(json.len() + tree)?;
        serde_json::from_str(&self.anchors[&anchor].0).map_err(|_| self.error(TOO_FAR))
    }

    fn count_aliased(&mut self, bytes: usize) -> Result<(), SyntaxError> {
        self.aliased_bytes += bytes;
        if self.aliased_bytes > MAX_ALIASED_BYTES { Err(self.error(TOO_FAR)) } else { Ok(()) }
    }

    fn error(&self, cause: &str) -> SyntaxError {
        SyntaxError::new(self.line, cause)
    }
}

/// About what a value takes beyond its text. The smallest map takes a whole node of a B-tree.
fn size_as_a_tree(value: &Value) -> usize {
    match value {
        Value::Object(members) => 640 + members.values().map(size_as_a_tree).sum::<usize>(),
        Value::Array(items) => 128 + items.iter().map(size_as_a_tree).sum::<usize>(),
        _ => 64,
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, &'static str> {
    match tag.map(Tag::core_suffix) {
        None if style == ScalarStyle::Plain => plain(text),
        Some(Some("bool" | "int" | "float" | "null")) => plain(text),
        _ if tag.is_some_and(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() == Some("binary")) => {
            let bytes = STANDARD.decode(text.split_whitespace().collect::<String>());
            Ok(String::from_utf8_lossy(&bytes.map_err(|_| "a !!binary value is not base64")?).into())
        }
        _ => Ok(text.into()),
    }
}

fn plain(text: &str) -> Result<Value, &'static str> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        _ if matches!(text.trim_start_matches(['+', '-']), ".inf" | ".Inf" | ".INF" | ".nan" | ".NaN" | ".NAN") => {
            return Err("a number is not finite, which JSON cannot hold. Put quotes around it");
        }
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    })
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let text = text.replace('_', "").to_ascii_lowercase();
    let (sign, unsigned) = text.split_at(usize::from(text.starts_with(['+', '-'])));
    let (radix, digits) = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((radix, unsigned.strip_prefix(prefix)?)))
        .unwrap_or((10, unsigned));
    if !digits.starts_with(['+', '-'])
        && let Ok(integer) = i64::from_str_radix(&format!("{sign}{digits}"), radix)
    {
        return Some(integer.into());
    }
    // kubectl sends 1e3 and 1.0 as integers, and an integer field takes nothing else.
    let float: f64 = text.parse().ok()?;
    let is_whole = float.fract() == 0.0 && float.abs() < i64::MAX as f64;
    if is_whole { Some((float as i64).into()) } else { Number::from_f64(float) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Value {
        documents(text).unwrap().remove(0).value
    }

    /// The expected values are those of kubectl 1.34.
    #[test]
    fn scalars_read_as_in_kubectl() {
        assert_eq!(read("[yes, on, y, Y, Yes, YES, True]"), json!(vec![true; 7]));
        assert_eq!(read("[no, off, n, N]"), json!(vec![false; 4]));
        assert_eq!(read("[~, null, Null]"), json!([null, null, null]));
        assert_eq!(read("[0644, -0644, 0o644, 0x1F, 0X1F, 0b11, 089, 00]"), json!([420, -420, 420, 31, 31, 3, 89, 0]));
        assert_eq!(read("[1e3, 1E3, 1_000, 1.0, 1., +1, 1_, 0]"), json!([1000, 1000, 1000, 1, 1, 1, 1, 0]));
        assert_eq!(read("[1.5, .5, 1.10, 1_0.5, 1e-7]"), json!([1.5, 0.5, 1.1, 10.5, 1e-7]));
        assert_eq!(read(r#"["yes", 'on', "0644", "1e3", ""]"#), json!(["yes", "on", "0644", "1e3", ""]));
        assert_eq!(read(r#"[!!str 12, !!int "12", !foo 12, !!binary aGk=]"#), json!(["12", 12, "12", "hi"]));
        for text in ["yEs", "tRUE", "nULL", "1:30", "2024-01-01", "123e456", "inf", "NaN", "_1", "500m", "=", "0-1"] {
            assert_eq!(read(text), text);
        }
    }

    #[test]
    fn keys_and_merges_read_as_in_kubectl() {
        let keys = read(r#"{on: a, 1: b, 0644: c, 1.50: d, n: e, "y": f, z: 1, z: 2}"#);
        assert_eq!(keys, json!({"true": "a", "1": "b", "420": "c", "1.5": "d", "false": "e", "y": "f", "z": 2}));
        let merged = read("- &b {a: 1, b: 2}\n- {a: 0, <<: *b, b: 3}\n- <<: [{a: 5}, *b]\n- *b");
        assert_eq!(merged, json!([{"a": 1, "b": 2}, {"a": 1, "b": 3}, {"a": 5, "b": 2}, {"a": 1, "b": 2}]));
    }

    #[test]
    fn a_text_that_is_small_as_json_but_large_in_memory_is_refused() {
        let doubled = |seed: &str, times: usize| {
            let doubling = (1..=times).map(|n| format!("- &a{n} [*a{0}, *a{0}]\n", n - 1));
            format!("- &a0 {seed}\n") + &doubling.collect::<String>()
        };
        let anchored: String = (0..100).map(|n| format!("&b{n} [")).collect();
        let many_anchors = doubled(&"x".repeat(1000), 10) + "- " + &anchored + "*a10" + &"]".repeat(100);
        for text in [doubled("{a: {a: {a: 1}}}", 16), many_anchors] {
            assert_eq!(documents(&text).err().unwrap().cause, TOO_FAR);
        }
        assert!(documents(&doubled("{a: {a: {a: 1}}}", 10)).is_ok());
        assert!(documents(&doubled(&format!("'{}'", "{".repeat(100_000)), 2)).is_ok());
    }

    #[test]
    fn what_would_exhaust_the_memory_or_the_stack_is_refused() {
        let doubling: String = (1..60).map(|n| format!("- &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
        let deepening: String = (1..5000).map(|n| format!("- &a{n} [*a{}]\n", n - 1)).collect();
        let seed = format!("- &a0 {}\n", "x".repeat(1000));
        for text in [seed.clone() + &doubling, seed + &deepening, "- ".repeat(100_000), "&a [*a]".into()] {
            assert!(documents(&text).is_err());
        }
    }
}
