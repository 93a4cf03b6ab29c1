//! Writes a chart or a base into a folder. It replaces and removes only the files that it has written before.

use crate::error::{OperatorError, fatal};
use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

/// It stands in the first lines of each file.
pub(super) const NOTICE: &str = "Written by the operator's manifests command, which replaces this file.";
const FOLDERS: [&str; 3] = ["templates", "crds", "operator"];

pub(super) struct File {
    pub(super) path: String,
    pub(super) text: String,
}

impl File {
    pub(super) fn yaml(path: String, text: &str) -> Self {
        Self { path, text: format!("# {NOTICE}\n{text}") }
    }

    pub(super) fn template(name: &str, text: &str) -> Self {
        Self { path: format!("templates/{name}.yaml"), text: format!("{{{{- /* {NOTICE} */}}}}\n{text}") }
    }
}

pub(super) fn write(folder: &Path, files: &[File]) -> Result<(), OperatorError> {
    let failed = |path: &Path, error| fatal!("cannot write {}: {error}. Give --out a writable folder", path.display());
    let paths: Vec<_> = files.iter().map(|file| folder.join(&file.path)).collect();
    for path in &paths {
        if is_ours(path).map_err(|error| failed(path, error))? == Some(false) {
            return Err(fatal!(
                "{} is not a file that this command has written, so nothing was written. Move it, or give --out \
                 another folder",
                path.display()
            ));
        }
    }
    for (path, file) in paths.iter().zip(files) {
        let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, &file.text));
        written.map_err(|error| failed(path, error))?;
    }
    // A template that is left over would still be installed.
    for path in earlier_files(folder, &paths).filter(|path| is_ours(path).is_ok_and(|ours| ours == Some(true))) {
        fs::remove_file(&path).map_err(|error| failed(&path, error))?;
    }
    tracing::info!("wrote {} files to {}", files.len(), folder.display());
    Ok(())
}

/// `None` if there is no such file.
fn is_ours(path: &Path) -> io::Result<Option<bool>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).lines().take(2).any(|line| line.contains(NOTICE)))),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// The other files in the subfolders that have just been written to.
fn earlier_files<'a>(folder: &'a Path, written: &'a [PathBuf]) -> impl Iterator<Item = PathBuf> + 'a {
    let folders = FOLDERS.into_iter().map(|name| folder.join(name));
    let folders = folders.filter(|folder| written.iter().any(|path| path.starts_with(folder)));
    let entries = folders.filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| !written.contains(path))
}
