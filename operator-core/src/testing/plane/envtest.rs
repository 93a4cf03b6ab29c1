//! Downloads the programs from the release archives of controller-runtime's envtest.

use super::{folder::Folder, program_names::NAMES};
use crate::{
    error::{OperatorError, describe, fatal},
    object::digest::hex,
};
use flate2::read::GzDecoder;
use indicatif::{ProgressBar, ProgressStyle};
use ring::digest::{Context, SHA512};
use serde::Deserialize;
use std::{
    collections::HashMap,
    env::consts::{ARCH, OS},
    fs::File,
    io::{self, BufRead, BufReader, Write},
    net::IpAddr,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::Duration,
};
use ureq::tls::{RootCerts, TlsConfig};

pub(super) const DEFAULT_INDEX: &str =
    "https://raw.githubusercontent.com/kubernetes-sigs/controller-tools/HEAD/envtest-releases.yaml";
pub(super) const VERSION: &str = "v1.34.0";

const STALL_LIMIT: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
struct Index {
    /// By version, then by file name.
    releases: HashMap<String, HashMap<String, Archive>>,
}

#[derive(Deserialize)]
struct Archive {
    #[serde(rename = "hash")]
    sha512: String,
    #[serde(rename = "selfLink")]
    url: String,
}

/// This system as Go names it, such as `darwin-arm64`.
pub(super) fn platform() -> String {
    let os = if OS == "macos" { "darwin" } else { OS };
    let arch = match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    };
    format!("{os}-{arch}")
}

pub(super) fn archive_name() -> String {
    format!("envtest-{VERSION}-{}.tar.gz", platform())
}

pub(super) fn install(index_url: &str, scratch: &Folder, destination: &Path) -> Result<(), OperatorError> {
    let Archive { sha512: expected, url } = look_up(index_url)
        .map_err(|cause| fatal!("cannot use the index {index_url} (OPERATOR_ENVTEST_INDEX): {cause}"))?;
    let file = scratch.join("archive.tar.gz");
    let actual = download(&url, &file).map_err(|error| fatal!("cannot download {url}: {}", describe(&error)))?;
    if !actual.eq_ignore_ascii_case(&expected) {
        return Err(fatal!("the checksum of {url} is wrong: its SHA-512 is {actual}, and the index says {expected}"));
    }
    unpack(&file, destination).map_err(|error| fatal!("cannot unpack {url}: {}", describe(&error)))
}

fn look_up(index_url: &str) -> Result<Archive, String> {
    let text = get(index_url).and_then(|mut body| body.read_to_string()).map_err(|error| describe(&error))?;
    let mut index: Index = serde_saphyr::from_str(&text)
        .map_err(|error| format!("it is no list of envtest releases: {}", error.without_snippet()))?;
    let name = archive_name();
    index.releases.get_mut(VERSION).and_then(|release| release.remove(&name)).ok_or(format!("it does not list {name}"))
}

/// Returns the SHA-512 of what it wrote.
fn download(url: &str, path: &Path) -> Result<String, ureq::Error> {
    let body = get(url)?;
    let template = "Downloading Kubernetes {wide_bar} {bytes}/{total_bytes}, {eta} left";
    let progress = match (body.content_length(), ProgressStyle::with_template(template)) {
        (Some(length), Ok(style)) => ProgressBar::new(length).with_style(style),
        _ => ProgressBar::new_spinner().with_message("Downloading Kubernetes"),
    };
    let mut reader = BufReader::new(progress.wrap_read(body.into_reader()));
    let mut file = File::create(path)?;
    let mut digest = Context::new(&SHA512);
    while let chunk @ [_, ..] = reader.fill_buf()? {
        digest.update(chunk);
        file.write_all(chunk)?;
        let length = chunk.len();
        reader.consume(length);
    }
    Ok(hex(digest.finish().as_ref()))
}

fn get(url: &str) -> Result<ureq::Body, ureq::Error> {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
    let mut config = ureq::Agent::config_builder()
        .tls_config(tls)
        .timeout_resolve(Some(STALL_LIMIT))
        .timeout_connect(Some(STALL_LIMIT))
        .timeout_per_write(Some(STALL_LIMIT))
        .timeout_per_read(Some(STALL_LIMIT));
    if is_loopback(url) {
        config = config.proxy(None);
    }
    Ok(config.build().new_agent().get(url).call()?.into_body())
}

/// A proxy cannot reach this machine's loopback.
fn is_loopback(url: &str) -> bool {
    let uri = url.parse::<http::Uri>().unwrap_or_default();
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Takes regular files by base name, so no entry decides where anything is written.
fn unpack(archive: &Path, destination: &Path) -> io::Result<()> {
    for entry in tar::Archive::new(GzDecoder::new(File::open(archive)?)).entries()? {
        let mut entry = entry?;
        let path = entry.path()?;
        let name = NAMES.into_iter().find(|name| path.ends_with(name));
        if let Some(name) = name.filter(|_| entry.header().entry_type().is_file()) {
            let mut program =
                File::options().write(true).create(true).truncate(true).mode(0o755).open(destination.join(name))?;
            io::copy(&mut entry, &mut program)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::{TempDir, tempdir};

    use super::{
        super::fixtures::{Releases, archive, names_in},
        *,
    };

    /// Installs into `a/b` of a new folder.
    fn install_from(index: &str) -> (TempDir, Result<(), OperatorError>) {
        let root = tempdir().unwrap();
        let destination = root.path().join("a/b");
        fs::create_dir_all(&destination).unwrap();
        let outcome = install(index, &Folder::new_in(root.path()).unwrap(), &destination);
        (root, outcome)
    }

    #[test]
    fn a_wrong_checksum_unpacks_nothing() {
        let releases = Releases::serve(archive(&["etcd"]), b"another archive");
        let (root, outcome) = install_from(&releases.index());
        assert!(outcome.unwrap_err().to_string().contains("checksum"));
        assert!(names_in(&root.path().join("a/b")).is_empty());
    }

    #[test]
    fn odd_paths_stay_inside_and_links_are_left_out() {
        let elsewhere = tempdir().unwrap();
        let absolute = format!("{}/kubectl", elsewhere.path().display());
        let entries = ["kube-apiserver -> ../../outside", "../../etcd", &absolute, "../stray", "..", "not-etcd"];
        let (root, outcome) = install_from(&Releases::with_entries(&entries).index());
        outcome.unwrap();
        assert_eq!(names_in(root.path()), ["a"]);
        assert_eq!(names_in(&root.path().join("a")), ["b"]);
        assert_eq!(names_in(&root.path().join("a/b")), ["etcd", "kubectl"]);
        assert_eq!(fs::read_to_string(root.path().join("a/b/etcd")).unwrap(), "../../etcd");
        assert!(names_in(elsewhere.path()).is_empty());
    }

    #[test]
    fn each_bad_answer_is_named() {
        let releases = Releases::serve(b"no archive".to_vec(), b"no archive");
        for (index, expected) in [
            (releases.index(), "cannot unpack"),
            (releases.url("/missing"), "404"),
            (releases.url("/archive"), "no list of envtest releases"),
            (releases.url("/empty-index"), "does not list envtest-"),
            ("no address".to_owned(), "OPERATOR_ENVTEST_INDEX"),
        ] {
            let error = install_from(&index).1.unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
