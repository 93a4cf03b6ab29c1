//! Finds the control plane's programs, and installs them when they are missing.

use super::{
    conda, envtest,
    folder::Folder,
    program_names::{API_SERVER, CONTROLLER_MANAGER, ETCD, KUBECTL},
};
use crate::error::{OperatorError, fatal};
use std::{
    env,
    ffi::OsString,
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::PermissionsExt,
    path::{self, Path, PathBuf},
    thread,
};

/// The minor version that both sources install.
const KUBERNETES: &str = "1.34";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Programs {
    pub(super) etcd: PathBuf,
    pub(super) api_server: PathBuf,
    pub(super) kubectl: PathBuf,
    pub(super) controller_manager: Option<PathBuf>,
}

impl Programs {
    /// The error names the programs that are missing.
    fn in_folder(folder: &Path) -> Result<Self, String> {
        let folder = path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
        let is_present = |name: &str| {
            fs::metadata(folder.join(name)).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let missing: Vec<&str> = [ETCD, API_SERVER, KUBECTL].into_iter().filter(|name| !is_present(name)).collect();
        if !missing.is_empty() {
            return Err(missing.join(", "));
        }
        Ok(Self {
            etcd: folder.join(ETCD),
            api_server: folder.join(API_SERVER),
            kubectl: folder.join(KUBECTL),
            controller_manager: is_present(CONTROLLER_MANAGER).then(|| folder.join(CONTROLLER_MANAGER)),
        })
    }
}

/// Where to look, in order.
pub(super) struct Sources {
    assets: Option<PathBuf>,
    cache: Option<PathBuf>,
    /// For conda clients. `None` on a platform for which conda-forge lacks the programs.
    search_path: Option<OsString>,
    envtest_index: String,
}

impl Sources {
    pub(super) fn from_env() -> Self {
        let setting = |name| env::var_os(name).filter(|value| !value.is_empty());
        let default_cache = || Some(dirs::cache_dir()?.join("operator-core"));
        Self {
            assets: setting("KUBEBUILDER_ASSETS").map(PathBuf::from),
            cache: setting("OPERATOR_CACHE_DIR").map(PathBuf::from).or_else(default_cache),
            search_path: conda::IS_AVAILABLE.then(|| setting("PATH").unwrap_or_default()),
            envtest_index: setting("OPERATOR_ENVTEST_INDEX")
                .map_or(envtest::DEFAULT_INDEX.to_owned(), |index| index.to_string_lossy().into_owned()),
        }
    }

    /// Not `spawn_blocking`: a runtime waits for those, so Ctrl-C would have to sit out a download.
    pub(super) async fn find_in_background(self) -> Result<Programs, OperatorError> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        thread::Builder::new()
            .spawn(move || sender.send(self.find()))
            .map_err(|error| fatal!("cannot start a thread to find the control plane's programs: {error}"))?;
        receiver.await.map_err(|_| fatal!("the search for the control plane's programs panicked"))?
    }

    fn find(&self) -> Result<Programs, OperatorError> {
        if let Some(assets) = &self.assets {
            return Programs::in_folder(assets).map_err(|missing| {
                fatal!(
                    "KUBEBUILDER_ASSETS is {}, which has no executable {missing}. \
                     Put the programs there, or unset it to have them installed",
                    assets.display()
                )
            });
        }
        let cache = self.cache.as_deref().ok_or_else(|| {
            fatal!("this user has no cache folder for the control plane's programs. Set OPERATOR_CACHE_DIR to one")
        })?;
        let home = cache.join(format!("kubernetes-{KUBERNETES}-{}", envtest::platform()));
        Programs::in_folder(&home).or_else(|_| {
            let _lock = lock(cache).map_err(|error| unusable_cache(cache, &error))?;
            // The process that held the lock may have done the work.
            Programs::in_folder(&home).or_else(|_| self.install(cache, &home))
        })
    }

    fn install(&self, cache: &Path, home: &Path) -> Result<Programs, OperatorError> {
        tracing::info!("installing Kubernetes {KUBERNETES} for the local control plane in {}, once", home.display());
        let mut tried = format!("\n- KUBEBUILDER_ASSETS: not set\n- the cache: nothing complete in {}", home.display());
        let clients = self.search_path.as_deref().map(conda::clients).unwrap_or_default();
        let cure = if self.search_path.is_some() { "Install micromamba, or set" } else { "Set" };
        if self.search_path.is_none() {
            tried += "\n- conda-forge: it has the programs only for Linux on x86-64";
        } else if clients.is_empty() {
            tried += "\n- conda-forge: no micromamba, mamba or conda on PATH";
        }
        for installer in clients.into_iter().map(Installer::Conda).chain([Installer::Envtest(&self.envtest_index)]) {
            let scratch = Folder::new_in(cache).map_err(|error| unusable_cache(cache, &error))?;
            match installer.install(&scratch, home) {
                Ok(programs) => return Ok(programs),
                Err(error) => {
                    tracing::debug!("{}: {error}", installer.name());
                    tried += &format!("\n- {}: {error}", installer.name());
                }
            }
        }
        Err(fatal!(
            "cannot find or install the programs of the local control plane. Tried:{tried}\n\
             {cure} KUBEBUILDER_ASSETS to a folder with {ETCD}, {API_SERVER} and {KUBECTL}"
        ))
    }
}

enum Installer<'a> {
    Conda(PathBuf),
    Envtest(&'a str),
}

impl Installer<'_> {
    fn name(&self) -> &'static str {
        match self {
            Self::Conda(_) => "conda-forge",
            Self::Envtest(_) => "envtest's releases",
        }
    }

    /// `home` appears by one rename, so a reader needs no lock and a killed install leaves no half of it.
    fn install(&self, scratch: &Folder, home: &Path) -> Result<Programs, OperatorError> {
        let staged = scratch.join("programs");
        let incomplete = |missing| fatal!("it did not bring {missing}");
        fs::create_dir(&staged).map_err(|error| unusable_cache(&staged, &error))?;
        match self {
            Self::Conda(client) => conda::install(client, scratch, &staged)?,
            Self::Envtest(index) => envtest::install(index, scratch, &staged)?,
        }
        Programs::in_folder(&staged).map_err(incomplete)?;
        // Whatever is there is incomplete. If it cannot go, the rename says so.
        let _ = fs::remove_dir_all(home);
        fs::rename(&staged, home).map_err(|error| unusable_cache(home, &error))?;
        Programs::in_folder(home).map_err(incomplete)
    }
}

/// Held until the file is closed.
fn lock(cache: &Path) -> io::Result<File> {
    fs::create_dir_all(cache)?;
    let file = File::create(cache.join("install.lock"))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            tracing::info!("waiting for another install of the control plane's programs in {}", cache.display());
            file.lock()?;
        }
        outcome => outcome?,
    }
    Ok(file)
}

fn unusable_cache(path: &Path, error: &io::Error) -> OperatorError {
    fatal!("cannot write to {}: {error}. Set OPERATOR_CACHE_DIR to a writable folder", path.display())
}

#[cfg(test)]
mod tests {
    use tempfile::{TempDir, tempdir};

    use super::{
        super::fixtures::{Releases, names_in, write_script},
        *,
    };

    /// Makes a prefix as a conda client does, with one program too many.
    const WORKING_CONDA: &str = r#"
        while [ "$1" != --prefix ]; do shift; done
        mkdir -p "$2/bin" && cd "$2/bin" || exit 1
        for name in etcd kube-apiserver kube-controller-manager kubectl kubelet; do echo conda >$name; done
        chmod +x *"#;

    fn sources(root: &TempDir, releases: &Releases) -> Sources {
        Sources {
            assets: None,
            cache: Some(root.path().join("cache")),
            search_path: Some(root.path().join("bin").into()),
            envtest_index: releases.index(),
        }
    }

    #[test]
    fn assets_come_first_and_must_be_complete() {
        let (root, releases) = (tempdir().unwrap(), Releases::complete());
        let assets = root.path().join("assets");
        let sources = Sources { assets: Some(assets.clone()), ..sources(&root, &releases) };
        write_script(&assets.join(ETCD), "");
        fs::write(assets.join(KUBECTL), "not executable").unwrap();
        let error = sources.find().unwrap_err().to_string();
        assert!(error.contains("KUBEBUILDER_ASSETS") && error.contains("kube-apiserver, kubectl."), "{error}");

        write_script(&assets.join(API_SERVER), "");
        write_script(&assets.join(KUBECTL), "");
        let programs = sources.find().unwrap();
        assert_eq!((programs.etcd, programs.controller_manager), (assets.join(ETCD), None));
        assert_eq!(releases.downloads(), 0);
    }

    #[test]
    fn conda_comes_before_the_download_and_only_our_programs_stay() {
        let (root, releases) = (tempdir().unwrap(), Releases::complete());
        write_script(&root.path().join("bin/micromamba"), "exit 1");
        write_script(&root.path().join("bin/conda"), WORKING_CONDA);
        let programs = sources(&root, &releases).find().unwrap();
        assert_eq!(names_in(programs.etcd.parent().unwrap()), [ETCD, API_SERVER, CONTROLLER_MANAGER, KUBECTL]);
        assert_eq!(names_in(&root.path().join("cache")).len(), 2, "only the programs and the lock");
        assert_eq!(releases.downloads(), 0);
    }

    #[test]
    fn a_download_is_cached_and_a_damaged_cache_is_replaced() {
        let (root, releases) = (tempdir().unwrap(), Releases::complete());
        let sources = sources(&root, &releases);
        let programs = sources.find().unwrap();
        assert_eq!(fs::read_to_string(&programs.kubectl).unwrap(), "controller-tools/envtest/kubectl");
        assert_eq!(sources.find().unwrap(), programs);
        assert_eq!(releases.downloads(), 1);

        fs::remove_file(&programs.etcd).unwrap();
        assert_eq!(sources.find().unwrap(), programs);
        assert_eq!(releases.downloads(), 2);
    }

    #[test]
    fn installs_at_once_download_once() {
        let (root, releases) = (tempdir().unwrap(), Releases::complete());
        // Holds the first install up, so that the others meet its lock.
        write_script(&root.path().join("bin/micromamba"), "sleep 0.2; exit 1");
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| assert!(sources(&root, &releases).find().unwrap().api_server.is_file()));
            }
        });
        assert_eq!(releases.downloads(), 1);
    }

    #[test]
    fn when_nothing_works_one_error_says_what_was_tried() {
        let (root, releases) = (tempdir().unwrap(), Releases::with_entries(&["etcd"]));
        let error = sources(&root, &releases).find().unwrap_err().to_string();
        for part in ["not set", "no micromamba, mamba or conda", "bring kube-apiserver, kubectl", "Install micromamba"]
        {
            assert!(error.contains(part), "{error}");
        }

        write_script(&root.path().join("bin/mamba"), "echo no such package; exit 3");
        let error = sources(&root, &releases).find().unwrap_err().to_string();
        assert!(error.contains("mamba failed (exit status: 3). Its log ends with:\n    no such package"), "{error}");
        assert_eq!(names_in(&root.path().join("cache")), ["install.lock"]);
    }

    #[test]
    fn conda_is_no_cure_where_it_lacks_the_programs() {
        let (root, releases) = (tempdir().unwrap(), Releases::with_entries(&["etcd"]));
        let error = Sources { search_path: None, ..sources(&root, &releases) }.find().unwrap_err().to_string();
        assert!(error.contains("only for Linux on x86-64") && !error.contains("micromamba"), "{error}");
    }

    #[test]
    fn an_unusable_cache_names_the_setting() {
        let (root, releases) = (tempdir().unwrap(), Releases::complete());
        fs::write(root.path().join("cache"), "a file").unwrap();
        let error = sources(&root, &releases).find().unwrap_err().to_string();
        assert!(error.contains("Set OPERATOR_CACHE_DIR"), "{error}");
    }
}
