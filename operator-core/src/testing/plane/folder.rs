//! A private, temporary folder that goes even when its owner is killed.

use std::{
    fs::{File, Permissions},
    io::{self, PipeWriter, Write},
    os::unix::{
        fs::{OpenOptionsExt, PermissionsExt},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

use crate::error::{OperatorError, fatal};

/// `read` returns once every holder of the pipe has ended, so nothing can write to the folder after its removal.
const REMOVE_AFTER_EXIT: &str = r#"trap '' HUP INT TERM; read _; exec rm -rf -- "$1""#;

pub(super) struct Folder {
    dir: TempDir,
    remover: Child,
    lease: PipeWriter,
}

impl Folder {
    pub(super) fn new_in(parent: &Path) -> io::Result<Self> {
        let dir = tempfile::Builder::new()
            .prefix("control-plane-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        let (leases, lease) = io::pipe()?;
        let remover = shell(REMOVE_AFTER_EXIT)
            .arg(dir.path())
            .stdin(leases)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { dir, remover, lease })
    }

    pub(super) fn join(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Writes a file that only this user can read.
    pub(super) fn write(&self, name: &str, content: &str) -> Result<(), OperatorError> {
        let path = self.join(name);
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        file.and_then(|mut file| file.write_all(content.as_bytes()))
            .map_err(|error| fatal!("cannot write {}: {error}. Set TMPDIR to a folder with free space", path.display()))
    }

    /// If the owner is killed, the folder stays until the process that holds this has ended too.
    pub(super) fn lease(&self) -> io::Result<PipeWriter> {
        self.lease.try_clone()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // The remover is for when this never runs: here, `dir` removes itself.
        let _ = self.remover.kill();
        let _ = self.remover.wait();
    }
}

/// A script in a process group of its own, which the terminal's Ctrl-C does not reach. Arguments become `$1` and on.
pub(super) fn shell(script: &'static str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, "sh"]).process_group(0);
    command
}
