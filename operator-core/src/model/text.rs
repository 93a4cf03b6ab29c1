//! Keeping messages short, and free of Secret data.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

/// The size of a message in an Event, a log line or the state document.
pub(crate) const MESSAGE_LIMIT: usize = 1000;

pub(crate) fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(limit - '…'.len_utf8())])
}

/// Takes the values of `secret` out of a message that a handler wrote.
pub(crate) fn redact(mut message: String, secret: &Value) -> String {
    // Shorter values would blank out ordinary words and numbers.
    const SHORTEST: usize = 4;
    for encoded in secret["data"].as_object().into_iter().flat_map(|data| data.values()).filter_map(Value::as_str) {
        let bytes = BASE64_STANDARD.decode(encoded).unwrap_or_default();
        if bytes.len() < SHORTEST {
            continue;
        }
        let plain = String::from_utf8_lossy(&bytes);
        let forms = [encoded, &format!("{bytes:?}"), &plain.escape_debug().to_string(), plain.trim()];
        for form in forms.into_iter().filter(|form| form.len() >= SHORTEST) {
            message = message.replace(form, "[redacted]");
        }
    }
    message
}

/// "a, b, c", or "none".
pub(crate) fn listing<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shortening_respects_characters_and_the_limit() {
        assert_eq!(shorten("ääää", 8), "ääää");
        assert_eq!(shorten("äääää", 8), "ää…");
    }

    #[test]
    fn every_usual_form_of_a_secret_value_is_redacted() {
        let secret = serde_json::json!({"data": {"key": BASE64_STANDARD.encode("hunter2\n")}});
        let message = format!("hunter2 {:?} {:?} {}", "hunter2\n", b"hunter2\n", secret["data"]["key"]);
        assert_eq!(redact(message, &secret), r#"[redacted] "[redacted]" [redacted] "[redacted]""#);
    }
}
