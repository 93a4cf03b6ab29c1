//! The lines of a watch. Most echo our own writes or are for other replicas, so the object is only read on request.

use crate::{
    client::error::ApiError,
    config::handler::WatchEvent,
    object::{cached::Scanned, header::Header},
};
use kube::core::Status;
use serde::Deserialize;
use serde_json::value::RawValue;
use std::io::BufRead;

pub(super) struct WatchLine<'a> {
    /// `None` for a bookmark.
    pub(super) event: Option<WatchEvent>,
    pub(super) header: Header<'a>,
    text: &'a str,
}

impl<'a> WatchLine<'a> {
    pub(super) fn read(line: &'a [u8]) -> Result<Self, ApiError> {
        let text = std::str::from_utf8(line).map_err(|_| ApiError::BadReply("is not UTF-8".into()))?;
        let (r#type, header) = read_object(text, Header::peek, Scanned::into_header)?;
        let event = match r#type {
            "ADDED" => Some(WatchEvent::Added),
            "MODIFIED" => Some(WatchEvent::Modified),
            "DELETED" => Some(WatchEvent::Deleted),
            _ => None,
        };
        Ok(Self { event, header, text })
    }

    pub(super) fn object(&self) -> Result<Scanned<'a>, ApiError> {
        Ok(read_object(self.text, |object| Scanned::new(object).ok(), |scanned| scanned)?.1)
    }
}

/// The line's type, and what `quick` reads of its object. If that is nothing, the whole line is parsed for `thorough`.
fn read_object<'a, T>(
    line: &'a str,
    quick: fn(&'a str) -> Option<T>,
    thorough: fn(Scanned<'a>) -> T,
) -> Result<(&'a str, T), ApiError> {
    #[derive(Deserialize)]
    struct Line<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    // Spelled as the API server does, the object is found without a scan of its own.
    let as_usual = || {
        let rest = line.trim_end().strip_prefix(r#"{"type":""#)?.strip_suffix('}')?;
        let (r#type, rest) = rest.split_once('"').filter(|(r#type, _)| *r#type != "ERROR")?;
        Some((r#type, quick(rest.strip_prefix(r#","object":"#)?)?))
    };
    if let Some(read) = as_usual() {
        return Ok(read);
    }
    match serde_json::from_str(line)? {
        Line { r#type: "ERROR", object } => Err(ApiError::Refused(serde_json::from_str::<Box<Status>>(object.get())?)),
        Line { r#type, object } => Ok((r#type, thorough(Scanned::new(object.get())?))),
    }
}

/// `data`, cut after each line break. `split_inclusive` would look at one byte at a time.
pub(super) fn pieces(mut data: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let rest = data;
        data.skip_until(b'\n').ok().filter(|length| *length > 0).map(|length| &rest[..length])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_read_however_it_is_spelled() {
        let object = r#"{"data":{"metadata":{"resourceVersion":"1"}},"metadata":{"resourceVersion":"7"},"spec":{}}"#;
        for text in [
            format!("{{\"type\":\"ADDED\",\"object\":{object}}}\n"),
            format!("{{\"type\":\"ADDED\",\"object\":{object},\"more\":{{}}}}\n"),
            format!("{{\"type\":\"ADDED\",\"object\":{}}}\n", object.replace("\"data", "\"d\\u0061ta")),
            format!("{{ \"object\": {object}, \"type\": \"ADDED\" }}\r\n"),
        ] {
            let line = WatchLine::read(text.as_bytes()).unwrap();
            assert_eq!((line.event, &*line.header.resource_version), (Some(WatchEvent::Added), "7"), "{text}");
            assert_eq!(line.object().unwrap().header().resource_version, "7", "{text}");
        }
    }

    #[test]
    fn an_error_or_a_broken_line_gives_no_object() {
        let expired = br#"{"type":"ERROR","object":{"kind":"Status","metadata":{},"code":410}}"#;
        assert!(WatchLine::read(expired).is_err_and(|error| error.is(410)));
        for broken in
            [r#"{"type":"ADDED","object":{"metadata":{}}"#, r#"{"type":"ADDED","object":{"metadata":{},"a"}}"#]
        {
            assert!(WatchLine::read(broken.as_bytes()).and_then(|line| line.object()).is_err(), "{broken}");
        }
    }

    #[test]
    fn pieces_keep_their_line_breaks() {
        assert_eq!(pieces(b"a\n\nbc").collect::<Vec<_>>(), [&b"a\n"[..], b"\n", b"bc"]);
    }
}
