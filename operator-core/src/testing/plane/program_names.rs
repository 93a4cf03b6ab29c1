//! The programs of a control plane.

pub(super) const ETCD: &str = "etcd";
pub(super) const API_SERVER: &str = "kube-apiserver";
pub(super) const KUBECTL: &str = "kubectl";
pub(super) const CONTROLLER_MANAGER: &str = "kube-controller-manager";

/// What is worth keeping of a package or an archive.
pub(super) const NAMES: [&str; 4] = [ETCD, API_SERVER, KUBECTL, CONTROLLER_MANAGER];
