//! Writes a chart or a base into a folder. It replaces and removes only the files that it has written before.

use crate::error::{OperatorError, fatal};
use std::{
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

/// It stands in the first lines of each file.
pub(super) const NOTICE: &str = "Written by the operator's manifests command, which replaces this file.";
/// The files that one build may need and the next not, and the folders that have them.
const OPTIONAL: [&str; 6] = ["crds", "webhooks", "disruption-budget", "service-monitor", "alerts", "user-roles"];
const FOLDERS: [&str; 2] = ["templates", "operator"];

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
    // A template that is left over would still be installed. One of another name may be the user's copy.
    let optional = FOLDERS.iter().flat_map(|inner| OPTIONAL.map(|name| folder.join(format!("{inner}/{name}.yaml"))));
    let is_beside_ours = |path: &PathBuf| paths.iter().any(|written| written.parent() == path.parent());
    for path in optional.filter(|path| !paths.contains(path) && is_beside_ours(path)) {
        if is_ours(&path).map_err(|error| failed(&path, error))? == Some(true) {
            fs::remove_file(&path).map_err(|error| failed(&path, error))?;
            tracing::info!("removed {}, which this build does not need", path.display());
        }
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
