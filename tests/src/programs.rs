//! Tests that need another project's program.

use std::{env, io::Write, path::PathBuf};

/// The program on the `PATH`. Without it, the calling test has to stop.
pub fn find(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).map(|folder| folder.join(name)).find(|program| program.is_file());
    if found.is_none() {
        skip(&format!("{name} on the PATH; see CONTRIBUTING.md"));
    }
    found
}

/// Says past the test runner's capture that the calling test lacks what it `needs`. In CI it fails.
pub(crate) fn skip(needs: &str) {
    let message = format!("{} needs {needs}", std::thread::current().name().unwrap_or("a test"));
    assert!(env::var_os("CI").is_none(), "{message}");
    std::io::stderr().write_all(format!("SKIPPED: {message}\n").as_bytes()).unwrap();
}
