//! Installs the programs from conda-forge, the source that has kube-controller-manager.

use super::{folder::Folder, process::Process, program_names::NAMES};
use crate::error::{OperatorError, fatal};
use indicatif::ProgressBar;
use std::{
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

/// Elsewhere, conda-forge has no etcd or no API server.
pub(super) const IS_AVAILABLE: bool = cfg!(all(target_os = "linux", target_arch = "x86_64"));
const CLIENTS: [&str; 3] = ["micromamba", "mamba", "conda"];
const PACKAGES: [&str; 3] = ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16"];
const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);

/// The conda clients on `search_path`, fastest first.
pub(super) fn clients(search_path: &OsStr) -> Vec<PathBuf> {
    CLIENTS.iter().filter_map(|name| which::which_in_global(name, Some(search_path)).ok()?.next()).collect()
}

pub(super) fn install(client: &Path, scratch: &Folder, destination: &Path) -> Result<(), OperatorError> {
    let prefix = scratch.join("prefix");
    let process = Process::spawn(client, scratch, |command| {
        command
            .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"])
            .arg(&prefix)
            .args(PACKAGES)
            // The packages are several times the size of what we keep, so they stay out of the user's conda cache.
            .env("CONDA_PKGS_DIRS", scratch.join("packages"))
            .env("CONDA_REGISTER_ENVS", "false")
    })?;
    wait_for_success(process)?;
    // The programs are linked statically, and need nothing else of the prefix. A missing one is the caller's to judge.
    for name in NAMES {
        let Ok(program) = fs::canonicalize(prefix.join("bin").join(name)) else { continue };
        let kept = destination.join(name);
        fs::hard_link(&program, &kept)
            .or_else(|_| fs::copy(&program, &kept).map(drop))
            .map_err(|error| fatal!("cannot copy {}: {error}", program.display()))?;
    }
    Ok(())
}

fn wait_for_success(mut process: Process) -> Result<(), OperatorError> {
    let spinner = ProgressBar::new_spinner().with_message("Installing Kubernetes from conda-forge");
    let started = Instant::now();
    while started.elapsed() < TIME_LIMIT {
        match process.exit_status() {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(process.failure(&format!("failed ({status})"))),
            None => thread::sleep(Duration::from_millis(100)),
        }
        spinner.tick();
    }
    Err(process.failure(&format!("did not finish in {TIME_LIMIT:?}")))
}
