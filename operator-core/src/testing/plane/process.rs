//! A program that cannot outlive its owner.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use super::folder::{Folder, shell};
use crate::error::{OperatorError, fatal};

/// Becomes the program, and leaves a watcher that kills the process group when stdin closes. The kernel closes that
/// pipe however the owner ends. The folder's lease arrives as stdout, and stays open as descriptor 4.
const KILL_WITH_PARENT: &str = r#"exec 3<&0 4>&1 >&2; (read _ <&3; kill -9 0) & exec "$@" </dev/null 3<&-"#;

const QUOTED_LINES: usize = 12;
const QUOTED_LINE_LENGTH: usize = 400;

pub(super) struct Process {
    name: String,
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `program` with its log in `folder`. `configure` adds the arguments and the environment.
    pub(super) fn spawn(
        program: &Path,
        folder: &Folder,
        configure: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Self, OperatorError> {
        let name = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let log = folder.join(&format!("{name}.log"));
        let spawn = || -> io::Result<Child> {
            configure(shell(KILL_WITH_PARENT).arg(program))
                .stdin(Stdio::piped())
                .stdout(folder.lease()?)
                .stderr(File::create(&log)?)
                .spawn()
        };
        let child = spawn().map_err(|error| fatal!("cannot start {}: {error}", program.display()))?;
        Ok(Self { name, child, log })
    }

    pub(super) fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    pub(super) fn ensure_running(&mut self) -> Result<(), OperatorError> {
        self.exit_status().map_or(Ok(()), |status| Err(self.failure(&format!("stopped ({status})"))))
    }

    /// An error that says `what` the program did, and quotes the end of its log.
    pub(super) fn failure(&self, what: &str) -> OperatorError {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<&str> = log.lines().filter(|line| !line.trim().is_empty()).collect();
        if lines.is_empty() {
            return fatal!("{} {what}, and logged nothing", self.name);
        }
        let tail: String = lines[lines.len().saturating_sub(QUOTED_LINES)..]
            .iter()
            .map(|line| format!("\n    {line:.QUOTED_LINE_LENGTH$}"))
            .collect();
        fatal!("{} {what}. Its log ends with:{tail}", self.name)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        // This closes stdin too, so the watcher ends itself and whatever the program started.
        let _ = self.child.wait();
    }
}
