//! Stand-ins for the sources of the programs.

use std::{
    fs::{self, Permissions},
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener},
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use flate2::{Compression, write::GzEncoder};
use ring::digest::{SHA512, digest};

use super::envtest::{VERSION, archive_name};
use crate::object::digest::hex;

/// A loopback server with an envtest index and one archive.
pub(super) struct Releases {
    address: SocketAddr,
    downloads: Arc<AtomicUsize>,
}

impl Releases {
    pub(super) fn complete() -> Self {
        Self::with_entries(&[
            "controller-tools/envtest/etcd",
            "controller-tools/envtest/kube-apiserver",
            "controller-tools/envtest/kubectl",
        ])
    }

    pub(super) fn with_entries(entries: &[&str]) -> Self {
        let archive = archive(entries);
        Self::serve(archive.clone(), &archive)
    }

    /// Serves `archive` under the checksum of `promised`.
    pub(super) fn serve(archive: Vec<u8>, promised: &[u8]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let releases = Self { address: listener.local_addr().unwrap(), downloads: Arc::default() };
        let (name, hash, url) = (archive_name(), hex(digest(&SHA512, promised).as_ref()), releases.url("/archive"));
        let index = format!("releases:\n  {VERSION}:\n    {name}:\n      hash: {hash}\n      selfLink: {url}\n");
        let downloads = releases.downloads.clone();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let head: Vec<String> =
                    BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
                let (status, body): (_, &[u8]) = match head.first().and_then(|line| line.split(' ').nth(1)) {
                    Some("/index") => ("200 OK", index.as_bytes()),
                    Some("/empty-index") => ("200 OK", b"releases: {}"),
                    Some("/archive") => {
                        downloads.fetch_add(1, Ordering::SeqCst);
                        ("200 OK", &archive)
                    }
                    _ => ("404 Not Found", b""),
                };
                let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
                let _ = stream.write_all(&[head.as_bytes(), body].concat());
            }
        });
        releases
    }

    pub(super) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub(super) fn index(&self) -> String {
        self.url("/index")
    }

    pub(super) fn downloads(&self) -> usize {
        self.downloads.load(Ordering::SeqCst)
    }
}

/// A .tar.gz in which each file holds its own path. `path -> target` makes a symbolic link.
pub(super) fn archive(entries: &[&str]) -> Vec<u8> {
    let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for entry in entries {
        let mut header = tar::Header::new_old();
        let (path, content) = match entry.split_once(" -> ") {
            Some((path, target)) => {
                header.set_entry_type(tar::EntryType::Symlink);
                header.set_link_name(target).unwrap();
                (path, "")
            }
            None => (*entry, *entry),
        };
        // `set_path` would refuse the odd ones.
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}

pub(super) fn write_script(path: &Path, body: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, format!("#!/bin/sh\n{body}\n")).unwrap();
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}

pub(super) fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<String> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
