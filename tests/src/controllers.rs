//! Tests that need kube-controller-manager, which envtest's archives do not have.

use operator_core::testing::ControlPlane;
use std::io::Write;

/// Whether the calling test has to stop here. It says so past the test runner's capture, and in CI it fails.
pub fn are_missing(plane: &ControlPlane) -> bool {
    if plane.has_controller_manager() {
        return false;
    }
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    let message = format!("{test} needs kube-controller-manager; see docs/control-plane.md for a source that has it");
    assert!(std::env::var_os("CI").is_none(), "{message}");
    std::io::stderr().write_all(format!("SKIPPED: {message}\n").as_bytes()).unwrap();
    true
}
