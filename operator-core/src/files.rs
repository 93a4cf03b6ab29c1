//! Reads the objects in the files that `dev`, `check` and `plan` are given.
//!
//! No error quotes a file's content, which may be a Secret.

pub(crate) mod apply;
mod document;
mod yaml;

use crate::error::{OperatorError, fatal};
use document::{Document, SyntaxError};
use serde_json::Value;
use std::{fs, path::Path};

/// An object with an `apiVersion`, a `kind`, and a name or a `generateName`.
#[derive(Clone)]
pub(crate) struct FileObject {
    pub(crate) value: Value,
    /// `file:line`. The items of a list share its line.
    pub(crate) origin: String,
}

pub(crate) fn read_objects(path: &Path) -> Result<Vec<FileObject>, OperatorError> {
    let name = path.display().to_string();
    let bytes = fs::read(path).map_err(|error| fatal!("cannot read {name}: {error}. Name a YAML or JSON file"))?;
    parse_objects(&name, &bytes)
}

pub(crate) fn parse_objects(name: &str, bytes: &[u8]) -> Result<Vec<FileObject>, OperatorError> {
    let documents = decode(bytes)
        .and_then(|text| documents(&text).map_err(|error| with_hint(error, &text)))
        .map_err(|SyntaxError { line, cause }| fatal!("{name}:{line}: {cause}"))?;
    let mut objects = Vec::new();
    for Document { value, line } in documents.into_iter().filter(|document| !document.value.is_null()) {
        collect(value, "this document", &format!("{name}:{line}"), &mut objects)?;
    }
    if objects.is_empty() {
        return Err(fatal!("{name} holds no objects. Add one, or leave the file out"));
    }
    Ok(objects)
}

/// UTF-8, or UTF-16 with a byte order mark.
fn decode(bytes: &[u8]) -> Result<String, SyntaxError> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    if is_damaged {
        let intact = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        return Err(SyntaxError::new(last_line(intact), "this is not Unicode text. Save it as UTF-8"));
    }
    Ok(text.into_owned())
}

fn documents(text: &str) -> Result<Vec<Document>, SyntaxError> {
    if !text.trim_start().starts_with('{') {
        return yaml::documents(text);
    }
    // YAML can start with a brace too. If it is neither, the reading that got further is the one that was meant.
    json_documents(text)
        .or_else(|json| yaml::documents(text).map_err(|yaml| if yaml.line > json.line { yaml } else { json }))
}

/// Text that was pasted from a page or a chat fails with a message about something else, and often on a later line.
fn with_hint(error: SyntaxError, text: &str) -> SyntaxError {
    let hint = |line: &str| match line.trim_start_matches([' ', '\t']) {
        line if line.starts_with("```") => Some("is a Markdown fence. Remove it"),
        line if line.starts_with("//") || line.starts_with("/*") => {
            Some("is a comment of a form not allowed. Remove it")
        }
        line if line.starts_with('\u{A0}') || line.contains(":\u{A0}") => {
            Some("has a no-break space. Type a plain one")
        }
        _ => None,
    };
    // Further up, such text is more likely the content of a string.
    let near = text.lines().zip(1..=error.line).skip(error.line.saturating_sub(3));
    match near.filter_map(|(line, number)| Some((number, hint(line)?))).last() {
        Some((number, hint)) => SyntaxError::new(error.line, format!("{}. Line {number} {hint}", error.cause)),
        None => error,
    }
}

fn json_documents(text: &str) -> Result<Vec<Document>, SyntaxError> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let mut documents = Vec::new();
    let (mut line, mut counted) = (1, 0);
    loop {
        let start = text.len() - text[values.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count();
        counted = start;
        match values.next() {
            Some(Ok(value)) => documents.push(Document { value, line }),
            Some(Err(error)) => return Err(SyntaxError::new(error.line(), format!("this is not valid JSON: {error}"))),
            None => return Ok(documents),
        }
    }
}

fn last_line(text: &str) -> usize {
    text.matches('\n').count() + 1
}

fn collect(mut value: Value, what: &str, origin: &str, objects: &mut Vec<FileObject>) -> Result<(), OperatorError> {
    if !value.is_object() {
        return Err(fatal!("{origin}: {what} is no object. Write a map with apiVersion, kind and metadata"));
    }
    let item_kind = value["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
    if let Some(item_kind) = item_kind.filter(|_| value.get("items").is_some()) {
        let items: Option<Vec<Value>> = serde_json::from_value(value["items"].take())
            .map_err(|_| fatal!("{origin}: the items of {what} are no list. Start each with a dash"))?;
        for (index, mut item) in items.into_iter().flatten().enumerate() {
            // The API server leaves these out of the items of a PodList and its like.
            if let Some(item) = item.as_object_mut().filter(|_| !item_kind.is_empty()) {
                item.entry("apiVersion").or_insert_with(|| value["apiVersion"].clone());
                item.entry("kind").or_insert_with(|| item_kind.as_str().into());
            }
            collect(item, &format!("item {} of {what}", index + 1), origin, objects)?;
        }
        return Ok(());
    }
    let metadata = &value["metadata"];
    let name = if metadata["name"].is_null() { &metadata["generateName"] } else { &metadata["name"] };
    for (field, content) in [("apiVersion", &value["apiVersion"]), ("kind", &value["kind"]), ("metadata.name", name)] {
        if content.is_null() || content == "" {
            return Err(fatal!("{origin}: {what} has no {field}. Add it"));
        }
        if !content.is_string() {
            return Err(fatal!("{origin}: the {field} of {what} is no string. Put quotes around it"));
        }
    }
    objects.push(FileObject { value, origin: origin.to_owned() });
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const HEAD: &str = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n";

    fn secret(name: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}})
    }

    fn parse(bytes: impl AsRef<[u8]>) -> (Vec<Value>, Vec<String>) {
        parse_objects("f", bytes.as_ref()).unwrap().into_iter().map(|object| (object.value, object.origin)).unzip()
    }

    fn error(bytes: impl AsRef<[u8]>) -> String {
        parse_objects("f", bytes.as_ref()).err().unwrap().to_string()
    }

    #[test]
    fn empty_documents_and_comments_are_skipped() {
        let (values, origins) =
            parse(format!("# top\n---\n---\n# one\n{HEAD}---\n# none\n--- # two\n{HEAD}...\n---\n"));
        assert_eq!(values, [secret("a"), secret("a")]);
        assert_eq!(origins, ["f:5", "f:11"]);
        assert_eq!(parse(format!("{HEAD}list:\n{}- 1\n", "# off\n".repeat(500))).0[0]["list"], json!([1]));
    }

    #[test]
    fn line_ends_and_encodings_make_no_difference() {
        let text = format!("\u{FEFF}# é\n{HEAD}text: |\n  grüß\n  🦀\nempty:\n").replace('\n', "\r\n");
        let utf16 = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
        let mut expected = secret("a");
        expected["text"] = "grüß\n🦀\n".into();
        expected["empty"] = Value::Null;
        for bytes in [text.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_eq!(parse(bytes), (vec![expected.clone()], vec!["f:2".to_owned()]));
        }
    }

    #[test]
    fn json_may_have_tabs_and_several_values() {
        let (values, origins) =
            parse(format!("\n{:#}\n\n{}{}\n", secret("a"), secret("b"), secret("c")).replace("  ", "\t"));
        assert_eq!(values, [secret("a"), secret("b"), secret("c")]);
        assert_eq!(origins, ["f:2", "f:10", "f:10"]);
        assert_eq!(parse(format!("{}\n---\n{HEAD}", secret("b"))).0, [secret("b"), secret("a")]);
        assert_eq!(parse("{apiVersion: v1, kind: Secret, metadata: {name: a}}").0, [secret("a")]);
    }

    #[test]
    fn lists_give_their_items() {
        let typed = json!({"apiVersion": "v1", "kind": "SecretList", "items": [{"metadata": {"name": "b"}}]});
        let list = json!({"apiVersion": "v1", "kind": "List", "items": [secret("a"), typed]});
        assert_eq!(parse(list.to_string()).0, [secret("a"), secret("b")]);
        let no_list = json!({"apiVersion": "a.b/v1", "kind": "AllowList", "metadata": {"generateName": "a-"}});
        assert_eq!(parse(no_list.to_string()).0, [no_list]);
    }

    #[test]
    fn errors_name_the_line_and_quote_nothing() {
        for (text, expected) in [
            (format!("{HEAD}data:\n  key: hunter2: x\n"), "f:5: this is not valid YAML"),
            (format!("{HEAD}key: *hunter2\n"), "f:4: this is not valid YAML"),
            (format!("{HEAD}key: @hunter2\n"), "f:4: this is not valid YAML"),
            (format!("{HEAD}key: {{{{ hunter2 }}}}\n"), "f:4: a key is null, a list or a map"),
            (format!("{HEAD}key: .inf\n"), "f:4: a number is not finite"),
            (format!("{HEAD}---\nhunter2\n"), "f:5: this document is no object"),
            (format!("{HEAD}---\nkind: hunter2\n"), "f:5: this document has no apiVersion"),
            (HEAD.replace("kind: Secret", "key: hunter2"), "f:1: this document has no kind"),
            (HEAD.replace("{name: a}", "hunter2"), "f:1: this document has no metadata.name"),
            (HEAD.replace("name: a", "name: no"), "f:1: the metadata.name of this document is no string"),
            (format!("kind: List\nitems: [{}, {{}}]", secret("a")), "f:1: item 2 of this document has no apiVersion"),
            ("kind: List\nitems: hunter2".to_owned(), "f:1: the items of this document are no list"),
            (format!("{0}\n{0}\n{{\"key\": hunter2}}", secret("a")), "f:3: this is not valid JSON"),
        ] {
            let error = error(text);
            assert!(error.starts_with(expected) && !error.contains("hunter2") && !error.contains('@'), "{error}");
        }
        assert!(error(b"a: b\nc: gr\xFC\n").starts_with("f:2: this is not Unicode"));
        assert!(error(b"\xFF\xFEa\0\n\0b").starts_with("f:2: this is not Unicode"));
    }

    #[test]
    fn what_pasting_leaves_behind_is_named() {
        for (text, hint) in [
            (format!("```yaml\n{HEAD}```\n"), "Line 1 is a Markdown fence"),
            (HEAD.replacen(": ", ":\u{A0}", 1), "Line 1 has a no-break space"),
            (format!("// mine\n{:#}", secret("a")), "Line 1 is a comment"),
        ] {
            assert!(error(&text).contains(hint), "{}", error(&text));
        }
    }

    #[test]
    fn a_file_must_exist_and_hold_an_object() {
        for text in ["", "\u{FEFF}", "# nothing\n---\n", "kind: List\nitems: []", "kind: List\nitems:"] {
            assert!(error(text).starts_with("f holds no objects"), "{text}");
        }
        let error = read_objects(Path::new("missing.yaml")).err().unwrap();
        assert!(error.to_string().starts_with("cannot read missing.yaml"));
    }
}
