//! Tests that need kube-controller-manager, which envtest's archives do not have.

use operator_core::testing::ControlPlane;

/// Whether the calling test has to stop here.
pub fn are_missing(plane: &ControlPlane) -> bool {
    if plane.has_controller_manager() {
        return false;
    }
    crate::programs::skip("kube-controller-manager; see docs/control-plane.md for a source that has it");
    true
}
