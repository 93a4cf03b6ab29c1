//! Shaping messages.

/// The size of a message in an Event, a log line or the state document.
pub(crate) const MESSAGE_LIMIT: usize = 1000;

pub(crate) fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(limit - '…'.len_utf8())])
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
}
