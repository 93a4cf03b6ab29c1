//! What reading one document of a file gives.

use serde_json::Value;

pub(super) struct Document {
    pub(super) value: Value,
    pub(super) line: usize,
}

#[derive(Debug)]
pub(super) struct SyntaxError {
    pub(super) line: usize,
    pub(super) cause: String,
}

impl SyntaxError {
    pub(super) fn new(line: usize, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into() }
    }
}
