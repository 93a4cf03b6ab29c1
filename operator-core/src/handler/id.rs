//! What a handler's id may be.

/// It is `const`, so that the macros check literals with the code that checks the builder's ids.
pub const fn id_problem(id: &str) -> Option<&'static str> {
    let (mut bytes, mut is_valid) = (id.as_bytes(), !id.is_empty() && id.len() <= 63);
    while let [byte, rest @ ..] = bytes {
        // A function's name may have letters beyond ASCII.
        is_valid &= byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.' | 0x80..);
        bytes = rest;
    }
    if is_valid { None } else { Some("an id is up to 63 letters, digits, '_', '-' and '.'") }
}
