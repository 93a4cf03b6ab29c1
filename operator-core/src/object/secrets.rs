//! Keeping a Secret's values out of the messages that handlers write.

use super::json;
use crate::text::{MESSAGE_LIMIT, shorten};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;
use std::{cmp::Reverse, collections::BTreeSet};

/// Shorter values would blank out ordinary words and numbers.
const SHORTEST: usize = 4;

#[derive(Default)]
pub(crate) struct Secrets(BTreeSet<Vec<u8>>);

impl Secrets {
    /// The values in these versions of a Secret.
    pub(crate) fn of<'a>(versions: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut secrets = Self::default();
        versions.into_iter().for_each(|version| secrets.learn(version));
        secrets
    }

    pub(crate) fn learn(&mut self, secret: &Value) {
        self.learn_data(&secret["data"]);
        self.0.extend(json::members(&secret["stringData"]).map(|(_, text)| json::text(text).into()));
    }

    /// Takes a Secret's `data`, or one value of it.
    pub(crate) fn learn_data(&mut self, data: &Value) {
        let values = json::members(data).map(|(_, value)| value).chain([data]).filter_map(Value::as_str);
        self.0.extend(values.filter_map(|encoded| BASE64_STANDARD.decode(encoded).ok()));
    }

    /// A handler's own text, fit for the log, an Event or the document.
    pub(crate) fn redact_and_shorten(&self, text: String) -> String {
        shorten(&self.redact(text), MESSAGE_LIMIT)
    }

    pub(crate) fn redact(&self, message: String) -> String {
        let forms_of = |bytes: &Vec<u8>| {
            let plain = String::from_utf8_lossy(bytes);
            [BASE64_STANDARD.encode(bytes), format!("{bytes:?}"), plain.escape_debug().to_string(), plain.trim().into()]
        };
        let values = self.0.iter().filter(|bytes| bytes.len() >= SHORTEST);
        let mut forms: Vec<_> = values.flat_map(forms_of).filter(|form| form.len() >= SHORTEST).collect();
        // A value that holds another, as a URL holds a password, would no longer be found after that one.
        forms.sort_by_key(|form| Reverse(form.len()));
        forms.iter().fold(message, |message, form| message.replace(form, "[redacted]"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn every_usual_form_of_a_value_is_redacted() {
        let secret = json!({"data": {"key": BASE64_STANDARD.encode("hunter2\n")}});
        let message = format!("hunter2 {:?} {:?} {}", "hunter2\n", b"hunter2\n", secret["data"]["key"]);
        assert_eq!(Secrets::of([&secret]).redact(message), r#"[redacted] "[redacted]" [redacted] "[redacted]""#);
    }

    #[test]
    fn a_value_that_holds_another_goes_whole() {
        let secret = json!({"stringData": {"a": "admin", "b": "db://admin:hunter2@host"}});
        assert_eq!(Secrets::of([&secret]).redact("at db://admin:hunter2@host".into()), "at [redacted]");
    }
}
