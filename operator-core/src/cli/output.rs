//! Standard output, and the last word on standard error.

use crate::error::{OperatorError, fatal};
use std::{io::Write, process::ExitCode};

/// Writes to standard output. A reader that has seen enough, like `head`, is no error.
pub(super) fn print(text: &str) -> Result<(), OperatorError> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(fatal!("cannot write the output: {error}")),
        _ => Ok(()),
    }
}

pub(super) fn fail(error: &OperatorError, code: u8) -> ExitCode {
    let _ = writeln!(std::io::stderr(), "error: {error}");
    code.into()
}
